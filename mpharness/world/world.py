"""All the processes of a job, and the few things that they do together."""

import os
import socket
import time
import zlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from mpharness.system.ipc import IpcNames, has_message_queues, new_job
from mpharness.system.procfs import read_bytes
from mpharness.world.messenger import Messenger
from mpharness.world.node import NodeExchange, QueueExchange, TransportExchange
from mpharness.world.transport import Transport
from mpharness.world.votes import Disagreement, Subject, Votes, merge_votes

if TYPE_CHECKING:
    from mpharness.world.mpi import Communicator

T = TypeVar("T")

_TAGS = 30_000
"""MPI promises tags up to 32,767."""
_WAKING_SECONDS = 0.0002
"""A node's leader wakes one sleeping process in less time than this."""

_first: Callable[[list[Any]], Any] = itemgetter(0)


def _concatenated(lists: list[list[T]]) -> list[T]:
    return [item for items in lists for item in items]


def _node_identity(host: str) -> tuple[str, int]:
    """Return what is equal in processes that can share memory and queues. Containers on one host may not."""
    marks: list[object] = []
    with suppress(OSError):
        marks.append(read_bytes("/proc/sys/kernel/random/boot_id"))
    with suppress(OSError):
        marks.append(os.stat("/proc/self/ns/ipc").st_ino)
    with suppress(OSError):
        marks.append(os.stat("/dev/shm").st_dev)
    return host, zlib.crc32(repr(marks).encode())


class World:
    """The processes of a job. All of them must call the same methods in the same order.

    Within a node, values travel through shared memory. Only the first process of each node, its leader, uses
    the transport.
    """

    def __init__(self, transport: Transport) -> None:
        self.process, self.processes = transport.process, transport.processes
        self.has_mpi = transport.has_mpi
        """Whether MPI joins the processes. Only then is there a `comm`."""
        self.host = socket.gethostname()
        self._transport, self._messenger = transport, Messenger(transport)

        everyone = range(self.processes)
        self.job = self.broadcast_directly(new_job())
        """A random id that all processes share."""
        own_node = _node_identity(self.host)
        nodes = self._messenger.combine(everyone, [own_node], _concatenated)
        self.hosts = [host for host, _ in nodes]
        """The host name of each process."""
        self.neighbours = tuple(process for process in everyone if nodes[process] == own_node)
        """The processes of this node, this one included."""
        leaders: dict[tuple[str, int], int] = {}
        for process, node in enumerate(nodes):
            leaders.setdefault(node, process)
        self._leaders = list(leaders.values())
        self.nodes = len(leaders)
        self._node = self._open_exchange()

    def _open_exchange(self) -> NodeExchange:
        neighbours, index = self.neighbours, self.neighbours.index(self.process)
        # The leader is in the names, since nodes that are containers may still share /dev/shm.
        names = IpcNames(f"{self.job}-{neighbours[0]}")
        try:
            queues = None
            if index == 0 and has_message_queues():
                queues = QueueExchange(names, index, len(neighbours), self._transport.progress)
            leader_has_queues = self._messenger.combine(neighbours, queues is not None, _first)
            if not leader_has_queues:
                return TransportExchange(self._messenger, self.process, neighbours)
            queues = queues or QueueExchange(names, index, len(neighbours), self._transport.progress)
            queues.meet(None, _first, 0, None)  # After this all have opened them, and the names can go.
            return queues
        finally:
            names.unlink()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._node.close()
        if not failure:  # Or the other processes may never come.
            self._transport.close()

    @property
    def comm(self) -> "Communicator":
        """An mpi4py communicator of all processes. Without MPI, this raises a `UsageError`."""
        return self._transport.comm

    def combine(self, value: T, merge: Callable[[list[T]], T]) -> T:
        """Return all processes' values merged. `merge` is applied in stages, to lists of one or more."""
        return self._combine(value, merge, 0, None)

    def broadcast(self, value: T) -> T:
        """Return process 0's value."""
        return cast(T, self.combine(None if self.process else value, _first))

    def broadcast_directly(self, value: T) -> T:
        """Return process 0's value, sent by the transport alone, as applications share NCCL's unique id."""
        everyone = range(self.processes)
        return cast(T, self._messenger.combine(everyone, None if self.process else value, _first))

    def gather(self, value: T) -> list[T]:
        """Return the values of all processes, in order."""
        numbered = self.combine([(self.process, value)], _concatenated)
        return [value for _, value in sorted(numbered, key=itemgetter(0))]

    def union(self, values: Iterable[T]) -> set[T]:
        """Return the values of all processes together."""
        return self.combine(set(values), lambda sets: set().union(*sets))

    def count(self, things: Iterable[tuple[str, str]]) -> Counter[str]:
        """Return how many things of each kind the job has, given each one's kind and name.

        Processes of one node may name the same thing. Only the counts pass between nodes.
        """
        on_node = set().union(*self.on_node(set(things)))
        counts: Counter[str] = Counter()
        if self.process == self.neighbours[0]:
            counts.update(sorted(kind for kind, _ in on_node))
        return self.combine(counts, lambda counters: sum(counters, Counter()))

    def disagreements(self, facts: Mapping[Subject, Hashable]) -> dict[Subject, Disagreement]:
        """Return the subjects on which the processes differ, each with the odd ones out."""
        votes: Votes[Subject] = Votes()
        for subject, value in facts.items():
            votes.add(subject, value, self.process)
        return self.combine(votes, merge_votes).disagreements()

    def barrier(self, *, timeout: float | None = None, tag: int | None = None) -> bool:
        """Wait for all processes, and return whether they came within `timeout` seconds.

        Only processes that give the same `tag` meet. After a timeout they cannot meet again.
        """
        deadline = None if timeout is None else time.monotonic() + timeout
        try:
            self._combine(None, _first, 0 if tag is None else 1 + tag % _TAGS, deadline)
        except TimeoutError:
            return False
        return True

    def spinning_barrier(self) -> None:
        """Wait for all processes without sleeping. With MPI, they leave within about a microsecond.

        Without it, only those of one node leave so nearly together, at a time that they agree on.
        """
        if self._transport.spinning_barrier():
            return
        if self.nodes > 1:
            self.barrier()
        margin = _WAKING_SECONDS * len(self.neighbours)
        leaving = min(max(self.on_node(time.monotonic())), time.monotonic()) + margin
        while time.monotonic() < leaving:
            pass

    def on_node(self, value: T) -> list[T]:
        """Return the values of this node's processes, in order."""
        return self._node.meet(value, list, 0, None)

    def _combine(self, value: T, merge: Callable[[list[T]], T], tag: int, deadline: float | None) -> T:
        def merge_across_nodes(values: list[T]) -> T:
            if self.nodes == 1:
                return merge(values)
            return self._messenger.combine(self._leaders, merge(values), merge, tag, deadline)

        return self._node.meet(value, merge_across_nodes, tag, deadline)
