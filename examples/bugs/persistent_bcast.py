"""A persistent Bcast of 32 KiB is started twice with fresh data. Run on 8 processes."""

import numpy as np
from mpi4py import MPI

world, data = MPI.COMM_WORLD, np.zeros(4099, "l")
request = world.Bcast_init(data, root=5)
for start in (1, 2):
    data[:] = start if world.rank == 5 else 0
    request.Start()
    request.Wait()
    assert (data == start).all(), f"start {start} left {(data != start).sum()} elements wrong"
