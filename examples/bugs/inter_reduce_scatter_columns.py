"""Reduce_scatter_block over an intercommunicator, of the columns of a matrix. Run on 3 processes."""

import numpy as np
from mpi4py import MPI

world, rows, columns = MPI.COMM_WORLD, 2304, 2
side = min(world.rank, 1)
inter = world.Split(side).Create_intercomm(0, world, 1 - side)
column, count = MPI.INT.Create_vector(rows, 1, columns).Create_resized(0, 4).Commit(), columns // inter.size


def add(lower, higher, _):
    def ints(buffer):
        memory = MPI.buffer.fromaddress(buffer.address, 4 * rows * columns)
        return np.frombuffer(memory, "i").reshape(rows, columns)[:, : len(buffer) // 4]

    ints(higher)[:] += ints(lower)


sent, sums = np.ones((rows, columns), "i"), np.zeros((rows, columns), "i")
inter.Reduce_scatter_block([sent, count, column], [sums, count, column], MPI.Op.Create(add, commute=True))
assert (sums[:, :count] == inter.remote_size).all(), "the sums are wrong"
