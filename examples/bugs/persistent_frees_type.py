"""A datatype must outlast a persistent Allgather that used it. Run on 1 or 2 processes."""

import numpy as np
from mpi4py import MPI

world, triple = MPI.COMM_WORLD, MPI.INT.Create_contiguous(3).Commit()
request = world.Allgather_init([np.zeros(3, "i"), triple], [np.zeros(3 * world.size, "i"), triple])
for _ in range(2):
    request.Start()
    request.Wait()
request.Free()
others = [MPI.INT.Create_contiguous(5) for _ in range(3)]
assert triple not in others, "the library has freed the type, and given its handle to another"
