"""The few things that only CUDA's driver library knows. Every function here starts CUDA in its process.

Run as a script, this prints the UUID of each GPU in CUDA's order.
"""

import ctypes
from collections.abc import Iterable
from ctypes import byref, c_int, c_void_p

_MULTICAST_SUPPORTED = 132
_INVALID_VALUE = 1
"""A driver that is older than an attribute gives this answer."""


class DriverError(OSError):
    """A function of the driver has failed. `status` is CUDA's code, under the name that CuPy gives it."""

    def __init__(self, function: str, status: int) -> None:
        super().__init__(f"{function} failed with CUDA error {status}")
        self.status = status


def _call(name: str, *arguments: object, allowed: int = 0) -> None:
    """Call a function of the driver, and raise OSError if that is missing or fails."""
    driver = ctypes.CDLL("libcuda.so.1")
    if not hasattr(driver, name):
        raise OSError(f"this driver has no {name}")
    if code := driver.cuInit(0):
        raise DriverError("cuInit", code)
    code = driver[name](*arguments)
    if code not in (0, allowed):
        raise DriverError(name, code)


def create_contexts(devices: Iterable[int]) -> None:
    for device in devices:
        _call("cuDevicePrimaryCtxRetain", byref(c_void_p()), device)


def device_uuid(device: int) -> str:
    """Return the GPU's UUID as NVML spells it."""
    raw = ctypes.create_string_buffer(16)
    _call("cuDeviceGetUuid", raw, device)
    digits = raw.raw.hex()
    return f"GPU-{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


def has_multicast(device: int) -> bool:
    """Return whether the GPU can multicast, which takes sm_90 or later and an NVSwitch."""
    answer = c_int()
    _call("cuDeviceGetAttribute", byref(answer), _MULTICAST_SUPPORTED, device, allowed=_INVALID_VALUE)
    return bool(answer.value)


if __name__ == "__main__":
    count = c_int()
    _call("cuDeviceGetCount", byref(count))
    print(*map(device_uuid, range(count.value)))
