"""A process's side of being watched."""

import ctypes
import faulthandler
import mmap
import os
import pickle
import signal
import socket
import sys
from _thread import allocate_lock
from contextlib import suppress
from typing import Any, NoReturn

from mpharness.spec.errors import UsageError
from mpharness.spec.findings import Finding
from mpharness.spec.records import Record
from mpharness.watch import board
from mpharness.watch.ending import say
from mpharness.watch.link import Address, Link
from mpharness.watch.litter import library_memory, remove
from mpharness.watch.names import Names
from mpharness.watch.post import Circle, Post, Step
from mpharness.watch.procfs import mapped_files

STACK_SIGNAL = signal.SIGRTMIN + 7

_TICK, _PREPARING = board.TICK, int(Step.PREPARING)
_QUEUE_AT, _QUEUE_LENGTH, _QUEUED = board.QUEUE_AT, board.QUEUE_LENGTH, board.QUEUED.size
_write_case = board.CASE.pack_into
_write_queued = board.QUEUED.pack_into


def private_files() -> tuple[int, int]:
    """The memory that a process shares with its own watcher alone, and the file that takes its stacks."""
    memory = os.memfd_create("mpharness-post")
    os.ftruncate(memory, board.PRIVATE)
    return memory, os.memfd_create("mpharness-stack")


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()


def last_words(error: BaseException) -> tuple[str, str, str]:
    """An uncaught exception as a crash's event, cause and detail."""
    import traceback

    name, text = type(error).__name__, str(error).partition("\n")[0][:200]
    return (
        f"raised {name}{f' ({text})' if text else ''}",
        name,
        "".join(traceback.format_exception(error))[-16_000:],
    )


class WatchedPost(Post):
    def __init__(self, channel: socket.socket, memory: int, stacks: int) -> None:
        self._link, self._sending = Link(channel, pickle), allocate_lock()
        self._private = mmap.mmap(memory, board.PRIVATE)
        self._stacks = stacks
        self._slot = board.slot_of(self._private, 0)
        self._words = self._slot.cast("Q")
        self._ticks = self._number = 0
        self._queueing = False
        self.catch_signals()

    def catch_signals(self) -> None:
        """faulthandler writes stacks from within a signal handler, so it needs no GIL."""
        faulthandler.disable()
        faulthandler.enable(self._stacks)
        faulthandler.register(STACK_SIGNAL, self._stacks)

    def tell(self, *message: Any) -> None:
        with self._sending:
            self._link.send(*message)

    def ask(self, *message: Any) -> Any:
        self.tell(*message)
        while (replies := self._link.receive()) == []:
            pass
        if replies is None:
            raise RuntimeError("this process's watcher has gone")
        return replies[0][0]

    def join(self, circle: Circle, ranks_per_process: int) -> None:
        self.catch_signals()  # MPI libraries install handlers of their own.
        place, size = circle.neighbours.index(circle.process), board.board_size(len(circle.neighbours))
        node = f"{circle.job}-{circle.neighbours[0]}"
        names, leader = Names(node), Address(f"mpharness-{node}")
        try:
            if not place:
                shared = names.memory("board", size, create=True)
                leader = self.ask("lead", leader.name, circle.nodes > 1 and not circle.process)
            chief = circle.broadcast(leader)
            slot = board.slot_of(names.memory("board", size, create=False) if place else shared, place)
            slot[:] = self._slot
            self._slot, self._words = slot, slot.cast("Q")
            superiors = [leader] * bool(place) + [chief] * bool(circle.process)
            seat = node, circle.process, circle.processes, circle.neighbours, ranks_per_process
            cut_off = circle.combine("" if self.ask("joined", superiors, *seat) else circle.host, max)
        finally:
            names.unlink()
        for name in library_memory(mapped_files(os.getpid()), only_mpich=True):
            remove("memory", name)
        self.tell("settled", bool(cut_off))
        if cut_off and not circle.process:
            say(f"{cut_off} cannot reach {circle.host} by TCP, so the reports will miss a crash there")
        self.step(Step.STARTING)

    def start_mps(self, circle: Circle, *, wanted: bool) -> None:
        error = ""
        if wanted:
            from mpharness.watch import mps

            folder = mps.folder_for(f"{circle.job}-{circle.neighbours[0]}")
            if circle.process == circle.neighbours[0]:
                error = self.ask("mps", folder)
            os.environ.update(mps.variables(folder))
        if error := circle.combine(error, max):
            raise UsageError(error)

    def describe(self, gpus: list[str]) -> None:
        self.tell("gpus", gpus)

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

    def markers(self) -> tuple[int, int]:
        if not self._queueing:
            # Pages that were first touched later would look like a leak.
            self._private[board.QUEUE_AT :] = bytes(board.PRIVATE - board.QUEUE_AT)
            self._queueing = True
        return ctypes.addressof(ctypes.c_char.from_buffer(self._private, board.MARKERS_AT)), board.MARKERS

    def record(self, record: Record) -> None:
        self.tell("record", record)

    def abandon(self, finding: Finding) -> NoReturn:
        self.give_up("abandoned", finding)

    def give_up(self, *message: Any) -> NoReturn:
        """Wait to be ended. Leaving now would give the peers errors of their own."""
        flush_output()
        try:
            self.ask(*message)
        finally:
            os._exit(3)
