"""Reduce_scatter by a user op, of the columns of a matrix. Run on 3 processes."""

import faulthandler

import numpy as np
from mpi4py import MPI

faulthandler.dump_traceback_later(3, exit=True)
world, rows = MPI.COMM_WORLD, 100_000
column = MPI.INT.Create_vector(rows, 1, world.size).Create_resized(0, 4).Commit()


def add(lower, higher, _):
    def ints(buffer):
        memory = MPI.buffer.fromaddress(buffer.address, 4 * rows * world.size)
        return np.frombuffer(memory, "i").reshape(rows, world.size)[:, : len(buffer) // 4]

    ints(higher)[:] += ints(lower)


sent, sums = np.ones((rows, world.size), "i"), np.zeros((rows, world.size), "i")
op = MPI.Op.Create(add, commute=True)
world.Reduce_scatter([sent, world.size, column], [sums, 1, column], [1] * world.size, op)
assert (sums[:, 0] == world.size).all(), "the sums are wrong"
