"""Three processes gather 11 MB each, or two exchange a little more than 32 MiB."""

import faulthandler

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
own = np.full(1398102 if world.size == 3 else 2**22 + 1, world.rank, np.int64)
received = np.empty((world.size, own.size), np.int64)
faulthandler.dump_traceback_later(5, exit=True)
if world.size == 3:
    world.Gather(own, received, root=1)
else:
    peer = 1 - world.rank
    world.Sendrecv(own, peer, recvbuf=received[peer], source=peer)
