"""A collective in which the ranks count the same ints in different types. Run on 3 processes.

The arguments are mpi4py's method, such as Gather or Alltoallv, and the ints in a block, a multiple of 3.
Ranks and buffers take turns to have plain ints, one item for a whole block, and triples.
"""

import faulthandler
import sys

import numpy as np
from mpi4py import MPI

faulthandler.dump_traceback_later(3, exit=True)
world, name, each = MPI.COMM_WORLD, sys.argv[1], int(sys.argv[2])
rank, size, plain = world.rank, world.size, name.lower().removeprefix("i")


def described(blocks, turn):
    item = (1, each, 3)[turn % 3]
    datatype = MPI.INT if item == 1 else MPI.INT.Create_contiguous(item).Commit()
    count = [each // item] * size if plain.endswith("v") and len(blocks) > 1 else each // item
    return [np.repeat(np.int32(blocks), each), count, datatype]


everyones = list(range(1, size + 1))
due = [rank + 1] if plain == "scatter" else everyones
sent = everyones if plain == "scatter" else [rank + 1] * (size if "alltoall" in plain else 1)
send, recv = described(sent, rank), described([0] * len(due), rank + 1)
if request := getattr(world, name)(send, recv):
    request.Wait()
assert (plain == "gather" and rank) or (recv[0] == np.repeat(due, each)).all(), "it received wrong data"
