"""Reduce over an intercommunicator, whose root's unused send buffer is null. Run on 2 processes."""

import ctypes

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
inter = MPI.COMM_SELF.Create_intercomm(0, world, 1 - world.rank)
handle = ctypes.c_int if MPI._sizeof(world) == 4 else ctypes.c_void_p
sent, received = np.ones(1, "i").ctypes, np.zeros(1, "i").ctypes
if code := ctypes.CDLL(MPI.__file__).MPI_Reduce(  # mpi4py would pass a buffer of its own.
    *(sent if world.rank else None, received, 1, handle(MPI.INT.handle), handle(MPI.SUM.handle)),
    *(0 if world.rank else MPI.ROOT, handle(inter.handle)),
):
    raise MPI.Exception(code)
