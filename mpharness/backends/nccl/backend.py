"""The backends `nccl` and `rccl`: their contract, their collectives and their CUDA graphs."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from ctypes import addressof, byref, c_int, create_string_buffer, memset

from cupy.cuda import runtime

from mpharness.backends.base import Backend, Call, Context, Identity, Place
from mpharness.backends.cuda_graphs import captured
from mpharness.backends.nccl.binding import CONFIGURABLE, DTYPE_CODES, IN_PROGRESS, OP_CODES, Nccl
from mpharness.backends.nccl.communicators import Communicators
from mpharness.backends.nccl.configs import VARIANTS, config_for
from mpharness.backends.nccl.fp8 import fp8_support
from mpharness.backends.nccl.registration import registered
from mpharness.backends.nccl.shared_gpus import allow_shared_gpus
from mpharness.backends.nccl.switches import switch_sums
from mpharness.backends.nccl.tuning_log import TuningLog
from mpharness.backends.nccl.vendors import NCCL, RCCL
from mpharness.backends.nccl.windows import Windows
from mpharness.memory.base import Region
from mpharness.spec.collectives import COLLECTIVES
from mpharness.spec.contract import Contract
from mpharness.spec.ops import takes_scalar
from mpharness.spec.records import Library

_FEATURES = {
    "groups": (),
    "several-ranks": (),
    "device-scalars": (),
    "streams": (),
    "managed": (),
    "commid": (),
    "identity": ("CommUserRank", "CommCount", "CommCuDevice"),
    "nonblocking": ("CommInitRankConfig", "CommFinalize", "CommAbort"),
    "initall": ("CommInitAll",),
    "split": ("CommSplit",),
    "shrink": ("CommShrink",),
    "bcast": ("Bcast",),
    "registered": ("MemAlloc", "MemFree", "CommRegister", "CommDeregister"),
    "window": ("MemAlloc", "MemFree", "CommWindowRegister", "CommWindowDeregister"),
    "threads": (),
    "graphs": (),
    "traces": (),
    "config": tuple(f"{name}Config" for name in reversed(CONFIGURABLE)),
    "put": ("WaitSignal", "Signal", "PutSignal"),
    "scalable": ("CommInitRankScalable",),
    "splitshare": ("CommSplit", "CommInitRankConfig"),
    "suspend": ("CommMemStats", "CommResume", "CommSuspend"),
    "grow": ("CommGetUniqueId", "CommGrow"),
    "revoke": ("CommRevoke",),
    "shrinkabort": ("CommAbort", "CommShrink"),
}
"""Each feature has the functions that it needs, beyond those of every supported version."""

_FUNCTIONS = {
    "allreduce": "AllReduce",
    "reduce": "Reduce",
    "reducescatter": "ReduceScatter",
    "broadcast": "Broadcast",
    "allgather": "AllGather",
    "gather": "Gather",
    "scatter": "Scatter",
    "alltoall": "AlltoAll",
}
"""A collective that is not here, or whose function the library lacks, is a group of sends and receives."""


class NcclBackend(Backend):
    """The backend that calls libnccl directly, through ctypes."""

    memory = "gpu"
    vendor = NCCL

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._log = TuningLog() if context.tracing else None  # NCCL reads where to log at its first call.
        self.nccl = Nccl(context.library, self.vendor)
        self._comms = Communicators(self.nccl, context)
        self.windows = Windows(self.nccl)
        self._functions = {collective: name for collective, name in _FUNCTIONS.items() if self.nccl.has(name)}

        version, withheld = self.nccl.version_code, self._withheld()
        self.remarks += allow_shared_gpus(context, self.vendor, version)
        on_switch = switch_sums(context, version, windows="window" not in withheld)
        self.remarks += on_switch.remarks
        if self._log:
            self.remarks += self._log.remarks
        fp8 = fp8_support(context, self.vendor, version)
        self.contract = Contract(
            dtypes=[name for name in DTYPE_CODES if name in fp8.dtypes or not name.startswith("float8")],
            ops=(*OP_CODES, "premulsum"),
            features=[feature for feature in _FEATURES if feature not in withheld],
            withheld=withheld,
            moved_only=fp8.moved_only,
            arithmetic=on_switch.arithmetic,
        )

    def _withheld(self) -> dict[str, str]:
        """Return the features that this library lacks here, each with the reason."""
        context = self.context
        reasons = {
            feature: f"this {self.vendor.name.upper()} has no nccl{function}"
            for feature, functions in _FEATURES.items()
            for function in functions
            if not self.nccl.has(function)
        }
        if len(context.ranks) > 1:
            reasons["graphs"] = "NCCL warns that graphs may deadlock with several ranks in a process"
        if context.world.combine(len(set(context.devices)) < len(context.devices), any):
            reasons["threads"] = "NCCL does not promise that threads can call it at once on one GPU"
        if not self._log:
            reasons["traces"] = "NCCL's log is read only when the run starts with the algorithms suite"
        return reasons

    def describe(self) -> Library:
        return Library(self.vendor.name, self.nccl.version, self.nccl.path)

    def create(self) -> Sequence[int]:
        return self._comms.create()

    def create_by(self, way: str) -> Sequence[int]:
        comms = self._comms
        ways = {
            "nonblocking": comms.nonblocking,
            "commid": comms.by_comm_id,
            "initall": comms.init_all,
            "scalable": comms.scalable,
            "splitshare": comms.sharing,
        }
        return ways[way]()

    def split(
        self, comms: Sequence[int], colors: Sequence[int | None], keys: Sequence[int]
    ) -> Sequence[int | None]:
        return self._comms.split(comms, colors, keys)

    def shrink(self, comms: Sequence[int], excluded: Sequence[int]) -> Sequence[int | None]:
        return self._comms.shrink(comms, excluded)

    def shrink_after_abort(self, comms: Sequence[int], excluded: Sequence[int]) -> Sequence[int | None]:
        return self._comms.shrink(comms, excluded, abort=True)

    def grow(self, parents: Sequence[int | None]) -> Sequence[int]:
        return self._comms.grow(parents)

    def revoke(self, comms: Sequence[int]) -> None:
        self._comms.revoke(comms)

    def suspend_and_resume(self, comms: Sequence[int]) -> None:
        self._comms.suspend_and_resume(comms)

    def identify(self, comm: int) -> Identity:
        return self._comms.identify(comm)

    def destroy(self, comms: Sequence[int]) -> None:
        self._comms.destroy(comms)

    def group(self) -> AbstractContextManager[None]:
        return self._comms.group()

    def poll(self) -> None:
        self._comms.poll()

    def capture(
        self, issue: Callable[[], None], places: Sequence[Place]
    ) -> AbstractContextManager[Callable[[], None]]:
        return captured(issue, places)

    def register(
        self, comms: Sequence[int], size: int, kind: str
    ) -> AbstractContextManager[Sequence[Region]]:
        return registered(self._comms, comms, size, self.windows if kind == "window" else None)

    def trace(self) -> Collection[str]:
        return self._log.algorithms() if self._log else ()

    def close(self) -> None:
        if self._log:
            self._log.close()

    def bind(self, calls: Sequence[Call]) -> Callable[[], None]:
        """Where all calls are one function of NCCL's and nothing more, their arguments are converted now."""
        if calls and all(map(self._is_one_function, calls)):
            names, arguments = zip(*map(self._function_and_arguments, calls), strict=True)
            if len(set(names)) == 1:
                return self.nccl.bound(names[0], arguments, self._comms.wait_until_idle)
        return super().bind(calls)

    def _is_one_function(self, call: Call) -> bool:
        overridden = getattr(type(self), call.collective) is not NcclBackend._issue
        needs_more = call.size == 1 or takes_scalar(call.op)
        return call.collective in self._functions and not overridden and not needs_more

    def _issue(self, call: Call) -> None:
        if call.collective not in self._functions:
            self._send_and_receive(call)
        elif takes_scalar(call.op):
            with self._scaling_op(call) as op:
                self._call(call, op)
        else:
            self._call(call)

    allreduce = reduce = reducescatter = broadcast = allgather = gather = scatter = alltoall = _issue
    sendrecv = allgatherv = alltoallv = sendrecvv = _issue

    def _call(self, call: Call, own_op: int | None = None) -> None:
        if call.size == 1:  # Only then does NCCL launch on the current device, whichever that is.
            runtime.setDevice(call.device)
        name, arguments = self._function_and_arguments(call, own_op)
        if getattr(self.nccl, name)(*arguments) == IN_PROGRESS:
            self._comms.wait_until_idle()

    def _function_and_arguments(self, call: Call, own_op: int | None = None) -> tuple[str, list[int]]:
        """Return how NCCL spells the call. `own_op` is an op that was created for it."""
        if call.collective == "broadcast" and call.variant == "bcast":
            name, arguments = "Bcast", [call.send.address]
        else:
            name, arguments = self._functions[call.collective], [call.send.address, call.recv.address]
        arguments += call.elements, DTYPE_CODES[call.dtype.name]
        if call.op:
            arguments.append(OP_CODES[call.op] if own_op is None else own_op)
        if COLLECTIVES[call.collective].rooted:
            arguments.append(call.root)
        arguments += call.comm, call.stream
        if call.variant in VARIANTS:
            return f"{name}Config", [*arguments, addressof(config_for(call))]
        return name, arguments

    @contextmanager
    def _scaling_op(self, call: Call) -> Iterator[int]:
        """Create the PreMulSum op for this rank's scalar."""
        op, scalar = c_int(), create_string_buffer(call.scalar)
        on_host = not call.scalar_address
        dtype = DTYPE_CODES[call.dtype.name]
        self.nccl.RedOpCreatePreMulSum(byref(op), call.scalar_address or scalar, dtype, on_host, call.comm)
        memset(scalar, 0, len(scalar))  # NCCL promises to have read it by now.
        try:
            yield op.value
        finally:
            self.nccl.RedOpDestroy(op, call.comm)

    def _send_and_receive(self, call: Call) -> None:
        width, dtype = call.dtype.width, DTYPE_CODES[call.dtype.name]
        with self.group():
            for start, length, _, block in call.shape.inputs:
                address = call.send.address + start * width
                for peer in _receivers(call, block):
                    self.nccl.Send(address, length, dtype, peer, call.comm, call.stream)
            for start, length, source, _ in call.shape.outputs:
                address = call.recv.address + start * width
                self.nccl.Recv(address, length, dtype, source, call.comm, call.stream)


class RcclBackend(NcclBackend):
    """The backend for AMD's RCCL, which has NCCL's interface."""

    vendor = RCCL


def _receivers(call: Call, block: int) -> Sequence[int]:
    """Return the ranks to which this block of the call's input goes."""
    if call.collective == "gather":
        return (call.root,)
    if call.collective == "allgatherv":
        return range(call.size)
    return (block,)
