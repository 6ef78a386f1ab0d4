"""Reduce of three items of an empty type, by a user op. Run on 3 processes."""

import numpy as np
from mpi4py import MPI

empty, op = MPI.INT.Create_contiguous(0).Commit(), MPI.Op.Create(lambda *_: None, commute=True)
MPI.COMM_WORLD.Reduce([np.zeros(1, "i"), 3, empty], [np.zeros(1, "i"), 3, empty], op)
