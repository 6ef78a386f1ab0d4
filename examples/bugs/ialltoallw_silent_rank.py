"""Ialltoallw in place, in which one rank has nothing to exchange, and then a barrier. Run on 2 processes."""

import faulthandler

import numpy as np
from mpi4py import MPI

faulthandler.dump_traceback_later(3, exit=True)
world = MPI.COMM_WORLD
counts = [0, 0] if world.rank else [5, 0]
world.Ialltoallw(MPI.IN_PLACE, [np.zeros(5, "i"), (counts, [0, 0]), [MPI.INT] * 2]).Wait()
world.Ibarrier().Wait()
