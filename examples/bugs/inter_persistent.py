"""A persistent collective between two groups is started twice with fresh data. Run on 3 or 8 processes.

The argument is Allgather, Gather, Scatter or Reduce_scatter_block. Each start must give what the blocking
call gives.
"""

import sys

import numpy as np
from mpi4py import MPI

world, name = MPI.COMM_WORLD, sys.argv[1]
side = min(world.rank, 1)
inter = world.Split(side).Create_intercomm(0, world, 1 - side)
sent = {"Scatter": 6 * inter.remote_size, "Reduce_scatter_block": 14}.get(name, 6)
received = {"Scatter": 6, "Reduce_scatter_block": 14 // inter.size}.get(name, 6 * inter.remote_size)
send, (got, due) = np.zeros(sent, "i"), np.zeros((2, received), "i")
root = [0 if side else MPI.ROOT] if name in ("Gather", "Scatter") else []
request = getattr(inter, f"{name}_init")(send, got, *root)
for start in (1, 2):
    send[:] = np.arange(sent) + 1000 * world.rank + 100_000 * start
    request.Start()
    request.Wait()
    getattr(inter, name)(send, due, *root)
    assert (got == due).all(), f"start {start} left {(got != due).sum()} elements wrong"
