"""Scatter of the columns of a matrix, from the last rank. Run on 2 processes."""

import numpy as np
from mpi4py import MPI

world, rows = MPI.COMM_WORLD, 100_000
column = MPI.INT.Create_vector(rows, 1, world.size).Create_resized(0, 4).Commit()
matrix, received = np.tile(np.arange(1, world.size + 1, dtype="i"), rows), np.zeros(rows, "i")
world.Scatter([matrix, 1, column], received, root=world.size - 1)
assert (received == world.rank + 1).all(), "it received wrong data"
