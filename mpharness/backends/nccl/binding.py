"""This finds a libnccl or a librccl, of 2.18 or later, and calls it. Its symbols tell what it has."""

import ctypes
import os
from collections.abc import Callable, Sequence
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from itertools import starmap
from pathlib import Path
from typing import Any

from mpharness.backends.nccl.vendors import NCCL, Vendor
from mpharness.spec.errors import LibraryError, Unsupported, UsageError
from mpharness.system.procfs import file_of

OLDEST = 21800

DTYPE_CODES = {
    "int8": 0,
    "uint8": 1,
    "int32": 2,
    "uint32": 3,
    "int64": 4,
    "uint64": 5,
    "float16": 6,
    "float32": 7,
    "float64": 8,
    "bfloat16": 9,
    "float8_e4m3fn": 10,
    "float8_e5m2": 11,
    "float8_e4m3fnuz": 10,
    "float8_e5m2fnuz": 11,
}
OP_CODES = {"sum": 0, "prod": 1, "min": 3, "max": 2, "avg": 4}
IN_PROGRESS = 7
NO_COLOR = -1
SYMMETRIC = 1
INVALID_USAGE = 5
MAGIC = 0xCAFEBEEF
UNSET = -(2**31)
_NO_ALGORITHM = (3, 5)
"""With no algorithm left, NCCL returns an internal error before 2.24, and invalid usage since."""
_REFUSALS = (4, INVALID_USAGE)
_NO_RMA = "NCCL has no one-sided calls between these ranks"
_ABSENT_HERE = {
    "host RMA is not supported": _NO_RMA,
    "RMA proxy is not supported": _NO_RMA,  # This and the next are the words of 2.29.2 and 2.29.3.
    "RMA: symmetric registration is not supported": _NO_RMA,
    "RMA requires CUDA driver": "NCCL's one-sided calls need a newer CUDA driver",
    "no algorithm in the selected set": "NCCL does not have the algorithm that the call asks for here",
    "memory manager is disabled": "NCCL cannot suspend a communicator while its memory manager is disabled",
}
"""With these words NCCL refuses what the machine or its settings rule out. Each has the reason for a skip."""


class UniqueId(ctypes.Structure):
    """This is ncclUniqueId, by which the ranks of a new communicator find each other."""

    _fields_ = (("internal", ctypes.c_ubyte * 128),)


class CommConfig(ctypes.Structure):
    """This is the start of ncclConfig_t, with no padding at its end. NCCL gives the rest their defaults."""

    _fields_ = (
        ("size", c_size_t),
        ("magic", ctypes.c_uint),
        ("version", ctypes.c_uint),
        ("blocking", c_int),
        ("cluster_size", c_int),
        ("fewest_ctas", c_int),
        ("most_ctas", c_int),
        ("network", c_char_p),
        ("split_share", c_int),
        ("traffic_class", c_int),
    )

    @classmethod
    def of(cls, *, blocking: int = UNSET, split_share: int = UNSET) -> "CommConfig":
        """Return the configuration that leaves all else to NCCL."""
        return cls(ctypes.sizeof(cls), MAGIC, OLDEST, blocking, UNSET, UNSET, UNSET, None, split_share, UNSET)


# Each letter is an argument: a pointer, a size, an int, or the unique id by value.
_ARGUMENTS: dict[str, Any] = {"p": c_void_p, "n": c_size_t, "i": c_int, "u": UniqueId}
_SIGNATURES = {
    "GetVersion": "p",
    "GetUniqueId": "p",
    "CommInitRank": "piui",
    "CommInitRankConfig": "piuip",
    "CommInitRankScalable": "piiipp",
    "CommInitAll": "pip",
    "CommGetUniqueId": "pp",
    "CommGrow": "pipipp",
    "CommRevoke": "pi",
    "CommSuspend": "pi",
    "CommResume": "p",
    "CommMemStats": "pip",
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
    "PutSignal": "pniipniiipp",
    "Signal": "iiiipp",
    "WaitSignal": "ippp",
}
CONFIGURABLE = (
    "AllReduce",
    "Reduce",
    "ReduceScatter",
    "Broadcast",
    "AllGather",
    "AlltoAll",
    "Gather",
    "Scatter",
)
"""Each has a twin whose name ends in `Config`, and which also takes a configuration."""
_SIGNATURES |= {f"{name}Config": f"{_SIGNATURES[name]}p" for name in CONFIGURABLE}


def version_name(code: int) -> str:
    """Return `2.28.9` for 22809."""
    return f"{code // 10000}.{code // 100 % 100}.{code % 100}"


def find_library(vendor: Vendor = NCCL) -> str:
    """Return the library on LD_LIBRARY_PATH, or else this Python's or ROCm's, or else the system's."""
    folders = [folder for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
    paths = (Path(folder, vendor.soname) for folder in [*folders, *vendor.folders()])
    return next((str(path) for path in paths if path.exists()), vendor.soname)


class Nccl:
    """`nccl.AllReduce(...)` calls ncclAllReduce, and raises LibraryError with the library's own words."""

    def __init__(self, path: str | None, vendor: Vendor = NCCL) -> None:
        self.vendor, self._old_warning = vendor, ""
        if not path:
            path = find_library(vendor)
        elif os.path.exists(path):
            path = os.path.abspath(path)  # The loader would search for a bare name, and might find another.
        try:
            self._library = ctypes.CDLL(path)
            for name in ("ncclGetErrorString", "ncclGetLastError"):
                self._library[name]
            self.path = file_of(self._library.ncclAllReduce)
        except (OSError, AttributeError) as error:
            raise UsageError(
                f"cannot use {path} as {vendor.name.upper()}: {error}. {vendor.install}, "
                f"name a lib{vendor.name} with --library, or test MPI with --backend mpi"
            ) from None
        self._library.ncclGetErrorString.restype = self._library.ncclGetLastError.restype = c_char_p

        code = c_int()
        self.GetVersion(ctypes.byref(code))
        self.version_code = code.value
        self.version = version_name(code.value)
        if self.version_code < OLDEST:
            raise UsageError(f"{self.path} is older than NCCL 2.18. Name a newer one with --library")

    def has(self, name: str) -> bool:
        return hasattr(self._library, self._symbol(name))

    def _symbol(self, name: str) -> str:
        other = self.vendor.spellings.get(name)
        return f"nccl{other}" if other and not hasattr(self._library, f"nccl{name}") else f"nccl{name}"

    def dismiss_warnings(self) -> None:
        """Leave the warning of a sound start out of later errors. NCCL keeps its last one for ever."""
        if not self._old_warning:
            self._old_warning = self._last_error()

    def _last_error(self) -> str:
        return str(self._library.ncclGetLastError(None) or b"", errors="replace").strip()

    def failure(self, doing: str, result: int) -> LibraryError | Unsupported:
        """Return the exception to raise for this result of NCCL's."""
        kind = self._library.ncclGetErrorString(result).decode(errors="replace").partition(" (run with")[0]
        last = "" if self._last_error() == self._old_warning else self._last_error()
        forced = [f"{name}={os.environ[name]}" for name in ("NCCL_ALGO", "NCCL_PROTO") if name in os.environ]
        if forced and result in _NO_ALGORITHM and "no algorithm/protocol" in last.lower():
            return Unsupported(f"the library cannot make this call under {' '.join(forced)}")
        for words, reason in _ABSENT_HERE.items():
            if result in _REFUSALS and words in self._last_error():
                return Unsupported(reason)
        return LibraryError(f"{doing}: {kind}: {last}" if last else f"{doing}: {kind}")

    def unchecked(self, name: str) -> Callable[..., int]:
        """Return a function that gives NCCL's result as it is, for a call that ought to fail."""
        function = self._library[self._symbol(name)]
        function.argtypes = [_ARGUMENTS[letter] for letter in _SIGNATURES[name]]
        return function

    def bound(
        self, name: str, calls: Sequence[Sequence[Any]], wait: Callable[[], None]
    ) -> Callable[[], None]:
        """Return a function that calls this one of NCCL's with each list of arguments in turn.

        The arguments are converted now, which takes ctypes longer than the call itself. No bytecode runs
        between calls that succeed, so Python's signal handlers wait for the last. `wait` follows each call
        that a non-blocking communicator leaves in progress.
        """
        converters = [_ARGUMENTS[letter].from_param for letter in _SIGNATURES[name]]
        ready = [
            tuple(convert(argument) for convert, argument in zip(converters, arguments, strict=True))
            for arguments in calls
        ]
        function = self._library[self._symbol(name)]

        def checked() -> None:
            for result in filter(None, starmap(function, ready)):
                if result != IN_PROGRESS:
                    raise self.failure(f"nccl{name} failed", result)
                wait()

        return checked

    def __getattr__(self, name: str) -> Callable[..., int]:
        if name not in _SIGNATURES:
            raise AttributeError(name)
        function = self.unchecked(name)

        def checked(*arguments: Any) -> int:
            result = function(*arguments)
            if result and result != IN_PROGRESS:
                raise self.failure(f"nccl{name} failed", result)
            return result

        setattr(self, name, checked)
        return checked
