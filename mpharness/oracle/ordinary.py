"""The designs of `exact` and `random` data, made so that no order of evaluation overflows."""

from math import isqrt

import numpy as np

from mpharness.oracle.formats import Floats, Mask, integer_range, to_values
from mpharness.oracle.recipe import Draw, Indices, Recipe, Words, noise
from mpharness.oracle.tiles import UNSIGNED, Bits

_POWERS = np.array([2, -1 / 2, -2, 1 / 2, 4, -1, 1 / 4, -4, -1 / 4])
_INTEGERS = np.array([2, 3, 1, 5, 4, 7, 6])


def scalars(recipe: Recipe, ranks: Indices) -> Bits:
    """For PreMulSum. Neighbouring ranks never have the same one, and a lone rank's is not 1."""
    if recipe.dtype.kind != "float":
        sizes = _INTEGERS[(ranks + recipe.key % 2) % (3 if recipe.dtype.width == 1 else 7)]
        return _signed(recipe, sizes.astype(np.uint64), ranks % 2 == 1)
    form, words = recipe.format, noise(recipe.key, ranks.astype(np.uint64))
    if recipe.data == "random":
        return form.encode(_mantissas(recipe, words, odd=True) * np.array([1, -1 / 2, -1, 1 / 2])[ranks % 4])
    return form.encode(_powers(recipe, ranks) * (words % _largest_odd(recipe) | 1))


def _powers(recipe: Recipe, ranks: Indices) -> Floats:
    return _POWERS[(ranks + recipe.key % len(_POWERS)) % len(_POWERS)]


def _largest_odd(recipe: Recipe) -> int:
    """An exact scalar is a power of two times an odd number up to this, which takes a quarter of the bits."""
    return max((1 << recipe.format.precision // 4) - 1, 1)


def design(recipe: Recipe, draw: Draw, ranks: Indices) -> Bits:
    if recipe.op in ("min", "max"):
        return _contest(recipe, draw)
    if recipe.dtype.kind != "float":
        return _integer_factors(recipe, draw) if recipe.op == "prod" else _integer_terms(recipe, draw, ranks)
    if recipe.op == "prod":
        return recipe.format.encode(_float_factors(recipe, draw))
    terms = _gradients(recipe, draw) if recipe.data == "random" else _exact_terms(recipe, draw, ranks)
    return recipe.format.encode(terms)


def _signed(recipe: Recipe, sizes: Words, negative: Mask) -> Bits:
    bits = sizes.astype(UNSIGNED[recipe.dtype.width])
    return np.where(negative, -bits, bits) if recipe.dtype.kind == "signed" else bits


def _mantissas(recipe: Recipe, words: Words, *, odd: bool = False) -> Floats:
    """In [1, 2), with all the bits that the type has."""
    precision = recipe.format.precision
    return ((words >> 65 - precision | int(odd)) << 53 - precision | 1023 << 52).view(np.float64)


def _shares(
    recipe: Recipe, draw: Draw, budget: int, least: int, *, rounding: bool = False
) -> tuple[Words, Mask]:
    """Integers of at least `least`, and their signs, such that those of one sign add up to at most `budget`.

    The first seat takes over half the budget, so that every bit is used, and as many ranks as fit share the
    rest. In half the columns the signs alternate, which gives each its own budget and lets twice as many in.
    Where that leaves the ranks few values, a quarter of the columns have just two. Other ranks give 0.

    If the terms will be `rounding` all the same, the bounds are kept narrow: a column has one sign, no more
    ranks than stay visible, and just two in a quarter of the columns.
    """
    least = min(least, budget)
    room = max((budget + 1) // (2 * least), 1)
    sides = 1 if rounding or recipe.dtype.kind == "unsigned" else 2
    most_ranks = min(_visible_terms(recipe), recipe.size) if rounding else recipe.size
    crowded = rounding or 4 * recipe.size > room
    plans = []
    for wanted, ways in ((room * sides, sides),) * 2 + ((room, 1), (min(room, 2) if crowded else room, 1)):
        ranks = min(wanted, most_ranks)
        each = -(-ranks // ways)
        share = max((budget + 1) // (2 * each), least)
        plans.append((ranks, ways, budget - (each - 1) * share - least + 1, share - least + 1))
    counts, leaders, first, others = np.array(plans, np.uint64).T.take(draw.for_column(4), 1)
    seats = draw.seats.view(np.uint64)
    sizes = (draw.cell_words() % np.where(seats < leaders, first, others) + least) * (seats < counts)
    flipped = draw.for_column(2) == 1
    return sizes, flipped if rounding else np.where(leaders == 2, flipped ^ (seats & 1 == 1), draw.coins())


def _integer_terms(recipe: Recipe, draw: Draw, ranks: Indices) -> Bits:
    """`exact` fills the type's range, and `random` its lower bits. In an average, a share is at least n."""
    budget = integer_range(recipe.dtype)[1]
    if recipe.data == "random":
        budget = min(budget, recipe.size**2 << 4 * recipe.dtype.width + 4)
    if recipe.op != "premulsum":
        least = recipe.size if recipe.op == "avg" else 1
        return _signed(recipe, *_shares(recipe, draw, budget, least))
    weights = to_values(recipe.dtype.name, scalars(recipe, ranks))[:, None]
    sizes, negative = _shares(recipe, draw, budget, 3 if recipe.dtype.width == 1 else 7)
    return _signed(recipe, sizes // np.abs(weights).astype(np.uint64), negative ^ (weights < 0))


def _visible_terms(recipe: Recipe) -> int:
    """How many terms may round, with each still well outside the bounds: those widen with its square."""
    return max(3, isqrt(1 << recipe.format.precision - 2))


def _headroom(recipe: Recipe) -> int:
    """The binades by which scaling may shrink an input."""
    if recipe.op == "avg":
        return (recipe.size - 1).bit_length()
    return 2 if recipe.op == "premulsum" else 0


def _exact_terms(recipe: Recipe, draw: Draw, ranks: Indices) -> Floats:
    """Integers that the mantissa holds in any order, times a power of two from the type's whole range."""
    form = recipe.format
    budget, highest = (1 << form.precision) - 1, form.max_exponent - form.precision
    odd = recipe.size // (recipe.size & -recipe.size)
    if recipe.op == "premulsum":
        weights, powers = form.decode(scalars(recipe, ranks)), _powers(recipe, ranks)
        sizes, negative = _shares(recipe, draw, budget, _largest_odd(recipe))
        terms = sizes // (weights / powers).astype(np.uint64)[:, None] / powers[:, None]
        highest -= 2
    elif recipe.op == "avg" and odd > 1:
        # 1/n is not exact. Multiples of n at least make the true average so, and mostly the rounded terms.
        step = odd if 8 * odd < budget else 1
        sizes, negative = _shares(recipe, draw, budget, step, rounding=True)
        terms = (sizes // step * step).astype(np.float64)
    else:
        sizes, negative = _shares(recipe, draw, budget, 1)
        terms = sizes.astype(np.float64)
    exponents = draw.between(form.min_exponent + _headroom(recipe), highest)
    return np.where(negative, -terms, terms) * _two_to(exponents) + 0.0


def _two_to(exponents: Indices) -> Floats:
    return (exponents + 1023 << 52).view(np.float64)


def _contributors(recipe: Recipe, draw: Draw, most: int) -> Indices:
    """A quarter of the columns have two, whose result must be correctly rounded."""
    return np.minimum(np.where(draw.for_column(4) == 0, 2, most), recipe.size)


def _gradients(recipe: Recipe, draw: Draw) -> Floats:
    """Full mantissas of either sign, over a few binades, and below 1 if the type's range allows."""
    form = recipe.format
    most, spread = min(_visible_terms(recipe), recipe.size), min(max(form.precision // 3, 2), 8)
    lowest = max(form.min_exponent + form.precision + _headroom(recipe), -20)
    highest = form.max_exponent - spread - (most - 1).bit_length() - (recipe.op == "premulsum")
    exponents = draw.between(lowest, min(highest, max(lowest + 3, -spread))) + draw.for_cell(spread)
    terms = _mantissas(recipe, draw.cell_words()) * _two_to(exponents)
    return np.where(draw.seats < _contributors(recipe, draw, most), np.where(draw.coins(), -terms, terms), 0)


def _float_factors(recipe: Recipe, draw: Draw) -> Floats:
    """By turns above 2 and below 1, for as many seats as the exponent has room. Other ranks give 1 or -1.

    In `exact` data the first few seats share the mantissa's bits, and the others are powers of two.
    """
    form, seats = recipe.format, draw.seats
    room = min(form.max_exponent, -form.min_exponent)
    most = min(room // 2 * 2, recipe.size)
    mantissas = _mantissas(recipe, draw.cell_words())
    if recipe.data == "random":
        most = min(most, max(3, 1 << form.precision - 3))
        counts = _contributors(recipe, draw, most)
    else:
        counts = np.array(most)
        sharers = 1 + draw.for_column(min(most, form.precision // 2, 4))
        digits = _two_to(np.where(seats < sharers, form.precision // sharers - 1, 0))
        mantissas = np.floor(mantissas * digits) / digits
    exponents = 1 + draw.for_cell(
        min(max(room // -(-most // 2) - 1, 1), 3 if recipe.data == "random" else room)
    )
    factors = mantissas * _two_to(np.where(seats + draw.for_column(2) & 1, exponents, -exponents))
    factors = np.where(seats < counts, factors, 1)
    return np.where(draw.coins(), -factors, factors)


def _integer_factors(recipe: Recipe, draw: Draw) -> Bits:
    """Factors of 2 and more that share the type's bits. Other ranks give 1, or -1 if they can."""
    digits = integer_range(recipe.dtype)[1].bit_length()
    most = min(digits // 2, recipe.size)
    counts = _contributors(recipe, draw, most) if 4 * most > digits else np.array(most)
    each = digits // counts
    widths = np.where(draw.seats == 0, digits - (counts - 1) * each, each).astype(np.uint64)
    sizes = np.maximum(draw.cell_words() >> 64 - widths, 2)
    return _signed(recipe, np.where(draw.seats < counts, sizes, 1), draw.coins())


def _contest(recipe: Recipe, draw: Draw) -> Bits:
    """For min and max. The first seat wins outright with any value, and the others lose by a little or a lot.

    Values are numbered in order: all of an integer type's, and a float type's normal ones.
    """
    width = recipe.dtype.width
    if recipe.dtype.kind == "float":
        form = recipe.format
        first, codes = form.tiny_code, form.max_code + 1 - form.tiny_code
        if recipe.data == "random" and form.max_exponent > 20:
            first, codes = (-19 - form.min_exponent) * form.tiny_code, 20 * form.tiny_code
        last = 2 * codes - 1
    else:
        last = (1 << 8 * width) - 1
    winners = draw.column_words() % last
    shifts = np.maximum(draw.for_cell(16 * width) - 8 * width, 0).view(np.uint64)
    places = winners + ((draw.cell_words() % (last - winners) >> shifts) + 1) * (draw.seats > 0)
    if recipe.op == "max":
        places = last - places
    if recipe.dtype.kind == "float":
        places = np.where(places < codes, form.sign + first + codes - 1 - places, places - codes + first)
    elif recipe.dtype.kind == "signed":
        places ^= 1 << 8 * width - 1
    bits: Bits = places.astype(UNSIGNED[width])
    return bits
