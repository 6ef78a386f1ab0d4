"""What a backend is: the one place that touches the library under test."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from inspect import getfile
from threading import Thread
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from mpharness.memory.base import Region
from mpharness.memory.layout import Buffer
from mpharness.spec.cases import Case, Settings
from mpharness.spec.collectives import Shape
from mpharness.spec.contract import Contract
from mpharness.spec.dtypes import DType
from mpharness.spec.layouts import Arrangements
from mpharness.spec.options import Selection
from mpharness.spec.records import Library
from mpharness.spec.topologies import Topology

if TYPE_CHECKING:
    from mpharness.world.world import World


@dataclass(frozen=True, kw_only=True)
class Context:
    """What a backend is told of the job that it runs in."""

    world: "World"
    """`world.comm` is an mpi4py communicator of all processes. `world.broadcast` shares a value."""
    ranks: range
    """These are the ranks that this process owns. Process p owns the p-th run of them."""
    size: int
    """This is the number of ranks in all."""
    devices: tuple[int, ...] = ()
    """On GPUs, it gives the device of each rank in `ranks`."""
    ranks_per_gpu: int = 1
    """No GPU of the job is shared by more ranks than this."""
    library: str | None = None
    """It is the path that `--library` gave."""
    deferred_setup: list[Callable[[], None]] = field(default_factory=list)
    """This is the harness's own set-up, which `while_blocked` gets done."""
    selection: Selection | None = None
    """It is what the run selects, where that is known from the start. In a session it is `None`."""
    tracing: bool = False
    """Some case will call `Backend.trace`."""

    def while_blocked(self, action: Callable[[], None]) -> None:
        """Run a slow step of `create` that needs neither MPI nor the GIL, in all processes or in none.

        It may run in another thread, while this one prepares the cases.
        """
        if not self.deferred_setup:
            action()
            return
        failures: list[Exception] = []

        def attempt() -> None:
            try:
                action()
            except Exception as error:
                failures.append(error)

        thread = Thread(target=attempt, name="create the communicator", daemon=True)
        thread.start()
        while self.deferred_setup:
            self.deferred_setup.pop(0)()
        thread.join()
        if failures:
            raise failures[0]


class Call(NamedTuple):
    """One rank's part in one collective."""

    collective: str
    comm: Any
    """It is what `Backend.create` returned for this rank."""
    rank: int
    size: int
    send: Buffer
    recv: Buffer
    """In place, the two overlap as NCCL defines it."""
    elements: int
    """It is the count as NCCL takes it: for one rank, where a buffer holds a block for each."""
    dtype: DType
    op: str | None
    """It is a name in `spec.ops.OPS`, or `None` where data is only moved."""
    root: int
    inplace: bool
    shape: Shape
    """Its segments give the uneven parts of a ragged collective. An input's block is the rank it goes to."""
    device: int = -1
    stream: int = 0
    """The call must be queued on this CUDA stream."""
    scalar: bytes = b""
    """It holds this rank's PreMulSum factor, as one element."""
    scalar_address: int = 0
    """If not 0, the library must read the factor from this GPU address when the call runs."""
    variant: str = ""
    """It names one of the contract's features, which asks for another way to make the same call."""
    arrangements: Arrangements | None = None
    """If the case has a layout, they say where in `send` and `recv` the segments of `shape` lie."""
    topology: str = ""
    """If the case names one, `comm` came from `Backend.create_topology`."""


class Identity(NamedTuple):
    """What the library says of one handle of a communicator."""

    rank: int
    size: int
    device: int = -1


class Place(NamedTuple):
    """Where one rank's calls are queued. On the host these are -1 and 0."""

    device: int
    stream: int


class Tuner:
    """It makes a library obey the settings of cases. This one leaves that to the environment."""

    def apply(self, settings: Settings) -> None:
        """Put these settings in force before a communicator is made. Raise UsageError if they cannot be."""

    def start_up(self, settings: Settings) -> Settings:
        """Return the variables with which processes must start for these settings, if not any will do."""
        return ()

    def why_skipped(self, case: Case) -> str | None:
        """Return why the library would not obey the case's settings in this case, or `None` if it would."""
        return None

    def declined(self) -> str:
        """Return a reason if the forced algorithm has given way to another since this was last asked."""
        return ""


class Backend:
    """Subclass this, and add a method for each collective that the library has, named as in `--collective`.

    Such a method takes a `Call`. On the host, the result must be there when it returns, or inside `group()`
    when that ends. On a GPU it must be ordered on `call.stream`. A method raises `LibraryError` for an error
    of the library, and `Unsupported` for a call that the library clearly declines on every rank.

    The methods from `identify` on are optional. Each is used only if the contract has the feature that it
    names. All processes call them together, with a handle for each rank that they own.
    """

    memory: ClassVar[Literal["host", "gpu"]] = "host"
    contract = Contract()
    """With the feature `several-ranks`, a process may own several, whose calls then come in one group.

    docs/reference/suites.md lists the other features.
    """
    tuner = Tuner()

    def __init__(self, context: Context) -> None:
        """Raises UsageError if the library cannot work here."""
        self.context = context
        self.remarks: list[str] = []
        """These lines go into the header of the report."""

    def describe(self) -> Library:
        """Return the name, the version and the file of the library, for the reports."""
        kind = type(self)
        return Library(f"{kind.__module__}:{kind.__qualname__}", "", getfile(kind))

    def create(self) -> Sequence[Any]:
        """Make a communicator of all ranks, in all processes, and return a handle for each local rank."""
        return [None] * len(self.context.ranks)

    def destroy(self, comms: Sequence[Any]) -> None:
        """Release what `create`, `create_by`, `split` or `shrink` returned: one communicator's handles."""

    def group(self) -> AbstractContextManager[object]:
        """Return a context whose calls may finish in any order, by its end. Groups may nest."""
        return nullcontext()

    def bind(self, calls: Sequence[Call]) -> Callable[[], None]:
        """Return a function that makes these calls back to back. Timed calls and races come from here."""
        ready = [(getattr(self, call.collective), call) for call in calls]

        def make() -> None:
            for method, call in ready:
                method(call)

        return make

    def poll(self) -> None:
        """Raise LibraryError if the library has failed in the background."""

    def close(self) -> None:
        """Release the library, after the last communicator is destroyed."""

    def identify(self, comm: Any) -> Identity:
        """Return what the library says of one handle, asking no other rank. The feature is `identity`."""
        raise NotImplementedError

    def create_by(self, way: str) -> Sequence[Any]:
        """Do as `create` does, in the way of the feature `nonblocking` or `commid`.

        By `initall`, the communicator holds only this process's ranks, numbered from 0.
        """
        raise NotImplementedError

    def split(self, comms: Sequence[Any], colors: Sequence[int | None], keys: Sequence[int]) -> Sequence[Any]:
        """Make a communicator for each color, in the order of the ranks' keys. The feature is `split`.

        A rank whose color is `None` joins none, and its handle is `None`.
        """
        raise NotImplementedError

    def shrink(self, comms: Sequence[Any], excluded: Sequence[int]) -> Sequence[Any]:
        """Make a communicator without the `excluded` ranks, which get `None`. The feature is `shrink`."""
        raise NotImplementedError

    def create_topology(self, comms: Sequence[Any], topology: Topology) -> Sequence[Any]:
        """Make a communicator of the same ranks, in the same order, with one of the contract's topologies."""
        raise NotImplementedError

    def capture(
        self, issue: Callable[[], None], places: Sequence[Place]
    ) -> AbstractContextManager[Callable[[], None]]:
        """Record the calls that `issue` makes, without running them. The feature is `graphs`.

        It gives a function that runs them all once more, as a group would. They have finished by the exit.
        On a GPU, with one rank in each process, the default captures the rank's stream in a CUDA graph.
        """
        if self.memory != "gpu":
            raise NotImplementedError
        from mpharness.backends.cuda_graphs import captured

        return captured(issue, places)

    def register(
        self, comms: Sequence[Any], size: int, kind: str
    ) -> AbstractContextManager[Sequence[Region]]:
        """Give the library's own memory for each handle. `kind` is the feature: `registered` or `window`.

        Each region has `size` bytes and is aligned to 256. The calls that use it have finished by the exit.
        """
        raise NotImplementedError

    def changed_gaps(self) -> int:
        """Return how many elements between and around a tensor's own have changed since it was last asked.

        It serves the features `strided` and `transposed`, and is asked once the calls have finished.
        """
        return 0

    def trace(self) -> Collection[str]:
        """Return the algorithms that have run here since it was last asked. The feature is `traces`."""
        raise NotImplementedError
