"""Igather of 1,026 complex long doubles from each rank. Run on 4 processes."""

import numpy as np
from mpi4py import MPI

world, each = MPI.COMM_WORLD, 1026
sent, received = np.full(each, world.rank, np.clongdouble), np.zeros(world.size * each, np.clongdouble)
world.Igather(sent, received).Wait()
assert world.rank or (received == np.arange(world.size).repeat(each)).all(), "it gathered wrong data"
