"""What the doctor tries in child processes. Each probe returns what it found, as plain data, or raises.

python -m mpharness.doctor.probes NAME [ARGUMENTS]
"""

import json
import os
import sys
from importlib import import_module
from typing import Any

from mpharness.spec.errors import UsageError

MARK = "mpharness probe: "


def package(name: str) -> None:
    """Import a module."""
    import_module(name)


def queues(wanted: str) -> int | None:
    """Return how many of a job's message queues can be open at once, up to `wanted`.

    Return `None` if the kernel has no queues.
    """
    from mpharness.system.ipc import IpcNames, has_message_queues, new_job

    if not has_message_queues():
        return None
    names = IpcNames(new_job())
    made: list[object] = []
    try:
        while len(made) < int(wanted):
            made.append(names.queue(str(len(made)), create=True))
            names.unlink()
    except UsageError:
        if not made:
            raise
    finally:
        names.unlink()
    return len(made)


def mpi_library() -> dict[str, str]:
    """Load the MPI library without starting it, and return its version and path."""
    import mpi4py

    mpi4py.rc(initialize=False, finalize=False)
    from mpharness.world import mpi

    return {"version": mpi.mpi_version(), "path": mpi.mpi_library()}


def mpi_world() -> int:
    """Return how many processes this one can reach."""
    from mpharness.system.libmpi import import_mpi

    return len(import_mpi().COMM_WORLD.allgather(None))


def store_world() -> int:
    """Return how many processes this one can reach through torch's store."""
    from mpharness.world.start import launch_transport

    transport = launch_transport()
    transport.close()
    return transport.processes


def gpus() -> dict[str, Any]:
    """Return what NVML says of the driver and the GPUs."""
    from mpharness.system.gpus import survey

    return survey()


def cupy_kernel() -> dict[str, Any]:
    """Compile a kernel, and run it on every GPU."""
    import cupy

    for device in range(cupy.cuda.runtime.getDeviceCount()):
        with cupy.cuda.Device(device):
            kernel = cupy.RawKernel('extern "C" __global__ void probe(int* out) { *out = 7; }', "probe")
            out = cupy.zeros(1, "int32")
            kernel((1,), (1,), (out,))
            if out.get()[0] != 7:
                raise RuntimeError(f"a kernel on GPU {device} wrote nothing")
    return {"version": cupy.__version__, "cuda": cupy.cuda.runtime.runtimeGetVersion()}


def nccl(path: str = "") -> dict[str, str]:
    """Load NCCL, and return its version and path."""
    from mpharness.backends.nccl.binding import Nccl

    library = Nccl(path or None)
    return {"version": library.version, "path": library.path}


def main(name: str, *words: str) -> None:
    """Run a probe, and print its answer behind a mark that tells it from whatever a library prints."""
    try:
        answer = {"found": globals()[name](*words)}
    except Exception as error:
        text = " ".join(str(error).split())[:600]
        answer = {"error": text if isinstance(error, UsageError) else f"{type(error).__name__}: {text}"}
    os.write(1, f"\n{MARK}{json.dumps(answer)}\n".encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
