"""An exchange in place, in which one rank has nothing to exchange, and then a barrier. Run on 2 processes.

The argument is Ialltoallv or Ialltoallw.
"""

import faulthandler
import sys

import numpy as np
from mpi4py import MPI

faulthandler.dump_traceback_later(3, exit=True)
world, name = MPI.COMM_WORLD, sys.argv[1]
counts, types = [0, 0] if world.rank else [5, 0], [MPI.INT] * 2 if name.endswith("w") else MPI.INT
getattr(world, name)(MPI.IN_PLACE, [np.zeros(5, "i"), (counts, [0, 0]), types]).Wait()
world.Ibarrier().Wait()
