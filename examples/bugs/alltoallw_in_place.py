"""Alltoallw in place, with types whose data start at very different offsets. Run on 2 processes."""

import numpy as np
from mpi4py import MPI

world, each, apart = MPI.COMM_WORLD, 4096, 1 << 26
peers = range(world.size)
types = [MPI.INT.Create_hindexed([each], [4 * apart * peer]).Commit() for peer in peers]
data = np.zeros((world.size, apart), "i")
data[:, :each] = world.rank
world.Alltoallw(MPI.IN_PLACE, [data, ([1] * world.size, [0] * world.size), types])
assert (data[:, :each].transpose() == peers).all(), "the data are wrong"
