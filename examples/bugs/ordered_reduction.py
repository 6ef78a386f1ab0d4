"""A non-blocking reduction by an op that does not commute. Run on 3 processes.

The argument is Iallreduce or Ireduce. The op writes its operands' digits one after the other.
"""

import sys

import numpy as np
from mpi4py import MPI


def join(lower, higher, _):
    left, right = np.frombuffer(lower, "i"), np.frombuffer(higher, "i")
    right += left * 10 ** np.char.str_len(right.astype(str))


world, result = MPI.COMM_WORLD, np.zeros(25, "i")
getattr(world, sys.argv[1])(
    np.full(25, world.rank + 1, "i"), result, MPI.Op.Create(join, commute=False)
).Wait()
assert world.rank or (result == 123).all(), f"the order is {result[0]}, not 123"
