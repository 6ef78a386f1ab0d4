"""Neighbor_alltoallw on a graph whose only edge goes from rank 1 to rank 0. Run on 2 processes."""

import ctypes

import numpy as np
from mpi4py import MPI

rank = MPI.COMM_WORLD.rank
graph = MPI.COMM_WORLD.Create_dist_graph_adjacent(*(([], [0]) if rank else ([1], [])))
handle = ctypes.c_int if MPI._sizeof(graph) == 4 else ctypes.c_void_p
sent, received = np.full(3, 7, "i"), np.zeros(3, "i")
block = (ctypes.c_int * 1)(3), (ctypes.c_ssize_t * 1)(0), (handle * 1)(MPI.INT.handle)
function = ctypes.CDLL(MPI.__file__).MPI_Neighbor_alltoallw  # mpi4py would call the one for large counts.
if code := function(sent.ctypes, *block, received.ctypes, *block, handle(graph.handle)):
    raise MPI.Exception(code)
assert rank or (received == 7).all(), f"it received {received}"
