"""Finding a libnccl or a librccl, and calling it. From 2.18 on, what it lacks is probed by symbol."""

import ctypes
import os
import sys
from collections.abc import Callable, Sequence
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from mpharness.backends.nccl.flavors import NCCL, Flavor
from mpharness.spec.errors import LibraryError, Unsupported, UsageError
from mpharness.world.startup import file_of

OLDEST = 21800

DTYPE_CODES = {
    name: code
    for code, name in enumerate(
        ("int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64", "bfloat16")
    )
} | {"float8_e4m3fn": 10, "float8_e5m2": 11, "float8_e4m3fnuz": 10, "float8_e5m2fnuz": 11}
OP_CODES = {"sum": 0, "prod": 1, "max": 2, "min": 3, "avg": 4}
IN_PROGRESS = 7
NO_COLOR = -1
SYMMETRIC = 1
_NO_WAY = (3, 5)
"""What NCCL returns when no algorithm is left: an internal error before 2.24, and invalid usage since."""


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_ubyte * 128),)


class Config(ctypes.Structure):
    """The start of ncclConfig_t, with no padding at its end. NCCL gives the rest their defaults."""

    _fields_ = (
        ("size", c_size_t),
        ("magic", ctypes.c_uint),
        ("version", ctypes.c_uint),
        ("blocking", c_int),
        ("cluster_size", c_int),
    )

    @classmethod
    def nonblocking(cls) -> "Config":
        return cls(ctypes.sizeof(cls), 0xCAFEBEEF, OLDEST, 0, -(2**31))


# Each letter is an argument: a pointer, a size, an int, or the unique id by value.
_ARGUMENTS: dict[str, Any] = {"p": c_void_p, "n": c_size_t, "i": c_int, "u": UniqueId}
_SIGNATURES = {
    "GetVersion": "p",
    "GetUniqueId": "p",
    "CommInitRank": "piui",
    "CommInitRankConfig": "piuip",
    "CommInitAll": "pip",
    "CommSplit": "piipp",
    "CommShrink": "ppippi",
    "CommUserRank": "pp",
    "CommCount": "pp",
    "CommCuDevice": "pp",
    "CommFinalize": "p",
    "CommAbort": "p",
    "CommDestroy": "p",
    "CommGetAsyncError": "pp",
    "MemAlloc": "pn",
    "MemFree": "p",
    "CommRegister": "ppnp",
    "CommDeregister": "pp",
    "CommWindowRegister": "ppnpi",
    "CommWindowDeregister": "pp",
    "GroupStart": "",
    "GroupEnd": "",
    "RedOpCreatePreMulSum": "ppiip",
    "RedOpDestroy": "ip",
    "AllReduce": "ppniipp",
    "Reduce": "ppniiipp",
    "ReduceScatter": "ppniipp",
    "Broadcast": "ppniipp",
    "Bcast": "pniipp",
    "AllGather": "ppnipp",
    "AlltoAll": "ppnipp",
    "Gather": "ppniipp",
    "Scatter": "ppniipp",
    "Send": "pniipp",
    "Recv": "pniipp",
}


def find_library(flavor: Flavor = NCCL) -> str:
    """The one on LD_LIBRARY_PATH, then this Python environment's, then the system's."""
    folders = [Path(folder) for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
    folders += [Path(folder, flavor.folder) for folder in sys.path]
    paths = (folder / flavor.soname for folder in folders)
    return next((str(path) for path in paths if path.exists()), flavor.soname)


class Nccl:
    """`nccl.AllReduce(...)` calls ncclAllReduce, and raises LibraryError with the library's own words."""

    def __init__(self, path: str | None, flavor: Flavor = NCCL) -> None:
        self.flavor, self._dismissed = flavor, ""
        # Without a slash, the loader would search for the name and might find another file.
        path = os.path.abspath(path) if path and os.path.exists(path) else path or find_library(flavor)
        try:
            self._library = ctypes.CDLL(path)
            for name in ("ncclGetErrorString", "ncclGetLastError"):
                self._library[name]
            self.path = file_of(self._library.ncclAllReduce)
        except (OSError, AttributeError) as error:
            raise UsageError(
                f"cannot use {path} as {flavor.name.upper()}: {error}. {flavor.install}, "
                f"name a lib{flavor.name} with --library, or test MPI with --backend mpi"
            ) from None
        self._library.ncclGetErrorString.restype = self._library.ncclGetLastError.restype = c_char_p

        code = c_int()
        self.GetVersion(ctypes.byref(code))
        self.version_code = code.value
        self.version = f"{code.value // 10000}.{code.value // 100 % 100}.{code.value % 100}"
        if self.version_code < OLDEST:
            raise UsageError(f"{self.path} is older than NCCL 2.18. Name a newer one with --library")

    def has(self, name: str) -> bool:
        return hasattr(self._library, self._symbol(name))

    def _symbol(self, name: str) -> str:
        other = self.flavor.spellings.get(name)
        return f"nccl{other}" if other and not hasattr(self._library, f"nccl{name}") else f"nccl{name}"

    def dismiss_warnings(self) -> None:
        """NCCL keeps its last warning for ever, and one from a sound start explains no later error."""
        if not self._dismissed:
            self._dismissed = self._last_words()

    def _last_words(self) -> str:
        return str(self._library.ncclGetLastError(None) or b"", errors="replace").strip()

    def failure(self, doing: str, result: int) -> LibraryError | Unsupported:
        kind = self._library.ncclGetErrorString(result).decode(errors="replace").partition(" (run with")[0]
        last = "" if self._last_words() == self._dismissed else self._last_words()
        forced = [f"{name}={os.environ[name]}" for name in ("NCCL_ALGO", "NCCL_PROTO") if name in os.environ]
        if forced and result in _NO_WAY and "no algorithm/protocol" in last.lower():
            return Unsupported(f"the library cannot make this call under {' '.join(forced)}")
        return LibraryError(f"{doing}: {kind}: {last}" if last else f"{doing}: {kind}")

    def bound(self, name: str, arguments: Sequence[Any]) -> Callable[[], None]:
        """A call whose arguments are converted now, which takes ctypes longer than the call itself."""
        kinds = (_ARGUMENTS[letter] for letter in _SIGNATURES[name])
        ready = tuple(kind.from_param(argument) for kind, argument in zip(kinds, arguments, strict=True))
        function = self._library[self._symbol(name)]

        def checked() -> None:
            if result := function(*ready):
                raise self.failure(f"nccl{name} failed", result)

        return checked

    def __getattr__(self, name: str) -> Callable[..., int]:
        if name not in _SIGNATURES:
            raise AttributeError(name)
        function = self._library[self._symbol(name)]
        function.argtypes = [_ARGUMENTS[letter] for letter in _SIGNATURES[name]]

        def checked(*arguments: Any) -> int:
            result: int = function(*arguments)
            if result and result != IN_PROGRESS:
                raise self.failure(f"nccl{name} failed", result)
            return result

        setattr(self, name, checked)
        return checked
