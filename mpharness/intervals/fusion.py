"""Running a function of many elementwise steps as one CUDA kernel.

On a GPU each step of array code costs a launch, which takes far longer than its arithmetic. So a `fused`
function is run once on `Expression`s, which write its steps down as C, and that is compiled. The host runs
the same function on its arrays.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import is_dataclass
from functools import cache, wraps
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

_Function = TypeVar("_Function", bound=Callable[..., Any])

C_TYPES = {"float64": "double", "int64": "long long", "uint64": "unsigned long long", "bool": "bool"}
_IN_C = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "negative": "-{0}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "greater": "{0} > {1}",
    "greater_equal": "{0} >= {1}",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "invert": "!{0}",  # It is used only on truth values.
    "absolute": "fabs({0})",
    "exp": "exp({0})",
    "floor": "floor({0})",
    "rint": "rint({0})",
    "nextafter": "nextafter({0}, {1})",
    # As in NumPy, a NaN comes through these.
    "sign": "{0} > 0 ? 1.0 : {0} < 0 ? -1.0 : {0} == 0 ? 0.0 : {0}",
    "maximum": "{0} > {1} || {0} != {0} ? {0} : {1}",
    "minimum": "{0} < {1} || {0} != {0} ? {0} : {1}",
}


class Expression(NDArrayOperatorsMixin):
    """One element of an array, as a variable of C. Each operation on it adds a line to `lines`."""

    def __init__(self, lines: list[str], dtype: Any, source: str) -> None:
        self.lines, self.dtype, self.name = lines, np.dtype(dtype), f"v{len(lines)}"
        lines.append(f"const {C_TYPES[self.dtype.name]} {self.name} = {source};")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, out: Any = None) -> "Expression":
        kinds = (getattr(each, "dtype", type(each)) for each in operands)
        *dtypes, result = ufunc.resolve_dtypes((*kinds, None))
        return Expression(self.lines, result, _IN_C[ufunc.__name__].format(*map(_in_c, operands, dtypes)))

    def __array_function__(self, function: Any, types: Any, operands: Any, keywords: Any) -> Any:
        if function is np.clip:
            return operands[0].clip(*operands[1:])
        if function is not np.where:
            return NotImplemented
        condition, *choices = operands
        dtype = np.result_type(*(getattr(each, "dtype", each) for each in choices))
        first, second = (_in_c(each, dtype) for each in choices)
        return Expression(self.lines, dtype, f"{_in_c(condition, np.dtype(bool))} ? {first} : {second}")

    def __bool__(self) -> bool:
        raise TypeError("a fused function cannot branch on its arrays")

    def clip(self, low: float, high: float) -> Any:
        return np.minimum(np.maximum(cast(Any, self), low), high)

    def astype(self, dtype: Any, copy: bool = True) -> "Expression":
        return self if self.dtype == dtype else Expression(self.lines, dtype, self.name)

    def view(self, dtype: Any) -> "Expression":
        """Return a float64's bits as an integer, or the reverse."""
        convert = "__double_as_longlong" if self.dtype.kind == "f" else "__longlong_as_double"
        return Expression(self.lines, dtype, f"{convert}({self.name})")


def _in_c(operand: Any, dtype: np.dtype[Any]) -> str:
    """Return a variable or a number as C of this type. A float is written as its bits, which is exact."""
    if isinstance(operand, Expression):
        source = operand.name
    elif dtype.kind == "f":
        source = f"__longlong_as_double({np.float64(operand).view(np.uint64):#x}ull)"
    else:
        source = f"{int(operand)}ll"
    return f"(({C_TYPES[dtype.name]}){source})"


class _ArrayNumber(NamedTuple):
    """It stands for an array, by its number."""

    number: int


class _Node(NamedTuple):
    """It stands for a tuple or a dataclass."""

    kind: Any
    parts: tuple[Any, ...]


def _outline(thing: Any, array_type: type, arrays: list[Any]) -> Any:
    """Return something with numbers for its arrays, which are added to `arrays` unless they are there."""
    if isinstance(thing, array_type):
        for number, known in enumerate(arrays):
            if known is thing:
                return _ArrayNumber(number)
        arrays.append(thing)
        return _ArrayNumber(len(arrays) - 1)
    if isinstance(thing, tuple):
        parts: Any = thing
    elif is_dataclass(thing):
        parts = [getattr(thing, name) for name in thing.__dataclass_fields__]
    else:
        return thing
    return _Node(type(thing), tuple([_outline(part, array_type, arrays) for part in parts]))


def _filled(outline: Any, arrays: Sequence[Any]) -> Any:
    """Return what an outline stands for, with these arrays."""
    if isinstance(outline, _ArrayNumber):
        return arrays[outline.number]
    if not isinstance(outline, _Node):
        return outline
    parts = [_filled(part, arrays) for part in outline.parts]
    return tuple(parts) if outline.kind is tuple else outline.kind(*parts)


def _gpu_array_type() -> type | None:
    return getattr(sys.modules.get("cupy"), "ndarray", None)


def _kernel(name: str, inputs: Sequence[str], outputs: Sequence[str], body: str) -> Any:
    """Return the kernel of this C. It must round each step as the host does, so it contracts none."""
    declared = ", ".join(inputs), ", ".join(outputs)
    return sys.modules["cupy"].ElementwiseKernel(*declared, body, f"fused_{name}", options=("--fmad=false",))


@cache
def _compiled(function: Any, outline: Any, dtypes: tuple[Any, ...]) -> tuple[Any, Any]:
    """Return the function's kernel, if it needs one, and the outline of its result.

    The places in that outline count the inputs, and then the kernel's outputs.
    """
    lines: list[str] = []
    variables = [Expression(lines, dtype, f"in{number}") for number, dtype in enumerate(dtypes)]
    arguments, keywords = _filled(outline, variables)
    result = _outline(function(*arguments, **dict(keywords)), Expression, variables)
    if not (made := variables[len(dtypes) :]):
        return None, result
    lines += [f"out{number} = {each.name};" for number, each in enumerate(made)]
    inputs = [f"{dtype.name} in{number}" for number, dtype in enumerate(dtypes)]
    outputs = [f"{each.dtype.name} out{number}" for number, each in enumerate(made)]
    return _kernel(function.__name__, inputs, outputs, "\n".join(lines)), result


def fused(function: _Function) -> _Function:
    """Return an elementwise function that, on a GPU's arrays, is one kernel.

    Its arrays may lie in tuples and dataclasses, and each array that it makes gets the shape of them all. Any
    other argument is compiled in, so it must take few values.
    """

    @wraps(function)
    def run(*arguments: Any, **keywords: Any) -> Any:
        arrays: list[Any] = []
        if array_type := _gpu_array_type():
            outline = _outline((arguments, tuple(keywords.items())), array_type, arrays)
        if not arrays:
            return function(*arguments, **keywords)
        kernel, result = _compiled(function, outline, tuple([array.dtype for array in arrays]))
        made = kernel(*arrays) if kernel else ()
        return _filled(result, [*arrays, *(made if isinstance(made, tuple) else [made])])

    return cast(_Function, run)
