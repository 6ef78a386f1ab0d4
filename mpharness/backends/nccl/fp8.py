"""Which fp8 dtypes NCCL or RCCL takes on the job's GPUs, and whether it reduces them."""

from typing import NamedTuple

from mpharness.backends.base import Context
from mpharness.backends.nccl.vendors import RCCL, Vendor

OCP = ("float8_e4m3fn", "float8_e5m2")
FNUZ = ("float8_e4m3fnuz", "float8_e5m2fnuz")

FIRST_WITH_FP8 = 22400
_FIRST_TO_MOVE_IT_ON_ANY_GPU = 22800
_OLDEST_GPU_THAT_REDUCES_IT = 90
_AMD_GPUS_WITH_OCP = ("gfx950", "gfx12")


class Fp8Support(NamedTuple):
    """The fp8 dtypes that a job can use, and those of them that it can move but not reduce."""

    dtypes: tuple[str, ...] = ()
    moved_only: tuple[str, ...] = ()


def fp8_support(context: Context, vendor: Vendor, version: int) -> Fp8Support:
    """Return what every GPU of the job can do with fp8. All processes call this together."""
    from cupy.cuda import Device  # The torch backends load this module, and need no CuPy for it.

    world = context.world
    if vendor is RCCL:
        formats = world.union(map(_amd_format, context.devices))
        # Where the GPUs differ, the same bits would mean different numbers.
        return Fp8Support(formats.pop()) if len(formats) == 1 and version >= FIRST_WITH_FP8 else Fp8Support()

    capabilities = world.union(int(Device(device).compute_capability) for device in context.devices)
    return nvidia_fp8_support(min(capabilities), version)


def nvidia_fp8_support(oldest: int, version: int) -> Fp8Support:
    """Return what this version of NCCL can do with fp8, where the oldest GPU has this compute capability."""
    if oldest >= _OLDEST_GPU_THAT_REDUCES_IT and version >= FIRST_WITH_FP8:
        return Fp8Support(OCP)
    if version >= _FIRST_TO_MOVE_IT_ON_ANY_GPU:
        return Fp8Support(OCP, moved_only=OCP)
    return Fp8Support()


def _amd_format(device: int) -> tuple[str, ...]:
    from cupy.cuda import runtime

    architecture = runtime.getDeviceProperties(device).get("gcnArchName", b"").decode()
    return OCP if architecture.startswith(_AMD_GPUS_WITH_OCP) else FNUZ
