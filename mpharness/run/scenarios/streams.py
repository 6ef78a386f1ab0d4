"""Scenarios of timing: streams, threads and graphs."""

import time
from concurrent.futures import ThreadPoolExecutor

from mpharness.backends.base import Place
from mpharness.run.rig import Rig
from mpharness.run.trial import Trial
from mpharness.spec.cases import Case
from mpharness.watch.post import Step

_LATE = 0.005
"""Seconds."""


def _warmed(rig: Rig, case: Case) -> Trial:
    """After one ordinary round, since a first call may spend longer connecting than any delay lasts."""
    trial = Trial(rig, case)
    trial.run()
    rig.drain()
    rig.barrier()
    return trial


def _late_one(rig: Rig, case: Case) -> int:
    """A rank that others wait for: never the one that only collects."""
    return (case.root + (case.collective in ("reduce", "gather"))) % rig.size


def late_input(rig: Rig, case: Case) -> None:
    """A library that does not wait for the stream reads the round before."""
    from mpharness.run.scenarios import cuda

    cuda.prepare(rig.seats)
    trial = _warmed(rig, case)
    cuda.delay(rig.seats)
    trial.run(1)


def early_read(rig: Rig, case: Case) -> None:
    """No result can be there before the late rank is, so a stream that is let go early shows none."""
    from mpharness.run.scenarios import cuda

    cuda.prepare(rig.seats)
    trial = _warmed(rig, case)
    trial.fill(1)
    cuda.delay([seat for seat in rig.seats if seat.rank == _late_one(rig, case)])
    trial.issue()
    trial.check()
    trial.run(2)  # This overwrites inputs that a library which let go early has yet to read.


def reuse(rig: Rig, case: Case) -> None:
    trial = Trial(rig, case)
    for iteration in range(max(case.times, 1)):
        trial.run(iteration)


def late_rank(rig: Rig, case: Case) -> None:
    """The others run ahead, into the next call if the library lets them."""
    trial = _warmed(rig, case)
    if _late_one(rig, case) in rig.backend.context.ranks:
        time.sleep(_LATE)
    trial.run(1)
    trial.run(2)


def threads(rig: Rig, case: Case) -> None:
    trial, method = _warmed(rig, case), getattr(rig.backend, case.collective)

    def make(slot: int) -> None:
        if (device := rig.seats[slot].device) >= 0:
            from cupy.cuda import runtime

            runtime.setDevice(device)
        method(trial.call(0, slot))

    trial.fill(1)
    rig.post.step(Step.CALLING)
    with ThreadPoolExecutor(len(rig.seats)) as pool:
        list(pool.map(make, range(len(rig.seats))))
    trial.check()


def graph(rig: Rig, case: Case) -> None:
    trial = Trial(rig, case)
    places = [Place(call.device, call.stream) for call in (trial.call(0, n) for n in range(len(rig.seats)))]
    rig.drain()
    with rig.backend.capture(trial.issue, places) as replay:
        for iteration in range(max(case.times, 1)):
            trial.fill(iteration)
            rig.post.step(Step.CALLING)
            replay()
            trial.check()
        rig.drain()
