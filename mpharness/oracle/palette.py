"""Palettes: what fills each rank's input, and what its output must hold. docs/oracle.md has the reasons."""

from abc import ABC, abstractmethod
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from mpharness.oracle import rows
from mpharness.oracle.flags import with_counters, with_flags
from mpharness.oracle.formats import to_ordered
from mpharness.oracle.ranges import hull
from mpharness.oracle.recipe import Indices, Recipe, key_of, layout, noise
from mpharness.oracle.tiles import (
    ROW,
    UNSIGNED,
    Alternatives,
    Bits,
    Bytes,
    Pattern,
    ordered,
    row_places,
    tiled_pattern,
    wrapped,
)
from mpharness.spec.collectives import Segment
from mpharness.spec.data import COUNTER, FLAGS, PROBES
from mpharness.spec.dtypes import DType


class Palette(ABC):
    """The patterns of one kind of call. Asked the same again, it returns the very same Pattern."""

    undetectable: str | None = None
    """The reason why no wrong answer could be detected with it, if so. Cases on it are then skipped."""
    recipe: Recipe | None = None
    """It has none where data is only moved."""
    profiled = False
    """Whether the profile tells if a library gave its `usual` answers."""
    remark = ""
    """A sentence for the note about an answer that is right but not the usual one."""

    def __init__(self) -> None:
        self._scalars: dict[int, bytes] = {}

    @abstractmethod
    def input(self, segment: Segment) -> Pattern:
        """Return the pattern of a segment of the input of rank `segment.source`."""

    @abstractmethod
    def expected(self, segment: Segment) -> Pattern:
        """Return every right answer for a segment of an output. Anything else is a failure."""

    @abstractmethod
    def poison(self, segment: Segment) -> Pattern:
        """Return what an output starts from, which is wrong in every element."""

    def usual(self, segment: Segment) -> Pattern | None:
        """Return the answers that most libraries give, if others are right too. These fail nothing."""
        return None

    def patterns(self, rank: int) -> list[Pattern]:
        """Return the patterns of a rank's own input and of its output. Only a file's differ by block."""
        segment = Segment(start=0, length=0, source=rank, block=0)
        found = (self.input(segment), self.expected(segment), self.poison(segment), self.usual(segment))
        return [pattern for pattern in found if pattern]

    def over(self, ranks: range) -> "Palette":
        """Return the palette with the same inputs, whose results are the reduction of these ranks' alone."""
        return self

    @abstractmethod
    def inputs_at(self, key: int, segment: Segment, ranks: Indices, indices: Indices) -> Bits:
        """Return the bits that these ranks (down) put in at these elements (across) of a segment."""

    def scalars(self, ranks: Indices) -> Bits | None:
        """Return the bits of these ranks' scalars, if the op takes any."""
        return None if self.recipe is None else rows.scalars(self.recipe, ranks)

    def scalar(self, rank: int) -> bytes:
        """Return this rank's scalar as one element, or no bytes if the op takes none."""
        if rank not in self._scalars:
            bits = self.scalars(np.array([rank]))
            self._scalars[rank] = b"" if bits is None else bits.tobytes()
        return self._scalars[rank]


def right_values(pattern: Pattern, key: int, indices: Indices) -> tuple[Bits, Bits]:
    """Return the bits of the two ends of these elements' first range. Both are NaN where NaN is due."""
    places, unsigned = row_places(pattern, key, indices), UNSIGNED[pattern.width]
    low = pattern.row.view(unsigned)[places]
    if pattern.slack is None:
        return low, low
    high = low + pattern.slack.view(unsigned)[places]
    return (ordered(low), ordered(high)) if pattern.floating else (low, high)


def opposite(dtype: DType, low: Bits, slack: Bits) -> Bits:
    """Return the bits of a value far from this range. It differs from a lone value in every byte."""
    return np.where(slack == 0, ~to_ordered(dtype, low), to_ordered(dtype, low + slack + 1 + (~slack >> 1)))


def _random_row(*words: object) -> Bytes:
    return noise(key_of(*words), np.arange(ROW // 8, dtype=np.uint64)).view(np.uint8)


@lru_cache(maxsize=4)
def guard_pattern(seed: int) -> Pattern:
    """Return the bytes of guards. None is 0x00 or 0xFF, which are what a stray write most often holds."""
    return tiled_pattern(_random_row("guard", seed) % 254 + 1)


class MovedPalette(Palette):
    """The palette of data that is only moved. All sources share one row, and their keys tell them apart."""

    def __init__(self, width: int, seed: int, data: str = "", truths: bool = False) -> None:
        """With `truths`, each element is 0 or 1, since a bool may hold nothing else."""
        super().__init__()
        row = _random_row("moved", seed).view(UNSIGNED[width])
        if data == COUNTER:
            row = with_counters(row, np.arange(len(row)))
        elif data == FLAGS:
            row = with_flags(row, key_of("flags", seed), np.array([0]), np.arange(len(row)))[0]
        row, poison = (row & 1, ~row & 1) if truths else (row, ~row)
        self._row, self._poison = tiled_pattern(row), tiled_pattern(poison)

    def input(self, segment: Segment) -> Pattern:
        return self._row

    def expected(self, segment: Segment) -> Pattern:
        return self._row

    def poison(self, segment: Segment) -> Pattern:
        return self._poison

    def inputs_at(self, key: int, segment: Segment, ranks: Indices, indices: Indices) -> Bits:
        return np.tile(right_values(self._row, key, indices)[0], (len(ranks), 1))


@lru_cache(maxsize=16)
def _shuffled(width: int, columns: int) -> Indices:
    """Return the column of each element of a pattern's row."""
    return wrapped(layout(width, columns), width)


@lru_cache(maxsize=16)
def _in_order(width: int, columns: int) -> tuple[Indices, NDArray[np.uint32]]:
    """Return each element's column, in a row that repeats them in order, and its entry of `Alternatives`."""
    places = wrapped(np.arange(ROW // width) % columns, width)
    return places, places.astype(np.uint32) + 1


class ReducedPalette(Palette):
    """The palette of a reduction. A rank's row is made when it is first needed."""

    recipe: Recipe

    def __init__(self, recipe: Recipe, answers: Bits) -> None:
        """`answers` is what `rows.answers` returns for all of the recipe's columns."""
        super().__init__()
        self.recipe, self.profiled = recipe, rows.is_profiled(recipe)
        self._inputs: dict[int, Pattern] = {}
        self._parts: dict[range, Palette] = {}
        low, slack = np.ascontiguousarray(answers[:, :2].T)
        self.undetectable = _why_undetectable(recipe, low, slack)
        most = rows.right_ranges(recipe)
        if most > 1:
            # The designs of probes and flags count on their columns standing in order.
            self._layout, entries = _in_order(recipe.dtype.width, recipe.columns)
            ranges = answers[:, : 2 * most].reshape(len(answers), -1, 2)
            table = np.concatenate((ranges[:1, 1:], ranges[:, 1:]))
            self._expected = self._spread(low, slack, Alternatives(entries, table))
            low, slack = hull(ranges)
        else:
            self._layout = _shuffled(recipe.dtype.width, recipe.columns)
            self._expected = self._between(low, slack)
        self._poison = self._spread(opposite(recipe.dtype, low, slack))
        self._usual = self._between(*np.ascontiguousarray(answers[:, -2:].T)) if self.profiled else None

    def _between(self, low: Bits, slack: Bits) -> Pattern:
        if needs_slack(self.recipe, low, slack):
            return self._spread(low, slack)
        return self._spread(to_ordered(self.recipe.dtype, low))

    def _spread(
        self, columns: Bits, slack: Bits | None = None, alternatives: Alternatives | None = None
    ) -> Pattern:
        return Pattern(
            columns.take(self._layout, mode="wrap").view(np.uint8),
            None if slack is None else slack.take(self._layout, mode="wrap").view(np.uint8),
            columns.itemsize,
            floating=self.recipe.dtype.kind == "float",
            alternatives=alternatives,
        )

    def input(self, segment: Segment) -> Pattern:
        try:
            return self._inputs[segment.source]
        except KeyError:
            row = rows.inputs(self.recipe, np.array([segment.source]), np.arange(self.recipe.columns))
            return self._inputs.setdefault(segment.source, self._spread(row[0]))

    def expected(self, segment: Segment) -> Pattern:
        return self._expected

    def usual(self, segment: Segment) -> Pattern | None:
        return self._usual

    def poison(self, segment: Segment) -> Pattern:
        return self._poison

    def inputs_at(self, key: int, segment: Segment, ranks: Indices, indices: Indices) -> Bits:
        columns = self._layout.take(row_places(self._expected, key, indices), mode="wrap")
        return self._inputs_in(ranks, columns)

    def _inputs_in(self, ranks: Indices, columns: Indices) -> Bits:
        return rows.inputs(self.recipe, ranks, columns)

    def over(self, ranks: range) -> Palette:
        if len(ranks) in (0, self.recipe.size):
            return self
        if ranks not in self._parts:
            self._parts[ranks] = _PartialPalette(self, ranks)
        return self._parts[ranks]


class _PartialPalette(ReducedPalette):
    """The palette of a reduction over some of another palette's ranks. Its diagnosis counts them from 0."""

    def __init__(self, whole: ReducedPalette, ranks: range) -> None:
        self._whole, self._ranks = whole, np.array(ranks)
        answers = rows.answers(whole.recipe, 0, whole.recipe.columns, ranks)
        super().__init__(whole.recipe._replace(size=len(ranks)), answers)
        # The design is for all ranks, so what a part of them gives says nothing for the profile.
        self.profiled, self._usual, self.undetectable = False, None, whole.undetectable

    def input(self, segment: Segment) -> Pattern:
        return self._whole.input(segment)

    def _inputs_in(self, ranks: Indices, columns: Indices) -> Bits:
        return self._whole._inputs_in(self._ranks.take(ranks, mode="clip"), columns)

    def over(self, ranks: range) -> Palette:
        return self._whole.over(ranks)


def needs_slack(recipe: Recipe, low: Bits, slack: Bits) -> bool:
    """Return whether any column has several right answers, or NaN is due in one."""
    return bool(slack.any() or (recipe.dtype.kind == "float" and (low == recipe.format.nans()[0]).any()))


def _why_undetectable(recipe: Recipe, low: Bits, slack: Bits) -> str | None:
    if recipe.data in PROBES and recipe.size == 1:
        return "one rank does no arithmetic to probe"
    if recipe.data == "zeros" and not recipe.format.signed_zeros:
        return f"{recipe.dtype.name} has only one zero"
    if recipe.data not in PROBES and (-low <= slack).all():
        return f"over {recipe.size} ranks, a correct {recipe.op} of {recipe.dtype.name} may be all zeros"
    return None
