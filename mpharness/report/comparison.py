"""Compares a run with an earlier one, whose failures then count as known."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from mpharness.report.words import listed, several
from mpharness.spec.disabling import without_pool
from mpharness.spec.findings import FATAL, Finding
from mpharness.spec.ids import is_program
from mpharness.spec.records import Cases, End, Record, Start
from mpharness.spec.suspects import case_named, mixes_calls, suspects

_FAILED_BEFORE = "it failed in the old run too"
_CALL_FAILED_BEFORE = "such a call failed in the old run too"
NOT_REACHED = "not selected, or not reached"

_Signature = tuple[str | None, ...]
"""A kind of finding, with the collective, op and dtype of the call at fault."""


class _Outcomes:
    """How each case of one journal went."""

    def __init__(self) -> None:
        self.start: Start | None = None
        self.passed: dict[str, None] = {}
        self.failed: dict[str, None] = {}
        self.left_out: dict[str, str] = {}
        """The reason for each skipped or disabled case, by its id less the pool."""
        self.fatal: set[str] = set()
        self.caseless: dict[tuple[str, str], None] = {}
        """The kind and cause of each failure that belongs to no case, such as a leak."""
        self.alone: set[_Signature] = set()
        self.in_programs: set[_Signature] = set()
        """The calls that failed in programs. `alone` has those that failed in other cases."""
        self.unfinished = False
        self._strict, self._ranks = False, 1

    def add(self, record: Record) -> None:
        match record:
            case Start():
                self.start = self.start or record
                self._strict, self._ranks = record.strict, record.ranks
            case Cases():
                self.passed.update(dict.fromkeys(record.passed))
                self.failed.update(dict.fromkeys(record.failed))
                for outcome, by_reason in (("skipped", record.skipped), ("disabled", record.disabled)):
                    for reason, ids in by_reason.items():
                        self.left_out.update(dict.fromkeys(map(without_pool, ids), f"{outcome}: {reason}"))
            case End():
                self.unfinished |= record.verdict == "interrupted"
            case Finding() if self._strict or not record.note:
                self._add_failure(record)

    def _add_failure(self, finding: Finding) -> None:
        if not finding.case:
            self.caseless[finding.kind, finding.cause] = None
            return
        self.failed[finding.case] = None
        if finding.kind in FATAL:
            self.fatal.add(without_pool(finding.case))
        calls = self.in_programs if is_program(finding.case) else self.alone
        calls.update(_signatures(finding, self._ranks))

    @cached_property
    def failing(self) -> set[str]:
        """The ids of the cases that failed, less their pools. The journal must have been read."""
        return set(map(without_pool, self.failed))

    @cached_property
    def ran(self) -> set[str]:
        """The ids of the cases that ran, less their pools. The journal must have been read."""
        return self.failing | set(map(without_pool, self.passed))


def _signatures(finding: Finding, ranks: int) -> set[_Signature]:
    return {(finding.kind, call.collective, call.op, call.dtype) for call in suspects(finding, ranks)}


class RunComparison:
    """The known failures that an old run gives, and what else has changed once the new run has been added.

    Cases are paired by id. Programs differ by seed and mixed groups by pool, so one that the old run did not
    pass as it stands is judged by the call that failed in it.
    """

    excuses_lost_cases = True

    def __init__(self, old: Iterable[Record]) -> None:
        self._old, self._new = _Outcomes(), _Outcomes()
        for record in old:
            self._old.add(record)
        self._racy = {signature[:2] for signature in self._old.in_programs - self._old.alone}
        """The kinds and collectives that failed in programs only, where the op and the dtype are chance."""

    @property
    def old_start(self) -> Start | None:
        """The header of the old run."""
        return self._old.start

    def add(self, record: Record) -> None:
        """Take a record of the new run."""
        self._new.add(record)

    def reason_for(self, case_id: str) -> str | None:
        return _FAILED_BEFORE if without_pool(case_id) in self._old.failing else None

    def reason_for_finding(self, finding: Finding, ranks: int) -> str | None:
        old = self._old
        if not finding.case:
            return _FAILED_BEFORE if (finding.kind, finding.cause) in old.caseless else None
        worse = finding.kind in FATAL and without_pool(finding.case) not in old.fatal
        if self.reason_for(finding.case) and not worse:
            return _FAILED_BEFORE
        case = case_named(finding.case)
        if (
            not case
            or not mixes_calls(case)
            or (finding.case in old.passed and finding.case not in old.failed)
        ):
            return None
        for signature in _signatures(finding, ranks):
            if signature in old.alone or signature in old.in_programs:
                return _CALL_FAILED_BEFORE
            if case.program and signature[:2] in self._racy:
                return _CALL_FAILED_BEFORE
        return None

    @cached_property
    def fixed(self) -> list[str]:
        """The cases that failed and now pass. A mixed group with another pool has made other calls."""
        new = self._new
        no_call_fails_again = self._old.alone.isdisjoint(new.alone)
        return [
            case
            for case in self._old.failed
            if without_pool(case) in new.ran
            and without_pool(case) not in new.failing
            and (case in new.passed or no_call_fails_again)
        ]

    @cached_property
    def not_seen_again(self) -> list[str]:
        """The failures of no case, such as leaks, that the new run lacks. It may not have looked for them."""
        return [": ".join(filter(None, key)) for key in self._old.caseless if key not in self._new.caseless]

    @cached_property
    def no_longer_ran(self) -> dict[str, str]:
        """The cases that ran in the old run only, with the reasons. Programs that were redrawn are not."""
        old, new = self._old, self._new
        redrawn = any(map(is_program, new.ran - old.ran))
        lost = {}
        for case in (*old.failed, *old.passed):
            name = without_pool(case)
            if name not in new.ran and (name in new.left_out or not (redrawn and is_program(name))):
                lost[case] = new.left_out.get(name, NOT_REACHED)
        return lost

    def sentences(self, most: int = 3) -> list[str]:
        """Return what is fixed and what no longer ran, naming so many cases of each sort."""
        lines = []
        if self._old.unfinished:
            lines.append("The old run was interrupted, so failures that it did not reach count as new")
        if self.fixed:
            lines.append(
                f"{several(len(self.fixed), 'case is', 'cases are')} fixed: {listed(self.fixed, most)}"
            )
        if self.not_seen_again:
            lines.append(f"Not seen again: {listed(self.not_seen_again, most)}")
        reasons = Counter(self.no_longer_ran.values()).most_common()
        for reason, number in reasons[:most]:
            cases = [case for case, why in self.no_longer_ran.items() if why == reason]
            lines.append(f"{several(number, 'case')} no longer ran ({reason}): {listed(cases, most)}")
        if rest := sum(number for _, number in reasons[most:]):
            lines.append(f"{several(rest, 'more case')} no longer ran, for other reasons")
        return lines
