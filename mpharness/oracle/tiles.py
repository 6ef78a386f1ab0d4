"""Patterns, and how a buffer of any size is tiled from one.

The kernels in `memory/kernels.cu` hold the same hash and the same comparison, and nothing else of the oracle.
"""

from dataclasses import dataclass
from typing import Any, TypeVar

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
    """If not, the row is as long as the stretch that it describes, and is read in order."""


def tiled_pattern(row: Bits, slack: Bits | None = None, *, floating: bool = False) -> Pattern:
    """From `ROW` bytes of elements. A tile may start in the last 256 bytes, so the first are repeated."""

    def wrapped(elements: Bits) -> Bytes:
        raw = elements.view(np.uint8)
        return np.concatenate((raw, raw[:TILE]))

    return Pattern(wrapped(row), None if slack is None else wrapped(slack), row.itemsize, floating)


def ordered(bits: Bits, out: Bits | None = None) -> Bits:
    """Floats' bits as two's complement integers in the floats' order, -0 below +0. Its own inverse."""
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
    """The part of a tile's hash that depends on its number alone, and so can be kept."""
    mixed = (tile + 1) * 0x9E3779B97F4A7C15 & MASK
    scrambled: Hashed = mixed ^ mixed >> 32
    return scrambled


_FIRST_TILE = scramble(0)


def position(scrambled: Hashed, key: int) -> Hashed:
    """Which of the row's 256 tiles to copy: a multiply-shift hash, whose multiplier is the key."""
    positions: Hashed = (scrambled * (key | 1) & MASK) >> 56
    return positions


def rotation(key: int) -> int:
    """The byte of the row from which its tiles are counted. A multiple of 16, for the GPU's wide loads."""
    return key >> 60 << 4


def tile_start(pattern: Pattern, key: int, tile: int) -> int:
    """Where in the pattern's row this tile of a stretch comes from, in bytes."""
    if not pattern.tiled:
        return tile * TILE
    return rotation(key) + position(scramble(tile) if tile else _FIRST_TILE, key) * TILE


def block_key(call_key: int, block: int, source: int) -> int:
    """The key of one segment. All ranks' shares of a reduction have the source `REDUCED`."""
    return call_key + (block + 1) * 0xD1B54A32D192ED03 + (source + 2) * 0x8CB92BA72F3D8DD7 & MASK
