"""Keeping MPICH's launcher from ending a job before its reports are written.

Hydra kills every process, uncatchably, when one calls MPI_Abort or closes its PMI socket without having
finalised. So the watcher holds that socket, passes on all but an abort, and finalises for a rank that cannot.
"""

import os
import re
import select
import socket
from contextlib import suppress

from mpharness.watch.litter import Ledger


def pmi_descriptor() -> int | None:
    """`None` under any other launcher."""
    with suppress(KeyError, ValueError, OSError):
        if (
            "MPI_LOCALRANKID" in os.environ
            and os.readlink(f"/proc/self/fd/{os.environ['PMI_FD']}")[:7] == "socket:"
        ):
            return int(os.environ["PMI_FD"])
    return None


def _shared_memory_of(kvs: bytes) -> list[str]:
    """MPICH names its shared memory after the FNV-1a hash of the job's key-value space."""
    digest = 0x811C9DC5
    for byte in kvs:
        digest = (digest ^ byte) * 0x01000193 % (1 << 32)
    return [f"/mpich_{role}_{digest:x}_0" for role in ("shm", "vci")]


class Hydra:
    def __init__(self, descriptor: int, rank: socket.socket | None = None) -> None:
        """With `rank`, the process talks to that socket's other end in place of the launcher."""
        self.launcher = socket.socket(fileno=descriptor)
        self.rank = rank
        self._open = rank is None

    def from_launcher(self, ledger: Ledger) -> bool:
        """Whether the socket is still open. The launcher closes it once the rank has finalised."""
        data = _receive(self.launcher)
        if kvs := re.search(rb"cmd=my_kvsname .*kvsname=(\S+)", data):
            for name in _shared_memory_of(kvs[1]):
                ledger.note("memory", name)
        if self.rank:
            _send(self.rank, data)
        return bool(data)

    def from_rank(self) -> str | None:
        """The error code if it has called MPI_Abort, and `None` once it has closed its end."""
        data = _receive(self.rank) if self.rank else b""
        if abort := re.search(rb"cmd=abort(?:.*?exitcode=(-?\d+))?", data):
            return (abort[1] or b"1").decode()
        self._open = (self._open or b"cmd=init pmi_version=1" in data) and b"cmd=finalize" not in data
        _send(self.launcher, data)
        return "" if data else None

    def leave(self, code: int, *, take_all: bool) -> None:
        """`take_all`: some processes cannot be reached, so the launcher must end them."""
        if take_all:
            _send(self.launcher, f"cmd=abort exitcode={code}\n".encode())
        elif self._open:
            _send(self.launcher, b"cmd=finalize\n")
        else:
            return
        poll = select.poll()
        poll.register(self.launcher, select.POLLIN)
        while poll.poll(500) and (reply := _receive(self.launcher)) and b"finalize_ack" not in reply:
            pass


def _receive(channel: socket.socket) -> bytes:
    try:
        return channel.recv(1 << 16)
    except OSError:
        return b""


def _send(channel: socket.socket, data: bytes) -> None:
    with suppress(OSError):
        channel.sendall(data, socket.MSG_NOSIGNAL)
