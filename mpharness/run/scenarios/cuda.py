"""What scenarios do with CUDA streams. Only those that run on a GPU import this."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from mpharness.run.seats import Seat

_CYCLES = 6_000_000
"""About 3 ms, which is several times what the host needs to queue a fill and a call behind it."""

# The difference is unsigned, so that it ends even if the block resumes where the clock is behind.
_SPIN = """
extern "C" __global__ void spin(unsigned long long cycles) {
  long long start = clock64();
  while ((unsigned long long)(clock64() - start) < cycles) {}
}
"""


@cache
def _spin(device: int) -> Any:
    """Loading a kernel may wait for those that are running, so it is run once before it matters."""
    kernel, stream = cupy.RawKernel(_SPIN, "spin"), cupy.cuda.Stream(non_blocking=True)
    kernel((1,), (1,), (np.uint64(0),), stream=stream)
    stream.synchronize()
    return kernel


def prepare(seats: Sequence[Seat]) -> None:
    """Every process calls this before it meets the others, so that none is late because it compiles."""
    for seat in seats:
        runtime.setDevice(seat.device)
        _spin(seat.device)


def delay(seats: Sequence[Seat]) -> None:
    """Hold up these ranks' streams. One thread spins, which leaves the GPU free for other ranks."""
    for seat in seats:
        runtime.setDevice(seat.device)
        _spin(seat.device)((1,), (1,), (np.uint64(_CYCLES),), stream=seat.memory.stream)


class SideStreams:
    """A second stream for each rank. Make them while the first are idle."""

    def __init__(self, seats: Sequence[Seat]) -> None:
        self._seats, self._streams = seats, []
        for seat in seats:
            runtime.setDevice(seat.device)
            self._streams.append(cupy.cuda.Stream(non_blocking=True))

    @contextmanager
    def used(self) -> Iterator[None]:
        """Inside, the ranks' fills, calls and checks go to the second streams."""
        first = [seat.memory.stream for seat in self._seats]
        try:
            for seat, stream in zip(self._seats, self._streams, strict=True):
                seat.memory.stream = stream
            yield
        finally:
            for seat, stream in zip(self._seats, first, strict=True):
                seat.memory.stream = stream

    def join(self) -> None:
        """What is queued on the first streams from now on waits for the second."""
        for seat, stream in zip(self._seats, self._streams, strict=True):
            runtime.setDevice(seat.device)
            seat.memory.stream.wait_event(stream.record())
