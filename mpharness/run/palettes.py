"""The job's palettes. Each process works out a slice of the right answers, and all put them together."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mpharness.oracle.palette import MovedPalette, Palette, ReducedPalette
from mpharness.oracle.recipe import Recipe
from mpharness.oracle.rows import answers, fields
from mpharness.oracle.tiles import UNSIGNED
from mpharness.run.slices import PIECE, assemble, own_slice
from mpharness.spec.arithmetic import Arithmetic
from mpharness.spec.cases import Case
from mpharness.spec.data import BY_ORDER, COUNTER, FILE, FLAGS
from mpharness.spec.dtypes import DTYPES
from mpharness.spec.errors import UsageError
from mpharness.watchdog.progress import ControlGroup

if TYPE_CHECKING:
    from mpharness.run.supplied import FilePalettes

SEEDS = 2
"""The palettes of only so many seeds are kept."""

_PaletteKey = tuple[str | None, str, str, str, int, int]
"""A call's op, dtype, data and placement, the number of ranks, and the seed."""


class _Moved(NamedTuple):
    """What decides the palette of data that is only moved."""

    width: int
    data: str
    truths: bool


def _batches(recipes: Iterable[Recipe]) -> Iterator[list[Recipe]]:
    """Yield recipes with the same columns, as many as one exchange holds."""
    batch: list[Recipe] = []
    load = 0
    for recipe in sorted(recipes, key=lambda recipe: recipe.columns):
        needed = fields(recipe) * recipe.columns * recipe.dtype.width
        if batch and (load + needed > PIECE or recipe.columns != batch[0].columns):
            yield batch
            batch, load = [], 0
        batch.append(recipe)
        load += needed
    if batch:
        yield batch


class Palettes:
    """Makes and keeps palettes. Every process must ask for the same ones in the same order."""

    def __init__(
        self,
        group: ControlGroup,
        arithmetic: Arithmetic,
        data_file: str | None,
        progress: Callable[[], None] = lambda: None,
    ) -> None:
        """`progress` is called after each piece of a file, since a large one takes longer than a step may."""
        self._progress = progress
        self._group, self._arithmetic, self._data_file = group, arithmetic, data_file
        self._asked: dict[_PaletteKey, Palette] = {}
        self._made: dict[int, dict[Recipe | _Moved, Palette]] = {}
        """The palettes by seed, and then by what decides their values."""
        self._to_nearest: Palettes | None = None
        """If only some calls may round to either neighbour, it has the palettes of the others."""
        if arithmetic.either_neighbour_in:
            sharp = arithmetic._replace(either_neighbour=False, either_neighbour_in=None)
            self._to_nearest = Palettes(group, sharp, data_file, progress)

    def get(self, call: Case, size: int, seed: int, case: Case | None = None) -> Palette:
        """Return a call's palette. `case` is the one that it belongs to, unless it is a case itself."""
        if self._to_nearest and not self._is_own(case or call, call):
            return self._to_nearest.get(call, size, seed)
        request = (call.op, call.dtype, call.data, call.placement, size, seed)
        if request not in self._asked:
            if call.data == FILE:
                return self._files.get(call, size)
            self._make((call,), size, seed)
        return self._asked[request]

    def prepare(self, calls: Iterable[Case], size: int, seed: int) -> list[Palette]:
        """Return these calls' palettes, made in few exchanges. A file's may be large, and are left out."""
        if not self._to_nearest:
            return self._make(calls, size, seed)
        calls = list(calls)
        others = [call for call in calls if not self._is_own(call, call)]
        own = [call for call in calls if self._is_own(call, call)]
        return self._to_nearest.prepare(others, size, seed) + self._make(own, size, seed)

    def _is_own(self, case: Case, call: Case) -> bool:
        """Return whether a call has this arithmetic, and not that of `_to_nearest`."""
        applies = self._arithmetic.either_neighbour_in
        return applies is None or applies(case, call)

    def _make(self, calls: Iterable[Case], size: int, seed: int) -> list[Palette]:
        made = self._of_seed(seed)
        requests = dict.fromkeys(
            (call.op, call.dtype, call.data, call.placement, size, seed)
            for call in calls
            if call.data != FILE
        )
        needs = {request: self._need(request) for request in requests}
        distinct = dict.fromkeys(needs.values())
        missing = [need for need in distinct if need not in made]
        for need in missing:
            if isinstance(need, _Moved):
                made[need] = MovedPalette(need.width, seed, need.data, need.truths)
            elif need.dtype.composite:
                from mpharness.oracle.composites import CompositePalette

                made[need] = CompositePalette(need)
        for batch in _batches(need for need in missing if isinstance(need, Recipe) and need not in made):
            made.update(zip(batch, self._reduce(batch), strict=True))
        self._asked.update((request, made[need]) for request, need in needs.items())
        return [made[need] for need in distinct]

    def _need(self, request: _PaletteKey) -> Recipe | _Moved:
        op, name, data, placement, size, seed = request
        dtype = DTYPES[DTYPES[name].storage]
        if dtype.composite:
            return Recipe(dtype, op or "", "exact", size, seed)
        if op is None:
            return _Moved(dtype.width, data if data in (FLAGS, COUNTER) else "", dtype.kind == "bool")
        return Recipe(
            dtype, op, data, size, seed, self._arithmetic, data in BY_ORDER and placement == "inplace"
        )

    def file_count(self, collective: str, dtype: str, size: int) -> int:
        """Return the count that uses the user's whole row, or as much as the ranks can share equally."""
        self._files.file.dtypes((dtype,))
        self._files.file.require_ranks(size)
        return self._files.count(collective)

    def file_dtypes(self, named: tuple[str, ...]) -> tuple[str, ...]:
        """Return the dtypes of the cases on the user's file, from those named with -d."""
        return self._files.file.dtypes(named)

    @cached_property
    def _files(self) -> "FilePalettes":
        from mpharness.run.supplied import FilePalettes

        if self._data_file is None:
            raise UsageError("a case on the data of a file needs that file. Name it with --data FILE.npy")
        return FilePalettes(self._group, self._arithmetic, self._data_file, self._progress)

    def _of_seed(self, seed: int) -> dict[Recipe | _Moved, Palette]:
        if seed not in self._made and len(self._made) == SEEDS:
            del self._made[next(iter(self._made))]
            self._asked = {key: palette for key, palette in self._asked.items() if key[-1] in self._made}
        return self._made.setdefault(seed, {})

    def _reduce(self, recipes: list[Recipe]) -> Iterator[Palette]:
        start, stop = own_slice(self._group, recipes[0].columns)
        own = np.hstack([answers(recipe, start, stop).view(np.uint8) for recipe in recipes])
        table, at = assemble(self._group, start, own), 0
        for recipe in recipes:
            size = fields(recipe) * recipe.dtype.width
            yield ReducedPalette(recipe, table[:, at : at + size].view(UNSIGNED[recipe.dtype.width]))
            at += size
