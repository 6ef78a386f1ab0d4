"""Allgather in place, in which each rank has a column of a matrix. Run on 3 processes.

The argument is the number of rows.
"""

import sys

import numpy as np
from mpi4py import MPI

world, rows = MPI.COMM_WORLD, int(sys.argv[1])
matrix = np.zeros((rows, world.size), "i")
matrix[:, world.rank] = world.rank + 1
world.Allgather(
    MPI.IN_PLACE, [matrix, 1, MPI.INT.Create_vector(rows, 1, world.size).Create_resized(0, 4).Commit()]
)
assert (matrix == np.arange(1, world.size + 1)).all(), "it gathered wrong data"
