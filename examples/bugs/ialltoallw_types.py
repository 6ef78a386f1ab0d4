"""Ialltoallw in place, in which a rank's parts have types of different sizes. Run on 2 processes."""

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
data, triple = np.full(6, world.rank, "i"), MPI.INT.Create_contiguous(3).Commit()
world.Ialltoallw(MPI.IN_PLACE, [data, ([3, 1], [0, 12]), [MPI.INT, triple]]).Wait()
assert list(data) == [0, 0, 0, 1, 1, 1], f"it received {data}"
