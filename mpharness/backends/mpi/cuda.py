"""A CUDA-aware MPI, on GPU buffers."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from mpi4py import MPI

from mpharness.backends.base import Call, Context
from mpharness.backends.mpi.backend import COMMUNICATOR_FEATURES, MpiBackend
from mpharness.backends.mpi.library import c_function
from mpharness.spec.errors import UsageError
from mpharness.spec.records import Library
from mpharness.world.mpi import mpi_library, mpi_version


class CudaMpiBackend(MpiBackend):
    """MPI on GPU buffers. MPI knows nothing of streams, so each call first waits for its input."""

    memory = "gpu"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        if not context.world.combine(cuda_aware(), all):
            raise UsageError(
                f"{mpi_version()} ({mpi_library()}) does not say that it is CUDA-aware, so GPU buffers would "
                "crash it. Load an MPI that was built with CUDA, or test host buffers with --backend mpi"
            )
        withheld = {}
        if MPI.get_vendor()[0] == "Open MPI":
            reason = "Open MPI does not take GPU buffers in all its non-blocking collectives"
            withheld = {"groups": reason, "graphs": reason}
        features = [name for name in ("groups", *COMMUNICATOR_FEATURES) if name not in withheld]
        self.contract = replace(self.contract, features=features, withheld=withheld)

    def describe(self) -> Library:
        return replace(super().describe(), name="mpi-cuda")

    def group(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return super().group() if "groups" in self.contract.features else nullcontext()

    def _make(self, call: Call, name: str) -> None:
        from cupy.cuda import runtime

        runtime.setDevice(call.device)
        runtime.streamSynchronize(call.stream)
        super()._make(call, name)


def cuda_aware() -> bool:
    """Return the library's answer to the one query that Open MPI, MPICH and their descendants all have."""
    query = c_function("MPIX_Query_cuda_support")
    return query is not None and bool(query())
