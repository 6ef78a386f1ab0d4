"""A rank's own block, as two long items with room around each. Any number of processes will do.

The argument is mpi4py's method, such as Alltoall.
"""

import sys

import numpy as np
from mpi4py import MPI

world, long = MPI.COMM_SELF, 25600
spaced = MPI.SHORT.Create_contiguous(long).Create_resized(-2, 2 * (long + 2)).Commit()
sent, received = np.ones(3 * long, "h"), np.zeros(3 * long, "h")
if request := getattr(world, sys.argv[1])([sent, 2, spaced], [received, 2, spaced.Dup()]):
    request.Wait()
assert received.sum() == 2 * long, f"it received {received.sum()} of {2 * long} elements"
