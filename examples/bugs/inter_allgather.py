"""Allgather over an intercommunicator, whose receivers count in different types. Run on 3 processes."""

import faulthandler

import numpy as np
from mpi4py import MPI

faulthandler.dump_traceback_later(3, exit=True)
world, count = MPI.COMM_WORLD, 527
side = min(world.rank, 1)
inter = world.Split(side).Create_intercomm(0, world, 1 - side)
item = count if world.rank == 1 else 1
received = np.zeros(count * inter.remote_size, "i")
inter.Allgather(np.ones(count, "i"), [received, count // item, MPI.INT.Create_contiguous(item).Commit()])
assert received.all(), "it gathered wrong data"
