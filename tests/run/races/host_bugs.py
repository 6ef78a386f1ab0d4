"""Twins in shared memory of the example's one-shot AllReduce and of its bugs, so that no GPU is needed."""

import os
import time
from contextlib import contextmanager

import numpy as np
from mpi4py import MPI

from mpharness import Backend, Contract, Unsupported

MOST = 1 << 20
"""A call has at most so many elements."""
WAITING_SECONDS, SPINNING_SECONDS = 20, 20e-6


class Shared:
    """Every rank's flags and buffer, and this rank's count of its calls."""

    def __init__(self, comm, words):
        self.window = MPI.Win.Allocate_shared(4 * (64 + words), 1, comm=comm)
        memories = [self.window.Shared_query(rank)[0] for rank in range(comm.size)]
        self.flags = [memoryview(memory)[:256].cast("B").cast("I") for memory in memories]
        self.buffers = [np.frombuffer(memory, np.uint32, words, 256) for memory in memories]
        np.frombuffer(memories[comm.rank], np.uint32)[:] = 0
        comm.Barrier()
        self.calls = self.count_before = 0


def wait_until(ready, seconds=WAITING_SECONDS):
    """Spin for a moment, and then sleep. To yield would give a busy machine's other work a whole turn."""
    began = time.monotonic()
    while not ready() and (waited := time.monotonic() - began) < seconds:
        if waited > SPINNING_SECONDS:
            time.sleep(1e-6)


def add(call, terms):
    total = call.recv.array
    with np.errstate(all="ignore"):
        total[:] = terms[0].view(total.dtype)
        for term in terms[1:]:
            total += term.view(total.dtype)


class OneShot(Backend):
    """It is correct."""

    contract = Contract(dtypes=("int32", "float32"), features=("graphs",))
    words = 2 * MOST
    recorded = None

    def create(self):
        return [Shared(self.context.world.comm, self.words)]

    def destroy(self, comms):
        comms[0].flags = comms[0].buffers = None
        comms[0].window.Free()

    @contextmanager
    def capture(self, issue, places):
        calls = self.recorded = []
        try:
            issue()
        finally:
            self.recorded = None
        yield lambda: [self.run(call, self.epoch_of_replay(call, epoch)) for call, epoch in calls]

    def epoch_of_replay(self, call, at_capture):
        return self.next_epoch(call)

    def next_epoch(self, call):
        call.comm.calls += 1
        return call.comm.calls

    def allreduce(self, call):
        if call.elements > MOST:
            raise Unsupported("the shared buffer is too small")
        if self.recorded is None:
            self.run(call, self.next_epoch(call))
        else:
            self.recorded.append((call, call.comm.calls + len(self.recorded) + 1))

    def run(self, call, epoch):
        start = self.start(call, epoch)
        parts = [buffer[start : start + call.elements] for buffer in call.comm.buffers]
        parts[call.rank][:] = call.send.array.view(np.uint32)
        self.barrier(call, 0, epoch)
        add(call, parts)
        self.leave(call, epoch)

    def start(self, call, epoch):
        return 0

    def leave(self, call, epoch):
        self.barrier(call, 1, epoch)

    def barrier(self, call, phase, epoch):
        call.comm.flags[call.rank][phase] = epoch
        for flags in call.comm.flags:
            if flags[phase] < epoch:
                wait_until(lambda flags=flags: flags[phase] >= epoch)


class NoExitBarrier(OneShot):
    def leave(self, call, epoch):
        pass


class CrashesOnTheThirdCall(OneShot):
    def leave(self, call, epoch):
        if epoch >= 3:
            os.abort()


class FixedHalves(NoExitBarrier):
    """It is correct: with two halves in turn, no exit barrier is needed."""

    def start(self, call, epoch):
        return epoch % 2 * MOST


class HalvesBySize(NoExitBarrier):
    def start(self, call, epoch):
        return epoch % 2 * call.elements


class FlagFixedAtCapture(OneShot):
    def epoch_of_replay(self, call, at_capture):
        call.comm.calls = max(call.comm.calls, at_capture)
        return at_capture

    def barrier(self, call, phase, epoch):
        """A flag that has passed the epoch already stays as it is."""
        if call.comm.flags[call.rank][phase] < epoch:
            super().barrier(call, phase, epoch)


class ShortCounter(OneShot):
    def barrier(self, call, phase, epoch):
        """When the counter has wrapped to 0, every flag seems to have reached it."""
        if epoch & 0xFFFF:
            super().barrier(call, phase, epoch)


class Lamport(OneShot):
    """It is correct. A value is there when it is not the sentinel, and three buffers take turns."""

    words = 3 * MOST
    SENTINEL = 0x80000000
    contract = Contract(dtypes=("float32",))

    def create(self):
        (shared,) = super().create()
        shared.buffers[self.context.ranks[0]][:] = self.SENTINEL
        self.context.world.barrier()
        return [shared]

    def run(self, call, epoch):
        if not call.elements:
            call.comm.calls -= 1
            return
        shared, start = call.comm, epoch % 3 * MOST
        parts = [buffer[start : start + call.elements] for buffer in shared.buffers]
        own = call.send.array.view(np.uint32)
        parts[call.rank][:] = np.where(own == self.SENTINEL, 0, own)
        terms = [self.gathered(part) for part in parts]
        add(call, [np.where(self.missing(term), 12345, term) for term in terms])
        # Everyone has come to this call, so nobody still reads the buffer of the one before.
        before = (epoch - 1) % 3 * MOST
        shared.buffers[call.rank][before : before + self.to_clear(call)] = self.SENTINEL
        shared.count_before = call.elements

    def gathered(self, part):
        """Take each element as soon as it is there, as a thread of a kernel would."""
        taken = part.copy()

        def take_more():
            np.copyto(taken, part, where=taken == self.SENTINEL)
            return not (taken == self.SENTINEL).any()

        wait_until(take_more)
        return taken

    def missing(self, part):
        return part == self.SENTINEL

    def to_clear(self, call):
        return call.comm.count_before


class ClearsByTheWrongSize(Lamport):
    def to_clear(self, call):
        return call.elements


class SentinelInTheData(Lamport):
    """It takes a negative subnormal for the sentinel -0, as a comparison that flushes does, and gives up."""

    def missing(self, part):
        return (part >= self.SENTINEL) & (part < self.SENTINEL + (1 << 23))


CORRECT = ("OneShot", "FixedHalves", "Lamport")
BUGS = (
    "NoExitBarrier",
    "HalvesBySize",
    "FlagFixedAtCapture",
    "ShortCounter",
    "ClearsByTheWrongSize",
    "SentinelInTheData",
)
