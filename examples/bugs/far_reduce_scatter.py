"""Reduce_scatter by a user op, of ints that lie far above their buffers' pointers. Run on 3 processes."""

import numpy as np
from mpi4py import MPI

world, each, skip = MPI.COMM_WORLD, 527, 1 << 26
far = MPI.INT.Create_hindexed([1], [4 * skip]).Commit()
sent, received = ([np.zeros(skip + count, "i"), count, far] for count in (each * world.size, each))
add_zeros = MPI.Op.Create(lambda *_: None, commute=True)  # All ints are 0, so their sum is in place already.
world.Reduce_scatter(sent, received, [each] * world.size, add_zeros)
