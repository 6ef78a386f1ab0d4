"""Fill and check against a plain copy, on the host and on the GPU, aligned and misaligned."""

import time
from dataclasses import replace
from statistics import median

import numpy as np

from benchmarks.common import show
from mpharness.memory.base import Span
from mpharness.memory.host import HostMemory
from mpharness.oracle.tiles import ROW, ordered, tiled_pattern
from mpharness.system.gpus import has_gpu

KEY = 0x9E3779B97F4A7C15


def milliseconds(memory, action):
    """The median of five, each of several actions on a GPU so that the launch does not count."""
    repeats, times = 10 if memory.stream else 1, []
    for _ in range(6):
        began = time.perf_counter()
        for _ in range(repeats):
            action()
        if memory.stream:
            memory.stream.synchronize()
        times.append((time.perf_counter() - began) / repeats)
    return 1000 * median(times[1:])


def measure(gpu):
    """The code knows only an element's width and whether it is a float, so these rows cover every dtype."""
    if gpu:
        from cupy.cuda import runtime

        from mpharness.memory.gpu import GpuMemory

        memory, size = GpuMemory(0), 1 << 30
    else:
        memory, size = HostMemory(), 256 << 20
    region, other = memory.allocate(size + 256), memory.allocate(size + 256)
    if gpu:
        stream = memory.stream.ptr
        plain = {
            "memset": lambda: runtime.memsetAsync(region.address, 1, size, stream),
            "copy": lambda: runtime.memcpyAsync(other.address, region.address, size, 3, stream),
        }
    else:
        plain = {"memset": lambda: region.array.fill(1), "copy": lambda: np.copyto(other.array, region.array)}
    rows = [{"what": name, "ms": milliseconds(memory, action)} for name, action in plain.items()]

    for width in (1, 2, 4, 8):
        values = np.random.default_rng(0).integers(0, 256, ROW, np.uint8).view(f"u{width}")
        equal = tiled_pattern(values)
        between = replace(tiled_pattern(ordered(values) - 1, np.full_like(values, 3)), floating=True)
        for offset in (0, width):
            exact, loose = ([Span(region, offset, size, pattern, KEY)] for pattern in (equal, between))
            for what, act, spans in (
                ("fill", memory.fill, exact),
                ("check equal", memory.check, exact),
                ("check open", memory.check, loose),
            ):
                took = milliseconds(memory, lambda: act(spans))  # noqa: B023
                rows.append({"what": what, "width": width, "aligned": not offset, "ms": took})
    assert not memory.collect().wrong
    return size, rows


def main():
    size, rows = measure(has_gpu())
    plain = ", ".join(f"{row['what']} {row['ms']:.2f}" for row in rows[:2])
    table = {}
    for row in rows[2:]:
        table.setdefault(row["what"] + ("" if row["aligned"] else ", misaligned"), []).append(row["ms"])
    title = f"{size >> 20} MiB on the {'GPU' if has_gpu() else 'host'}, in ms ({plain})"
    show(title, ("bytes in an element", 1, 2, 4, 8), *((name, *times) for name, times in table.items()))
