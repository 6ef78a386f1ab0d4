"""The smallest plug-in backend: one collective. Suites that need more are skipped, with the reason.

mpharness --np 4 --backend examples.allreduce_backend:GatherAndAdd
"""

import numpy as np

from mpharness import Backend, Contract


class GatherAndAdd(Backend):
    contract = Contract(dtypes=("int32", "float32"), ops=("sum",))

    def allreduce(self, call):
        rows = np.empty((call.size, call.elements), call.send.array.dtype)
        self.context.world.comm.Allgather(call.send.array, rows)
        with np.errstate(all="ignore"):
            np.add.reduce(rows, 0, rows.dtype, call.recv.array, initial=None)
