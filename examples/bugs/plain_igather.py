"""Igather of one int from each rank. Any number of processes will do."""

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
sent, received = np.full(1, world.rank + 1, "i"), np.zeros(world.size, "i")
world.Igather(sent, received).Wait()
assert world.rank or list(received) == list(range(1, world.size + 1)), f"it gathered {received}"
