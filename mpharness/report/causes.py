"""Findings grouped by cause, and what the cases of one cause share as against those that passed."""

import math
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress

from mpharness.report.words import listed
from mpharness.spec.cases import PLAIN
from mpharness.spec.collectives import COLLECTIVES
from mpharness.spec.errors import UsageError
from mpharness.spec.findings import Finding
from mpharness.spec.ids import parse_id

EXAMPLES = 20
_VALUES_KEPT = 32
_CHANCE = 0.02
"""A likeness is told only if cases drawn at random would show it less often than this."""

Features = tuple[str, ...]
"""A case's value on each axis, in the words that follow "only". Empty where there is nothing to say."""


def features(case_id: str) -> tuple[Features, int] | None:
    """With the count. `None` for an id that is no case's."""
    with suppress(UsageError):
        case = parse_id(case_id)
        rooted = COLLECTIVES[case.collective].rooted
        return (
            case.collective,
            case.op or "",
            case.dtype,
            "in place" if case.placement == "inplace" else "out of place",
            "odd counts" if case.elements % 2 else "even counts",
            "misaligned" if case.offset else "aligned",
            ("roots other than 0" if case.root else "root 0") if rooted else "",
            f"{case.data} data",
            "device scalars" if case.device_scalar else "host scalars" if case.op == "premulsum" else "",
            "plain calls" if case.scenario == PLAIN else f"{case.scenario} cases",
            " ".join(f"{name}={value}" for name, value in case.settings),
        ), case.elements
    return None


class Cause:
    """Its size does not grow with the number of its findings."""

    def __init__(self, first: Finding) -> None:
        self.first = first
        self.count = 0
        self.examples: list[Finding] = []
        self._last_case: str | None = None
        self._cases = 0
        self._axes: list[set[str]] = []
        self._counts: tuple[int, ...] = ()
        self._places: set[tuple[int | None, str | None]] = set()
        self._one_rank_each = True

    @property
    def title(self) -> str:
        return f"{self.first.kind}: {self.first.cause}" if self.first.cause else self.first.kind

    def add(self, finding: Finding) -> None:
        self.count += 1
        if len(self.examples) < EXAMPLES:
            self.examples.append(finding)
        self._one_rank_each &= finding.rank is not None and finding.rank_count == 1
        if len(self._places) < _VALUES_KEPT:
            self._places.add((finding.rank, finding.host))
        if finding.case and finding.case != self._last_case and (found := features(finding.case)):
            values, count = found
            self._last_case = finding.case
            self._cases += 1
            self._counts = min((count, *self._counts)), max((count, *self._counts))
            self._axes = self._axes or [set() for _ in values]
            for axis, value in zip(self._axes, values, strict=True):
                if len(axis) < _VALUES_KEPT:
                    axis.add(value)

    def shared(self, passed: Sequence[tuple[Features, int]], ranks: int) -> list[str]:
        """Phrases such as "only avg", each true of every finding.

        The one that rules out the most passed cases comes first, then the one that rules out most of the
        rest. So a likeness that merely follows from the others is not told.
        """
        conditions = dict(self._conditions(passed))
        left = set(range(len(passed)))
        phrases = []
        while conditions and left:
            phrase = min(conditions, key=lambda phrase: len(conditions[phrase][0] & left))
            matching, choices = conditions.pop(phrase)
            share = (len(matching & left) + self._cases) / (len(left) + self._cases)
            if share**self._cases * choices < _CHANCE:
                phrases.append(f"only {phrase}")
                left &= matching
        if self.count > 2 and ranks > 1 and self._one_rank_each:
            only = len(self._places) == 1
            phrases.append(f"only rank {self.first.rank}" if only else "only 1 rank at a time")
        if phrases and ranks == 1:
            phrases.append("only 1 rank (no other number was tried)")
        return phrases

    def _conditions(
        self, passed: Sequence[tuple[Features, int]]
    ) -> Iterable[tuple[str, tuple[set[int], int]]]:
        """Each with the passed cases that meet it too, and how many like it could have been picked."""
        if self._cases < 2:
            return
        for at, axis in enumerate(self._axes):
            if "" not in axis and len(axis) <= 12:
                known = len({values[at] for values, _ in passed} | axis)
                matching = {number for number, (values, _) in enumerate(passed) if values[at] in axis}
                names = sorted(axis)
                phrase = " or ".join(filter(None, (listed(names[:-1], 12), names[-1])))
                yield phrase, (matching, math.comb(known, len(axis)))
        low, high = self._counts
        ranges = {f"count {low}": (low, high)}
        if low < high:
            ranges = {f"counts from {low}": (low, sys.maxsize), f"counts up to {high}": (0, high)}
        for phrase, (low, high) in ranges.items():
            matching = {number for number, (_, count) in enumerate(passed) if low <= count <= high}
            yield phrase, (matching, self._cases * (1 if low < high else 10))
