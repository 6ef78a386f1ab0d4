"""Running a kernel's cases in the one run loop."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mpharness.kernels.cases import (
    KernelStep,
    calls_in,
    describe_sizes,
    describe_steps,
    kernel_case,
    kernel_steps,
    race_case,
    shapes_of,
    smaller_shapes,
)
from mpharness.kernels.elements import ArrayBridge
from mpharness.kernels.judge import OutputJudge
from mpharness.kernels.limits import AcceptedShapes
from mpharness.kernels.problem import KernelCall, KernelProblem, RankView
from mpharness.kernels.races import KernelAction
from mpharness.kernels.storage import LibraryMemory, in_arena
from mpharness.kernels.trial import KernelTrial, Storage, UserKernel, call_of, lay_out_slots
from mpharness.run.context import CaseContext
from mpharness.run.harness import Harness
from mpharness.run.races.actions import Action, DisturbAction
from mpharness.run.races.program import make_passes, prepared_disturber
from mpharness.run.races.shrink import fewer_steps
from mpharness.spec.cases import Case
from mpharness.spec.dtypes import DTYPES
from mpharness.spec.errors import LibraryError, UsageError
from mpharness.spec.programs import DisturbanceStep
from mpharness.watchdog.progress import Step

_SMALL = 1 << 15
"""A case with so many elements is worth one more small case in a batch, on the host."""
_LARGE = 1 << 18
_REPLAY_SECONDS = 3.0


class KernelExecutor:
    """It makes the calls of a kernel's cases, and tells the run loop what else it must know of them."""

    def __init__(
        self,
        harness: Harness,
        problem: KernelProblem,
        kernel: UserKernel,
        allocate: Callable[[int], Any] | None,
    ) -> None:
        self.problem, self._kernel = problem, kernel
        self.failed: set[str] = set()
        """These cases have failed in this process."""
        self._contract, self._ranks = harness.contract, harness.size
        self._xp: Any = np
        if harness.backend.memory == "gpu":
            import cupy

            self._xp = cupy
        self._bridge = ArrayBridge(self._xp, kernel.convert)
        self._library_memory = LibraryMemory(allocate) if allocate else None
        self._judge: OutputJudge | None = None
        self._began = time.monotonic() if self._xp is np else None

    def clock(self) -> float:
        """Return the seconds used so far. On a GPU the first batch is free, since CuPy compiles in it."""
        return 0.0 if self._began is None else time.monotonic() - self._began

    def accepted(self, dtype: str) -> AcceptedShapes:
        """Return the shapes that the kernel takes in this dtype."""
        return AcceptedShapes(self.problem, self._contract, dtype, self._ranks)

    def why_skipped(self, case: Case) -> str | None:
        """Return why the kernel cannot run this case, or `None` if it can."""
        return next(filter(None, map(self.accepted(case.dtype).refusal, shapes_of(case))), None)

    def footprint(self, case: Case) -> int:
        """Return about how many bytes a rank needs for a case's buffers."""
        elements = sum(self.problem.elements(sizes, self._ranks) for sizes in shapes_of(case))
        return 4 * elements // (self._ranks + 1) * DTYPES[case.dtype].width

    def weight(self, case: Case) -> int:
        """Return roughly how many small cases a single call is worth."""
        return 1 + case.elements // (_SMALL if self._xp is np else 32 * _SMALL)

    def simpler(self, case: Case) -> list[Case]:
        """Return the cases that are simpler than this in one respect, those that gain the most first."""
        problem, ranks = self.problem, self._ranks
        if case.program:
            return [
                race_case(problem, ranks, case.dtype, steps, case.times) for steps in _simpler_steps(case)
            ]
        shapes = filter(self.accepted(case.dtype).accepts, smaller_shapes(problem, dict(case.sizes)))
        cases = [
            kernel_case(problem, ranks, case.dtype, each, case.data, case.times, case.offset)
            for each in shapes
        ]
        cases = [each for each in cases if each.elements < case.elements]
        if case.offset:
            cases.append(case._replace(offset=0))
        return sorted(dict.fromkeys(cases), key=lambda each: each.elements)

    def described(self, case: Case) -> list[str]:
        """Return a case's program as numbered lines."""
        return describe_steps(case)

    def run(self, context: CaseContext) -> None:
        """Make a case's calls, and queue their checks."""
        try:
            with self._kernel.current(call_of(context)):
                if context.case.program:
                    self._race(context)
                else:
                    self._single_call(context)
        except LibraryError:
            self.failed.add(context.case_id)
            raise
        except MemoryError as error:
            sizes = describe_sizes(dict(context.case.sizes))
            raise UsageError(f"with {sizes}, the bounds do not fit in memory. Give smaller sizes") from error

    def _single_call(self, context: CaseContext) -> None:
        call = self._prepare(context, context.case)
        # A library's own memory must lie alike on all ranks.
        skew = context.case.offset * (1 + (0 if self._library_memory else context.comm.members[0].rank))
        slots, end = lay_out_slots(call, 0, self._contract.alignment, skew)
        trial = KernelTrial(
            context, self._kernel, self._judge_of(context), call, slots, self._storage(context, end)
        )
        trial.fill()
        trial.make()
        trial.check()

    def _race(self, context: CaseContext) -> None:
        harness, case = context.harness, context.case
        steps = dict(enumerate(kernel_steps(case), 1))
        disturbances = {
            number: step
            for number, step in steps.items()
            if isinstance(step, DisturbanceStep) and not step.lacks(harness.contract, harness.size)
        }
        disturber = prepared_disturber(context, list(disturbances.values()))
        actions: dict[int, Action] = {
            number: DisturbAction(context, step, number, disturber) for number, step in disturbances.items()
        }

        calls = {number: step for number, step in steps.items() if isinstance(step, KernelStep)}
        actions |= self._call_actions(context, calls)
        # A race need not show every time, so a replay goes on until it does or its time is up.
        deadline = time.monotonic() + _REPLAY_SECONDS * bool(harness.options.selection.cases)
        while True:
            make_passes(context, [actions[number] for number in sorted(actions)], disturber, [])
            if harness.world.combine(time.monotonic() > deadline or context.case_id in self.failed, any):
                break

    def _call_actions(self, context: CaseContext, steps: dict[int, KernelStep]) -> dict[int, Action]:
        """Return the action of each call, by its number. Those that reuse memory all start at one place."""
        calls = dict(zip(steps, self._calls_of_race(context, list(steps.values())), strict=True))
        layouts, spares, start, end = {}, {}, 0, 0
        for number, step in sorted(steps.items(), key=lambda each: each[1].modifier == "reuse"):
            laid_out = [lay_out_slots(call, start, self._contract.alignment, 0) for call in calls[number]]
            layouts[number] = [slots for slots, _ in laid_out]
            stop = spares[number] = max(after for _, after in laid_out)
            if step.modifier == "early":
                stop += stop - start
            end = max(end, stop)
            if step.modifier != "reuse":
                start = stop

        storage, judge = self._storage(context, end), self._judge_of(context)
        actions: dict[int, Action] = {}
        for number, step in steps.items():
            pairs = zip(calls[number], layouts[number], strict=True)
            trials = [
                KernelTrial(context, self._kernel, judge, call, slots, storage) for call, slots in pairs
            ]
            spare = storage.region.address + storage.origin + spares[number]
            actions[number] = KernelAction(context, number, step.modifier, trials, spare)
        return actions

    def _calls_of_race(self, context: CaseContext, steps: list[KernelStep]) -> Iterator[list[KernelCall]]:
        """Yield two calls with different data for each step. Large ones take turns with three sets of it."""
        case, designs = context.case, self.problem.race_designs
        prepared: dict[Case, KernelCall] = {}
        for place, step in enumerate(steps):
            large = self.problem.elements(step.sizes, self._ranks) > _LARGE
            turns = (place % 3, (place + 1) % 3) if large else (3 * place, 3 * place + 1)
            calls = []
            for turn in turns:
                design, draw = designs[turn % len(designs)], 256 * case.times + turn
                own = kernel_case(self.problem, self._ranks, case.dtype, step.sizes, design, draw)
                if own not in prepared:
                    prepared[own] = self._prepare(context, own)
                calls.append(prepared[own])
            yield calls

    def _prepare(self, context: CaseContext, case: Case) -> KernelCall:
        context.harness.progress.step(Step.PREPARING)
        view = RankView(context.comm.members[0].rank, self._ranks, context.seed, self._bridge, self._contract)
        with np.errstate(all="ignore"):
            return self.problem.prepare(case, view)

    def _storage(self, context: CaseContext, size: int) -> Storage:
        if self._library_memory:
            return self._library_memory.storage(context, self._bridge, size)
        return in_arena(context, self._bridge, size)

    def _judge_of(self, context: CaseContext) -> OutputJudge:
        """Return the judge of the case's batch."""
        if not self._judge or self._judge.pending is not context.pending:
            judge = self._judge = OutputJudge(self._xp, context.pending, self.problem.row_word, self.failed)

            def finish() -> None:
                with self._kernel.current(call_of(context)):
                    judge.finish()
                self._began = self._began or time.monotonic()

            context.pending.last_steps.append(finish)
        return self._judge


def _simpler_steps(case: Case) -> Iterator[list[KernelStep | DisturbanceStep]]:
    steps = list(kernel_steps(case))
    yield from filter(calls_in, fewer_steps(steps))
    for place, step in enumerate(steps):
        if isinstance(step, KernelStep) and step.modifier:
            yield [*steps[:place], step._replace(modifier=""), *steps[place + 1 :]]
