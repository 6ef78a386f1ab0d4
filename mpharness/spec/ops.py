"""The reduction operators, as records. The oracle reads their fields and never their names.

`Case.op` and `Call.op` hold an op's name, and `OPS[name]` is its record.
"""

from dataclasses import dataclass
from math import inf
from typing import Literal

from mpharness.spec.dtypes import DType, NumberKind
from mpharness.spec.errors import look_up

INTEGERS: tuple[NumberKind, ...] = ("signed", "unsigned")
_REAL: tuple[NumberKind, ...] = (*INTEGERS, "float", "extended")


@dataclass(frozen=True, slots=True)
class Op:
    """A reduction op: how it combines values, and which dtypes it takes."""

    name: str
    fold: str
    """The name of the NumPy ufunc that combines two ranks' values, or of a function in `oracle/folds.py`.

    On integers it may be any that gives the same result in every order, such as `bitwise_xor`. On floats
    it is `add`, `multiply`, `minimum` or `maximum`, for which the oracle has bounds.
    """
    identity: float
    """The value that leaves a result as it is. On integers, -1 has every bit set."""
    design: Literal["terms", "factors", "extremes", "bits", "truths", "maps"]
    """The inputs that keep each rank's share visible in the result. `oracle/ordinary.py` makes them."""
    kinds: tuple[NumberKind, ...] = (*INTEGERS, "float")
    """The kinds of dtype that it is defined on."""
    averages: bool = False
    """Whether the result is divided by the number of ranks."""
    takes_scalar: bool = False
    """Whether each rank's input is first multiplied by a scalar of that rank's own."""
    common: bool = True
    """Whether all suites use it. Any other is left to the suite `ops`, unless the user names it."""
    user_defined: bool = False
    """Whether the library is handed a function for it."""
    commutes: bool = True
    """If it does not, the ranks' inputs must be combined in the order of the ranks."""

    def serves(self, dtype: DType) -> bool:
        """Return whether the op is defined on this dtype."""
        return dtype.kind in self.kinds

    @property
    def scales(self) -> bool:
        """Whether it divides or multiplies as well as folds."""
        return self.averages or self.takes_scalar

    @property
    def selects(self) -> bool:
        """Whether its result is one of its inputs, as in min and max."""
        return self.fold in ("minimum", "maximum")


# Add a new one at the end: case ids refer to them by their places here (see `spec.mixing`).
OPS = {
    op.name: op
    for op in (
        Op("sum", "add", 0, "terms", (*_REAL, "complex")),
        Op("prod", "multiply", 1, "factors", (*_REAL, "complex")),
        Op("min", "minimum", inf, "extremes", _REAL),
        Op("max", "maximum", -inf, "extremes", _REAL),
        Op("avg", "add", 0, "terms", averages=True),
        Op("premulsum", "add", 0, "terms", takes_scalar=True),
        Op("band", "bitwise_and", -1, "bits", (*INTEGERS, "byte"), common=False),
        Op("bor", "bitwise_or", 0, "bits", (*INTEGERS, "byte"), common=False),
        Op("bxor", "bitwise_xor", 0, "bits", (*INTEGERS, "byte"), common=False),
        Op("land", "logical_and", 1, "truths", (*INTEGERS, "bool"), common=False),
        Op("lor", "logical_or", 0, "truths", (*INTEGERS, "bool"), common=False),
        Op("lxor", "logical_xor", 0, "truths", (*INTEGERS, "bool"), common=False),
        Op("minloc", "minimum", inf, "extremes", ("pair",), common=False),
        Op("maxloc", "maximum", -inf, "extremes", ("pair",), common=False),
        Op("usersum", "add", 0, "terms", INTEGERS, common=False, user_defined=True),
        Op("usercompose", "compose", 0, "maps", INTEGERS, common=False, user_defined=True, commutes=False),
    )
}

# As nccl-tests spells it.
_SPELLINGS = OPS | {"mulsum": OPS["premulsum"]}


def op_named(name: str) -> str:
    """Return the name that `OPS` has for this spelling of an op, or raise a UsageError."""
    return look_up("op", name, _SPELLINGS).name


def takes_scalar(name: str | None) -> bool:
    """Return whether a call with this op has a scalar. A call that only moves data has the op `None`."""
    return name is not None and OPS[name].takes_scalar
