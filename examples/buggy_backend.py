"""Two releases of a small library, each with one bug, for trying out reports, `--expect` and `compare`.

mpharness --np 2 --backend examples/buggy_backend.py:Old
"""

import numpy as np

from mpharness import Backend, Contract

FOLDS = {"sum": np.add, "min": np.minimum, "max": np.maximum}


class Old(Backend):
    """It compares unsigned integers as signed ones, as MPICH 4.0.2 did."""

    contract = Contract(dtypes=("int32", "uint32", "float32"), ops=tuple(FOLDS))

    def allreduce(self, call):
        rows = np.empty((call.size, call.elements), call.send.array.dtype)
        self.context.world.comm.Allgather(call.send.array, rows)
        with np.errstate(all="ignore"):
            self.fold(FOLDS[call.op], rows, call.recv.array)

    def fold(self, op, rows, result):
        if rows.dtype == np.uint32:
            rows, result = rows.view(np.int32), result.view(np.int32)
        op.reduce(rows, 0, rows.dtype, result, initial=None)


class New(Old):
    """That bug is fixed, but a new path for long float sums forgets the last partial vector."""

    def fold(self, op, rows, result):
        count = len(result)
        if op is np.add and rows.dtype == np.float32 and count > 1024:
            count -= count % 8
        op.reduce(rows[:, :count], 0, rows.dtype, result[:count], initial=None)
