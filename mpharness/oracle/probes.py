"""What a library does where nothing is specified, read from the check of a probe."""

from typing import NamedTuple

import numpy as np

from mpharness.oracle.formats import Mask, integer_range, to_values
from mpharness.oracle.palette import Palette, right_values
from mpharness.oracle.recipe import Recipe
from mpharness.oracle.tiles import UNSIGNED, Bits
from mpharness.spec.collectives import Segment
from mpharness.spec.evidence import TILE, Evidence


class Behaviour(NamedTuple):
    topic: str
    behaviour: str
    surprise: bool = False


_HOPED = {
    "overflow": Behaviour("integer overflow", "wraps"),
    "subnormal": Behaviour("subnormals", "keeps them"),
    "nan": Behaviour("NaN in min and max", "drops it"),
    "zeros": Behaviour("the sign of zero in min and max", "puts -0 below +0"),
}


def interpret(palette: Palette, key: int, segment: Segment, evidence: Evidence | None) -> Behaviour:
    """`evidence` is from the check of this output segment against `palette.expected`, with this key.

    It holds only the first tile that differs, so a library is named for what it does there.
    """
    recipe = palette.recipe
    if recipe is None or recipe.data not in _HOPED:
        raise ValueError("the palette is not a probe's")
    hoped = _HOPED[recipe.data]
    if evidence is None:
        return hoped

    tile = np.frombuffer(evidence.tile, UNSIGNED[recipe.dtype.width])
    indices = np.arange(len(tile)) + evidence.first - evidence.first % (TILE // recipe.dtype.width)
    due, _ = right_values(palette.expected(segment), key, indices)
    differs = tile != due
    inputs = palette.inputs_at(key, segment, np.arange(recipe.size), indices[differs])
    everywhere = evidence.wrong == segment.length
    for fits, behaviour, surprise in _candidates(recipe, tile[differs], inputs, everywhere):
        if fits.all():
            return Behaviour(hoped.topic, behaviour, surprise)
    return Behaviour(hoped.topic, "gives values that fit no known behaviour", True)


def _candidates(recipe: Recipe, bits: Bits, inputs: Bits, everywhere: bool) -> list[tuple[Mask, str, bool]]:
    """The other known behaviours: the elements that each explains, its name, and whether it is a surprise."""
    got, given = to_values(recipe.dtype.name, bits), to_values(recipe.dtype.name, inputs)
    if recipe.data == "overflow":
        least, most = integer_range(recipe.dtype)
        negative = (given < 0).any(0)
        return [(np.where(negative, got == least, got == most), "saturates", True)]
    if recipe.data == "subnormal":
        return [(got == 0, "flushes them to zero", True)]
    if recipe.data == "zeros":
        return [(got == 0, "gives either, by the order of the ranks", False)]
    # `a > b ? a : b` lets a NaN replace the best so far, and the next input replace the NaN.
    return [
        (np.isnan(got) & everywhere, "gives NaN", False),
        (np.isnan(got) | (got == given).any(0), "gives NaN or any input, by the order of the ranks", False),
    ]
