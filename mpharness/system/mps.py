"""A private MPS daemon, under which processes that share a GPU run at the same time."""

import math
import os
import shutil
import signal
import socket
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from mpharness.system.children import end_command, run_child
from mpharness.system.cleanup import CleanupList
from mpharness.system.procfs import process_stat, send_signal
from mpharness.system.reaper import Reaper, fork_detached

CONTROL = "nvidia-cuda-mps-control"
_START_SECONDS = 20
_QUIT_SECONDS = 5
_LONGEST_FOLDER = 40
"""The daemon's sockets lie in it, and a socket's path has at most 107 bytes."""


def folder_for(job: str) -> str:
    """Return the path of the folder for a job's daemon."""
    parent = os.environ.get("TMPDIR", "")
    usable = os.path.isabs(parent) and len(parent) <= _LONGEST_FOLDER and os.access(parent, os.W_OK)
    return os.path.join(parent if usable else "/tmp", f"mpharness-{job}-mps")


def variables(folder: str) -> dict[str, str]:
    """Return the variables that lead the daemon and its clients to its folder."""
    return {"CUDA_MPS_PIPE_DIRECTORY": folder, "CUDA_MPS_LOG_DIRECTORY": folder}


class Daemon:
    """A running daemon. Its own reaper starts and quits it, since launchers kill whole process groups."""

    def __init__(self, folder: str, client: int) -> None:
        """Start it. It lasts until `stop`, or until both this process and `client` have gone."""
        self._reaper, self._socket = fork_detached(partial(_serve, folder, client))
        self.error = self._socket.recv(4096).decode(errors="replace").strip()
        """Why it did not start, if it did not."""

    def stop(self) -> None:
        """Quit the daemon, and wait until it has gone."""
        with suppress(OSError):
            self._socket.send(b"q", socket.MSG_NOSIGNAL)
        self._socket.close()
        os.waitpid(self._reaper, 0)


def _serve(folder: str, client: int, caller: socket.socket) -> None:
    nowhere = os.open(os.devnull, os.O_RDWR)
    for standard in range(3):
        os.dup2(nowhere, standard)  # A launcher waits until nothing holds the job's output open.
    reaper, cleanup = Reaper(caller, "capture"), CleanupList()
    try:
        cleanup.note("mps", folder)
        caller.sendall(f"{_start(reaper, folder)}\n".encode(), socket.MSG_NOSIGNAL)
        reaper.wait(lambda: reaper.caller_done, math.inf)
        told_to_stop = caller.recv(1)
        while not told_to_stop and not process_stat(client).dead:
            reaper.wait(lambda: False, 0.2)
    finally:
        cleanup.clear()  # This has the daemon quit in good order.
        reaper.end(grace=0)


def _start(reaper: Reaper, folder: str) -> str:
    """Start the daemon, and return why that failed, if it did."""
    # The daemon's view renumbers its clients' GPUs, so it must see them all.
    env = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    if not shutil.which(CONTROL):
        return (
            f"--mps needs {CONTROL}, which comes with the NVIDIA driver. Put it on PATH, or leave --mps out"
        )
    try:
        os.mkdir(folder, 0o700)
        reaper.start([CONTROL, "-d"], env | variables(folder))
    except OSError as error:
        reason = str(error)
    else:
        reaper.wait(lambda: reaper.code is not None, _START_SECONDS)
        if reaper.code == 0:
            return ""
        ended = end_command(reaper, grace=0)
        reason = ended.output.strip()[:1000] or f"it {ended.describe()}"
    return f"the MPS daemon did not start ({reason}). Leave --mps out, and ranks take turns"


def stop_daemon(folder: str) -> None:
    """Ask a daemon to quit, kill it and its servers if they do not, and remove its folder."""
    if os.path.islink(folder) or not os.path.isdir(folder) or os.stat(folder).st_uid != os.geteuid():
        return
    deadline = time.monotonic() + _QUIT_SECONDS
    run_child([CONTROL], stdin=b"quit\n", env=os.environ | variables(folder), timeout=_QUIT_SECONDS)
    while (left := _started_for(folder)) and time.monotonic() < deadline:
        time.sleep(0.01)
    for pid in left:
        send_signal(pid, signal.SIGKILL)
    shutil.rmtree(folder, ignore_errors=True)


def _started_for(folder: str) -> list[int]:
    """Return the pids of the daemon and its servers. A rank sets the variable too late to show here."""
    mark, found = os.fsencode(f"CUDA_MPS_PIPE_DIRECTORY={folder}\0"), []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            is_mps = b"nvidia-cuda-mps" in (process / "cmdline").read_bytes()
            if is_mps and mark in (process / "environ").read_bytes():
                found.append(int(process.name))
    return found
