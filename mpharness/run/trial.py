"""One trial: fill guarded buffers, have the backend make the calls, check every byte."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from hashlib import blake2b

from msgspec.structs import replace

from mpharness.backends.base import Call
from mpharness.memory.base import Region, Span
from mpharness.memory.layout import BufferLayout, lay_out, spans
from mpharness.memory.spread import Arranged, spread_out
from mpharness.oracle.palette import guard_pattern
from mpharness.oracle.tiles import MASK
from mpharness.run.context import CaseContext
from mpharness.run.derived import derived_communicator
from mpharness.run.pending import Checked
from mpharness.run.ranks import ARENA_START, Communicator, LocalRank, Member
from mpharness.spec.cases import Case
from mpharness.spec.collectives import COLLECTIVES
from mpharness.spec.errors import LibraryError, Unsupported
from mpharness.spec.layouts import arrange
from mpharness.spec.ops import takes_scalar
from mpharness.spec.topologies import TOPOLOGIES
from mpharness.watchdog.progress import Step

PALETTE_SEEDS = 1 << 16
"""Seeds that differ by a multiple of this tile the same palettes in other ways, which costs nothing."""


class Trial:
    """Some calls on one communicator, with buffers of their own.

    Every process builds every trial, even on a communicator in which it has no rank. On a GPU, `fill`,
    `issue` and `check` only queue work on each rank's stream, and the batch reads the results later.
    """

    def __init__(
        self,
        context: CaseContext,
        comm: Communicator,
        calls: Sequence[Case],
        *,
        after: "Trial | None" = None,
        regions: Sequence[Region] = (),
        variant: str = "",
        repeats: int = 1,
        data_of: Sequence[Case] = (),
    ) -> None:
        """Lay the buffers out in each member's arena, or in its one of `regions`, beyond those of `after`.

        With `repeats`, each call stands for so many that share its elements, and which the caller makes.
        With `data_of`, the calls get the palettes of those.
        """
        self._repeats = repeats
        if calls[0].opts_in:
            comm = derived_communicator(context.harness, comm, calls[0])
        self.context, self.comm, self.calls, self._variant = context, comm, calls, variant
        self._harness = harness = context.harness
        self._palettes = [
            harness.palettes.get(call, comm.size, context.seed % PALETTE_SEEDS, context.case)
            for call in data_of or calls
        ]
        for palette in self._palettes:
            if palette.undetectable:
                raise Unsupported(palette.undetectable)

        self._ends: dict[int, int] = dict(after._ends) if after else {}
        """It gives the first free byte for each local rank, by the rank's number in the job."""
        self._arranged: dict[tuple[int, int], Arranged] = {}
        """It has the library's buffers for the calls that have a layout, by member's rank and call."""
        self.layouts = [
            self._place(member, regions[slot] if regions else None)
            for slot, member in enumerate(comm.members)
        ]
        """It has a list for each member, with a layout for each call."""
        self._expected: list[tuple[LocalRank, list[Span], list[Checked]]] = []

    def run(self, iteration: int = 0) -> None:
        """Fill, issue and check."""
        self.fill(iteration)
        self.issue()
        self.check()

    def fill(self, iteration: int = 0, label: str = "") -> None:
        """Write the inputs, the poison and the guards. Each iteration and label has data of its own."""
        context, comm = self.context, self.comm
        self._harness.progress.step(Step.FILLING)
        guard = guard_pattern(context.seed % PALETTE_SEEDS)
        results_first = self._harness.contract.result_first
        keys = [self._key(number, f"{iteration}{label}") for number in range(len(self.calls))]

        self._expected = []
        for slot, member in enumerate(comm.members):
            local, layouts = member.local_rank, self.layouts[slot]
            fills, checks, checked = [], [], []
            for number, call in enumerate(self.calls):
                layout, palette, key = layouts[number], self._palettes[number], keys[number]
                if call.op and call.opts_in:
                    palette = palette.over(_contributors(call, member.rank, comm.size))
                before, after = spans(
                    layout,
                    palette,
                    guard,
                    key,
                    reduces=COLLECTIVES[call.collective].reduces,
                    result_first=call.collective in results_first,
                )
                if call.layout:
                    spread = self._arranged[member.rank, number].spread
                    gaps = [buffer.span(guard, key, member.rank) for buffer in spread]
                    before, after = before + gaps, after + gaps
                fills += before
                checks += after
                each = call.elements // self._repeats if self._repeats > 1 else 0
                checked.append(
                    Checked(
                        call,
                        number,
                        len(keys),
                        iteration,
                        key,
                        comm,
                        member,
                        layout,
                        palette,
                        after,
                        label,
                        each,
                    )
                )
            local.memory.fill(fills, 2 * context.serial)
            self._expected.append((local, checks, checked))
        for arranged in self._arranged.values():
            for buffer in arranged.spread:
                buffer.spread()

    def call(self, number: int, slot: int) -> Call:
        """Return the `number`-th call as the `slot`-th member makes it, on its memory's present stream."""
        case, layout = self.calls[number], self.layouts[slot][number]
        rank, local, handle = self.comm.members[slot]
        stream = local.memory.stream
        arranged = self._arranged.get((rank, number))
        return Call(
            case.collective,
            handle,
            rank,
            self.comm.size,
            (arranged or layout).send,
            (arranged or layout).recv,
            case.elements,
            layout.send.dtype,
            case.op,
            case.root,
            case.placement == "inplace",
            layout.shape,
            local.device,
            stream.ptr if stream else 0,
            self._palettes[number].scalar(rank) if takes_scalar(case.op) else b"",
            layout.send.region.address + layout.scalar_at if layout.scalar_at else 0,
            self._variant,
            arranged.arrangements if arranged else None,
            case.topology,
        )

    def make(self, number: int) -> None:
        """Make one call for all members. With several of them, this must be inside a group."""
        method = getattr(self._harness.backend, self.calls[number].collective)
        try:
            for slot in range(len(self.layouts)):
                method(self.call(number, slot))
        except LibraryError as error:
            error.call = self.calls[number].id if len(self.calls) > 1 else None
            raise

    def issue(self) -> None:
        """Make all the calls: in one group, unless there is only one and this process has one rank."""
        self._harness.progress.step(Step.CALLING)
        if len(self.calls) == 1 and len(self.layouts) <= 1:
            self.make(0)
            return
        with self._harness.backend.group():
            for number in range(len(self.calls)):
                self.make(number)

    def bind(self, calls: Sequence[Sequence[Call]]) -> Callable[[], None]:
        """Return a function that makes these calls back to back, each given as the members' parts in it."""
        backend = self._harness.backend
        if len(self.layouts) == 1:
            return backend.bind([part for (part,) in calls])
        bound = [[backend.bind([part]) for part in parts] for parts in calls]

        def make() -> None:
            for parts in bound:
                self.together(parts)

        return make

    def together(self, parts: Sequence[Callable[[], object]]) -> None:
        """Make the members' parts in one call, which takes a group if there are several."""
        with self._harness.backend.group() if len(parts) > 1 else nullcontext():
            for part in parts:
                part()

    def overwrite_inputs(self) -> None:
        """Write other values over the inputs that are no outputs, and expect those from now on."""
        for local, checks, checked in self._expected:
            checks.clear()
            for call in checked:
                call.spans[:] = [
                    replace(span, key=span.key ^ MASK) if span.role == "input" else span
                    for span in call.spans
                ]
                checks += call.spans
            local.memory.fill([span for span in checks if span.role == "input"])

    def check(self) -> None:
        """Compare the buffers with what the last `fill` led to expect."""
        context = self.context
        self._harness.progress.step(Step.CHECKING)
        context.pending.calls += len(self.calls) * self._repeats
        for arranged in self._arranged.values():
            for buffer in arranged.spread:
                buffer.pack()
        for local, checks, checked in self._expected:
            context.pending.expect(local, context.position, checked)
            local.memory.check(checks, 2 * context.serial + 1)

    def _key(self, number: int, iteration: str) -> int:
        """Return what decides where a call's tiles come from in the palette."""
        text = f"{self.context.seed} {self.context.case_id} {self.comm.name} {number} {iteration}"
        return int.from_bytes(blake2b(text.encode()).digest()[:8])

    def _place(self, member: Member, region: Region | None) -> list[BufferLayout]:
        local = member.local_rank
        start = self._ends.get(local.rank, 0 if region else ARENA_START)
        layouts = self._lay_out(member, region or local.arena, start)
        if not region:
            local.claim(layouts[-1].end)
            if layouts[0].send.region is not local.arena:  # The arena has been replaced by a larger one.
                layouts = self._lay_out(member, local.arena, start)
        self._ends[local.rank] = layouts[-1].end
        return layouts

    def _lay_out(self, member: Member, region: Region, start: int) -> list[BufferLayout]:
        layouts, contract = [], self._harness.contract
        for number, call in enumerate(self.calls):
            result_first = call.collective in contract.result_first
            layout = lay_out(
                call, member.rank, self.comm.size, region, start, result_first, contract.alignment
            )
            if call.layout:
                arranged = spread_out(layout, arrange(call, layout.shape, member.rank))
                self._arranged[member.rank, number], layout = arranged, replace(layout, end=arranged.end)
            layouts.append(layout)
            start = layout.end
        return layouts


def _contributors(call: Case, rank: int, size: int) -> range:
    """Return the ranks whose inputs a rank's result is the reduction of."""
    prefix = COLLECTIVES[call.collective].prefix
    if prefix is not None:
        return range(rank + prefix)
    return TOPOLOGIES[call.topology].groups(rank, size)[1] if call.topology else range(size)
