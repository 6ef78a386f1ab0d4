"""The library's derived datatypes for the type maps of a layout, and user ops that work on them."""

import ctypes
from functools import partial
from typing import Any

import numpy as np
from mpi4py import MPI

from mpharness.backends.mpi.dtypes import MPI_DATATYPES
from mpharness.backends.mpi.library import c_function
from mpharness.backends.mpi.ops import MPI_OPS, fold
from mpharness.memory.spread import run_pairs
from mpharness.spec.dtypes import DType
from mpharness.spec.layouts import PREDEFINED, TypeMap
from mpharness.spec.ops import OPS

Handle: Any = ctypes.c_int if MPI._sizeof(MPI.Comm) == ctypes.sizeof(ctypes.c_int) else ctypes.c_void_p
"""A handle is an int in MPICH, and a pointer in Open MPI."""
_UserFunction = ctypes.CFUNCTYPE(
    None, ctypes.c_void_p, ctypes.c_void_p, ctypes.POINTER(ctypes.c_int), ctypes.c_void_p
)


class DerivedTypes:
    """The datatypes that one call has made, and the op that reduces them."""

    def __init__(self, dtype: DType) -> None:
        self._width, self._element = dtype.width, MPI_DATATYPES[dtype.name]
        self._made: dict[tuple[TypeMap, int], MPI.Datatype] = {}
        self._op: Any = None
        self._function: object = None
        """The op's function, which outlives the op while a request needs it. One of mpi4py's would not."""

    def get(self, item: TypeMap, address: int = 0) -> MPI.Datatype:
        """Return the committed type of a map, moved by `address` bytes."""
        if item == PREDEFINED and not address:
            return self._element
        if (item, address) not in self._made:
            self._made[item, address] = self._build(item, address).Commit()
        return self._made[item, address]

    def op(self, name: str, item: TypeMap) -> object:
        """Return the C handle of the op for items of this type."""
        if item == PREDEFINED:
            return Handle(MPI_OPS[name].handle)
        self._function, op = _UserFunction(partial(_combine, name, item, self._width)), Handle()
        if code := c_function("MPI_Op_create")(self._function, OPS[name].commutes, ctypes.byref(op)):
            raise MPI.Exception(code)
        self._op = op
        return Handle(op.value)

    def free(self) -> None:
        """Free all the types, and the op."""
        while self._made:
            self._made.popitem()[1].Free()
        op, self._op = self._op, None
        if op is not None and (code := c_function("MPI_Op_free")(ctypes.byref(op))):
            raise MPI.Exception(code)

    def _build(self, item: TypeMap, address: int) -> MPI.Datatype:
        """Make the type from the inside out. MPI lets the inner ones be freed at once."""
        element, width = self._element, self._width
        shift = address + item.shift * width
        layers: list[MPI.Datatype] = []
        if item.repeats > 1:
            layers.append(element.Create_vector(item.repeats, item.lengths[0], item.stride))
        elif len(item.lengths) > 1:
            layers.append(element.Create_indexed(item.lengths, item.starts))
        elif shift and item.lengths:
            layers.append(element.Create_hindexed(item.lengths, [shift]))
            shift = 0
        else:
            layers.append(element.Create_contiguous(sum(item.lengths)))
        if shift:
            layers.append(MPI.Datatype.Create_struct([1], [shift], layers[-1:]))
        if item.bounds:
            layers.append(layers[-1].Create_resized(item.bounds[0] * width, item.bounds[1] * width))
        for inner in layers[:-1]:
            inner.Free()
        return layers[-1]


def _combine(
    name: str, item: TypeMap, width: int, lower: int, higher: int, count: Any, datatype: int
) -> None:
    """Apply a user op to the items at two addresses, and leave the results at the second."""
    items = count[0]
    if not (item.lengths and items):
        return
    low, high = item.reach
    size = ((items - 1) * item.extent + high - low) * width
    packed = np.empty((2, items * item.elements * width), np.uint8)
    for address, elements in zip((lower, higher), packed, strict=True):
        memory = MPI.buffer.fromaddress(address + low * width, size)
        runs = list(run_pairs(item, items, width, memory, -low * width, elements))
        for spread, together in runs:
            together[:] = spread
    fold(name, width, *packed)
    for spread, together in runs:  # These are the last buffer's, which takes the results.
        spread[:] = together
