"""Small libraries whose arithmetic is unusual: some are right all the same, and some are not."""

import ml_dtypes
import numpy as np

from mpharness import Arithmetic, Contract
from mpharness.backends.mpi import MpiBackend

FOLDS = {"sum": np.add, "max": np.maximum}


class Gathering(MpiBackend):
    """An AllReduce that hands all ranks' inputs to `result`."""

    offers = Contract(dtypes=("int32", "float32"), ops=tuple(FOLDS), collectives=("allreduce",))

    def __init__(self, context):
        super().__init__(context)
        self.contract = self.offers

    def allreduce(self, call):
        inputs = np.array(call.comm.allgather(call.send.raw.copy())).view(call.send.array.dtype)
        with np.errstate(all="ignore"):
            call.recv.array[:] = self.result(call, inputs)


class WrongWhereUnspecified(Gathering):
    """The last element that overflowed, met NaN or both zeros, or is subnormal, becomes garbage."""

    def result(self, call, inputs):
        result = FOLDS[call.op].reduce(inputs, 0, inputs.dtype)
        exact = FOLDS[call.op].reduce(inputs.astype(float))
        unspecified = (np.abs(exact) > 2**31) | np.isnan(exact) | (np.abs(exact) < 1e-38)
        result[np.flatnonzero(unspecified)[-1:]] = 12345
        return result


class WrongAmongNans(Gathering):
    """It gives garbage only where a whole result is NaN."""

    def result(self, call, inputs):
        result = np.maximum.reduce(inputs)
        if np.isnan(result).all():
            result[-1] = 12345
        return result


class WritesNothing(Gathering):
    def allreduce(self, call):
        pass


class RoundsUpOrDown(Gathering):
    """Each step of a sum goes to the neighbour that a coin chooses. All ranks toss the same coins."""

    offers = Contract(dtypes=("bfloat16",), collectives=("allreduce",))

    def result(self, call, inputs):
        total, *rows = inputs
        for step, row in enumerate(rows):
            exact = total.astype(float) + row.astype(float)
            nearest = exact.astype(np.float32).astype(ml_dtypes.bfloat16)
            error = exact - nearest.astype(float)
            other = np.nextafter(nearest, (np.sign(error) * np.inf).astype(nearest.dtype))
            coins = np.random.default_rng(step).random(len(row)) < 0.5
            total = np.where(coins & (error != 0) & np.isfinite(exact), other, nearest)
        return total


class MayRoundUpOrDown(RoundsUpOrDown):
    offers = Contract(
        dtypes=("bfloat16",), collectives=("allreduce",), arithmetic=Arithmetic(either_neighbour=True)
    )


class RoundsUpOrDownInPlace(RoundsUpOrDown):
    """It rounds so in every call, but its contract allows that only in place."""

    allowed = Arithmetic(
        either_neighbour=True, either_neighbour_in=lambda _, call: call.placement == "inplace"
    )
    offers = Contract(dtypes=("bfloat16",), collectives=("allreduce",), arithmetic=allowed)
