"""How some cases went, as data that is the same in every process."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from msgspec import structs

from mpharness.report.describe import fact_lines
from mpharness.report.tally import Tally
from mpharness.report.words import listed, several
from mpharness.spec.cases import Case
from mpharness.spec.findings import Finding, Verdict
from mpharness.spec.records import Cases, Library, Record, Shrunk, Start, Trait
from mpharness.spec.verdict import verdict_from
from mpharness.system.masking import masked

if TYPE_CHECKING:
    from mpharness.run.batch import CaseStatus

_SHOWN = 5


class CheckFailed(AssertionError):
    """Something failed, or nothing was checked."""


class CaseResult(NamedTuple):
    """How one case went, on all ranks."""

    case: Case
    id: str
    status: "CaseStatus"
    reason: str = ""
    """It says why the case was skipped or disabled."""
    findings: tuple[Finding, ...] = ()
    """Notes are among them."""


def finding_text(finding: Finding, programs: Iterable[Shrunk] = ()) -> str:
    """Return a finding as the lines that the terminal would show, with its shrunk program if it has one."""
    tally = Tally()
    for program in programs:
        tally.add(program)
    return "\n".join([finding.kind, *(f"  {line}" for line in fact_lines(finding, tally))])


@dataclass(frozen=True, kw_only=True, repr=False)
class Result:
    """How a run went. It is true only if it passed."""

    verdict: Verdict
    library: Library
    ranks: int
    """The library was checked on so many ranks."""
    cases: tuple[CaseResult, ...]
    set_up: tuple[Finding, ...] = ()
    """These findings belong to no case. Most are notes on how the processes differ."""
    profile: frozenset[Trait] = frozenset()
    """It says what the library was seen to do where it promises nothing."""
    strict: bool = False
    programs: tuple[Shrunk, ...] = ()
    """These are the programs of the suite `races` that failed, as they were shrunk."""
    remarks: tuple[str, ...] = ()
    """They say why the races could not freeze a rank, if so."""

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """The failures. Under `strict`, notes are among them."""
        return tuple(found for found in self._everything() if self.strict or not found.note)

    @cached_property
    def notes(self) -> tuple[Finding, ...]:
        return tuple(found for found in self._everything() if found.note)

    def _everything(self) -> tuple[Finding, ...]:
        return (*self.set_up, *(found for case in self.cases for found in case.findings))

    @property
    def counts(self) -> dict[str, int]:
        counted = Counter(case.status for case in self.cases)
        return {status: counted[status] for status in ("passed", "failed", "skipped", "disabled")}

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    def __bool__(self) -> bool:
        return self.passed

    def assert_passed(self) -> None:
        __tracebackhide__ = True
        if not self.passed:
            raise CheckFailed(str(self))

    def __repr__(self) -> str:
        return f"<Result {self._headline()}>"

    def __str__(self) -> str:
        """Return the verdict, and an example of each of the first few causes."""
        lines = [self._headline(), *(self._cause_lines() if self.findings else ())]
        if self.verdict == "nothing-checked":
            empty = "no case that ran had an element that could be wrong"
            reasons = dict.fromkeys(case.reason or empty for case in self.cases)
            lines.append(f"Nothing was checked: {listed(reasons, _SHOWN) or 'no case was selected'}.")
        return "\n".join([*lines, *self.remarks])

    def _cause_lines(self) -> Iterator[str]:
        from mpharness.report.summary import cause_lines

        tally = Tally()
        start = Start(backend=self.library, processes=self.ranks, ranks=self.ranks)
        passed = Cases(passed=tuple(case.id for case in self.cases if case.status == "passed"))
        records: list[Record] = [start, *self.findings, *self.programs, passed]
        for record in records:
            tally.add(record)
        shown = []
        # A failure of no one case, such as the rank that preflight blames, says where to look.
        failures = sorted(tally.failures.causes, key=lambda cause: cause.first.case is not None)
        for cause in [*failures, *tally.notes.causes][:_SHOWN]:
            example = tally.example(cause)
            shown.append(example)
            yield example.kind
            yield from cause_lines(tally, cause)
            yield from (f"  {line}" for line in fact_lines(example, tally))
        more = {found.case or id(found) for found in self.findings} - {
            found.case or id(found) for found in shown
        }
        if more:
            yield f"and {len(more):,} more in `findings`"

    def _headline(self) -> str:
        counts = ", ".join(f"{n:,} {status}" for status, n in self.counts.items() if n or status == "passed")
        library = f"{self.library.name} {self.library.version}".strip()
        return f"{self.verdict.upper()}: {library}, {several(self.ranks, 'rank')}: {counts}"


def result_of(records: Sequence[Record], cases: Iterable[Case], replay: Callable[[str], str]) -> Result:
    """Return the result that a run's records add up to. They begin with its `Start`.

    `cases` gives the order in which the cases were selected, and `replay` says how to run an id again.
    """
    start = records[0]
    assert isinstance(start, Start)
    smallest = {record.case: record.smallest for record in records if isinstance(record, Shrunk)}
    by_case: dict[str, list[Finding]] = defaultdict(list)
    of_no_case = []
    for record in records:
        if isinstance(record, Finding) and record.case:
            by_case[record.case].append(
                replace(record, replay=masked(replay(smallest.get(record.case, record.case))))
            )
        elif isinstance(record, Finding):
            of_no_case.append(record)

    statuses, results = _statuses(records), []
    for case in cases:
        case_id = case.id
        if not statuses[case_id]:  # The run stopped at a failure before this case.
            break
        status, reason = statuses[case_id].popleft()
        results.append(CaseResult(case, case_id, status, reason, tuple(by_case.pop(case_id, ()))))

    return Result(
        verdict=verdict_from(records),
        library=masked(start.backend),
        ranks=start.ranks,
        cases=tuple(results),
        set_up=tuple(of_no_case),
        profile=frozenset(record for record in records if isinstance(record, Trait)),
        strict=start.strict,
        programs=tuple(
            structs.replace(record, replay=masked(replay(record.smallest)))
            for record in records
            if isinstance(record, Shrunk) and record.program
        ),
    )


def _statuses(records: Sequence[Record]) -> dict[str, deque[tuple["CaseStatus", str]]]:
    """Return, by id, the status and reason for each time that a case was reported, failures first."""
    statuses: dict[str, deque[tuple[CaseStatus, str]]] = defaultdict(deque)
    for record in records:
        if isinstance(record, Cases):
            for case_id in record.failed:
                statuses[case_id].appendleft(("failed", ""))
            for case_id in record.passed:
                statuses[case_id].append(("passed", ""))
            for reason, ids in record.skipped.items():
                for case_id in ids:
                    statuses[case_id].append(("skipped", reason))
            for reason, ids in record.disabled.items():
                for case_id in ids:
                    statuses[case_id].append(("disabled", reason))
    return statuses
