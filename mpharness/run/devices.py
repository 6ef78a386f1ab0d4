"""Giving each rank a GPU."""

import os
from collections import Counter
from typing import NamedTuple

from mpharness.spec.errors import UsageError
from mpharness.watch.gpus import visible_gpus
from mpharness.watch.post import Post
from mpharness.world.placement import place
from mpharness.world.world import World


class Devices(NamedTuple):
    numbers: tuple[int, ...] = ()
    """For each of this process's ranks."""
    labels: tuple[str, ...] = ()
    crowd: int = 1
    hardware: str = ""
    """Of the whole job."""
    remarks: tuple[str, ...] = ()


def choose_devices(world: World, post: Post, ranks_per_process: int, *, mps: bool) -> Devices:
    """CUDA must not have started yet, if it is to run under MPS."""
    gpus = visible_gpus()
    if not gpus:
        hidden = os.environ.get("CUDA_VISIBLE_DEVICES")
        cause = "the NVIDIA driver reports none" if hidden is None else f"CUDA_VISIBLE_DEVICES is {hidden!r}"
        raise UsageError(
            f"this backend needs a GPU, but on {world.host} {cause}. To test MPI, use --backend mpi"
        )
    visible = world.on_node([gpu.uuid for gpu in gpus])
    placement = place(visible, world.neighbours.index(world.process), ranks_per_process)
    processes_share = placement.crowd > -(-ranks_per_process // len(gpus))
    taking_turns = any(world.on_node(processes_share))
    post.start_mps(world, wanted=mps and taking_turns)
    if len(set(placement.devices)) < ranks_per_process:
        # Streams that share a hardware queue would make one rank's kernel wait behind another's.
        os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")

    leads = world.process == world.neighbours[0]
    models = Counter({gpus[placement.devices[0]].name: placement.in_use} if leads else {})
    models = world.combine(models, lambda counters: sum(counters, Counter()))
    crowd, taking_turns = world.combine((placement.crowd, taking_turns), _largest)
    remarks = []
    if crowd > 1:
        how = (
            " under a private MPS daemon" if mps else "; processes take turns on it, so --mps is far quicker"
        )
        remarks.append(f"up to {crowd} ranks share a GPU{how if taking_turns else ''}")
    return Devices(
        placement.devices,
        tuple(f"{device} ({gpus[device].name}, {gpus[device].uuid[:12]})" for device in placement.devices),
        crowd,
        ", ".join(f"{count} x {name}" for name, count in models.most_common()),
        tuple(remarks),
    )


def _largest(pairs: list[tuple[int, bool]]) -> tuple[int, bool]:
    return max(crowd for crowd, _ in pairs), any(turns for _, turns in pairs)
