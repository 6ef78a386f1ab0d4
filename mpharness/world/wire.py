"""Checksummed messages between processes, on MPI's point-to-point calls alone.

MPI may be the library under test, so none of its collectives carries an expectation or a verdict.
"""

import pickle
import time
import zlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from mpi4py import MPI

from mpharness.spec.errors import LibraryError

T = TypeVar("T")


class Wire:
    def __init__(self, comm: MPI.Intracomm) -> None:
        self._comm = comm.Dup()
        self._process = comm.rank

    def close(self) -> None:
        self._comm.Free()

    def progress(self) -> None:
        """Let MPI deliver what a finished call left in its buffers, which a peer may be waiting for."""
        self._comm.Iprobe()

    def combine(
        self,
        members: Sequence[int],
        value: T,
        merge: Callable[[list[T]], T],
        tag: int = 0,
        deadline: float | None = None,
    ) -> T:
        """Up a binomial tree and down again, so that no process hears from more than log2(n) others."""
        place = members.index(self._process)
        reach = place & -place or len(members)
        steps = (1 << bit for bit in range((reach - 1).bit_length()))
        children = [members[place + step] for step in steps if place + step < len(members)]
        if children:
            value = merge([value, *(self._receive(child, tag, deadline) for child in children)])
        if place:
            self._send(value, [members[place - reach]], tag)
            value = self._receive(members[place - reach], tag, deadline)
        self._send(value, children[::-1], tag)
        return value

    def _send(self, value: object, targets: list[int], tag: int) -> None:
        body = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        message = zlib.crc32(body).to_bytes(4) + body
        for target in targets:
            self._comm.Send(message, target, tag)

    def _receive(self, source: int, tag: int, deadline: float | None) -> Any:
        while deadline is not None and not self._comm.Iprobe(source, tag):
            if time.monotonic() > deadline:
                raise TimeoutError
            time.sleep(0.001)
        status = MPI.Status()
        self._comm.Probe(source, tag, status)
        message = bytearray(status.Get_count())
        self._comm.Recv(message, source, tag)
        body = memoryview(message)[4:]
        if zlib.crc32(body).to_bytes(4) != message[:4]:
            raise LibraryError(
                f"MPI corrupted a message of the harness from process {source} to process {self._process}"
            )
        return pickle.loads(body)
