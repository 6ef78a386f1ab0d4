"""Small libraries for the tests of the run loop."""

import ctypes
import os
import threading
import time
from contextlib import contextmanager

from mpi4py import MPI

from mpharness import Backend, Contract, LibraryError, Unsupported
from mpharness.backends.mpi import MpiBackend
from mpharness.memory.host import HostMemory


class Correct(Backend):
    contract = Contract(dtypes=("int32", "float32"))
    calls = 0

    def create(self):
        return [self.context.world.comm.Dup()]

    def destroy(self, comms):
        comms[0].Free()

    def allreduce(self, call):
        self.calls += 1
        call.comm.Allreduce(MPI.IN_PLACE if call.inplace else call.send.array, call.recv.array)


class Idle(Correct):
    def allreduce(self, call):
        pass


class WritesFarAway(Correct):
    """On rank 1 it flips a byte `DISTANCE` from its output: at one count, or only in call `ONLY_CALL`."""

    def allreduce(self, call):
        super().allreduce(call)
        only = os.environ.get("ONLY_CALL")
        if call.rank == 1 and (self.calls == int(only) if only else call.elements == 9):
            ctypes.c_uint8.from_address(call.recv.address + int(os.environ["DISTANCE"])).value ^= 0xFF


class WearsOut(Correct):
    def allreduce(self, call):
        super().allreduce(call)
        if self.calls > 30:
            call.recv.raw[3] ^= 0x40


class DeclinesLate(Correct):
    """Rank 1 is still in the case before when rank 0 declines."""

    def allreduce(self, call):
        if call.dtype.name == "float32":
            raise Unsupported("no floats here")
        super().allreduce(call)
        time.sleep(2.2 * call.rank)


class DeclinesAlone(Correct):
    def allreduce(self, call):
        if call.rank == 1:
            raise Unsupported("not on this rank")
        super().allreduce(call)


class FailsWhileHolding(MpiBackend):
    """Every AllReduce fails. It says at the end how much of what it gave out was never given back."""

    held = 0

    def allreduce(self, call):
        raise LibraryError("planted")

    def create(self):
        self.held += 1
        return super().create()

    def destroy(self, comms):
        self.held -= 1
        super().destroy(comms)

    @contextmanager
    def register(self, *arguments):
        self.held += 1
        with super().register(*arguments) as regions:
            yield regions
        self.held -= 1

    def close(self):
        print(f"closed while holding {self.held}", flush=True)


class CountsPatterns(MpiBackend):
    """It starts as NCCL does, and says at the end how the patterns that it used came to be preloaded."""

    def __init__(self, context):
        super().__init__(context)
        self.preloaded, self.used, self.offered = set(), set(), threading.Event()
        HostMemory.preload = self.preload
        for name in ("fill", "check"):
            setattr(HostMemory, name, self.noting(getattr(HostMemory, name)))

    def preload(self, patterns):
        self.preloaded.update(patterns)
        self.offered.set()

    def noting(self, method):
        def noted(memory, spans, mark=0):
            self.used.update(span.pattern for span in spans if span.role not in ("before", "after", "unused"))
            method(memory, spans, mark)

        return noted

    def create(self):
        self.context.while_blocked(lambda: self.offered.wait(5))
        self.in_time = set(self.preloaded)
        return super().create()

    def close(self):
        used, early = self.used, self.in_time
        print(
            f"{len(used & early)} in time, {len(used - early)} late, {len(early - used)} unused", flush=True
        )
