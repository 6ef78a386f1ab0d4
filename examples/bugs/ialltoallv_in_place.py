"""Ialltoallv or Ialltoallw in place, in which ranks 0 and 1 exchange nothing. Run on 5 processes."""

import sys
import time

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
rank, peers = world.rank, np.arange(world.size, dtype="i")
counts = np.where(rank + peers == 1, 0, 100_000)
data = np.repeat(10 * rank + peers, counts)
if sys.argv[1] == "Ialltoallv":
    request = world.Ialltoallv(MPI.IN_PLACE, [data, counts])
else:
    parts = counts, 4 * (counts.cumsum() - counts)
    request = world.Ialltoallw(MPI.IN_PLACE, [data, parts, [MPI.INT] * world.size])
while not request.Test():
    time.sleep(0.01 * rank)
assert (data == np.repeat(10 * peers + rank, counts)).all(), f"it received {np.unique(data)}"
