"""An Iallreduce by a user op, of one item that is a column with no room after it. Run on 3 processes."""

import numpy as np
from mpi4py import MPI

world, rows = MPI.COMM_WORLD, 527
column = MPI.INT.Create_vector(rows, 1, 1).Create_resized(0, 4).Commit()


def add(lower, higher, _):
    def ints(buffer):
        return np.frombuffer(MPI.buffer.fromaddress(buffer.address, 4 * rows), "i")

    if len(lower):
        ints(higher)[:] += ints(lower)


sent, sums = np.full(rows, world.rank + 1, "i"), np.zeros(rows, "i")
world.Iallreduce([sent, 1, column], [sums, 1, column], MPI.Op.Create(add, commute=True)).Wait()
assert (sums == sum(range(world.size + 1))).all(), "the sums are wrong"
