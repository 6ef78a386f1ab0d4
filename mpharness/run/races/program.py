"""Running one program: laying out its steps, and making pass after pass until its time is up.

A pass fills the buffers of all steps, makes all calls with nothing between them but the program's own
disturbances, and then checks all buffers. Each pass has fresh data.
"""

import time
from collections.abc import Iterator, Sequence
from itertools import groupby

from mpharness.run.context import CaseContext
from mpharness.run.races.actions import Action, DisturbAction, GraphAction, GroupAction, LongAction
from mpharness.run.races.disturbers import Disturber, GpusDisturber, disturber_of
from mpharness.run.races.steps import Space, StepBuffers
from mpharness.run.ranks import Communicator
from mpharness.run.scenarios.communicators import Workload, second_communicator
from mpharness.run.scenarios.memories import MEMORIES
from mpharness.spec.errors import LibraryError, Unsupported
from mpharness.spec.programs import CallStep, DisturbanceStep, ProgramStep, freezes, steps_of
from mpharness.spec.records import Trait
from mpharness.watchdog.progress import Step

_SECONDS = 0.015
_FREEZING_SECONDS = {"host": 0.05, "gpu": 0.2}
"""A program makes passes for about so long. Freezing takes a millisecond on the host, and ten on a GPU."""
_FEWEST_PASSES = 2
"""The second pass follows the last step with the first, and is a graph's first replay after another."""
_FIRST_BLOCKS = (4, 64)


def run_program(context: CaseContext) -> None:
    """Run a case that is a program. It raises Unsupported only if the library declines every call."""
    harness = context.harness
    steps = {
        number: step
        for number, step in enumerate(steps_of(context.case), 1)
        if not step.lacks(harness.contract, harness.size)
    }
    disturber = prepared_disturber(context, list(steps.values()))
    declined: list[str] = []
    actions = list(_actions(context, steps, _lay_out(context, steps, declined), disturber))
    make_passes(context, actions, disturber, declined)


def make_passes(
    context: CaseContext, actions: list[Action], disturber: Disturber, declined: list[str]
) -> None:
    """Make passes until the time is up. `declined` has the reasons for which calls were left out."""
    harness = context.harness
    # Processes that take turns on a GPU freeze each other all the time, and so need no longer than the host.
    where = "host" if harness.devices.taking_turns else harness.backend.memory
    seconds = _FREEZING_SECONDS[where] if freezes(context.case) else _SECONDS
    long = any(isinstance(action, LongAction) for action in actions)

    done, due, spent = 0, 1 if long else _FEWEST_PASSES, 0.0
    harness.barrier()
    while due:
        began = time.perf_counter()
        for number in range(done, done + due):
            tried = actions
            actions = _make_pass(actions, number, declined)
        harness.drain()
        disturber.settle()
        spent += _agree(context, time.perf_counter() - began, len(declined))
        done += due
        if not any(action.makes_calls for action in actions):
            raise Unsupported(declined[0])
        fitting = round((seconds - spent) / (spent / done))
        due = 0 if long else max(0, min(2 * done, fitting))
        if not set(actions) <= set(tried):  # A declined group has just been taken apart.
            due = max(due, 1)


def prepared_disturber(context: CaseContext, steps: Sequence[ProgramStep]) -> Disturber:
    """Return the harness's disturber, ready for these steps."""
    context.harness.drain()
    context.harness.progress.step(Step.PREPARING)
    disturber = disturber_of(context.harness)
    disturber.prepare([step for step in steps if isinstance(step, DisturbanceStep)])
    context.resources.callback(disturber.settle)
    if isinstance(disturber, GpusDisturber) and disturber.refused():
        context.observe(
            Trait(topic="freezing a rank", behaviour="was impossible: its GPU allows one context")
        )
    return disturber


def _lay_out(
    context: CaseContext, steps: dict[int, ProgramStep], declined: list[str]
) -> dict[int, list[StepBuffers]]:
    """Return the buffers of each call step that can be made, by the step's number."""
    alignment = context.harness.contract.alignment
    numbered = [
        (number, step._replace(alignment=alignment))
        for number, step in steps.items()
        if isinstance(step, CallStep)
    ]
    second = second_communicator(context) if any("comm2" in step.modifiers for _, step in numbered) else None
    buffers = {}
    for memory in dict.fromkeys(step.memory for _, step in numbered):
        own = [(number, step) for number, step in numbered if step.memory == memory]
        needs = [call for _, step in own for call in step.buffers(context.comm.size)]
        try:
            workload = MEMORIES[memory](context, Workload(context.comm, needs))
        except Unsupported as error:
            declined.append(str(error))
            continue
        space = Space(workload.regions)
        # The steps that reuse memory come last, and all start at the same place.
        for number, step in sorted(own, key=lambda pair: "reuse" in pair[1].modifiers):
            comm = second if second and "comm2" in step.modifiers else context.comm
            if memory != "arena":  # Such buffers must lie alike on all ranks.
                step = step._replace(call=step.call._replace(offset=0))
            try:
                buffers[number] = _buffers_of(context, comm, step, number, space)
            except Unsupported as error:
                declined.append(str(error))
                continue
            if "reuse" not in step.modifiers:
                space = buffers[number][-1].beyond
    return buffers


def _buffers_of(
    context: CaseContext, comm: Communicator, step: CallStep, number: int, space: Space
) -> list[StepBuffers]:
    """Return a step's buffers. A long repeat has some for each length of block, all in the same place."""
    most = step.at_once(comm.size)
    lengths = [length for length in _FIRST_BLOCKS if step.long and length < most]
    return [StepBuffers(context, comm, step, number, calls, space) for calls in (*lengths, most)]


def _actions(
    context: CaseContext,
    steps: dict[int, ProgramStep],
    buffers: dict[int, list[StepBuffers]],
    disturber: Disturber,
) -> Iterator[Action]:
    def together(pair: tuple[int, ProgramStep]) -> str:
        return pair[1].together if isinstance(pair[1], CallStep) else ""

    action: Action | None = None
    kept = [pair for pair in steps.items() if pair[0] in buffers or isinstance(pair[1], DisturbanceStep)]
    for way, neighbours in groupby(kept, together):
        if way:
            kind = GroupAction if way == "group" else GraphAction
            yield (action := kind(context, [buffers[number][0] for number, _ in neighbours]))
            continue
        for number, step in neighbours:
            if isinstance(step, DisturbanceStep):
                action = DisturbAction(context, step, number, disturber)
            elif step.long:
                action = LongAction(context, buffers[number], before=action)
            else:
                action = Action(context, buffers[number])
            yield action


def _make_pass(actions: list[Action], number: int, declined: list[str]) -> list[Action]:
    """Make one pass, and return the actions for the next: all but those that the library has declined."""
    instead: dict[Action, list[Action]] = {}
    for phase in ("fill", "act"):
        for action in actions:
            if action not in instead:
                try:
                    getattr(action, phase)(number)
                except Unsupported as error:
                    declined.append(str(error))
                    instead[action] = action.apart()
    for action in actions:
        if action not in instead:
            action.check()
    return [each for action in actions for each in instead.get(action, [action])] if instead else actions


def _agree(context: CaseContext, seconds: float, declined: int) -> float:
    """Return the seconds that the slowest process took, so that all make the same number of passes."""
    context.harness.progress.step(Step.MEETING)
    seconds, most, negated_fewest = context.harness.world.combine(
        (seconds, declined, -declined), lambda parts: tuple(map(max, zip(*parts, strict=True)))
    )
    if most != -negated_fewest:
        raise LibraryError("only some ranks declined a call, which all must do to skip it")
    return seconds
