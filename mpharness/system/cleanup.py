"""Removing what a job names in the system, even if the job is killed before it can.

A name goes into a clean-up list before it is created. The list is a small file in /dev/shm, which is locked
for as long as its process lives. The lock shows that in every PID namespace, where a pid would not. The list
also names message queues, which nothing else lists unless /dev/mqueue is mounted.
"""

import fcntl
import json
import os
import re
import signal
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

from mpharness.system.procfs import process_stat

_FOLDER = "/dev/shm"
_LIST_NAME = re.compile(r"mpharness-[0-9a-f]{16}\.cleanup")
_MPICH = "mpich_shm_|mpich_vci_"
_OPEN_MPI = r"sm_segment\.|vader_segment\."
_LIBRARIES = f"{_MPICH}|mpich_shar_tmp|{_OPEN_MPI}|ucx_shm_posix_|nccl-"

NameKind = Literal["memory", "queue", "file", "mps"]


def remove(kind: NameKind, name: str) -> None:
    """Remove shared memory, a queue, a file, or an MPS daemon with its folder, if it still exists."""
    if kind == "mps":
        from mpharness.system.mps import stop_daemon

        stop_daemon(name)
    elif kind == "queue":
        with suppress(ImportError):  # The doctor sweeps too, even where this package is broken.
            import posix_ipc

            with suppress(posix_ipc.Error, OSError):
                posix_ipc.unlink_message_queue(name)
    elif kind in ("memory", "file"):
        with suppress(OSError):
            os.unlink(f"{_FOLDER}/{os.path.basename(name)}" if kind == "memory" else name)


def library_memory(paths: Iterable[str], *, only_mpich: bool = False) -> list[str]:
    """Return the names of the shared memory that MPI, UCX and NCCL made, among a process's files."""
    pattern = re.compile(f"{_FOLDER}(/(?:{_MPICH if only_mpich else _LIBRARIES})[^/]*)")
    return [match[1] for match in map(pattern.fullmatch, paths) if match]


def openmp_memory(pid: int) -> str:
    """Return the name that LLVM's and Intel's OpenMP keep for a process, unless it exits in good order."""
    return f"/__KMP_REGISTERED_LIB_{pid}_{os.getuid()}"


class CleanupList:
    """Names that `clear` removes, or the next `sweep` if this process is killed first."""

    def __init__(self) -> None:
        self._entries: list[tuple[NameKind, str]] = []
        self._path = ""
        self._descriptor = -1

    def note(self, kind: NameKind, name: str) -> None:
        """Add a name, before the thing is created."""
        self._entries.append((kind, name))
        # A full /dev/shm is for whoever needs room there to report.
        with suppress(OSError):
            while self._descriptor < 0:
                self._path = f"{_FOLDER}/mpharness-{os.urandom(8).hex()}.cleanup"
                self._descriptor = os.open(self._path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600)
                fcntl.flock(self._descriptor, fcntl.LOCK_EX)
                if not os.fstat(self._descriptor).st_nlink:  # A sweep came between the two.
                    os.close(self._descriptor)
                    self._descriptor = -1
            os.write(self._descriptor, f"{json.dumps([kind, name])}\n".encode())

    def clear(self) -> None:
        """Remove all that the list names, and then its file."""
        while self._entries:
            remove(*self._entries.pop())
        if self._descriptor >= 0:
            with suppress(FileNotFoundError):
                os.unlink(self._path)
            os.close(self._descriptor)
            self._descriptor = -1


def remove_launchers_files() -> None:
    """Remove the folder that Open MPI's mpirun has left if it was killed. It is named after mpirun's pid."""
    folder = os.environ.get("PMIX_SERVER_TMPDIR", "")
    named = re.fullmatch(r"(?:ompi|pid)\.(\d+)", os.path.basename(folder))
    if named and process_stat(int(named[1])).dead:
        import shutil

        shutil.rmtree(folder, ignore_errors=True)
        parent = os.path.dirname(folder)
        if os.path.basename(parent).startswith("ompi."):
            with suppress(OSError):  # Before version 5, all of a user's jobs share it.
                os.rmdir(parent)


def remove_unused_segments(since: float) -> None:
    """Remove the shared memory that Open MPI made for this user since a time, and that no process has.

    A process that fails inside MPI_Init leaves its segment, and is gone before its files can be listed. One
    that lives keeps its segment mapped.
    """
    with suppress(OSError):
        for name in os.listdir(_FOLDER):
            if re.match(_OPEN_MPI, name):
                with suppress(OSError):
                    _remove_if_unused(f"{_FOLDER}/{name}", since)


def _remove_if_unused(path: str, since: float) -> None:
    status = os.lstat(path)
    if status.st_uid != os.geteuid() or status.st_ctime < since or not status.st_size:
        return
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # Or whoever opens it now would end us with SIGIO.
        # This raises while any process has the file open or mapped, in whichever PID namespace.
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        os.unlink(path)


def sweep() -> None:
    """Remove what the clean-up lists of this user's dead processes name."""
    with suppress(OSError):
        for name in filter(_LIST_NAME.fullmatch, os.listdir(_FOLDER)):
            with suppress(OSError, ValueError, TypeError):
                _clear_if_abandoned(f"{_FOLDER}/{name}")


def _clear_if_abandoned(path: str) -> None:
    if os.lstat(path).st_uid != os.geteuid():
        return
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # This raises while its process lives.
        for line in file:
            if line.endswith(b"\n"):
                remove(*json.loads(line))
        os.unlink(path)
