"""A reduction by a user op, of ints that lie far above their buffer's pointer. Run on 3 processes.

The arguments are mpi4py's method, such as Ireduce, and the number of ints.
"""

import sys

import numpy as np
from mpi4py import MPI

world, name, count, skip = MPI.COMM_WORLD, sys.argv[1], int(sys.argv[2]), 1 << 26
far = MPI.INT.Create_hindexed([1], [4 * skip]).Commit()
sent, received = ([np.zeros(skip + count, "i"), count, far] for _ in range(2))
if request := getattr(world, name)(sent, received, MPI.Op.Create(lambda *_: None, commute=True)):
    request.Wait()
