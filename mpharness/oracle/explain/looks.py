"""Stories that need only the wrong values and the right ones."""

from collections.abc import Iterator
from math import comb, log2

import numpy as np

from mpharness.oracle.explain.scene import ENOUGH, SURE, Scene, Story, likeliest
from mpharness.oracle.formats import FORMATS, format_value, integer_range, to_ordered, to_values
from mpharness.oracle.recipe import Recipe
from mpharness.oracle.tiles import Bits

_FEWER = "rounded to fewer bits"


def constant(scene: Scene) -> Iterator[Story]:
    got = scene.got[scene.wrong]
    if not got.any():
        score = max(scene.support(np.zeros_like(scene.got)) - 3, SURE)
        yield Story("zeros", "is zero", score, plain=True)
    elif scene.count > 3 and (got == got[0]).all():
        value = format_value(scene.dtype.name, int(got[0]))
        yield Story("one value throughout", f"is {value}, like the wrong ones after it", plain=True)


def flipped(scene: Scene, *, rounds: bool) -> Iterator[Story]:
    """Where the arithmetic `rounds`, the last bit alone is no sign of a flip."""
    masks = np.left_shift(1, np.arange(8 * scene.dtype.width, dtype=scene.got.dtype))[:, None]
    mends = (to_ordered(scene.dtype, scene.got ^ masks) - scene.low <= scene.slack)[:, scene.wrong]
    telling = scene.distance[scene.wrong] > 16 * scene.slack[scene.wrong].astype(np.float64) + rounds
    if mends.any(0).all() and telling.any():
        bit = int(mends[:, 0].argmax())
        score = scene.support(scene.got) - 4 - np.log2(len(masks)) * (1 if mends[bit].all() else scene.count)
        score -= np.log2(scene.slack[scene.wrong] + 1.0).sum()
        # Which elements were hit is chance, and earns nothing.
        yield Story("one flipped bit", f"has bit {bit} flipped", max(score - scene.which, ENOUGH), plain=True)


def saturated(scene: Scene) -> Iterator[Story]:
    """At the type's own limit, or at that of a narrower one."""
    dtype = scene.dtype
    got, right = (to_values(dtype.name, bits) for bits in (scene.got, to_ordered(dtype, scene.low)))
    if dtype.kind == "float":
        limits = {sign * form.max for form in FORMATS.values() for sign in (1, -1)}
        stopped = (np.abs(got) < np.abs(right)) & (np.signbit(got) == np.signbit(right))
    else:
        narrower = (dtype._replace(width=width) for width in (1, 2, 4, 8) if width <= dtype.width)
        limits = {end for each in narrower for end in integer_range(each) if end}
        stopped = np.isin(got, np.array(integer_range(dtype), got.dtype)) | (np.abs(got) < np.abs(right))
    if set(got[scene.wrong].tolist()) <= limits and stopped[scene.wrong].all():
        value = format_value(dtype.name, int(scene.got[scene.first]))
        for _, score in likeliest(scene.weigh(scene.places), 4):
            yield Story("saturated", f"saturated at {value}", score)


def coarse_integers(scene: Scene) -> Iterator[Story]:
    dtype, right = scene.dtype, to_values(scene.dtype.name, scene.low)
    ways = [(f"{right.dtype.kind}{width}", f"keeps only its low {8 * width} bits") for width in (1, 2, 4)]
    ways += [(name, f"was rounded to a {name} on its way") for name in ("float32", "float64")]
    lines = np.array([right.astype(through).astype(right.dtype) for through, _ in ways])
    for at, score in likeliest(scene.weigh(lines.view(scene.got.dtype)), 5)[: int(dtype.width > 1)]:
        yield Story(_FEWER, ways[at][1], score)


def coarse_floats(scene: Scene, recipe: Recipe, inputs: Bits) -> Iterator[Story]:
    form, wrong = recipe.format, scene.wrong
    got, right = form.decode(scene.got), form.decode(to_ordered(scene.dtype, scene.low))
    if np.isnan(got[wrong]).all():
        yield Story("NaN", "is NaN", max(scene.support(scene.got) - scene.which - 4, ENOUGH), plain=True)
        return

    # Cancellation magnifies an error, so that of a sum is measured against its largest term.
    scale = np.abs(right)
    if recipe.op in ("sum", "avg", "premulsum"):
        scale = np.fmax(scale, np.abs(form.decode(inputs)).max(0))
    error = float((np.abs(got - right) / scale)[wrong].max())
    inward = int((np.abs(got) < np.abs(right))[wrong].sum())
    if recipe.data != "exact" and error < 4 * recipe.size * form.unit and 4 * inward >= 3 * scene.count:
        # Errors of rounding to nearest would go either way.
        score = scene.count - log2(comb(scene.count, inward))
        if score > ENOUGH:
            yield Story("truncated", "was truncated toward zero, not rounded to nearest", score)

    used = int(np.bitwise_or.reduce(scene.got[wrong])) | form.tiny_code
    lost = (used & -used).bit_length() - 1
    kept = form.precision - lost
    if lost and kept > 1 and error < 2.0 ** min(3 - kept, -2):
        score = min(scene.support(scene.got) - scene.which, lost * len(np.unique(scene.got[wrong]))) - 9
        cut = inward == scene.count > 7
        text = f"was {'truncated' if cut else 'rounded'} to {kept} of its {form.precision} bits"
        if score >= ENOUGH:
            yield Story(_FEWER, text, score)
    if 0 < error < 1 / 16:
        good = min(int(-np.log2(error)), form.precision - 1)
        yield Story("imprecise", f"is good to only {good} of its {form.precision} bits", plain=True)
