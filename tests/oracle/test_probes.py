from functools import reduce

import numpy as np
import pytest

from mpharness.oracle.formats import FORMATS
from mpharness.oracle.probes import interpret
from mpharness.spec.collectives import REDUCED, Segment
from mpharness.spec.evidence import TILE, Evidence
from tests.oracle.reference import FLOATS, INTEGERS, bits_of, filled, palette_of, ring, typed, wrong_in

KEY = 0x9876543210ABCDEF
OUTPUT = Segment(0, 700, REDUCED, 0)


def behaviour(name, op, data, size, library):
    """`library` goes from all ranks' values to the result."""
    palette = palette_of(name, op, data, size)
    with np.errstate(all="ignore"):
        result = bits_of(library(typed(name, filled(palette, size, KEY, OUTPUT.length))))
    (wrong,) = np.nonzero(wrong_in(palette.expected(OUTPUT), KEY, result))
    evidence = None
    if len(wrong):
        tile = result.tobytes()[wrong[0] * result.itemsize // TILE * TILE :][:TILE]
        evidence = Evidence(len(wrong), int(wrong[0]), int(wrong[-1]), 0, (), tile)
    return interpret(palette, KEY, OUTPUT, evidence)[1:]


@pytest.mark.parametrize("name", INTEGERS)
@pytest.mark.parametrize("op", ["sum", "prod"])
@pytest.mark.parametrize("size", [2, 5])
def test_overflow(name, op, size):
    def wrapping(values):
        return ring(name, op, bits_of(values))

    def saturating_late(values):
        exact = getattr(values.astype(object), op)(0).clip(np.iinfo(name).min, np.iinfo(name).max)
        return np.where(np.arange(OUTPUT.length) < 300, typed(name, wrapping(values)), exact.astype(name))

    assert behaviour(name, op, "overflow", size, wrapping) == ("wraps", False)
    assert behaviour(name, op, "overflow", size, saturating_late) == ("saturates", True)
    assert behaviour(name, op, "overflow", size, lambda values: values[0]) == (
        "gives values that fit no known behaviour",
        True,
    )


@pytest.mark.parametrize("name", FLOATS)
@pytest.mark.parametrize("op", ["sum", "prod", "min", "max"])
def test_subnormals(name, op):
    def flush(values):
        return np.where(np.abs(values.astype(float)) < FORMATS[name].tiny, np.zeros_like(values), values)

    def keeping(values):
        return typed(name, ring(name, op, bits_of(values)))

    assert behaviour(name, op, "subnormal", 3, keeping) == ("keeps them", False)
    for flushing in (lambda values: flush(keeping(values)), lambda values: keeping(flush(values))):
        assert behaviour(name, op, "subnormal", 3, flushing) == ("flushes them to zero", True)


def comparing(op):
    def pick(a, b):
        return np.where(a < b if op == "min" else a > b, a, b)

    return lambda values: reduce(pick, values)


@pytest.mark.parametrize("name", FLOATS)
@pytest.mark.parametrize("op", ["min", "max"])
@pytest.mark.parametrize("size", [2, 4])
def test_nan(name, op, size):
    def seen(library):
        return behaviour(name, op, "nan", size, library)

    assert palette_of(name, op, "nan", size).expected(OUTPUT).slack is not None
    assert seen(lambda values: reduce(getattr(np, f"f{op}"), values)) == ("drops it", False)
    assert seen(lambda values: reduce(getattr(np, f"{op}imum"), values)) == ("gives NaN", False)
    assert seen(comparing(op)) == ("gives NaN or any input, by the order of the ranks", False)
    assert seen(lambda values: np.zeros_like(values[0]))[1]


@pytest.mark.parametrize("name", [name for name in FLOATS if "uz" not in name])
@pytest.mark.parametrize("op", ["min", "max"])
def test_zeros(name, op):
    def seen(library):
        return behaviour(name, op, "zeros", 3, library)

    by_sign = np.bitwise_or if op == "min" else np.bitwise_and
    assert palette_of(name, op, "zeros", 3).expected(OUTPUT).slack is not None
    assert seen(lambda values: by_sign.reduce(bits_of(values))) == ("puts -0 below +0", False)
    assert seen(comparing(op)) == ("gives either, by the order of the ranks", False)
    assert seen(lambda values: np.ones_like(values[0]))[1]


def test_a_short_buffer_has_the_nan_at_every_rank():
    inputs = typed("float32", filled(palette_of("float32", "max", "nan", 7), 7, KEY, 7))
    assert np.isnan(inputs).sum(1).tolist() == [1] * 7
