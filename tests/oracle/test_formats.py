import numpy as np
import pytest

from mpharness.oracle.formats import FORMATS, format_value
from tests.oracle.reference import FLOATS, bits_of, inside, limits, typed


def some_bits(name):
    """Every element, up to 16 bits."""
    width = FORMATS[name].width
    if width <= 2:
        return np.arange(256**width).astype(f"u{width}")
    return np.frombuffer(np.random.default_rng(0).bytes(1 << 18), f"u{width}")


def values_of(name, bits):
    with np.errstate(invalid="ignore"):
        return typed(name, bits).astype(np.float64)


@pytest.mark.parametrize("name", FLOATS)
def test_limits_and_values_are_those_of_ml_dtypes(name):
    form, bits = FORMATS[name], some_bits(name)
    assert (form.precision, form.tiny, form.max, form.has_infinity) == limits(name)
    values = values_of(name, bits)
    np.testing.assert_array_equal(form.decode(bits), values)
    nans = np.isnan(values)
    np.testing.assert_array_equal(form.encode(values[~nans]), bits[~nans])
    np.testing.assert_array_equal(inside(name, bits, *form.nans()), nans)
    assert np.isnan(values_of(name, form.encode(np.array([np.nan, -np.nan])))).all()


@pytest.mark.parametrize("name", [name for name in FLOATS if FORMATS[name].width <= 2])
def test_ties_go_to_even_and_their_neighbours_to_the_nearest(name):
    form = FORMATS[name]
    codes = some_bits(name)[: form.max_code + 1]
    values = values_of(name, codes)
    ties = (values[:-1] + values[1:]) / 2
    below, above = codes[:-1], codes[1:]
    for given, due in (
        (ties, np.where(below % 2, above, below)),
        (np.nextafter(ties, 0), below),
        (np.nextafter(ties, np.inf), above),
    ):
        np.testing.assert_array_equal(form.encode(given), due)
        np.testing.assert_array_equal(form.round(-given), -values[due])


@pytest.mark.parametrize(
    ("name", "value", "text"),
    [
        ("int8", -128, "-128"),
        ("uint64", 2**64 - 1, "18446744073709551615"),
        ("float32", 0.1, "0.1"),
        ("float64", -0.0, "-0.0"),
        ("float16", np.inf, "inf"),
        ("bfloat16", 1 + 2**-7, "1.00781"),
        ("float8_e4m3fn", np.nan, "nan"),
    ],
)
def test_values_for_people(name, value, text):
    element = np.array([value], typed(name, np.zeros(1, np.uint64)).dtype)
    assert format_value(name, int(bits_of(element)[0])) == text


def test_c_named_types_are_written_as_their_storage():
    assert format_value("MPI_SHORT", 0xFFFF) == "-1"
