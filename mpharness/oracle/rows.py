"""Any ranks' inputs in any columns of a recipe, and the right answers there."""

import numpy as np

from mpharness.oracle import flags, ordinary, probes, special
from mpharness.oracle.bounds import bounds
from mpharness.oracle.recipe import Draw, Indices, Recipe
from mpharness.oracle.tiles import UNSIGNED, Bits
from mpharness.oracle.unspecified import right_answers
from mpharness.spec.data import COUNTER, FLAGS, PROBES, SPECIAL

CELLS = 1 << 14
"""Inputs that are worked on at a time: few enough to stay in the cache, and off the heap's slow path."""

_RANGES = 3
"""So many ranges hold exactly the right answers of a probe's column. For `flags`, gaps may be filled."""


def _between_flags(recipe: Recipe) -> Recipe:
    """Return the recipe of the ordinary values in `flags` data. Integers leave room to add a flag."""
    return recipe._replace(data="exact" if recipe.dtype.kind == "float" else "random")


def inputs(recipe: Recipe, ranks: Indices, columns: Indices) -> Bits:
    """Return their bits, with the ranks down and the columns across."""
    if recipe.data in PROBES:
        return probes.design(recipe, ranks, columns)
    if recipe.data == FLAGS:
        return flags.with_flags(inputs(_between_flags(recipe), ranks, columns), recipe.key, ranks, columns)
    if recipe.data == COUNTER:
        return flags.with_counters(inputs(_between_flags(recipe), ranks, columns), columns)
    design = special.design if recipe.data == SPECIAL else ordinary.design
    return design(recipe, Draw(recipe, ranks, columns), ranks)


def scalars(recipe: Recipe, ranks: Indices) -> Bits | None:
    """Return the bits of these ranks' scalars, if the op takes any."""
    if not recipe.operator.takes_scalar:
        return None
    if recipe.data in (FLAGS, COUNTER):
        recipe = _between_flags(recipe)
    return (special.scalars if recipe.data == SPECIAL else ordinary.scalars)(recipe, ranks)


def is_profiled(recipe: Recipe) -> bool:
    """Return whether the profile tells if a library gave the usual answers, or other right ones."""
    if recipe.rounds_either_way and recipe.data == "random":
        return recipe.size > 1 and not recipe.operator.scales
    return recipe.data in PROBES


def right_ranges(recipe: Recipe) -> int:
    """Return how many ranges of right answers each column has."""
    return _RANGES if recipe.data in (*PROBES, FLAGS, COUNTER) else 1


def fields(recipe: Recipe) -> int:
    """Return how many elements `answers` gives for each column."""
    return 2 * (right_ranges(recipe) + is_profiled(recipe))


def answers(recipe: Recipe, start: int, stop: int, among: range | None = None) -> Bits:
    """Return the lowest value and the slack of each range of right answers, for each of these columns.

    If the recipe is profiled, those of the usual answer follow. A sum's usual answer is rounded to nearest.
    With `among`, only those ranks' inputs are reduced.
    """
    ranks = np.arange(among.start, among.stop, among.step) if among else np.arange(recipe.size)
    weights, most, step = scalars(recipe, ranks), right_ranges(recipe), max(CELLS // len(ranks), 1)
    whole, recipe = recipe, recipe._replace(size=len(ranks))
    found = np.empty((stop - start, fields(recipe)), UNSIGNED[recipe.dtype.width])
    for at in range(0, len(found), step):
        values = inputs(whole, ranks, np.arange(start + at, min(start + at + step, stop)))
        part = found[at : at + step]
        usual = bounds(recipe, values, weights)
        if most == 1 and not usual.unspecified.any():
            part[:, 0], part[:, 1] = usual.low, usual.slack
        else:
            part[:, : 2 * most] = right_answers(recipe, values, weights, usual, most).reshape(len(part), -1)
        if is_profiled(recipe):
            if recipe.rounds_either_way or recipe.saturates:
                strict = recipe.arithmetic._replace(either_neighbour=False, saturating_fp8=False)
                usual = bounds(recipe._replace(arithmetic=strict), values, weights)
            part[:, -2], part[:, -1] = usual.low, usual.slack
    return found
