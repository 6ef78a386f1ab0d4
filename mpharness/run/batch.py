"""One batch: its cases are queued back to back, and all processes then agree on how each went."""

import re
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import groupby
from typing import Literal, NamedTuple

from msgspec import Struct, structs

from mpharness.memory.layout import footprint
from mpharness.run.agreement import WHOLE_BATCH, Observations, different_bits, merge
from mpharness.run.context import CaseContext
from mpharness.run.free_arena import FreeArena
from mpharness.run.harness import Harness
from mpharness.run.pending import PendingChecks
from mpharness.run.ranks import Communicator
from mpharness.run.trial import Trial
from mpharness.spec.cases import PLAIN, Case
from mpharness.spec.data import BY_ORDER
from mpharness.spec.errors import LibraryError, Unsupported
from mpharness.spec.findings import Finding
from mpharness.spec.programs import call_steps, steps_of
from mpharness.spec.records import Trait
from mpharness.spec.scenarios import SCENARIOS
from mpharness.spec.selecting import why_skipped
from mpharness.watchdog.progress import Step

CaseStatus = Literal["passed", "failed", "skipped", "disabled"]

_ERROR_SECONDS = 2.0
"""A process that met an error waits this long for the others to meet it too. The run fails either way."""


class Item(NamedTuple):
    """A case that is due to run."""

    case: Case
    seed: int
    disabled: str | None = None
    """If the user has left the case out, this is the reason."""
    skipped: str | None = None
    """If the plan leaves the case out, this is the reason."""


class CaseOutcome(Struct, frozen=True):
    """How one case went, on all ranks."""

    case: Case
    id: str
    seed: int
    status: CaseStatus
    reason: str = ""
    """It says why the case was skipped or disabled."""
    findings: tuple[Finding, ...] = ()
    """Notes are among them."""
    empty: bool = False
    """The case ran, but had no element that could have been wrong."""


class Batch(NamedTuple):
    """How the cases of a batch went."""

    results: list[CaseOutcome]
    traits: set[Trait]
    seconds: float
    unexplained: tuple[Finding, ...] = ()
    """These failures cannot be charged to one of the cases."""
    own_findings: Sequence[Finding] = ()
    """The findings of each of this process's ranks, before merging. Only these differ between processes."""
    calls: int = 0


def run_batch(
    harness: Harness,
    items: Sequence[Item],
    *,
    run: Callable[[CaseContext], None] | None = None,
    comm: Communicator | None = None,
    label: str = "",
    check_free_arena: bool = False,
) -> Batch:
    """Run cases that all have the same settings. Every process gets the same answer.

    `run` makes a case's calls in place of its scenario, and `comm` takes the place of the main communicator.
    The watchdog knows each case by its id with `label` in front.
    """
    results = [_planned(harness, item) for item in items]
    due = [(position, result) for position, result in enumerate(results) if result.status == "passed"]
    if not due:
        return Batch(results, set(), 0.0)
    comm = comm or harness.main.under(harness, items[0].case.settings)

    began, observed = time.monotonic(), Observations()
    pending, resources, free_arena = _begin(harness), ExitStack(), None
    if check_free_arena:
        free_arena = FreeArena(harness, max(footprint_of(harness, result.case) for _, result in due))
    for position, result in due:
        serial = harness.progress.enter(label + result.id)
        context = CaseContext(
            harness, comm, result.case, result.id, result.seed, serial, position, pending, resources
        )
        _run_case(context, run or _runner_of(harness, result.case), observed)
    harness.drain()

    own_findings = _judge_own_ranks(harness, pending, observed)
    if free_arena:
        for finding in free_arena.check():
            observed.add(due[0][0] if len(due) == 1 else WHOLE_BATCH, finding)
    observed.seconds = time.monotonic() - began

    harness.progress.step(Step.MEETING)
    observed = harness.world.combine(observed.without_secrets(), merge)
    harness.progress.enter(label.rstrip(": "))  # What goes wrong from now on is not the last case's doing.
    return _conclude(harness, results, observed)._replace(own_findings=own_findings, calls=pending.calls)


def _runner_of(harness: Harness, case: Case) -> Callable[[CaseContext], None]:
    """Return what makes a case's calls. A run of single calls starts sooner without the other modules."""
    if harness.executor:
        return harness.executor.run
    if case.scenario == PLAIN and not case.opts_in and case.data not in BY_ORDER:
        return _run_single_call
    if case.program:
        from mpharness.run.races.program import run_program

        return run_program
    from mpharness.run.scenarios import run_scenario

    return run_scenario


def _run_single_call(context: CaseContext) -> None:
    Trial(context, context.comm, (context.case,)).run()


def _why_skipped(harness: Harness, case: Case) -> str | None:
    if harness.executor:
        return harness.executor.why_skipped(case)
    return why_skipped(case, harness.contract, harness.size)


def footprint_of(harness: Harness, case: Case) -> int:
    """Return the bytes that a rank needs for the buffers of all of a case's calls."""
    if harness.executor:
        return harness.executor.footprint(case)
    if case.scenario == PLAIN:
        return footprint(case, harness.size, harness.contract.alignment)
    if case.program:
        calls: Sequence[Case] = [
            each for step in call_steps(steps_of(case)) for each in step.buffers(harness.size)
        ]
    else:
        calls = SCENARIOS[case.scenario].calls(case, harness.size)
    return sum(footprint(call, harness.size, harness.contract.alignment) for call in calls)


def will_run(harness: Harness, item: Item) -> bool:
    """Return whether a case is neither disabled nor skipped beforehand."""
    return not (item.disabled or item.skipped or _why_skipped(harness, item.case))


def _planned(harness: Harness, item: Item) -> CaseOutcome:
    """Return the outcome of a case that will not run, or a pass, which its findings may yet overturn."""
    case, seed, disabled, skipped = item
    if disabled:
        return CaseOutcome(case, case.id, seed, "disabled", disabled)
    if reason := _why_skipped(harness, case) or skipped:
        return CaseOutcome(case, case.id, seed, "skipped", reason)
    return CaseOutcome(case, case.id, seed, "passed")


def _begin(harness: Harness) -> PendingChecks:
    for local in harness.local_ranks:
        if local.memory.checks:  # An exception cut the batch before this one short.
            harness.drain()
            local.memory.collect()
        local.free_arena()
    return PendingChecks(harness.local_ranks)


def _run_case(context: CaseContext, run: Callable[[CaseContext], None], observed: Observations) -> None:
    """Run a case and release its resources. After an error that is safe only once all processes have met."""
    try:
        run(context)
    except (LibraryError, Unsupported) as error:
        _agree_on(error, context, observed)
    try:
        if run is not _run_single_call:  # That has no resources.
            context.resources.close()
    except (LibraryError, Unsupported) as error:
        _agree_on(error, context, observed)
    if reason := context.harness.backend.tuner.declined():
        observed.declined.setdefault(context.position, reason)


def _agree_on(error: Exception, context: CaseContext, observed: Observations) -> None:
    """Go on if every process met an error in this case. Otherwise their calls no longer match."""
    harness, declined = context.harness, isinstance(error, Unsupported)
    local, timeout = harness.local_ranks[0], harness.options.timeout
    finding = Finding(
        kind="error",
        message=str(error),
        cause=_cause_of(error),
        call=error.call if isinstance(error, LibraryError) else None,
        rank=local.rank,
        ranks=(local.rank,),
        host=harness.world.host,
        gpu=local.gpu,
    )
    harness.progress.step(Step.MEETING)
    if declined:
        finding = replace(finding, detail="only some ranks declined the call, which all must do to skip it")
        with harness.progress.on_stall(_of_case(harness, finding, context.case_id, context.seed)):
            harness.world.barrier(tag=context.serial)
        observed.declined.setdefault(context.position, str(error))
        return

    if not harness.world.barrier(timeout=min(_ERROR_SECONDS, timeout / 2), tag=context.serial):
        if uncaught := error.__cause__:  # It is a plug-in's own exception, and no error of its library.
            import traceback

            stack = "".join(traceback.format_exception(uncaught))
            finding = replace(finding, kind="crash", cause="an uncaught exception", detail=stack)
        harness.progress.abandon(_of_case(harness, finding, context.case_id, context.seed))
    if (context.position, "error", False) not in observed.findings:
        observed.add(context.position, finding)


def _cause_of(error: Exception) -> str:
    """Return what follows the call's name, as in "ncclReduce failed: invalid argument", less its numbers."""
    parts = re.split(r": |, error stack", str(error))
    reason = parts[1] if len(parts) > 1 else parts[0]
    return re.sub(r"\b(0x\w+|\d+)\b", "N", reason)[:80]


def _judge_own_ranks(harness: Harness, pending: PendingChecks, observed: Observations) -> list[Finding]:
    """Add what the checks of this process show to `observed`, and return the findings among it."""
    mismatches, digests = pending.collect()
    for position, key, rank, value in digests:
        observed.digests.add((position, key), value, rank)
    observed.traits |= pending.traits
    observed.with_output = pending.with_output()
    observed.declined = pending.skipped | observed.declined

    findings = list(pending.findings)
    by_case_and_rank = groupby(mismatches, lambda each: (each.position, each.checked.member.local_rank))
    for (position, _), some in by_case_and_rank:
        from mpharness.run.judge import judge  # Most runs never need it.

        harness.progress.step(Step.DRAINING)
        for found in judge(list(some), harness.world.host):
            if isinstance(found, Trait):
                observed.traits.add(found)
            else:
                findings.append((position, found))
    for position, finding in findings:
        observed.add(position, finding)
    return [finding for _, finding in findings]


def _conclude(harness: Harness, results: list[CaseOutcome], observed: Observations) -> Batch:
    """Return the batch's outcome, from what all processes observed."""
    for (position, _), disagreement in observed.digests.disagreements().items():
        if (position, "wrong-value", False) not in observed.findings:
            finding = different_bits(
                results[position].case, disagreement, promised=harness.contract.same_bits
            )
            finding = replace(finding, host=harness.host_of(disagreement.odd.lowest))
            observed.findings.setdefault((position, finding.kind, finding.note), finding)

    for position, result in enumerate(results):
        if position in observed.declined:
            results[position] = structs.replace(result, status="skipped", reason=observed.declined[position])
        elif result.status == "passed" and position not in observed.with_output:
            results[position] = structs.replace(result, empty=True)

    unexplained = []
    for (position, _, _), finding in observed.findings.items():
        if position == WHOLE_BATCH:
            unexplained.append(finding)
        else:
            results[position] = with_finding(harness, results[position], finding)
    return Batch(results, observed.traits, observed.seconds, tuple(unexplained))


def with_finding(harness: Harness, result: CaseOutcome, finding: Finding) -> CaseOutcome:
    """Return the outcome of a case with one more finding."""
    status = "failed" if harness.options.strict or not finding.note else result.status
    finding = _of_case(harness, finding, result.id, result.seed)
    reason = "" if status == "failed" else result.reason
    return structs.replace(result, status=status, reason=reason, findings=(*result.findings, finding))


def _of_case(harness: Harness, finding: Finding, case_id: str, seed: int) -> Finding:
    return replace(finding, case=case_id, replay=harness.replay.for_case(harness.options, seed, case_id))
