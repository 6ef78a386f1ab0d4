"""Palettes made together, by threads that stand for processes."""

import gc
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

from mpharness.oracle.palette import right_values
from mpharness.run import supplied
from mpharness.run.palettes import Palettes
from mpharness.spec.arithmetic import Arithmetic
from mpharness.spec.cases import PLACEMENTS, Case
from mpharness.spec.collectives import COLLECTIVES, COMMON, REDUCED, Segment
from mpharness.spec.errors import UsageError
from tests.oracle.reference import COMMON_OPS, NAMES, bits_of, filled, laid_out, palette_of, ring, wrong_in

OUTPUT = Segment(0, 1, REDUCED, 0)


class Member:
    """Merges in two stages, and backwards, since neither is promised not to happen."""

    host = "here"

    def __init__(self, process=0, values=None, barrier=None):
        self.values, self.barrier = values or [None], barrier or threading.Barrier(1)
        self.process, self.processes, self.exchanged = process, len(self.values), []

    def combine(self, value, merge):
        self.values[self.process] = value
        self.barrier.wait(20)
        merged = merge([merge(part) for part in (self.values[1::2], self.values[::2]) if part])
        self.barrier.wait(20)
        self.exchanged.append(len(pickle.dumps(merged)))
        return merged


def together(processes, work):
    values, barrier = [None] * processes, threading.Barrier(processes)
    with ThreadPoolExecutor(processes) as pool:
        return list(pool.map(lambda process: work(Member(process, values, barrier)), range(processes)))


def alone(path=None):
    return Palettes(Member(), Arithmetic(), path and str(path))


def saved(folder, array, name="rows.npy"):
    np.save(folder / name, array)
    return folder / name


@pytest.mark.parametrize(("processes", "size"), [(1, 4), (3, 2), (5, 5)])
def test_slices_add_up_to_what_one_process_finds(processes, size):
    calls = [Case("allreduce", op, name, 1, data="random") for name in NAMES for op in COMMON_OPS]

    def work(group):
        palettes = Palettes(group, Arithmetic(), None)
        palettes.prepare(calls, size, 7)
        return [palettes.get(call, size, 7).expected(OUTPUT) for call in calls[::7]], group.exchanged

    due = [palette_of(call.dtype, call.op, "random", size, 7).expected(OUTPUT) for call in calls[::7]]
    for patterns, exchanged in together(processes, work):
        assert len(exchanged) == 1
        for got, pattern in zip(patterns, due, strict=True):
            np.testing.assert_array_equal(got.row, pattern.row)
            np.testing.assert_array_equal(got.slack, pattern.slack)


def test_preparing_returns_each_palette_once_whichever_way_its_calls_round():
    arithmetic = Arithmetic(either_neighbour=True, either_neighbour_in=lambda _, call: call.elements > 5)
    palettes = Palettes(Member(), arithmetic, None)
    calls = [
        Case("allreduce", "sum", "float16", n, place, data="random") for n in (1, 9) for place in PLACEMENTS
    ]
    palettes.get(calls[0], 2, 0)
    prepared = palettes.prepare(calls, 2, 0)
    assert len(prepared) == 2
    assert set(prepared) == {palettes.get(call, 2, 0) for call in calls}


def test_many_palettes_travel_in_bounded_pieces():
    group = Member()
    calls = [
        Case("reduce", op, name, 1, data=d)
        for name in NAMES
        for op in COMMON_OPS
        for d in ("exact", "special")
    ]
    Palettes(group, Arithmetic(), None).prepare(calls, 1, 0)
    assert len(group.exchanged) == 2
    assert max(group.exchanged) < 4 << 20


def test_what_is_the_same_is_shared():
    palettes, call = alone(), Case("allreduce", "min", "uint64", 5)
    palette = palettes.get(call, 2, 0)
    assert palettes.get(call._replace(collective="reduce", dtype="MPI_UNSIGNED_LONG_LONG"), 2, 0) is palette
    assert palettes.get(call, 3, 0) is not palette
    assert palette.input(Segment(0, 5, 1, 0)) is palette.input(Segment(9, 2, 1, 1))
    moved = palettes.get(Case("gather", None, "float16", 1), 2, 0)
    assert palettes.get(Case("scatter", None, "int16", 1, data="special"), 4, 0) is moved
    assert moved.input(OUTPUT).width == 2


def test_old_seeds_are_forgotten():
    palettes = alone()
    made = [weakref.ref(palettes.get(Case("allreduce", "sum", "int8", 1), 2, seed)) for seed in range(10)]
    gc.collect()
    assert [palette() is not None for palette in made] == [False] * 8 + [True] * 2


def on_file(palettes, op, dtype, size, collective="allreduce"):
    count = palettes.file_count(collective, dtype, size)
    return palettes.get(Case(collective, op, dtype, count, data="file"), size, 0), Segment(
        0, count, REDUCED, 0
    )


@pytest.mark.parametrize(
    "store", [np.asarray, np.asfortranarray, lambda a: a.astype(">f4"), lambda a: a.reshape(3, 10, 10)]
)
def test_a_file_however_it_is_stored(tmp_path, store):
    values = np.random.default_rng(0).normal(size=(3, 100)).astype(np.float32)
    palettes = alone(saved(tmp_path, store(values)))
    assert palettes.file_dtypes(()) == ("float32",)
    for op in COMMON_OPS:
        palette, output = on_file(palettes, op, "float32", 3)
        inputs, pattern = filled(palette, 3, 0, 100), palette.expected(output)
        np.testing.assert_array_equal(inputs, bits_of(values))
        np.testing.assert_array_equal(palette.inputs_at(0, output, np.arange(3), np.arange(100)), inputs)
        assert (pattern.tiled, len(pattern.row), palette.usual(output)) == (False, 400, None)
        result = ring("float32", op, inputs, palette.scalars(np.arange(3)))
        assert not wrong_in(pattern, 0, result).any()
        assert wrong_in(pattern, 0, result ^ 1 << 16).all()
        assert wrong_in(pattern, 0, laid_out(palette.poison(output), 0, 100)[0]).all()


@pytest.mark.parametrize("collective", COMMON)
def test_a_row_is_the_whole_input(tmp_path, collective):
    values = np.arange(33, dtype=np.int16).reshape(3, 11)
    reduces = COLLECTIVES[collective].reduces
    palette, (_, count, *_) = on_file(
        alone(saved(tmp_path, values)), "sum" if reduces else None, "int16", 3, collective
    )
    cut = collective in ("reducescatter", "scatter", "alltoall", "alltoallv")
    assert count == (3 if cut else 11)
    for rank in range(3):
        shape = COLLECTIVES[collective].shape(count, rank, 3, 1)
        for segment in shape.inputs + shape.outputs:
            row = values.sum(0) if segment.source == REDUCED else values[segment.source]
            pattern = (palette.input if segment in shape.inputs else palette.expected)(segment)
            assert (
                pattern.row.view(np.int16).tolist()
                == row[3 * cut * segment.block :][: segment.length].tolist()
            )
            assert (palette.poison(segment).row != pattern.row).all() or segment in shape.inputs


@pytest.mark.parametrize(
    ("dtype", "op", "first", "second", "hoped", "allowed"),
    [
        ("uint8", "sum", 200, 100, 44, 255),
        ("int32", "prod", 1 << 20, 1 << 20, 0, 2**31 - 1),
        ("float16", "sum", 60000, 60000, np.inf, 65504),
        ("float32", "max", np.nan, 2, 2, np.nan),
        ("float32", "min", 0.0, -0.0, -0.0, 0.0),
        ("float32", "sum", 2.0**-140, 2.0**-140, 2.0**-139, 0),
        ("float64", "prod", 2.0**-1000, 2.0**-50, 2.0**-1050, 0),
    ],
)
def test_unspecified_columns_allow_an_unusual_answer_and_nothing_else(
    tmp_path, dtype, op, first, second, hoped, allowed
):
    values = np.array([[first, 3], [second, 2]], dtype)
    palette, output = on_file(alone(saved(tmp_path, values)), op, dtype, 2)
    right = getattr(values[:, 1], op)()

    def verdicts(*result):
        bits = bits_of(np.array(result, dtype))
        return [wrong_in(p(output), 0, bits).tolist() for p in (palette.expected, palette.usual)]

    assert "1 of the 2 columns" in palette.remark
    assert verdicts(hoped, right) == [[False, False], [False, False]]
    assert verdicts(allowed, right) == [[False, False], [True, False]]
    assert verdicts(hoped, right + 1)[0] == [False, True]
    assert verdicts(77, right)[0] == [True, False]
    assert wrong_in(palette.expected(output), 0, laid_out(palette.poison(output), 0, 2)[0]).all()


@pytest.mark.parametrize("processes", [1, 3])
def test_further_ranges_are_put_together_from_pieces(tmp_path, monkeypatch, processes):
    monkeypatch.setattr(supplied, "PIECE", 1024)
    values = np.random.default_rng(0).integers(-(2**31), 2**31, (3, 200), np.int32)
    values[:, 50:130] //= 4
    values[2, 130:170] = 0
    path = saved(tmp_path, values)
    exact = values.astype(np.int64)

    def saturated(total):
        return total.clip(-(2**31), 2**31 - 1)

    def work(group):
        palette, output = on_file(Palettes(group, Arithmetic(), str(path)), "sum", "int32", 3)
        for result in (exact.sum(0), saturated(saturated(exact[0] + exact[2]) + exact[1])):
            bits = bits_of(result.astype(np.int32))
            assert not wrong_in(palette.expected(output), 0, bits).any()
            assert wrong_in(palette.expected(output), 0, bits ^ 1 << 9).all()

    together(processes, work)


def test_a_file_whose_every_result_is_right_is_skipped(tmp_path):
    values = np.random.default_rng(0).integers(-128, 128, (16, 5), np.int8)
    values[:, 4] = 100  # These overflow too, but can give only a few results.
    palettes = alone(saved(tmp_path, values))
    call = Case("allreduce", "sum", "int8", 4, data="file")
    assert "no result is wrong" in palettes.get(call, 16, 0).undetectable
    assert palettes.get(call._replace(elements=5), 16, 0).undetectable is None


@pytest.mark.parametrize("view", [np.uint16, ml_dtypes.bfloat16])
def test_bit_patterns(tmp_path, view):
    palettes = alone(saved(tmp_path, np.array([[1.5], [2]], ml_dtypes.bfloat16).view(view)))
    assert palettes.file_dtypes(("bfloat16",)) == ("bfloat16",)
    palette, output = on_file(palettes, "sum", "bfloat16", 2)
    assert right_values(palette.expected(output), 0, np.arange(1))[0].view(ml_dtypes.bfloat16) == 3.5


@pytest.mark.parametrize(("processes", "size", "length"), [(2, 4, 700), (3, 3, 2), (3, 2, 50)])
def test_each_process_needs_only_its_own_rows(tmp_path, monkeypatch, processes, size, length):
    monkeypatch.setattr(supplied, "PIECE", 1024)
    values = np.random.default_rng(1).integers(1, 1000, (size, length), np.int32)

    def work(group):
        own = np.zeros_like(values)
        ranks = slice(size * group.process // processes, size * (group.process + 1) // processes)
        own[ranks] = values[ranks]
        path = saved(tmp_path, own, f"{group.process}.npy")
        steps = []
        palettes = Palettes(group, Arithmetic(), str(path), lambda: steps.append(None))
        palette, output = on_file(palettes, "sum", "int32", size)
        np.testing.assert_array_equal(palette.expected(output).row.view(np.int32), values.sum(0))
        moved, _ = on_file(palettes, None, "int32", size, "allgather")
        np.testing.assert_array_equal(filled(moved, size, 0, length), values)
        np.testing.assert_array_equal(np.load(path), own)
        assert max(group.exchanged) < 1200
        assert len(steps) == len(group.exchanged) - 1

    together(processes, work)


def test_files_that_differ_are_refused_by_every_process(tmp_path):
    def work(group):
        path = saved(tmp_path, np.ones((2, 5 + group.process)), f"{group.process}.npy")
        with pytest.raises(UsageError, match="2 rows of 5 float64 there, and another 2 rows of 6"):
            on_file(Palettes(group, Arithmetic(), str(path)), "sum", "float64", 2)

    together(2, work)


def test_a_call_that_the_file_cannot_fill_is_skipped(tmp_path):
    palettes = alone(saved(tmp_path, np.ones((2, 5))))
    for count, size in ((6, 2), (5, 1)):
        assert (
            "2 rows of 5"
            in palettes.get(Case("reduce", "sum", "float64", count, data="file"), size, 0).undetectable
        )


def rewritten(change):
    return lambda path: path.write_bytes(change(saved(path.parent, np.ones((2, 50))).read_bytes()))


@pytest.mark.parametrize(
    ("content", "named", "words"),
    [
        (lambda path: None, (), "No such file"),
        (lambda path: path.mkdir(), (), "not a regular file"),
        (lambda path: path.write_bytes(b""), (), "not a .npy file"),
        (lambda path: path.write_bytes(pickle.dumps([1])), (), "not a .npy file"),
        (rewritten(lambda data: b"PK" + data), (), "an archive"),
        (rewritten(lambda data: data[:-1]), (), "cut short at 927 of 928 bytes"),
        (rewritten(lambda data: data[:20]), (), "header cannot be read"),
        (rewritten(lambda data: data.replace(b"50)", b"50(")), (), "header cannot be read"),
        (np.ones((2, 2), ml_dtypes.float8_e5m2), (), r"view\('uint8'\)"),
        (np.array([[1], [1, 2]], object), (), "pickled"),
        (np.ones((2, 2), bool), (), "it holds bool"),
        (np.ones((2, 2), np.complex64), (), "it holds complex64"),
        (np.ones((2, 2), "i4,i4"), (), "Convert it"),
        (np.ones((2, 0)), (), "no rows"),
        (np.float32(1), (), "no rows"),
        (np.ones((3, 4)), (), r"shape is \(3, 4\).* the job has 2"),
        (np.ones(4), (), r"shape \(2, count\)"),
        (np.ones((2, 3, 4), order="F"), (), "Fortran"),
        (np.ones((2, 2), ml_dtypes.bfloat16), (), "-d bfloat16"),
        (np.ones((2, 2), np.uint8), ("bfloat16",), "uint8, which is not bfloat16.*as uint16"),
        (np.ones((2, 2), np.float16), ("bfloat16",), "float16, which is not bfloat16"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, content, named, words):
    path = tmp_path / "rows.npy"
    content(path) if callable(content) else np.save(path, content)
    palettes = alone(path)
    with pytest.raises(UsageError, match=f"rows.npy: .*{words}"):
        palettes.file_count("allreduce", palettes.file_dtypes(named)[0], 2)


def test_a_case_on_a_file_needs_one():
    with pytest.raises(UsageError, match="--data FILE"):
        alone().get(Case("reduce", "sum", "int8", 1, data="file"), 2, 0)
