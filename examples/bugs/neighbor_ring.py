"""An exchange on a ring in which both neighbors are the same rank. Run on 1 or 2 processes.

The argument is Neighbor_alltoall or Ineighbor_alltoall.
"""

import sys

import numpy as np
from mpi4py import MPI

ring, received = MPI.COMM_WORLD.Create_cart([MPI.COMM_WORLD.size], [True]), np.zeros(2, "i")
if request := getattr(ring, sys.argv[1])(np.array([1, 2], "i"), received):
    request.Wait()
assert list(received) == [2, 1], f"it received {received}, but what goes down must arrive from above"
