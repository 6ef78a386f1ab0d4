"""torch.distributed's process groups. Grouped calls are coalesced where torch can, or else asynchronous."""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any, ClassVar

import torch
import torch.distributed as dist

from mpharness.backends.base import Backend, Call, Context, Identity
from mpharness.backends.nccl.flavors import NCCL, RCCL
from mpharness.backends.nccl.sharing import allow_sharing
from mpharness.backends.torch.calls import Operation
from mpharness.backends.torch.rendezvous import FOR_EVER, join
from mpharness.backends.torch.tensors import LAYOUTS, Views
from mpharness.spec.arithmetic import Arithmetic
from mpharness.spec.collectives import COLLECTIVES
from mpharness.spec.contract import Contract
from mpharness.spec.errors import LibraryError, Unsupported, UsageError
from mpharness.spec.ops import OPS
from mpharness.spec.records import Library

_REFUSAL = re.compile(
    r"contiguous|and dense|not (\w+ )?(support|implement)|unsupported|cannot use"
    r"|invalid scalar type|expected scalar type|type must be",
    re.IGNORECASE,
)
"""torch has no class of error for what it declines."""
_COALESCED = ("allreduce", "allgather", "reducescatter")
_FP8 = ("float8_e4m3fn", "float8_e5m2")
_FP8_CAPABILITY = (9, 0)

_COMMON = Contract(
    dtypes=("int8", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "float64"),
    features=("groups", "identity", "async", *LAYOUTS),
    only_inplace=("allreduce", "reduce", "broadcast"),
    never_inplace=("gather", "scatter", "alltoall", "sendrecv", "allgatherv", "alltoallv", "sendrecvv"),
    result_first=("reduce",),  # Its tensor is "input and output" on every rank, and scratch off the root.
)


@contextmanager
def _errors(doing: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError, TypeError) as error:
        words = " ".join(str(error).partition("\nException raised from")[0].split())
        if _REFUSAL.search(words) and not isinstance(error, dist.DistError):
            raise Unsupported(f"torch declines: {words}") from None
        raise LibraryError(f"torch's {doing} failed: {words}") from None


@contextmanager
def _left_clean(call: Call) -> Iterator[None]:
    """After an exception torch stays in the middle of coalescing, and would swallow every later call."""
    try:
        yield
    except Exception:
        unfinished = dist.distributed_c10d._world.pg_coalesce_state.pop(call.comm, None)
        if unfinished is not None and call.device >= 0 and call.collective.startswith("sendrecv"):
            call.comm._end_coalescing(torch.device("cuda", call.device))
        raise


def _kind(numbered: tuple[int, Operation]) -> object:
    """Equal for neighbours that torch can coalesce."""
    number, call = numbered[0], numbered[1].call
    if call.collective not in _COALESCED or call.op == "premulsum":
        return number
    return call.comm, call.collective, call.op, call.dtype, call.stream


class TorchBackend(Backend):
    name: ClassVar[str]
    """torch's, for its backend."""
    file: ClassVar[str]

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        if context.library:
            raise UsageError(
                "torch loads its own libraries. Leave out --library; LD_PRELOAD can swap its NCCL"
            )
        if not dist.is_backend_available(self.name):
            raise UsageError(
                f"torch {torch.__version__} was built without {self.name}. Install a build with it"
            )
        self._views = Views()
        self._queued: list[Operation] | None = None
        self._strays: list[torch.Tensor] = []
        self._prepare()
        with _errors("init_process_group"):
            self._started = join(context.world, self.name)

    def describe(self) -> Library:
        return Library(
            f"torch-{self.name}",
            str(torch.__version__),
            str(Path(torch.__file__).with_name("lib") / self.file),
        )

    def create(self) -> Sequence[Any]:
        with _errors("new_group"):
            return [dist.new_group(backend=self.name, timeout=FOR_EVER)]

    def identify(self, comm: Any) -> Identity:
        return Identity(dist.get_rank(comm), dist.get_world_size(comm))

    def destroy(self, comms: Sequence[Any]) -> None:
        self.context.world.barrier()  # A peer that is still at work would find its connections closed.
        with _errors("destroy_process_group"):
            dist.destroy_process_group(comms[0])

    def close(self) -> None:
        if self._started:
            self.context.world.barrier()  # The store goes with process 0's group.
            with _errors("destroy_process_group"):
                dist.destroy_process_group()

    @contextmanager
    def group(self) -> Iterator[None]:
        if self._queued is not None:
            yield
            return
        queued = self._queued = []
        try:
            yield
        finally:
            self._queued = None
        self._run(queued, asynchronous=True)

    def strays(self) -> int:
        counts, self._strays = self._strays, []
        return sum(map(int, counts))

    def _make(self, call: Call) -> None:
        operation = Operation(call, self._views)
        if self._queued is None:
            self._run([operation], asynchronous=call.variant == "async")
        else:
            self._queued.append(operation)

    allreduce = reduce = reducescatter = broadcast = allgather = gather = scatter = alltoall = _make
    sendrecv = allgatherv = alltoallv = sendrecvv = _make

    def _run(self, operations: list[Operation], *, asynchronous: bool) -> None:
        """What was started is waited for even if a later call is refused, since it still uses its buffers."""
        started: list[tuple[list[Operation], list[Any]]] = []
        try:
            for _, alike in groupby(enumerate(operations), _kind):
                some = [operation for _, operation in alike]
                with self._on(some[0].call), _errors(some[0].call.collective), _left_clean(some[0].call):
                    started.append((some, self._start(some, asynchronous, len(started))))
        finally:
            for some, works in started:
                with self._on(some[0].call), _errors(some[0].call.collective):
                    for work in works:
                        work.wait()
                    self._strays += [count for operation in some for count in operation.finish()]

    def _start(self, some: list[Operation], asynchronous: bool, tag: int) -> list[Any]:
        if len(some) == 1:
            return some[0].start(asynchronous=asynchronous, tag=tag)
        with dist._coalescing_manager(some[0].call.comm, async_ops=True) as coalesced:
            for operation in some:
                operation.start(asynchronous=False)
        return list(coalesced.works)

    def _prepare(self) -> None:
        """Before torch.distributed starts."""

    def _on(self, call: Call) -> AbstractContextManager[object]:
        """Makes the call's stream the current one."""
        return nullcontext()


class GlooBackend(TorchBackend):
    name, file = "gloo", "libtorch_cpu.so"
    contract = replace(
        _COMMON,
        ops=("sum", "prod", "min", "max", "avg"),
        float_only=("avg",),
        collectives=[name for name in COLLECTIVES if name != "allgatherv"],
    )


class TorchNcclBackend(TorchBackend):
    name, file = "nccl", "libtorch_cuda.so"
    memory = "gpu"

    def _prepare(self) -> None:
        context = self.context
        if not torch.cuda.is_available():
            raise UsageError(
                f"torch {torch.__version__} finds no GPU. Install its build for this driver's CUDA"
            )
        torch.cuda.set_device(context.devices[0])
        major, minor, patch, *_ = torch.cuda.nccl.version()
        self._nccl = f"{major}.{minor}.{patch}"
        flavor = RCCL if torch.version.hip else NCCL
        self.remarks += allow_sharing(context, 10000 * major + 100 * minor + patch, flavor)
        capability = context.world.combine(torch.cuda.get_device_capability(), min)
        self.contract = replace(
            _COMMON,
            dtypes=(*_COMMON.dtypes, *(() if torch.version.hip else _FP8)),
            ops=OPS,
            float_only=("premulsum",),
            moved_only=_FP8 if capability < _FP8_CAPABILITY else (),
            features=(*_COMMON.features, "streams", "device-scalars"),
            arithmetic=Arithmetic(saturating_fp8=True),
        )

    def describe(self) -> Library:
        library = super().describe()
        return replace(library, version=f"{library.version} with NCCL {self._nccl}")

    def create(self) -> Sequence[Any]:
        """torch makes NCCL's communicator at the first collective, which must not be an exchange."""
        comms = super().create()
        with _errors("first collective"):
            first = torch.zeros(1, device=torch.device("cuda", self.context.devices[0]))
            dist.all_reduce(first, group=comms[0])
            first.item()
        return comms

    def _on(self, call: Call) -> AbstractContextManager[object]:
        stream: AbstractContextManager[object]
        stream = torch.cuda.stream(torch.cuda.ExternalStream(call.stream, call.device))
        return stream
