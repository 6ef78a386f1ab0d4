"""Filling and checking a GPU's memory with the kernels in `kernels.cu`."""

import struct
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import cupy
import numpy as np
from cupy.cuda import runtime

from mpharness.memory.base import CheckResults, Memory, Region, Span
from mpharness.oracle.tiles import MASK, Bits, Bytes, Pattern
from mpharness.spec.evidence import BINS, TILE, Evidence

_THREADS = 256
_BLOCK_BYTES = 32 << 10
_MAX_SPANS = 20
_PORTABLE_AND_MAPPED = 3  # cudaHostRegisterPortable | cudaHostRegisterMapped

_SPAN = struct.Struct("QQQ24sQI4s")
"""Its two strings are the parts that depend on the pattern alone, which `_Uploaded` holds ready."""
_LAUNCH = struct.Struct("QQQQ")
_EVIDENCE = np.dtype(
    [(name, "u8") for name in ("wrong", "digest", "first_inverted", "last", "bits", "lock")]
    + [("histogram", "u8", BINS), ("tile", "u1", TILE)]
)

_PAGE = 8192
"""Records of evidence that are allocated at a time."""
_ROWS_KEPT = 256 << 20
"""Bytes of patterns that may stay on the GPU between batches."""


def kernel_source() -> str:
    sizes = {
        "THREADS": _THREADS,
        "BLOCK_BYTES": _BLOCK_BYTES,
        "MAX_SPANS": _MAX_SPANS,
        "TILE": TILE,
        "BINS": BINS,
    }
    defines = "".join(f"#define {name} {value}\n" for name, value in sizes.items())
    return defines + Path(__file__).with_name("kernels.cu").read_text()


@cache
def _kernels(device: int) -> tuple[Any, Any]:
    module = cupy.RawModule(code=kernel_source())
    return module.get_function("fill").kernel, module.get_function("check").kernel


class _PinnedPages:
    """Pages of the host that every GPU can write to, for as long as a `GpuMemory` uses them.

    It holds on to their mapping. Otherwise a later one could get the same address, while CUDA still has the
    old pages under it.
    """

    _by_address: ClassVar[dict[int, "_PinnedPages"]] = {}

    def __init__(self, pages: Bytes) -> None:
        self._pages, self._users = pages, 0
        runtime.hostRegister(pages.ctypes.data, pages.nbytes, _PORTABLE_AND_MAPPED)
        self.device_address = int(runtime.pointerGetAttributes(pages.ctypes.data).devicePointer)

    @classmethod
    def acquire(cls, view: memoryview) -> "_PinnedPages":
        """Return these pages, pinned. The ranks of one process share them."""
        pages = np.frombuffer(view, np.uint8)
        if pages.ctypes.data not in cls._by_address:
            cls._by_address[pages.ctypes.data] = cls(pages)
        pinned = cls._by_address[pages.ctypes.data]
        pinned._users += 1
        return pinned

    def release(self) -> None:
        """Unpin the pages, if this was their last user."""
        self._users -= 1
        if not self._users:
            runtime.hostUnregister(self._pages.ctypes.data)
            del self._by_address[self._pages.ctypes.data]


class _Uploaded(NamedTuple):
    """A pattern on the GPU, as the fields of the kernels' `Span` that describe it."""

    row: int
    arrays: bytes
    """The addresses of its slack and of its alternatives' two arrays, with 0 for those that it lacks."""
    form: bytes
    """Its width, whether it is floating and tiled, and how many ranges an entry of its table has."""

    @classmethod
    def of(cls, pattern: Pattern, row: int, slack: int = 0, entries: int = 0, table: int = 0) -> "_Uploaded":
        """Return the fields for a pattern whose arrays are at these addresses."""
        ranges = pattern.alternatives.table.shape[1] if table and pattern.alternatives else 0
        form = bytes((pattern.width, pattern.floating, pattern.tiled, ranges))
        return cls(row, struct.pack("QQQ", slack, entries, table), form)


class GpuMemory(Memory):
    """One rank's buffers on a GPU, which kernels fill and check in stream order."""

    def __init__(self, device: int, markers: memoryview | None = None, slot: int = 0) -> None:
        """`markers` is whole pages of the host's memory. Kernels write marks to its `slot`-th uint64."""
        self.device = device
        runtime.setDevice(device)
        self.stream = cupy.cuda.Stream(non_blocking=True)
        # Copies have a stream of their own, so that waiting for one never means waiting for a collective.
        self._copies = cupy.cuda.Stream(non_blocking=True)
        self._pinned = _PinnedPages.acquire(markers) if markers else None
        self._marker = self._pinned.device_address + 8 * slot if self._pinned else 0
        # CuPy passes an array of one item by value.
        self._launch = np.zeros(1, f"S{_LAUNCH.size + _MAX_SPANS * _SPAN.size}")
        self._launch_bytes = self._launch.view(np.uint8).data
        self._rows: dict[Pattern, _Uploaded] = {}
        self._uploads: list[Any] = []
        self._uploaded = 0
        self._pages: list[Any] = []
        self._queued: list[Span] = []

    def prepare(self) -> None:
        """Launch each kernel once. CUDA loads it then, and may wait for a collective that waits for us."""
        runtime.setDevice(self.device)
        warm = Span(self.allocate(TILE), 0, 1, Pattern(np.zeros(1, np.uint8), tiled=False), 0)
        self.fill([warm])
        self.check([warm])
        self.stream.synchronize()
        self.collect()

    def preload(self, patterns: Iterable[Pattern]) -> None:
        """Upload patterns until they take half of `_ROWS_KEPT`. Past all of that, `collect` drops them."""
        runtime.setDevice(self.device)
        with suppress(MemoryError):  # The rest is uploaded at its first use, as it is past the limit.
            for pattern in patterns:
                if self._uploaded > _ROWS_KEPT // 2:
                    return
                if pattern not in self._rows:
                    self._upload(pattern)

    def close(self) -> None:
        if self._pinned:
            runtime.setDevice(self.device)
            self._pinned.release()
            self._pinned, self._marker = None, 0

    def allocate(self, size: int) -> Region:
        runtime.setDevice(self.device)
        try:
            return self.region(cupy.cuda.Memory(size))
        except (runtime.CUDARuntimeError, OverflowError) as error:
            raise MemoryError(str(error)) from None

    @staticmethod
    def region(memory: Any) -> Region:
        """Return the region for any of CuPy's kinds of memory."""
        return Region(
            memory.ptr, memory.size, cupy.ndarray(memory.size, np.uint8, cupy.cuda.MemoryPointer(memory, 0))
        )

    def room(self) -> int:
        runtime.setDevice(self.device)
        return int(runtime.memGetInfo()[0])

    def fill(self, spans: Sequence[Span], mark: int = 0) -> None:
        runtime.setDevice(self.device)
        for start in range(0, len(spans), _MAX_SPANS):
            self._start(_kernels(self.device)[0], spans[start : start + _MAX_SPANS], mark, 0)

    def check(self, spans: Sequence[Span], mark: int = 0) -> None:
        runtime.setDevice(self.device)
        self._queued += spans
        start = 0
        while start < len(spans):
            page, used = divmod(self.checks, _PAGE)
            if page == len(self._pages):
                self._pages.append(cupy.cuda.Memory(_PAGE * _EVIDENCE.itemsize))
                runtime.memsetAsync(self._pages[page].ptr, 0, self._pages[page].size, self._copies.ptr)
                self._copies.synchronize()
            some = spans[start : start + min(_MAX_SPANS, _PAGE - used)]
            self._start(
                _kernels(self.device)[1], some, mark, self._pages[page].ptr + used * _EVIDENCE.itemsize
            )
            start += len(some)
            self.checks += len(some)

    def copy_rows(
        self, target: int, target_pitch: int, source: int, source_pitch: int, width: int, rows: int
    ) -> None:
        runtime.setDevice(self.device)
        runtime.memcpy2DAsync(
            target, target_pitch, source, source_pitch, width, rows, runtime.memcpyDefault, self.stream.ptr
        )

    def wait(self, idle: Callable[[], None]) -> None:
        """Poll the stream, which leaves room to ask the library for its asynchronous errors."""
        runtime.setDevice(self.device)
        spin_until = time.monotonic() + 0.002
        while not self.stream.done:
            if time.monotonic() > spin_until:
                idle()
                time.sleep(0.0001)

    def collect(self) -> CheckResults:
        runtime.setDevice(self.device)
        records = np.empty(self.checks, _EVIDENCE)
        for page, start in zip(self._pages, range(0, self.checks, _PAGE), strict=False):
            part = records[start : start + _PAGE]
            runtime.memcpyAsync(
                part.ctypes.data, page.ptr, part.nbytes, runtime.memcpyDeviceToHost, self._copies.ptr
            )
            runtime.memsetAsync(page.ptr, 0, part.nbytes, self._copies.ptr)
        self._copies.synchronize()

        wrong = {int(n): _evidence(records[n], self._queued[n]) for n in np.flatnonzero(records["wrong"])}
        self.checks, self._queued = 0, []
        if self._uploaded > _ROWS_KEPT:
            self._rows, self._uploads, self._uploaded = {}, [], 0
        return CheckResults(wrong, records["digest"].tolist())

    def _start(self, kernel: Any, spans: Sequence[Span], mark: int, evidence: int) -> None:
        launch, rows, pack = self._launch_bytes, self._rows, _SPAN.pack_into
        _LAUNCH.pack_into(launch, 0, mark and self._marker, mark, evidence, len(spans))
        at, step, blocks = _LAUNCH.size, _SPAN.size, 0
        for span in spans:
            size, pattern, key = span.size, span.pattern, span.key
            row, arrays, form = rows.get(pattern) or self._upload(pattern)
            if pattern.sliding:
                row += key
            pack(launch, at, span.region.address + span.start, size, row, arrays, key, blocks, form)
            at += step
            blocks += -(-size // _BLOCK_BYTES)
        kernel((blocks,), (_THREADS,), (self._launch,), stream=self.stream)

    def _upload(self, pattern: Pattern) -> _Uploaded:
        if isinstance(pattern.row, cupy.ndarray):  # A kernel's input, which was made on this stream.
            return _Uploaded.of(pattern, pattern.row.data.ptr)
        arrays = (pattern.row, pattern.slack, *(pattern.alternatives or ()))
        uploaded = _Uploaded.of(pattern, *(0 if array is None else self._copy(array) for array in arrays))
        self._copies.synchronize()
        self._rows[pattern] = uploaded
        return uploaded

    def _copy(self, row: Bits) -> int:
        row = np.ascontiguousarray(row)
        # CuPy pools memory by stream. A block from another stream's pool may still be in use by its kernels.
        with self._copies:
            target = cupy.cuda.alloc(row.nbytes + 16)  # The kernels read whole vectors.
        runtime.memcpyAsync(
            target.ptr, row.ctypes.data, row.nbytes, runtime.memcpyHostToDevice, self._copies.ptr
        )
        self._uploads.append(target)
        self._uploaded += row.nbytes
        return int(target.ptr)


def _evidence(record: Any, span: Span) -> Evidence:
    first = int(record["first_inverted"]) ^ MASK
    tile = record["tile"][: span.size - first * span.pattern.width // TILE * TILE].tobytes()
    histogram = tuple(record["histogram"].tolist())
    return Evidence(int(record["wrong"]), first, int(record["last"]), int(record["bits"]), histogram, tile)
