"""An Iallgather of nothing, and then one of a single int. Run on 3 processes."""

import faulthandler

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
own, ranks = np.array([world.rank], np.int32), np.full(world.size, -1, np.int32)
faulthandler.dump_traceback_later(3, exit=True)
requests = [world.Iallgather(own[:0], ranks[:0]), world.Iallgather(own, ranks)]
MPI.Request.Waitall(requests)
assert ranks.tolist() == list(range(world.size))
