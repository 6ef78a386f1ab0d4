"""An Allgather of a vector of bytes whose stride is -1. Run on 1 or more processes."""

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
downward = MPI.UINT8_T.Create_vector(3, 1, -1).Commit()
sent, received = np.arange(5, dtype="B"), np.zeros((world.size, 3), "B")
world.Allgather([sent[2:], 1, downward], received)
assert (received == [2, 1, 0]).all(), f"it received {received[0]}, not [2 1 0]"
