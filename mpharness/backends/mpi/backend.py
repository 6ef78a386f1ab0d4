"""MPI, through mpi4py. A group is non-blocking calls and one wait, and a graph is persistent calls."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
from mpi4py import MPI

from mpharness.backends.base import Backend, Call, Context, Identity, Place
from mpharness.backends.mpi import calls
from mpharness.backends.mpi.algorithms import make_tuner
from mpharness.backends.mpi.direct import DirectCall
from mpharness.backends.mpi.dtypes import MPI_DATATYPES
from mpharness.backends.mpi.embedded import bugs_to_skip
from mpharness.backends.mpi.library import (
    call_error,
    missing_features,
    reporting,
    unreducible_dtypes,
)
from mpharness.backends.mpi.ops import MPI_OPS
from mpharness.backends.mpi.requests import Requests
from mpharness.backends.mpi.topologies import with_topology
from mpharness.memory.base import Region
from mpharness.spec.collectives import COLLECTIVES
from mpharness.spec.contract import Contract
from mpharness.spec.dtypes import DTYPES
from mpharness.spec.errors import Unsupported, UsageError
from mpharness.spec.layouts import LAYOUTS
from mpharness.spec.ops import OPS
from mpharness.spec.records import Library
from mpharness.spec.topologies import TOPOLOGIES, Topology
from mpharness.world.mpi import mpi_library, mpi_version

COMMUNICATOR_FEATURES = ("identity", "nonblocking", "split", "shrink")

_FEATURES = ("groups", "graphs", "threads", "registered", *COMMUNICATOR_FEATURES)
_ALIGNMENT = 256


def _method(function: str) -> Callable[["MpiBackend", Call], None]:
    """Return the backend's method for the collective whose blocking function is `MPI_<function>`."""

    def method(self: "MpiBackend", call: Call) -> None:
        if self._tuner.intercepts:
            self._tuner.call(lambda: self._make(call, function))
        else:
            self._make(call, function)

    method.__dict__["function"] = function  # For `bind`.
    return method


class MpiBackend(Backend):
    """MPI on host buffers."""

    allreduce = _method("Allreduce")
    reduce = _method("Reduce")
    reducescatter = _method("Reduce_scatter_block")
    broadcast = _method("Bcast")
    allgather = _method("Allgather")
    gather = _method("Gather")
    scatter = _method("Scatter")
    alltoall = _method("Alltoall")
    sendrecv = _method("Sendrecv")
    allgatherv = _method("Allgatherv")
    alltoallv = _method("Alltoallv")
    sendrecvv = _method("Sendrecv")
    barrier = _method("Barrier")
    scan = _method("Scan")
    exscan = _method("Exscan")
    gatherv = _method("Gatherv")
    scatterv = _method("Scatterv")
    reducescatterv = _method("Reduce_scatter")
    alltoallw = _method("Alltoallw")
    neighborallgather = _method("Neighbor_allgather")
    neighborallgatherv = _method("Neighbor_allgatherv")
    neighboralltoall = _method("Neighbor_alltoall")
    neighboralltoallv = _method("Neighbor_alltoallv")
    neighboralltoallw = _method("Neighbor_alltoallw")

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        if context.library:
            raise UsageError("--library names a libnccl. Choose an MPI library with MPI4PY_LIBMPI")
        self._group: Requests | None = None
        """The requests of the group or graph that is open."""
        # What one process lacks, all leave out. Otherwise their calls would not match.
        withheld = dict(sorted(context.world.union(missing_features().items())))
        wide = type(self) is MpiBackend  # A subclass gets what is uncommon only by naming it.
        self.tuner = self._tuner = make_tuner(context)
        self.contract = Contract(
            algorithms=self._tuner.algorithms if wide else None,
            collectives=tuple(COLLECTIVES) if wide else (),
            layouts=tuple(LAYOUTS) if wide else (),
            topologies=tuple(TOPOLOGIES) if wide else (),
            dtypes=[name for name in MPI_DATATYPES if wide or DTYPES[name].common],
            ops=[name for name in MPI_OPS if wide or OPS[name].common],
            features=[name for name in _FEATURES if name not in withheld],
            withheld=withheld,
            known_bug=bugs_to_skip(context.selection),
            most_elements=2**31 - 1 if MPI.Get_version() < (4, 0) else None,
            never_inplace=("sendrecvv",) if wide else ("alltoallv", "sendrecvv"),
            only_inplace=("broadcast",),
            result_first=("reducescatter", "reducescatterv"),
            moved_only=unreducible_dtypes(),
        )

    def describe(self) -> Library:
        return Library("mpi", mpi_version(), mpi_library())

    def create(self) -> Sequence[MPI.Intracomm]:
        with reporting("Comm_dup"):
            return [self.context.world.comm.Dup()]

    def destroy(self, comms: Sequence[MPI.Intracomm]) -> None:
        with reporting("Comm_free"):
            comms[0].Free()

    @contextmanager
    def group(self) -> Iterator[None]:
        if self._group is not None:
            yield
            return
        requests = self._group = Requests(persistent=False)
        try:
            yield
        except Exception:
            requests.finish_after_error()
            raise
        else:
            requests.wait()
        finally:
            self._group = None
            requests.free()

    def bind(self, calls: Sequence[Call]) -> Callable[[], None]:
        # A subclass may do more in its methods than call MPI, and a layout makes datatypes for each call.
        if type(self) is not MpiBackend or self._tuner.intercepts or any(call.arrangements for call in calls):
            return super().bind(calls)
        ready = [self._prepared(call) for call in calls]

        def make() -> None:
            for function, arguments, name, dtype in ready:
                try:
                    function(*arguments)
                except MPI.Exception as error:
                    raise call_error(name, dtype, error) from None

        return make

    def _prepared(self, call: Call) -> tuple[Callable[..., object], Sequence[object], str, str]:
        """Return the function that makes a call, its arguments, and the names of the call and its dtype."""
        name = getattr(self, call.collective).function
        if translated := calls.through_mpi4py(name, call):
            name, arguments = translated
            return getattr(call.comm, name), arguments, name, call.dtype.name
        return DirectCall(call, name).make, (), name, call.dtype.name

    def identify(self, comm: MPI.Intracomm) -> Identity:
        with reporting("Comm_rank"):
            return Identity(comm.Get_rank(), comm.Get_size())

    def create_by(self, way: str) -> Sequence[MPI.Intracomm]:
        with reporting("Comm_idup"):
            comm, request = self.context.world.comm.Idup()
            request.Wait()
            return [comm]

    def split(self, comms: Sequence[Any], colors: Sequence[int | None], keys: Sequence[int]) -> Sequence[Any]:
        color = MPI.UNDEFINED if colors[0] is None else colors[0]
        with reporting("Comm_split"):
            return [comms[0].Split(color, keys[0]) or None]

    def shrink(self, comms: Sequence[Any], excluded: Sequence[int]) -> Sequence[Any]:
        """Return a communicator without the excluded ranks. As in NCCL, they take no part in making it."""
        if self.context.ranks[0] in excluded:
            return [None]
        with reporting("Comm_create_group"):
            everyone = comms[0].Get_group()
            rest = everyone.Excl(excluded)
            try:
                return [comms[0].Create_group(rest) or None]
            finally:
                rest.Free()
                everyone.Free()

    def create_topology(self, comms: Sequence[Any], topology: Topology) -> Sequence[Any]:
        return [with_topology(comms[0], topology)]

    @contextmanager
    def capture(self, issue: Callable[[], None], places: Sequence[Place]) -> Iterator[Callable[[], None]]:
        requests = self._group = Requests(persistent=True)
        try:
            issue()
            self._group = None
            yield requests.run
        finally:
            self._group = None
            requests.free()

    @contextmanager
    def register(self, comms: Sequence[Any], size: int, kind: str) -> Iterator[Sequence[Region]]:
        """Give memory from MPI_Alloc_mem, which an MPI may register with its network."""
        with reporting("Alloc_mem"):
            memory: Any = MPI.Alloc_mem(size + _ALIGNMENT)
        skip = -memory.address % _ALIGNMENT
        try:
            yield [Region(memory.address + skip, size, np.frombuffer(memory, np.uint8, size, skip))]
        finally:
            with reporting("Free_mem"):
                MPI.Free_mem(memory)

    @property
    def _capturing(self) -> bool:
        return self._group is not None and self._group.persistent

    def _make(self, call: Call, name: str) -> None:
        """Make the call of `MPI_<name>` in the form that is due: blocking, or as a request of the group."""
        group, arguments = self._group, None
        if translated := calls.through_mpi4py(name, call):
            name, arguments = translated
        if group is not None and name != "Sendrecv_replace":
            group.add(call, name, arguments)
            return
        if group is not None and self._capturing:  # Before MPI 4 that function has only a blocking form.
            raise Unsupported("MPI has no persistent form of an exchange in place")
        try:
            if arguments:
                getattr(call.comm, name)(*arguments)
            else:
                with closing(DirectCall(call, name)) as direct:
                    direct.make()
        except MPI.Exception as error:
            raise call_error(name, call.dtype.name, error) from None
