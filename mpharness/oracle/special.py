"""The designs of `special` data, whose results are specified, and of the probes, whose results are not."""

from math import inf, nan
from typing import TypeVar

import numpy as np

from mpharness.oracle.formats import Floats, integer_range
from mpharness.oracle.recipe import Draw, Indices, Recipe
from mpharness.oracle.tiles import MASK, UNSIGNED, Bits

Number = TypeVar("Number", int, float)

Line = tuple[float, float, float]
"""What the first seat gives, what the second gives, and what all the others give."""


def scalars(recipe: Recipe, ranks: Indices) -> Bits:
    """Floats that cannot overflow an extreme; and integers that are 1, 2, or an extreme themselves."""
    if recipe.dtype.kind == "float":
        return recipe.format.encode(np.array([-1, 1 / 2, 1, -1 / 2])[ranks % 4])
    return _integers(recipe, _weights(recipe))[ranks % 3]


def _weights(recipe: Recipe) -> list[int]:
    return [2, 1, integer_range(recipe.dtype)[1] - 2]


def _integers(recipe: Recipe, values: list[int]) -> Bits:
    return np.array([value & MASK for value in values], np.uint64).astype(UNSIGNED[recipe.dtype.width])


def _places(draw: Draw, lines: int) -> Indices:
    """Each column takes one line of a table."""
    return 3 * draw.for_column(lines) + np.minimum(draw.seats, 2)


def design(recipe: Recipe, draw: Draw, ranks: Indices) -> Bits:
    if recipe.dtype.kind == "float":
        form = recipe.format
        table: Floats = np.array(_float_lines(recipe), np.float64)
        usable = form.has_infinity and (recipe.op in ("min", "max") or not recipe.saturates)
        table = table[usable | ~np.isinf(table).any(1)]
        values = table.take(_places(draw, len(table)))
        if recipe.op == "premulsum":
            # The table is of the terms, so undo the scalar's sign. Every NaN stays the same one.
            negative = form.decode(scalars(recipe, ranks))[:, None] < 0
            values = np.where(negative & ~np.isnan(values), -values, values)
        return form.encode(values)
    lines = _integer_lines(recipe)
    terms, places = [term for line in lines for term in line], _places(draw, len(lines))
    if recipe.op == "premulsum":
        places += ranks[:, None] % 3 * len(terms)
        terms = [abs(term) // by * (-1 if term < 0 else 1) for by in _weights(recipe) for term in terms]
    return _integers(recipe, terms).take(places)


def _contests(recipe: Recipe, rising: list[Number]) -> list[tuple[Number, Number, Number]]:
    """Every pair of these values, while the other ranks give the one that loses."""
    order = rising if recipe.op == "min" else rising[::-1]
    return [(best, other, other) for at, best in enumerate(order) for other in order[at:]]


def _integer_lines(recipe: Recipe) -> list[tuple[int, int, int]]:
    """The ends of the range, the top bit, carries through every bit, and what a float would round."""
    least, most = integer_range(recipe.dtype)
    half, root = most // 2, 1 << most.bit_length() // 2
    if recipe.op in ("min", "max"):
        edges = {least, least + 1, -root, -1, 0, 1, root - 1, root, half, half + 1, most - 1, most}
        return _contests(recipe, sorted(edge for edge in edges if edge >= least))
    if recipe.op == "prod":
        pairs = [(most, 1), (most, 0), (half, 2), (half + 1, 1), (root - 1, root + 1), (most // 3, 3), (0, 0)]
        if least:
            pairs += [(least, 1), (most, -1), (-most, -1), (-1, -1), (-half, 2), (1 - root, -root)]
        return [(*pair, 1) for pair in pairs]
    pairs = [(most, 0), (most - 1, 1), (half, 1), (half + 1, half), (half + 1, 1), (root - 1, 1), (0, 0)]
    if least:
        pairs += [(least, 0), (least, most), (least + 1, -1), (~half, ~half), (most, -most), (-1, 1), (-1, 0)]
    return [(*pair, 0) for pair in pairs] + [(most // recipe.size,) * 3, (-(-least // recipe.size),) * 3]


def _float_lines(recipe: Recipe) -> list[Line]:
    """No line has two sources of NaN, whose bits might then depend on the order, and so differ by rank."""
    form = recipe.format
    most, tiny, unit = form.max, form.tiny, form.unit
    if recipe.op in ("min", "max"):
        sizes = [tiny, 1, 1 + 2 * unit, most, inf]
        rising = [-size for size in reversed(sizes)] + sizes
        zeros = [line for zero in (0.0, -0.0) for line in _contests(recipe, [-tiny, zero, tiny])]
        return _contests(recipe, rising) + zeros
    if recipe.op == "prod":
        pairs = [(most, 1), (most / 2, 2), (most, tiny), (2 * tiny, 1 / 2), (tiny, 1), (0.0, most), (0.0, -1)]
        pairs += [(0.0, -0.0), (1 + 2 * unit, 1.5), (1 + 6 * unit, 1.5), (2 - 2 * unit, 1 + 2 * unit)]
        pairs += [(inf, tiny), (inf, -inf), (inf, 0.0), (nan, 1), (nan, 0.0)]
        return [(first, sign * second, 1) for first, second in pairs for sign in (1, -1)]
    # What scaling would make subnormal is lifted clear of that.
    lift = {"sum": 1, "premulsum": 2, "avg": 1 << (recipe.size - 1).bit_length()}[recipe.op]
    small = min(tiny * lift, most / 4)
    one = min(max(1, small / unit), 2.0 ** (form.max_exponent - 1))
    pairs = [(most, 0.0), (most / 2, most / 2), (most, -most), (most, -one), (small, small), (small, 0.0)]
    pairs += [(one, unit * one), (one + 2 * unit * one, unit * one), (one, -one), (one, small), (0.0, -0.0)]
    pairs += [(inf, one), (inf, -most), (inf, inf), (inf, -inf)]
    lines = [(sign * first, sign * second, 0.0) for first, second in pairs for sign in (1, -1)]
    return [*lines, (-0.0, -0.0, -0.0), (nan, one, 0.0), (nan, inf, 0.0)]


def probe(recipe: Recipe, draw: Draw) -> Bits:
    """Every column puts the probe's question, and in a way that makes the answer the same in any order."""
    if recipe.data == "overflow":
        return _overflowing(recipe, draw)
    form, seats = recipe.format, draw.seats
    signs = 1.0 - 2 * draw.for_column(2)
    numbers = (1 + draw.for_cell(4) / 4) * np.where(draw.coins(), -1, 2)
    if recipe.data == "nan":
        return form.encode(np.where(seats == 0, nan, numbers))
    if recipe.data == "zeros":
        return form.encode(np.where((seats == 0) | (seats > 1) & (numbers < 0), -0.0, 0.0))
    subnormal = signs * (1 + draw.for_column(min(form.tiny_code, 1 << 30) - 1)) * (2 * form.unit) * form.tiny
    if recipe.op in ("min", "max"):
        return form.encode(
            np.where(seats == 0, subnormal, np.abs(numbers) * (1 if recipe.op == "min" else -1))
        )
    # Half the columns have a subnormal input, and in the others only the result is.
    given = draw.for_column(2) == 0
    if recipe.op == "sum":
        first, second = np.where(given, 0, -signs * form.tiny), subnormal + ~given * signs * form.tiny
        return form.encode(np.select([seats == 0, seats == 1], [first, second], 0))
    first, second = np.where(given, subnormal, subnormal * form.tiny_code), np.where(given, 1, 2 * form.unit)
    return form.encode(np.select([seats == 0, seats == 1], [first, second], 1))


def _overflowing(recipe: Recipe, draw: Draw) -> Bits:
    """Two values past half the range, and of one sign."""
    least, most = integer_range(recipe.dtype)
    sizes = (most - draw.cell_words() % (most // 2)).astype(UNSIGNED[recipe.dtype.width])
    if least:
        flipped = draw.for_column(2) == 0
        sizes = np.where(flipped & ((draw.seats == 0) | (recipe.op == "sum")), -sizes, sizes)
    return np.where(draw.seats < 2, sizes, int(recipe.op == "prod"))
