"""A reduction by a user op, of ints that lie far above their buffer's pointer. Run on 5 processes.

The arguments are mpi4py's method, such as Allreduce or Iscan, and the number of ints if that is not 600.
"""

import sys

import numpy as np
from mpi4py import MPI

world, name, count, skip = MPI.COMM_WORLD, sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 600, 1 << 24
far = MPI.INT.Create_hindexed([1], [4 * skip]).Commit()


def add(lower, higher, _):
    def ints(buffer):
        return np.frombuffer(MPI.buffer.fromaddress(buffer.address + 4 * skip, len(buffer)), np.int32)

    ints(higher)[:] += ints(lower)


data = np.zeros(skip + count * world.size, np.int32)
data[skip:] = 1
if request := getattr(world, name)(MPI.IN_PLACE, [data, count, far], MPI.Op.Create(add, commute=True)):
    request.Wait()
due = world.rank + 1 if "scan" in name.lower() else world.size
assert (data[skip : skip + count] == due).all(), "the sums are wrong"
