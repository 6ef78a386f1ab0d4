"""Neighbor_alltoallw on a ring of two, in which one direction has an empty type. Run on 2 processes."""

import numpy as np
from mpi4py import MPI

ring, empty = MPI.COMM_WORLD.Create_cart([2], periods=[True]), MPI.INT.Create_contiguous(0).Commit()
sent, received = np.ones(2, "i"), np.zeros(2, "i")
ring.Neighbor_alltoallw(
    [sent, ([2, 0], [0, 8]), [MPI.INT] * 2], [received, ([3, 2], [0, 0]), [empty, MPI.INT]]
)
assert received.all(), "it received wrong data"
