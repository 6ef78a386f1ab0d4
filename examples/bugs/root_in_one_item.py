"""The root counts a block of ints as one item, and the others count each int. Run on 2 or 3 processes.

The arguments are Bcast, Ibcast or Gather, and the number of ints.
"""

import faulthandler
import sys

import numpy as np
from mpi4py import MPI

faulthandler.dump_traceback_later(3, exit=True)
world, name, count = MPI.COMM_WORLD, sys.argv[1], int(sys.argv[2])
whole = MPI.INT.Create_contiguous(count).Commit()
if name == "Gather":
    data = np.zeros(count * world.size, "i")
    world.Gather(np.ones(count, "i"), [data, 1, whole])
    assert world.rank or data.all(), "the data are wrong"
else:
    data = np.full(count, world.rank == 0, "i")
    if request := getattr(world, name)(data if world.rank else [data, 1, whole]):
        request.Wait()
    assert data.all(), "the data are wrong"
