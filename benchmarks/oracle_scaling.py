"""What palettes cost one process as the ranks grow, with one rank a process and the others simulated.

It times all that the process does itself: its own rows, its
slice of the right answers, and putting the slices together. Passing them round is not in it.
"""

import time
import tracemalloc
from typing import NamedTuple

from benchmarks.common import show
from mpharness.oracle.recipe import COLUMNS
from mpharness.run.palettes import Palettes
from mpharness.spec.arithmetic import Arithmetic
from mpharness.spec.cases import Case
from mpharness.spec.collectives import REDUCED, Segment
from mpharness.spec.data import ORDINARY
from mpharness.spec.dtypes import DTYPES
from mpharness.spec.ops import OPS

SIZES = (2, 3, 8, 64, 512, 4096)
CALLS = [
    Case("allreduce", op, name, 1, data=data)
    for name, dtype in DTYPES.items()
    if dtype.common and dtype.storage == name and "fnuz" not in name
    for op in OPS
    if OPS[op].common
    for data in ORDINARY
]


class Cost(NamedTuple):
    ranks: int
    milliseconds: float
    """Of CPU time, for one palette."""
    mebibytes: float
    """The peak, for all of them."""


class FirstOfMany:
    """Process 0, for which the others' slices are copies of its own."""

    process = 0

    def __init__(self, processes: int) -> None:
        self.processes = processes

    def combine(self, value, merge):
        ((_, own),) = value
        line = len(own) // (COLUMNS // self.processes)
        rest = (own * (self.processes + 1))[len(own) : line * COLUMNS]
        return merge([value, [(len(own), rest)]])


def make_all(size: int, seed: int) -> None:
    palettes = Palettes(FirstOfMany(size), Arithmetic(), None)
    palettes.prepare(CALLS, size, seed)
    for call in CALLS:
        palette = palettes.get(call, size, seed)
        palette.input(Segment(0, 1, 0, 0))
        palette.expected(Segment(0, 1, REDUCED, 0))
        palette.scalar(0)


def measure(sizes: tuple[int, ...] = SIZES, repeats: int = 3) -> list[Cost]:
    """The best of `repeats`, over the common dtypes and ops with exact and random data. Up to 4,096 ranks."""
    costs = []
    for size in sizes:
        times = []
        for seed in range(repeats):
            began = time.process_time()
            make_all(size, seed)
            times.append(time.process_time() - began)
        tracemalloc.start()
        make_all(size, repeats)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        costs.append(Cost(size, 1e3 * min(times) / len(CALLS), peak / 2**20))
    return costs


def main() -> None:
    columns = "ranks", "ms a palette", f"MiB for all {len(CALLS)}"
    show("The oracle in one process, with simulated ranks", columns, *measure())
