"""One call of a kernel on guarded memory: where its buffers lie, and filling, calling and checking them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache
from math import prod
from typing import Any, NamedTuple, Protocol

import numpy as np
from msgspec import structs

from mpharness.backends.base import Call
from mpharness.kernels.elements import ArrayShape, address_of, copy_into, encode, mismatch
from mpharness.kernels.judge import OutputJudge, Snapshot, poison_byte
from mpharness.kernels.problem import KernelCall
from mpharness.memory.base import Region, Span
from mpharness.memory.layout import GUARD, Buffer, guard_spans
from mpharness.oracle.palette import guard_pattern
from mpharness.oracle.recipe import key_of
from mpharness.oracle.tiles import ROW, Pattern, tiled_pattern
from mpharness.run.context import CaseContext
from mpharness.run.trial import PALETTE_SEEDS
from mpharness.spec.cases import KERNEL
from mpharness.spec.collectives import Shape
from mpharness.spec.dtypes import DTYPES
from mpharness.spec.findings import Finding
from mpharness.watchdog.progress import Step

USUAL_ALIGNMENT = 256
"""Unless a kernel says that it needs less, its buffers are aligned as CUDA's allocators align them."""


class UserKernel(Protocol):
    """The user's function, and how it takes its arrays."""

    @property
    def parameters(self) -> Sequence[str]:
        """The names of its parameters."""

    def current(self, call: Call) -> AbstractContextManager[Any]:
        """Return a context in which the rank's device and stream are current."""

    def convert(self, buffer: Buffer) -> Any:
        """Return a buffer as a flat array of the function's kind."""

    def invoke(self, call: Call, arrays: Mapping[str, object]) -> Any:
        """Call the function with these arguments, and with what else it takes from `call`."""


class Slot(NamedTuple):
    """Where one input or output lies."""

    start: int
    shape: ArrayShape
    dtype: str

    @property
    def size(self) -> int:
        """Its bytes."""
        return prod(self.shape) * DTYPES[self.dtype].width

    def buffer(self, region: Region) -> Buffer:
        """Return it as a buffer in this region."""
        return Buffer(region, self.start, prod(self.shape), DTYPES[self.dtype])


class Storage(NamedTuple):
    """The memory in which trials lie."""

    region: Region
    origin: int
    """Slots count their bytes from here."""
    view: Callable[[Buffer, ArrayShape], Any]
    """It gives a buffer in the region as an array of the kernel's kind."""


def lay_out_slots(call: KernelCall, start: int, alignment: int, skew: int) -> tuple[dict[str, Slot], int]:
    """Return a slot for each input and output from `start` on, and where the next call's may start.

    Unless `skew` is 0, each lies an odd number of times `alignment` past an aligned address. The inputs
    that differ by rank come first.
    """
    arguments = sorted(call.arguments, key=lambda argument: not argument.by_rank)
    wanted = {name: (tuple(values.shape), dtype) for name, values, dtype, _, _ in arguments}
    for name, bounds, _ in call.outputs:
        wanted.setdefault(name, (tuple(bounds.low.shape), bounds.dtype))
    slots, step = {}, max(alignment, USUAL_ALIGNMENT)
    for number, (name, (shape, dtype)) in enumerate(wanted.items()):
        start = -(-(start + GUARD) // step) * step
        if skew:
            start += max(alignment, DTYPES[dtype].width) * (1 + 2 * ((skew + number) % 3))
        slots[name] = Slot(start, shape, dtype)
        start = -(-(start + slots[name].size + GUARD) // USUAL_ALIGNMENT) * USUAL_ALIGNMENT
    return slots, start


@cache
def _poison(byte: int) -> Pattern:
    return tiled_pattern(np.full(ROW, byte, np.uint8))


@cache
def _anything() -> Pattern:
    """Return a pattern that any bytes match. Checking them against it gives their digest."""
    return tiled_pattern(np.zeros(ROW, np.uint8), np.full(ROW, 0xFF, np.uint8))


class KernelTrial:
    """One call with buffers of its own. On a GPU its methods only queue work, on the current stream."""

    def __init__(
        self,
        context: CaseContext,
        kernel: UserKernel,
        judge: OutputJudge,
        call: KernelCall,
        slots: Mapping[str, Slot],
        storage: Storage,
    ) -> None:
        self._context, self._kernel, self._judge, self._call = context, kernel, judge, call
        self._region, self._local = storage.region, context.harness.local_ranks[0]
        self._slots = {name: slot._replace(start=storage.origin + slot.start) for name, slot in slots.items()}
        self._views = {
            name: storage.view(slot.buffer(self._region), slot.shape) for name, slot in self._slots.items()
        }
        self._sharpness = judge.sharpness(call)

        self._inputs: dict[str, Span] = {}
        for name, values, dtype, _, _ in call.arguments:
            if self._slots[name].size:
                row = encode(judge.xp, values, dtype)
                self._inputs[name] = self._span(name, Pattern(row, width=DTYPES[dtype].width, tiled=False))
        given = {argument.name for argument in call.arguments}
        self._apart = [output.name for output in call.outputs if output.name not in given]
        """These outputs are not written into an input."""
        self._poisoned = [
            self._span(name, _poison(poison_byte(self._slots[name].dtype)))
            for name in self._apart
            if self._slots[name].size
        ]
        guard, key = guard_pattern(context.seed % PALETTE_SEEDS), key_of(context.case_id, self._local.rank)
        self._guards = [
            span
            for number, (name, slot) in enumerate(self._slots.items())
            for span in guard_spans(
                self._region, slot.start, slot.start + slot.size, guard, key, 2 * number, 0, name
            )
        ]
        self._may_change = {each.name for each in call.arguments if each.may_change}
        self._may_change |= {output.name for output in call.outputs}
        self._misfit: Finding | None = None

    def fill(self) -> None:
        """Write the inputs, the poison and the guards."""
        self._context.harness.progress.step(Step.FILLING)
        spans = [*self._guards, *self._inputs.values(), *self._poisoned]
        self._local.memory.fill(spans, 2 * self._context.serial)

    def inputs_by_rank(self) -> list[tuple[int, int]]:
        """Return the address and the size of each input that differs by rank."""
        slots = [self._slots[each.name] for each in self._call.arguments if each.by_rank]
        return [(self._region.address + slot.start, slot.size) for slot in slots if slot.size]

    def make(self) -> None:
        """Call the kernel. What it returns is copied at once, since its next call may overwrite that."""
        self._context.harness.progress.step(Step.CALLING)
        parameters = self._kernel.parameters
        arrays = {
            name: view for name, view in self._views.items() if name not in self._apart or name in parameters
        }
        due = [name for name in self._apart if name not in arrays]
        if "out" in parameters and "out" not in arrays:
            outs = tuple(self._views[name] for name in due)
            arrays["out"], due = outs[0] if len(outs) == 1 else outs, []
        with np.errstate(all="ignore"):
            returned = self._kernel.invoke(call_of(self._context), {**arrays, **self._call.keywords()})
        self._misfit = self._keep(returned, due) if due else None

    def check(self, label: str = "") -> None:
        """Compare the buffers with what is due. `label` names the call in findings."""
        context, memory = self._context, self._local.memory
        context.harness.progress.step(Step.CHECKING)
        context.pending.calls += 1
        outputs = [] if self._misfit else [each for each in self._call.outputs if self._slots[each.name].size]
        spans = [self._span(each.name, _anything()) for each in outputs if each.replicated]
        digests = len(spans)
        spans += [
            structs.replace(span, role="input")
            for name, span in self._inputs.items()
            if name not in self._may_change
        ]
        spans += self._guards
        first_span = memory.checks
        memory.check(spans, 2 * context.serial + 1)
        compared = [
            self._judge.compare(each, self._slots[each.name].buffer(self._region).raw) for each in outputs
        ]
        findings = [*filter(None, [self._misfit]), *self._call.findings()]
        self._judge.add(
            Snapshot(
                context, label, self._call, first_span, spans, digests, compared, self._sharpness, findings
            )
        )

    def _span(self, name: str, pattern: Pattern) -> Span:
        slot = self._slots[name]
        return Span(self._region, slot.start, slot.size, pattern, 0, "output", name)

    def _keep(self, returned: Any, due: Sequence[str]) -> Finding | None:
        """Copy the returned outputs to their buffers, or return a finding that says why they do not fit."""
        names = [output.name for output in self._call.outputs]
        arrays = (
            list(returned) if isinstance(returned, tuple | list) else [] if returned is None else [returned]
        )
        if len(arrays) not in (len(due), len(names)):
            return Finding(
                kind="wrong-value",
                message=f"the kernel returned {len(arrays)} of {len(due)} outputs",
                cause="the wrong number of outputs",
                detail="a kernel returns its outputs, writes them into `out`, or names inputs in `outputs=`",
            )
        for name, array in zip(due if len(arrays) == len(due) else names, arrays, strict=True):
            if name not in due:
                continue
            if found := mismatch(array, self._views[name]):
                what, words = found
                detail = {"dtype": "`outputs=` can give it another dtype", "type": "`arrays=` names the type"}
                return Finding(
                    kind="wrong-value",
                    message=f"{name} {words}",
                    cause=f"{name} has the wrong {what}",
                    detail=detail.get(what, ""),
                )
            copy_into(self._views[name], array)
            # A kernel that returns one of its inputs has written that output in place.
            self._may_change.update(
                other
                for other, span in self._inputs.items()
                if span.size == self._slots[name].size and _lies_at(array, self._region.address + span.start)
            )
        return None


def _lies_at(array: Any, address: int) -> bool:
    return not isinstance(array, np.generic) and address_of(array) == address


def call_of(context: CaseContext) -> Call:
    """Return what a kernel may know of its call besides its arrays: the communicator, rank and stream."""
    (rank, local, handle), dtype = context.comm.members[0], DTYPES[context.case.dtype]
    nothing, stream = Buffer(local.arena, 0, 0, dtype), local.memory.stream.ptr if local.memory.stream else 0
    size, shape = context.comm.size, Shape(0, 0, (), ())
    return Call(
        KERNEL, handle, rank, size, nothing, nothing, 0, dtype, None, 0, False, shape, local.device, stream
    )
