"""No correct library leaves the bounds."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpharness.oracle import rows
from mpharness.oracle.bounds import bounds
from mpharness.oracle.formats import FORMATS
from mpharness.oracle.ranges import hull, merged
from mpharness.oracle.unspecified import right_answers
from mpharness.spec.dtypes import DTYPES
from mpharness.spec.errors import UsageError
from mpharness.spec.ops import OPS, Op
from tests.oracle.reference import (
    COMMON_OPS,
    FLOATS,
    INTEGERS,
    Library,
    among,
    bits_of,
    inside,
    integer_result,
    overflowing_result,
    recipe_of,
    ring,
    typed,
)

DATA = ("exact", "random", "special")
SIZES = st.one_of(st.integers(1, 9), st.integers(10, 70), st.sampled_from([127, 256, 1000]))


def answers_of(recipe, inputs, scalars=None, most=32):
    return right_answers(recipe, inputs, scalars, bounds(recipe, inputs, scalars), most)


def assert_float_bounds_hold(recipe, inputs, scalars, chance, most):
    name = recipe.dtype.name
    library = Library(name, chance, recipe.saturates, chance.choice([0, 0, 0.5, 1]), recipe.rounds_either_way)
    ranges = answers_of(recipe, inputs, scalars, most)
    got = library.run(recipe.op, inputs, scalars)
    wrong = ~among(name, got, ranges)
    assert not wrong.any(), (recipe, library, typed(name, inputs)[:, wrong].T[0], typed(name, got)[wrong][0])
    assert (~ranges[:, 0, 1]).all() or most > 1


def assert_integers_are_right(recipe, inputs, scalars, chance):
    """Returns the columns that overflow."""
    name = recipe.dtype.name
    weights = None if scalars is None else typed(name, scalars).tolist()
    columns = typed(name, inputs).T.tolist()
    results, overflows = zip(*(integer_result(name, recipe.op, c, weights) for c in columns), strict=True)
    low, slack, unspecified = bounds(recipe, inputs, scalars)
    assert low.tolist() == [result % 256**inputs.itemsize for result in results]
    assert unspecified.tolist() == list(overflows)
    assert not slack.any()
    ranges = answers_of(recipe, inputs, scalars)
    assert (ranges[~unspecified] == np.stack((low, slack), 1)[~unspecified, None]).all()
    for _ in range(4 if unspecified.any() else 0):
        got = [overflowing_result(name, recipe.op, column, weights, chance) for column in columns]
        assert among(name, bits_of(np.array(got, name)), ranges).all()
    return unspecified


@pytest.mark.parametrize("name", ["int32", "uint64"])
@pytest.mark.parametrize("op", ["sum", "prod"])
def test_wide_integers_that_overflow_on_many_ranks_do_not_allow_garbage(name, op):
    inputs = bits_of(np.full((12, 3), np.iinfo(name).max // 3, name))
    ranges = answers_of(recipe_of(name, op, size=12), inputs, None)
    got = np.array([np.iinfo(name).max, 12345, np.iinfo(name).max // 3], name)
    assert among(name, bits_of(got), ranges).tolist() == [True, False, False]


@pytest.mark.parametrize("name", ["int8", "uint8", "int16", "uint16"])
@pytest.mark.parametrize("op", ["sum", "prod", "avg", "premulsum"])
@pytest.mark.parametrize(("size", "share"), [(9, 0.8), (12, 0.3), (20, 0.06)])
def test_narrow_integers_that_overflow_on_many_ranks_do_not_allow_garbage(name, op, size, share):
    chance, most = random.Random(size), np.iinfo(name).max
    alike = np.full((size, 1), int(most * share) | 1)
    barely = np.array([[chance.randint(1, 3) + most // size] for _ in range(size)])
    inputs = bits_of(np.hstack((alike, barely)).astype(name))
    recipe, scalars = recipe_of(name, op, "file", size), bits_of(np.ones(size, name))
    scalars = scalars if op == "premulsum" else None
    for _ in range(10):
        assert assert_integers_are_right(recipe, inputs, scalars, chance).all()
    ranges = answers_of(recipe, inputs, scalars)
    garbage = np.linspace(0, 256**inputs.itemsize - 1, 101).astype(inputs.dtype)
    allowed = np.mean([among(name, np.full(2, value), ranges) for value in garbage], 0)
    assert (allowed < 0.5).all(), allowed


def check_design(name, op, data, size, seed, cells):
    chance = random.Random(seed)
    recipe = recipe_of(name, op, data, size, seed, chance.random() < 0.5, chance.random() < 0.4)
    ranks, columns = np.arange(size), np.array(chance.sample(range(recipe.columns), max(cells // size, 1)))
    inputs, scalars = rows.inputs(recipe, ranks, columns), rows.scalars(recipe, ranks)
    if name in INTEGERS:
        assert not assert_integers_are_right(recipe, inputs, scalars, chance).any()
    else:
        assert_float_bounds_hold(recipe, inputs, scalars, chance, most=1)


def hostile(name, size, columns, chance):
    """Bits that no design would give: any at all, or near one value, with zeros and extremes among them."""
    top = 256 ** DTYPES[name].width
    precision = FORMATS[name].precision if name in FLOATS else 4
    edges = [0, 0, top // 2, 1, top - 1, top // 2 - 1]
    if name in FLOATS:
        edges += [
            sign + code for sign in (0, top // 2) for code in (FORMATS[name].max_code, FORMATS[name].top_code)
        ]
    centres = [0, 1 << precision, top // 4, top // 4 - (1 << precision - 1), top // 2 - (3 << precision - 1)]
    table = []
    for _ in range(columns):
        centre = chance.choice([*centres, chance.randrange(top)])
        reach = chance.choice([2, 1 << precision - 1, 4 << precision, top])
        rare, flips, coarse = (
            chance.choice([0, 0, 0.3]),
            chance.choice([0, 0.5]),
            chance.choice([0, 0, precision - 2]),
        )
        near = [(centre + chance.randrange(reach)) % top >> coarse << coarse for _ in range(size)]
        signed = [bits ^ top // 2 * (chance.random() < flips) for bits in near]
        table.append([chance.choice(edges) if chance.random() < rare else bits for bits in signed])
    return np.array(table, f"u{DTYPES[name].width}").T.copy()


def check_hostile(name, op, size, seed, cells):
    chance = random.Random(seed)
    recipe = recipe_of(name, op, "file", size, seed, chance.random() < 0.5, chance.random() < 0.4)
    inputs = hostile(name, size, max(cells // size, 1), chance)
    scalars = rows.scalars(recipe._replace(data=chance.choice(DATA)), np.arange(size))
    if name in INTEGERS:
        assert_integers_are_right(recipe, inputs, scalars, chance)
    else:
        assert_float_bounds_hold(recipe, inputs, scalars, chance, most=32)


@pytest.mark.parametrize("name", FLOATS + INTEGERS)
@settings(max_examples=40)
@given(
    op=st.sampled_from(list(COMMON_OPS)), data=st.sampled_from(DATA), size=SIZES, seed=st.integers(0, 2**32)
)
def test_designed_data_in_any_order(name, op, data, size, seed):
    check_design(name, op, data, size, seed, cells=150)


@pytest.mark.parametrize("name", FLOATS + INTEGERS)
@settings(max_examples=30)
@given(op=st.sampled_from(list(COMMON_OPS)), size=st.integers(1, 12), seed=st.integers(0, 2**32))
def test_any_data_in_any_order(name, op, size, seed):
    check_hostile(name, op, size, seed, cells=200)


@pytest.mark.parametrize("name", FLOATS + INTEGERS)
@settings(max_examples=5)
@given(
    op=st.sampled_from(list(COMMON_OPS)), data=st.sampled_from(DATA), size=st.sampled_from([4096, 4095, 5000])
)
def test_thousands_of_ranks_in_any_order(name, op, data, size):
    check_design(name, op, data, size, size, cells=size)


@pytest.mark.slow
@pytest.mark.parametrize("name", FLOATS + INTEGERS)
@pytest.mark.parametrize("op", COMMON_OPS)
def test_at_length(name, op):
    for size in (1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 33, 100, 600, 4096):
        for seed in range(2):
            for data in DATA:
                check_design(name, op, data, size, seed, cells=800)
        for seed in range(8 if size < 100 else 1):
            check_hostile(name, op, size, seed, cells=800)


@pytest.mark.parametrize("name", FLOATS)
@pytest.mark.parametrize("size", [1, 2, 3, 7, 8])
def test_every_column_holds_for_numpy_and_none_is_left_open(name, size):
    ranks = np.arange(size)
    for op in COMMON_OPS:
        for data in DATA:
            recipe = recipe_of(name, op, data, size)
            inputs, scalars = rows.inputs(recipe, ranks, np.arange(1024)), rows.scalars(recipe, ranks)
            low, slack = answers_of(recipe, inputs, scalars, most=1)[:, 0].T
            assert inside(name, ring(name, op, inputs, scalars), low, slack).all(), recipe
            assert (~slack).all(), recipe


@pytest.mark.parametrize("name", FLOATS)
def test_the_bound_on_a_sum_is_reached(name):
    """Each tie rounds down to even, so adding them one by one loses all of them."""
    form = FORMATS[name]
    inputs = form.encode(np.array([[1], [form.unit], [form.unit], [form.unit]]) * 16)
    low, slack, _ = bounds(recipe_of(name, "sum", "file", 4), inputs)
    assert ring(name, "sum", inputs) == inputs[0]
    assert inputs[0] - 1 <= low <= inputs[0]
    assert slack <= 4


@pytest.mark.skipif(np.finfo(np.longdouble).nmant != 63, reason="long double is not x87's here")
@pytest.mark.parametrize("op", ["sum", "prod", "avg"])
def test_float64_may_be_kept_in_long_double(op):
    """About one result in 4,000 is then rounded to a tie first, and from there away from the nearest."""
    rng = np.random.default_rng(0)
    values = rng.uniform(1, 2, (2, 40_000)) * [[1], [2.0**-20]]
    fold, divisor = np.multiply if op == "prod" else np.add, 2 if op == "avg" else 1
    once = fold.reduce(values) / divisor
    twice = (fold.reduce(values.astype(np.longdouble)) / divisor).astype(np.float64)
    low, slack, _ = bounds(recipe_of("float64", op, "file"), bits_of(values))
    assert (once != twice).any()
    assert inside("float64", bits_of(once), low, slack).all()
    assert inside("float64", bits_of(twice), low, slack).all()
    assert (slack == (once != twice)).all()


@pytest.mark.parametrize("name", FLOATS)
def test_either_neighbour_allows_the_two_neighbours_and_no_more(name):
    form = FORMATS[name]
    inputs = form.encode(np.array([[32, 32, -32, 32], [form.tiny, -form.tiny, form.tiny, 32]]))
    low, slack, _ = bounds(recipe_of(name, "sum", "file", either=True), inputs)
    assert slack.tolist() == [1, 1, 1, 0]
    assert inside(
        name, inputs[0] + np.array([1, -1, -1, form.tiny_code]).astype(inputs.dtype), low, slack
    ).all()
    assert inside(name, inputs[0], low, slack)[:3].all()
    assert not bounds(recipe_of(name, "sum", "file"), inputs).slack.any()


def test_fused_products_may_cancel_to_a_subnormal_that_is_flushed():
    name = "float8_e5m2"
    form = FORMATS[name]
    inputs, scalars = (
        form.encode(np.array([[4.0], [12.0]]) * form.tiny),
        form.encode(np.array([-1.75, 0.625])),
    )
    assert among(
        name, np.zeros(1, np.uint8), answers_of(recipe_of(name, "premulsum", "file"), inputs, scalars)
    )


NAN, INF, MAX32, TINY = float("nan"), float("inf"), float(np.finfo("f4").max), 2.0**-140


@pytest.mark.parametrize(
    ("name", "op", "column", "right"),
    [
        ("int8", "sum", [100, 100], [-56, 127]),
        ("int8", "sum", [100, 100, -50], [-106, 77, 127]),
        ("uint8", "sum", [200, 100, 5, 0, 0, 0, 0, 0, 0, 0], [4, 49, 255]),
        ("int8", "prod", [-100, 3], [-44, -128]),
        ("int8", "avg", [100, 100], [-28, 63, 100]),
        ("int32", "sum", [2**31 - 1] * 2, [-2, 2**31 - 1]),
        ("float32", "sum", [3e38, 3e38], [MAX32, INF]),
        ("float32", "prod", [-3e38, 3e38], [-MAX32, -INF]),
        ("float32", "prod", [3e38, 3e38, 0], [0, NAN]),
        ("float32", "sum", [INF, -3e38, -3e38], [INF, NAN]),
        ("float32", "sum", [NAN, 3e38, 3e38], [NAN]),
        ("float64", "sum", [2.0**1023, 2.0**1023, -(2.0**1023)], [2.0**1023, np.finfo("f8").max, INF]),
        ("float32", "sum", [TINY, 4 * TINY], [-0.0, 0, TINY, 4 * TINY, 5 * TINY]),
        ("float32", "sum", [1, TINY], [1]),
        ("float32", "prod", [TINY, 3], [-0.0, 0, 3 * TINY]),
        ("float32", "max", [NAN, 1, 2], [NAN, 1, 2]),
        ("float32", "max", [NAN, NAN], [NAN]),
        ("float32", "max", [TINY, -1], [-0.0, 0, TINY]),
        ("float32", "min", [0.0, -0.0, 1], [-0.0, 0]),
    ],
)
def test_an_unspecified_result_has_these_answers_and_no_other(name, op, column, right):
    inputs = bits_of(np.array(column, name))[:, None]
    ranges = answers_of(recipe_of(name, op, "file", len(column)), inputs)
    answers = bits_of(np.array(right, name))
    assert among(name, answers, ranges).all()
    nans = FORMATS[name].nans()[1] if name in FLOATS and np.isnan(right).any() else 0
    assert sum(slack + 1 for _, slack in {*map(tuple, ranges[0].tolist())}) == len(right) + nans


@given(
    st.lists(st.tuples(st.integers(0, 255), st.integers(0, 90)), min_size=1, max_size=9), st.integers(1, 6)
)
def test_merged_ranges_hold_their_union_and_fill_only_the_narrowest_gaps(given_ranges, most):
    def members(ranges):
        return {(low + step) % 256 for low, slack in ranges for step in range(slack + 1)}

    low, slack = np.array(given_ranges, np.uint8).T[:, :, None]
    ranges, union = merged(low, slack, most)[0].tolist(), members(given_ranges)
    start = given_ranges[0][0]
    text = "".join("x" if (start + step) % 256 in union else "." for step in range(256))
    gaps = sorted(map(len, text.split("x")), reverse=True)
    assert members(ranges) >= union
    assert len(members(ranges)) == 256 - sum(gaps[:most])
    assert members(ranges[:1]) >= members(given_ranges[:1])

    around = members(np.transpose(hull(merged(low, slack, most))).tolist())
    assert around >= union
    assert len(around) == 256 - gaps[0]


@pytest.mark.parametrize(("fold", "identity"), [("bitwise_xor", 0), ("bitwise_and", -1), ("bitwise_or", 0)])
@pytest.mark.parametrize("data", DATA)
def test_a_new_op_is_only_a_record(monkeypatch, fold, identity, data):
    monkeypatch.setitem(OPS, "new", Op("new", fold, identity, "bits", ("signed", "unsigned")))
    recipe = recipe_of("int16", "new", data, 5)
    inputs, low = rows.inputs(recipe, np.arange(5), np.arange(256)), rows.answers(recipe, 0, 256)[:, 0]
    assert (low == getattr(np, fold).reduce(inputs)).all()
    for rank in range(5):
        assert (low != getattr(np, fold).reduce(np.delete(inputs, rank, 0))).mean() > 0.1


def test_an_unknown_op_is_never_a_sum():
    with pytest.raises(UsageError, match="unknown op 'smu'"):
        bounds(recipe_of("int32", "smu"), np.ones((2, 1), np.uint32))
