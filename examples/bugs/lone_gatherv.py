"""Gatherv on one rank, of ints that lie in every other place."""

import numpy as np
from mpi4py import MPI

sent, received = np.arange(6, dtype="i"), np.zeros(3, "i")
MPI.COMM_SELF.Gatherv([sent, 1, MPI.INT.Create_vector(3, 1, 2).Commit()], [received, [3], MPI.INT])
assert list(received) == [0, 2, 4], f"it gathered {received}"
