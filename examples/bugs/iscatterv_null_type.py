"""Iscatterv, with MPI_DATATYPE_NULL as the send type where that is not significant. Run on 2 processes."""

import ctypes

import numpy as np
from mpi4py import MPI

world, request = MPI.COMM_WORLD, MPI.Request()
handle = ctypes.c_int if MPI._sizeof(world) == 4 else ctypes.c_void_p
sent, counts, places, received = np.int32([[7, 8], [1, 1], [0, 1], [0, 0]])
send = [None] * 3 if world.rank else [sent.ctypes, counts.ctypes, places.ctypes]
if code := ctypes.CDLL(MPI.__file__).MPI_Iscatterv(  # mpi4py would pass a type of its own.
    *(*send, handle((MPI.DATATYPE_NULL if world.rank else MPI.INT).handle)),
    *(received.ctypes, 1, handle(MPI.INT.handle)),
    *(0, handle(world.handle), ctypes.c_void_p(MPI._addressof(request))),
):
    raise MPI.Exception(code)
request.Wait()
