"""The regular collectives on packed buffers as calls of mpi4py, which are quicker to make than direct ones.

The non-blocking and persistent forms take the same arguments as the blocking one.
"""

from mpi4py import MPI

from mpharness.backends.base import Call
from mpharness.backends.mpi.dtypes import MPI_DATATYPES
from mpharness.backends.mpi.ops import MPI_OPS
from mpharness.memory.layout import Buffer

MpiCall = tuple[str, tuple[object, ...]]
"""The function's name less `MPI_`, and its arguments."""

_TAG = 0


def through_mpi4py(function: str, call: Call) -> MpiCall | None:
    """Return the call of `MPI_<function>` as mpi4py takes it, or `None` if it must be made directly."""
    if (call.arrangements or call.topology) and function != "Sendrecv":
        return None
    translate = _TRANSLATIONS.get(function)
    return translate(call) if translate else None


def _allreduce(call: Call) -> MpiCall:
    return "Allreduce", (_send(call, call.inplace), _whole(call.recv), _op(call))


def _reduce(call: Call) -> MpiCall:
    return "Reduce", (_send(call, _inplace_at_root(call)), _whole(call.recv), _op(call), call.root)


def _reducescatter(call: Call) -> MpiCall:
    recv = call.send if call.inplace else call.recv  # In place, MPI takes the whole input as its output.
    return "Reduce_scatter_block", (_send(call, call.inplace), _whole(recv), _op(call))


def _broadcast(call: Call) -> MpiCall:
    return "Bcast", (_whole(call.recv), call.root)


def _allgather(call: Call) -> MpiCall:
    return "Allgather", (_send(call, call.inplace), _whole(call.recv))


def _gather(call: Call) -> MpiCall:
    return "Gather", (_send(call, _inplace_at_root(call)), _whole(call.recv), call.root)


def _scatter(call: Call) -> MpiCall:
    recv = MPI.IN_PLACE if _inplace_at_root(call) else _whole(call.recv)
    return "Scatter", (_whole(call.send), recv, call.root)


def _alltoall(call: Call) -> MpiCall:
    return "Alltoall", (_send(call, call.inplace), _whole(call.recv))


def _sendrecv(call: Call) -> MpiCall:
    target, source = call.shape.inputs[0].block, call.shape.outputs[0].source
    if call.inplace:
        return "Sendrecv_replace", (_whole(call.recv), target, _TAG, source, _TAG)
    return "Sendrecv", (_whole(call.send), target, _TAG, _whole(call.recv), source, _TAG)


_TRANSLATIONS = {
    "Allreduce": _allreduce,
    "Reduce": _reduce,
    "Reduce_scatter_block": _reducescatter,
    "Bcast": _broadcast,
    "Allgather": _allgather,
    "Gather": _gather,
    "Scatter": _scatter,
    "Alltoall": _alltoall,
    "Sendrecv": _sendrecv,
}


def _op(call: Call) -> MPI.Op:
    assert call.op is not None
    return MPI_OPS[call.op]


def _inplace_at_root(call: Call) -> bool:
    return call.inplace and call.rank == call.root


def _send(call: Call, inplace: bool) -> object:
    return MPI.IN_PLACE if inplace else _whole(call.send)


def _whole(buffer: Buffer) -> tuple[MPI.buffer, MPI.Datatype]:
    return _memory(buffer), MPI_DATATYPES[buffer.dtype.name]


def _memory(buffer: Buffer) -> MPI.buffer:
    """Return the buffer's bytes by their address.

    NumPy would give all empty slices of an array the same address, which MPI takes for aliasing.
    """
    return MPI.buffer.fromaddress(buffer.address, buffer.length * buffer.dtype.width)
