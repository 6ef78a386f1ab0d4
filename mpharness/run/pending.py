"""The checks of a batch that are queued, until their results are read back."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from mpharness.memory.base import CheckResults, Span
from mpharness.memory.layout import BufferLayout
from mpharness.oracle.palette import Palette
from mpharness.run.ranks import Communicator, LocalRank, Member
from mpharness.spec.cases import Case
from mpharness.spec.collectives import COLLECTIVES
from mpharness.spec.data import FLAGS
from mpharness.spec.evidence import Evidence
from mpharness.spec.findings import Finding
from mpharness.spec.records import Trait

_NEIGHBOURS = 5
"""Wrong data is compared with the results of about so many calls on either side."""


class Checked(Struct, frozen=True):
    """One rank's buffers after one call."""

    call: Case
    number: int
    """Its place among the `calls` of its trial."""
    calls: int
    iteration: int
    key: int
    comm: Communicator
    member: Member
    layout: BufferLayout
    palette: Palette
    spans: list[Span]
    """Outputs come first."""
    label: str = ""
    """If it is set, findings name the call by these words, and not by its number and iteration."""
    each: int = 0
    """If it is not 0, this stands for several calls back to back, each of so many elements.

    Call i owns the i-th stretch of that length in every segment.
    """


class Mismatch(NamedTuple):
    """A call whose buffers are not as expected, or a probe, which is looked at in any event."""

    position: int
    """The place of its case in the batch."""
    checked: Checked
    evidence: dict[int, Evidence]
    """It is indexed by place in `checked.spans`, and empty only for a probe that went as expected."""
    around: Sequence[tuple[int, Checked]] = ()
    """The rank's calls just before and after it, each with its case's position. Stray data may be theirs."""


class Digest(NamedTuple):
    """A hash of a result that all ranks must hold bit for bit, though several values are right."""

    position: int
    key: int
    """The call's key, plus the times that its case has run it before: two runs may give other bits."""
    rank: int
    value: int


class _Queued(Struct, frozen=True):
    """A check that has been queued, and whose evidence has not yet been read."""

    first_span: int
    """The number of its first span among all that the rank's memory has been given to check."""
    position: int
    checked: Checked


class PendingChecks:
    """What this process has queued, found and seen so far in one batch."""

    def __init__(self, local_ranks: Sequence[LocalRank]) -> None:
        self.findings: list[tuple[int, Finding]] = []
        """Scenarios came to these by themselves. Each has its case's position."""
        self.traits: set[Trait] = set()
        self.calls = 0
        """So many calls have been checked, each collective counted once for all ranks."""
        self.last_steps: list[Callable[[], None]] = []
        """They are called once all calls have finished. With them a driver fills the next three."""
        self.judged: set[int] = set()
        """These cases had an element that could have been wrong."""
        self.skipped: dict[int, str] = {}
        """These turned out to be unable to fail, each for its reason."""
        self.digests: list[Digest] = []
        self._queued: dict[LocalRank, list[_Queued]] = {local: [] for local in local_ranks}

    def expect(self, local: LocalRank, position: int, calls: Sequence[Checked]) -> None:
        """Note calls whose spans are about to be checked by the rank's memory, in this order."""
        first_span, queued = local.memory.checks, self._queued[local]
        for checked in calls:
            queued.append(_Queued(first_span, position, checked))
            first_span += len(checked.spans)

    def with_output(self) -> set[int]:
        """Return the positions of the cases that have an element to check in this process."""
        return self.judged | {
            entry.position
            for queued in self._queued.values()
            for entry in queued
            if entry.checked.spans[0].role == "output"
        }

    def collect(self) -> tuple[list[Mismatch], list[Digest]]:
        """Read the results back. Call this once, after the harness has drained."""
        mismatches: list[Mismatch] = []
        for step in self.last_steps:
            step()
        digests = list(self.digests)
        for local, queued in self._queued.items():
            results = local.memory.collect()
            mismatches += _mismatches(queued, results)
            digests += _digests(queued, results, local.rank)
        return mismatches, digests


def _mismatches(queued: list[_Queued], results: CheckResults) -> Iterator[Mismatch]:
    wrong: dict[int, dict[int, Evidence]] = {}
    for span, evidence in results.wrong.items():
        index = bisect_right(queued, span, key=lambda entry: entry.first_span) - 1
        wrong.setdefault(index, {})[span - queued[index].first_span] = evidence
    for index, own in enumerate(queued):
        if index in wrong or own.checked.palette.profiled:
            neighbours = queued[max(index - _NEIGHBOURS, 0) : index + _NEIGHBOURS]
            around = [(entry.position, entry.checked) for entry in neighbours]
            yield Mismatch(own.position, own.checked, wrong.get(index, {}), around)


def _digests(queued: list[_Queued], results: CheckResults, rank: int) -> Iterator[Digest]:
    runs: Counter[tuple[int, int]] = Counter()
    for entry in queued:
        if entry.checked.spans[0].pattern.slack is None:
            continue
        position, call, key = entry.position, entry.checked.call, entry.checked.key
        # Among flag values are NaNs, whose bits may differ between ranks.
        if COLLECTIVES[call.collective].replicated and call.data != FLAGS and not call.topology:
            yield Digest(position, key + runs[position, key], rank, results.digests[entry.first_span])
            runs[position, key] += 1
