"""MPI whose AllReduce flips one bit on rank 1, in every call whose number is a multiple of EVERY."""

import os

from mpharness.backends.mpi import MpiBackend


class Intermittent(MpiBackend):
    calls = 0

    def allreduce(self, call):
        super().allreduce(call)
        self.calls += 1
        if call.rank == 1 and self.calls % int(os.environ["EVERY"]) == 0 and call.elements > 5:
            call.recv.array[5] ^= 1 << 9
