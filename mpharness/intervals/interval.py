"""The array that a reference is given in place of each input."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NoReturn

import ml_dtypes  # noqa: F401  It teaches NumPy the names of bfloat16 and fp8.
import numpy as np

from mpharness.intervals.arrays import Array, module_of, to_numbers
from mpharness.intervals.sums import Terms, one_term
from mpharness.intervals.values import Rules, Value, constant, given
from mpharness.oracle.formats import FORMATS, Format
from mpharness.spec.errors import UsageError


@dataclass(frozen=True)
class Evaluation:
    """What all the arrays in one run of a reference share."""

    rules: Rules
    ranks: int
    has_fp8: bool
    """Whether an input is fp8."""

    @property
    def form(self) -> Format:
        return FORMATS[self.rules.dtype]


class _CallableSize(int):
    """The number of elements, as NumPy's `size` is, which can also be called, as torch's is."""

    shape: tuple[int, ...]

    def __call__(self, dim: int | None = None) -> int | tuple[int, ...]:
        return self.shape if dim is None else self.shape[dim]


@dataclass(eq=False, repr=False)
class IntervalArray:
    """An array whose every element is a range of values. Its operators and methods are in `spellings`."""

    content: Value | Terms
    evaluation: Evaluation
    dtype_name: str
    rank_axes: frozenset[int] = frozenset()
    """The axes along which elements come from different ranks, counted from the end: -1 is the last."""
    owners: frozenset[int | str] = frozenset()
    """The places on such axes that were picked to make this array: ranks, or the text of other indices."""
    from_integers: bool = False
    """Whether it was made of integers alone, so that it may be used as an index or a condition."""
    is_view: bool = field(default=False, init=False)
    """Whether NumPy and torch would share its memory with another array."""
    may_be_pair: bool = field(default=False, init=False)
    """Whether torch would have returned values and indices here, where NumPy returns values."""

    __array_priority__ = 1000
    device = "cpu"

    @property
    def value(self) -> Value:
        return self.content if isinstance(self.content, Value) else self.content.value

    @property
    def terms(self) -> Terms:
        if isinstance(self.content, Terms):
            return self.content
        return one_term(self.content, self.evaluation.rules)

    @property
    def xp(self) -> Any:
        return module_of(self.content.low)

    @property
    def is_integer(self) -> bool:
        """Whether it holds integers or truth values."""
        return self.dtype_name not in FORMATS

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.content.low.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> _CallableSize:
        size = _CallableSize(self.content.low.size)
        size.shape = self.shape
        return size

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.dtype_name)

    def holding(self, content: Value | Terms, **changes: Any) -> "IntervalArray":
        """Return an array like this one with other elements."""
        return replace(self, content=content, **changes)

    def lift(self, other: Any) -> "IntervalArray":
        """Return a number, or a plain array of any library, as an array to combine with this one."""
        if isinstance(other, IntervalArray):
            return other
        form = self.content.form
        if is_number(other):
            integral = isinstance(other, int | np.integer | np.bool_) and self.is_integer
            if not integral:
                name = self.evaluation.rules.dtype if self.is_integer else self.dtype_name
                return IntervalArray(constant(float(other), form, self.content.low), self.evaluation, name)
        if isinstance(other, str) or other is None:
            raise UsageError(f"{other!r} is neither a number nor an array")
        name = name_of_dtype(other.dtype if hasattr(other, "dtype") else np.asarray(other).dtype)
        numbers = to_numbers(other, self.xp)
        return IntervalArray(
            given(numbers, numbers, form), self.evaluation, name, from_integers=name not in FORMATS
        )

    def integers(self) -> Array:
        """Return the elements as a plain array, for use as indices or counts."""
        value = self.value
        if not (self.is_integer and self.from_integers):
            self.refuse_to_be_plain()
        return value.low.astype(bool if self.dtype_name == "bool" else np.int64)

    def refuse_to_be_plain(self, *_: Any, **__: Any) -> NoReturn:
        raise UsageError(
            "a reference cannot branch on a value, index by it, or make a plain number or array of it, "
            "because each element is a range of values. Use where() to choose, astype() to cast "
            "and stack() to collect"
        )

    def __len__(self) -> int:
        return len(self.content.low)

    def __repr__(self) -> str:
        return f"IntervalArray(low={self.value.low}, high={self.value.high}, dtype={self.dtype_name})"

    if TYPE_CHECKING:

        def __getitem__(self, key: Any) -> "IntervalArray": ...


def is_number(thing: Any) -> bool:
    return isinstance(thing, int | float | np.generic) and not isinstance(thing, str | np.complexfloating)


def name_of_dtype(dtype: Any) -> str:
    """Return NumPy's name for a dtype of NumPy, torch or Python."""
    name = str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else dtype
    found = np.dtype(name)
    if found.name not in FORMATS and found.kind not in "biu":
        raise UsageError(f"a reference cannot use the dtype {found.name}")
    return found.name
