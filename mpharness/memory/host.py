"""Filling and checking the host's memory with NumPy, in pieces that stay in the processor's cache."""

import ctypes
import mmap
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpharness.memory.base import CheckResults, Memory, Region, Span
from mpharness.oracle.tiles import (
    MASK,
    ROW,
    UNSIGNED,
    Bits,
    Bytes,
    Pattern,
    ordered,
    position,
    rotation,
    row_places,
    scramble,
    tile_start,
)
from mpharness.spec.evidence import BINS, TILE, Evidence
from mpharness.system.procfs import read_bytes

_PIECE = 256 << 10
_STRETCH = 16 * _PIECE
"""Bytes whose tiles are hashed at once."""
_HUGE_PAGES_ABOVE = 4 << 20
"""A region of up to this size gains nothing from huge pages, which make its unused part resident too."""

_TILES = np.arange(_STRETCH // TILE, dtype=np.uint64)
_SCRAMBLED = scramble(_TILES)
_WEIGHTS = scramble(_SCRAMBLED[:1024]) | 1

_ADDRESS_SPACE = ctypes.c_char * (1 << 48)
"""One type serves every length, since ctypes would keep a type for each."""

Positions = NDArray[np.int64]


@lru_cache(4)
def _positions(key: int, start: int, size: int) -> Positions:
    """Return which tile of the row each tile is. A small call's fills and checks all ask for the same."""
    tiles = -(-size // TILE)
    scrambled = scramble(_TILES[:tiles] + start // TILE) if start else _SCRAMBLED[:tiles]
    return position(scrambled, key).view(np.int64)


def _tiles(row: Bytes, key: int, width: int) -> Bytes:
    start = rotation(key, width)
    return row[start : start + ROW].reshape(-1, TILE)


@lru_cache(4)
def _text(guard: Pattern) -> bytes:
    """Return a sliding row as bytes, which can be compared with memory that is not copied first."""
    return guard.row.tobytes()


def _rows_at(address: int, pitch: int, width: int, rows: int) -> NDArray[np.void]:
    """Return a view of strided memory with one item for each row."""
    memory = memoryview(_ADDRESS_SPACE.from_address(address))
    return np.ndarray(rows, f"V{width}", memory, 0, (pitch,))


class _Scratch:
    """A buffer for one piece, which starts on a cache line."""

    def __init__(self) -> None:
        self._text = bytearray(_PIECE + 64)
        everything = np.frombuffer(self._text, np.uint8)
        self._start = -everything.ctypes.data % 64
        self.bytes: Bytes = everything[self._start : self._start + _PIECE]
        self._tiles = self.bytes.reshape(-1, TILE)

    def load(
        self, row: Bytes, key: int, positions: Positions | None, start: int, size: int, width: int = 1
    ) -> Bytes:
        if positions is None:
            self.bytes[:size] = row[start : start + size]
        else:
            _tiles(row, key, width).take(positions, 0, self._tiles[: len(positions)], "clip")
        return self.bytes[:size]

    def starts_with(self, other: Any) -> bool:
        return self._text.startswith(other, self._start)  # This is memcmp, which NumPy lacks.

    def digest(self, size: int) -> int:
        """Return a hash of the first bytes. Rows are summed first, since NumPy multiplies 64 bits slowly."""
        row = len(_WEIGHTS) * 8
        padded = -(-size // row) * row
        self.bytes[size:padded] = 0
        words = self.bytes[:padded].view(np.uint64)
        return int(_WEIGHTS.dot(words if padded == row else np.add.reduce(words.reshape(-1, len(_WEIGHTS)))))


class HostMemory(Memory):
    """One rank's buffers in the host's memory, which NumPy fills and checks at once."""

    def __init__(self, filling: Callable[[], object] = int, checking: Callable[[], object] = int) -> None:
        """`filling` or `checking` is called every few MiB, so that a large buffer is not taken for a hang."""
        self._filling, self._checking = filling, checking
        self._due, self._above = _Scratch(), _Scratch()
        self._flags = _Scratch().bytes.view(np.bool_)
        self._wrong: dict[int, Evidence] = {}
        self._digests: list[int] = []

    def allocate(self, size: int) -> Region:
        try:
            pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        except (OSError, OverflowError) as error:
            raise MemoryError(str(error)) from None
        if size > _HUGE_PAGES_ABOVE:
            with suppress(OSError, AttributeError):  # Some of conda-forge's Pythons lack the constant.
                pages.madvise(mmap.MADV_HUGEPAGE)
        array = np.frombuffer(pages, np.uint8)
        return Region(array.ctypes.data, size, array)

    def room(self) -> int:
        import psutil

        free: int = psutil.virtual_memory().available
        with suppress(OSError, ValueError):  # A container's limit, unless it is "max".
            free = min(free, int(read_bytes("/sys/fs/cgroup/memory.max")))
        return free

    def fill(self, spans: Sequence[Span], mark: int = 0) -> None:
        for span in spans:
            memory, start, size, pattern = span.region.array, span.start, span.size, span.pattern
            if size <= TILE or not pattern.tiled:
                source = tile_start(pattern, span.key, 0)
                memory[start : start + size] = pattern.row[source : source + size]
            else:
                self._fill_tiles(memory[start : start + size], pattern, span.key)

    def _fill_tiles(self, memory: Bytes, pattern: Pattern, key: int) -> None:
        tiles = _tiles(pattern.row, key, pattern.width)
        for done in range(0, len(memory), _STRETCH):
            size = min(len(memory) - done, _STRETCH)
            positions = _positions(key, done, size)
            whole, tail = divmod(size, TILE)
            end = done + size - tail
            tiles.take(positions[:whole], 0, memory[done:end].reshape(-1, TILE), "clip")
            if tail:
                memory[end:] = tiles[positions[whole], :tail]
            if done:
                self._filling()

    def check(self, spans: Sequence[Span], mark: int = 0) -> None:
        for span in spans:
            pattern, digest = span.pattern, 0
            if pattern.slack is not None:
                digest = self._check_between(span, pattern.slack)
            elif pattern.mask is not None:
                self._check_masked(span, pattern.mask)
            elif span.size > _PIECE or not self._is_equal(span):
                self._check_equal(span)
            self._digests.append(digest)
            self.checks += 1

    def _is_equal(self, span: Span) -> bool:
        """Return whether a span of one piece holds its pattern. This is quick, as it keeps no evidence."""
        size, pattern, key = span.size, span.pattern, span.key
        actual = span.region.array[span.start : span.start + size]
        if pattern.sliding:
            return _text(pattern).startswith(actual, key)
        if size <= TILE or not pattern.tiled:
            source = tile_start(pattern, key, 0)
            return pattern.row[source : source + size].tobytes().startswith(actual)
        self._due.load(pattern.row, key, _positions(key, 0, size), 0, size)
        return self._due.starts_with(actual)

    def copy_rows(
        self, target: int, target_pitch: int, source: int, source_pitch: int, width: int, rows: int
    ) -> None:
        if width and rows:
            _rows_at(target, target_pitch, width, rows)[:] = _rows_at(source, source_pitch, width, rows)

    def wait(self, idle: Callable[[], None]) -> None:
        idle()

    def collect(self) -> CheckResults:
        results = CheckResults(self._wrong, self._digests)
        self._wrong, self._digests, self.checks = {}, [], 0
        return results

    def _pieces(self, span: Span) -> Iterator[tuple[int, Bytes, Positions | None]]:
        """Yield each piece's place in the span, its bytes, and the positions of its tiles in the pattern."""
        memory = span.region.array[span.start : span.start + span.size]
        for stretch in range(0, span.size, _STRETCH):
            size = min(span.size - stretch, _STRETCH)
            positions = _positions(span.key, stretch, size) if span.pattern.tiled else None
            for done in range(0, size, _PIECE):
                own = None if positions is None else positions[done // TILE : (done + _PIECE) // TILE]
                yield stretch + done, memory[stretch + done : stretch + done + _PIECE], own
            if stretch:
                self._checking()

    def _check_equal(self, span: Span) -> None:
        origin = span.key if span.pattern.sliding else 0
        for done, actual, positions in self._pieces(span):
            due = self._due.load(span.pattern.row, span.key, positions, origin + done, len(actual))
            if not self._due.starts_with(actual):
                element = UNSIGNED[span.pattern.width]
                self._keep(span, done, actual, due.view(element), actual.view(element) != due.view(element))

    def _check_masked(self, span: Span, mask_row: Bytes) -> None:
        width = span.pattern.width
        for done, actual, positions in self._pieces(span):
            differing = self._due.load(span.pattern.row, span.key, positions, done, len(actual), width)
            differing ^= actual
            differing &= self._above.load(mask_row, span.key, positions, done, len(actual), width)
            if differing.view(np.uint64).any():
                self._keep(span, done, actual, None, np.asarray(differing.reshape(-1, width).any(1)))

    def _check_between(self, span: Span, slack_row: Bytes) -> int:
        pattern, key, digest = span.pattern, span.key, 0
        element, load = UNSIGNED[pattern.width], self._due.load
        for done, actual, positions in self._pieces(span):
            size = len(actual)
            above = self._above.bytes[:size].view(element)
            values = ordered(actual.view(element), above) if pattern.floating else actual.view(element)
            np.subtract(values, load(pattern.row, key, positions, done, size).view(element), above)
            slack = load(slack_row, key, positions, done, size).view(element)
            wrong = np.greater(above, slack, self._flags[: len(above)])
            if pattern.alternatives:
                outside = np.flatnonzero(wrong)
                others = actual.view(element)[outside]
                places = row_places(pattern, key, outside + done // pattern.width)
                wrong[outside] = ~pattern.alternatives.allow(
                    places, ordered(others) if pattern.floating else others
                )
            if wrong[wrong.argmax()]:
                low = load(pattern.row, key, positions, done, size).view(element)
                self._keep(span, done, actual, ordered(low) if pattern.floating else low, wrong)
            digest = scramble(digest + self._above.digest(size) & MASK)
        return digest

    def _keep(
        self, span: Span, done: int, actual: Bytes, lowest: Bits | None, flags: NDArray[np.bool_]
    ) -> None:
        """Add one piece's wrong elements to the span's evidence. Without `lowest` it names no wrong bits."""
        width = span.pattern.width
        places = np.flatnonzero(flags)
        first, last = int(places[0]) + done // width, int(places[-1]) + done // width
        bits = (
            0 if lowest is None else int(np.bitwise_or.reduce((actual.view(lowest.dtype) ^ lowest) * flags))
        )
        edges = -(np.arange(BINS + 1) * -(span.size // width) // BINS) - done // width
        histogram = np.diff(np.searchsorted(places, edges))
        if before := self._wrong.get(self.checks):
            histogram += before.histogram
            first, bits, tile = before.first, bits | before.bits, before.tile
        else:
            start = int(places[0]) * width // TILE * TILE
            tile = actual[start : start + TILE].tobytes()
        bins = tuple(histogram.tolist())
        self._wrong[self.checks] = Evidence(sum(bins), first, last, bits, bins, tile)
