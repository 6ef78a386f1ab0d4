"""The host's and the GPU's fill and check, each held to the same naive reference."""

import mmap
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mpharness.memory.base import Span
from mpharness.memory.host import HostMemory
from mpharness.oracle.tiles import ROW, Alternatives, Pattern, ordered, tile_start, tiled_pattern, wrapped
from mpharness.spec.evidence import BINS, TILE, Evidence

ROOM = 10 << 20
KINDS = ["host", pytest.param("gpu", marks=pytest.mark.gpu)]


@cache
def place(kind):
    if kind == "host":
        memory = HostMemory()
    else:
        from mpharness.memory.gpu import GpuMemory

        memory = GpuMemory(0)
    return memory, memory.allocate(ROOM)


def write(region, start, data):
    data = data.view(np.uint8)
    if isinstance(region.array, np.ndarray):
        region.array[start : start + len(data)] = data
    else:
        region.array[start : start + len(data)].set(data)
        region.array.device.synchronize()


def read(memory, region, size):
    memory.wait(int)
    return region.array[:size].copy() if isinstance(region.array, np.ndarray) else region.array[:size].get()


def results_of(memory, spans):
    memory.check(spans)
    memory.wait(int)
    return memory.collect()


def tiled(pattern, row, key, size):
    starts = [tile_start(pattern, key, tile) for tile in range(-(-size // TILE))]
    return np.concatenate([row[start : start + TILE] for start in starts])[:size].view(f"u{pattern.width}")


def random_row(rng, width, size=ROW):
    return rng.integers(0, 256, size, np.uint8).view(f"u{width}")


widths = st.sampled_from([1, 2, 4, 8])
counts = st.one_of(st.integers(1, 70), st.integers(1, 700), st.integers(4000, 70_000))
keys = st.integers(0, 2**64 - 1)


@pytest.mark.parametrize("kind", KINDS)
@given(width=widths, count=counts, offset=st.integers(0, 17), key=keys, in_order=st.booleans())
@example(width=8, count=(9 << 17) + 1, offset=1, key=2**64 - 1, in_order=False)
def test_fill_writes_its_tiles_and_nothing_else(kind, width, count, offset, key, in_order):
    memory, region = place(kind)
    rng, size, start = np.random.default_rng(count), count * width, 256 + offset * width
    row = random_row(rng, width, size if in_order else ROW)
    pattern = Pattern(row.view(np.uint8), width=width, tiled=False) if in_order else tiled_pattern(row)
    expected = random_row(rng, 1, start + size + 256)
    write(region, 0, expected)

    memory.fill([Span(region, start, size, pattern, key)])

    expected[start : start + size] = tiled(pattern, pattern.row, key, size).view(np.uint8)
    assert np.array_equal(read(memory, region, len(expected)), expected)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=200)
@given(
    width=widths,
    count=counts,
    offset=st.integers(0, 17),
    key=keys,
    bounds=st.sampled_from(["equal", "integer", "float"]),
    faults=st.sampled_from([0, 1, 3, 10**9]),
)
@example(width=8, count=(9 << 17) + 1, offset=1, key=5, bounds="float", faults=3)
@example(width=4, count=(9 << 18) + 1, offset=0, key=5, bounds="equal", faults=10**9)
def test_check_keeps_exactly_the_wrong_elements(kind, width, count, offset, key, bounds, faults):
    memory, region = place(kind)
    rng, size, start = np.random.default_rng(count), count * width, offset * width
    slack_row = None if bounds == "equal" else random_row(rng, width) >> int(rng.integers(1, 8 * width + 1))
    pattern = replace(tiled_pattern(random_row(rng, width), slack_row), floating=bounds == "float")
    bits_of = ordered if bounds == "float" else np.copy
    low = tiled(pattern, pattern.row, key, size)
    slack = np.zeros_like(low) if slack_row is None else tiled(pattern, pattern.slack, key, size)

    # Right values sit on the two bounds, and wrong ones just past them.
    values = np.where(rng.random(count) < 0.5, low, low + slack)
    wrong = np.sort(rng.choice(count, min(faults, count), replace=False))
    values[wrong] = np.where(rng.random(count) < 0.5, low - 1, low + slack + 1)[wrong]
    actual = bits_of(values)
    write(region, start, actual)

    found = results_of(memory, [Span(region, start, size, pattern, key)]).wrong

    if not faults:
        assert found == {}
        return
    tile = wrong[0] * width // TILE * TILE
    assert found == {
        0: Evidence(
            len(wrong),
            wrong[0],
            wrong[-1],
            np.bitwise_or.reduce((actual ^ bits_of(low))[wrong]),
            tuple(np.bincount(wrong * BINS // count, minlength=BINS)),
            actual.tobytes()[tile : tile + TILE],
        )
    }


@pytest.mark.parametrize("kind", KINDS)
@given(width=widths, count=counts, offset=st.integers(1, 17), key=keys)
def test_digests_see_contents_and_not_alignment(kind, width, count, offset, key):
    memory, region = place(kind)
    rng, size = np.random.default_rng(count), count * width
    most_slack = ~np.zeros(ROW // width, f"u{width}")
    anything = replace(tiled_pattern(random_row(rng, width), most_slack), floating=True)
    values = random_row(rng, width, size)
    nudged = values.copy()
    nudged[rng.integers(count)] ^= 1
    starts = [0, (1 << 20) + offset * width, 2 << 20]
    for start, data in zip(starts, [values, values, nudged], strict=True):
        write(region, start, data)

    wrong, digests = results_of(memory, [Span(region, start, size, anything, key) for start in starts])

    assert not wrong
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize("kind", KINDS)
def test_each_of_thousands_of_spans_has_evidence_of_its_own(kind):
    memory, region = place(kind)
    pattern = tiled_pattern(random_row(np.random.default_rng(0), 1))
    spans = [Span(region, 300 * n, 1 + n % 300, pattern, n * 0x9E3779B97F4A7C15 % 2**64) for n in range(9000)]
    memory.fill(spans)
    contents = read(memory, region, 300 * 9000)
    for n in (0, 19, 20, 8191, 8192, 8999):
        write(region, 300 * n, ~contents[300 * n : 300 * n + 1])

    assert sorted(results_of(memory, spans).wrong) == [0, 19, 20, 8191, 8192, 8999]
    assert results_of(memory, spans[1:19]).wrong == {}


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=60)
@given(
    width=widths,
    count=counts,
    offset=st.integers(0, 17),
    key=keys,
    floating=st.booleans(),
    in_order=st.booleans(),
    ranges=st.integers(1, 4),
)
def test_an_element_in_any_of_its_ranges_is_right(
    kind, width, count, offset, key, floating, in_order, ranges
):
    memory, region = place(kind)
    rng, size = np.random.default_rng(count), count * width
    row = random_row(rng, width, size if in_order else ROW)
    slack = (row % 3).astype(row.dtype)
    table = random_row(rng, width, 50 * ranges * 2 * width).reshape(50, ranges, 2)
    table[:, :, 1] %= 4
    alternatives = Alternatives(rng.integers(0, 50, len(row), np.uint32), table)
    if in_order:
        pattern = Pattern(row.view("u1"), slack.view("u1"), width, floating, False, alternatives=alternatives)
    else:
        alternatives = alternatives._replace(entries=wrapped(alternatives.entries, width))
        pattern = replace(tiled_pattern(row, slack), floating=floating, alternatives=alternatives)
    each = TILE // width
    places = np.repeat([tile_start(pattern, key, tile) // width for tile in range(-(-count // each))], each)
    places = places[:count] + np.arange(count) % each

    # Each element lies on an end of one of its ranges, or just past it.
    entries = pattern.alternatives.entries[places]
    first = np.stack([each.view(row.dtype)[places] for each in (pattern.row, pattern.slack)], 1)
    own = np.concatenate((first[:, None], table[entries]), 1)
    low, reach = own[np.arange(count), rng.integers(0, ranges + 1, count)].T
    values = np.choose(rng.integers(0, 4, count), (low, low + reach, low - 1, low + reach + 1))
    inside = values[:, None] - own[:, :, 0] <= own[:, :, 1]
    wrong = np.flatnonzero(~(inside[:, 0] | inside.any(1) & (entries != 0)))
    write(region, offset * width, ordered(values) if floating else values)

    found = results_of(memory, [Span(region, offset * width, size, pattern, key)]).wrong

    due = [(len(wrong), wrong[0], wrong[-1])] if len(wrong) else []
    assert [evidence[:3] for evidence in found.values()] == due


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=30)
@given(size=st.integers(4096, 4351), start=st.integers(0, 255), key=st.sampled_from(range(0, ROW, 16)))
def test_the_key_decides_where_a_sliding_row_starts(kind, size, start, key):
    memory, region = place(kind)
    row = random_row(np.random.default_rng(0), 1, ROW + 4352)
    span = Span(region, start, size, Pattern(row, tiled=False, sliding=True), key)
    memory.fill([span])
    filled = read(memory, region, start + size)[start:]
    assert row.tobytes().index(filled.tobytes()) == key
    assert not results_of(memory, [span]).wrong

    write(region, start + size - 1, ~filled[-1:])
    assert results_of(memory, [span]).wrong[0][:4] == (1, size - 1, size - 1, 0xFF)


@pytest.mark.parametrize("kind", KINDS)
def test_rows_are_copied_and_what_lies_between_them_is_not(kind):
    memory, region = place(kind)
    expected = random_row(np.random.default_rng(0), 1, 2000)
    write(region, 0, expected)
    memory.copy_rows(region.address + 1001, 50, region.address + 3, 32, 27, 19)
    for row in range(19):
        expected[1001 + 50 * row :][:27] = expected[3 + 32 * row :][:27]
    assert np.array_equal(read(memory, region, 2000), expected)


@pytest.mark.gpu
def test_kernels_tell_the_watchdog_of_each_session_how_far_they_are():
    """The second mapping is likely to get the address of the first, if that has gone."""
    from mpharness.memory.gpu import GpuMemory

    for mark, closes in ((84, True), (85, False), (86, True)):
        page = mmap.mmap(-1, 4096)
        memories = [GpuMemory(0, memoryview(page), slot) for slot in (2, 3)]
        for memory in memories:
            span = Span(memory.allocate(256), 0, 256, tiled_pattern(np.zeros(ROW, np.uint8)), 0)
            memory.fill([span], mark)
            memory.wait(int)
            if closes:
                memory.close()
        assert np.frombuffer(page[16:32], np.uint64).tolist() == [mark, mark]
        if closes:
            page.close()  # This raises if anything still holds the pages.
        del page, memories, memory


@pytest.mark.gpu
def test_a_pattern_is_not_uploaded_into_memory_that_queued_kernels_still_use():
    import cupy

    memory, region = place("gpu")
    row = np.arange(4000).astype(np.uint8)
    spin = "long long start = clock64(); while (clock64() - start < 200000000) {} y = 255"
    with memory.stream:
        cupy.ElementwiseKernel("", "uint8 y", spin)(cupy.empty(len(row) + 16, np.uint8))
        memory.fill([Span(region, 0, len(row), Pattern(row, tiled=False), 0)])
    assert (read(memory, region, len(row)) == row).all()
