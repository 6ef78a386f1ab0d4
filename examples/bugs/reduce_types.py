"""A sum by a user op, of ints that do not begin at their buffer's pointer or lie apart. Run on 3 processes.

The arguments are mpi4py's method, such as Reduce, and `shifted` or `columns`, which are those of a matrix.
"""

import sys

import numpy as np
from mpi4py import MPI

world, name = MPI.COMM_WORLD, sys.argv[1]
if sys.argv[2] == "shifted":
    first, rows, count, datatype = 37, 1, 5, MPI.INT.Create_hindexed([1], [4 * 37])
else:
    first, rows, count, datatype = 0, 3, 342, MPI.INT.Create_vector(3, 1, 342).Create_resized(0, 4)


def add(lower, higher, _):
    def ints(buffer):
        memory = MPI.buffer.fromaddress(buffer.address + 4 * first, 4 * rows * count)
        return np.frombuffer(memory, "i").reshape(rows, count)[:, : len(buffer) // 4]

    ints(higher)[:] += ints(lower)


sent, sums = np.ones(first + rows * count * world.size, "i"), np.zeros(first + rows * count, "i")
items = count * world.size if name == "Reduce_scatter" else count
buffers = [sent, items, datatype.Commit()], [sums, count, datatype]
counts = [[count] * world.size] if name == "Reduce_scatter" else []
if request := getattr(world, name)(*buffers, *counts, MPI.Op.Create(add, commute=True)):
    request.Wait()
assert world.rank or (sums[first:] == world.size).all(), "the sums are wrong"
