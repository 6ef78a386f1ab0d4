"""Palettes of the user's own rows. They are as long as the buffer, and are read in order."""

from collections.abc import Callable

import numpy as np

from mpharness.oracle import rows
from mpharness.oracle.bounds import bounds
from mpharness.oracle.formats import to_ordered
from mpharness.oracle.npy import DataFile
from mpharness.oracle.palette import Palette, is_open, opposite
from mpharness.oracle.recipe import Indices, Recipe
from mpharness.oracle.tiles import UNSIGNED, Bits, Pattern
from mpharness.spec.collectives import Segment

FIELDS = 5


def answers(recipe: Recipe, file: DataFile, start: int, stop: int) -> Bits:
    """For each of these columns: the lowest right answer and the slack, the same as hoped, and the poison."""
    step = max(rows.CELLS // recipe.size, 1)
    weights = rows.scalars(recipe, np.arange(recipe.size))
    found = np.empty((stop - start, FIELDS), UNSIGNED[recipe.dtype.width])
    for at in range(0, len(found), step):
        values = file.read(slice(None), slice(start + at, min(start + at + step, stop)))
        right = bounds(recipe, values, weights)
        hoped = bounds(recipe, values, weights, lenient=False) if right.doubtful.any() else right
        # Where anything is right, the poison is at least not what was hoped.
        poison = opposite(recipe.dtype, *np.where(~right.slack == 0, hoped[:2], right[:2]))
        found[at : at + step] = np.stack((*right[:2], *hoped[:2], poison), 1)
    return found


class Answers:
    """For a whole row, from each field of `answers` as an array of its own. It keeps those that it needs."""

    def __init__(self, recipe: Recipe, fields: list[Bits]) -> None:
        self.recipe = recipe
        low, slack, hoped_low, hoped_slack, self.poison = fields
        self.doubts = int(np.count_nonzero((low != hoped_low) | (slack != hoped_slack)))
        self.right = self._compared(low, slack)
        self.hoped = self._compared(hoped_low, hoped_slack) if self.doubts else None

    def _compared(self, low: Bits, slack: Bits) -> tuple[Bits, Bits | None]:
        if is_open(self.recipe, low, slack):
            return low, slack
        return to_ordered(self.recipe.dtype, low), None


class FilePalette(Palette):
    """A row is a rank's whole input. Block b starts at element b * `stride`; one that is not cut has 0."""

    def __init__(self, file: DataFile, stride: int, answers: Answers | None) -> None:
        super().__init__()
        self._file, self._stride, self._answers = file, stride, answers
        self._patterns: dict[tuple[str, Segment], Pattern] = {}
        if answers:
            self.recipe = answers.recipe
            if answers.doubts:
                self.doubts = (
                    f"{answers.doubts} of the {file.length} columns of {file.path} may overflow, or have an "
                    "unspecified result, so a surprise there is a note and not a failure"
                )

    def _columns(self, segment: Segment) -> slice:
        return slice(segment.block * self._stride, segment.block * self._stride + segment.length)

    def _row(self, segment: Segment) -> Bits:
        row: Bits = self._file.read(slice(segment.source, segment.source + 1), self._columns(segment))[0]
        return row

    def _kept(self, role: str, segment: Segment, make: Callable[[], tuple[Bits, Bits | None]]) -> Pattern:
        key = role, segment._replace(start=0)
        if key not in self._patterns:
            row, slack = make()
            floating = self.recipe is not None and self.recipe.dtype.kind == "float"
            slack_bytes = None if slack is None else slack.view(np.uint8)
            self._patterns[key] = Pattern(
                row.view(np.uint8), slack_bytes, row.itemsize, floating, tiled=False
            )
        return self._patterns[key]

    def _cut(self, role: str, segment: Segment, row: Bits, slack: Bits | None = None) -> Pattern:
        columns = self._columns(segment)
        return self._kept(role, segment, lambda: (row[columns], None if slack is None else slack[columns]))

    def input(self, segment: Segment) -> Pattern:
        return self._kept("input", segment, lambda: (self._row(segment), None))

    def expected(self, segment: Segment) -> Pattern:
        return self._cut("right", segment, *self._answers.right) if self._answers else self.input(segment)

    def doubtful(self, segment: Segment) -> Pattern | None:
        hoped = self._answers and self._answers.hoped
        return self._cut("hoped", segment, *hoped) if hoped else None

    def poison(self, segment: Segment) -> Pattern:
        if self._answers:
            return self._cut("poison", segment, self._answers.poison)
        return self._kept("poison", segment, lambda: (~self._row(segment), None))

    def inputs_at(self, key: int, segment: Segment, ranks: Indices, indices: Indices) -> Bits:
        return self._file.pick(ranks, indices + segment.block * self._stride)
