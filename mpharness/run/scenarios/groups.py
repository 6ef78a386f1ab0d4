"""Scenarios of several calls in one group. The processes meet before and after it."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext

from mpharness.run.rig import Rig
from mpharness.run.scenarios.communicators import examined
from mpharness.run.seats import Communicator
from mpharness.run.trial import Trial
from mpharness.spec.cases import Case
from mpharness.spec.scenarios import SCENARIOS
from mpharness.watch.post import Step


def _between_barriers(rig: Rig, trial: Trial, issue: Callable[[], None]) -> None:
    trial.fill()
    rig.barrier()
    rig.post.step(Step.CALLING)
    issue()
    rig.barrier()
    trial.check()


def group(rig: Rig, case: Case) -> None:
    trial = Trial(rig, case)
    _between_barriers(rig, trial, trial.issue)


def nested(rig: Rig, case: Case) -> None:
    """Up to three deep, with an empty group, and with calls before, inside and after the inner ones."""
    trial, grouped = Trial(rig, case), rig.backend.group

    def issue() -> None:
        with grouped():
            for number in range(len(trial.calls)):
                with ExitStack() as inner:
                    for _ in range(number % 3):
                        inner.enter_context(grouped())
                    trial.make(number)
                with grouped():
                    pass

    _between_barriers(rig, trial, issue)


def two_streams(rig: Rig, case: Case) -> None:
    calls = SCENARIOS[case.scenario].calls(case, rig.size, rig.contract)
    again = rig.comm._replace(name="first, on a second stream")
    _together(rig, case, [(rig.comm, calls[:1]), (again, calls[1:])])


def two_communicators(rig: Rig, case: Case) -> None:
    """Both use the first stream, which gives their kernels the one order that NCCL asks for."""
    calls = SCENARIOS[case.scenario].calls(case, rig.size, rig.contract)
    with examined(rig, [rig.create("second")]) as (second,):
        again = second._replace(name="second, again")
        _together(rig, case, [(rig.comm, calls[:2]), (second, calls[2:3]), (again, calls[3:])])


def _together(rig: Rig, case: Case, parts: Sequence[tuple[Communicator, Sequence[Case]]]) -> None:
    """All parts in one group. Where there are streams the last has a second one, and is filled late.

    Their communicators differ at least in name, which gives each part data of its own.
    """
    trials: list[Trial] = []
    for comm, calls in parts:
        trials.append(Trial(rig, case, comm, calls=calls, after=trials[-1] if trials else None))
    *early, last = trials
    side = None
    if "streams" in rig.contract.features:
        from mpharness.run.scenarios import cuda

        cuda.prepare(rig.seats)
        side = cuda.SideStreams(rig.seats)
    aside = side.used if side else nullcontext

    for iteration in range(2):  # The first round may spend longer connecting than the delay lasts.
        rig.drain()
        rig.barrier()
        for trial in early:
            trial.fill(iteration)
        try:
            with aside():
                if side:
                    cuda.delay(rig.seats)
                last.fill(iteration)
            with rig.backend.group():
                with aside():
                    last.issue()
                for (
                    trial
                ) in early:  # NCCL launches on the stream that it saw last, and must wait for the rest.
                    trial.issue()
            with aside():
                last.check()
            for trial in early:
                trial.check()
        finally:
            if side:
                side.join()
    rig.barrier()
