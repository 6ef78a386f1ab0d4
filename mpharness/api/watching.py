"""Joining and watching the processes of a program that is not ours, and leaving it as it was found."""

import atexit
import math
import os
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from hashlib import blake2b
from typing import Any, NamedTuple, Protocol

from mpharness.api.departures import DepartureRing, awaiting_members, note_neighbours
from mpharness.api.members import SUBGROUP_SINK, Members, is_whole_job, members_of
from mpharness.backends.torch.groups import default_group, default_store
from mpharness.spec.errors import LibraryError, UsageError
from mpharness.spec.findings import Finding
from mpharness.spec.options import Options
from mpharness.system.absence import announce_leaving
from mpharness.system.launched import launched
from mpharness.system.libmpi import MissingMpi
from mpharness.watchdog.attached import PausableProgress, leave_open_blocks, watched
from mpharness.watchdog.job_exit import say
from mpharness.watchdog.monitored_progress import describe_exception
from mpharness.watchdog.progress import Progress
from mpharness.world import mpi
from mpharness.world.mpi import Communicator, MpiTransport
from mpharness.world.start import launch_transport
from mpharness.world.store import StoreTransport, fresh_prefix
from mpharness.world.transport import Transport
from mpharness.world.world import World

CLOSE = "close"
"""The purpose of a process that closes its session."""
_LEAVING_SECONDS = 1.0
"""How long a process whose exit will end the job waits to hear whether the others leave too."""
_REPORT_SECONDS = 3.0
"""How long a leaving process waits to be ended by the watchdog of one that opens a session."""


class Watch(Protocol):
    """Whatever has a session's hangs and crashes reported: its own watchdog, or that of a pytest run."""

    @property
    def progress(self) -> Progress: ...

    def turn(self) -> AbstractContextManager[None]:
        """Return the context in which each of the session's methods runs."""


class OwnWatch:
    """A session's own watchdog. Between the session's methods, the program may take as long as it likes."""

    def __init__(self, progress: PausableProgress) -> None:
        self.progress, self._depth = progress, 0

    @contextmanager
    def turn(self) -> Iterator[None]:
        self.progress.resume()
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
            if not self._depth:
                self.progress.pause()


class ProgramMpi:
    """The program's MPI, which lasts from its first session to its end, since MPI cannot start twice."""

    def __init__(self) -> None:
        self._pid: int | None = None
        self._started_here = False
        self._rings: list[tuple[Communicator, DepartureRing]] = []
        self._hooked = False

    def communicator(self, comm: Communicator | None) -> Communicator:
        """Return `comm` once it is checked, or for `None` MPI_COMM_WORLD, with MPI started if need be."""
        if self._pid is None:
            self._pid = os.getpid()
            atexit.register(self._at_exit)
        if comm is None:
            self._started_here |= not mpi.mpi_is_running()
            return mpi.start_mpi()
        mpi.require_communicator(comm)
        return comm

    def is_first_of_all(self, members: Members) -> bool:
        """Return whether a session takes all the job's processes, and they have no ring yet."""
        launch = launched()
        if not launch or any(comm.size == launch.processes for comm, _ in self._rings):
            return False
        if members.comm is None:
            return not members.ranks
        return self.communicator(members.comm).size == launch.processes

    def require_everyone(self, comm: Communicator, progress: Progress, ranks_per_process: int) -> None:
        """End the job if a process of an earlier session on these processes has left the program."""
        if comm.size == 1:
            return
        ring = next((ring for members, ring in self._rings if mpi.same_processes(members, comm)), None)
        if ring is None:
            transport = MpiTransport(comm)
            self._rings.append((transport.private_comm, DepartureRing(transport)))
            if not self._hooked:
                self._hooked = True
                mpi.call_before_finalize(lambda: self._leave("finalised MPI", math.inf))
        elif departure := ring.arrive():
            rank, waiting = departure.process * ranks_per_process, comm.rank * ranks_per_process
            message = f"rank {rank} {departure.event}, while rank {waiting} waits for it in another session"
            progress.abandon(
                Finding(kind="crash", message=message, cause="an early exit", rank=rank, host=departure.host)
            )

    def _at_exit(self) -> None:
        if os.getpid() != self._pid or not mpi.mpi_is_running():
            return
        error = _uncaught_exception()
        event = f"{describe_exception(error)} and left the program" if error else "left the program"
        if not self._started_here:
            self._leave(event, math.inf if mpi.mpi4py_will_finalize() else _LEAVING_SECONDS)
        elif error is None:
            self._leave(event, math.inf)
            mpi.stop_mpi()
        # The others may never come to MPI_Finalize. An exit without it makes the launcher end them.
        elif not self._leave(event, _LEAVING_SECONDS):
            say(f"process {mpi.start_mpi().rank} {event}, which ends the job")

    def _leave(self, event: str, seconds: float) -> bool:
        """Tell the other processes, wait this long to hear the same from them, and return whether it did."""
        announce_leaving()
        leave_open_blocks(event)
        rings = [ring for _, ring in self._rings]
        self._rings = []
        for ring in rings:
            ring.announce_departure(event)
        deadline = time.monotonic() + seconds
        with suppress(TimeoutError):
            if all(ring.hear_previous(deadline) for ring in rings):
                for ring in rings:
                    ring.close()
                return True
            time.sleep(_REPORT_SECONDS)
        return False


def _uncaught_exception() -> BaseException | None:
    """Return the exception that ends the program. pytest sets `sys.last_value` too, for one it caught."""
    trace = getattr(sys, "last_traceback", None)
    if trace is not None and trace.tb_frame.f_globals.get("__name__") in ("__main__", "runpy"):
        return sys.last_value
    return None


_program_mpi = ProgramMpi()


class _Ambient(NamedTuple):
    """The watchdog and the world of a pytest run, which sessions inside it share."""

    watch: Watch
    world: World
    start_torch: Callable[[], None]


_ambient: list[_Ambient] = []


@contextmanager
def ambient(watch: Watch, world: World, start_torch: Callable[[], None]) -> Iterator[None]:
    """Put the sessions of this world's processes that are opened within under this watch, as in a test."""
    _ambient.append(_Ambient(watch, world, start_torch))
    try:
        yield
    finally:
        _ambient.pop()


def ambient_torch_starter(members: Members) -> Callable[[], None] | None:
    """Return what initialises torch.distributed for a session of all processes, within a pytest run."""
    return _ambient[-1].start_torch if _ambient and members == Members() else None


def default_members() -> Members:
    """Return all processes. Torch's default group joins them, if there is one and MPI was not prepared."""
    group, launch = default_group(), launched()
    if group is None or (launch is None and group.size() == 1):
        return Members()
    prepared_for_mpi = {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK"} & os.environ.keys()
    if launch and launch.mpi and prepared_for_mpi and _launch_communicator():
        return Members()
    return members_of(None, group)


def _launch_communicator() -> Communicator | None:
    """Return MPI_COMM_WORLD, with MPI started if need be, or `None` if this launch has no MPI."""
    launch = launched()
    if launch and not launch.mpi:
        return None
    try:
        return _program_mpi.communicator(None)
    except MissingMpi:
        return None


def _communicator(members: Members) -> Communicator | None:
    """Return the communicator that joins the members, or `None` if torch's store does."""
    if members.comm is None:
        return None if members.ranks else _launch_communicator()
    comm = _program_mpi.communicator(members.comm)
    if members.group and (comm.rank, comm.size) != (members.group.rank(), members.group.size()):
        raise UsageError("comm and group must have the same processes, in the same order")
    return comm


def _are_all_of(members: Members, world: World) -> bool:
    """Return whether the members are this world's processes. All of them come to the same answer."""
    if members.comm is not None:
        return world.has_mpi and mpi.same_processes(_program_mpi.communicator(members.comm), world.comm)
    return not members.ranks or members.ranks == tuple(range(world.processes))


@contextmanager
def watched_world(
    members: Members, options: Options, sink: str = "", argument: Any = None
) -> Iterator[tuple[World, Watch]]:
    """Yield the world of a session, and its watch. `sink` and `argument` are those of `watched`."""
    if _ambient and _are_all_of(members, _ambient[-1].world):
        watch = _ambient[-1].watch
        with watch.turn():
            world = world_of(members)
        with world:
            yield world, watch
        return

    keep_faulthandler = not sink
    if not sink and not is_whole_job(members.ranks):
        sink, argument = SUBGROUP_SINK, members.ranks
    awaits_all = _program_mpi.is_first_of_all(members)
    with watched(
        options.timeout, sink, argument, keep_faulthandler=keep_faulthandler, awaits_all=awaits_all
    ) as progress:
        progress.pause()  # Other processes may still be in the program's own code.
        if comm := _communicator(members):
            _program_mpi.require_everyone(comm, progress, options.ranks_per_process)
        with nullcontext() if comm else awaiting_members(members.ranks, progress):
            world = world_of(members)
        with world:
            progress.join(world, options.ranks_per_process)
            note_neighbours(members.ranks, world)
            progress.pause()
            yield world, OwnWatch(progress)


def world_of(members: Members) -> World:
    """Return a new world of these processes, starting MPI if need be."""
    return World(_transport(members))


def _transport(members: Members) -> Transport:
    if comm := _communicator(members):
        return MpiTransport(comm)
    if not members.ranks:
        return launch_transport()
    store, processes = default_store(), len(members.ranks)
    # Each set of ranks meets under a name of its own, so that disjoint groups can do so at once.
    name = f"mpharness/{blake2b(repr(members.ranks).encode(), digest_size=8).hexdigest()}"
    prefix = fresh_prefix(store, members.process, processes, name)
    return _GroupTransport(store, members.process, processes, prefix)


class _GroupTransport(StoreTransport):
    """The transport on the program's own store, whose server may be in a process outside the group."""

    def close(self) -> None:
        with suppress(LibraryError):  # That process may have finished first, which spoils no result.
            super().close()


def _checksum(purpose: object) -> int:
    return zlib.crc32(repr(purpose).encode())


def require_same_request(world: World, purpose: object) -> None:
    """Raise a `UsageError` in all processes if they came to do different things."""
    if disagreements := world.disagreements({"purpose": _checksum(purpose)}):
        one, other = sorted(group.lowest for group in disagreements["purpose"])
        for group in disagreements["purpose"]:
            if group.value == _checksum((CLOSE,)):
                staying = other if group.lowest == one else one
                raise UsageError(
                    f"process {group.lowest} left the session, while process {staying} waits for it in one "
                    "of the session's methods. Call the same methods in every process"
                )
        raise UsageError(
            f"processes {one} and {other} asked different things of the session. "
            "Call the same method, with the same arguments, in every process"
        )
