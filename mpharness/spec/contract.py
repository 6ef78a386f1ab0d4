"""What a backend supports and promises, as data."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from mpharness.spec.arithmetic import Arithmetic
from mpharness.spec.cases import Case
from mpharness.spec.collectives import COLLECTIVES
from mpharness.spec.dtypes import DTYPES
from mpharness.spec.ops import OPS


@dataclass(frozen=True, kw_only=True)
class Contract:
    dtypes: Collection[str] = ("int32", "int64", "float32", "float64")
    ops: Collection[str] = ("sum",)
    collectives: Collection[str] = ()
    """Left empty, these are the ones for which the backend has a method."""
    features: Collection[str] = ()
    """What it can do beyond single calls. Each scenario names those that it needs."""
    withheld: Mapping[str, str] = field(default_factory=dict)
    """Features that it lacks only here, each with the reason that a skipped case gives."""
    most_elements: int | None = None
    """The largest count, or displacement, that its calls take."""
    never_inplace: Collection[str] = ("alltoall", "sendrecv", "alltoallv", "sendrecvv")
    only_inplace: Collection[str] = ()
    result_first: Collection[str] = ()
    """Collectives that, in place, put their result at the buffer's start and leave the rest unspecified."""
    moved_only: Collection[str] = ()
    """Dtypes that it moves but does not reduce."""
    float_only: Collection[str] = ()
    """Ops that it has for floats alone."""
    same_bits: bool = True
    """Ranks that hold the same result are promised the same bits."""
    arithmetic: Arithmetic = field(default_factory=Arithmetic)

    def __post_init__(self) -> None:
        for what, names, known in (("dtype", self.dtypes, DTYPES), ("op", self.ops, OPS)):
            if unknown := [name for name in names if name not in known]:
                raise ValueError(f"unknown {what} {unknown[0]!r}. Choose from: {', '.join(known)}")

    def combines(self, op: str | None, dtype: str) -> bool:
        """Whether an op and a dtype, if it has each, go together."""
        return not op or not (
            dtype in self.moved_only or (op in self.float_only and DTYPES[dtype].kind != "float")
        )

    def lacks(self, call: Case, size: int = 1) -> str | None:
        """Why the backend cannot make this one call on `size` ranks, or `None` if it can."""
        collective, op, dtype = call[:3]
        if collective not in self.collectives:
            return f"the backend has no {collective}"
        if dtype not in self.dtypes:
            return f"the backend has no {dtype}"
        if collective in (self.never_inplace if call.placement == "inplace" else self.only_inplace):
            return f"the backend has no {call.placement} {collective}"
        if self.most_elements and call.elements * size > self.most_elements:
            parts = size if COLLECTIVES[collective].ragged and COLLECTIVES[collective].per_rank else 1
            if call.elements * parts > self.most_elements:
                return f"the backend takes no count above {self.most_elements:,}"
        if op is None:
            return None
        if op not in self.ops:
            return f"the backend has no {op}"
        if not self.combines(op, dtype):
            return f"the backend has no {op} of {dtype}"
        if call.device_scalar and "device-scalars" not in self.features:
            return "the backend takes no scalar from the GPU"
        return None
