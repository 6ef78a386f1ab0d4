"""An AllReduce that goes wrong in the way that the variable FAULT names."""

import os
import signal
import time

from mpi4py import MPI

from mpharness import Backend, Contract, LibraryError, Unsupported, UsageError


class Faulty(Backend):
    contract = Contract(dtypes=("int32",), ops=("sum",))

    def __init__(self, context):
        super().__init__(context)
        self.fault, self.calls = os.environ["FAULT"], 0
        self.last = MPI.COMM_WORLD.rank == MPI.COMM_WORLD.size - 1
        if self.fault == "refuses":
            raise UsageError("this mode is not built in")
        if self.fault == "note" and self.last:
            os.environ["NCCL_STAND_IN"] = "odd"

    def create(self):
        if self.fault in ("aborts", "killed"):
            os.write(2, b"cannot map the ring\n")
        if self.fault == "aborts":
            os.abort()
        if self.fault == "leaks":
            os.open(os.devnull, os.O_RDONLY)
        return [MPI.COMM_WORLD.Dup()]

    def destroy(self, comms):
        comms[0].Free()

    def close(self):
        if self.fault == "teardown":
            raise LibraryError("cannot close")

    def allreduce(self, call):
        self.calls += 1
        if self.fault == "declines":
            raise Unsupported("not today")
        if self.fault == "wrong" or (self.fault == "late" and self.calls > 10):
            return
        if self.last and call.elements == 7:
            self.go_wrong_alone()
        call.comm.Allreduce(MPI.IN_PLACE if call.inplace else call.send.array, call.recv.array)
        if self.fault == "quotes" and self.last:
            raise LibraryError(settings_in_words())

    def go_wrong_alone(self):
        if self.fault == "crashes":
            raise RuntimeError(settings_in_words())
        if self.fault == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.fault == "interrupted":
            os.kill(os.getppid(), signal.SIGTERM)  # This rank's watchdog.
        if self.fault in ("hangs", "interrupted"):
            time.sleep(600)


def settings_in_words():
    token, url = os.environ.get("STORE_TOKEN", ""), os.environ.get("STORE_URL", "")
    return f"bad token {token!r} ({token[:12]}...) for {url}"
