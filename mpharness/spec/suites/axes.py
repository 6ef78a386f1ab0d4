"""The axes along which cases vary, and a selection that covers them without crossing them all."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

from mpharness.spec.cases import PLACEMENTS, PLAIN, Case
from mpharness.spec.collectives import COLLECTIVES
from mpharness.spec.contract import Contract
from mpharness.spec.data import ORDINARY, applies
from mpharness.spec.dtypes import DTYPES
from mpharness.spec.options import Selection
from mpharness.spec.scenarios import SCENARIOS

REGULAR = tuple(name for name, collective in COLLECTIVES.items() if not collective.ragged)
_OFFSETS = (1, 3, 2, 5, 7)
_LARGEST = 64 << 20
"""Bytes of a buffer that a default count may come to, however many ranks there are."""


class Bytes(NamedTuple):
    """The count at which the largest buffer has this size, and so many elements more."""

    size: int
    more: int = 0


Count = int | Bytes


class Row(NamedTuple):
    collective: str
    op: str | None
    placement: str


class Axes:
    """A selection's axes, with the backend's own values for those that were not named."""

    def __init__(self, selection: Selection, contract: Contract, size: int) -> None:
        self.selection, self.contract, self.size = selection, contract, size
        self.dtypes = selection.dtypes or tuple(contract.dtypes)
        self.counts: tuple[Count, ...] = selection.counts or tuple(map(Bytes, selection.sizes))
        """Empty unless they were named."""

    def narrowed(self, **named: Any) -> "Axes":
        """As if these fields of the selection had been named so."""
        return Axes(replace(self.selection, **named), self.contract, self.size)

    def with_first_op(self) -> "Axes":
        """For scenarios in which the op hardly matters. Named ops stay."""
        return Axes(self.selection, replace(self.contract, ops=tuple(self.contract.ops)[:1]), self.size)

    def rows(self, collectives: Sequence[str] = REGULAR) -> list[Row]:
        """Every collective, op and placement. Naming an op alone leaves out what only moves data."""
        selection, contract, rows = self.selection, self.contract, []
        lacking = {"inplace": contract.never_inplace, "outofplace": contract.only_inplace}
        for name in collectives:
            reduces = COLLECTIVES[name].reduces
            if name in selection.collectives if selection.collectives else reduces or not selection.ops:
                placements = selection.placements or [p for p in PLACEMENTS if name not in lacking[p]]
                ops = (selection.ops or contract.ops) if reduces else (None,)
                rows += [Row(name, op, placement) for op in ops for placement in placements]
        return rows

    def present(self, collectives: Sequence[str] = REGULAR) -> list[Row]:
        """The rows that the backend has. Named collectives replace these."""
        rows = self.rows(self.selection.collectives or collectives)
        return [row for row in rows if row.collective in self.contract.collectives]

    def cover(
        self,
        rows: Sequence[Row],
        counts: Sequence[Count],
        *,
        data: Sequence[str] = ORDINARY,
        scenario: str = PLAIN,
        times: int = 0,
        turn: int = 0,
    ) -> Iterator[Case]:
        """Each row at each count. Dtypes, roots, offsets and data take turns, unless they were named.

        Every run of as many cases as there are dtypes has each dtype once, in a shuffled order, so each meets
        small and large counts of every parity. From one visit to the next, a dtype goes through the kinds of
        data, aligned and misaligned. Callers that cover the same rows again give another `turn`.
        """
        selection, size, everything = self.selection, self.size, self.selection.exhaustive
        roots = selection.roots or ("all" if everything else ())
        offsets = selection.offsets or ((0, *_OFFSETS[:2]) if everything else ())
        shuffler, absent = random.Random(turn), set()
        waiting: list[str] = []

        for number, (name, op, placement) in enumerate(rows, turn):
            if name not in self.contract.collectives:
                if name not in absent:  # One skipped case says so.
                    yield Case(name, op, self.dtypes[0], 1, placement, scenario=scenario, times=times)
                absent.add(name)
                continue
            kinds = {
                dtype: fitting
                for dtype in self.dtypes
                if (fitting := [k for k in selection.data or data if applies(k, DTYPES[dtype].kind, op)])
            }
            if self.counts or everything or not kinds:
                pairs = list(product(kinds, self.counts or counts))
            else:
                pairs, waiting = (
                    [],
                    [dtype for dtype in waiting if dtype in kinds and len(counts) < len(kinds)],
                )
                for count in counts:
                    waiting = waiting or shuffler.sample(list(kinds), len(kinds))
                    pairs.append((waiting.pop(), count))

            collective = COLLECTIVES[name]
            blocks = size if collective.per_rank else 1
            on_device = op == "premulsum" and "device-scalars" in self.contract.features
            visits = {dtype: visit for visit, dtype in enumerate(kinds, number)}
            sized = dict.fromkeys((d, self._elements(count, DTYPES[d].width * blocks)) for d, count in pairs)
            for step, (dtype, elements) in enumerate(sized, number):
                visit, fitting = visits[dtype], kinds[dtype]
                visits[dtype] += 1
                for root, offset, kind, scalar in product(
                    (range(size) if roots == "all" else roots or (step % size,))
                    if collective.rooted
                    else (0,),
                    offsets or (visit // 2 % 2 * _OFFSETS[step % len(_OFFSETS)],),
                    fitting if selection.data or everything else (fitting[visit % len(fitting)],),
                    (False, True)
                    if on_device and everything
                    else (on_device and (visit + visit // 4) % 2 == 1,),
                ):
                    yield Case(
                        name, op, dtype, elements, placement, root, offset, kind, scalar, scenario, times
                    )

    def few(
        self,
        scenario: str,
        counts: Sequence[Count],
        collectives: Sequence[str] = REGULAR,
        *,
        times: int = 0,
        data: Sequence[str] = ORDINARY,
        dtypes: Sequence[str] = (),
    ) -> Iterator[Case]:
        """One case for each count, while the other axes take turns. Named axes are crossed.

        Where each case makes a communicator they are crossed only if suites were named too. A scenario that
        cannot run here gets a single case, which is skipped.
        """
        selection, known = self.selection, SCENARIOS[scenario]
        present = self.present(collectives)
        if not present or known.lacks(self.contract, self.size):
            rows = self.rows(selection.collectives or collectives)
            if rows and (selection.suites or not known.niche):
                name, op, placement = (present or rows)[0]
                yield Case(name, op, self.dtypes[0], 1, placement, scenario=scenario, times=times)
            return

        draw, seen = random.Random(f"{scenario} {times}"), set()
        crossed = bool(selection.suites) or not known.creates
        everything = selection.exhaustive and not known.creates
        dtypes = selection.dtypes or dtypes or self.dtypes
        dtypes = draw.sample(dtypes, len(dtypes))
        tree: dict[str, dict[str | None, list[str]]] = {}
        for name, op, placement in present:
            tree.setdefault(name, {}).setdefault(op, []).append(placement)

        def choose(values: Sequence[Any], named: object, turn: int) -> tuple[Any, ...]:
            if not values or everything or (named and crossed):
                return tuple(values)
            return (values[turn % len(values)],)

        for step, count in enumerate(choose(self.counts, True, 0) or counts):
            chosen = [
                Row(name, op, placement)
                for name in choose(list(tree), selection.collectives, step)
                for op in choose(list(tree[name]), selection.ops, draw.randrange(60))
                for placement in choose(tree[name][op], selection.placements, draw.randrange(2))
            ]
            served = [d for d in dtypes if all(self.contract.combines(row.op, d) for row in chosen)]
            for dtype in choose(selection.dtypes or served or dtypes, selection.dtypes, step):
                narrow = self.narrowed(
                    dtypes=(dtype,),
                    counts=(count,) if selection.counts else (),
                    sizes=(count.size,) if self.counts and isinstance(count, Bytes) else (),
                    roots=choose(range(self.size) if selection.roots == "all" else selection.roots, True, 0),
                    offsets=choose(selection.offsets, True, step),
                    data=choose(selection.data, True, step),
                    exhaustive=everything,
                )
                for case in narrow.cover(
                    chosen, [count], data=data, scenario=scenario, times=times, turn=draw.randrange(1 << 16)
                ):
                    if case not in seen:
                        seen.add(case)
                        yield case

    def _elements(self, count: Count, bytes_each: int) -> int:
        if isinstance(count, Bytes):
            return max(count.size // bytes_each + count.more, 0)
        return count if self.counts else min(count, _LARGEST // bytes_each)
