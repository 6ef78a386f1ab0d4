"""Finding a libnccl, and calling it. Any from 2.18 on will do: what it lacks is probed by symbol."""

import ctypes
import os
import sys
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from mpharness.spec.errors import LibraryError, UsageError
from mpharness.world.startup import file_of

OLDEST = 21800
_SONAME = "libnccl.so.2"

DTYPE_CODES = {
    name: code
    for code, name in enumerate(
        ("int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64", "bfloat16")
    )
} | {"float8_e4m3fn": 10, "float8_e5m2": 11}
OP_CODES = {"sum": 0, "prod": 1, "max": 2, "min": 3, "avg": 4}
IN_PROGRESS = 7


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_ubyte * 128),)


# Each letter is an argument: a pointer, a size, an int, or the unique id by value.
_ARGUMENTS: dict[str, Any] = {"p": c_void_p, "n": c_size_t, "i": c_int, "u": UniqueId}
_SIGNATURES = {
    "GetVersion": "p",
    "GetUniqueId": "p",
    "CommInitRank": "piui",
    "CommFinalize": "p",
    "CommDestroy": "p",
    "CommGetAsyncError": "pp",
    "GroupStart": "",
    "GroupEnd": "",
    "RedOpCreatePreMulSum": "ppiip",
    "RedOpDestroy": "ip",
    "AllReduce": "ppniipp",
    "Reduce": "ppniiipp",
    "ReduceScatter": "ppniipp",
    "Broadcast": "ppniipp",
    "AllGather": "ppnipp",
    "AlltoAll": "ppnipp",
    "Gather": "ppniipp",
    "Scatter": "ppniipp",
    "Send": "pniipp",
    "Recv": "pniipp",
}


def find_library() -> str:
    """The one on LD_LIBRARY_PATH, then this Python environment's, then the system's."""
    folders = [Path(folder) for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
    folders += [Path(folder, "nvidia", "nccl", "lib") for folder in sys.path]
    return next((str(folder / _SONAME) for folder in folders if (folder / _SONAME).exists()), _SONAME)


class Nccl:
    """`nccl.AllReduce(...)` calls ncclAllReduce, and raises LibraryError with the library's own words."""

    def __init__(self, path: str | None) -> None:
        # Without a slash, the loader would search for the name and might find another file.
        path = os.path.abspath(path) if path and os.path.exists(path) else path or find_library()
        try:
            self._library = ctypes.CDLL(path)
            for name in ("ncclGetErrorString", "ncclGetLastError"):
                self._library[name]
            self.path = file_of(self._library.ncclAllReduce)
        except (OSError, AttributeError) as error:
            raise UsageError(
                f"cannot use {path} as NCCL: {error}. Install mpharness with the extra cuda12 or cuda13, "
                "name a libnccl with --library, or test MPI with --backend mpi"
            ) from None
        self._library.ncclGetErrorString.restype = self._library.ncclGetLastError.restype = c_char_p

        code = c_int()
        self.GetVersion(ctypes.byref(code))
        self.version_code = code.value
        self.version = f"{code.value // 10000}.{code.value // 100 % 100}.{code.value % 100}"
        if self.version_code < OLDEST:
            raise UsageError(f"{self.path} is older than NCCL 2.18. Name a newer one with --library")

    def has(self, name: str) -> bool:
        return hasattr(self._library, f"nccl{name}")

    def failure(self, doing: str, result: int) -> LibraryError:
        kind = self._library.ncclGetErrorString(result).decode(errors="replace").partition(" (run with")[0]
        last = (self._library.ncclGetLastError(None) or b"").decode(errors="replace").strip()
        return LibraryError(f"{doing}: {kind}: {last}" if last else f"{doing}: {kind}")

    def __getattr__(self, name: str) -> Callable[..., int]:
        if name not in _SIGNATURES:
            raise AttributeError(name)
        function = self._library[f"nccl{name}"]
        function.argtypes = [_ARGUMENTS[letter] for letter in _SIGNATURES[name]]

        def checked(*arguments: Any) -> int:
            result: int = function(*arguments)
            if result and result != IN_PROGRESS:
                raise self.failure(f"nccl{name} failed", result)
            return result

        setattr(self, name, checked)
        return checked
