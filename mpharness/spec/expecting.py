"""Failures that are known beforehand, and so do not fail a run."""

from collections.abc import Iterable
from typing import Protocol

from mpharness.spec.disabling import DisableList
from mpharness.spec.findings import Finding
from mpharness.spec.suspects import alone, case_named, mixes_calls, suspects


class KnownFailures(Protocol):
    """What tells the failures that are no news from those that are."""

    excuses_lost_cases: bool
    """Whether a run can pass although a known hang or crash kept other cases from running."""

    def reason_for(self, case_id: str) -> str | None:
        """Return why this case is known to fail, or `None` if it is not."""

    def reason_for_finding(self, finding: Finding, ranks: int) -> str | None:
        """Return why this finding of a run on so many ranks is no news, or `None` if it is."""


class ExpectList(DisableList):
    """The patterns of `--expect`, which also cover a program or mixed group whose failing call they match."""

    excuses_lost_cases = False

    def reason_for_finding(self, finding: Finding, ranks: int) -> str | None:
        return next(filter(None, map(self.reason_for, names_of(finding, ranks))), None)


def covers_loss(known: KnownFailures, case_id: str, ranks: int) -> bool:
    """Return whether it would be no news if this case ended its processes."""
    return known.reason_for_finding(Finding(kind="crash", message="", case=case_id), ranks) is not None


def names_of(finding: Finding, ranks: int) -> Iterable[str]:
    """Yield the ids by which a pattern can match a finding: its case's, and those of the calls at fault."""
    if not finding.case:
        return
    yield finding.case
    case = case_named(finding.case)
    if case and mixes_calls(case):
        for call in suspects(finding, ranks):
            yield from (call.id, alone(call).id)
