"""Each collective as torch.distributed spells it."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
import torch.distributed as dist

from mpharness.backends.base import Call
from mpharness.backends.torch.errors import translated_errors
from mpharness.backends.torch.tensors import LAYOUTS, StagedTensor, TensorViews, stage
from mpharness.memory.layout import Buffer
from mpharness.spec.collectives import COLLECTIVES, Segment
from mpharness.spec.errors import Unsupported
from mpharness.spec.ops import takes_scalar

REDUCE_OPS = {"sum": "SUM", "prod": "PRODUCT", "min": "MIN", "max": "MAX", "avg": "AVG"}
_ALIKE_ON_ALL_RANKS = ("allgather", "reducescatter", "alltoall")
"""These take one input and one output on every rank, so all ranks refuse the same layouts."""
# They were renamed in 2.13, where the old names warn.
_all_gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
_reduce_scatter = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor


class TorchCall:
    """A call as torch makes it. `start` returns the work to wait for, and `finish` follows the wait."""

    def __init__(self, call: Call, views: TensorViews) -> None:
        self.call, self._views = call, views
        self._staged: list[StagedTensor] = []
        self._contiguous: Buffer | None = None
        """This buffer is passed as it is, though the call has a layout."""
        if call.variant in LAYOUTS and COLLECTIVES[call.collective].ragged:
            # torch would refuse on some ranks only, since a part of one element is always contiguous.
            raise Unsupported(f"{call.variant} tensors are tried only where all parts are equally long")
        if call.size == 1 and COLLECTIVES[call.collective].point_to_point:
            raise Unsupported("torch.distributed sends nothing from a rank to itself")

    def start(self, *, asynchronous: bool, tag: int = 0) -> list[Any]:
        """Start the call. Where torch refuses strided tensors, give it only such an output, or input.

        A refusal comes before anything is sent.
        """
        call = self.call
        if call.variant == "strided" and call.collective in _ALIKE_ON_ALL_RANKS and not call.inplace:
            for contiguous in (None, call.send):
                self._contiguous = contiguous
                with suppress(Unsupported), translated_errors(call.collective, call):
                    return self._start(asynchronous, tag)
                self._staged.clear()
            self._contiguous = call.recv
        return self._start(asynchronous, tag)

    def _start(self, asynchronous: bool, tag: int) -> list[Any]:
        call = self.call
        if COLLECTIVES[call.collective].point_to_point:
            send, recv = self._tensor(call.send), self._tensor(call.recv)
            if call.shape.inputs[0].block == call.shape.outputs[0].source == call.rank:
                recv.copy_(send)  # Gloo has no connection from a rank to itself, and the others go on.
                return []
            pair = [
                dist.P2POp(dist.isend, send, self._in_job(call.shape.inputs[0].block), call.comm, tag),
                dist.P2POp(dist.irecv, recv, self._in_job(call.shape.outputs[0].source), call.comm, tag),
            ]
            return list(dist.batch_isend_irecv(pair))
        function, *arguments = self._function_and_arguments()
        work = function(*arguments, group=call.comm, async_op=asynchronous)
        return [work] if work else []

    def finish(self) -> list[torch.Tensor]:
        """Copy staged tensors back, outputs last, and return how many elements around each have changed."""
        return [staged.unstage() for staged in self._staged]

    def _function_and_arguments(self) -> tuple[Callable[..., Any], *tuple[Any, ...]]:
        call = self.call
        inputs, outputs = call.shape.inputs, call.shape.outputs
        match call.collective:
            case "allreduce":
                return dist.all_reduce, self._tensor(call.recv), self._op()
            case "reduce":
                return dist.reduce, self._tensor(call.recv), self._in_job(call.root), self._op()
            case "broadcast":
                return dist.broadcast, self._tensor(call.recv), self._in_job(call.root)
            case "scatter":
                parts = self._parts(call.send, inputs)
                return dist.scatter, self._tensor(call.recv), parts or None, self._in_job(call.root)
        send = self._tensor(call.send)
        match call.collective:
            case "gather":
                return dist.gather, send, self._parts(call.recv, outputs) or None, self._in_job(call.root)
            case "allgatherv":
                return dist.all_gather, self._parts(call.recv, outputs), send
            case "allgather":
                return _all_gather, self._tensor(call.recv), send
            case "reducescatter":
                return _reduce_scatter, self._tensor(call.recv), send, self._op()
            case "alltoall":
                return dist.all_to_all_single, self._tensor(call.recv), send
            case "alltoallv":
                received = [segment.length for segment in outputs]
                sent = [segment.length for segment in inputs]
                return dist.all_to_all_single, self._tensor(call.recv), send, received, sent
        raise ValueError(f"torch.distributed has no spelling of {call.collective} here")

    def _in_job(self, rank: int) -> int:
        """torch takes a root or a peer by its rank in the job, whatever the group."""
        in_job: int = dist.get_global_rank(self.call.comm, rank)
        return in_job

    def _tensor(self, buffer: Buffer) -> torch.Tensor:
        call, tensor = self.call, self._views.of(buffer)
        if call.variant not in LAYOUTS or buffer is self._contiguous:
            return tensor
        self._staged.append(stage(tensor, call.variant, call.elements, call.rank))
        return self._staged[-1].tensor

    def _parts(self, buffer: Buffer, segments: tuple[Segment, ...]) -> list[torch.Tensor]:
        return [
            self._tensor(buffer._replace(start=buffer.start + start * buffer.dtype.width, length=length))
            for start, length, _, _ in segments
        ]

    def _op(self) -> Any:
        call = self.call
        if not takes_scalar(call.op):
            return getattr(dist.ReduceOp, REDUCE_OPS[call.op or ""])
        if call.scalar_address:
            factor = self._views.of(
                call.send._replace(start=call.scalar_address - call.send.region.address, length=1)
            )
        else:
            factor = torch.frombuffer(bytearray(call.scalar), dtype=getattr(torch, call.dtype.storage)).item()
        return dist._make_nccl_premul_sum(factor)
