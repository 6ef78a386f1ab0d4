"""The buffers of one step of a program, and its calls, which are prepared so that nothing stands between."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

from mpharness.backends.base import Call
from mpharness.memory.base import Region
from mpharness.memory.layout import Buffer
from mpharness.run.context import CaseContext
from mpharness.run.races.disturbers import GpusDisturber, disturber_of
from mpharness.run.ranks import Communicator, LocalRank
from mpharness.run.trial import Trial
from mpharness.spec.collectives import COLLECTIVES
from mpharness.spec.evidence import TILE
from mpharness.spec.programs import CallStep

if TYPE_CHECKING:
    from mpharness.run.races.gpu import GpuDisturber


class Space(NamedTuple):
    """Where a step's buffers may lie: in these regions or else in the arena, beyond those of `after`."""

    regions: Sequence[Region] = ()
    after: Trial | None = None


class _Copy(NamedTuple):
    """One block of each repeat's buffer, and the stretch of checked memory that holds them end to end."""

    local: LocalRank
    checked: int
    own: int
    width: int


class StepBuffers:
    """The buffers for some calls of one step, which are filled and checked together.

    Several calls are filled and checked as one call that has all their elements, which costs next to nothing
    for each. Between the two, their elements are copied to buffers of their own, and back.
    """

    def __init__(
        self, context: CaseContext, comm: Communicator, step: CallStep, number: int, calls: int, space: Space
    ) -> None:
        """`number` is the step's place in its program, from 1, and `calls` is how many the buffers serve."""
        self.step, self.number, self.calls = step, number, calls
        self._context, self._size = context, comm.size
        checked, *spare = step.buffers(comm.size, calls)
        self._trial = Trial(context, comm, [checked], after=space.after, regions=space.regions, repeats=calls)
        last = Trial(context, comm, spare, after=self._trial, regions=space.regions) if spare else self._trial
        self.beyond = Space(space.regions, last)
        """Other buffers may lie here."""
        self._spares = [layouts[0].recv for layouts in last.layouts]
        self._copies = list(self._plan_copies()) if step.repeats > 1 else []

    def fill(self, iteration: int, label: str) -> None:
        """Fill the buffers. `label` names their calls in findings."""
        self._trial.fill(iteration, label)
        pitch = self.step.pitch(self._size)
        for local, checked, own, width in self._copies:
            local.memory.copy_rows(own, pitch, checked, width, width, self.calls)
        if "early" in self.step.modifiers:
            for gpu, arguments in self._producers():
                gpu.set_aside(*arguments)

    def produce(self) -> None:
        """Queue the early producer of the input, which must come right before the call."""
        for gpu, arguments in self._producers():
            gpu.produce_early(*arguments)

    @cached_property
    def issue(self) -> Callable[[], None]:
        """A function that makes all the calls, on the streams that the local ranks have at its first use."""
        return self._trial.bind(list(self._calls()))

    @cached_property
    def issue_singly(self) -> list[Callable[[], None]]:
        """A function like `issue` for each of the calls."""
        return [self._trial.bind([call]) for call in self._calls()]

    def make(self) -> None:
        """Make the calls through the backend's methods, as a group and a graph need them."""
        method = getattr(self._context.harness.backend, self.step.call.collective)
        for calls in self._calls():
            self._trial.together([partial(method, call) for call in calls])

    def overwrite_inputs(self) -> None:
        """Write other values over the inputs, as a program may once the call has let go of them."""
        self._trial.overwrite_inputs()

    def check(self) -> None:
        """Check what the calls have left."""
        pitch = self.step.pitch(self._size)
        for local, checked, own, width in self._copies:
            local.memory.copy_rows(checked, width, own, pitch, width, self.calls)
        self._trial.check()

    def _producers(self) -> Iterator[tuple["GpuDisturber", tuple[int, int, int]]]:
        disturber = disturber_of(self._context.harness)
        assert isinstance(disturber, GpusDisturber)
        for member, (layout,), spare in zip(
            self._trial.comm.members, self._trial.layouts, self._spares, strict=True
        ):
            size = layout.send.length * layout.send.dtype.width
            if size and (gpu := disturber.of(member.local_rank)):
                yield gpu, (layout.send.address, spare.address, size)

    def _calls(self) -> Iterator[list[Call]]:
        """Yield each call as the list of the local ranks' parts in it."""
        slots = range(len(self._spares))
        if self.step.repeats == 1:
            yield [self._trial.call(0, slot) for slot in slots]
            return
        firsts, pitch = [self._first_repeat(slot) for slot in slots], self.step.pitch(self._size)
        for shift in range(0, self.calls * pitch, pitch):
            yield [
                first._replace(send=_moved(first.send, shift), recv=_moved(first.recv, shift))
                for first in firsts
            ]

    def _first_repeat(self, slot: int) -> Call:
        """Return the first of the repeats, whose buffers are aligned as the checked ones are."""
        whole, call = self._trial.call(0, slot), self.step.call
        shape = COLLECTIVES[call.collective].shape(call.elements, whole.rank, whole.size, call.root)
        buffers = []
        for checked, length in ((whole.send, shape.send_length), (whole.recv, shape.recv_length)):
            start, own = self._own_start(slot, checked)
            buffers.append(
                Buffer(own.region, own.start + (checked.start - start) // self.calls, length, whole.dtype)
            )
        return whole._replace(send=buffers[0], recv=buffers[1], elements=call.elements, shape=shape)

    def _own_start(self, slot: int, buffer: Buffer) -> tuple[int, Buffer]:
        """Return where the checked memory around this buffer starts, and its twin in the first repeat."""
        layout, spare = self._trial.layouts[slot][0], self._spares[slot]
        if layout.inplace:
            buffer = max(layout.send, layout.recv, key=lambda each: each.length)
        half = spare.length // 2 if buffer is layout.recv and not layout.inplace else 0
        start = spare.start + half + buffer.start % TILE
        return buffer.start, Buffer(spare.region, start, buffer.length // self.calls, buffer.dtype)

    def _plan_copies(self) -> Iterator[_Copy]:
        elements = self.step.call.elements
        for slot, member in enumerate(self._trial.comm.members):
            layout = self._trial.layouts[slot][0]
            width = elements * layout.send.dtype.width
            for buffer in [layout.send] if layout.inplace else [layout.send, layout.recv]:
                start, own = self._own_start(slot, buffer)
                for block in range(own.length // elements if elements else 0):
                    checked = buffer.region.address + start + block * self.calls * width
                    yield _Copy(member.local_rank, checked, own.address + block * width, width)


def _moved(buffer: Buffer, shift: int) -> Buffer:
    return Buffer(buffer.region, buffer.start + shift, buffer.length, buffer.dtype)
