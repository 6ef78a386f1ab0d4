"""Reduce_scatter over an intercommunicator, of ints that lie below their pointer. Run on 3 processes."""

import numpy as np
from mpi4py import MPI

world, below = MPI.COMM_WORLD, 37
side = world.rank // 2
inter = world.Split(side).Create_intercomm(0, world, 2 - 2 * side)
datatype, count = MPI.INT.Create_hindexed([1], [-4 * below]).Commit(), 2 // inter.size


def add(lower, higher, _):
    def ints(buffer):
        return np.frombuffer(MPI.buffer.fromaddress(buffer.address - 4 * below, len(buffer)), "i")

    ints(higher)[:] += ints(lower)


sent, sums = np.zeros((2, 2 * below), "i")
sent[:2] = 1
buffers = [sent[below:], 2, datatype], [sums[below:], count, datatype]
inter.Reduce_scatter(*buffers, [count] * inter.size, MPI.Op.Create(add, commute=True))
assert (sums[:count] == inter.remote_size).all(), "the sums are wrong"
