"""Gather to rank 1, with MPI_BOTTOM as both buffers. Run on 2 processes."""

import numpy as np
from mpi4py import MPI

world, each = MPI.COMM_WORLD, 108
own, whole = np.full(each, world.rank + 1.0), np.zeros(each * world.size)
sent, received = (
    [MPI.BOTTOM, each, MPI.DOUBLE.Create_hindexed([1], [MPI.Get_address(array)]).Commit()]
    for array in (own, whole)
)
world.Gather(sent, received, root=1)
assert world.rank != 1 or (whole == np.arange(1, world.size + 1).repeat(each)).all(), "it gathered wrong data"
