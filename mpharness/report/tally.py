"""What the records add up to, in memory that does not grow with the number of cases."""

import random
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from mpharness.report.causes import Cause, Passed, features
from mpharness.spec.collectives import COLLECTIVES
from mpharness.spec.dtypes import DTYPES
from mpharness.spec.findings import Finding, Verdict, verdict_of
from mpharness.spec.records import Cases, Curve, End, Links, Record, Shrunk, Start, Table, Timing, Trait

FINDINGS_KEPT = 50_000
"""Failures, and notes too. Past that, only the first of each cause is kept, and hangs and crashes."""

_GROUPS_KEPT = 500
_SAMPLE = 16_000
_CELL = re.compile(r"\n(\w++)(?:-[a-z]++)?-(\w++)-\d")

OUTCOMES = ("passed", "failed", "skipped", "disabled")


class Findings:
    """The failures of a run, or its notes."""

    def __init__(self) -> None:
        self.count = 0
        self.kinds: set[str] = set()
        self.kept: list[Finding] = []
        self._causes: dict[tuple[str, str], Cause] = {}

    def add(self, finding: Finding) -> None:
        self.count += 1
        self.kinds.add(finding.kind)
        key = finding.kind, finding.cause
        if key not in self._causes:
            full = len(self._causes) >= _GROUPS_KEPT
            key = (finding.kind, "other causes") if full else key
            self._causes.setdefault(key, Cause(replace(finding, cause=key[1])))
        cause = self._causes[key]
        cause.add(finding)
        if self.count <= FINDINGS_KEPT or cause.count == 1 or finding.kind in ("hang", "crash"):
            self.kept.append(finding)

    @property
    def causes(self) -> list[Cause]:
        """What ended the run comes first, then what was found most often."""
        return sorted(self._causes.values(), key=lambda c: (c.first.kind not in ("hang", "crash"), -c.count))


class Tally:
    def __init__(self) -> None:
        self.start: Start | None = None
        self.starts = 0
        self.end: End | None = None
        self.case_seconds = 0.0
        self.totals = dict.fromkeys(OUTCOMES, 0)
        self.cells: dict[str, Counter[tuple[str, str]]] = {outcome: Counter() for outcome in OUTCOMES}
        """By outcome, then by collective and dtype."""
        self.reasons: dict[str, Counter[str]] = {"skipped": Counter(), "disabled": Counter()}
        self.failures, self.notes = Findings(), Findings()
        self.shrunk: dict[str, Shrunk] = {}
        self.profile: dict[str, dict[str, dict[str, None]]] = {}
        """By topic, then by behaviour: the scopes, in order."""
        self.tables: dict[str, Table] = {}
        self.curves: list[Curve] = []
        self.links: list[tuple[int, int, float, int]] = []
        self.timings: list[Timing] = []
        self._sample: list[str] = []
        self._rate = 1.0
        self._random = random.Random(0)
        self._shared: dict[Cause, list[str]] = {}

    def add(self, record: Record) -> None:
        match record:
            case Cases():
                self._add_cases(record)
            case Finding():
                (self.notes if record.note else self.failures).add(record)
            case Start():
                self.start = self.start or record
                self.starts += 1
            case Shrunk():
                self.shrunk[record.case] = record
            case Trait():
                scopes = self.profile.setdefault(record.topic, {}).setdefault(record.behaviour, {})
                scopes.update({record.scope: None} if record.scope else {})
            case Table():
                before = self.tables[record.name].rows if record.name in self.tables else ()
                self.tables[record.name] = replace(record, rows=before + record.rows)
            case Curve():
                self.curves.append(record)
            case Links():
                self.links += record.links
            case Timing():
                self.timings.append(record)
            case End():
                self.end = record

    def _add_cases(self, batch: Cases) -> None:
        self.case_seconds += batch.seconds
        self._count("passed", batch.passed)
        self._count("failed", batch.failed)
        self.totals["passed"] += batch.passed_again
        self.totals["failed"] += batch.failed_again
        for outcome, by_reason in (("skipped", batch.skipped), ("disabled", batch.disabled)):
            reasons = self.reasons[outcome]
            for reason, ids in by_reason.items():
                self._count(outcome, ids)
                fits = reason in reasons or len(reasons) < _GROUPS_KEPT
                reasons[reason if fits else "other reasons"] += len(ids)

        wanted = min(int(len(batch.passed) * self._rate + self._random.random()), len(batch.passed))
        self._sample += batch.passed if self._rate == 1 else self._random.sample(batch.passed, wanted)
        while len(self._sample) > _SAMPLE:
            self._sample = self._random.sample(self._sample, len(self._sample) // 2)
            self._rate /= 2

    def _count(self, outcome: str, ids: Sequence[str]) -> None:
        if ids:
            self.totals[outcome] += len(ids)
            self.cells[outcome].update(_CELL.findall("\n" + "\n".join(ids)))

    @property
    def strict(self) -> bool:
        return bool(self.start and self.start.strict)

    @property
    def reported(self) -> int:
        return sum(self.totals.values())

    @property
    def counts(self) -> dict[str, int]:
        return {**self.totals, "not_run": max((self.start.planned if self.start else 0) - self.reported, 0)}

    def verdict(self, *, interrupted: bool = False) -> Verdict:
        kinds = self.failures.kinds | (self.notes.kinds if self.strict else set())
        if self.totals["failed"]:
            kinds.add("error")  # A failed case fails the run, even if its finding was lost.
        return verdict_of(kinds, self.totals["passed"] + self.totals["failed"], interrupted=interrupted)

    def ending(self) -> End:
        """A run with no end of its own was interrupted, unless it tells of a hang or a crash."""
        told = self.failures.kinds & {"hang", "crash"}
        return self.end or End(verdict=self.verdict(interrupted=not told), seconds=self.case_seconds)

    def axes(self, *outcomes: str) -> tuple[list[str], list[str]]:
        """The collectives and the dtypes that have a case with one of these outcomes."""
        cells = [cell for outcome in outcomes for cell in self.cells[outcome]]
        known = [(collective, dtype) for collective, dtype in cells if collective in COLLECTIVES]
        collectives, dtypes = {c for c, dtype in known if dtype in DTYPES}, {dtype for _, dtype in known}
        return [name for name in COLLECTIVES if name in collectives], [d for d in DTYPES if d in dtypes]

    def original_replay(self, finding: Finding) -> str | None:
        if not finding.replay and finding.case and self.start and self.start.command:
            return f"{self.start.command} --case {finding.case}" if features(finding.case) else None
        return finding.replay

    def replay(self, finding: Finding) -> str | None:
        shrunk = self.shrunk.get(finding.case or "")
        return shrunk.replay if shrunk else self.original_replay(finding)

    @cached_property
    def _passed(self) -> Passed:
        return Passed(self._sample)

    @cached_property
    def _shrunk_findings(self) -> list[Finding]:
        return [found for found in (*self.failures.kept, *self.notes.kept) if found.case in self.shrunk]

    def shared(self, cause: Cause) -> list[str]:
        """Once the run is over: what sets the cases of a cause apart from those that passed."""
        if cause.count > 1 and cause not in self._shared:
            self._shared[cause] = cause.shared(self._passed, self.start.ranks if self.start else 1)
        return self._shared.get(cause, [])

    def example(self, cause: Cause) -> Finding:
        """Once the run is over: the finding to show for a cause. One that was shrunk, if there is one."""
        key = cause.first.kind, cause.first.cause, cause.first.note
        shrunk = (found for found in self._shrunk_findings if (found.kind, found.cause, found.note) == key)
        return next(shrunk, cause.examples[0])
