"""What the records add up to, in memory that does not grow with the number of cases."""

import random
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec import structs

from mpharness.report.causes import Cause, SymptomKey, symptom_of
from mpharness.report.comparison import RunComparison
from mpharness.report.expected import PatternUse
from mpharness.report.features import Passed
from mpharness.report.grouping import causes_of
from mpharness.report.known import BugMatch, ReleaseBugs
from mpharness.spec.collectives import COLLECTIVES
from mpharness.spec.dtypes import DTYPES
from mpharness.spec.expecting import ExpectList, KnownFailures
from mpharness.spec.findings import FATAL, Finding, Verdict
from mpharness.spec.ids import case_command, is_program
from mpharness.spec.records import (
    Cases,
    Curve,
    End,
    Expected,
    Links,
    Record,
    Refusal,
    Shrunk,
    Start,
    Table,
    Timing,
    Trait,
)
from mpharness.spec.suspects import case_named
from mpharness.spec.verdict import Score

FINDINGS_KEPT = 50_000
"""So many failures are kept, and so many notes. Past that, only hangs, crashes and new causes are."""

_GROUPS_KEPT = 500
_SAMPLE = 16_000
_RACY = 4
"""A cause is taken for a race if one in so many of its findings is in a program."""
_UNEXPLAINED = ("unexplained values", "values outside the bounds")
_CELL = re.compile(r"\n(\w++)(?:-[a-z]++)?-(\w++)-\d")

OUTCOMES = ("passed", "failed", "skipped", "disabled")


class Findings:
    """The failures of a run, or its notes."""

    def __init__(self, tally: "Tally") -> None:
        self.count = 0
        self.kept: list[Finding] = []
        self._tally = tally
        self._symptoms: set[SymptomKey] = set()
        self._left_out: Counter[SymptomKey] = Counter()
        """How many cases had each symptom, of those whose findings were not kept."""
        self._last_case: str | None = None

    def add(self, finding: Finding) -> None:
        self.count += 1
        key = symptom_of(finding)
        new = key not in self._symptoms and len(self._symptoms) < _GROUPS_KEPT
        if new:
            self._symptoms.add(key)
        if self.count <= FINDINGS_KEPT or new or finding.kind in FATAL:
            self.kept.append(finding)
        elif not finding.case or finding.case != self._last_case:
            self._left_out[key if key in self._symptoms else symptom_of(self.kept[0])] += 1
        self._last_case = finding.case

    @cached_property
    def causes(self) -> list[Cause]:
        """The causes: hangs and crashes first, then those with the most cases. The run must be over."""
        return causes_of(self.kept, self._left_out, lambda: self._tally.passed, self._tally.ranks)


@dataclass
class _RunSoFar:
    """What is known of the run whose records are coming."""

    start: Start | None = None
    reported: int = 0
    seconds: float = 0.0

    @property
    def not_run(self) -> int:
        return max(self.start.planned - self.reported, 0) if self.start else 0


class Tally:
    """Everything that the views show of a run, or of several whose journals were joined."""

    def __init__(self, known: KnownFailures | None = None) -> None:
        """The `known` failures take the place of those that the records expect."""
        self.start: Start | None = None
        self.starts = 0
        self.score = Score(known)
        self.comparison = known if isinstance(known, RunComparison) else None
        self.patterns: PatternUse | None = None
        """What the patterns of `--expect` have matched, if there are any."""
        self.expected = Findings(self)
        """The failures that were known. Their cases count as `expected`, and not as `failed`."""
        self.runs = 0
        """How many runs have ended."""
        self.cut_off = False
        """Whether the journal of one of them has no end."""
        self.planned = 0
        self.calls = 0
        self.empty = 0
        """How many of the cases that passed had no element to check."""
        self.refusals: list[str] = []
        self._run = _RunSoFar()
        self._seconds = 0.0
        self._not_run = 0
        """This and `_seconds` count the runs that have ended."""
        self.totals = dict.fromkeys(OUTCOMES, 0)
        self.cells: dict[str, Counter[tuple[str, str]]] = {
            outcome: Counter() for outcome in (*OUTCOMES, "expected")
        }
        """By outcome, then by collective and dtype."""
        self.reasons: dict[str, Counter[str]] = {"skipped": Counter(), "disabled": Counter()}
        self.failures, self.notes = Findings(self), Findings(self)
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
        self._known_bugs: dict[Cause, list[BugMatch]] = {}
        self._begin_expecting()

    def add(self, record: Record) -> None:
        self.score.add(record)
        if self.comparison:
            self.comparison.add(record)
        match record:
            case Cases():
                self._add_cases(record)
            case Finding():
                self._add_finding(record)
            case Expected():
                self._begin_expecting()
            case Start():
                self.start = self.start or record
                self.starts += 1
                if self._run.start is None:  # Those that follow go on with the same cases.
                    self._run.start = record
                    self.planned += record.planned
            case Shrunk():
                self.shrunk[record.case] = record
            case Trait():
                scopes = self.profile.setdefault(record.topic, {}).setdefault(record.behaviour, {})
                if record.scope:
                    scopes[record.scope] = None
            case Table():
                before = self.tables[record.name].rows if record.name in self.tables else ()
                self.tables[record.name] = structs.replace(record, rows=before + record.rows)
            case Curve():
                self.curves.append(record)
            case Links():
                self.links += record.links
            case Timing():
                self.timings.append(record)
            case Refusal() if record.message not in self.refusals:
                self.refusals.append(record.message)
            case End():
                self.runs += 1
                self.cut_off |= record.cut_off
                self._seconds += self._run.seconds if record.cut_off else record.seconds
                self._not_run += self._run.not_run
                self._run = _RunSoFar()

    def _begin_expecting(self) -> None:
        known = self.score.known
        if known is not None:
            self.totals.setdefault("expected", 0)
        if isinstance(known, ExpectList):
            self.patterns = self.patterns or PatternUse()
            self.patterns.add_list(known)

    def _add_finding(self, finding: Finding) -> None:
        known = self.score.known
        if (self.strict or not finding.note) and self.score.excuse(finding):
            self.expected.add(finding)
            if self.patterns and isinstance(known, ExpectList):
                self.patterns.add_finding(known, finding, self.score.ranks)
        else:
            (self.notes if finding.note else self.failures).add(finding)

    def _add_cases(self, batch: Cases) -> None:
        reported_before = self.reported
        self.empty += batch.empty
        self.calls += batch.calls
        self._count("passed", batch.passed)
        known = self.score.known
        expected: list[str] = []
        failed: list[str] = []
        for case in batch.failed:
            (expected if known is not None and self.score.failed_as_expected(case) else failed).append(case)
        self._count("expected", expected)
        self._count("failed", failed)
        if self.patterns and isinstance(known, ExpectList):
            self.patterns.add_cases(known, batch)
        self.totals["passed"] += batch.passed_again
        self.totals["expected" if self.score.expects_repeats() else "failed"] += batch.failed_again
        for outcome, by_reason in (("skipped", batch.skipped), ("disabled", batch.disabled)):
            reasons = self.reasons[outcome]
            for reason, ids in by_reason.items():
                self._count(outcome, ids)
                fits = reason in reasons or len(reasons) < _GROUPS_KEPT
                reasons[reason if fits else "other reasons"] += len(ids)
        self._run.reported += self.reported - reported_before
        self._run.seconds += batch.seconds
        self._add_to_sample(batch.passed)

    def _add_to_sample(self, passed: Sequence[str]) -> None:
        """Keep an even sample of the passed cases, against which the failed ones are compared."""
        wanted = min(int(len(passed) * self._rate + self._random.random()), len(passed))
        self._sample += passed if self._rate == 1 else self._random.sample(passed, wanted)
        while len(self._sample) > _SAMPLE:
            self._sample = self._random.sample(self._sample, len(self._sample) // 2)
            self._rate /= 2

    def _count(self, outcome: str, ids: Sequence[str]) -> None:
        if ids:
            self.totals[outcome] += len(ids)
            self.cells[outcome].update(_CELL.findall("\n" + "\n".join(ids)))

    @property
    def strict(self) -> bool:
        return self.score.strict

    @property
    def reported(self) -> int:
        return sum(self.totals.values())

    @property
    def counts(self) -> dict[str, int]:
        return {**self.totals, "not_run": self._not_run + self._run.not_run}

    @property
    def seconds(self) -> float:
        return self._seconds + self._run.seconds

    @property
    def verdict(self) -> Verdict:
        return self.score.verdict

    def axes(self, *outcomes: str) -> tuple[list[str], list[str]]:
        """Return the collectives and the dtypes that have a case with one of these outcomes."""
        collectives, dtypes = set(), set()
        for outcome in outcomes:
            for collective, dtype in self.cells[outcome]:
                if collective in COLLECTIVES and dtype in DTYPES:
                    collectives.add(collective)
                    dtypes.add(dtype)
        return [name for name in COLLECTIVES if name in collectives], [d for d in DTYPES if d in dtypes]

    def original_replay(self, finding: Finding) -> str | None:
        """Return the command that runs a finding's own case."""
        command = self.start.command if self.start else ""
        if not finding.replay and command and finding.case and case_named(finding.case):
            return case_command(command, finding.case)
        return finding.replay

    def replay(self, finding: Finding) -> str | None:
        """Return the command that runs the smallest case known to fail as this finding's does."""
        shrunk = self.shrunk.get(finding.case or "")
        return shrunk.replay if shrunk else self.original_replay(finding)

    @property
    def ranks(self) -> int:
        return self.start.ranks if self.start else 1

    @cached_property
    def passed(self) -> Passed:
        """The sample of the passed cases. The run must be over."""
        return Passed(self._sample, self._rate)

    def shared(self, cause: Cause) -> list[str]:
        """Return what sets the cases of a cause apart from those that passed. The run must be over."""
        if cause not in self._shared:
            self._shared[cause] = cause.shared(self.ranks)
        return self._shared[cause]

    def known_bugs(self, cause: Cause) -> list[BugMatch]:
        """Return the known bugs of the library that the failures of a cause match."""
        if cause not in self._known_bugs:
            self._known_bugs[cause] = self.bugs_behind(cause.findings)
        return self._known_bugs[cause]

    def bugs_behind(self, findings: Sequence[Finding]) -> list[BugMatch]:
        """Return the known bugs of the library that these findings match. Notes match none."""
        failures = [finding for finding in findings if not finding.note]
        return self._release_bugs.matching(failures) if failures and self._release_bugs else []

    @cached_property
    def _release_bugs(self) -> ReleaseBugs | None:
        return ReleaseBugs(self.start) if self.start else None

    def example(self, cause: Cause) -> Finding:
        """Return the finding to show for a cause. The run must be over.

        For a race, the best is a short program that has failed again on a new communicator.
        Then comes a case with a diagnosis. Of those, a shrunk case is best, and then a single call, each
        with the commonest symptom if there is one.
        """
        guesses = {symptom_of(symptom.first) for symptom in cause.symptoms if symptom.guess}
        programs = sum(is_program(finding.case) for finding in cause.findings)
        racy = programs * _RACY >= len(cause.findings)

        def merit(finding: Finding) -> tuple[bool, ...]:
            shrunk = self.shrunk.get(finding.case or "")
            confirmed = bool(shrunk and shrunk.replays_failed)
            usual = symptom_of(finding) == symptom_of(cause.first)
            return (
                symptom_of(finding) not in guesses,
                confirmed and racy,
                not finding.cause.endswith(_UNEXPLAINED),
                bool(shrunk),
                usual,
                not finding.call,
            )

        return max(cause.findings, key=merit)
