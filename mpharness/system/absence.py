"""Noticing, without MPI, that a process on this node left its program before the job's first session.

A process that has started MPI waits in MPI_Finalize when it leaves, and so looks like one that is slow. It
therefore holds an abstract socket, whose name is all there is to it and ends with the process. One that has
not started MPI really exits, and is missing among its launcher's children. Hydra then lets the others wait
for it, and so do Open MPI and torchrun if it exits with 0.
"""

import os
import re
import socket
import struct
import sys
from contextlib import suppress

from mpharness.system.launched import TORCHRUN, launched
from mpharness.system.procfs import ancestors, process_stat, read_bytes

_RANK_VARIABLES = (b"PMI_RANK=", b"PMIX_RANK=")
_LOCAL_SIZES = {
    "MPI_LOCALNRANKS": ("pmi_proxy",),
    "OMPI_COMM_WORLD_LOCAL_SIZE": ("prte", "orte", "mpirun", "mpiexec"),
}
"""Each variable counts a node's processes, which are children of a launcher with one of these in its name."""
_TORCHRUN_COMMAND = re.compile(rb"torchrun|torch\.distributed\.(run|launch)")
_CREDENTIALS = struct.Struct("iII")
"""The pid, user and group of a socket's peer."""


def _launcher_of(pid: int) -> int | None:
    """Return the process that started this node's ranks, which is the nearest ancestor that has no rank."""
    for ancestor in ancestors(pid):
        try:
            variables = read_bytes(f"/proc/{ancestor}/environ").split(b"\0")
        except OSError:  # It is another user's, as Slurm's is.
            return ancestor
        if not any(variable.startswith(_RANK_VARIABLES) for variable in variables):
            return ancestor
    return None


def _socket_prefix(launcher: int) -> str:
    """Return what the names of one job's sockets begin with. Containers may share names but not pids."""
    return f"\0mpharness-left-{os.stat('/proc/self/ns/pid').st_ino}-{launcher}-"


def announce_leaving() -> None:
    """Show from now on that this process has left its program, if it is one of several and MPI is running."""
    mpi, launch = sys.modules.get("mpi4py.MPI"), launched()
    if not (mpi and launch and launch.mpi and mpi.Is_initialized() and not mpi.Is_finalized()):
        return
    if mpi.COMM_WORLD.size > 1 and (launcher := _launcher_of(os.getpid())):
        with suppress(OSError), socket.socket(socket.AF_UNIX) as sign:
            sign.bind(f"{_socket_prefix(launcher)}{launch.process}")
            sign.listen()
            sign.detach()  # It must outlast the interpreter, since mpi4py finalises MPI after that.


def absent_process(pid: int) -> str | None:
    """Return words for a process of the same job and node as this one that has left, or `None`."""
    launcher, launch = _launcher_of(pid), launched()
    if not (launcher and launch and launch.mpi):
        return None
    with suppress(OSError):
        prefix = _socket_prefix(launcher)
        for process in range(launch.processes or 0):
            if _is_held_by_this_user(f"{prefix}{process}"):
                return f"process {process}"
    for variable, names in _LOCAL_SIZES.items():
        started = os.environ.get(variable, "")
        if started.isdecimal() and any(name in process_stat(launcher).name for name in names):
            children = _live_children(launcher)
            if len(children) < int(started):
                alive = _ranks_of(children, b"PMIX?_RANK") if int(started) == launch.processes else None
                return (
                    "another process" if alive is None else f"process {min(set(range(int(started))) - alive)}"
                )
    return None


def _ranks_of(pids: list[int], variable: bytes) -> set[int] | None:
    """Return the ranks that these processes were started with, or `None` unless each of them shows one.

    A process that sets its title may have overwritten its variables.
    """
    try:
        environments = [read_bytes(f"/proc/{pid}/environ") for pid in pids]
    except OSError:
        return None
    found = [re.search(rb"(?:^|\0)%s=(\d+)" % variable, environment) for environment in environments]
    ranks = {int(each[1]) for each in found if each}
    return ranks if len(ranks) == len(pids) else None


def _live_children(parent: int) -> list[int]:
    pids = map(int, filter(str.isdigit, os.listdir("/proc")))
    return [pid for pid in pids if (stat := process_stat(pid)).parent == parent and not stat.dead]


def exited_torchrun_workers() -> set[int]:
    """Return the ranks of this node's torchrun workers that have exited. In doubt, it returns none."""
    launch, on_node = launched(), os.environ.get("LOCAL_WORLD_SIZE", "")
    if not (launch and launch.launcher == TORCHRUN and launch.local is not None and on_node.isdecimal()):
        return set()
    first, agent = launch.process - launch.local, os.getppid()
    with suppress(OSError):
        parent_is_worker = b"TORCHELASTIC_RUN_ID=" in read_bytes(f"/proc/{agent}/environ")
        if not parent_is_worker and _TORCHRUN_COMMAND.search(read_bytes(f"/proc/{agent}/cmdline")):
            alive = _ranks_of(_live_children(agent), b"RANK")
            if alive is not None:
                return set(range(first, first + int(on_node))) - alive
    return set()


def _is_held_by_this_user(name: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if probe.connect_ex(name):
            return False
        peer = probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        return bool(_CREDENTIALS.unpack(peer)[1] == os.getuid())
