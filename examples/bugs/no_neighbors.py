"""Null pointers for the arrays of a rank that has no neighbors. Run on 1 or more processes.

The argument is Neighbor_allgatherv, Neighbor_alltoallv or Neighbor_alltoallw.
"""

import ctypes
import sys

import numpy as np
from mpi4py import MPI

name, alone = sys.argv[1], MPI.COMM_SELF.Create_dist_graph_adjacent([], [])
handle = ctypes.c_int if MPI._sizeof(alone) == 4 else ctypes.c_void_p
own, datatype = np.zeros(1, "i"), handle(MPI.INT.handle)
nothing = [None, None, None, None if name.endswith("w") else datatype]
send = [own.ctypes, 0, datatype] if "gather" in name else nothing
if code := getattr(ctypes.CDLL(MPI.__file__), f"MPI_{name}")(*send, *nothing, handle(alone.handle)):
    raise MPI.Exception(code)
