"""A job's POSIX shared memory and message queues. Only their owner may open them."""

import mmap
import secrets

import posix_ipc

from mpharness.watch.litter import Ledger

_MODE = 0o600


def new_job() -> str:
    return secrets.token_hex(8)


class Names:
    """The objects of one job on one node. Its leader creates them, and unlinks them once all have them."""

    def __init__(self, job: str) -> None:
        self._prefix = f"/mpharness-{job}-"
        self._ledger = Ledger()

    def memory(self, role: str, size: int, *, create: bool) -> mmap.mmap:
        """Pages that are never touched take no room."""
        name = self._prefix + role
        if create:
            self._ledger.note("memory", name)
        memory = posix_ipc.SharedMemory(name, posix_ipc.O_CREX if create else 0, _MODE, size if create else 0)
        try:
            return mmap.mmap(memory.fd, size)
        finally:
            memory.close_fd()

    def queue(self, role: str, *, create: bool) -> posix_ipc.MessageQueue:
        """A small one, since all of a user's queues share 800 KiB by default."""
        name = self._prefix + role
        if create:
            self._ledger.note("queue", name)
        return posix_ipc.MessageQueue(name, posix_ipc.O_CREX if create else 0, _MODE, 10, 16)

    def unlink(self) -> None:
        self._ledger.clear()
