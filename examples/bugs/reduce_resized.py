"""A Reduce by a user op, of 4,099 ints with room around each. Run on 4 processes."""

import numpy as np
from mpi4py import MPI

world, count = MPI.COMM_WORLD, 4099
spaced = MPI.INT.Create_resized(-4, 12).Commit()


def add(lower, higher, _):
    np.frombuffer(higher, "i")[::3] += np.frombuffer(lower, "i")[::3]


sent, sums = np.ones(3 * count, "i"), np.zeros(3 * count, "i")
world.Reduce([sent, count, spaced], [sums, count, spaced], MPI.Op.Create(add, commute=True))
assert world.rank or (sums[::3] == world.size).all(), "the sums are wrong"
