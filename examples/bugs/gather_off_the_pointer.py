"""Gather to the last rank, of ints that lie far above their buffers' pointers. Run on 4 processes."""

import numpy as np
from mpi4py import MPI

world, each, skip = MPI.COMM_WORLD, 108, 1 << 22
far = MPI.INT.Create_hindexed([1], [4 * skip]).Commit()
sent, received = np.zeros(skip + each, "i"), np.zeros(skip + each * world.size, "i")
sent[skip:] = world.rank + 1
world.Gather([sent, each, far], [received, each, far], root=world.size - 1)
due = np.arange(1, world.size + 1).repeat(each)
assert world.rank < world.size - 1 or (received[skip:] == due).all(), "it gathered wrong data"
