"""A persistent sum on one rank. The argument is Reduce, Reduce_scatter or Reduce_scatter_block."""

import sys

import numpy as np
from mpi4py import MPI

sent, sums = np.ones(2, "i"), np.zeros(2, "i")
request = getattr(MPI.COMM_SELF, f"{sys.argv[1]}_init")(sent, sums)
request.Start()
request.Wait()
request.Free()
assert (sums == 1).all(), "the sums are wrong"
