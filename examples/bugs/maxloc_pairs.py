"""Reduce with MAXLOC of 1,031 MPI_DOUBLE_INT, whose extent is more than their size. Run on 3 processes."""

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
pairs = np.zeros((world.size, 1031), np.dtype([("value", "d"), ("index", "i")], align=True))
pairs["index"], got = np.arange(world.size)[:, None], np.zeros_like(pairs[0])
for seed in range(20):
    pairs["value"] = np.random.default_rng(seed).random(pairs.shape)
    world.Reduce([pairs[world.rank], MPI.DOUBLE_INT], [got, MPI.DOUBLE_INT], MPI.MAXLOC)
    assert world.rank or (got["index"] == pairs["value"].argmax(0)).all(), "the pairs are wrong"
