"""Backends on `mailboxes.c`, whose calls take a microsecond and whose protocol is not the example's."""

import ctypes
import tempfile
from pathlib import Path
from types import SimpleNamespace

from mpi4py import MPI

from mpharness import Backend, Contract
from tests.jobs import compile_c


class Mailboxes(Backend):
    """It is correct."""

    contract = Contract(dtypes=("int32", "float32"), most_bytes=1 << 20)
    macros = ()

    def __init__(self, context):
        super().__init__(context)
        with tempfile.TemporaryDirectory() as folder:
            flags = (f"-D{macro}" for macro in self.macros)
            self.library = ctypes.CDLL(compile_c(Path(__file__).with_suffix(".c"), folder, *flags))
        pointer, integer = ctypes.c_void_p, ctypes.c_long
        self.library.allreduce.argtypes = pointer, *[integer] * 3, pointer, pointer, integer, integer

    def create(self):
        comm = self.context.world.comm
        size = 0 if comm.rank else self.library.bytes_for(comm.size)
        window = MPI.Win.Allocate_shared(size, 1, comm=comm)
        memory = window.Shared_query(0)[0]
        ctypes.memset(memory.address, 0, size)
        comm.Barrier()
        return [SimpleNamespace(window=window, address=memory.address, calls=0)]

    def destroy(self, comms):
        comms[0].window.Free()

    def allreduce(self, call):
        comm = call.comm
        comm.calls += 1
        buffers = call.send.address, call.recv.address, call.elements
        self.library.allreduce(
            comm.address, comm.calls, call.rank, call.size, *buffers, call.dtype.kind == "float"
        )


class WrappingCounter(Mailboxes):
    """It is correct."""

    macros = ("NUMBER=uint16_t",)


class ShortCounter(Mailboxes):
    macros = "NUMBER=uint16_t", "PLAIN_COMPARE"


class TrailingFlag(Mailboxes):
    macros = ("TRAILING=4",)


class TrailingWideFlag(Mailboxes):
    macros = "TRAILING=128", "NUMBER=uint64_t", "STEP=2"


CORRECT = ("Mailboxes", "WrappingCounter")
BUGS = ("ShortCounter", "TrailingFlag", "TrailingWideFlag")
