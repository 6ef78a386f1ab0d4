"""Igather of one int from each rank. Run on 3 processes."""

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
sent, received = np.full(1, world.rank + 1, "i"), np.zeros(world.size, "i")
world.Igather(sent, received).Wait()
assert world.rank or list(received) == [1, 2, 3], f"it gathered {received}"
