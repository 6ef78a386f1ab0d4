"""Explanations that need only the wrong values and the right ones."""

from collections.abc import Iterator
from math import comb, log2

import numpy as np

from mpharness.oracle.explain.bad_tile import ENOUGH, SURE, BadTile, Explanation, likeliest
from mpharness.oracle.formats import FORMATS, format_value, integer_range, to_ordered, to_values
from mpharness.oracle.recipe import Recipe
from mpharness.oracle.tiles import Bits

_FEWER = "rounded to fewer bits"


def constant(tile: BadTile) -> Iterator[Explanation]:
    got = tile.got[tile.wrong]
    if not got.any():
        score = max(tile.support(np.zeros_like(tile.got)) - 3, SURE)
        yield Explanation("zeros", "is zero", score, descriptive=True)
    elif tile.count > 3 and (got == got[0]).all():
        value = format_value(tile.dtype.name, int(got[0]))
        yield Explanation(
            "one value throughout", f"is {value}, like the wrong ones after it", descriptive=True
        )


def flipped(tile: BadTile, *, rounds: bool) -> Iterator[Explanation]:
    """Yield the explanation that one bit flipped. If the arithmetic `rounds`, the last says nothing."""
    masks = np.left_shift(1, np.arange(8 * tile.dtype.width, dtype=tile.got.dtype))[:, None]
    mends = (to_ordered(tile.dtype, tile.got ^ masks) - tile.low <= tile.slack)[:, tile.wrong]
    telling = tile.distance[tile.wrong] > 16 * tile.slack[tile.wrong].astype(np.float64) + rounds
    if mends.any(0).all() and telling.any():
        bit = int(mends[:, 0].argmax())
        score = tile.support(tile.got) - 4 - np.log2(len(masks)) * (1 if mends[bit].all() else tile.count)
        score -= np.log2(tile.slack[tile.wrong] + 1.0).sum()
        # Which elements were hit is chance, and earns nothing.
        yield Explanation(
            "one flipped bit", f"has bit {bit} flipped", max(score - tile.which, ENOUGH), descriptive=True
        )


def saturated(tile: BadTile) -> Iterator[Explanation]:
    """Yield the explanation that the values stopped at the type's limit, or at that of a narrower one."""
    dtype = tile.dtype
    got, right = (to_values(dtype.name, bits) for bits in (tile.got, to_ordered(dtype, tile.low)))
    if dtype.kind == "float":
        limits = {sign * form.max for form in FORMATS.values() for sign in (1, -1)}
        stopped = (np.abs(got) < np.abs(right)) & (np.signbit(got) == np.signbit(right))
    else:
        narrower = (dtype._replace(width=width) for width in (1, 2, 4, 8) if width <= dtype.width)
        limits = {end for each in narrower for end in integer_range(each) if end}
        stopped = np.isin(got, np.array(integer_range(dtype), got.dtype)) | (np.abs(got) < np.abs(right))
    if set(got[tile.wrong].tolist()) <= limits and stopped[tile.wrong].all():
        value = format_value(dtype.name, int(tile.got[tile.first]))
        for _, score in likeliest(tile.weigh(tile.places), 4):
            yield Explanation("saturated", f"saturated at {value}", score)


def coarse_integers(tile: BadTile) -> Iterator[Explanation]:
    dtype, right = tile.dtype, to_values(tile.dtype.name, tile.low)
    ways = [(f"{right.dtype.kind}{width}", f"keeps only its low {8 * width} bits") for width in (1, 2, 4)]
    ways += [(name, f"was rounded to a {name} on its way") for name in ("float32", "float64")]
    if dtype.width == 1:
        return
    lines = np.array([right.astype(through).astype(right.dtype) for through, _ in ways])
    for at, score in likeliest(tile.weigh(lines.view(tile.got.dtype)), 5)[:1]:
        yield Explanation(_FEWER, ways[at][1], score)


def coarse_floats(tile: BadTile, recipe: Recipe, inputs: Bits) -> Iterator[Explanation]:
    form, wrong = recipe.format, tile.wrong
    got, right = form.decode(tile.got), form.decode(to_ordered(tile.dtype, tile.low))
    if np.isnan(got[wrong]).all():
        yield Explanation(
            "NaN", "is NaN", max(tile.support(tile.got) - tile.which - 4, ENOUGH), descriptive=True
        )
        return

    # Cancellation magnifies an error, so that of a sum is measured against its largest term.
    scale = np.abs(right)
    if recipe.operator.fold == "add":
        scale = np.fmax(scale, np.abs(form.decode(inputs)).max(0))
    error = float((np.abs(got - right) / scale)[wrong].max())
    inward = int((np.abs(got) < np.abs(right))[wrong].sum())
    if recipe.data != "exact" and error < 4 * recipe.size * form.unit and 4 * inward >= 3 * tile.count:
        # Errors of rounding to nearest would go either way.
        score = tile.count - log2(comb(tile.count, inward))
        if score > ENOUGH:
            yield Explanation("truncated", "was truncated toward zero, not rounded to nearest", score)

    used = int(np.bitwise_or.reduce(tile.got[wrong])) | form.tiny_code
    lost = (used & -used).bit_length() - 1
    kept = form.precision - lost
    if lost and kept > 1 and error < 2.0 ** min(3 - kept, -2):
        different = len(set(tile.got[wrong].tolist()))  # np.unique would import numpy.ma, which takes 6 ms.
        score = min(tile.support(tile.got) - tile.which, lost * different) - 9
        cut = inward == tile.count > 7
        text = f"was {'truncated' if cut else 'rounded'} to {kept} of its {form.precision} bits"
        if score >= ENOUGH:
            yield Explanation(_FEWER, text, score)
    if 0 < error < 1 / 16:
        good = min(int(-np.log2(error)), form.precision - 1)
        yield Explanation(
            "imprecise", f"is good to only {good} of its {form.precision} bits", descriptive=True
        )
