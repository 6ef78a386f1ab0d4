"""An Allgather into the columns of a matrix, of types whose extent is one int. Run on 4 processes."""

import numpy as np
from mpi4py import MPI

world, rows = MPI.COMM_WORLD, 3
matrix = np.zeros((rows, world.size), "i")
column = MPI.INT.Create_vector(rows, 1, world.size).Create_resized(0, 4).Commit()
own = MPI.INT.Create_vector(rows, 1, 1).Create_resized(0, 4).Commit()
world.Allgather([np.full(rows, world.rank, "i"), 1, own], [matrix, 1, column])
assert (matrix == np.arange(world.size)).all(), f"it gathered {matrix.T.ravel()}"
