"""An Ibarrier over an intercommunicator, to which rank 1 comes late. Run on 4 processes of one node."""

import time

from mpi4py import MPI

world = MPI.COMM_WORLD
side = world.rank // 2
inter = world.Split(side).Create_intercomm(0, world, 2 - 2 * side)
time.sleep(0.5 * (world.rank == 1))
came = time.monotonic()
inter.Ibarrier().Wait()
left = time.monotonic()
last = world.bcast(came, root=1)
assert left > last or not side, "it left early"
