"""A large Allgatherv in which the ranks count the same ints in different types. Run on 3 processes."""

import faulthandler

import numpy as np
from mpi4py import MPI

faulthandler.dump_traceback_later(3, exit=True)
world, each = MPI.COMM_WORLD, 60_000
item = 3 if world.rank else each
received = np.zeros(world.size * each, "i")
datatype = MPI.INT.Create_contiguous(item).Commit()
world.Allgatherv(np.full(each, world.rank, "i"), [received, [each // item] * world.size, datatype])
assert (received == np.arange(world.size).repeat(each)).all(), "it gathered wrong data"
