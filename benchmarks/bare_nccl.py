"""A program that only starts and ends NCCL on GPU 0: `mpirun -np N python bare_nccl.py LIBNCCL`."""

import ctypes
import sys

from cupy.cuda import runtime
from mpi4py import MPI


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_byte * 128),)


def require(result):
    if result:
        raise SystemExit(f"NCCL returned {result}")


world, nccl = MPI.COMM_WORLD, ctypes.CDLL(sys.argv[1])
unique, comm = UniqueId(), ctypes.c_void_p()
runtime.setDevice(0)
if world.rank == 0:
    require(nccl.ncclGetUniqueId(ctypes.byref(unique)))
world.Bcast([unique, MPI.BYTE])
require(nccl.ncclCommInitRank(ctypes.byref(comm), world.size, unique, world.rank))
require(nccl.ncclCommDestroy(comm))
