"""MPI, through mpi4py. A group is non-blocking calls and one wait."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from mpi4py import MPI

from mpharness.backends.base import Backend, Call, Context
from mpharness.memory.layout import Buffer
from mpharness.spec.collectives import Segment
from mpharness.spec.contract import Contract
from mpharness.spec.dtypes import DTYPES, DType
from mpharness.spec.errors import LibraryError, UsageError
from mpharness.spec.records import Library
from mpharness.world.startup import mpi_library, mpi_version

_OPS = {"sum": MPI.SUM, "prod": MPI.PROD, "min": MPI.MIN, "max": MPI.MAX}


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


class MpiBackend(Backend):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        if context.library:
            raise UsageError("--library names a libnccl. Choose an MPI library with MPI4PY_LIBMPI")
        self._types = {name: datatype for name, dtype in DTYPES.items() if (datatype := _datatype(dtype))}
        self._requests: list[MPI.Request] | None = None
        self.contract = Contract(
            dtypes=tuple(self._types),
            ops=tuple(_OPS),
            features=("groups",),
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
                name = f"I{name.lower()}"
                self._requests.append(getattr(call.comm, name)(*arguments))
        except MPI.Exception as error:
            raise _failure(name, error) from None

    def _of(self, buffer: Buffer) -> list[Any]:
        return [buffer.raw, self._types[buffer.dtype.name]]

    def _send(self, call: Call, inplace: bool) -> object:
        return MPI.IN_PLACE if inplace else self._of(call.send)

    def _parts(self, buffer: Buffer, segments: Sequence[Segment]) -> list[Any]:
        parts = [segment.length for segment in segments], [segment.start for segment in segments]
        return [buffer.raw, parts, self._types[buffer.dtype.name]]


def _failure(name: str, error: MPI.Exception) -> LibraryError:
    return LibraryError(f"MPI_{name} failed: {' '.join(error.Get_error_string().split())}")


@contextmanager
def _errors(name: str) -> Iterator[None]:
    try:
        yield
    except MPI.Exception as error:
        raise _failure(name, error) from None
