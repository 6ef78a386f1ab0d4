"""How each scenario issues its calls. `spec.scenarios` says what each needs."""

from collections.abc import Callable

from mpharness.run.rig import Rig
from mpharness.run.trial import Trial
from mpharness.spec.cases import PLAIN, Case


def plain(rig: Rig, case: Case) -> None:
    Trial(rig, case).run()


def group(rig: Rig, case: Case) -> None:
    trial = Trial(rig, case)
    trial.fill()
    rig.barrier()
    trial.issue()
    rig.barrier()
    trial.check()


PLAYS: dict[str, Callable[[Rig, Case], None]] = {PLAIN: plain, "group": group}
