"""A persistent Allreduce, after one rank has freed some receives from MPI_PROC_NULL. Run on 2 processes."""

import faulthandler

import numpy as np
from mpi4py import MPI

faulthandler.dump_traceback_later(3, exit=True)
world, ones, sums = MPI.COMM_WORLD, np.ones(64, "q"), np.zeros(64, "q")
for earlier in [world.Recv_init(sums, MPI.PROC_NULL) for _ in range(8 * world.rank)]:
    earlier.Free()
request = world.Allreduce_init(ones, sums)
request.Start()
request.Wait()
assert (sums == world.size).all(), "the call did nothing"
request.Free()
