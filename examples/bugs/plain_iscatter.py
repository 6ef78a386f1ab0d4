"""Iscatter of one int to each rank. Run on 5 processes."""

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
sent, received = np.arange(1, world.size + 1, dtype="i"), np.zeros(1, "i")
world.Iscatter(sent, received).Wait()
assert received[0] == world.rank + 1, f"rank {world.rank} received {received}"
