"""Where one rank's buffers lie for one call, between guards, and what they hold before and after it."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from mpharness.memory.base import Region, Span
from mpharness.oracle.palette import Palette
from mpharness.oracle.tiles import ROW, Pattern, block_key
from mpharness.spec.cases import Case
from mpharness.spec.collectives import COLLECTIVES, REDUCED, Shape
from mpharness.spec.dtypes import DTYPES, DType
from mpharness.spec.layouts import LAYOUTS, MOST_LEAD, MOST_SPREAD
from mpharness.spec.topologies import NOBODY

GUARD = 4096
"""The fewest bytes that are checked on each side of a buffer. A guard goes on to an aligned address."""
_ALIGNMENT = 256


class Buffer(NamedTuple):
    """What a backend hands to its library."""

    region: Region
    start: int
    """Where it starts, in bytes from the start of the region."""
    length: int
    """How many elements it has."""
    dtype: DType

    @property
    def address(self) -> int:
        return self.region.address + self.start

    @property
    def raw(self) -> Any:
        """Its bytes, as a NumPy or CuPy array of uint8."""
        return self.region.array[self.start : self.start + self.length * self.dtype.width]

    @property
    def array(self) -> Any:
        """Its elements, as a NumPy or CuPy array."""
        if self.dtype.kind == "float" and self.dtype.width < 4:
            import ml_dtypes  # noqa: F401  It teaches NumPy the names of the small floats.
        return self.raw.view(self.dtype.numpy)


class BufferLayout(Struct, frozen=True):
    """Where one rank's buffers lie for one call."""

    rank: int
    shape: Shape
    send: Buffer
    recv: Buffer
    inplace: bool
    """Whether this rank has one buffer. Off the root, Gather and Scatter have two even in place."""
    scalar_at: int
    """Bytes into the region, or 0 if PreMulSum's scalar is not in this memory."""
    end: int
    """Where the next call's buffers may start."""


def footprint(call: Case, size: int, alignment: int = 1) -> int:
    """Return a number of bytes that suffices for any rank's layout."""
    collective, width = COLLECTIVES[call.collective], DTYPES[call.dtype].width
    largest = call.largest_buffer(size)
    if call.opts_in:
        other = largest
        if call.layout and LAYOUTS[call.layout].spreads:
            lead = MOST_LEAD * collective.blocks(size) * width
            other += 2 * (MOST_SPREAD * largest + lead + 2 * (GUARD + _ALIGNMENT))
    elif collective.send_per_rank != collective.recv_per_rank:
        other = 0 if call.placement == "inplace" and not collective.rooted else call.elements * width
    else:
        other = 0 if call.placement == "inplace" and not collective.ragged else largest
    return largest + other + 6 * call.offset * width + 4 * GUARD + 3 * max(alignment, _ALIGNMENT)


def lay_out(
    call: Case, rank: int, size: int, region: Region, start: int, result_first: bool, alignment: int = 1
) -> BufferLayout:
    """Place the buffers from `start` on. An offset counts once, twice or three times, by rank and buffer."""
    dtype = DTYPES[call.dtype]
    width = dtype.width
    shape = call.shape(rank, size)
    send_length, recv_length, inputs, outputs, send_at, recv_at = shape[:6]
    inplace = call.placement == "inplace" and (send_length == recv_length or bool(inputs and outputs))

    if alignment > _ALIGNMENT:
        start += -(region.address + start) % alignment
    send = start + GUARD + call.offset * width * (1 + rank % 3)
    if inplace:
        end = send + max(send_length, recv_length) * width + GUARD
        send, recv = send + send_at * width, send if result_first else send + recv_at * width
    else:
        recv = aligned(send + send_length * width + GUARD) + GUARD
        recv += (start - recv) % alignment + call.offset * width * (1 + (rank + 1) % 3)
        end = recv + recv_length * width + GUARD
    end = aligned(end)
    scalar_at = end if call.device_scalar else 0
    sent, received = Buffer(region, send, send_length, dtype), Buffer(region, recv, recv_length, dtype)
    return BufferLayout(
        rank, shape, sent, received, inplace, scalar_at, end + _ALIGNMENT if scalar_at else end
    )


def aligned(place: int) -> int:
    """Return the first byte from `place` on at which a buffer may start."""
    return -(-place // _ALIGNMENT) * _ALIGNMENT


@lru_cache(4096)
def _literal(element: bytes) -> Pattern:
    return Pattern(np.frombuffer(element, np.uint8), width=len(element), tiled=False)


@lru_cache(4)
def _sliding(guard: Pattern) -> Pattern:
    """Return the guards' bytes as a row that is read in order, so that the host fills a guard in one copy."""
    row = np.concatenate((guard.row[:ROW], guard.row[: GUARD + _ALIGNMENT]))
    return Pattern(row, tiled=False, sliding=True)


def guard_spans(
    region: Region, start: int, end: int, guard: Pattern, key: int, block: int, rank: int, name: str
) -> tuple[Span, Span]:
    """Return the guards on both sides of a buffer. The key of `block` picks their stretches of the row."""
    sliding, before, after = _sliding(guard), GUARD + start % _ALIGNMENT, GUARD + -end % _ALIGNMENT
    first = block_key(key, block, rank) >> 52 << 4
    return (
        Span(region, start - before, before, sliding, first, "before", name),
        Span(region, end, after, sliding, (first + ROW // 4) % ROW, "after", name),
    )


def spans(
    layout: BufferLayout, palette: Palette, guard: Pattern, key: int, *, reduces: bool, result_first: bool
) -> tuple[list[Span], list[Span]]:
    """Return the spans to fill before the call, and those to check after it."""
    rank, shape, inplace, scalar_at = layout.rank, layout.shape, layout.inplace, layout.scalar_at
    (region, send, send_length, dtype), (_, recv, recv_length, _) = layout.send, layout.recv
    width = dtype.width
    send_end, recv_end = send + send_length * width, recv + recv_length * width
    sender, receiver = ("inplace", "inplace") if inplace else ("send", "recv")

    # What must not change. Each guard has a key of its own, or copying one onto another would pass.
    kept: list[Span] = []
    if inplace:
        buffers = [(sender, min(send, recv), max(send_end, recv_end), True)]
    else:
        buffers = [
            (sender, send, send_end, bool(shape.inputs)),
            (receiver, recv, recv_end, bool(shape.outputs) or shape.undefined),
        ]
    for name, start, end, used in buffers:
        block = -4 if name == "recv" else -7
        kept += guard_spans(region, start, end, guard, key, block, rank, name)
        if not used and end > start:
            kept.append(
                Span(region, start, end - start, guard, block_key(key, block + 2, rank), "unused", name)
            )
    if scalar_at:
        kept.append(Span(region, scalar_at, width, _literal(palette.scalar(rank)), 0, "scalar", "scalar"))

    inputs = {}
    for segment in shape.inputs:
        if segment.length:
            at = send + segment.start * width
            own = block_key(key, segment.block, REDUCED if reduces else rank)
            inputs[at] = Span(
                region, at, segment.length * width, palette.input(segment), own, "input", sender, segment
            )

    fills, checks = [*kept, *inputs.values()], []
    for segment in shape.outputs:
        if segment.length:
            at, size = recv + segment.start * width, segment.length * width
            own = block_key(key, segment.block, segment.source)
            if segment.source == NOBODY:
                fills.append(Span(region, at, size, guard, own + segment.start, "unused", "nobody"))
                kept.append(fills[-1])
                continue
            checks.append(Span(region, at, size, palette.expected(segment), own, "output", receiver, segment))
            usual = palette.usual(segment)
            if usual:
                checks.append(Span(region, at, size, usual, own, "usual", receiver, segment))
            if not inputs.pop(at, None):  # In place, an output segment is an input segment or meets none.
                fills.append(Span(region, at, size, palette.poison(segment), own))
    if not (inplace and (result_first or shape.undefined)):
        checks += inputs.values()
    return fills, checks + kept
