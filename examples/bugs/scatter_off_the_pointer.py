"""Scatter of ints that lie far above the root's pointer. Run on 3 processes."""

import numpy as np
from mpi4py import MPI

world, skip = MPI.COMM_WORLD, 1 << 24
far = MPI.INT.Create_hindexed([1], [4 * skip]).Commit()
sent, received = np.zeros(skip + world.size, "i"), np.zeros(1, "i")
sent[skip:] = np.arange(1, world.size + 1)
world.Scatter([sent, 1, far], received)
assert (received == world.rank + 1).all(), "it received wrong data"
