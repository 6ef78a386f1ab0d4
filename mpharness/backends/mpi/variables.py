"""The library's control variables, through MPI's tool interface, which mpi4py does not bind."""

import ctypes
import sys
from ctypes import byref, c_int, c_void_p, create_string_buffer
from dataclasses import dataclass
from functools import cache, cached_property

from mpi4py import MPI

from mpharness.backends.mpi.library import c_function
from mpharness.spec.errors import LibraryError

_LONGEST_TEXT = 1 << 14


@dataclass(frozen=True)
class ControlVariable:
    """One variable, as the library describes it."""

    index: int
    name: str
    description: str
    choices: dict[str, int]
    """The names of its values, if the library enumerates them."""
    scope: int
    datatype: int
    """The handle of its MPI datatype."""

    @property
    def is_text(self) -> bool:
        return self.datatype == MPI.CHAR.handle

    @cached_property
    def _access(self) -> tuple[c_void_p, int]:
        """Return its handle, and the bytes of its value."""
        handle, count = c_void_p(), c_int()
        self._call("handle_alloc", self.index, None, byref(handle), byref(count))
        return handle, MPI.Datatype.fromhandle(self.datatype).Get_size()

    def read(self) -> int | str:
        """Return its value in this process."""
        handle, width = self._access
        value = create_string_buffer(_LONGEST_TEXT)
        self._call("read", handle, value)
        if self.is_text:
            return value.value.decode(errors="replace")
        return int.from_bytes(value.raw[:width], sys.byteorder, signed=True)

    def write(self, value: int) -> None:
        """Set it in this process."""
        handle, width = self._access
        self._call("write", handle, value.to_bytes(width, sys.byteorder, signed=True))

    def _call(self, function: str, *arguments: object) -> None:
        if code := c_function(f"MPI_T_cvar_{function}")(*arguments):
            raise LibraryError(f"MPI_T_cvar_{function} of {self.name} failed: error {code}")


@cache
def control_variables() -> dict[str, ControlVariable]:
    """Return the variables by their names. A library with no working tool interface has none."""
    start, number = c_function("MPI_T_init_thread"), c_int()
    level = MPI.Query_thread() if MPI.Is_initialized() else MPI.THREAD_SINGLE
    if start is None or start(level, byref(c_int())):
        return {}
    c_function("MPI_T_cvar_get_num")(byref(number))
    return {variable.name: variable for variable in map(_variable, range(number.value)) if variable}


class _Text:
    """A string that the library fills, and the pair of arguments that it takes for one."""

    def __init__(self, size: int) -> None:
        self._buffer = create_string_buffer(size)
        self.arguments = (self._buffer, ctypes.pointer(c_int(size)))

    def __str__(self) -> str:
        return self._buffer.value.decode(errors="replace")


def _variable(index: int) -> ControlVariable | None:
    """Return the variable at an index, unless it belongs to a component that has been unloaded."""
    name, description = _Text(256), _Text(_LONGEST_TEXT)
    datatype, enumeration, scope = c_void_p(), c_void_p(), c_int()
    if c_function("MPI_T_cvar_get_info")(
        *(index, *name.arguments, byref(c_int()), byref(datatype), byref(enumeration)),
        *(*description.arguments, byref(c_int()), byref(scope)),
    ):
        return None
    choices = _choices(enumeration) if enumeration else {}
    return ControlVariable(index, str(name), str(description), choices, scope.value, datatype.value or 0)


def _choices(enumeration: c_void_p) -> dict[str, int]:
    number, choices = c_int(), {}
    c_function("MPI_T_enum_get_info")(enumeration, byref(number), *_Text(256).arguments)
    for item in range(number.value):
        name, value = _Text(256), c_int()
        if not c_function("MPI_T_enum_get_item")(enumeration, item, byref(value), *name.arguments):
            choices[str(name)] = value.value
    return choices
