"""A collective over an intercommunicator, in whose larger group the types are unusual. Run on 3 processes.

The first argument is mpi4py's method, such as Scatter or Allgatherv. With `columns` as the second, that group
describes its 6 ints as the 2 columns of a matrix. With `mixed`, its ranks count them in different types.
"""

import sys

import numpy as np
from mpi4py import MPI

world, (name, kind) = MPI.COMM_WORLD, sys.argv[1:]
side = min(world.rank, 1)
inter = world.Split(side).Create_intercomm(0, world, 1 - side)
blocks = np.arange(12, dtype="i").reshape(2, 6)
if not side:
    due, items, datatype = blocks, [6, 6] if name.endswith("v") else 6, MPI.INT
elif kind == "columns":
    due, items = blocks[inter.rank].reshape(2, 3).T.copy(), 2
    datatype = MPI.INT.Create_vector(3, 1, 2).Create_resized(0, 4).Commit()
else:
    due, items = blocks[inter.rank], (6, 2)[inter.rank]
    datatype = MPI.INT.Create_contiguous(6 // items).Commit()

sends = side != name.startswith("Scatter")
data = due.copy() if sends else np.zeros_like(due)
own = [data, items, datatype]
if name.startswith("All"):  # The lone rank sends nothing back.
    nothing = [np.zeros(1, "i"), 0, MPI.INT]
    getattr(inter, name)(*((own, nothing) if sends else (nothing, own)))
else:
    getattr(inter, name)(*((own, None) if sends else (None, own)), 0 if side else MPI.ROOT)
assert (data == due).all(), f"it received {data.ravel()}"
