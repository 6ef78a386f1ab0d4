"""Gathering into the columns of a matrix, of types whose extent is one int.

The argument is Gather, to run on 5 processes, or Allgather, to run on 4.
"""

import sys

import numpy as np
from mpi4py import MPI

world, name, rows, root = MPI.COMM_WORLD, sys.argv[1], 3, 3
matrix = np.zeros((rows, world.size), "i")
column = MPI.INT.Create_vector(rows, 1, world.size).Create_resized(0, 4).Commit()
own = MPI.INT.Create_vector(rows, 1, 1).Create_resized(0, 4).Commit()
send, recv = [np.full(rows, world.rank, "i"), 1, own], [matrix, 1, column]
if name == "Gather":
    world.Gather(send, recv, root)
else:
    world.Allgather(send, recv)
if name != "Gather" or world.rank == root:
    assert (matrix == np.arange(world.size)).all(), f"it gathered {matrix.T.ravel()}"
