"""`--soak`: the cases again and again on fresh data, and how often, where and in which bits they failed."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice

from msgspec import structs

from mpharness.run.batch import Batch, CaseOutcome, Item, will_run
from mpharness.run.harness import Harness
from mpharness.run.plan import RunPlan
from mpharness.run.races.shrink import shrink_programs
from mpharness.run.runner import batches, fails_anew, records_of
from mpharness.run.trial import PALETTE_SEEDS
from mpharness.spec.expecting import KnownFailures
from mpharness.spec.records import Cases, Record, Table

_PALETTE_SECONDS = 10
"""Every round tiles the palettes anew, which is free. New palettes are not, so they last this long."""
_FINDINGS_EACH = 5
"""So many failures of one case are reported in full, and the rest only counted."""
_CASES_KEPT = 1000
_SHORT = 4096
"""A selection of no more cases than this is kept between rounds, and not selected again."""


@dataclass
class _History:
    """The failures of one case so far."""

    failures: int = 0
    ranks: Counter[int] = field(default_factory=Counter)
    indices: tuple[int, ...] = ()
    """These are the lowest and the highest of the first wrong indices."""
    bits: int = 0

    def add(self, result: CaseOutcome) -> None:
        findings = [finding for finding in result.findings if not finding.note] or result.findings
        self.failures += 1
        self.ranks.update({rank for finding in findings for rank in finding.ranks})
        for finding in findings:
            self.bits |= finding.bits
            if finding.index is not None:
                known = finding.index, *self.indices
                self.indices = min(known), max(known)

    def row(self, case_id: str) -> tuple[str | int, ...]:
        ranks = ", ".join(f"{rank} ({times}x)" for rank, times in self.ranks.most_common(4))
        indices = " to ".join(map(str, dict.fromkeys(self.indices)))
        return case_id, self.failures, ranks, indices, hex(self.bits) if self.bits else ""


class Soak:
    """The rounds that follow the first, until the time is up."""

    def __init__(
        self, harness: Harness, plan: RunPlan, seconds: float, known: KnownFailures | None = None
    ) -> None:
        self._harness, self._plan, self._known = harness, plan, known
        self._failed_anew = False
        self._began, self._seconds, self._elapsed = time.monotonic(), seconds, 0.0
        self._histories: dict[str, _History] = {}
        self._rounds = 1
        """This many have begun, the first one included."""
        self._repeats = 0
        self._failed_programs: list[CaseOutcome] = []

    def remember(self, batch: Batch) -> None:
        """Count the failures in a batch of the first round, which the caller runs."""
        for result in batch.results:
            if result.status == "failed":
                self._count_failure(result)

    def run(self) -> Iterator[Record]:
        """Yield the records of the further rounds. Passes are only counted, so the journal stays small."""
        if self._time_is_left():
            for batch in batches(self._harness, self._items(), self._known):
                yield from self._records(batch)
                if not self._time_is_left():
                    break
        if self._plan.draws_programs:
            yield from shrink_programs(self._harness, self._failed_programs)
        yield from self._tables()

    def _count_failure(self, result: CaseOutcome) -> bool:
        """Count a failure, and return whether it is among those that are reported in full.

        The first that is not known always is, since the verdict depends on it.
        """
        first = not self._failed_anew and fails_anew(self._harness, result, self._known)
        self._failed_anew |= first
        if result.id not in self._histories and len(self._histories) >= _CASES_KEPT:
            return first
        history = self._histories.setdefault(result.id, _History())
        history.add(result)
        return first or history.failures <= _FINDINGS_EACH

    def _records(self, batch: Batch) -> Iterator[Record]:
        passed = [result for result in batch.results if result.status == "passed"]
        failed = [result for result in batch.results if result.status == "failed"]
        self._repeats += len(passed) + len(failed)
        shown = [self._replayed_in_a_soak(result) for result in failed if self._count_failure(result)]
        self._failed_programs += [
            result
            for result in shown
            if result.case.program and fails_anew(self._harness, result, self._known)
        ]
        for record in records_of(batch._replace(results=shown)):
            if isinstance(record, Cases):
                record = structs.replace(
                    record,
                    passed_again=len(passed),
                    failed_again=len(failed) - len(shown),
                    empty=sum(result.empty for result in passed),
                )
            yield record

    def _replayed_in_a_soak(self, result: CaseOutcome) -> CaseOutcome:
        """The seed brings back a failure that follows from the data, and the soak one that takes time."""
        options = self._harness.options
        replay = self._harness.replay.for_case(options, result.seed, result.id, options.soak or 0)
        findings = tuple(replace(finding, replay=replay) for finding in result.findings)
        return structs.replace(result, findings=findings)

    def _tables(self) -> Iterator[Table]:
        seconds = round(time.monotonic() - self._began, 1)
        yield Table(
            name="soak",
            title="Soak",
            columns=("rounds", "repeated cases", "seconds"),
            rows=((self._rounds, self._repeats, seconds),),
        )
        if self._histories:
            commonest = sorted(self._histories.items(), key=lambda entry: -entry[1].failures)
            yield Table(
                name="soak_failures",
                title=f"Failures in {self._rounds:,} rounds",
                columns=("case", "failures", "ranks", "first wrong index", "bits"),
                rows=tuple(history.row(case_id) for case_id, history in commonest),
            )

    def _time_is_left(self) -> bool:
        self._elapsed = self._harness.world.broadcast(time.monotonic() - self._began)
        return self._elapsed < self._seconds

    def _runnable(self) -> Iterator[Item]:
        harness = self._harness
        for item in self._plan.items(reported=True):
            if will_run(harness, item) and not (item.case.program and self._plan.draws_programs):
                yield item

    def _items(self) -> Iterator[Item]:
        """Yield the runnable cases round after round, each round with a seed and programs of its own."""
        first = list(islice(self._runnable(), _SHORT + 1))
        while first or self._plan.draws_programs:
            self._rounds += 1
            new_palettes = int(self._elapsed // _PALETTE_SECONDS)
            seed = self._harness.options.seed + new_palettes + (self._rounds - 1) * PALETTE_SEEDS
            programs = self._plan.programs(self._rounds) if self._plan.draws_programs else ()
            due = [item for item in programs if will_run(self._harness, item)]
            if not (due or first):
                return
            for item in chain(due, first if len(first) <= _SHORT else self._runnable()):
                yield Item(item.case, seed)
