"""An Ibcast each way between two groups, and then the same again. Run on 6 processes.

On the ranks that pass MPI_PROC_NULL as the root, mpi4py passes a count of 0, which the standard allows.
"""

import faulthandler

import numpy as np
from mpi4py import MPI

faulthandler.dump_traceback_later(6, exit=True)
world, data = MPI.COMM_WORLD, np.zeros(3, "i")
side = world.rank // 3
inter = world.Split(side).Create_intercomm(0, world, 3 - 3 * side)
own = MPI.ROOT if inter.rank == 0 else MPI.PROC_NULL
for sender in (1, 0, 1, 0):
    inter.Ibcast(data, own if side == sender else 0).Wait()
