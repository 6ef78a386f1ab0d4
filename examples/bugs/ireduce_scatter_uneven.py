"""Ireduce_scatter in which each rank gets as many ints as its number. Run on 4 processes."""

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
counts, sums = range(world.size), np.zeros(world.rank, "i")
world.Ireduce_scatter(np.ones(sum(counts), "i"), sums, counts).Wait()
assert (sums == world.size).all(), "the sums are wrong"
