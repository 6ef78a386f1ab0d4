"""What the GPU's kernels are given, read as `kernels.cu` declares it. CUDA itself is replaced."""

import os
import re
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest

from mpharness.memory.base import Region, Span
from mpharness.oracle.tiles import MASK, ROW, Alternatives, Pattern, tiled_pattern

WORDS = np.zeros(ROW // 4, np.uint32)
NOTHING = {"slack": 0, "entries": 0, "table": 0, "floating": 0, "alternatives": 0}


class OnGpu:
    data = SimpleNamespace(ptr=0xABC000)


def span_type(source):
    fields = []
    body = re.search(r"struct Span \{(.*?)\};", source, re.DOTALL)[1]
    for bits, pointer, names in re.findall(r"u(\d+)(\*?) ([\w, ]+);", body):
        fields += [(name, "u8" if pointer else f"u{int(bits) // 8}") for name in names.split(", ")]
    return np.dtype(fields, align=True)


@pytest.fixture
def gpu(monkeypatch):
    """The module of the GPU's memory, with mocks for CUDA and the kernels."""
    if not os.environ.get("CI"):
        pytest.importorskip("cupy")
    from mpharness.memory import gpu

    kernel = MagicMock()
    monkeypatch.setattr(gpu, "cupy", MagicMock(ndarray=OnGpu))
    monkeypatch.setattr(gpu, "runtime", MagicMock())
    monkeypatch.setattr(gpu, "_kernels", lambda device: (kernel, kernel))
    return gpu


@pytest.fixture
def launched(gpu, monkeypatch):
    """A function that returns the blocks and the spans of a fill. An array is uploaded to where it is."""
    kernel, _ = gpu._kernels(0)
    monkeypatch.setattr(gpu.GpuMemory, "_copy", lambda self, array: array.ctypes.data)

    def fill(spans):
        gpu.GpuMemory(0).fill(spans)
        (blocks,), _, (launch,) = kernel.call_args.args
        count = launch.view(np.uint64)[3]
        records = np.frombuffer(launch, span_type(gpu.kernel_source()), count, offset=32)
        return blocks, [dict(zip(records.dtype.names, record.tolist(), strict=True)) for record in records]

    return fill


def test_each_field_of_a_span_reaches_the_kernel(launched):
    alternatives = Alternatives(WORDS, np.zeros((5, 3, 2), np.uint32))
    ranges = replace(tiled_pattern(WORDS, WORDS), floating=True, alternatives=alternatives)
    guard = Pattern(WORDS.view(np.uint8), tiled=False, sliding=True)
    region = Region(1 << 40, 1 << 20, None)
    blocks, (first, second, third) = launched(
        [
            Span(region, 4, 40_000, ranges, MASK),
            Span(region, 50_000, 4096, guard, 4080),
            Span(region, 60_000, 2, Pattern(OnGpu(), width=2, tiled=False), 0),
        ]
    )
    assert blocks == 4
    assert first == {
        "address": region.address + 4,
        "size": 40_000,
        "row": ranges.row.ctypes.data,
        "slack": ranges.slack.ctypes.data,
        "entries": ranges.alternatives.entries.ctypes.data,
        "table": alternatives.table.ctypes.data,
        "key": MASK,
        "first_block": 0,
        "width": 4,
        "floating": 1,
        "tiled": 1,
        "alternatives": 3,
    }
    assert (
        second.items() >= (NOTHING | {"row": WORDS.ctypes.data + 4080, "first_block": 2, "tiled": 0}).items()
    )
    assert third.items() >= (NOTHING | {"row": OnGpu.data.ptr, "first_block": 3, "width": 2}).items()


def test_a_preloaded_pattern_is_copied_once_and_to_the_ranks_own_gpu(gpu):
    memory, pattern = gpu.GpuMemory(3), tiled_pattern(WORDS)
    gpu.cupy.cuda.alloc.return_value.ptr = 1 << 30
    gpu.runtime.reset_mock()
    memory.preload([pattern, pattern])
    gpu.runtime.setDevice.assert_called_once_with(3)
    assert gpu.runtime.memcpyAsync.call_count == 1
    memory.fill([Span(Region(1 << 40, 1 << 20, None), 0, 4, pattern, 0)])
    assert gpu.runtime.memcpyAsync.call_count == 1


def test_preloading_stops_before_a_batch_would_drop_its_patterns(gpu, monkeypatch):
    monkeypatch.setattr(gpu, "_ROWS_KEPT", 20 * ROW)
    memory, patterns = gpu.GpuMemory(0), [tiled_pattern(WORDS) for _ in range(30)]
    memory.preload(patterns)
    memory.collect()
    memory.preload(patterns[:10])
    assert gpu.runtime.memcpyAsync.call_count == 10


def test_preloading_ends_quietly_on_a_full_gpu(gpu):
    gpu.cupy.cuda.alloc.side_effect = [MagicMock(), MemoryError]
    gpu.GpuMemory(0).preload(tiled_pattern(WORDS) for _ in range(3))
    assert gpu.runtime.memcpyAsync.call_count == 1
