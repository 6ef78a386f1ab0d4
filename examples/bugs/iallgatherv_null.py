"""Iallgatherv of nothing, with null pointers. Run on 3 processes."""

from mpi4py import MPI

world, null = MPI.COMM_WORLD, MPI.buffer.fromaddress(0, 0)
world.Iallgatherv([null, 0, MPI.INT], [null, [0] * world.size, MPI.INT]).Wait()
