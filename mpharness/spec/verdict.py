"""The verdict of a run and its exit code, which follow from its records and from nothing else."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from mpharness.spec.findings import FATAL, Finding, Verdict, exit_code
from mpharness.spec.records import Cases, End, Expected, Record, Refusal, Start

if TYPE_CHECKING:
    from mpharness.spec.expecting import KnownFailures

_SET_ASIDE = "set aside"
"""So begins the reason for skipping a case because of a hang or a crash in another."""


class Score:
    """A fold over the records of one run, or of several, that keeps only what decides the verdict."""

    def __init__(self, known: "KnownFailures | None" = None) -> None:
        """The `known` failures take the place of those that the records expect."""
        self.strict = False
        """Whether notes count as failures."""
        self.known = self._given = known
        """The failures that do not fail the current run."""
        self.expected: dict[str, str] = {}
        """The cases that had a known failure, each with the reason."""
        self.ranks = 1
        self._unexpected: set[str] = set()
        self._passed = 0
        self._failed_as_expected = 0
        self._failures: set[str] = set()
        self._noted = self._refused = False
        self._finished = self._interrupted = self._cut_off = False
        """Whether any of the runs ended in this way."""
        self._signal = 0
        self._due: int | None = None
        """How many of the current run's cases have no outcome yet."""
        self._ended_early: set[str] = set()
        """The kinds of the current run's known failures that can end its processes."""
        self.lost_cases = False
        """Whether a known failure kept other cases from running. Only a comparison allows that."""

    def excuse(self, finding: Finding) -> str | None:
        """Return why a finding of the current run is known, or `None` if it is not."""
        return self.known.reason_for_finding(finding, self.ranks) if self.known is not None else None

    def failed_as_expected(self, case: str) -> bool:
        """Return whether a case has failed, and only in ways that were known."""
        return case in self.expected and case not in self._unexpected

    def expects_repeats(self) -> bool:
        """Return whether the failures that a soak only counts are known. It reports the first that is not."""
        return bool(self.expected) and not self._unexpected

    def _add_finding(self, finding: Finding) -> None:
        fails = self.strict or not finding.note
        if reason := self.excuse(finding):
            if fails and finding.case:
                self.expected.setdefault(finding.case, reason)
            if finding.kind in ("hang", "crash", "error"):
                self._ended_early.add(finding.kind)
            return
        if fails and finding.case and self.known is not None:
            self._unexpected.add(finding.case)
        if finding.note:
            self._noted = True
        else:
            self._failures.add(finding.kind)

    def _add_cases(self, batch: Cases) -> None:
        self._passed += len(batch.passed) + batch.passed_again - batch.empty
        for case in batch.failed:
            if self.known is not None and case not in self.expected:
                if reason := self.known.reason_for(case):
                    self.expected[case] = reason
                else:
                    self._unexpected.add(case)
            if self.known is not None and self.failed_as_expected(case):
                self._failed_as_expected += 1
            else:
                self._failures.add("error")  # A failed case fails the run, even if its finding was lost.
        if batch.failed_again and not self.expects_repeats():
            self._failures.add("error")
        if self._due is not None:
            left_out = (*batch.skipped.values(), *batch.disabled.values())
            self._due -= len(batch.passed) + len(batch.failed) + sum(map(len, left_out))
        for why, cases in batch.skipped.items():
            if why.startswith(_SET_ASIDE):
                self._set_aside(cases)

    def _set_aside(self, cases: Iterable[str]) -> None:
        """Take these cases as lost, unless they are known too or a new hang or crash may be the reason."""
        if self.known is None or not self._failures.isdisjoint(FATAL):
            return
        from mpharness.spec.expecting import covers_loss

        if not all(covers_loss(self.known, case, self.ranks) for case in cases):
            self._lose_cases()

    def _lose_cases(self) -> None:
        """Count the known failures that ended processes after all, since others may hide behind them."""
        if not self._ended_early or self.known is None:
            return
        self.lost_cases = True
        if not self.known.excuses_lost_cases:
            self._failures |= self._ended_early

    def _end_run(self, *, whole: bool) -> None:
        if whole and (self._due or 0) > 0:
            self._lose_cases()
        self.known, self._due, self._ended_early = self._given, None, set()

    def add(self, record: Record) -> None:
        """Take one more record into account. Their order matters only where failures are expected."""
        if isinstance(record, End):
            self._end_run(whole=not (record.cut_off or record.signal))
        match record:
            case Start():
                self.strict |= record.strict
                self.ranks = record.ranks
                if self._due is None:
                    self._due = record.planned
            case Expected() if self._given is None:
                from mpharness.spec.expecting import ExpectList  # Most runs start sooner without it.

                self.known = ExpectList(record.patterns)
            case Finding():
                self._add_finding(record)
            case Cases():
                self._add_cases(record)
            case Refusal():
                self._refused = True
            case End(cut_off=True):
                self._cut_off = True
            case End() if record.signal or record.verdict == "interrupted":
                # Early journals name no signal. No other stored verdict is believed.
                self._interrupted = True
                self._signal = max(self._signal, record.signal)
            case End():
                self._finished = True

    def end(self, seconds: float, signal: int = 0) -> End:
        """Return the record that ends a run with this score. `signal` interrupted it."""
        self._end_run(whole=not signal)
        return End(
            verdict="interrupted" if signal else self.verdict, seconds=round(seconds, 3), signal=signal
        )

    @property
    def failed(self) -> bool:
        """Whether anything has failed so far."""
        return bool(self._failures) or (self.strict and self._noted)

    @property
    def verdict(self) -> Verdict:
        """The verdict of the records so far.

        A run that did not reach its end is `interrupted`, whatever it had found. Joined with one that did,
        it cannot hide a failure, and the whole cannot pass.
        """
        if self._interrupted and not self._finished:
            return "interrupted"
        if "crash" in self._failures:
            return "crash"
        if "hang" in self._failures:
            return "hang"
        if self.failed and (self._finished or not self._cut_off):
            return "fail"
        if self._interrupted or self._cut_off:
            return "interrupted"
        if self._refused:
            return "refused"
        checked = self._passed > 0 or (self._failed_as_expected and not self.lost_cases)
        return "pass" if checked else "nothing-checked"

    @property
    def exit_code(self) -> int:
        """The code with which a command exits on this verdict."""
        return exit_code(self.verdict, self._signal)


def score_of(records: Iterable[Record]) -> Score:
    """Return the score of these records."""
    score = Score()
    for record in records:
        score.add(record)
    return score


def verdict_from(records: Iterable[Record]) -> Verdict:
    """Return the verdict of these records."""
    return score_of(records).verdict
