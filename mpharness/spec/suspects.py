"""Which of a case's calls a finding can be charged to."""

import re
from collections.abc import Iterator
from functools import lru_cache

from mpharness.spec.cases import PLAIN, Case
from mpharness.spec.errors import UsageError
from mpharness.spec.findings import Finding
from mpharness.spec.ids import parse_id
from mpharness.spec.programs import CallStep, call_steps, steps_of
from mpharness.spec.scenarios import SCENARIOS

_FUNCTION = re.compile(r"(?:mpi|nccl)?i?([a-z]+?)(?:block)?(?:init)? failed")


@lru_cache(maxsize=4096)
def case_named(case_id: str | None) -> Case | None:
    """Return the case that an id names, or `None` for a name of another sort, such as a kernel's."""
    try:
        return parse_id(case_id) if case_id else None
    except UsageError:
        return None


def mixes_calls(case: Case) -> bool:
    """Return whether a case is a program or a mixed group, whose id spells out only its first call."""
    return bool(case.program) or SCENARIOS[case.scenario].mixes


def alone(call: Case) -> Case:
    """Return the plain case that makes this call by itself."""
    return call._replace(scenario=PLAIN, times=0, pool="", program="")


def suspects(finding: Finding, ranks: int) -> list[Case]:
    """Return the calls that may be at fault, each in the scenario in which it was made.

    That is the call which the finding names. A hang or a crash names none, and may be due to any. An error
    that comes at the end of a group names at most its collective, as in "MPI_Iallreduce failed".
    """
    calls = _calls_to_blame(finding, ranks)
    if finding.kind != "error" or len(calls) < 2:
        return calls
    function = _FUNCTION.match(finding.message.lower().replace("_", ""))
    return [call for call in calls if function and call.collective == function[1]] or calls


def _calls_to_blame(finding: Finding, ranks: int) -> list[Case]:
    case, named = case_named(finding.case), case_named(finding.call)
    if case is None:
        return []
    if not mixes_calls(case):
        return [case]
    if case.program:
        steps = call_steps(steps_of(case))
        return [call for step in _steps_like(named, steps) or steps for call in _as_cases(step, case)]
    if named:
        return [named]
    return list(dict.fromkeys(SCENARIOS[case.scenario].calls(case, max(ranks, 1))))


def _steps_like(call: Case | None, steps: list[CallStep]) -> list[CallStep]:
    """Return the steps that make this call. Repeats are checked as one call with all their elements."""
    if call is None:
        return []
    alike = [step for step in steps if step.call[:3] == call[:3] and step.call.placement == call.placement]
    same = [step for step in alike if step.repeats == 1 and step.call.elements == call.elements]
    repeated = [step for step in alike if step.repeats > 1 and not call.elements % max(step.call.elements, 1)]
    return same or repeated or alike


def _as_cases(step: CallStep, program: Case) -> Iterator[Case]:
    """Yield a step's call in the scenarios that are named as its modifiers are, or else as a plain call."""
    call = step.call._replace(settings=program.settings)
    if step.together:
        yield call._replace(scenario=step.together, times=4)
    if step.memory != "arena":
        yield call._replace(scenario=step.memory)
    elif not step.together:
        yield call
