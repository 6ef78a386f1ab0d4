"""Which processes a session is among, and how its ranks are numbered in the whole job."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from msgspec import structs

from mpharness.backends.torch.groups import ProcessGroup, default_group, job_ranks
from mpharness.spec.findings import Finding
from mpharness.watchdog.job_exit import JobExit, StderrSink

if TYPE_CHECKING:
    from mpharness.api.results import Result
    from mpharness.run.devices import GpuAssignment
    from mpharness.world.mpi import Communicator
    from mpharness.world.world import World

SUBGROUP_SINK = f"{__name__}:SubgroupSink"
_RANKS_SHOWN = 16


class Members(NamedTuple):
    """The processes of a session. With no field set, they are all that the launcher started."""

    comm: "Communicator | None" = None
    """If it is set, MPI joins them."""
    group: ProcessGroup | None = None
    ranks: tuple[int, ...] = ()
    """It gives each one's rank in torch's job. Without `comm`, torch's store joins them."""

    @property
    def process(self) -> int:
        """This process's place in `ranks`."""
        return self.ranks.index(default_group().rank())


def members_of(comm: "Communicator | None", group: ProcessGroup | None) -> Members:
    """Return the members of a communicator, of a process group, or of both."""
    return Members(comm, group, () if group is None else job_ranks(group))


def is_whole_job(ranks: Sequence[int]) -> bool:
    """Return whether these ranks of the job are all that it has, in order. No ranks stand for all."""
    return not ranks or tuple(ranks) == tuple(range(default_group().size()))


def with_job_ranks(result: "Result", ranks: Sequence[int]) -> "Result":
    """Return a subgroup's result, whose findings count its own ranks, with the job's ranks beside those."""
    if is_whole_job(ranks):
        return result
    cases = tuple(
        case._replace(findings=tuple(_with_job_rank(finding, ranks) for finding in case.findings))
        for case in result.cases
    )
    set_up = tuple(_with_job_rank(each, ranks) for each in result.set_up)
    programs = tuple(structs.replace(each, replay=_on_group(each.replay)) for each in result.programs)
    return replace(result, cases=cases, set_up=set_up, programs=programs)


def _on_group(replay: str) -> str:
    """Return a replay with `group=` if it is a call of the API, which would otherwise take all ranks."""
    is_call = replay.startswith("mpharness.") and replay.endswith(")")
    return f"{replay[:-1]}, group=group)" if is_call else replay


def _with_job_rank(finding: Finding, ranks: Sequence[int]) -> Finding:
    from mpharness.report.words import listed

    message = finding.message
    if finding.rank is not None:
        message += f" (rank {finding.rank} of the group is rank {ranks[finding.rank]} of the job)"
    legend = f"ranks are counted within the group, which is the job's ranks {listed(ranks, _RANKS_SHOWN)}"
    detail = f"{legend}\n{finding.detail}".rstrip()
    replay = finding.replay and _on_group(finding.replay)
    return replace(finding, message=message, detail=detail, replay=replay)


class SubgroupSink(StderrSink):
    """The sink of a subgroup's watchdog. It adds the job's ranks to the report of a hang or a crash."""

    def __init__(self, ranks: Sequence[int]) -> None:
        self._ranks = ranks

    def conclude(self, job_exit: JobExit) -> int:
        if job_exit.finding:
            job_exit = JobExit(finding=_with_job_rank(job_exit.finding, self._ranks))
        return super().conclude(job_exit)


def current_gpu(world: "World") -> "GpuAssignment":
    """Return the GPU that the program has made current in torch. All processes call this together."""
    import torch

    from mpharness.run.devices import GpuAssignment
    from mpharness.system.gpus import finds_mps_daemon

    device = torch.cuda.current_device()
    gpu = torch.cuda.get_device_properties(device)
    uuid = f"GPU-{getattr(gpu, 'uuid', device)}"  # torch 2.4 does not tell it.
    ranks_per_gpu = world.combine(max(Counter(world.on_node(uuid)).values()), max)
    models = world.count([(gpu.name, uuid)])
    return GpuAssignment(
        numbers=(device,),
        labels=(f"{device} ({gpu.name}, {uuid[:12]})",),
        ranks_per_gpu=ranks_per_gpu,
        hardware=", ".join(f"{count} x {name}" for name, count in models.most_common()),
        shared=ranks_per_gpu > 1,
        under_users_mps=world.combine(finds_mps_daemon(), any),
    )
