"""Timing calls whose results are checked afterwards."""

import time
from collections.abc import Callable, Iterator
from itertools import count

from mpharness.memory.layout import footprint
from mpharness.run.context import CaseContext
from mpharness.run.trial import Trial
from mpharness.watchdog.progress import Step

_ROOM = {"gpu": 2 << 30, "host": 256 << 20}
"""The buffers of the calls that are timed together may take so many bytes of each rank."""
_COLD_CALLS = 500
"""A process's first few hundred launches on a GPU take about 2 us longer than the later ones."""
_QUICK = 100e-6
"""Beside a call of more seconds than this, that delay counts for little."""


class CaseTimer:
    """Makes, times and checks the calls of one case after another."""

    def __init__(self, iterations: int, warm_ups: int) -> None:
        self._iterations, self._warm_ups = iterations, warm_ups
        self._cold_calls = _COLD_CALLS if warm_ups else 0
        """So many more calls are made before the process counts as warm."""
        self.seconds = 0.0
        """The time of one call of the latest case, as the mean over the processes."""

    def run(self, context: CaseContext) -> None:
        """Time a case. A quick one is timed again for as long as the process was cold when it began."""
        world, rounds = context.harness.world, count()
        while True:
            cold = self._cold_calls > 0
            own = self._seconds_of_a_call(context, rounds)
            context.harness.progress.step(Step.MEETING)
            self.seconds = world.combine(own, sum) / world.processes
            self._cold_calls -= self._warm_ups + self._iterations
            if not cold or self.seconds > _QUICK or self._iterations >= _COLD_CALLS:
                return

    def _seconds_of_a_call(self, context: CaseContext, rounds: Iterator[int]) -> float:
        """Each call has buffers of its own, so large ones are timed in several rounds."""
        harness, case = context.harness, context.case
        room = _ROOM[harness.backend.memory] // harness.backend.context.ranks_per_gpu
        most, total = max(1, room // footprint(case, harness.size)), 0.0
        everything = self._warm_ups + self._iterations
        for done in range(0, everything, most):
            trial = Trial(context, context.comm, (case,) * min(most, everything - done))
            lead_in = max(self._warm_ups - done, 0)
            measure = stopwatch(trial, lead_in)
            trial.fill(next(rounds))
            seconds = measure()
            total += seconds if lead_in < len(trial.calls) else 0
            trial.check()
        return total / self._iterations


def stopwatch(trial: Trial, lead_in: int = 0) -> Callable[[], float]:
    """Return a function that makes the trial's calls, and returns the seconds that they took.

    The time runs from a common start until this process's ranks have finished. The first `lead_in` calls come
    before that start, and warm the processor's caches.
    """
    harness, slots = trial.context.harness, range(len(trial.comm.members))
    calls = [[trial.call(number, slot) for slot in slots] for number in range(len(trial.calls))]
    untimed, timed = trial.bind(calls[:lead_in]), trial.bind(calls[lead_in:])
    streams = [local_rank.memory.stream for local_rank in harness.local_ranks if local_rank.memory.stream]

    def finish(make: Callable[[], None]) -> None:
        make()
        for stream in streams:
            while not stream.done:  # As nccl-tests does. A blocking wait may wake up late.
                pass

    def measure() -> float:
        harness.drain()
        harness.barrier()
        harness.progress.step(Step.CALLING)
        finish(untimed)
        harness.world.spinning_barrier()  # Processes leave it within a microsecond of each other.
        began = time.perf_counter()
        finish(timed)
        return time.perf_counter() - began

    return measure
