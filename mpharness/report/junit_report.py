"""Shows a run as JUnit: a test for each case, and one for whatever else keeps the run from passing."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from mpharness.report import describe
from mpharness.report.comparison import NOT_REACHED
from mpharness.report.junit import Entry, with_verdict, write_junit
from mpharness.report.tally import Tally
from mpharness.spec.disabling import without_pool
from mpharness.spec.findings import FATAL, Finding
from mpharness.spec.records import Cases

_RUN = "mpharness.run"
_LEFT_OUT = "failed; the journal has the findings that this report leaves out"


def write_run(file: TextIO, tally: Tally, batches: Iterable[Cases]) -> None:
    """Write a run as JUnit. `batches` is gone through twice."""
    start = tally.start
    properties: dict[str, object] = {"verdict": tally.verdict, "not_run": tally.counts["not_run"]}
    if start:
        properties |= {"backend": describe.library(start), "library": start.backend.library}
        properties |= {"processes": start.processes, "ranks": start.ranks, "seed": start.seed}
    if tally.patterns:
        properties["unneeded_patterns"] = " ".join(tally.patterns.unneeded)
        properties["unmatched_patterns"] = " ".join(tally.patterns.unmatched)
    name = f"mpharness: {describe.library(start)}" + (f", {describe.layout(start)}" if start else "")
    write_junit(
        file, name, lambda: junit_entries(tally, batches), seconds=tally.seconds, properties=properties
    )


def junit_entries(tally: Tally, batches: Iterable[Cases]) -> Iterator[Entry]:
    """Yield a test for each case, named by its id, and then those that belong to no case."""
    return with_verdict(_tests(tally, batches), _RUN, tally.verdict, describe.caveat(tally))


def _tests(tally: Tally, batches: Iterable[Cases]) -> Iterator[Entry]:
    """Yield the tests. In a soak a case can pass and fail by turns, and is then one test, which fails."""
    unshown: dict[str | None, list[Finding]] = {}
    for finding in (*tally.failures.kept, *tally.notes.kept):
        unshown.setdefault(finding.case, []).append(finding)
    failing = {finding.case for finding in tally.failures.kept}
    joined = tally.runs > 1
    expected = _expected_tests(tally, failing)
    shown: set[str] = set()
    remarks = dict.fromkeys(
        tally.patterns.now_pass if tally.patterns else (), "expected to fail, but now passes"
    )
    if tally.comparison:
        remarks = dict.fromkeys(map(without_pool, tally.comparison.fixed), "fixed: it failed in the old run")

    for batch in batches:
        seconds = batch.seconds / max(len(batch.passed) + len(batch.failed), 1)
        for case in batch.failed:
            if case in expected:
                unshown.pop(case, None)
                if joined or case not in shown:
                    shown.add(case)
                    yield expected[case]._replace(seconds=seconds)
            elif case in unshown or case not in failing or joined:
                entry = Entry(_class(case), case, "failure", _LEFT_OUT, seconds=seconds)
                yield _with_findings(entry, unshown.pop(case, ()), tally)
        for case in batch.passed:
            entry = Entry(_class(case), case, seconds=seconds)
            if remarks:
                entry = entry._replace(text=remarks.get(case) or remarks.get(without_pool(case), ""))
            if case not in failing and case not in expected:
                yield _with_findings(entry, unshown.pop(case), tally) if case in unshown else entry
            elif joined:
                yield entry
        for prefix, by_reason in (("", batch.skipped), ("disabled: ", batch.disabled)):
            for reason, ids in by_reason.items():
                yield from (Entry(_class(case), case, "skipped", prefix + reason) for case in ids)

    yield from (entry for case, entry in expected.items() if case not in shown)
    lost = tally.comparison.no_longer_ran if tally.comparison else {}
    for case, why in lost.items():
        if why == NOT_REACHED:  # The others are there already, as skipped or disabled.
            yield Entry(_class(case), case, "skipped", f"no longer ran: {why}")
    for number, finding in enumerate(unshown.pop(None, ()), 1):
        name = f"{finding.kind} {number}: {finding.cause}".strip(": ")
        yield _with_findings(Entry(_RUN, name), [finding], tally)
    for other, findings in unshown.items():
        yield _with_findings(Entry(_class(str(other)), str(other)), findings, tally)


def _expected_tests(tally: Tally, failing: set[str | None]) -> dict[str, Entry]:
    """Return a test for each case that failed as expected. It is skipped, as pytest has it."""
    texts: dict[str | None, list[str]] = {}
    for finding in tally.expected.kept:
        texts.setdefault(finding.case, []).append(_paragraph(finding, tally))
    return {
        case: Entry(
            _class(case), case, "skipped", f"expected failure: {why}", "\n\n".join(texts.get(case, ()))
        )
        for case, why in tally.score.expected.items()
        if tally.score.failed_as_expected(case) and case not in failing
    }


def _paragraph(finding: Finding, tally: Tally) -> str:
    heading = f"{'note' if finding.note else 'kind':8}{finding.kind}"
    known = [f"{'known':8}{bug.sentence(1)}" for bug in tally.bugs_behind([finding])]
    return "\n".join([heading, *known, *describe.fact_lines(finding, tally)])


def _class(case: str) -> str:
    return f"mpharness.{case.partition('-')[0]}"


def _with_findings(entry: Entry, findings: Sequence[Finding], tally: Tally) -> Entry:
    """Return the test with the findings as its text, and with the outcome of the worst of them."""
    paragraphs = [_paragraph(finding, tally) for finding in findings]
    entry = entry._replace(text="\n\n".join(paragraphs))
    failures = [finding for finding in findings if tally.strict or not finding.note]
    if not failures:
        return entry
    fatal = [finding for finding in failures if finding.kind in FATAL]
    worst = (fatal or failures)[0]
    return entry._replace(outcome="error" if fatal else "failure", message=worst.message, kind=worst.kind)
