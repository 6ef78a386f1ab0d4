"""Rank 0 describes nothing by a count of 0, and the other by items of an empty type. Run on 2 processes.

The argument is Bcast, Allgather or Alltoall.
"""

import faulthandler
import sys

import numpy as np
from mpi4py import MPI

faulthandler.dump_traceback_later(2, exit=True)
world, name = MPI.COMM_WORLD, sys.argv[1]
nothing = [3, MPI.INT.Create_contiguous(0).Commit()] if world.rank else [0, MPI.INT]
getattr(world, name)(*([np.zeros(1, "i"), *nothing] for _ in range(1 if name == "Bcast" else 2)))
