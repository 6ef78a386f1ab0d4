"""A reduction of three items of an empty type, by a user op. Run on 3 processes.

The arguments are Reduce or Allreduce, and perhaps `ordered`, for an op that does not commute.
"""

import sys

import numpy as np
from mpi4py import MPI

empty = MPI.INT.Create_contiguous(0).Commit()
op = MPI.Op.Create(lambda *_: None, commute="ordered" not in sys.argv)
getattr(MPI.COMM_WORLD, sys.argv[1])([np.zeros(1, "i"), 3, empty], [np.zeros(1, "i"), 3, empty], op)
