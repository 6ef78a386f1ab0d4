"""A process's side of being watched: it posts to the progress table, and sends its watchdog messages."""

import faulthandler
import mmap
import os
import pickle
import signal
import socket
from _thread import allocate_lock
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

from mpharness.spec.errors import UsageError
from mpharness.spec.findings import Finding
from mpharness.spec.records import Record
from mpharness.system.cleanup import library_memory, remove
from mpharness.system.ipc import IpcNames, anonymous_file
from mpharness.system.masking import masked
from mpharness.system.procfs import mapped_files
from mpharness.system.streams import flush_output
from mpharness.watchdog import messages, table
from mpharness.watchdog.blame import CrashReport
from mpharness.watchdog.connection import Address, Connection
from mpharness.watchdog.job_exit import JobExit, say
from mpharness.watchdog.progress import ControlGroup, Progress, Step

STACK_SIGNAL = signal.SIGRTMIN + 7

# `enter` and `step` run for every case, and these names save them a look-up each.
_TICK, _PREPARING = table.TICK, int(Step.PREPARING)
_QUEUE_AT, _QUEUE_LENGTH, _QUEUED = table.QUEUE_AT, table.QUEUE_LENGTH, table.QUEUED.size
_write_case = table.CASE.pack_into
_write_queued = table.QUEUED.pack_into


class PrivateFiles(NamedTuple):
    """The descriptors of the files that a process shares with its own watchdog alone."""

    memory: int
    """Its layout is in `table.py`."""
    stacks: int
    """The process writes its Python stack here when it crashes or gets `STACK_SIGNAL`."""


def create_private_files() -> PrivateFiles:
    memory = anonymous_file("mpharness-progress")
    os.ftruncate(memory, table.PRIVATE_SIZE)
    return PrivateFiles(memory, anonymous_file("mpharness-stack"))


def describe_exception(error: BaseException) -> str:
    """Return a few words such as `raised OSError (no such file)`."""
    name, text = type(error).__name__, masked(str(error)).partition("\n")[0][:200]
    return f"raised {name} ({text})" if text else f"raised {name}"


def crash_report(error: BaseException) -> CrashReport:
    """Return an uncaught exception as a crash."""
    import traceback

    trace = masked("".join(traceback.format_exception(error)))
    return CrashReport(describe_exception(error), type(error).__name__, trace[-16_000:])


class MonitoredProgress(Progress):
    """The `Progress` of a process that has a watchdog.

    It masks the text that it sends, since only this process knows the secrets in its own environment.
    """

    def __init__(
        self,
        channel: socket.socket,
        files: PrivateFiles,
        *,
        keep_faulthandler: bool = False,
        on_first_call: Callable[[], None] | None = None,
    ) -> None:
        """With `keep_faulthandler`, the stack of a crash goes where the program has chosen."""
        self.keep_faulthandler, self._on_first_call = keep_faulthandler, on_first_call
        self._connection, self._sending = Connection(channel, pickle), allocate_lock()
        self._private = mmap.mmap(files.memory, table.PRIVATE_SIZE)
        self._stacks = files.stacks
        self._slot = table.slot_of(self._private, 0)
        self._words = self._slot.cast("Q")
        self._ticks = self._number = 0
        self._queueing = False
        self.catch_signals()

    def catch_signals(self) -> None:
        """Have faulthandler write the stack on a fatal signal and on request. It needs no GIL for that."""
        if not self.keep_faulthandler:
            faulthandler.disable()
            faulthandler.enable(self._stacks)
        faulthandler.register(STACK_SIGNAL, self._stacks)

    def send(self, message: messages.FromProcess) -> None:
        """Send the watchdog a message, from any thread."""
        with self._sending:
            self._connection.send(message)

    def _ask(self, message: messages.FromProcess) -> Any:
        self.send(message)
        while True:
            replies = self._connection.receive()
            if replies is None:
                raise RuntimeError("this process's watchdog has gone")
            if replies:
                return replies[0]

    def join(self, group: ControlGroup, ranks_per_process: int) -> None:
        self.catch_signals()  # MPI libraries install handlers of their own.
        index, size = group.neighbours.index(group.process), table.table_size(len(group.neighbours))
        node = f"{group.job}-{group.neighbours[0]}"
        names, node_leader = IpcNames(node), Address(f"mpharness-{node}")
        try:
            shared = None
            if index == 0:
                shared = names.memory("table", size, create=True)
                other_nodes = group.nodes > 1 and group.process == 0
                node_leader = self._ask(messages.Listen(node_leader.name, other_nodes))
            root = group.broadcast(node_leader)  # After this, every node has its table.
            slot = table.slot_of(shared or names.memory("table", size, create=False), index)
            slot[:] = self._slot
            self._slot, self._words = slot, slot.cast("Q")

            parents = []
            if index:
                parents.append(node_leader)
            if group.process:
                parents.append(root)
            connected = self._ask(
                messages.Join(
                    node, group.process, group.processes, group.neighbours, ranks_per_process, parents
                )
            )
            unreachable_host = group.combine("" if connected else group.host, max)
        finally:
            names.unlink()
        for name in library_memory(mapped_files(os.getpid()), only_mpich=True):
            remove("memory", name)
        self.send(messages.AllJoined(connected=not unreachable_host))
        if unreachable_host and group.process == 0:
            say(
                f"{unreachable_host} cannot reach {group.host} by TCP, so the reports will miss a crash there"
            )
        self.step(Step.STARTING)

    def start_mps(self, group: ControlGroup, *, wanted: bool) -> None:
        error = ""
        if wanted:
            from mpharness.system import mps

            folder = mps.folder_for(f"{group.job}-{group.neighbours[0]}")
            if group.process == group.neighbours[0]:
                error = self._ask(messages.StartMps(folder))
            os.environ.update(mps.variables(folder))
        if error := group.combine(error, max):
            raise UsageError(error)

    def describe(self, gpus: list[str]) -> None:
        self.send(messages.GpuNames(gpus))

    def enter(self, case: str) -> int:
        self._number = number = self._number + 1
        name = case.encode()
        _write_case(self._slot, 8, number, len(name), name)
        if self._queueing:
            _write_queued(
                self._private, _QUEUE_AT + number % _QUEUE_LENGTH * _QUEUED, number, len(name), name
            )
        self._ticks = ticks = self._ticks + _TICK
        self._words[0] = ticks + _PREPARING
        return number

    def step(self, step: Step) -> None:
        self._ticks = ticks = self._ticks + _TICK
        self._words[0] = ticks + step
        if self._on_first_call and step in (Step.FILLING, Step.CALLING):
            started, self._on_first_call = self._on_first_call, None
            started()

    def markers(self) -> memoryview:
        if not self._queueing:
            # Pages that were first touched later would look like a leak.
            self._private[table.QUEUE_AT :] = bytes(table.PRIVATE_SIZE - table.QUEUE_AT)
            self._queueing = True
        return memoryview(self._private)[table.MARKERS_AT : table.QUEUE_AT]

    def record(self, record: Record) -> None:
        self.send(messages.AddRecord(masked(record)))

    @contextmanager
    def on_stall(self, finding: Finding) -> Iterator[None]:
        self.send(messages.OnStall(masked(finding)))
        try:
            yield
        finally:
            self.send(messages.OnStall(None))

    def abandon(self, finding: Finding) -> NoReturn:
        self.give_up(messages.EndJob(JobExit(finding=masked(finding))))

    def give_up(self, message: messages.EndJob | messages.Raised) -> NoReturn:
        """Send a last message, and wait to be ended. Exiting now would give the peers errors of their own."""
        flush_output()
        try:
            self._ask(message)
        finally:
            os._exit(3)
