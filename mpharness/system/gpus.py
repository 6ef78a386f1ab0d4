"""The GPUs that this process may use, numbered as CUDA numbers them, and found without starting CUDA here."""

import os
import stat
import sys
from functools import cache
from typing import Any

from mpharness.system import libcuda
from mpharness.system.nvml import Gpu, NvmlError, read_driver

_AMD_DEVICE = "/dev/kfd"
_CUDA_START_SECONDS = 60


def installed_gpus() -> list[Gpu]:
    """Return the NVIDIA GPUs in CUDA's order, hidden ones included. There are none without a driver."""
    try:
        gpus = read_driver().gpus
    except NvmlError:
        return []
    if len({gpu.name for gpu in gpus}) <= 1 or os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID":
        return gpus
    # CUDA puts the model that it thinks fastest first. If it cannot say which, the newest is the best guess.
    places = {uuid: place for place, uuid in enumerate(_uuids_in_cudas_order())}
    return sorted(gpus, key=lambda gpu: (places.get(gpu.uuid, len(places)), -gpu.capability))


@cache
def _uuids_in_cudas_order() -> list[str]:
    """Ask in a child process, since a process that has started CUDA can no longer join an MPS daemon."""
    from mpharness.system.children import run_child

    env = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    child = run_child([sys.executable, "-I", "-S", libcuda.__file__], env=env, timeout=_CUDA_START_SECONDS)
    return child.output.split() if child.code == 0 else []


def select_gpus(installed: list[Gpu], visible: str | None) -> list[Gpu]:
    """Apply a value of CUDA_VISIBLE_DEVICES as CUDA does: the first entry that names no GPU ends the list."""
    if visible is None or not installed:
        return installed
    selected = []
    for entry in visible.split(","):
        gpu = _gpu_named(entry.strip(), installed)
        if gpu is None:
            break
        selected.append(gpu)
    return selected


def _gpu_named(entry: str, installed: list[Gpu]) -> Gpu | None:
    if entry.startswith("MIG-"):
        return Gpu(entry, "MIG instance")
    if entry.isdecimal():
        return installed[int(entry)] if int(entry) < len(installed) else None
    return next((gpu for gpu in installed if entry and gpu.uuid.startswith(entry)), None)


def visible_gpus() -> list[Gpu]:
    """Return the NVIDIA GPUs that CUDA would show this process. A GPU's place is its device number."""
    return select_gpus(installed_gpus(), os.environ.get("CUDA_VISIBLE_DEVICES"))


def survey() -> dict[str, Any]:
    """Return what the doctor reports of the driver and the GPUs, as plain data."""
    try:
        driver = read_driver()
    except NvmlError as error:
        return {"no_driver": str(error)}
    visible = visible_gpus()
    return {
        "driver": driver.version,
        "cuda": driver.cuda,
        "installed": len(driver.gpus),
        "capabilities": [gpu.capability for gpu in driver.gpus],
        "names": [gpu.name for gpu in visible],
        "exclusive": any(gpu.exclusive for gpu in visible),
    }


def finds_mps_daemon() -> bool:
    """Return whether CUDA will find an MPS daemon, whose control socket lies in a folder that both know."""
    control = os.path.join(os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps"), "control")
    try:
        is_socket = stat.S_ISSOCK(os.stat(control).st_mode)
    except OSError:
        return False
    return not (is_socket and _is_abandoned(control))


def _is_abandoned(path: str) -> bool:
    """Return whether the owner of a socket has died, so that it refuses connections of every type.

    On Linux a living owner notices nothing, since the first probe ends as one of the wrong type.
    """
    import socket

    def refuses(kind: int) -> bool:
        with socket.socket(socket.AF_UNIX, kind | socket.SOCK_NONBLOCK) as probe:
            try:
                probe.connect(path)
            except OSError as error:
                return isinstance(error, ConnectionRefusedError)
        return False

    return all(map(refuses, (socket.SOCK_DGRAM, socket.SOCK_SEQPACKET, socket.SOCK_STREAM)))


def has_gpu() -> bool:
    """Return whether an NVIDIA GPU is visible.

    One whose driver is broken counts, so that such a machine does not pass by testing MPI instead.
    """
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1")
    return not hidden and any(name[:6] == "nvidia" and name[6:].isdecimal() for name in os.listdir("/dev"))


def has_amd_gpu() -> bool:
    return os.path.exists(_AMD_DEVICE)


def rocm_path() -> str:
    """Return the folder in which ROCm is installed."""
    return os.environ.get("ROCM_PATH") or "/opt/rocm"


def has_rocm() -> bool:
    """Return whether there is an AMD GPU with RCCL installed for it. A desktop's graphics do not count."""
    return has_amd_gpu() and os.path.exists(os.path.join(rocm_path(), "lib", "librccl.so.1"))


def driver_version() -> str:
    """Return the version of NVIDIA's kernel module, which is quicker to read than NVML is to start."""
    try:
        with open("/proc/driver/nvidia/version") as file:
            words = file.readline().split()
    except OSError:
        return "unknown"
    return next((word for word in words if word[0].isdigit() and "." in word), "unknown")
