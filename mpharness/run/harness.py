"""Everything that trials need, set up once: the world, the backend, the ranks' memory and a communicator."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from mpharness.backends.base import Backend, Context
from mpharness.backends.load import backend_named
from mpharness.memory.base import Memory
from mpharness.memory.host import HostMemory
from mpharness.run.consistency import compare_set_ups
from mpharness.run.devices import GpuAssignment, backend_name, choose_devices, starting_on
from mpharness.run.palettes import Palettes
from mpharness.run.ranks import ARENA_SPARE, Communicator, LocalRank, communicator_of
from mpharness.run.replay import ReplayCommand, library_settings
from mpharness.spec.cases import Case, Settings
from mpharness.spec.collectives import COMMON
from mpharness.spec.contract import Contract
from mpharness.spec.errors import UsageError
from mpharness.spec.findings import Finding
from mpharness.spec.options import Options
from mpharness.spec.records import Start
from mpharness.watchdog.progress import Progress, Step
from mpharness.world.world import World

if TYPE_CHECKING:
    from mpharness.run.context import CaseContext

T = TypeVar("T")

_FIRST_ARENA = 2 * ARENA_SPARE


class MainCommunicator:
    """The communicator of all ranks on which most cases run. It is made anew when their settings change."""

    def __init__(self) -> None:
        self._comm: Communicator | None = None
        self._settings: Settings | None = None
        self._displaced: dict[str, str | None] = {}

    def under(
        self, harness: "Harness", settings: Settings, meanwhile: Callable[[], None] | None = None
    ) -> Communicator:
        """Return the communicator, made under these environment variables with earlier ones put back.

        `meanwhile` is called while it is being made, if the backend leaves this thread idle, or else after.
        """
        if self._comm and settings == self._settings:
            return self._comm
        self.close(harness)
        self._set_environment(settings)
        harness.progress.enter(" ".join(map("=".join, settings)))
        harness.backend.tuner.apply(settings)
        deferred = harness.backend.context.deferred_setup
        if meanwhile:
            deferred += [meanwhile, partial(harness.progress.step, Step.CREATING)]
        self._comm, self._settings = harness.create(), settings
        while deferred:
            deferred.pop(0)()
        return self._comm

    def put_settings_back(self, harness: "Harness") -> None:
        """Close a communicator that was made under settings, so that they do not outlast their cases."""
        if self._settings:
            self.close(harness)

    def retire(self) -> None:
        """Have the next case get a new communicator, since this one may hold half a call."""
        self._settings = None

    def close(self, harness: "Harness") -> None:
        """Destroy the communicator, and put the environment back."""
        comm, self._comm = self._comm, None
        try:
            if comm:
                harness.progress.enter("")
                harness.destroy(comm)
        finally:
            self._set_environment(())
            harness.backend.tuner.apply(())

    def _set_environment(self, settings: Settings) -> None:
        for name, value in self._displaced.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        self._displaced = {name: os.environ.get(name) for name, _ in settings}
        os.environ.update(settings)


class CaseExecutor(Protocol):
    """It runs cases that are no standard collective, and tells the run loop what it must know of them."""

    def why_skipped(self, case: Case) -> str | None:
        """Return why this case cannot run, or `None` if it can."""

    def footprint(self, case: Case) -> int:
        """Return about how many bytes a rank needs for a case's buffers."""

    def weight(self, case: Case) -> int:
        """Return roughly how many small cases a single call is worth."""

    def run(self, context: "CaseContext") -> None:
        """Make a case's calls, and queue their checks."""

    def simpler(self, case: Case) -> list[Case]:
        """Return the cases that are simpler than this in one respect, those that gain the most first."""

    def described(self, case: Case) -> list[str]:
        """Return a case's program as numbered lines."""


class ResourceCache:
    """What cases have made that is too slow to make for each. It is released with the harness."""

    def __init__(self) -> None:
        self._made: dict[object, Any] = {}
        self._resources = ExitStack()

    def get(self, key: object, make: Callable[[ExitStack], T]) -> T:
        """Return what is kept under a key. The first time, `make` makes it, and gets a place for clean-up."""
        if key not in self._made:
            self._made[key] = make(self._resources)
        made: T = self._made[key]
        return made

    def close(self) -> None:
        """Release all of it."""
        self._made.clear()
        self._resources.close()


@dataclass(frozen=True, kw_only=True, eq=False)
class Harness:
    """One process's share of a backend under test. All processes use theirs alike, in the same order.

    For other options, another contract or a wrapped backend, make a copy with `dataclasses.replace`. Copies
    share their memory and their main communicator.
    """

    world: World
    progress: Progress
    options: Options
    backend: Backend
    contract: Contract
    size: int
    """The number of ranks in all."""
    devices: GpuAssignment
    local_ranks: Sequence[LocalRank]
    palettes: Palettes
    notes: Sequence[Finding]
    """They say how the processes' set-ups differ."""
    replay: ReplayCommand
    main: MainCommunicator = field(default_factory=MainCommunicator)
    cache: ResourceCache = field(default_factory=ResourceCache)
    executor: CaseExecutor | None = None
    """If it is set, all cases are its own, and the backend only gives them a communicator."""

    def create(self, name: str = "") -> Communicator:
        """Make another communicator of all ranks."""
        self.progress.step(Step.CREATING)
        return communicator_of(name, range(self.size), self.local_ranks, self.backend.create())

    def destroy(self, comm: Communicator) -> None:
        """Destroy a communicator, once all that is queued has finished."""
        while comm.derived:
            self.destroy(comm.derived.popitem()[1])
        self.drain()
        self.progress.step(Step.DESTROYING)
        if comm.members:
            self.backend.destroy(comm.handles)

    def drain(self) -> None:
        """Wait for every rank of this process to finish what is queued."""
        self.progress.step(Step.DRAINING)
        for local in self.local_ranks:
            local.memory.wait(self.backend.poll)

    def barrier(self) -> None:
        """Wait for all processes, without the library under test."""
        self.progress.step(Step.MEETING)
        self.world.barrier()

    def host_of(self, rank: int) -> str:
        """Return the name of the host that a rank runs on."""
        return self.world.hosts[rank // len(self.local_ranks)]

    def command(self, seed: int) -> str:
        """Return the command that, with ` --case ID` after it, replays a case."""
        return self.replay.for_run(self.options, seed)

    def start(self, job: str, planned: int, remarks: Sequence[str] = ()) -> Start:
        """Return the record with which a job's journal begins."""
        lines = [*self.devices.remarks, *self.backend.remarks, *remarks]
        if settings := self.replay.settings:
            lines.append(f"with {' '.join(f'{name}={value}' for name, value in settings.items())}")
        return Start(
            job=job,
            backend=self.backend.describe(),
            processes=self.world.processes,
            ranks=self.size,
            nodes=self.world.nodes,
            seed=self.options.seed,
            strict=self.options.strict,
            planned=planned,
            hardware=self.devices.hardware or "host memory",
            remarks=tuple(lines),
            command=self.command(self.options.seed),
        )

    def close(self) -> None:
        """Release the communicator, the backend and the memory. All processes call this together."""
        try:
            self.main.close(self)
            self.backend.close()
        finally:
            self.cache.close()
            for local in self.local_ranks:
                local.memory.close()


def make_harness(
    world: World,
    progress: Progress,
    options: Options,
    kind: type[Backend] | None = None,
    *,
    devices: GpuAssignment | None = None,
    environment: Mapping[str, str] = os.environ,
    one_run: bool = False,
) -> Harness:
    """Load the backend that the options name, or `kind`. The first case makes the communicator.

    `environment` is the user's, from before mpharness or a library added to it. With `one_run`, no cases
    but those that the options select will run.
    """
    name = "" if kind else backend_name(world, options)
    settings = library_settings(name.lower(), options, environment)
    kind = kind or backend_named(name)
    if devices is None:
        devices = choose_devices(world, progress, options) if kind.memory == "gpu" else GpuAssignment()
    progress.describe(list(devices.labels))

    with starting_on(devices, world.host):
        backend = kind(
            replace(_context(world, options, devices), selection=options.selection if one_run else None)
        )
        contract = contract_of(backend)
        if options.ranks_per_process > 1 and "several-ranks" not in contract.features:
            raise UsageError(f"{backend.describe().name} has one rank in each process. Leave out -g")
        notes = compare_set_ups(
            world, backend.describe(), options.ranks_per_process, gpus=bool(devices.numbers)
        )

        local_ranks = [
            _local_rank(backend, progress, devices, slot, rank)
            for slot, rank in enumerate(backend.context.ranks)
        ]
    backend.context.deferred_setup.extend(local.memory.prepare for local in local_ranks)
    return Harness(
        world=world,
        progress=progress,
        options=options,
        backend=backend,
        contract=contract,
        size=backend.context.size,
        devices=devices,
        local_ranks=local_ranks,
        palettes=make_palettes(world, progress, contract, options.data_file),
        notes=notes,
        replay=ReplayCommand(world.processes, settings),
    )


def contract_of(backend: Backend) -> Contract:
    """Return the backend's contract, with its collectives and the feature `gpu` filled in."""
    implemented = [name for name in COMMON if hasattr(backend, name)]
    contract = backend.contract
    features = [*contract.features, "gpu"] if backend.memory == "gpu" else contract.features
    return replace(contract, collectives=contract.collectives or implemented, features=features)


def make_palettes(world: World, progress: Progress, contract: Contract, data_file: str | None) -> Palettes:
    """Return empty palettes, which tell the watchdog of their progress through a large file."""
    arithmetic = contract.arithmetic._replace(accumulate=contract.accumulate)
    return Palettes(world, arithmetic, data_file, partial(progress.step, Step.PREPARING))


def _context(world: World, options: Options, devices: GpuAssignment) -> Context:
    each, selection = options.ranks_per_process, options.selection
    return Context(
        world=world,
        ranks=range(world.process * each, (world.process + 1) * each),
        size=world.processes * each,
        devices=devices.numbers,
        ranks_per_gpu=devices.ranks_per_gpu,
        library=options.library,
        tracing="algorithms" in selection.suites
        or any(case.scenario == "traced" for case in selection.cases),
    )


def _local_rank(
    backend: Backend, progress: Progress, devices: GpuAssignment, slot: int, rank: int
) -> LocalRank:
    memory: Memory
    if backend.memory == "host":
        memory = HostMemory(partial(progress.step, Step.FILLING), partial(progress.step, Step.CHECKING))
        return LocalRank(rank, memory, memory.allocate(_FIRST_ARENA))

    from mpharness.memory.gpu import GpuMemory

    memory = GpuMemory(devices.numbers[slot], progress.markers(), slot)
    return LocalRank(rank, memory, memory.allocate(_FIRST_ARENA), memory.device, devices.labels[slot])
