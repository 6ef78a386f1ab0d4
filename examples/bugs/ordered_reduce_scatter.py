"""Reduce_scatter_block by an op that does not commute, and keeps its first operand. Run on 2 processes."""

import numpy as np
from mpi4py import MPI


def keep_first(lower, higher, _):
    higher[:] = lower


world, result = MPI.COMM_WORLD, np.full(2, -1, "i")
sent = np.full(2 * world.size, world.rank, "i")
world.Reduce_scatter_block(sent, result, MPI.Op.Create(keep_first, commute=False))
assert (result == 0).all(), f"the order begins with rank {result[0]}, not 0"
