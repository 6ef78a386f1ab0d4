"""A reduction by a user op, of one item of 36,000 bytes. The argument is Reduce or Allreduce."""

import sys

import numpy as np
from mpi4py import MPI

world, ints = MPI.COMM_WORLD, 9000
item = MPI.INT.Create_contiguous(ints).Commit()


def add(lower, higher, _):
    np.frombuffer(higher, "i")[:] += np.frombuffer(lower, "i")


sent, sums = np.ones(ints, "i"), np.zeros(ints, "i")
getattr(world, sys.argv[1])([sent, 1, item], [sums, 1, item], MPI.Op.Create(add, commute=True))
assert world.rank or (sums == world.size).all(), "the sums are wrong"
