"""Patterns, and how a buffer of any size is tiled from one.

The kernels in `memory/kernels.cu` hold the same hash and the same comparison, and nothing else of the oracle.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from mpharness.spec.evidence import TILE

Bytes = NDArray[np.uint8]
Bits = NDArray[np.unsignedinteger[Any]]
Hashed = TypeVar("Hashed", int, NDArray[Any])
"""One number, or an array of uint64."""

ROW = 256 * TILE
"""Bytes in a palette's row."""

MASK = 2**64 - 1
UNSIGNED = {width: np.dtype(f"u{width}") for width in (1, 2, 4, 8)}
_SIGNS = {
    width: (
        np.dtype(f"i{width}"),
        np.array(8 * width - 1, f"i{width}"),
        np.array(2 ** (8 * width - 1) - 1, kind),
    )
    for width, kind in UNSIGNED.items()
}


class Alternatives(NamedTuple):
    """Further ranges of right values, for the elements of a pattern whose result is unspecified."""

    entries: NDArray[np.uint32]
    """For each element of the row, its entry in the table. Entry 0 stands for none, and is never read."""
    table: Bits
    """By entry and then by range, the `ordered` lowest value and the slack."""

    def allow(self, places: NDArray[np.int64], values: Bits) -> NDArray[np.bool_]:
        """Return which of these `ordered` values are right for these elements of the row."""
        entries = self.entries[places]
        allowed = np.zeros(len(values), bool)
        for ranges in self.table.swapaxes(0, 1):
            low, slack = ranges[entries].T
            allowed |= values - low <= slack
        allowed &= entries != 0
        return allowed


@dataclass(frozen=True, eq=False, slots=True)
class Pattern:
    """A row of elements to write, or to compare with.

    With no `slack`, an element must have the bits in `row`. With it, `row` holds the `ordered` lowest
    right value, and an element is right if `ordered(element) - row <= slack`, in unsigned arithmetic that
    wraps. The NaNs of both signs are neighbours on that circle, so "any NaN" is a range like any other.
    """

    row: Bytes
    slack: Bytes | None = None
    width: int = 1
    floating: bool = False
    tiled: bool = True
    """If it is not tiled, the row is read in order."""
    sliding: bool = False
    """Whether a row that is read in order starts at the byte that the key gives: a multiple of 16."""
    alternatives: Alternatives | None = None
    """An element outside its range is still right if these allow it. Only a pattern with slack has them."""
    mask: Bytes | None = None
    """The bits of `row` that are judged. Only composite elements have it, and only on the host."""


def wrapped(row: NDArray[Any], width: int) -> NDArray[Any]:
    """Return an item for each element of a row, and then those of its first tile again.

    A tile may start in the row's last 256 bytes, and then needs them.
    """
    return np.concatenate((row, row[: TILE // width]))


def tiled_pattern(row: Bits, slack: Bits | None = None) -> Pattern:
    """Return the pattern of `ROW` bytes of elements."""
    width = row.itemsize
    slack_bytes = None if slack is None else wrapped(slack, width).view(np.uint8)
    return Pattern(wrapped(row, width).view(np.uint8), slack_bytes, width)


def ordered(bits: Bits, out: Bits | None = None) -> Bits:
    """Return floats' bits as two's complement integers in the floats' order, with -0 below +0.

    The function is its own inverse.
    """
    signed, top, magnitude = _SIGNS[bits.itemsize]
    flips = np.empty_like(bits) if out is None else out
    if bits.itemsize == 1:  # Processors cannot shift bytes, but can compare them.
        np.less(bits.view(signed), 0, flips.view(np.bool_))
        flips *= magnitude
    else:
        np.right_shift(bits.view(signed), top, flips.view(signed))
        flips &= magnitude
    flips ^= bits
    return flips


def scramble(tile: Hashed) -> Hashed:
    """Return the part of a tile's hash that depends on its number alone, and so can be kept."""
    mixed = (tile + 1) * 0x9E3779B97F4A7C15 & MASK
    scrambled: Hashed = mixed ^ mixed >> 32
    return scrambled


_FIRST_TILE = scramble(0)


def position(scrambled: Hashed, key: int) -> Hashed:
    """Return which of the row's 256 tiles to copy, by a multiply-shift hash whose multiplier is the key."""
    positions: Hashed = (scrambled * (key | 1) & MASK) >> 56
    return positions


def rotation(key: int, width: int = 1) -> int:
    """Return the byte of the row from which its tiles count: a whole element, and 16 bytes for a GPU."""
    return key >> 60 << 4 & -width


def tile_start(pattern: Pattern, key: int, tile: int) -> int:
    """Return the byte of the pattern's row at which this tile of a stretch starts."""
    if pattern.sliding:
        return key + tile * TILE
    if not pattern.tiled:
        return tile * TILE
    return rotation(key, pattern.width) + position(scramble(tile) if tile else _FIRST_TILE, key) * TILE


def row_places(pattern: Pattern, key: int, indices: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the elements of the pattern's row that these elements of a stretch come from."""
    if not pattern.tiled:
        return indices + tile_start(pattern, key, 0) // pattern.width
    tiles, within = np.divmod(indices, TILE // pattern.width)
    starts = position(scramble(tiles.view(np.uint64)), key).view(np.int64) * TILE
    starts += rotation(key, pattern.width)
    places: NDArray[np.int64] = starts // pattern.width + within
    return places


def block_key(call_key: int, block: int, source: int) -> int:
    """Return the key of one segment. All ranks' shares of a reduction have the source `REDUCED`."""
    return call_key + (block + 1) * 0xD1B54A32D192ED03 + (source + 2) * 0x8CB92BA72F3D8DD7 & MASK
