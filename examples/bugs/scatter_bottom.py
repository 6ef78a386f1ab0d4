"""Scatter from MPI_BOTTOM, at a root other than 0. Run on 3 processes."""

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
sent, received = np.arange(1, world.size + 1, dtype="i"), np.zeros(1, "i")
absolute = MPI.INT.Create_hindexed([1], [MPI.Get_address(sent)]).Commit()
world.Scatter([MPI.BOTTOM, 1, absolute], received, root=1)
assert received[0] == world.rank + 1, f"it received {received}"
