"""This gives each rank a GPU. It loads neither NumPy nor CuPy, so that CUDA can start while they do."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from mpharness.spec.errors import UsageError
from mpharness.spec.options import Options
from mpharness.system import libcuda
from mpharness.system.environment_guard import start_with_fixed_environment
from mpharness.system.gpus import finds_mps_daemon, has_amd_gpu, has_gpu, has_rocm, rocm_path, visible_gpus
from mpharness.system.nvml import Gpu, NvmlError, read_driver
from mpharness.system.wheels import ROCM_CUPY
from mpharness.watchdog.progress import Progress
from mpharness.world.placement import place
from mpharness.world.world import World

_MPS = "MPS does not take this process. See the log of its daemon"
_WHY_CUDA_CANNOT_START = {
    2: "the GPU has no memory left. See with nvidia-smi what holds it",
    3: "the driver cannot be initialised",
    34: "libcuda is the toolkit's stub, and not the driver's. Take `stubs` out of LD_LIBRARY_PATH",
    35: "the driver is too old for this build of CuPy",
    46: "the device is busy or unavailable. In an exclusive compute mode, only one process can use it",
    100: "it finds no device",
    101: "it has no device of that number",
    802: "the system is not ready. An NVSwitch needs the fabric manager to be running",
    803: "libcuda and the kernel's driver are of different versions",
    804: "this GPU cannot use the forward-compatible libcuda",
    **dict.fromkeys(range(805, 810), _MPS),
}
"""These errors, which the driver and the runtime number alike, are the machine's and never the library's."""


class GpuAssignment(NamedTuple):
    """The GPUs of this process's ranks, and what the header says of the whole job's."""

    numbers: tuple[int, ...] = ()
    """The device number of each of this process's ranks."""
    labels: tuple[str, ...] = ()
    """Each of those GPUs as a finding names it."""
    ranks_per_gpu: int = 1
    hardware: str = ""
    """How many GPUs of each model the job uses."""
    remarks: tuple[str, ...] = ()
    shared: bool = False
    """Whether processes share a GPU, anywhere in the job."""
    under_mps: bool = False
    """Whether they do so under our private MPS daemon."""
    under_users_mps: bool = False
    """Whether any process runs under an MPS daemon that was there before the job."""

    @property
    def taking_turns(self) -> bool:
        """Whether processes share a GPU without MPS, anywhere in the job."""
        return self.shared and not (self.under_mps or self.under_users_mps)


def backend_name(world: World, options: Options) -> str:
    """Return the backend that the options name, with `auto` resolved alike in all processes."""
    if options.backend.lower() != "auto":
        return options.backend
    if options.library:
        return "rccl" if "rccl" in os.path.basename(options.library) else "nccl"
    own = "nccl" if has_gpu() else "rccl" if has_rocm() else "mpi" if world.has_mpi else "torch-gloo"
    return min(world.union([own]), key=("nccl", "rccl", "mpi", "torch-gloo").index)


def choose_devices(world: World, progress: Progress, options: Options) -> GpuAssignment:
    """Give each rank a GPU, and start MPS if that is asked for. For MPS, CUDA must not have started yet."""
    ranks_per_process = options.ranks_per_process
    gpus = visible_gpus() or _amd_gpus()
    if not gpus:
        instead = "MPI, use --backend mpi" if world.has_mpi else "Gloo, use --backend torch-gloo"
        raise UsageError(f"this backend needs a GPU, but on {world.host} {_why_no_gpu()}. To test {instead}")
    visible = world.on_node([gpu.uuid for gpu in gpus])
    placement = place(visible, world.neighbours.index(world.process), ranks_per_process)
    own_ranks_per_gpu = -(-ranks_per_process // len(gpus))
    processes_share = any(world.on_node(placement.ranks_per_gpu > own_ranks_per_gpu))
    progress.start_mps(world, wanted=options.mps and processes_share)
    if len(set(placement.devices)) < ranks_per_process:
        # Streams that share a hardware queue would make one rank's kernel wait behind another's.
        os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")

    shared = world.combine(processes_share, any)
    under_mps = shared and options.mps
    devices = GpuAssignment(
        numbers=placement.devices,
        labels=tuple(f"{each} ({gpus[each].name}, {gpus[each].uuid[:12]})" for each in placement.devices),
        ranks_per_gpu=world.combine(placement.ranks_per_gpu, max),
        hardware=_count_models(world, [gpus[device] for device in placement.devices]),
        shared=shared,
        under_mps=under_mps,
        under_users_mps=not under_mps and world.combine(finds_mps_daemon(), any),
    )
    return devices._replace(remarks=(_on_sharing(devices),)) if devices.ranks_per_gpu > 1 else devices


def _on_sharing(devices: GpuAssignment) -> str:
    """Return what the header says of ranks that share a GPU."""
    remark = f"up to {devices.ranks_per_gpu} ranks share a GPU"
    if devices.under_mps:
        return f"{remark} under a private MPS daemon"
    if devices.under_users_mps:
        return f"{remark} under the MPS daemon that was already running"
    return (
        f"{remark}; processes take turns on it, so --mps is far quicker" if devices.taking_turns else remark
    )


def start_cuda(devices: GpuAssignment) -> None:
    """Create the GPUs' contexts in the background. What fails here is reported at its first use."""

    def create_contexts() -> None:
        with suppress(OSError):
            libcuda.create_contexts(set(devices.numbers))

    for name in ("OPENBLAS_MAIN_FREE", "GOTOBLAS_MAIN_FREE"):  # NumPy's import would wait to set them.
        os.environ.setdefault(name, "1")
    start_with_fixed_environment(create_contexts, "start CUDA")


@contextmanager
def starting_on(devices: GpuAssignment, host: str) -> Iterator[None]:
    """Surround the first use of the GPUs, and refuse the run if that fails because CUDA cannot start.

    Libraries word that failure in their own ways, so after any error the driver itself is asked.
    """
    try:
        yield
    except Exception as error:
        if not devices.numbers:
            raise
        status = getattr(error, "status", None) if type(error).__name__.startswith("CUDA") else None
        with suppress(OSError):
            try:
                libcuda.create_contexts(set(devices.numbers))
            except libcuda.DriverError as refusal:
                status = refusal.status
        if status not in _WHY_CUDA_CANNOT_START:
            raise
        raise UsageError(
            f"CUDA cannot start on GPU {', '.join(dict.fromkeys(devices.labels))} of {host} "
            f"(error {status}): {_WHY_CUDA_CANNOT_START[status]}"
        ) from error


def _count_models(world: World, own: list[Gpu]) -> str:
    """Return the GPUs that the job's ranks are on, as in `4 x NVIDIA H100, 1 x Tesla T4`."""
    models = world.count((gpu.name, gpu.uuid) for gpu in own)
    return ", ".join(f"{count} x {name}" for name, count in models.most_common())


def _amd_gpus() -> list[Gpu]:
    """Return the AMD GPUs that a ROCm build of CuPy sees. Any other build sees none."""
    if not has_amd_gpu():
        return []
    if os.environ.get("ROCM_PATH"):
        os.environ.setdefault("ROCM_HOME", rocm_path())  # CuPy knows it by this name.
    try:
        from cupy.cuda import runtime

        numbers = range(runtime.getDeviceCount() if runtime.is_hip else 0)
    except (ImportError, RuntimeError):
        return []
    return [
        Gpu(runtime.deviceGetPCIBusId(n), runtime.getDeviceProperties(n)["name"].decode()) for n in numbers
    ]


def _why_no_gpu() -> str:
    hiding = ["CUDA_VISIBLE_DEVICES"]
    if has_amd_gpu():
        hiding += ["HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"]
    causes = [f"{name} is {os.environ[name]!r}" for name in hiding if name in os.environ]
    if has_amd_gpu() and not has_gpu():
        return " and ".join([*causes, f"no CuPy that sees the AMD GPU is installed. {ROCM_CUPY}"])
    try:
        read_driver()
    except NvmlError as error:
        causes.append(f"the NVIDIA driver does not answer ({error})")
    return " and ".join(causes) or "the NVIDIA driver reports none"
