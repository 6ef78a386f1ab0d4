"""Alltoallw on a communicator of one rank, with displacements other than 0. Run on 1 or more processes."""

import numpy as np
from mpi4py import MPI

sent, received = np.arange(8, dtype="i"), np.zeros(8, "i")
MPI.COMM_SELF.Alltoallw([sent, [1], [4], [MPI.INT]], [received, [1], [4], [MPI.INT]])
assert received[1] == 1, f"it received {received}, but displacements count bytes"
