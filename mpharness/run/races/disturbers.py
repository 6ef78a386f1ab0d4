"""Carrying out a program's disturbances, on the host or on GPUs."""

import random
import time
from abc import ABC, abstractmethod
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from mpharness.run.harness import Harness
from mpharness.run.races.freezing import ProcessFreezer, why_unfreezable
from mpharness.run.ranks import LocalRank
from mpharness.spec.programs import DisturbanceStep

if TYPE_CHECKING:
    from mpharness.run.races.gpu import GpuDisturber, SecondContext


def why_no_freezing(harness: Harness) -> str | None:
    """Return why the ranks of this process cannot be frozen by themselves, or `None` if they can."""
    if harness.world.processes == 1 and harness.backend.memory == "host":
        return "one process owns all ranks"
    if harness.backend.memory == "host":
        return why_unfreezable()
    if harness.devices.under_mps:
        return "they run under MPS. With `mpharness --np`, other processes would do that"
    if harness.devices.under_users_mps:
        return "they run under an MPS daemon that was already running"
    if harness.world.processes == 1 and len(set(harness.devices.numbers)) == 1:
        return "all ranks share one process and one GPU"
    return "that needs CUDA" if _on_rocm() else None


def remarks_on_freezing(harness: Harness) -> list[str]:
    """Return a sentence for each reason why some ranks cannot be frozen. All processes call this together."""
    reasons = harness.world.union([why_no_freezing(harness) or ""])
    which = "not every rank" if "" in reasons else "no rank"
    return [f"{which} is frozen in the races, since {reason}" for reason in sorted(reasons) if reason]


def _on_rocm() -> bool:
    from cupy.cuda import runtime

    return bool(runtime.is_hip)


class Disturber(ABC):
    """It disturbs the ranks of this process. All processes draw the same random numbers for each step."""

    def __init__(self, harness: Harness, resources: ExitStack) -> None:
        """What it makes goes on `resources`."""
        self.harness, self.resources = harness, resources
        self.local_ranks = {local.rank: local for local in harness.local_ranks}

    @abstractmethod
    def prepare(self, steps: list[DisturbanceStep]) -> None:
        """Make what these steps need, while nothing is queued."""

    @abstractmethod
    def disturb(self, step: DisturbanceStep, draw: random.Random) -> None:
        """Start a disturbance."""

    @abstractmethod
    def settle(self) -> None:
        """Wait until no disturbance is under way."""


class HostDisturber(Disturber):
    """It stops the process, or keeps it waiting."""

    _freezer: ProcessFreezer | None = None

    def prepare(self, steps: list[DisturbanceStep]) -> None:
        wanted = any(step.kind == "freeze" and step.rank in self.local_ranks for step in steps)
        if wanted and not self._freezer and not why_no_freezing(self.harness):
            self._freezer = self.resources.enter_context(ProcessFreezer())

    def disturb(self, step: DisturbanceStep, draw: random.Random) -> None:
        own, aimed, moment = step.rank in self.local_ranks, draw.random() < 0.5, draw.random()
        if step.kind == "late" and own:
            time.sleep(0.00005 + 0.0003 * moment)
        elif step.kind == "freeze" and aimed:
            # The others come late, so the rank is frozen while it waits for them, and they then run ahead.
            self.harness.barrier()
            if not own:
                time.sleep(0.0002 + 0.0002 * moment)
            elif self._freezer:
                self._freezer.cancel()
                self._freezer.freeze(0.0001 + 0.0002 * moment, 0.0008)
        elif step.kind == "freeze" and own and self._freezer:
            self._freezer.freeze(0.00002 * 30**moment, 0.0004)

    def settle(self) -> None:
        if self._freezer:
            self._freezer.cancel()


class GpusDisturber(Disturber):
    """It queues kernels that spin, on the ranks' own streams, beside them, or in another context."""

    def __init__(self, harness: Harness, resources: ExitStack) -> None:
        super().__init__(harness, resources)
        self._gpus: dict[int, GpuDisturber] = {}
        self._contexts: dict[int, SecondContext | None] = {}
        # Processes that share a GPU without MPS freeze each other already, each time that they take turns.
        self._needs_contexts = not (harness.devices.taking_turns or why_no_freezing(harness))
        self.harness.drain()
        if not _on_rocm():
            from mpharness.run.races import gpu

            self._gpus = {rank: gpu.GpuDisturber(local) for rank, local in self.local_ranks.items()}

    def of(self, local: LocalRank) -> "GpuDisturber | None":
        """Return what disturbs one rank's GPU. There is none on ROCm."""
        return self._gpus.get(local.rank)

    def prepare(self, steps: list[DisturbanceStep]) -> None:
        frozen = {step.rank for step in steps if step.kind == "freeze" and self._needs_contexts}
        for rank in frozen & self.local_ranks.keys() - self._contexts.keys():
            from mpharness.run.races import gpu

            self._contexts[rank] = None
            with suppress(OSError):
                self._contexts[rank] = self.resources.enter_context(
                    gpu.SecondContext(self.local_ranks[rank].device)
                )

    def refused(self) -> bool:
        """Return whether a GPU has refused the second context that freezing needs."""
        return None in self._contexts.values()

    def disturb(self, step: DisturbanceStep, draw: random.Random) -> None:
        moment, gpu = draw.random(), self._gpus.get(step.rank)
        if step.kind == "freeze" and self._needs_contexts:
            # A turn lasts about 2.3 ms. The others come late, so the rank is frozen as it waits for them.
            if context := self._contexts.get(step.rank):
                context.spin(0.010)
            for rank, other in self._gpus.items():
                if rank != step.rank:
                    other.delay(0.002 + 0.006 * moment)
        elif gpu and step.kind == "late":
            gpu.delay(0.00002 * 20**moment)
        elif gpu and step.kind == "compete":
            gpu.compete(0.0002 + 0.0005 * moment)
        elif gpu and step.kind == "hold":
            # Where processes take turns, a block must be held until the others have had theirs.
            gpu.hold(0.004 if self.harness.devices.taking_turns else 0.001)

    def settle(self) -> None:
        for each in (*self._gpus.values(), *self._contexts.values()):
            if each:
                each.settle()


def disturber_of(harness: Harness) -> Disturber:
    """Return the harness's disturber, which lasts as long as it does, since one may take long to make."""
    kind = HostDisturber if harness.backend.memory == "host" else GpusDisturber
    return harness.cache.get(Disturber, lambda resources: kind(harness, resources))
