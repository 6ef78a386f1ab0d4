"""A collective between one rank and seven, of which some have one more communicator. Run on 8 processes.

The argument is Gather, Allreduce, Allgather or Alltoall.
"""

import faulthandler
import sys

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
earlier = world.Split(0 if world.rank > 2 else MPI.UNDEFINED)
side = min(world.rank, 1)
inter = world.Split(side).Create_intercomm(0, world, 1 - side)
faulthandler.dump_traceback_later(3, exit=True)
root = [MPI.ROOT if world.rank == 5 else MPI.PROC_NULL if side else 4] if sys.argv[1] == "Gather" else []
sent, received = ([np.ones(14), 2, MPI.DOUBLE] for _ in range(2))
getattr(inter, sys.argv[1])(sent, received, *root)
