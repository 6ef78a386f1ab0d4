"""MPI as the harness itself uses it: starting it, describing it, and the transport on top of it.

Below the MPI backend, only this module imports mpi4py. It does so on first use, since that starts MPI.
"""

import ctypes
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias

from mpharness.spec.errors import UsageError
from mpharness.system.ipc import shared_memory_room
from mpharness.system.launched import launched, refuse_foreign_launch
from mpharness.system.libmpi import MissingMpi, import_mpi, load_failure
from mpharness.system.procfs import file_of
from mpharness.world.transport import poll_until

if TYPE_CHECKING:
    from mpi4py import MPI

    Communicator: TypeAlias = MPI.Intracomm
else:
    Communicator = object  # For annotations that are evaluated, which must not start MPI.

_SMALL_SHM = 512 << 20
_HYDRA_LOCAL_SIZE = "MPI_LOCALNRANKS"


def _mpi() -> Any:
    return import_mpi()


def start_mpi() -> Communicator:
    """Start MPI and return MPI_COMM_WORLD. A program that has started MPI itself keeps its own settings."""
    try:
        if "mpi4py.MPI" not in sys.modules:
            _choose_settings()
        mpi = _mpi()
    except (ImportError, RuntimeError) as error:
        raise MissingMpi(load_failure(str(error))) from None
    if mpi.Is_finalized():
        raise UsageError("this program has finalised MPI, which cannot start again. Open the session sooner")
    if not mpi.Is_initialized():
        if _oversubscribed(_HYDRA_LOCAL_SIZE) and not _yields_by_itself(*mpi.get_vendor()):
            os.environ.setdefault("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")
        mpi.Init_thread()

    everyone: Communicator = mpi.COMM_WORLD
    launch = launched()
    if launch and launch.mpi and launch.processes not in (None, everyone.size):
        raise UsageError(
            f"the launcher does not match the MPI library: {launch.launcher} started {launch.processes} "
            f"processes, but {mpi_version()} ({mpi_library()}) sees {everyone.size}. Use that library's own "
            "mpirun, or let `mpharness --np N` choose it"
        )
    refuse_foreign_launch(everyone.size)
    return everyone


def _choose_settings() -> None:
    import mpi4py

    # MPI_Finalize at the exit of a process that has failed would wait for the others for ever.
    # The thread level stays at `multiple`: only there does a waiting MPICH give up its core.
    mpi4py.rc(finalize=False)
    if _oversubscribed("OMPI_COMM_WORLD_LOCAL_SIZE"):
        os.environ.setdefault("OMPI_MCA_mpi_yield_when_idle", "1")
    has_own_level = (mpi4py.rc.threads, mpi4py.rc.thread_level) != (True, "multiple") or any(
        name in os.environ for name in ("MPI4PY_RC_THREADS", "MPI4PY_RC_THREAD_LEVEL")
    )
    if _oversubscribed(_HYDRA_LOCAL_SIZE) and not has_own_level:
        mpi4py.rc(initialize=False)  # How it should wait depends on its version, which only the import tells.
    with suppress(OSError):
        # UCX takes 4 MiB of /dev/shm for each process, and crashes without. System V memory serves too.
        if shared_memory_room().total < _SMALL_SHM:
            os.environ.setdefault("UCX_TLS", "^posix")


def _oversubscribed(local_size: str) -> bool:
    """Return whether the node has more processes than cores, by this variable of a launcher's."""
    return int(os.environ.get(local_size, 1)) > (os.cpu_count() or 1)


def _yields_by_itself(vendor: str, version: tuple[int, ...]) -> bool:
    """Return whether a waiting process gives up its core. Sleeping would then only slow it down."""
    return vendor == "MPICH" and version >= (5,)


def stop_mpi() -> None:
    """Finalise MPI, which waits for all processes."""
    _mpi().Finalize()


def mpi_is_running() -> bool:
    """Return whether MPI has started and has not been finalised."""
    return "mpi4py.MPI" in sys.modules and _mpi().Is_initialized() and not _mpi().Is_finalized()


def mpi4py_will_finalize() -> bool:
    """Return whether mpi4py is sure to finalise MPI at exit. `python -m mpi4py` may abort the job instead."""
    import mpi4py

    wanted = mpi4py.rc.initialize if mpi4py.rc.finalize is None else mpi4py.rc.finalize
    return bool(wanted) and "mpi4py.run" not in sys.modules


def call_before_finalize(callback: Callable[[], object]) -> None:
    """Have `MPI.Finalize()` call this first, while MPI still works. mpi4py's own call at exit does not."""
    mpi = _mpi()
    key = mpi.Comm.Create_keyval(delete_fn=lambda *_: callback())
    mpi.COMM_SELF.Set_attr(key, True)


def require_communicator(comm: object) -> None:
    """Raise a `UsageError` unless a session can run on this."""
    if not (isinstance(comm, _mpi().Intracomm) and comm):
        raise UsageError(f"comm is {comm!r}. Give an mpi4py intracommunicator that this process is in")


def same_processes(one: Communicator, other: Communicator) -> bool:
    """Return whether two communicators have the same processes in the same order."""
    return one.Compare(other) in (_mpi().IDENT, _mpi().CONGRUENT)


def mpi_version() -> str:
    """Return the library's name and version, as in `MPICH 4.3.2`."""
    vendor, version = _mpi().get_vendor()
    return f"{vendor} {'.'.join(map(str, version))}"


def mpi_library() -> str:
    """Return the path of the library that mpi4py really loaded."""
    return file_of(ctypes.CDLL(_mpi().__file__).PMPI_Init)


class MpiTransport:
    """The `Transport` on MPI's point-to-point calls. It has a communicator of its own for them."""

    name = "MPI"
    has_mpi = True

    def __init__(self, comm: Communicator) -> None:
        self.comm = comm
        self.process, self.processes = comm.rank, comm.size
        self.private_comm = comm.Dup()
        self._new_status = _mpi().Status
        self._unfinished: list[MPI.Request] = []

    def send(self, data: bytes, target: int, tag: int, *, wait: bool = True) -> None:
        if wait:
            self.private_comm.Send(data, target, tag)
        else:
            self._unfinished = [request for request in self._unfinished if not request.Test()]
            self._unfinished.append(self.private_comm.Isend(data, target, tag))

    def receive(self, source: int, tag: int, deadline: float | None) -> bytes:
        if deadline is not None:
            poll_until(lambda: self.private_comm.Iprobe(source, tag), deadline)
        status = self._new_status()
        self.private_comm.Probe(source, tag, status)
        data = bytearray(status.Get_count())
        self.private_comm.Recv(data, source, tag)
        return bytes(data)

    def progress(self) -> None:
        self.private_comm.Iprobe()

    def spinning_barrier(self) -> bool:
        self.private_comm.Barrier()
        return True

    def close(self) -> None:
        while self._unfinished:
            self._unfinished.pop().Wait()
        self.private_comm.Free()
