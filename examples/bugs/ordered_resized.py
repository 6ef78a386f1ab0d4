"""A Reduce_scatter_block under an ordered op, of a type with room after each int. Run on 2 or 3 processes."""

import faulthandler

import numpy as np
from mpi4py import MPI

world, count, step = MPI.COMM_WORLD, 4099, 3
datatype = MPI.INT.Create_resized(0, 4 * step).Commit()


def add(lower, higher, _):
    np.frombuffer(higher, "i")[::step] += np.frombuffer(lower, "i")[::step]


op = MPI.Op.Create(add, commute=False)
faulthandler.dump_traceback_later(6, exit=True)  # malloc may spin on the spoilt heap.
for _ in range(20):
    data = np.ones(step * count * world.size, "i")
    world.Reduce_scatter_block(MPI.IN_PLACE, [data, count, datatype], op)
    assert (data[::step][:count] == world.size).all(), "the sums are wrong"
