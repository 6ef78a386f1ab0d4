"""The backends `torch-gloo` and `torch-nccl`.

Grouped calls are coalesced where torch can do that, and are asynchronous otherwise.
"""

import ctypes
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import Any, ClassVar

import torch
import torch.distributed as dist

from mpharness.backends.base import Backend, Call, Context, Identity
from mpharness.backends.nccl.binding import version_name
from mpharness.backends.nccl.fp8 import FIRST_WITH_FP8, OCP, Fp8Support, nvidia_fp8_support
from mpharness.backends.nccl.shared_gpus import allow_shared_gpus
from mpharness.backends.nccl.switches import switch_sums
from mpharness.backends.nccl.vendors import NCCL, RCCL
from mpharness.backends.torch.calls import REDUCE_OPS, TorchCall
from mpharness.backends.torch.errors import translated_errors
from mpharness.backends.torch.rendezvous import NO_TIMEOUT, join
from mpharness.backends.torch.tensors import LAYOUTS, TensorViews
from mpharness.spec.collectives import COLLECTIVES, COMMON
from mpharness.spec.contract import Contract
from mpharness.spec.errors import LibraryError, Unsupported, UsageError
from mpharness.spec.ops import takes_scalar
from mpharness.spec.records import Library

_COALESCED = ("allreduce", "allgather", "reducescatter")

_COMMON = Contract(
    dtypes=("int8", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "float64"),
    features=("groups", "identity", "async", *LAYOUTS),
    only_inplace=("allreduce", "reduce", "broadcast"),
    never_inplace=("gather", "scatter", "alltoall", "sendrecv", "allgatherv", "alltoallv", "sendrecvv"),
    result_first=("reduce",),  # Its tensor is "input and output" on every rank, and scratch off the root.
)


@contextmanager
def _ending_coalescing_on_error(call: Call) -> Iterator[None]:
    """After an exception torch stays in the middle of coalescing, and would swallow every later call."""
    try:
        yield
    except Exception:
        unfinished = dist.distributed_c10d._world.pg_coalesce_state.pop(call.comm, None)
        if unfinished is not None and call.device >= 0 and COLLECTIVES[call.collective].point_to_point:
            call.comm._end_coalescing(torch.device("cuda", call.device))
        raise


def _can_coalesce(first: Call, second: Call) -> bool:
    if first.collective not in _COALESCED or takes_scalar(first.op):
        return False
    kind = attrgetter("comm", "collective", "op", "dtype", "stream")
    return bool(kind(first) == kind(second))


def _coalesce(calls: list[TorchCall]) -> list[list[TorchCall]]:
    """Return the calls in order, with neighbours that torch can coalesce in one list."""
    lists: list[list[TorchCall]] = []
    for each in calls:
        if lists and _can_coalesce(lists[-1][0].call, each.call):
            lists[-1].append(each)
        else:
            lists.append([each])
    return lists


def _path_of(file: str) -> str:
    return str(Path(torch.__file__).with_name("lib") / file)


class TorchBackend(Backend):
    """It makes every call through torch.distributed. A subclass chooses the library below that."""

    name: ClassVar[str]
    """This is torch's name for its own backend."""
    file: ClassVar[str]
    """This file of torch's holds that backend."""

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
        self._views = TensorViews()
        self._queued: list[TorchCall] | None = None
        self._changed_filler: list[torch.Tensor] = []
        self._prepare()
        self._started = self._start_torch()

    def _start_torch(self) -> bool:
        """Start torch.distributed unless the program has, and return whether it was started."""
        with translated_errors("init_process_group"):
            return join(self.context.world, self.name)

    def describe(self) -> Library:
        return Library(f"torch-{self.name}", str(torch.__version__), _path_of(self.file))

    def create(self) -> Sequence[Any]:
        with translated_errors("new_group"):
            return [dist.new_group(backend=self.name, timeout=NO_TIMEOUT)]

    def identify(self, comm: Any) -> Identity:
        return Identity(dist.get_rank(comm), dist.get_world_size(comm))

    def destroy(self, comms: Sequence[Any]) -> None:
        self.context.world.barrier()  # A peer that is still at work would find its connections closed.
        with translated_errors("destroy_process_group"):
            dist.destroy_process_group(comms[0])

    def close(self) -> None:
        if self._started:
            self.context.world.barrier()  # The store goes with process 0's group.
            with translated_errors("destroy_process_group"):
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

    def changed_gaps(self) -> int:
        counts, self._changed_filler = self._changed_filler, []
        return sum(map(int, counts))

    def _issue(self, call: Call) -> None:
        torch_call = TorchCall(call, self._views)
        if self._queued is None:
            self._run([torch_call], asynchronous=call.variant == "async")
        else:
            self._queued.append(torch_call)

    allreduce = reduce = reducescatter = broadcast = allgather = gather = scatter = alltoall = _issue
    sendrecv = allgatherv = alltoallv = sendrecvv = _issue

    def _run(self, calls: list[TorchCall], *, asynchronous: bool) -> None:
        """Start the calls and wait for them.

        All that has started is waited for even after an error, lest it write into the next case's buffers.
        """
        started: list[tuple[list[TorchCall], list[Any]]] = []
        errors: list[Exception] = []
        for alike in _coalesce(calls):
            with self._attempt(alike[0].call, errors):
                started.append((alike, self._start(alike, asynchronous, tag=len(started))))
            if errors:
                break
        for alike, works in started:
            for work in works:
                with self._attempt(alike[0].call, errors):
                    work.wait()
            with self._attempt(alike[0].call, errors):
                for each in alike:
                    self._changed_filler += each.finish()
        if errors:
            # A refusal must not hide a failure.
            raise next((error for error in errors if isinstance(error, LibraryError)), errors[0])

    @contextmanager
    def _attempt(self, call: Call, errors: list[Exception]) -> Iterator[None]:
        """Work on the call's stream, and add what torch raises to `errors`."""
        try:
            with self._on_stream(call), translated_errors(call.collective, call):
                yield
        except (LibraryError, Unsupported) as error:
            errors.append(error)

    def _start(self, alike: list[TorchCall], asynchronous: bool, tag: int) -> list[Any]:
        with _ending_coalescing_on_error(alike[0].call):
            if len(alike) == 1:
                return alike[0].start(asynchronous=asynchronous, tag=tag)
            with dist._coalescing_manager(alike[0].call.comm, async_ops=True) as coalesced:
                for each in alike:
                    each.start(asynchronous=False)
            return list(coalesced.works)

    def _prepare(self) -> None:
        """Do what must come before torch.distributed starts."""

    def _on_stream(self, call: Call) -> AbstractContextManager[object]:
        """Return a context in which the call's stream is the current one."""
        return nullcontext()


class GlooBackend(TorchBackend):
    """This is Gloo, on tensors in the host's memory."""

    name, file = "gloo", "libtorch_cpu.so"
    contract = replace(
        _COMMON,
        ops=tuple(REDUCE_OPS),
        float_only=("avg",),
        collectives=[name for name in COMMON if name != "allgatherv"],
    )

    def create(self) -> Sequence[Any]:
        """Make a group whose Gloo object outlives it, and so is destroyed with the GIL released.

        In torch 2.4 a group holds the GIL as it waits for Gloo's threads, which may need it to free a tensor.
        """
        (group,) = super().create()
        if self.name == "gloo":  # A program's own group may be of another library.
            weakref.finalize(group, id, group._get_backend(torch.device("cpu")))
        return [group]


def loaded_nccl_version() -> int:
    """Ask the NCCL that torch has loaded, which need not be the one that it was built with."""
    code = ctypes.c_int()
    with suppress(OSError, AttributeError):
        ctypes.CDLL(_path_of(TorchNcclBackend.file)).ncclGetVersion(ctypes.byref(code))
    major, minor, patch, *_ = torch.cuda.nccl.version()
    return code.value or int(10000 * major + 100 * minor + patch)


def share_gpus(context: Context) -> list[str]:
    """Let torch's NCCL run several ranks on one GPU, if the job has such, and return remarks on that."""
    return allow_shared_gpus(context, RCCL if torch.version.hip else NCCL, loaded_nccl_version())


class TorchNcclBackend(TorchBackend):
    """This is the NCCL that torch loads, or RCCL in a build for ROCm."""

    name, file = "nccl", "libtorch_cuda.so"
    memory = "gpu"

    def _prepare(self) -> None:
        context = self.context
        if not torch.cuda.is_available():
            raise UsageError(
                f"torch {torch.__version__} finds no GPU. Install its build for this driver's CUDA"
            )
        torch.cuda.set_device(context.devices[0])
        vendor = RCCL if torch.version.hip else NCCL
        version = self._nccl_version = loaded_nccl_version()
        self._share_gpus()
        on_switch = switch_sums(context, version)
        self.remarks += on_switch.remarks
        if vendor is RCCL:
            fp8 = Fp8Support()
        elif version < FIRST_WITH_FP8:
            fp8 = Fp8Support(OCP, moved_only=OCP)  # torch moves it as bytes.
        else:
            major, minor = torch.cuda.get_device_capability(context.devices[0])
            fp8 = nvidia_fp8_support(context.world.combine(10 * major + minor, min), version)
        self.contract = replace(
            _COMMON,
            dtypes=(*_COMMON.dtypes, *fp8.dtypes),
            ops=(*REDUCE_OPS, "premulsum"),
            float_only=("premulsum",),
            moved_only=fp8.moved_only,
            features=(*_COMMON.features, "streams", "device-scalars"),
            arithmetic=on_switch.arithmetic,
        )

    def _share_gpus(self) -> None:
        self.remarks += share_gpus(self.context)

    def describe(self) -> Library:
        library = super().describe()
        return replace(library, version=f"{library.version} with NCCL {version_name(self._nccl_version)}")

    def create(self) -> Sequence[Any]:
        """torch makes NCCL's communicator at the first collective, which must not be an exchange."""
        comms = super().create()
        with translated_errors("first collective"):
            first = torch.zeros(1, device=torch.device("cuda", self.context.devices[0]))
            dist.all_reduce(first, group=comms[0])
            first.item()
        return comms

    def _on_stream(self, call: Call) -> AbstractContextManager[object]:
        stream: AbstractContextManager[object]
        stream = torch.cuda.stream(torch.cuda.ExternalStream(call.stream, call.device))
        return stream
