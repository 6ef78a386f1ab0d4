"""The root's buffer is MPI_BOTTOM, with a type that holds its address. Run on 3 processes.

The argument is Scatter, or Gather, which is made in place.
"""

import sys

import numpy as np
from mpi4py import MPI

world, each = MPI.COMM_WORLD, 527
due = np.arange(1, world.size + 1, dtype="b").repeat(each)
own = np.full(each, world.rank + 1, "b")
whole = due.copy() if sys.argv[1] == "Scatter" else np.where(due == 1, due, 0)
absolute = [MPI.BOTTOM, each, MPI.INT8_T.Create_hindexed([1], [MPI.Get_address(whole)]).Commit()]
if sys.argv[1] == "Scatter":
    own[:] = 0
    world.Scatter(absolute, own, root=1)
    assert (own == world.rank + 1).all(), "it received wrong data"
else:
    world.Gather(own if world.rank else MPI.IN_PLACE, absolute)
    assert world.rank or (whole == due).all(), "it received wrong data"
