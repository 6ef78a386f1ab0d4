"""Shrinking a program to the few steps and the one disturbance that its failure needs.

A race need not show every time, and may leave its communicator in a state in which anything fails. So a
shorter program is accepted only if it fails again on a new communicator, as a replay would have to.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import TypeVar

from mpharness.run.batch import CaseOutcome, Item, run_batch
from mpharness.run.harness import Harness
from mpharness.run.races.actions import WRAP
from mpharness.run.ranks import Communicator
from mpharness.spec.cases import Case
from mpharness.spec.programs import (
    CallStep,
    DisturbanceStep,
    ProgramStep,
    call_steps,
    described,
    freezes,
    program_case,
    steps_of,
)
from mpharness.spec.records import Shrunk

T = TypeVar("T")

_SECONDS = 10.0
_MOST_PROGRAMS = 2
_MOST_STARTS = 8
"""So many failed programs of one kind are tried on a new communicator, to find one that needs no other."""
_REPLAYS = 5
_TRIES = 2
"""A candidate that passes is run so many times in all, before it is given up."""


def shrink_programs(harness: Harness, results: Sequence[CaseOutcome]) -> Iterator[Shrunk]:
    """Shrink one of the programs that failed, and one that failed in another kind of way."""
    by_kind: dict[str, list[CaseOutcome]] = {}
    for result in results:
        kinds = [finding.kind for finding in result.findings if harness.options.strict or not finding.note]
        if "error" not in kinds:  # After an error a library may fail every call.
            by_kind.setdefault(kinds[0], []).append(result)
    for alike in list(by_kind.values())[:_MOST_PROGRAMS]:
        yield _shrink_program(harness, _self_contained(harness, alike))


def _self_contained(harness: Harness, results: Sequence[CaseOutcome]) -> CaseOutcome:
    """Return the first program that fails without what earlier cases left behind, or else the first."""
    if len(results) > 1:
        for result in results[:_MOST_STARTS]:
            if _ProgramSearch(harness, result).confirmed(result.case):
                return result
    return results[0]


def _shrink_program(harness: Harness, result: CaseOutcome) -> Shrunk:
    """Return the shortest program found that fails as this one did, and how often it does."""
    search = _ProgramSearch(harness, result)
    best = search.shortest()
    replays = list(search.replays(best))
    return Shrunk(
        case=result.id,
        smallest=best.id,
        replay=harness.replay.for_case(harness.options, result.seed, best.id),
        program=tuple(harness.executor.described(best) if harness.executor else described(best)),
        replays=len(replays),
        replays_failed=sum(replays),
    )


class _ProgramSearch:
    """The search for one program. All processes take the same steps, by times that they have agreed on."""

    def __init__(self, harness: Harness, result: CaseOutcome) -> None:
        self._harness, self._result, self._began = harness, result, time.monotonic()
        self._kinds = {
            finding.kind for finding in result.findings if harness.options.strict or not finding.note
        }

    def shortest(self) -> Case:
        """Return the case that is left when nothing simpler fails, or when the time is up."""
        best = self._result.case
        tried = {best}
        while True:
            for case in self._simpler(best):
                if case in tried:
                    continue
                if self._time_is_up(self._began):
                    return best
                tried.add(case)
                if self._can_stand_for(case, best):
                    best = case
                    break
            else:
                return best

    def _can_stand_for(self, case: Case, best: Case) -> bool:
        """Return whether a simpler case fails too. To do without a frozen rank, it must fail every time."""
        if not any(self._fails(case) for _ in range(_TRIES)):
            return False
        if freezes(best) and not freezes(case):
            return sum(takewhile(bool, self.replays(case))) == _REPLAYS
        return self.confirmed(case)

    def _simpler(self, case: Case) -> Iterable[Case]:
        if self._harness.executor:
            return self._harness.executor.simpler(case)
        return (program_case(steps, like=case) for steps in simpler_programs(steps_of(case)))

    def replays(self, case: Case) -> Iterator[bool]:
        """Yield whether each replay of a case fails. There are fewer if they take long."""
        began = time.monotonic()
        for _ in range(_REPLAYS):
            yield self.confirmed(case, tries=1)
            if self._time_is_up(began):
                return

    def _time_is_up(self, began: float) -> bool:
        return self._harness.world.broadcast(time.monotonic() - began) > _SECONDS

    def confirmed(self, case: Case, tries: int = _TRIES) -> bool:
        """Return whether a case fails on a new communicator, in one of so many runs."""
        self._harness.main.under(self._harness, case.settings)
        comm = self._harness.create()
        failed = any(self._fails(case, comm) for _ in range(tries))
        self._harness.destroy(comm)
        return failed

    def _fails(self, case: Case, comm: Communicator | None = None) -> bool:
        (result,) = run_batch(self._harness, [Item(case, self._result.seed)], comm=comm).results
        return result.status == "failed" and any(finding.kind in self._kinds for finding in result.findings)


def simpler_programs(steps: Sequence[ProgramStep]) -> Iterator[list[ProgramStep]]:
    """Yield programs that are simpler in one respect, those that gain the most first."""
    for candidate in (*fewer_steps(steps), *_as_repeats(steps), *_simpler_steps(steps)):
        # A counter wraps once in a long repeat, and only its disturbance makes that one call fail reliably.
        undisturbed = (
            len(candidate) == 1 and isinstance(candidate[0], CallStep) and candidate[0].repeats >= WRAP
        )
        if call_steps(candidate) and not (undisturbed and len(call_steps(steps)) == 1):
            yield candidate


def fewer_steps(steps: Sequence[T]) -> Iterator[list[T]]:
    """Yield each short stretch by itself, and then the program without each half, quarter and so on."""
    for length in (1, 2, 3):
        if len(steps) > length + 2:
            for start in range(len(steps) - length + 1):
                yield list(steps[start : start + length])
    yield [step for step in steps if not isinstance(step, DisturbanceStep)]
    length = len(steps) // 2
    while length:
        for start in range(0, len(steps), length):
            yield [*steps[:start], *steps[start + length :]]
        length //= 2


def _as_repeats(steps: Sequence[ProgramStep]) -> Iterator[list[ProgramStep]]:
    """Yield programs whose first step is repeated in place of the next calls, if only their number counts."""
    first = steps[0]
    for end in range(len(steps) - 1, 1, -1):
        if isinstance(first, CallStep) and isinstance(steps[end - 1], CallStep):
            longer = first._replace(repeats=sum(step.repeats for step in call_steps(steps[:end])))
            if not (longer.long or longer.flaw()):
                yield [longer, *steps[end:]]


def _simpler_steps(steps: Sequence[ProgramStep]) -> Iterator[list[ProgramStep]]:
    for place, step in enumerate(steps):
        if isinstance(step, CallStep):
            call = step.call
            simpler = [
                step._replace(modifiers=step.modifiers - {modifier}) for modifier in sorted(step.modifiers)
            ]
            simpler += [step._replace(repeats=fewer) for fewer in (1, 4, 64, 1024) if fewer < step.repeats]
            simpler += [
                step._replace(call=call._replace(offset=0)),
                step._replace(call=call._replace(data="exact")),
            ]
            for other in simpler:
                if other != step and not other.flaw():
                    yield [*steps[:place], other, *steps[place + 1 :]]
