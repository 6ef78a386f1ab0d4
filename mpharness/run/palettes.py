"""The job's palettes. Each process works out a slice of the right answers, and all put them together."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from mpharness.oracle.palette import MovedPalette, Palette, ReducedPalette
from mpharness.oracle.recipe import Recipe
from mpharness.oracle.rows import answers
from mpharness.oracle.tiles import UNSIGNED, Bytes
from mpharness.spec.arithmetic import Arithmetic
from mpharness.spec.cases import Case
from mpharness.spec.data import FILE
from mpharness.spec.dtypes import DTYPES
from mpharness.watch.post import Circle

PIECE = 3 << 20
"""The most bytes that one exchange puts together."""

SEEDS = 2
"""The palettes of only so many seeds are kept."""

Runs = list[tuple[int, bytes]]
"""Stretches of one array of bytes, each with its start."""


def join_runs(parts: list[Runs]) -> Runs:
    """Neighbours become one, so that what is passed on does not grow with the processes."""
    joined: list[tuple[int, list[bytes]]] = []
    end = -1
    for start, run in sorted(chain.from_iterable(parts)):
        if start != end:
            joined.append((start, []))
        joined[-1][1].append(run)
        end = start + len(run)
    return [(start, b"".join(runs)) for start, runs in joined]


def assemble(circle: Circle, start: int, own: Bytes) -> Bytes:
    """A table of which each process has some lines: this one those from `start` on."""
    runs = [(start * own.shape[1], own.tobytes())] if own.size else []
    ((_, whole),) = join_runs([circle.combine(runs, join_runs)])
    return np.frombuffer(whole, np.uint8).reshape(-1, own.shape[1])


def own_slice(circle: Circle, length: int) -> tuple[int, int]:
    return length * circle.process // circle.processes, length * (circle.process + 1) // circle.processes


def _batches(recipes: Iterable[Recipe]) -> Iterator[list[Recipe]]:
    """Recipes with the same columns, as many as one exchange holds."""
    batch: list[Recipe] = []
    load = 0
    for recipe in sorted(recipes, key=lambda recipe: recipe.columns):
        needed = 2 * recipe.columns * recipe.dtype.width
        if batch and (load + needed > PIECE or recipe.columns != batch[0].columns):
            yield batch
            batch, load = [], 0
        batch.append(recipe)
        load += needed
    if batch:
        yield batch


class Palettes:
    """Every process must ask for the same palettes in the same order, whichever ranks it holds."""

    def __init__(self, circle: Circle, arithmetic: Arithmetic, data_file: str | None) -> None:
        self._circle, self._arithmetic = circle, arithmetic
        self._asked: dict[tuple[str | None, str, str, int, int], Palette] = {}
        self._made: dict[int, dict[Recipe | int, Palette]] = {}
        """By seed, and then by recipe, or by width for data that is only moved."""

    def get(self, call: Case, size: int, seed: int) -> Palette:
        key = (call.op, call.dtype, call.data, size, seed)
        if key not in self._asked:
            self.prepare((call,), size, seed)
        return self._asked[key]

    def prepare(self, calls: Iterable[Case], size: int, seed: int) -> None:
        """Make all that these calls need, in few exchanges."""
        made = self._of_seed(seed)
        needs: dict[tuple[str | None, str, str, int, int], Recipe | int] = {}
        for op, name, data in dict.fromkeys((call.op, call.dtype, call.data) for call in calls):
            if data != FILE:
                dtype = DTYPES[DTYPES[name].storage]
                need = Recipe(dtype, op, data, size, seed, self._arithmetic) if op else dtype.width
                needs[op, name, data, size, seed] = need
        missing = [need for need in dict.fromkeys(needs.values()) if need not in made]
        made.update((need, MovedPalette(need, seed)) for need in missing if isinstance(need, int))
        for batch in _batches(need for need in missing if isinstance(need, Recipe)):
            made.update(zip(batch, self._reduce(batch), strict=True))
        self._asked.update((key, made[need]) for key, need in needs.items())

    def _of_seed(self, seed: int) -> dict[Recipe | int, Palette]:
        if seed not in self._made and len(self._made) == SEEDS:
            del self._made[next(iter(self._made))]
            self._asked = {key: palette for key, palette in self._asked.items() if key[-1] in self._made}
        return self._made.setdefault(seed, {})

    def _reduce(self, recipes: list[Recipe]) -> Iterator[Palette]:
        start, stop = own_slice(self._circle, recipes[0].columns)
        own = np.hstack([answers(recipe, start, stop).view(np.uint8) for recipe in recipes])
        table, at = assemble(self._circle, start, own), 0
        for recipe in recipes:
            width = recipe.dtype.width
            yield ReducedPalette(recipe, table[:, at : at + 2 * width].view(UNSIGNED[width]))
            at += 2 * width
