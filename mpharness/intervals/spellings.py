"""NumPy's and torch's names for what a reference can do. Importing this gives them to `IntervalArray`."""

from collections.abc import Callable, Iterator
from functools import partial
from inspect import signature
from math import log
from typing import Any

import numpy as np

from mpharness.intervals import functions, matrices, shapes
from mpharness.intervals import operations as ops
from mpharness.intervals.interval import IntervalArray
from mpharness.spec.errors import UsageError

Operation = Callable[..., Any]


class MissingOperation(UsageError, AttributeError):
    """A reference used an operation that has no bounds. `hasattr` takes it for a missing attribute."""

    def __init__(self, name: str) -> None:
        super().__init__(f"a reference cannot use {name}. docs/reference/kernels.md lists what it can use")


class _ValuesAndIndices:
    """What torch's `max` and `min` return along an axis. The indices are not known."""

    def __init__(self, values: IntervalArray) -> None:
        self.values = values
        self.indices = _UnknownIndices()

    def __iter__(self) -> Iterator[Any]:
        return iter((self.values, self.indices))

    def __getitem__(self, place: int) -> Any:
        return (self.values, self.indices)[place]


class _UnknownIndices:
    """The indices that torch's `max` and `min` return, any use of which is refused."""

    def __getattr__(self, name: str) -> Any:
        raise UsageError(
            "a reference cannot use the place of a maximum or minimum, which rounding may change"
        )


def _torch_extreme(reduce: Operation, choose: Operation) -> Operation:
    def operation(x: Any, axis: Any = None, keepdims: bool = False, *, other: Any = None) -> Any:
        if other is not None or hasattr(axis, "shape"):
            return choose(x, axis if other is None else other)
        return reduce(x) if axis is None else _ValuesAndIndices(reduce(x, axis, keepdims))

    return operation


def _numpy_variance(
    x: IntervalArray, axis: Any = None, *, ddof: float = 0, keepdims: bool = False, correction: float = 0
) -> IntervalArray:
    return ops.variance(x, axis, keepdims, correction=ddof or correction)


def _torch_variance(
    x: IntervalArray,
    axis: Any = None,
    unbiased: bool = True,
    keepdims: bool = False,
    *,
    correction: float | None = None,
) -> IntervalArray:
    return ops.variance(x, axis, keepdims, correction=int(unbiased) if correction is None else correction)


def _root_of(variance: Operation) -> Operation:
    return lambda *args, **named: ops.power(ops.maximum(variance(*args, **named), 0.0), 0.5)


def _to(
    x: IntervalArray,
    *targets: Any,
    dtype: Any = None,
    device: Any = None,
    non_blocking: bool = False,
    copy: bool = False,
) -> IntervalArray:
    """Return the array in the dtype among torch's arguments, which may also name a device."""
    for target in targets:
        if isinstance(target, IntervalArray) or type(target).__name__ == "Tensor":
            dtype = target.dtype
        elif not isinstance(target, str | int) and type(target).__name__ != "device":
            dtype = target
    return ops.copy(x) if dtype is None else ops.cast(x, dtype)


def _view(x: IntervalArray, *sizes: Any) -> IntervalArray:
    if not sizes or not isinstance(sizes[0], int | np.integer | tuple | list):
        raise MissingOperation("view() to reinterpret bits")
    return shapes.reshape(x, *sizes)


def _swapped(operation: Operation) -> Operation:
    return lambda x, other: operation(other, x)


def _negated(operation: Operation) -> Operation:
    return lambda x, other: ops.logical_not(operation(x, other))


_greater = _swapped(ops.less)

# Each key holds the names of one operation.
_COMMON: dict[str, Operation] = {
    "add": ops.add,
    "subtract sub": ops.subtract,
    "multiply mul": ops.multiply,
    "divide true_divide div truediv": ops.divide,
    "floor_divide floordiv": ops.of_integers("floor_divide"),
    "remainder mod": ops.of_integers("remainder"),
    "negative neg": ops.negative,
    "positive pos copy clone contiguous detach cpu cuda": ops.copy,
    "power pow float_power": ops.power,
    "square": ops.square,
    "sqrt": ops.function(functions.root),
    "rsqrt": ops.rsqrt,
    "reciprocal": ops.reciprocal,
    "absolute abs fabs": ops.absolute,
    "exp": ops.exp,
    "exp2": ops.function(functions.exponential, log(2)),
    "log": ops.function(functions.logarithm),
    "log2": ops.function(functions.logarithm, 1 / log(2)),
    "log10": ops.function(functions.logarithm, 1 / log(10)),
    "log1p": lambda x: ops.function(functions.logarithm)(ops.add(x, 1.0)),
    "expm1": lambda x: ops.subtract(ops.exp(x), 1.0),
    "sin": ops.function(functions.wave, "sin"),
    "cos": ops.function(functions.wave, "cos"),
    "tanh": ops.tanh,
    "erf special_erf": ops.function(functions.erf),
    "sigmoid expit special_expit": ops.sigmoid,
    "silu": lambda x, inplace=False: ops.silu(x),
    "relu": lambda x, inplace=False: ops.maximum(x, 0),
    "gelu": ops.gelu,
    "softmax": lambda x, axis, dtype=None, _stacklevel=0: ops.softmax(x, axis, dtype),
    "rms_norm": ops.rms_norm,
    "layer_norm": ops.layer_norm,
    "maximum fmax clamp_min": lambda x, min: ops.maximum(x, min),
    "minimum fmin clamp_max": lambda x, max: ops.minimum(x, max),
    "clip clamp": ops.clip,
    "rint round around": ops.nearest_integer,
    "floor": ops.rising("floor"),
    "ceil": ops.rising("ceil"),
    "trunc": ops.rising("trunc"),
    "sign": ops.rising("sign"),
    "less lt": ops.less,
    "greater gt": _greater,
    "less_equal le": _negated(_greater),
    "greater_equal ge": _negated(ops.less),
    "eq": ops.equal,
    "not_equal ne": _negated(ops.equal),
    "logical_and bitwise_and and": ops.logical(ops.minimum),
    "logical_or bitwise_or or": ops.logical(ops.maximum),
    "logical_not bitwise_not invert": ops.logical(ops.logical_not),
    "where": ops.where,
    "masked_fill": lambda x, mask, value: ops.where(mask, value, x),
    "sum": ops.total,
    "mean": ops.mean,
    "amax": ops.amax,
    "amin": ops.amin,
    "norm vector_norm linalg_norm linalg_vector_norm": ops.norm,
    "matmul mm bmm mv": lambda x, other: matrices.matmul(x, other),
    "dot": matrices.dot,
    "outer": lambda x, other: matrices.einsum("i,j->ij", x, other),
    "addmm": lambda bias, x, other: ops.add(matrices.matmul(x, other), bias),
    "linear": matrices.linear,
    "einsum": matrices.einsum,
    "reshape": shapes.reshape,
    "view": _view,
    "view_as reshape_as": lambda x, other: shapes.reshape(x, other.shape),
    "flatten ravel": shapes.flatten,
    "unflatten": shapes.unflatten,
    "transpose": shapes.transpose,
    "permute t": shapes.permute,
    "swapaxes swapdims": shapes.swapaxes,
    "moveaxis movedim": shapes.moveaxis,
    "expand_dims unsqueeze": shapes.expand_dims,
    "squeeze": shapes.squeeze,
    "broadcast_to expand": shapes.broadcast_to,
    "expand_as": lambda x, other: shapes.broadcast_to(x, other.shape),
    "repeat_interleave": shapes.repeat,
    "tile": shapes.tile,
    "flip": shapes.flip,
    "roll": shapes.roll,
    "narrow": lambda x, axis, start, length: shapes.along(x, axis, slice(start, start + length or None)),
    "select index_select": lambda x, axis, index: shapes.along(x, axis, index),
    "concatenate concat cat": shapes.concatenate,
    "stack": shapes.stack,
    "hstack": shapes.hstack,
    "vstack": shapes.vstack,
    "array_split tensor_split": shapes.array_split,
    "chunk": shapes.chunk,
    "unbind": shapes.unbind,
    "unstack": shapes.unbind,
    "zeros_like empty_like": lambda x, **named: shapes.full_like(x, 0, **named),
    "ones_like": lambda x, **named: shapes.full_like(x, 1, **named),
    "full_like": shapes.full_like,
    "new_zeros new_empty": lambda x, *sizes, **named: shapes.full_like(
        x, 0, shape=shapes.spread(sizes), **named
    ),
    "astype type": lambda x, dtype, copy=True: ops.cast(x, dtype),
    "type_as": lambda x, other: ops.cast(x, other.dtype),
    "to": _to,
    "float": partial(ops.cast, dtype="float32"),
    "double": partial(ops.cast, dtype="float64"),
    "half": partial(ops.cast, dtype="float16"),
    "bfloat16": partial(ops.cast, dtype="bfloat16"),
    "int": partial(ops.cast, dtype="int32"),
    "long": partial(ops.cast, dtype="int64"),
    "bool": partial(ops.cast, dtype="bool"),
    "dim ndim": lambda x: x.ndim,
    "numel size": lambda x: int(x.size),
    "shape": lambda x: x.shape,
    "item": lambda x: x.integers().item(),
    "tolist": lambda x: x.integers().tolist(),
}
_SHARED = {name: operation for names, operation in _COMMON.items() for name in names.split()}
_NUMPY: dict[str, Operation] = _SHARED | {
    "equal": ops.equal,
    "max": ops.amax,
    "min": ops.amin,
    "var": _numpy_variance,
    "std": _root_of(_numpy_variance),
    "split": shapes.split_evenly,
    "repeat": shapes.repeat,
    "take": lambda x, indices, axis: shapes.along(x, axis, indices),
}
_TORCH: dict[str, Operation] = _SHARED | {
    "max": _torch_extreme(ops.amax, ops.maximum),
    "min": _torch_extreme(ops.amin, ops.minimum),
    "var": _torch_variance,
    "std": _root_of(_torch_variance),
    "split": shapes.split_by_size,
    "repeat": shapes.tile,
}
_KEYWORDS = {"dim": "axis", "dims": "axis", "keepdim": "keepdims", "a_min": "min", "a_max": "max", "p": "ord"}
_KEYWORDS |= {"input": "x", "tensors": "arrays", "shift": "shifts", "split_size": "split_size_or_sections"}
_REDUCTIONS = {"add": "sum", "maximum": "amax", "minimum": "amin"}


def _call(table: dict[str, Operation], name: str, shown: str, args: Any, named: dict[str, Any]) -> Any:
    """Run the operation with this name. `shown` is how the user wrote it."""
    if name not in table:
        raise MissingOperation(shown)
    named = {_KEYWORDS.get(key, key): value for key, value in named.items() if value is not None}
    if name == "permute" and "axis" in named:
        named["axes"] = named.pop("axis")
    try:
        return table[name](*args, **named)
    except TypeError:
        try:
            signature(table[name]).bind(*args, **named)
        except TypeError as error:
            raise UsageError(f"a reference cannot call {shown} in this way: {error}") from None
        raise


def _method(x: IntervalArray, name: str, /, *args: Any, **named: Any) -> Any:
    """Run a method. Where NumPy and torch differ, the arguments tell which is meant."""
    in_numpy = bool({"axis", "keepdims", "ddof"} & named.keys())
    in_torch = bool({"dim", "keepdim", "unbiased", "correction"} & named.keys()) or len(args) > 1
    if name == "where":
        return ops.where(args[0], x, *args[1:], **named)
    if name in ("max", "min") and not in_torch and not any(hasattr(arg, "shape") for arg in args):
        result = _call(_NUMPY, name, f".{name}()", (x, *args), named)
        result.may_be_pair = bool(args) and not in_numpy
        return result
    if name in ("var", "std") and not in_numpy and not in_torch:
        raise UsageError(f".{name}() divides by n in NumPy and by n - 1 in torch. Give ddof= or correction=")
    if (
        name == "repeat"
        and not in_numpy
        and (len(shapes.spread(args)) < max(x.ndim, 2) or (x.ndim == 2 == len(args) and args[1] < 1))
    ):
        raise UsageError(".repeat() differs in NumPy and torch. Give axis=, or use tile or repeat_interleave")
    return _call(_NUMPY if in_numpy and name != "split" else _TORCH, name, f".{name}()", (x, *args), named)


def _attribute(x: IntervalArray, name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    if name == "T":
        return shapes.permute(x)
    if name == "mT":
        return shapes.swapaxes(x, -1, -2)
    if name == "values" and x.may_be_pair:
        return ops.copy(x)
    if name not in _TORCH and name != "take":
        raise MissingOperation(f".{name}")
    return partial(_method, x, name)


def _array_ufunc(x: IntervalArray, ufunc: Any, method: str, *args: Any, **named: Any) -> Any:
    name = ufunc.__name__.removeprefix("cupy_")
    out = named.get("out")
    if out is not None and out[0] is args[0] and not isinstance(args[0], IntervalArray):
        del named["out"]  # This is `plain += interval`, which takes the result as the name's new value.
    if method == "reduce" and name in _REDUCTIONS:
        return _call(
            _NUMPY,
            _REDUCTIONS[name],
            f"np.{name}.reduce",
            args,
            ({} if len(args) > 1 else {"axis": 0}) | named,
        )
    if method != "__call__":
        raise MissingOperation(f"np.{name}.{method}")
    return _call(_NUMPY, name, f"np.{name}", args, named)


def _array_function(x: IntervalArray, function: Any, types: Any, args: Any, named: dict[str, Any]) -> Any:
    return _call(_NUMPY, function.__name__, f"np.{function.__name__}", args, named)


def _torch_function(cls: type, function: Any, types: Any, args: Any = (), named: Any = None) -> Any:
    name = function.__name__
    if name.startswith("__"):  # This is an operator of a plain tensor.
        name = name.strip("_")
        if name not in _TORCH and name[0] in "ir":
            name, args = name[1:], args if name[0] == "i" else args[::-1]
    elif name in ("add_", "sub_", "mul_", "div_"):
        raise UsageError(
            "a plain tensor cannot be changed in place by a reference. Write a = a + b for a += b"
        )
    return _call(_TORCH, name, f"torch.{name}", args, named or {})


def _as_plain_array(x: IntervalArray, dtype: Any = None, copy: Any = None) -> Any:
    integers = x.integers()
    return np.asarray(integers if x.xp is np else integers.get(), dtype)


def _install() -> None:
    special: dict[str, Any] = {
        "getattr": _attribute,
        "getitem": shapes.index,
        "setitem": shapes.assign,
        "iter": shapes.rows,
        "array": _as_plain_array,
        "array_ufunc": _array_ufunc,
        "array_function": _array_function,
        "torch_function": classmethod(_torch_function),
        "bool": lambda x: bool(x.integers()),
        "index": lambda x: x.integers().item(),
        "float": lambda x: float(x.integers().item()),
    }
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or"):
        special[name], special[f"r{name}"] = _SHARED[name], _swapped(_SHARED[name])
    for name in ("neg", "pos", "abs", "invert", "round", "lt", "le", "gt", "ge", "eq", "ne"):
        special[name] = _SHARED[name]
    for name, method in special.items():
        setattr(IntervalArray, f"__{name}__", method)


_install()
