"""A collective with absolute addresses, and MPI_BOTTOM on both sides. Run on 2 processes.

The argument is mpi4py's method, such as Ialltoallw or Igather.
"""

import sys

import numpy as np
from mpi4py import MPI

world, name = MPI.COMM_WORLD, sys.argv[1]
ones, peers = [1] * world.size, range(world.size)


def absolute(array, displaced):
    datatype = MPI.INT.Create_hindexed([1], [array.ctypes.data]).Commit()
    if name.endswith("w"):
        return [MPI.BOTTOM, (ones, [4 * peer for peer in peers]), [datatype] * world.size]
    return [MPI.BOTTOM, (ones, peers) if displaced and name.endswith("v") else 1, datatype]


sent, received = np.ones(world.size, "i"), np.zeros(world.size, "i")
getattr(world, name)(absolute(sent, "gather" not in name), absolute(received, "scatter" not in name)).Wait()
assert world.rank or received[0] == 1, f"it received {received}"
