"""Noticing that a process has left the program while the others open another session.

Between sessions no watchdog runs, and a process that exits then waits in MPI_Finalize, where it looks just
like one that is slow. So processes that have had a session together keep a ring. Whenever one of them opens a
session or leaves the program, it tells the next in the ring which, and hears the same from the one before it.
If some leave while others open a session, at least one of those others hears of it.

Processes that torch's store joins have nothing that outlasts a session to say that with. They look whether
their node's processes are still alive, if torchrun or an earlier session has made those known, and give the
wait for the others a limit.
"""

import math
import os
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple
from weakref import WeakKeyDictionary

from mpharness.backends.torch.groups import ProcessGroup, default_group, default_store
from mpharness.report.words import duration, listed
from mpharness.spec.findings import Finding
from mpharness.system.absence import exited_torchrun_workers
from mpharness.system.launched import launched
from mpharness.system.procfs import process_stat
from mpharness.watchdog.progress import Progress
from mpharness.world.messenger import Messenger
from mpharness.world.transport import Transport
from mpharness.world.world import World

_LEAST_WAIT_SECONDS = 1800.0
"""This is torch's default timeout. A job with a longer one waits that long for its processes."""
_CHECK_SECONDS = 2.0

_pids: WeakKeyDictionary[ProcessGroup, dict[int, int]] = WeakKeyDictionary()
"""For a default group, it has the pids of this node's processes, by their ranks in the job."""
_launch_pids: dict[int, int] = {}
"""It has the same for the launch, which the sessions that have no group are among."""


class Departure(NamedTuple):
    """The news that a process is leaving the program."""

    process: int
    host: str
    event: str
    """What it did, as in `finalised MPI`."""


class DepartureRing:
    """One process's place in the ring. Every message is received, or MPI would complain at its end."""

    def __init__(self, transport: Transport) -> None:
        self._transport, self._messenger = transport, Messenger(transport)
        self._next = (transport.process + 1) % transport.processes
        self._previous = (transport.process - 1) % transport.processes

    def arrive(self) -> Departure | None:
        """Wait, for as long as it takes, until the previous process arrives too or leaves. Say if it left."""
        self._messenger.send(None, [self._next], 0, wait=False)
        return self.hear_previous(math.inf)

    def announce_departure(self, event: str) -> None:
        """Tell the next process that this one leaves. `hear_previous` must follow."""
        departure = Departure(self._transport.process, socket.gethostname(), event)
        self._messenger.send(departure, [self._next], 0, wait=False)

    def hear_previous(self, deadline: float) -> Departure | None:
        """Return the previous process's departure, or `None` if it opens a session. This may time out."""
        heard: Departure | None = self._messenger.receive(self._previous, 0, deadline)
        return heard

    def close(self) -> None:
        self._transport.close()


def _known_pids(ranks: Sequence[int]) -> dict[int, int]:
    return _pids.setdefault(default_group(), {}) if ranks else _launch_pids


def note_neighbours(ranks: Sequence[int], world: World) -> None:
    """Remember the world's processes on this node. `ranks` gives their ranks in torch's job, if any."""
    if world.has_mpi and not ranks:
        return
    own = ranks[world.process] if ranks else world.process
    namespace = None
    with suppress(OSError):
        namespace = os.stat("/proc/self/ns/pid").st_ino
    for rank, pid, its_namespace in world.on_node((own, os.getpid(), namespace)):
        if namespace and its_namespace == namespace and not process_stat(pid).dead:
            _known_pids(ranks)[rank] = pid


@contextmanager
def awaiting_members(ranks: Sequence[int], progress: Progress) -> Iterator[None]:
    """Surround the wait for these ranks of torch's job, and end this process if one will never come.

    With no ranks, the wait is for all processes of the launch.
    """
    launch, known = launched(), _known_pids(ranks)
    if ranks:
        own, size, among = default_group().rank(), default_group().size(), " with this group"
        seconds = max(_LEAST_WAIT_SECONDS, default_store().timeout.total_seconds())
    elif launch and launch.processes:
        own, size, among, seconds = launch.process, launch.processes, "", _LEAST_WAIT_SECONDS
        ranks = range(size)
    else:
        yield
        return
    pids = {rank: pid for rank, pid in known.items() if rank in ranks}
    ranks_are_launchers = launch and (launch.process, launch.processes) == (own, size)
    deadline, arrived = time.monotonic() + seconds, threading.Event()

    def look_for_absentees() -> None:
        while not arrived.wait(_CHECK_SECONDS):
            gone = {rank for rank, pid in pids.items() if process_stat(pid).dead}
            if ranks_are_launchers:
                gone |= exited_torchrun_workers().intersection(ranks)
            if gone:
                message = f"rank {min(gone)} of the job left the program, while rank {own} waits for it"
                host = socket.gethostname()
                progress.abandon(Finding(kind="crash", message=message, cause="an early exit", host=host))
            if time.monotonic() > deadline:
                message = (
                    f"rank {own} of the job has waited {duration(seconds)} for all of its ranks "
                    f"{listed(ranks)} to call mpharness{among}"
                )
                progress.abandon(Finding(kind="hang", message=message, cause="no progress"))

    thread = threading.Thread(target=look_for_absentees, name="mpharness departures", daemon=True)
    thread.start()
    try:
        yield
    finally:
        arrived.set()
        thread.join()
