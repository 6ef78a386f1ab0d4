"""What a library promises about its arithmetic, beyond IEEE 754."""

from collections.abc import Callable
from typing import NamedTuple

from mpharness.spec.cases import Case


class Arithmetic(NamedTuple):
    """The ways in which a library's sums may differ from those of IEEE 754."""

    saturating_fp8: bool = False
    """fp8 results past the largest finite value, infinities included, may stop at that value."""
    either_neighbour: bool = False
    """Each step of a float sum may round up or down, not only to the nearest value, as in an NVSwitch."""
    accumulate: str | None = None
    """It carries `Contract.accumulate` to the oracle."""
    either_neighbour_in: Callable[[Case, Case], bool] | None = None
    """It takes a case and one of its calls, and narrows `either_neighbour` to those for which it is true."""
