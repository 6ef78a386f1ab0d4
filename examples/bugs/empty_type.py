"""A collective of nothing, and then the same of one int. Run on 2 processes, or Ireduce on 5.

The first argument is mpi4py's method, such as Scatterv or Ibcast. The second, `root`, `others` or `all`, says
which ranks describe nothing as 3 elements of an empty type. The rest give a count of 0. A third, `inter` or
`ring`, chooses another communicator.
"""

import faulthandler
import sys

import numpy as np
from mpi4py import MPI

faulthandler.dump_traceback_later(3, exit=True)
comm = world = MPI.COMM_WORLD
name, who, *where = sys.argv[1:]
plain, size, root = name.lower().removeprefix("i"), world.size, 0
if where == ["inter"]:
    comm = MPI.COMM_SELF.Create_intercomm(0, world, 1 - world.rank)
    size, root = 1, 0 if world.rank else MPI.ROOT
elif where == ["ring"]:
    comm = world.Create_cart([size], [True])


def call(count, datatype):
    sent, received = np.ones(size, "i"), np.zeros(size, "i")
    one, each = (count, datatype), (([count] * size, range(size)), datatype)
    if plain.endswith("w"):
        each = ([count] * size, range(0, 4 * size, 4)), [datatype] * size
    send = [sent, *(each if plain.endswith(("scatterv", "allv", "allw")) else one)]
    recv = [received, *(each if plain.endswith(("gatherv", "allv", "allw")) else one)]
    arguments = [recv if world.rank else send] if plain == "bcast" else [send, recv]
    if "reduce" in plain:
        arguments.append(MPI.Op.Create(lambda *_: None))
    elif plain.startswith(("bcast", "gather", "scatter")):
        arguments.append(root)
    if request := getattr(comm, name)(*arguments):
        request.Wait()
    return received[0]


if who in ("all", "others" if world.rank else "root"):
    call(3, MPI.INT.Create_contiguous(0).Commit())
else:
    call(0, MPI.INT)
receiver = 0 if plain in ("gather", "gatherv", "reduce") else 1
assert call(1, MPI.INT) == 1 or world.rank != receiver, "the second call received nothing"
