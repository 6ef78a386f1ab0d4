"""A long collective on MPI_DOUBLE_INT, whose extent is more than its size. Run on 3 processes.

The arguments are the collective and the pairs in a block. It is Scatter, Iscatter, Sendrecv, or Alltoall or
Ialltoall, which are made in place.
"""

import sys

import numpy as np
from mpi4py import MPI

world, name, each = MPI.COMM_WORLD, sys.argv[1], int(sys.argv[2])


def pairs(values):
    blocks = np.zeros((len(values), each), np.dtype([("value", "d"), ("index", "i")], align=True))
    blocks["value"] = blocks["index"] = np.add.outer(np.multiply(values, each), np.arange(each))
    return [blocks, MPI.DOUBLE_INT]


got, rank, ranks = pairs([-1]), world.rank, range(world.size)
if name.endswith("lltoall"):
    got, due = pairs([rank] * world.size), pairs(ranks)
    if request := getattr(world, name)(MPI.IN_PLACE, got):
        request.Wait()
elif name == "Sendrecv":
    due = pairs([ranks[rank - 1]])
    world.Sendrecv(pairs([rank]), (rank + 1) % world.size, recvbuf=got)
else:
    due = pairs([rank])
    if request := getattr(world, name)(pairs(ranks) if rank == 1 else None, got, root=1):
        request.Wait()
assert (got[0] == due[0]).all(), "the pairs are wrong"
