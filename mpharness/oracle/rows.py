"""Any ranks' inputs in any columns of a recipe, and the right answers there."""

import numpy as np

from mpharness.oracle import ordinary, special
from mpharness.oracle.bounds import bounds
from mpharness.oracle.recipe import Draw, Indices, Recipe
from mpharness.oracle.tiles import UNSIGNED, Bits
from mpharness.spec.data import PROBES, SPECIAL

CELLS = 1 << 14
"""Inputs that are worked on at a time: few enough to stay in the cache, and off the heap's slow path."""


def inputs(recipe: Recipe, ranks: Indices, columns: Indices) -> Bits:
    """Their bits, with the ranks down and the columns across."""
    draw = Draw(recipe, ranks, columns)
    if recipe.data in PROBES:
        return special.probe(recipe, draw)
    return (special.design if recipe.data == SPECIAL else ordinary.design)(recipe, draw, ranks)


def scalars(recipe: Recipe, ranks: Indices) -> Bits | None:
    """Their bits, if the op is PreMulSum."""
    if recipe.op != "premulsum":
        return None
    return (special.scalars if recipe.data == SPECIAL else ordinary.scalars)(recipe, ranks)


def answers(recipe: Recipe, start: int, stop: int) -> Bits:
    """For each of these columns, the lowest right answer and the slack."""
    ranks, step = np.arange(recipe.size), max(CELLS // recipe.size, 1)
    weights = scalars(recipe, ranks)
    found = np.empty((stop - start, 2), UNSIGNED[recipe.dtype.width])
    for at in range(0, len(found), step):
        values = inputs(recipe, ranks, np.arange(start + at, min(start + at + step, stop)))
        part = found[at : at + step]
        part[:, 0], part[:, 1], _ = bounds(recipe, values, weights, lenient=recipe.data not in PROBES)
    return found
