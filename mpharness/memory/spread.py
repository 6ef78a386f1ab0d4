"""Buffers whose elements are spread out by a layout. The oracle fills and checks a packed copy of them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpharness.memory.base import Span
from mpharness.memory.layout import GUARD, Buffer, BufferLayout, aligned
from mpharness.oracle.tiles import UNSIGNED, Pattern, block_key
from mpharness.spec.layouts import Arrangement, Arrangements, TypeMap

_Runs = NDArray[Any]

_KEY_BLOCK = -12
"""The keys of guards come from blocks above this one."""


def run_pairs(
    item: TypeMap, items: int, width: int, spread: Any, at: int, packed: Any, packed_at: int = 0
) -> Iterator[tuple[_Runs, _Runs]]:
    """Yield, for each run of a type, views of that run in all the items: as spread out, and as packed.

    `spread` and `packed` are buffers, in which the first item is at the bytes `at` and `packed_at`.
    """
    shape, whole = (items, item.repeats), item.elements * width
    for start, length in zip(item.starts, item.lengths, strict=True):
        run, first = (
            UNSIGNED.get(length * width) or np.dtype((np.void, length * width)),
            at + (item.shift + start) * width,
        )
        yield (
            np.ndarray(shape, run, spread, first, (item.extent * width, item.stride * width)),
            np.ndarray(shape, run, packed, packed_at, (whole, length * width)),
        )
        packed_at += length * width


class SpreadBuffer:
    """The buffer that the library gets, in place of a packed one. Its gaps hold the guards' pattern."""

    def __init__(self, name: str, packed: Buffer, arrangement: Arrangement, start: int) -> None:
        """Place it, with its guards, from byte `start` of the packed buffer's region."""
        width = packed.dtype.width
        self.name = name
        start += packed.start % 256  # This keeps the case's offset.
        self.buffer = Buffer(packed.region, start + GUARD, arrangement.length, packed.dtype)
        self.start, self.end = start, aligned(self.buffer.start + arrangement.length * width + GUARD)
        self._runs: list[tuple[_Runs, _Runs]] = []
        memory, pointer, packed_at = (
            packed.region.array,
            self.buffer.start + arrangement.origin * width,
            packed.start,
        )
        for items, place, item in arrangement.parts:
            if items:
                self._runs += run_pairs(
                    item, items, width, memory, pointer + place * width, memory, packed_at
                )
                packed_at += items * item.elements * width
        self._covered: list[_Runs] = []
        """What lay under the elements, while they are spread out."""

    def span(self, guard: Pattern, key: int, rank: int) -> Span:
        """Return all its bytes, which hold the guards' pattern whenever the elements are not there."""
        own = block_key(key, _KEY_BLOCK - (self.name == "recv"), rank)
        return Span(self.buffer.region, self.start, self.end - self.start, guard, own, "gap", self.name)

    def spread(self) -> None:
        """Copy the packed elements to their places."""
        self._covered = [spread.copy() for spread, _ in self._runs]
        for spread, packed in self._runs:
            spread[:] = packed

    def pack(self) -> None:
        """Copy the elements back, and put the pattern where they lay."""
        for (spread, packed), covered in zip(self._runs, self._covered, strict=True):
            packed[:] = spread
            spread[:] = covered


class Arranged(NamedTuple):
    """What one rank gives the library for a call that has a layout."""

    send: Buffer
    recv: Buffer
    arrangements: Arrangements
    spread: tuple[SpreadBuffer, ...]
    end: int


def spread_out(layout: BufferLayout, arrangements: Arrangements) -> Arranged:
    """Return the library's buffers. Those that are not the packed ones lie beyond all of them."""
    buffers, end, single = {"send": layout.send, "recv": layout.recv}, layout.end, arrangements.single
    spread = []
    for side, arrangement in (("send", arrangements.send), ("recv", arrangements.recv)):
        if arrangement.kind.spreads and arrangement.parts and single in ("", side):
            spread.append(SpreadBuffer("inplace" if single else side, buffers[side], arrangement, end))
            buffers[side], end = spread[-1].buffer, spread[-1].end
    if single and spread:
        buffers = dict.fromkeys(buffers, buffers[single])
    return Arranged(buffers["send"], buffers["recv"], arrangements, tuple(spread), end)
