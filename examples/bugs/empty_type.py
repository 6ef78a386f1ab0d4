"""A collective in which one rank describes nothing as elements of an empty type. Run on 2 processes.

The argument is Scatterv, Gather, Ibcast or Ireduce_scatter_block.
"""

import faulthandler
import sys

import numpy as np
from mpi4py import MPI

faulthandler.dump_traceback_later(3, exit=True)
world = MPI.COMM_WORLD
empty = MPI.INT.Create_contiguous(0).Commit()
own, everyones = np.zeros(1, "i"), np.zeros(2, "i")
if sys.argv[1] == "Scatterv":
    world.Scatterv([everyones, ([1, 0], [0, 0])], [own, 1, empty if world.rank else MPI.INT])
elif sys.argv[1] == "Ibcast":
    world.Ibcast([own, 1, empty] if world.rank else [own, 0, MPI.INT]).Wait()
elif sys.argv[1] == "Ireduce_scatter_block":
    op = MPI.Op.Create(lambda *_: None)
    world.Ireduce_scatter_block([everyones, 1, empty], [own, 1, empty], op).Wait()
else:
    world.Gather([own, 0, MPI.INT], [everyones, 1, empty], root=1)
