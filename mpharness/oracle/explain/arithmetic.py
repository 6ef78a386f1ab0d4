"""Stories in which the library reduced the right inputs in the wrong way."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpharness.oracle.bounds import bounds
from mpharness.oracle.explain.scene import Scene, Story, likeliest
from mpharness.oracle.formats import to_ordered, to_values
from mpharness.oracle.recipe import Recipe
from mpharness.oracle.tiles import Bits
from mpharness.spec.dtypes import DTYPES

_FOLDS: dict[str, np.ufunc] = {"prod": np.multiply, "min": np.minimum, "max": np.maximum}


def shares(scene: Scene, recipe: Recipe, inputs: Bits, scalars: Bits | None) -> Iterator[Story]:
    """One rank's share is missing, counts twice, or is all there is. The work is linear in the ranks."""
    name, fold = recipe.dtype.name, _FOLDS.get(recipe.op, np.add)
    terms = to_values(name, inputs)
    if scalars is not None:
        terms = terms * to_values(name, scalars)[:, None]
    before = fold.accumulate(terms, 0, terms.dtype)
    stories = []
    if recipe.size > 1:
        after = fold.accumulate(terms[::-1], 0, terms.dtype)[::-1]
        without = np.concatenate((after[1:2], fold(before[:-2], after[2:]), before[-2:-1]))
        stories.append((without, "a rank's share is missing", "lacks rank {}'s share"))
    if recipe.op not in ("min", "max"):
        stories.append((fold(before[-1], terms), "a rank's share is doubled", "has rank {}'s share twice"))
    for results, cause, text in stories:
        scores = scene.weigh(_finished(scene, recipe, results), rounded=recipe.dtype.kind == "float")
        for rank, score in likeliest(scores, 4):
            yield Story(cause, text.format(rank), score)
    if recipe.size > 2 or recipe.op in ("avg", "premulsum"):
        for rank, score in likeliest(scene.weigh(to_ordered(recipe.dtype, inputs)), 6):
            yield Story("not reduced", f"is just rank {rank}'s input", score)


def _finished(scene: Scene, recipe: Recipe, results: NDArray[Any]) -> Bits:
    if recipe.dtype.kind == "float":
        bits = recipe.format.encode(results / recipe.size if recipe.op == "avg" else results)
        any_nan = np.isnan(results) & np.isnan(recipe.format.decode(scene.got))
        return to_ordered(recipe.dtype, np.where(any_nan, scene.got, bits))
    if recipe.op == "avg":
        quotients = np.abs(results).view(scene.got.dtype).astype(np.uint64) // recipe.size
        results = np.where(results < 0, -quotients, quotients)
    return results.astype(scene.got.dtype)


def other_arithmetic(scene: Scene, recipe: Recipe, inputs: Bits) -> Iterator[Story]:
    """The right answer for the other signedness, or for another op."""
    op, kind = recipe.op, recipe.dtype.kind
    others = []
    if kind != "float" and op in ("min", "max", "avg"):
        twin = DTYPES[f"{'u' * (kind == 'signed')}int{8 * recipe.dtype.width}"]
        text = f"is the {op} of the inputs read as {twin.kind} numbers"
        others.append((recipe._replace(dtype=twin), f"{twin.kind} for {kind}", text, 3))
    if op in ("avg", "premulsum"):
        step = "divided" if op == "avg" else "scaled"
        others.append((recipe._replace(op="sum"), f"not {step}", f"is the sum, not {step}", 3))
    for other in ("sum", "prod", "min", "max", "avg") if recipe.size > 1 else ():
        if other != op and not (other == "sum" and op in ("avg", "premulsum")):
            others.append((recipe._replace(op=other), "another op", f"is the {other}, not the {op}", 11))
    for mistaken, cause, text, cost in others:
        low, slack, _ = bounds(mistaken, inputs, lenient=False)
        for _, score in likeliest(scene.weigh(low, slack), cost):
            yield Story(cause, text, score)
