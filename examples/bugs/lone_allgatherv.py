"""Allgatherv with a displacement of 1. Run on 1 process."""

import numpy as np
from mpi4py import MPI

received = np.zeros(2, "i")
MPI.COMM_SELF.Allgatherv(np.ones(1, "i"), [received, ([1], [1])])
assert list(received) == [0, 1], f"it gathered {received}"
