"""What the NVIDIA driver says of this machine's GPUs, asked through NVML, which does not start CUDA.

This uses ctypes and not pynvml, because the Makefile asks before any package is installed.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes import byref, c_int, c_uint, c_void_p
from typing import NamedTuple

from mpharness.spec.errors import UsageError

_NO_PERMISSION = 4
_DEFAULT_COMPUTE_MODE = 0
_LONGEST_TEXT = 256


class Gpu(NamedTuple):
    """One GPU, as its driver describes it."""

    uuid: str
    name: str
    capability: int = 0
    """The compute capability, such as 90 for sm_90."""
    exclusive: bool = False
    """Whether its compute mode forbids processes to share it."""


class NvidiaDriver(NamedTuple):
    """NVIDIA's driver on this machine, and the GPUs that it serves."""

    version: str
    cuda: int
    """The newest CUDA that it runs, such as 12040 for 12.4."""
    gpus: list[Gpu]
    """The GPUs, in NVML's order, which is that of the PCI bus."""


class NvmlError(UsageError):
    """NVML is missing, or it could not answer."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


class _FabricInfo(ctypes.Structure):
    """This is nvmlGpuFabricInfo_t."""

    _fields_ = (
        ("cluster", ctypes.c_ubyte * 16),
        ("status", c_int),
        ("clique", c_uint),
        ("state", ctypes.c_ubyte),
    )


class _Nvml:
    """NVIDIA's management library, loaded through ctypes."""

    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL("libnvidia-ml.so.1")
        except OSError as error:
            raise NvmlError(str(error)) from None
        self._library.nvmlErrorString.restype = ctypes.c_char_p

    def call(self, name: str, *arguments: object) -> None:
        if not hasattr(self._library, name):
            raise NvmlError(f"this driver has no {name}")
        if code := self._library[name](*arguments):
            reason = self._library.nvmlErrorString(code).decode(errors="replace")
            raise NvmlError(f"{name} failed: {reason}", code)

    def number(self, name: str, *arguments: object) -> int:
        answer = c_int()
        self.call(name, *arguments, byref(answer))
        return answer.value

    def text(self, name: str, *arguments: object) -> str:
        answer = ctypes.create_string_buffer(_LONGEST_TEXT)
        self.call(name, *arguments, answer, _LONGEST_TEXT)
        return answer.value.decode(errors="replace")

    def handles(self) -> Iterator[c_void_p]:
        """Yield each GPU but those that a cgroup forbids, which CUDA leaves out too."""
        for index in range(self.number("nvmlDeviceGetCount_v2")):
            handle = c_void_p()
            try:
                self.call("nvmlDeviceGetHandleByIndex_v2", index, byref(handle))
            except NvmlError as error:
                if error.code != _NO_PERMISSION:
                    raise
            else:
                yield handle

    def gpu(self, handle: c_void_p) -> Gpu:
        major, minor, exclusive = c_int(), c_int(), False
        self.call("nvmlDeviceGetCudaComputeCapability", handle, byref(major), byref(minor))
        with suppress(NvmlError):  # Not every GPU has compute modes.
            exclusive = self.number("nvmlDeviceGetComputeMode", handle) != _DEFAULT_COMPUTE_MODE
        uuid, name = self.text("nvmlDeviceGetUUID", handle), self.text("nvmlDeviceGetName", handle)
        return Gpu(uuid, name, 10 * major.value + minor.value, exclusive)


@contextmanager
def _started() -> Iterator[_Nvml]:
    nvml = _Nvml()
    nvml.call("nvmlInit_v2")
    try:
        yield nvml
    finally:
        nvml.call("nvmlShutdown")


def read_driver() -> NvidiaDriver:
    """Return the driver and its GPUs, or raise NvmlError."""
    with _started() as nvml:
        return NvidiaDriver(
            nvml.text("nvmlSystemGetDriverVersion"),
            nvml.number("nvmlSystemGetCudaDriverVersion"),
            [nvml.gpu(handle) for handle in nvml.handles()],
        )


def nvlink_cluster() -> str | None:
    """Return the id of the multi-node NVLink system that this machine is part of, if it is part of one."""
    with suppress(NvmlError), _started() as nvml:
        for handle in nvml.handles():
            fabric = _FabricInfo()
            nvml.call("nvmlDeviceGetGpuFabricInfo", handle, byref(fabric))
            if any(fabric.cluster):
                return bytes(fabric.cluster).hex()
    return None
