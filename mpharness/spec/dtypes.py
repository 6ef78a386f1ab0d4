"""Element types."""

from struct import calcsize
from typing import Any, Literal, NamedTuple

from mpharness.spec.errors import look_up

NumberKind = Literal["signed", "unsigned", "float", "bool", "byte", "extended", "complex", "pair"]
"""`extended` is C's long double, and a `pair` is a value with an index."""


class DType(NamedTuple):
    """An element type, under the name that case ids give it."""

    name: str
    width: int
    """Bytes in an element."""
    kind: NumberKind
    storage: str
    """The NumPy or ml_dtypes name. It differs from `name` only for `byte` and MPI's C-named integers."""
    common: bool = True
    """Whether all suites use it. Any other is left to the suite `ops`, unless the user names it."""
    value: str = ""
    """For a pair, the NumPy name of its value's type. Its index is a C int."""

    @property
    def composite(self) -> bool:
        """Whether an element has several parts or padding, so that it cannot be read as one machine word."""
        return self.kind in ("extended", "complex", "pair")

    @property
    def numpy(self) -> Any:
        """What `numpy.dtype` takes for it."""
        if self.value:
            return {"names": ["value", "index"], "formats": [self.value, "intc"], "aligned": True}
        return self.storage


def _fixed(name: str, width: int, kind: NumberKind) -> DType:
    return DType(name, width, kind, name)


def _c_named(name: str, code: str) -> DType:
    width = calcsize(code)
    if code.isupper():
        return DType(name, width, "unsigned", f"uint{8 * width}")
    return DType(name, width, "signed", f"int{8 * width}")


def _uncommon(name: str, width: int, kind: NumberKind, value: str = "") -> DType:
    return DType(name, width, kind, name, common=False, value=value)


# Add a new one at the end: case ids refer to them by their places here (see `spec.mixing`).
DTYPES = {
    dtype.name: dtype
    for dtype in (
        _fixed("int8", 1, "signed"),
        _fixed("uint8", 1, "unsigned"),
        _fixed("int16", 2, "signed"),
        _fixed("uint16", 2, "unsigned"),
        _fixed("int32", 4, "signed"),
        _fixed("uint32", 4, "unsigned"),
        _fixed("int64", 8, "signed"),
        _fixed("uint64", 8, "unsigned"),
        _fixed("float8_e4m3fn", 1, "float"),
        _fixed("float8_e5m2", 1, "float"),
        _fixed("float8_e4m3fnuz", 1, "float"),
        _fixed("float8_e5m2fnuz", 1, "float"),
        _fixed("float16", 2, "float"),
        _fixed("bfloat16", 2, "float"),
        _fixed("float32", 4, "float"),
        _fixed("float64", 8, "float"),
        _c_named("MPI_SIGNED_CHAR", "b"),
        _c_named("MPI_UNSIGNED_CHAR", "B"),
        _c_named("MPI_SHORT", "h"),
        _c_named("MPI_UNSIGNED_SHORT", "H"),
        _c_named("MPI_INT", "i"),
        _c_named("MPI_UNSIGNED", "I"),
        _c_named("MPI_LONG", "l"),
        _c_named("MPI_UNSIGNED_LONG", "L"),
        _c_named("MPI_LONG_LONG", "q"),
        _c_named("MPI_UNSIGNED_LONG_LONG", "Q"),
        _uncommon("bool", 1, "bool"),
        DType("byte", 1, "byte", "uint8", common=False),
        _uncommon("complex64", 8, "complex"),
        _uncommon("complex128", 16, "complex"),
        _uncommon("longdouble", 16, "extended"),
        _uncommon("clongdouble", 32, "complex"),
        _uncommon("MPI_FLOAT_INT", 8, "pair", "float32"),
        _uncommon("MPI_DOUBLE_INT", 16, "pair", "float64"),
        _uncommon("MPI_LONG_INT", 16, "pair", "int64"),
        _uncommon("MPI_2INT", 8, "pair", "int32"),
        _uncommon("MPI_SHORT_INT", 8, "pair", "int16"),
        _uncommon("MPI_LONG_DOUBLE_INT", 32, "pair", "longdouble"),
    )
}

# As nccl-tests and MPI spell them.
_ALIASES = {
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "MPI_FLOAT": "float32",
    "MPI_DOUBLE": "float64",
    "MPI_C_BOOL": "bool",
    "MPI_BYTE": "byte",
    "complex": "complex64",
    "MPI_C_FLOAT_COMPLEX": "complex64",
    "MPI_C_DOUBLE_COMPLEX": "complex128",
    "long_double": "longdouble",
    "MPI_LONG_DOUBLE": "longdouble",
    "MPI_C_LONG_DOUBLE_COMPLEX": "clongdouble",
}
_SPELLINGS = DTYPES | {alias: DTYPES[name] for alias, name in _ALIASES.items()}


def dtype_named(name: str) -> DType:
    return look_up("dtype", name, _SPELLINGS)
