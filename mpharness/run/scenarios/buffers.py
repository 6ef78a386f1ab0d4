"""Scenarios whose buffers lie in other kinds of memory."""

from collections.abc import Sequence

from mpharness.memory.base import Region
from mpharness.memory.layout import footprint
from mpharness.run.rig import Rig
from mpharness.run.trial import Trial
from mpharness.spec.cases import Case
from mpharness.spec.errors import Unsupported
from mpharness.spec.scenarios import SCENARIOS
from mpharness.watch.post import Step

_MOST_MANAGED = 8 << 20
_SHIFT = 8
"""Bytes that one element of offset moves registered buffers by. It keeps every dtype's own alignment."""


def registered(rig: Rig, case: Case) -> None:
    """NCCL asks that such buffers lie alike on all ranks, so here an offset moves them all by as much."""
    calls = [call._replace(offset=0) for call in SCENARIOS[case.scenario].calls(case, rig.size, rig.contract)]
    shift = _SHIFT * case.offset
    size = shift + sum(footprint(call, rig.size) for call in calls)
    declined = None
    rig.drain()
    rig.post.step(Step.PREPARING)
    with rig.backend.register([member.handle for member in rig.comm.members], size, case.scenario) as regions:
        moved = [Region(each.address + shift, each.size - shift, each.array[shift:]) for each in regions]
        try:
            _alone_and_grouped(rig, case, calls, moved)
        except Unsupported as error:
            declined = error
        rig.drain()
        rig.barrier()  # A peer may use this rank's memory until its own call has finished.
    if declined:
        raise declined


def managed(rig: Rig, case: Case) -> None:
    """The memory goes when the batch has been read back."""
    from cupy.cuda import ManagedMemory, runtime

    from mpharness.memory.gpu import GpuMemory

    calls = SCENARIOS[case.scenario].calls(case, rig.size, rig.contract)
    size = sum(footprint(call, rig.size) for call in calls)
    if size > _MOST_MANAGED:
        raise Unsupported(f"managed memory is tried only up to {_MOST_MANAGED >> 20} MiB")
    regions = []
    rig.drain()
    rig.post.step(Step.PREPARING)
    for seat in rig.seats:
        runtime.setDevice(seat.device)
        try:
            regions.append(GpuMemory.region(ManagedMemory(size)))
        except runtime.CUDARuntimeError:
            break
    if not rig.world.combine(len(regions) == len(rig.seats), all):
        raise Unsupported("CUDA gives no managed memory here")
    try:
        _alone_and_grouped(rig, case, calls, regions)
    except Unsupported:
        rig.drain()
        raise


def _alone_and_grouped(rig: Rig, case: Case, calls: Sequence[Case], regions: Sequence[Region]) -> None:
    """Libraries take other paths for a lone call, and keep what they learn of a buffer for the next.

    In the group the case's own call comes last, since only its buffers may differ in length between ranks.
    """
    Trial(rig, case, calls=calls[:1], regions=regions).run()
    others = calls[1:] if "groups" in rig.contract.features else ()
    Trial(rig, case, calls=[*others, calls[0]], regions=regions).run(1)
