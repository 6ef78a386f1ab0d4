"""Scenarios of one call."""

import time
from hashlib import blake2b

from mpharness.run.rig import Rig
from mpharness.run.trial import Trial
from mpharness.spec.cases import Case
from mpharness.spec.errors import Unsupported
from mpharness.spec.findings import Finding
from mpharness.spec.records import Trait

_LATE = 0.001
"""Seconds."""


def plain(rig: Rig, case: Case) -> None:
    Trial(rig, case).run()


def variant(rig: Rig, case: Case) -> None:
    Trial(rig, case, variant=case.scenario).run()


def scattered(rig: Rig, case: Case) -> None:
    """Tensors that are not contiguous. Only the backend, which lays them out, sees their gaps."""
    variant(rig, case)
    rig.drain()
    if strays := rig.backend.strays():
        seat = rig.seats[0]
        finding = Finding(
            kind="overrun",
            message=f"changed {strays:,} of the elements between and around a {case.scenario} tensor's own",
            cause="wrote outside a tensor that is not contiguous",
            rank=seat.rank,
            ranks=(seat.rank,),
            host=rig.world.host,
            gpu=seat.gpu,
        )
        rig.ledger.add(finding)


def bcast(rig: Rig, case: Case) -> None:
    if (case.collective, case.placement) != ("broadcast", "inplace"):
        raise Unsupported("bcast is a broadcast in place")
    variant(rig, case)


def traced(rig: Rig, case: Case) -> None:
    rig.backend.trace()
    plain(rig, case)
    forced = " ".join(f"{name}={value}" for name, value in case.settings)
    topic = f"what ran under {forced}" if forced else "what ran with nothing forced"
    rig.traits.update(Trait(topic=topic, behaviour=ran, scope=case.collective) for ran in rig.backend.trace())


def repeat(rig: Rig, case: Case) -> None:
    """Each time another process comes last, for a library that adds in the order of arrival."""
    trial, world, results = Trial(rig, case), rig.world, []
    for number in range(max(case.times, 2)):
        trial.fill()
        rig.barrier()
        if world.process == number % world.processes:
            time.sleep(_LATE)
        trial.issue()
        trial.check()
        rig.drain()
        results.append([blake2b(own.recv.raw.tobytes()).digest() for own, *_ in trial.layouts])

    varying = [seat.rank for slot, seat in enumerate(rig.seats) if len({run[slot] for run in results}) > 1]
    rank = world.combine(min(varying, default=rig.size), min)
    behaviour = "gives the same bits" if rank == rig.size else "gives other bits"
    rig.traits.add(Trait(topic="the same call on the same data again", behaviour=behaviour, scope=case.dtype))
    if rank in varying:
        note = Finding(
            kind="ranks-disagree",
            message=f"{len(results)} runs of the same call on the same data did not all give the same bits",
            cause="runs give different bits",
            rank=rank,
            ranks=(rank,),
            host=world.host,
            note=True,
        )
        rig.ledger.add(note)
