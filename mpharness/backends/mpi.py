"""MPI, through mpi4py. A group is non-blocking calls and one wait; a graph is persistent calls."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
from mpi4py import MPI

from mpharness.backends.base import Backend, Call, Context, Identity, Place
from mpharness.backends.recorder import Recorder
from mpharness.memory.base import Region
from mpharness.memory.layout import Buffer
from mpharness.spec.collectives import Segment
from mpharness.spec.contract import Contract
from mpharness.spec.dtypes import DTYPES, DType
from mpharness.spec.errors import LibraryError, Unsupported, UsageError
from mpharness.spec.records import Library
from mpharness.world.startup import mpi_library, mpi_version

_OPS = {"sum": MPI.SUM, "prod": MPI.PROD, "min": MPI.MIN, "max": MPI.MAX}
_ALIGNMENT = 256
_COMMUNICATORS = ("identity", "nonblocking", "split", "shrink")


def _datatype(dtype: DType) -> MPI.Datatype | None:
    """Some MPIs define types that they cannot reduce, so each is tried."""
    name = {"float32": "FLOAT", "float64": "DOUBLE"}.get(dtype.name, f"{dtype.name.upper()}_T")
    datatype: MPI.Datatype | None = getattr(MPI, dtype.name[4:] if dtype.name[:4] == "MPI_" else name, None)
    try:
        if datatype and datatype.Get_size() == dtype.width:
            MPI.SUM.Reduce_local([bytes(8), 1, datatype], [bytearray(8), 1, datatype])
            return datatype
    except MPI.Exception:
        pass
    return None


def _withheld() -> dict[str, str]:
    reasons = {}
    try:
        MPI.COMM_SELF.Barrier_init().Free()
    except (NotImplementedError, MPI.Exception):
        reasons["graphs"] = "this MPI has no persistent collectives"
    if MPI.Query_thread() < MPI.THREAD_SERIALIZED:
        reasons["threads"] = "MPI was started for calls from the main thread only"
    return reasons


class MpiBackend(Backend):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        if context.library:
            raise UsageError("--library names a libnccl. Choose an MPI library with MPI4PY_LIBMPI")
        self._types = {name: datatype for name, dtype in DTYPES.items() if (datatype := _datatype(dtype))}
        self._requests: list[MPI.Request] | None = None
        self._capturing = False
        features, withheld = ("groups", "graphs", "threads", "registered"), _withheld()
        self.contract = Contract(
            dtypes=tuple(self._types),
            ops=tuple(_OPS),
            features=[name for name in (*features, *_COMMUNICATORS) if name not in withheld],
            withheld=withheld,
            most_elements=2**31 - 1 if MPI.Get_version() < (4, 0) else None,
            never_inplace=("alltoallv", "sendrecvv"),
            only_inplace=("broadcast",),
            result_first=("reducescatter",),
        )

    def describe(self) -> Library:
        return Library("mpi", mpi_version(), mpi_library())

    def create(self) -> Sequence[MPI.Intracomm]:
        with _errors("Comm_dup"):
            return [self.context.world.comm.Dup()]

    def destroy(self, comms: Sequence[MPI.Intracomm]) -> None:
        with _errors("Comm_free"):
            comms[0].Free()

    @contextmanager
    def group(self) -> Iterator[None]:
        if self._requests is not None:
            yield
            return
        requests = self._requests = []
        try:
            yield
        finally:
            self._requests = None
        with _errors("Waitall"):
            MPI.Request.Waitall(requests)

    def bind(self, call: Call) -> Callable[[], object]:
        if type(self) is not MpiBackend:  # A subclass may do more in its methods than call MPI.
            return super().bind(call)
        recorder = Recorder()
        getattr(self, call.collective)(call._replace(comm=recorder))
        ((name, arguments),) = recorder.calls
        method = getattr(call.comm, name)

        def make() -> None:
            try:
                method(*arguments)
            except MPI.Exception as error:
                raise _failure(name, error) from None

        return make

    def identify(self, comm: MPI.Intracomm) -> Identity:
        with _errors("Comm_rank"):
            return Identity(comm.Get_rank(), comm.Get_size())

    def create_by(self, way: str) -> Sequence[MPI.Intracomm]:
        with _errors("Comm_idup"):
            comm, request = self.context.world.comm.Idup()
            request.Wait()
            return [comm]

    def split(self, comms: Sequence[Any], colors: Sequence[int | None], keys: Sequence[int]) -> Sequence[Any]:
        with _errors("Comm_split"):
            return [comms[0].Split(MPI.UNDEFINED if colors[0] is None else colors[0], keys[0]) or None]

    def shrink(self, comms: Sequence[Any], excluded: Sequence[int]) -> Sequence[Any]:
        """As in NCCL, the excluded ranks take no part."""
        if self.context.ranks[0] in excluded:
            return [None]
        with _errors("Comm_create_group"):
            everyone = comms[0].Get_group()
            rest = everyone.Excl(excluded)
            shrunk = comms[0].Create_group(rest)
            rest.Free()
            everyone.Free()
            return [shrunk or None]

    @contextmanager
    def capture(self, issue: Callable[[], None], places: Sequence[Place]) -> Iterator[Callable[[], None]]:
        requests: list[Any] = []

        def replay() -> None:
            with _errors("Start"):
                for request in requests:  # Startall may reorder them, and messages match by their order.
                    request.Start()
            with _errors("Waitall"):
                MPI.Request.Waitall(requests)

        self._requests, self._capturing = requests, True
        try:
            issue()
        finally:
            self._requests, self._capturing = None, False
        yield replay
        with _errors("Request_free"):
            for request in requests:
                request.Free()

    @contextmanager
    def register(self, comms: Sequence[Any], size: int, kind: str) -> Iterator[Sequence[Region]]:
        """MPI_Alloc_mem's, which an MPI may register with its network."""
        with _errors("Alloc_mem"):
            memory: Any = MPI.Alloc_mem(size + _ALIGNMENT)
        skip = -memory.address % _ALIGNMENT
        yield [Region(memory.address + skip, size, np.frombuffer(memory, np.uint8, size, skip))]
        with _errors("Free_mem"):
            MPI.Free_mem(memory)

    def allreduce(self, call: Call) -> None:
        self._make(
            call, "Allreduce", self._send(call, call.inplace), self._of(call.recv), _OPS[call.op or ""]
        )

    def reduce(self, call: Call) -> None:
        send = self._send(call, call.inplace and call.rank == call.root)
        self._make(call, "Reduce", send, self._of(call.recv), _OPS[call.op or ""], call.root)

    def reducescatter(self, call: Call) -> None:
        recv = self._of(call.send if call.inplace else call.recv)
        self._make(call, "Reduce_scatter_block", self._send(call, call.inplace), recv, _OPS[call.op or ""])

    def broadcast(self, call: Call) -> None:
        self._make(call, "Bcast", self._of(call.recv), call.root)

    def allgather(self, call: Call) -> None:
        self._make(call, "Allgather", self._send(call, call.inplace), self._of(call.recv))

    def gather(self, call: Call) -> None:
        send = self._send(call, call.inplace and call.rank == call.root)
        self._make(call, "Gather", send, self._of(call.recv), call.root)

    def scatter(self, call: Call) -> None:
        recv = MPI.IN_PLACE if call.inplace and call.rank == call.root else self._of(call.recv)
        self._make(call, "Scatter", self._of(call.send), recv, call.root)

    def alltoall(self, call: Call) -> None:
        self._make(call, "Alltoall", self._send(call, call.inplace), self._of(call.recv))

    def allgatherv(self, call: Call) -> None:
        recv = self._parts(call.recv, call.shape.outputs)
        self._make(call, "Allgatherv", self._send(call, call.inplace), recv)

    def alltoallv(self, call: Call) -> None:
        send, recv = self._parts(call.send, call.shape.inputs), self._parts(call.recv, call.shape.outputs)
        self._make(call, "Alltoallv", send, recv)

    def sendrecv(self, call: Call) -> None:
        send, target = self._of(call.send), call.shape.inputs[0].block
        recv, source = self._of(call.recv), call.shape.outputs[0].source
        if call.inplace:  # It has no non-blocking form before MPI 4.
            if self._capturing:
                raise Unsupported("MPI has no persistent form of an exchange in place")
            with _errors("Sendrecv_replace"):
                call.comm.Sendrecv_replace(recv, target, 0, source)
        elif self._requests is None:
            self._make(call, "Sendrecv", send, target, 0, recv, source)
        else:
            self._make(call, "Recv", recv, source, 0)
            self._make(call, "Send", send, target, 0)

    sendrecvv = sendrecv

    def _make(self, call: Call, name: str, *arguments: object) -> None:
        try:
            if self._requests is None:
                getattr(call.comm, name)(*arguments)
            else:
                name = f"{name}_init" if self._capturing else f"I{name.lower()}"
                self._requests.append(getattr(call.comm, name)(*arguments))
        except MPI.Exception as error:
            raise _failure(name, error) from None

    def _of(self, buffer: Buffer) -> list[Any]:
        return [_bytes(buffer), self._types[buffer.dtype.name]]

    def _send(self, call: Call, inplace: bool) -> object:
        return MPI.IN_PLACE if inplace else self._of(call.send)

    def _parts(self, buffer: Buffer, segments: Sequence[Segment]) -> list[Any]:
        parts = [segment.length for segment in segments], [segment.start for segment in segments]
        return [_bytes(buffer), parts, self._types[buffer.dtype.name]]


class CudaMpiBackend(MpiBackend):
    """MPI on GPU buffers. It knows nothing of streams, so each call first waits for its input."""

    memory = "gpu"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        if not context.world.combine(cuda_aware(), all):
            raise UsageError(
                f"{mpi_version()} ({mpi_library()}) does not say that it is CUDA-aware, so GPU buffers would "
                "crash it. Load an MPI that was built with CUDA, or test host buffers with --backend mpi"
            )
        unsafe = "Open MPI does not take GPU buffers in all its non-blocking collectives"
        withheld = dict.fromkeys(("groups", "graphs"), unsafe) if MPI.get_vendor()[0] == "Open MPI" else {}
        features = [name for name in ("groups", *_COMMUNICATORS) if name not in withheld]
        self.contract = replace(self.contract, features=features, withheld=withheld)

    def describe(self) -> Library:
        return replace(super().describe(), name="mpi-cuda")

    def group(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return super().group() if "groups" in self.contract.features else nullcontext()

    def sendrecv(self, call: Call) -> None:
        _await_input(call)
        super().sendrecv(call)

    def _make(self, call: Call, name: str, *arguments: object) -> None:
        _await_input(call)
        super()._make(call, name, *arguments)


def _bytes(buffer: Buffer) -> MPI.buffer:
    """By address: NumPy gives all empty slices of an array the same one, which MPI takes for aliasing."""
    return MPI.buffer.fromaddress(buffer.address, buffer.length * buffer.dtype.width)


def _await_input(call: Call) -> None:
    from cupy.cuda import runtime

    runtime.setDevice(call.device)
    runtime.streamSynchronize(call.stream)


def cuda_aware() -> bool:
    """By the one question that Open MPI, MPICH and their descendants all answer."""
    query = getattr(ctypes.CDLL(MPI.__file__), "MPIX_Query_cuda_support", None)
    return bool(query and query())


def _failure(name: str, error: MPI.Exception) -> LibraryError:
    return LibraryError(f"MPI_{name} failed: {' '.join(error.Get_error_string().split())}")


@contextmanager
def _errors(name: str) -> Iterator[None]:
    try:
        yield
    except MPI.Exception as error:
        raise _failure(name, error) from None
