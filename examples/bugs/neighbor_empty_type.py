"""Neighbor_alltoallw over a repeated edge, of whose blocks one has an empty type. Run on 2 processes."""

import numpy as np
from mpi4py import MPI

other = [1 - MPI.COMM_WORLD.rank] * 2
pair, empty = MPI.COMM_WORLD.Create_dist_graph_adjacent(other, other), MPI.INT.Create_contiguous(0).Commit()
sent, received = np.ones(2, "i"), np.zeros(2, "i")
pair.Neighbor_alltoallw(
    [sent, ([2, 0], [0, 8]), [MPI.INT] * 2], [received, ([2, 3], [0, 8]), [MPI.INT, empty]]
)
assert received.all(), "it received wrong data"
