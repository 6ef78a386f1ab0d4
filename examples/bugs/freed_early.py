"""An Iallreduce whose datatype is freed before the wait, as MPI allows. Run on 2 processes."""

import numpy as np
from mpi4py import MPI

world, count, types = MPI.COMM_WORLD, 4099, []
datatype = MPI.INT.Create_contiguous(count).Commit()
op = MPI.Op.Create(lambda lower, higher, datatype: types.append(datatype.size), commute=True)
data = np.ones(count, "i")
request = world.Iallreduce(MPI.IN_PLACE, [data, 1, datatype], op)
datatype.Free()
other = MPI.BYTE.Create_contiguous(1).Commit()  # It takes the freed type's memory.
request.Wait()
assert set(types) <= {4 * count}, f"the op was given types of {types} bytes"
