"""The one run loop. It turns cases into records, for the command line, the API, pytest and the tools."""

import shlex
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from mpharness.run.batch import Batch, CaseOutcome, Item, run_batch, with_finding
from mpharness.run.harness import Harness
from mpharness.spec.cases import PLAIN, Case
from mpharness.spec.records import Cases, Record

if TYPE_CHECKING:
    from mpharness.spec.expecting import KnownFailures

_LEAST_WEIGHT, _PROGRAM_WEIGHT = 16, 64
_MOST_WEIGHT = {"gpu": 256, "host": 1024}
"""So many small cases may share a batch. On the host, checking the free arena costs as much as 20 of them."""
_SECONDS = 0.2
"""A batch's results reach the journal only when it ends, so it should take no longer than this."""
_SMALL = 1 << 20
_SHRINK_SECONDS = 2.0
_SHRINK_AMONG = 5000
"""Only about so many failures are kept, from which shrinking takes the first of each cause."""


def run_cases(
    harness: Harness,
    items: Iterable[Item],
    *,
    shrinking: bool = True,
    on_batch: Callable[[Batch], None] | None = None,
    known: "KnownFailures | None" = None,
) -> Iterator[Record]:
    """Run the cases, stop early under `-x`, and shrink what failed. All processes get the same records.

    The `known` failures neither stop the run nor are shrunk.
    """
    failed: list[CaseOutcome] = []
    for batch in batches(harness, items, known):
        if on_batch:
            on_batch(batch)
        yield from records_of(batch)
        if len(failed) < _SHRINK_AMONG:
            failed += [result for result in batch.results if fails_anew(harness, result, known)]
    if shrinking and (failed or harness.options.resume):
        from mpharness.run.shrink import shrink

        yield from shrink(harness, failed, _SHRINK_SECONDS)


def fails_anew(harness: Harness, result: CaseOutcome, known: "KnownFailures | None") -> bool:
    """Return whether a case has failed in a way that is not among the known failures."""
    if result.status != "failed" or known is None:
        return result.status == "failed"
    failures = [finding for finding in result.findings if harness.options.strict or not finding.note]
    return not all(known.reason_for_finding(finding, harness.size) for finding in failures)


def batches(harness: Harness, items: Iterable[Item], known: "KnownFailures | None" = None) -> Iterator[Batch]:
    """Run any number of cases in flat memory. Under `-x` the first failed case is the last one yielded.

    Processes must end each batch at the same case, so its length follows the time that they agreed on.
    """
    remaining = iter(items)
    following = next(remaining, None)
    allowed: float = _LEAST_WEIGHT
    while following:
        chosen: list[Item] = []
        weight, settings = 0, following.case.settings
        while following and weight < allowed and following.case.settings == settings:
            chosen.append(following)
            weight += _weight(harness, following.case)
            following = next(remaining, None)

        batch = run_batch(harness, chosen, check_free_arena=True)
        if batch.unexplained:
            batch = _explained(harness, batch)
        if harness.options.stop_at_failure:
            failures = [fails_anew(harness, result, known) for result in batch.results]
            if any(failures):
                yield batch._replace(results=batch.results[: failures.index(True) + 1])
                return
        yield batch
        if batch.unexplained and harness.options.stop_at_failure:
            return
        fitting = weight * _SECONDS / (batch.seconds or _SECONDS)
        allowed = min(_MOST_WEIGHT[harness.backend.memory], 4 * allowed, max(_LEAST_WEIGHT, fitting))


def _weight(harness: Harness, case: Case) -> int:
    """Return roughly how many small cases this one is worth."""
    if case.program:
        return _PROGRAM_WEIGHT
    if harness.executor:
        return harness.executor.weight(case)
    return (1 + case.largest_buffer(harness.size) // _SMALL) * (
        1 if case.scenario == PLAIN else 2 + case.times
    )


def _explained(harness: Harness, batch: Batch) -> Batch:
    """Run each case of a batch again by itself, to learn which of them wrote to the free arena."""
    results = []
    for result in batch.results:
        if result.status in ("passed", "failed") and not _overruns(result):
            again = run_batch(harness, [Item(result.case, result.seed)], check_free_arena=True).results[0]
            for finding in again.findings:
                if finding.kind == "overrun":
                    result = with_finding(harness, result, finding)
        results.append(result)
    if any(map(_overruns, results)):
        return batch._replace(results=results, unexplained=())

    first, last = results[0], results[-1]
    detail = f"it was one of the cases from {first.id} to {last.id}, and none did it again by itself"
    replay = " --case ".join([harness.command(first.seed), *(shlex.quote(result.id) for result in results)])
    findings = tuple(replace(finding, detail=detail, replay=replay) for finding in batch.unexplained)
    return batch._replace(unexplained=findings)


def _overruns(result: CaseOutcome) -> bool:
    return any(finding.kind == "overrun" for finding in result.findings)


def records_of(batch: Batch) -> Iterator[Record]:
    """Yield a batch's findings and traits, and last the outcomes of its cases."""
    passed, failed, empty = [], [], 0
    by_reason: dict[str, dict[str, list[str]]] = {"skipped": {}, "disabled": {}}
    for result in batch.results:
        yield from result.findings
        if result.status == "passed":
            passed.append(result.id)
            empty += result.empty
        elif result.status == "failed":
            failed.append(result.id)
        else:
            by_reason[result.status].setdefault(result.reason, []).append(result.id)
    yield from batch.unexplained
    yield from sorted(batch.traits, key=repr)
    yield Cases(
        passed=tuple(passed),
        failed=tuple(failed),
        skipped={reason: tuple(ids) for reason, ids in by_reason["skipped"].items()},
        disabled={reason: tuple(ids) for reason, ids in by_reason["disabled"].items()},
        empty=empty,
        calls=batch.calls,
        seconds=batch.seconds,
    )
