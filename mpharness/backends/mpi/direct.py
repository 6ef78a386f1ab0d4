"""Calls through MPI's C functions themselves, whose arguments follow from the collective's record.

mpi4py would not pass null pointers and unused arguments on as they are. It also frees its copies of counts
and displacements on return, although the library may read them until the request ends, as UCC does.
"""

import ctypes
from collections.abc import Sequence
from functools import partial
from typing import Any

from mpi4py import MPI

from mpharness.backends.base import Call
from mpharness.backends.mpi.derived import DerivedTypes, Handle
from mpharness.backends.mpi.library import c_function
from mpharness.memory.layout import Buffer
from mpharness.spec.cases import PLACEMENTS, Case
from mpharness.spec.collectives import COLLECTIVES
from mpharness.spec.errors import Unsupported
from mpharness.spec.layouts import Arrangement, Arrangements, arrange
from mpharness.spec.topologies import TOPOLOGIES

_MOST_INT = 2**31 - 1
_NO_TYPE = Handle(MPI.DATATYPE_NULL.handle)
_IN_PLACE = ctypes.c_void_p(int(MPI.IN_PLACE))


class DirectCall:
    """One rank's call. It holds the arrays, datatypes and op that the library may use until `close`."""

    def __init__(self, call: Call, function: str) -> None:
        """Work out the arguments of `MPI_<function>`.

        Packed calls take the form for large counts if the library has it. Those with a layout take the
        usual form if their numbers fit, so that a run tries both.
        """
        self._call, self._collective = call, COLLECTIVES[call.collective]
        fits = max(call.send.length, call.recv.length) * call.dtype.width <= _MOST_INT
        large = None if call.arrangements and fits else c_function(f"MPI_{function}_c")
        self._entry = large or c_function(f"MPI_{function}")
        if self._entry is None:
            raise Unsupported(f"this MPI has no MPI_{function}")
        self._count: Any = ctypes.c_int64 if large else ctypes.c_int
        self._displacement: Any = ctypes.c_ssize_t if large else ctypes.c_int
        self._types = DerivedTypes(call.dtype)
        self._values = [] if self._collective.synchronizes else self._arguments()
        self._values.append(Handle(call.comm.handle))
        if function.endswith("_init"):
            self._values.append(Handle(MPI.INFO_NULL.handle))

    def make(self, request: MPI.Request | None = None) -> None:
        """Make the call. All but the blocking form fill in a request."""
        last = [] if request is None else [ctypes.c_void_p(MPI._addressof(request))]
        if code := self._entry(*self._values, *last):
            raise MPI.Exception(code)
        arrangements = self._call.arrangements
        # The standard does not clearly let a persistent request outlive its datatypes.
        if arrangements and arrangements.send.kind.freed and not isinstance(request, MPI.Prequest):
            self.close()

    def close(self) -> None:
        """Free the datatypes and the op."""
        self._types.free()

    def _arguments(self) -> list[object]:
        """Return the arguments that come before the communicator."""
        call, collective = self._call, self._collective
        send, recv, single = arrangements = call.arrangements or _packed(call)
        root = [ctypes.c_int(self._root())] if collective.rooted else []
        if collective.reduces:
            return [*self._of_reduction(arrangements), *root]
        if collective.rooted and not collective.per_rank:  # It has one buffer.
            buffer, arrangement = (call.send, send) if call.rank == call.root else (call.recv, recv)
            return [*self._described(buffer, arrangement, per_rank=False), *root]
        describe_send = self._in_place if single == "recv" else partial(self._described, call.send)
        describe_recv = self._in_place if single == "send" else partial(self._described, call.recv)
        return [
            *describe_send(send, per_rank=collective.send_per_rank),
            *describe_recv(recv, per_rank=collective.recv_per_rank),
            *root,
        ]

    def _root(self) -> int:
        """Return the root as this rank must name it, which on an intercommunicator depends on its group."""
        call = self._call
        peers = (
            TOPOLOGIES[call.topology].groups(call.rank, call.size)[1] if call.topology else range(call.size)
        )
        if call.root in peers:
            return call.root - peers[0]
        return MPI.ROOT if call.root == call.rank else MPI.PROC_NULL

    def _of_reduction(self, arrangements: Arrangements) -> list[object]:
        call, (send, recv, single) = self._call, arrangements
        pointers = [_pointer(call.send, send), _pointer(call.recv, recv)]
        if single:  # MPI then takes the whole input as its output.
            pointers = [_IN_PLACE, pointers[0]]
        count = self._count(recv.items)
        if self._collective.ragged:
            each = send.type.elements
            count = _array(
                self._count, [share // each if each else recv.items for share in call.shape.shares]
            )
        assert call.op is not None
        return [
            *pointers,
            count,
            Handle(self._types.get(send.type).handle),
            self._types.op(call.op, send.type),
        ]

    def _in_place(self, arrangement: Arrangement, *, per_rank: bool) -> list[object]:
        """Return MPI_IN_PLACE, and for the rest of that buffer's arguments what the library must ignore."""
        collective = self._collective
        if collective.ragged and per_rank:
            return [_IN_PLACE, None, None, None if collective.typed_parts else _NO_TYPE]
        return [_IN_PLACE, self._count(-1 if arrangement.kind.derive else 0), _NO_TYPE]

    def _described(self, buffer: Buffer, arrangement: Arrangement, *, per_rank: bool) -> list[object]:
        """Return the arguments that describe one buffer."""
        collective, kind, parts = self._collective, arrangement.kind, arrangement.parts
        displaced = collective.ragged and per_rank
        pointer, address, width = _pointer(buffer, arrangement), 0, buffer.dtype.width
        if kind.null and per_rank and not parts:  # It is off the root, or has no neighbors on this side.
            datatype = _NO_TYPE if collective.rooted else Handle(self._types.get(arrangement.type).handle)
            if displaced:
                return [pointer, None, None, None if collective.typed_parts else datatype]
            return [pointer, self._count(0), datatype]

        if kind.absolute and parts:
            pointer, address = ctypes.c_void_p(int(MPI.BOTTOM)), pointer.value or 0
        if collective.typed_parts:
            in_bytes = ctypes.c_ssize_t if collective.neighborhood else self._displacement
            return [
                pointer,
                _array(self._count, [part.items for part in parts]),
                _array(in_bytes, [part.start * width for part in parts]),
                _array(Handle, [self._types.get(part.type, address).handle for part in parts]),
            ]
        datatype = Handle(self._types.get(arrangement.type, address).handle)
        if not displaced:
            return [pointer, self._count(arrangement.items), datatype]
        if not parts and collective.rooted:  # Only the root's arrays count.
            zeros = _array(self._displacement, [0] * self._call.size)
            return [pointer, zeros, zeros, datatype]
        extent = arrangement.type.extent or 1
        counts = _array(self._count, [part.items for part in parts])
        return [
            pointer,
            counts,
            _array(self._displacement, [part.start // extent for part in parts]),
            datatype,
        ]


def _packed(call: Call) -> Arrangements:
    """Return the arrangements of a call that has no layout."""
    case = Case(call.collective, call.op, call.dtype.name, call.elements, PLACEMENTS[call.inplace], call.root)
    return arrange(case, call.shape, call.rank)


def _pointer(buffer: Buffer, arrangement: Arrangement) -> ctypes.c_void_p:
    return ctypes.c_void_p(
        0 if arrangement.null else buffer.address + arrangement.origin * buffer.dtype.width
    )


def _array(kind: Any, values: Sequence[int]) -> Any:
    return (kind * max(len(values), 1))(*values)
