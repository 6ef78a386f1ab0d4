"""Iallgatherv of uneven parts, which the ranks count in different types. Run on 3 processes."""

import faulthandler

import numpy as np
from mpi4py import MPI

faulthandler.dump_traceback_later(3, exit=True)
world, lengths = MPI.COMM_WORLD, np.array([9000, 0, 3000])
item = (1, 3000, 3)[world.rank]
received, datatype = np.zeros(lengths.sum()), MPI.DOUBLE.Create_contiguous(item).Commit()
world.Iallgatherv(
    np.full(lengths[world.rank], world.rank + 1.0), [received, lengths // item, datatype]
).Wait()
assert (received == np.repeat([1, 2, 3], lengths)).all(), "it gathered wrong data"
