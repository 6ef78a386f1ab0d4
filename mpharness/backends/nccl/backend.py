"""NCCL's collectives, graphs and memory."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from copy import copy
from ctypes import byref, c_int, create_string_buffer, memset
from typing import cast

from cupy.cuda import Device, runtime

from mpharness.backends.base import Backend, Call, Context, Identity, Place
from mpharness.backends.nccl import graphs, registration
from mpharness.backends.nccl.binding import DTYPE_CODES, IN_PROGRESS, OP_CODES, Nccl
from mpharness.backends.nccl.communicators import Communicators
from mpharness.backends.nccl.flavors import NCCL, RCCL
from mpharness.backends.nccl.sharing import allow_sharing
from mpharness.backends.nccl.tracing import Log
from mpharness.backends.recorder import Recorder
from mpharness.memory.base import Region
from mpharness.spec.arithmetic import Arithmetic
from mpharness.spec.contract import Contract
from mpharness.spec.ops import OPS
from mpharness.spec.records import Library

_FP8_VERSION = 22400
_ALWAYS = ("groups", "several-ranks", "device-scalars", "streams", "managed", "commid")
_SYMBOLS = {
    "identity": ("CommUserRank", "CommCount", "CommCuDevice"),
    "nonblocking": ("CommInitRankConfig", "CommFinalize", "CommAbort"),
    "initall": ("CommInitAll",),
    "split": ("CommSplit",),
    "shrink": ("CommShrink",),
    "bcast": ("Bcast",),
    "registered": ("MemAlloc", "MemFree", "CommRegister", "CommDeregister"),
    "window": ("MemAlloc", "MemFree", "CommWindowRegister", "CommWindowDeregister"),
}
"""The functions that each feature needs."""


class NcclBackend(Backend):
    memory = "gpu"
    flavor = NCCL

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._log = Log() if context.tracing else None  # NCCL reads where to log at its first call.
        self.nccl = Nccl(context.library, self.flavor)
        self.remarks += allow_sharing(context, self.nccl.version_code, self.flavor)
        self.remarks += self._log.remarks if self._log else []
        self._comms = Communicators(self.nccl, context)
        self._whole = {name for name in ("AlltoAll", "Gather", "Scatter") if self.nccl.has(name)}

        world, withheld = context.world, self._withheld()
        fp8 = self.flavor.fp8(_architecture(context.devices[0]))
        alike = world.combine({self.flavor.fp8(_architecture(d)) for d in context.devices}, _union) == {fp8}
        oldest = world.combine(min(int(Device(d).compute_capability) for d in context.devices), min)
        fp8 = fp8 if alike and self.nccl.version_code >= _FP8_VERSION else ()
        self.contract = Contract(
            dtypes=[name for name in DTYPE_CODES if name in fp8 or not name.startswith("float8")],
            ops=OPS,
            features=[f for f in (*_ALWAYS, *_SYMBOLS, "threads", "graphs", "traces") if f not in withheld],
            withheld=withheld,
            moved_only=fp8 if oldest < self.flavor.fp8_capability else (),
            arithmetic=Arithmetic(saturating_fp8=True),
        )

    def _withheld(self) -> dict[str, str]:
        context = self.context
        reasons = {
            feature: f"this {self.flavor.name.upper()} has no nccl{symbol}"
            for feature, symbols in _SYMBOLS.items()
            for symbol in symbols
            if not self.nccl.has(symbol)
        }
        if len(context.ranks) > 1:
            reasons["graphs"] = "NCCL warns that graphs may deadlock with several ranks in a process"
        if context.world.combine(len(set(context.devices)) < len(context.devices), any):
            reasons["threads"] = "NCCL does not promise that threads can call it at once on one GPU"
        if not self._log:
            reasons["traces"] = "NCCL's log is read only when the run starts with the algorithms suite"
        return reasons

    def describe(self) -> Library:
        return Library(self.flavor.name, self.nccl.version, self.nccl.path)

    def create(self) -> Sequence[int]:
        return self._comms.create()

    def create_by(self, way: str) -> Sequence[int]:
        comms = self._comms
        return {"nonblocking": comms.nonblocking, "commid": comms.by_comm_id, "initall": comms.init_all}[
            way
        ]()

    def split(
        self, comms: Sequence[int], colors: Sequence[int | None], keys: Sequence[int]
    ) -> Sequence[int | None]:
        return self._comms.split(comms, colors, keys)

    def shrink(self, comms: Sequence[int], excluded: Sequence[int]) -> Sequence[int | None]:
        return self._comms.shrink(comms, excluded)

    def identify(self, comm: int) -> Identity:
        return self._comms.identify(comm)

    def destroy(self, comms: Sequence[int]) -> None:
        self._comms.destroy(comms)

    def group(self) -> AbstractContextManager[None]:
        return self._comms.group()

    def bind(self, call: Call) -> Callable[[], object]:
        if (
            type(self) in (NcclBackend, RcclBackend) and call.size > 1
        ):  # A subclass may do more than call NCCL.
            rehearsal, recorder = copy(self), Recorder()
            rehearsal.nccl = cast(Nccl, recorder)
            getattr(rehearsal, call.collective)(call)
            if len(recorder.calls) == 1:
                return self.nccl.bound(*recorder.calls[0])
        return super().bind(call)

    def poll(self) -> None:
        self._comms.poll()

    def capture(
        self, issue: Callable[[], None], places: Sequence[Place]
    ) -> AbstractContextManager[Callable[[], None]]:
        return graphs.captured(issue, *places)

    def register(
        self, comms: Sequence[int], size: int, kind: str
    ) -> AbstractContextManager[Sequence[Region]]:
        return registration.registered(self._comms, comms, size, window=kind == "window")

    def trace(self) -> Collection[str]:
        return self._log.algorithms() if self._log else ()

    def close(self) -> None:
        if self._log:
            self._log.close()

    def allreduce(self, call: Call) -> None:
        self._reduce(self.nccl.AllReduce, call)

    def reduce(self, call: Call) -> None:
        self._reduce(self.nccl.Reduce, call, call.root)

    def reducescatter(self, call: Call) -> None:
        self._reduce(self.nccl.ReduceScatter, call)

    def broadcast(self, call: Call) -> None:
        if call.variant == "bcast":
            self._call(self.nccl.Bcast, call, call.root, buffers=1)
        else:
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

    def _call(self, function: Callable[..., int], call: Call, *more: int, buffers: int = 2) -> None:
        if call.size == 1:  # Only then does NCCL launch on the current device, whichever that is.
            runtime.setDevice(call.device)
        addresses, dtype = (call.send.address, call.recv.address)[:buffers], DTYPE_CODES[call.dtype.name]
        if function(*addresses, call.elements, dtype, *more, call.comm, call.stream) == IN_PROGRESS:
            self._comms.settle()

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


class RcclBackend(NcclBackend):
    flavor = RCCL


def _architecture(device: int) -> str:
    """Such as gfx942, on AMD."""
    return str(runtime.getDeviceProperties(device)["gcnArchName"], "ascii") if runtime.is_hip else ""


def _union(sets: list[set[tuple[str, ...]]]) -> set[tuple[str, ...]]:
    return set().union(*sets)
