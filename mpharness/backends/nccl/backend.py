"""NCCL's collectives and communicators."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_int, c_void_p, create_string_buffer, memset

from cupy.cuda import Device, runtime

from mpharness.backends.base import Backend, Call, Context
from mpharness.backends.nccl.binding import DTYPE_CODES, IN_PROGRESS, OP_CODES, Nccl, UniqueId
from mpharness.backends.nccl.sharing import allow_sharing
from mpharness.spec.arithmetic import Arithmetic
from mpharness.spec.contract import Contract
from mpharness.spec.ops import OPS
from mpharness.spec.records import Library

_FP8_VERSION = 22400
_FP8_CAPABILITY = 90


class NcclBackend(Backend):
    memory = "gpu"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.nccl = Nccl(context.library)
        self.remarks += allow_sharing(context, self.nccl.version_code)
        self._live: list[int] = []
        self._whole = {name for name in ("AlltoAll", "Gather", "Scatter") if self.nccl.has(name)}

        fp8 = [name for name in DTYPE_CODES if name.startswith("float8")]
        capability = context.world.combine(
            min(int(Device(d).compute_capability) for d in context.devices), min
        )
        self.contract = Contract(
            dtypes=[
                name for name in DTYPE_CODES if name not in fp8 or self.nccl.version_code >= _FP8_VERSION
            ],
            ops=OPS,
            features=("groups", "several-ranks", "device-scalars"),
            moved_only=fp8 if capability < _FP8_CAPABILITY else (),
            arithmetic=Arithmetic(saturating_fp8=True),
        )

    def describe(self) -> Library:
        return Library("nccl", self.nccl.version, self.nccl.path)

    def create(self) -> Sequence[int]:
        context, unique = self.context, UniqueId()
        if context.world.process == 0:
            self.nccl.GetUniqueId(byref(unique))
        unique = UniqueId.from_buffer_copy(context.world.broadcast_by_mpi(bytes(unique)))
        handles = [c_void_p() for _ in context.ranks]
        with self.group():
            for handle, rank, device in zip(handles, context.ranks, context.devices, strict=True):
                runtime.setDevice(device)
                self.nccl.CommInitRank(byref(handle), context.size, unique, rank)
        comms = [handle.value or 0 for handle in handles]
        self._live += comms
        return comms

    def destroy(self, comms: Sequence[int]) -> None:
        for comm in comms:
            self._live.remove(comm)
            self.nccl.CommDestroy(comm)

    @contextmanager
    def group(self) -> Iterator[None]:
        self.nccl.GroupStart()
        try:
            yield
        finally:
            self.nccl.GroupEnd()

    def poll(self) -> None:
        state = c_int()
        for comm in self._live:
            self.nccl.CommGetAsyncError(comm, byref(state))
            if state.value not in (0, IN_PROGRESS):
                raise self.nccl.failure("NCCL failed in the background", state.value)

    def allreduce(self, call: Call) -> None:
        self._reduce(self.nccl.AllReduce, call)

    def reduce(self, call: Call) -> None:
        self._reduce(self.nccl.Reduce, call, call.root)

    def reducescatter(self, call: Call) -> None:
        self._reduce(self.nccl.ReduceScatter, call)

    def broadcast(self, call: Call) -> None:
        self._call(self.nccl.Broadcast, call, call.root)

    def allgather(self, call: Call) -> None:
        self._call(self.nccl.AllGather, call)

    def gather(self, call: Call) -> None:
        if "Gather" in self._whole:
            self._call(self.nccl.Gather, call, call.root)
        else:
            self._exchange(call, [call.root])

    def scatter(self, call: Call) -> None:
        if "Scatter" in self._whole:
            self._call(self.nccl.Scatter, call, call.root)
        else:
            self._exchange(call)

    def alltoall(self, call: Call) -> None:
        if "AlltoAll" in self._whole:
            self._call(self.nccl.AlltoAll, call)
        else:
            self._exchange(call)

    def allgatherv(self, call: Call) -> None:
        self._exchange(call, range(call.size))

    def _exchange(self, call: Call, targets: Iterable[int] = ()) -> None:
        """As a group of sends and receives. Each input goes to all `targets`, or else to its block's rank."""
        width, rest = call.dtype.width, (call.comm, call.stream)
        dtype = DTYPE_CODES[call.dtype.name]
        with self.group():
            for start, length, _, block in call.shape.inputs:
                for target in targets or (block,):
                    self.nccl.Send(call.send.address + start * width, length, dtype, target, *rest)
            for start, length, source, _ in call.shape.outputs:
                self.nccl.Recv(call.recv.address + start * width, length, dtype, source, *rest)

    sendrecv = sendrecvv = alltoallv = _exchange

    def _call(self, function: Callable[..., int], call: Call, *more: int) -> None:
        dtype = DTYPE_CODES[call.dtype.name]
        function(call.send.address, call.recv.address, call.elements, dtype, *more, call.comm, call.stream)

    def _reduce(self, function: Callable[..., int], call: Call, *root: int) -> None:
        if call.op != "premulsum":
            self._call(function, call, OP_CODES[call.op or ""], *root)
            return
        op, scalar = c_int(), create_string_buffer(call.scalar)
        on_host = not call.scalar_address
        dtype = DTYPE_CODES[call.dtype.name]
        self.nccl.RedOpCreatePreMulSum(byref(op), call.scalar_address or scalar, dtype, on_host, call.comm)
        memset(scalar, 0, len(scalar))  # NCCL promises to have read it by now.
        try:
            self._call(function, call, op.value, *root)
        finally:
            self.nccl.RedOpDestroy(op, call.comm)
