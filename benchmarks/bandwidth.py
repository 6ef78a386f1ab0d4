"""Fill and check against a plain copy, on the host and on the GPU, aligned and misaligned."""

import sys
import time
from statistics import median

import numpy as np

from mpharness.memory.base import Span
from mpharness.memory.host import HostMemory
from mpharness.oracle.tiles import ROW, ordered, tiled_pattern
from mpharness.watch.gpus import has_gpu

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
        between = tiled_pattern(ordered(values) - 1, np.full_like(values, 3), floating=True)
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
    for gpu in [False, True] if has_gpu() else [False]:
        if gpu or "--gpu-only" not in sys.argv:
            size, rows = measure(gpu)
            plain = ", ".join(f"{row['what']} {row['ms']:.2f}" for row in rows[:2])
            print(f"{'GPU' if gpu else 'Host'}, {size >> 20} MiB, in ms: {plain}")
            print(f"{'bytes in an element':26}" + "".join(f"{width:8}" for width in (1, 2, 4, 8)))
            for what in ("fill", "check equal", "check open"):
                for aligned in (True, False):
                    times = [
                        row["ms"] for row in rows[2:] if (row["what"], row["aligned"]) == (what, aligned)
                    ]
                    print(
                        f"{what + ('' if aligned else ', misaligned'):26}"
                        + "".join(f"{ms:8.2f}" for ms in times)
                    )


if __name__ == "__main__":
    main()
