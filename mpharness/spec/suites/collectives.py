"""Single calls, at the counts where libraries go wrong."""

from collections.abc import Iterator

from mpharness.spec.cases import Case
from mpharness.spec.suites.axes import REGULAR, Axes, Bytes, Count

_PRIMES = (11, 13, 61, 251, 509, 1021, 2039, 4093, 10007, 32749)
_ROUND = (100, 1000, 1920, 10000)
_THRESHOLDS = (2, 8, 12, 32, 64, 80, 128, 256)
"""KiB at which NCCL, MPICH or Open MPI changes its protocol or algorithm."""
_LARGE = tuple(
    Bytes(kib << 10, more)
    for kib, more in ((512, 1), (1024, -1), (3072, 1), (4096, 0), (9216, 7), (32768, 1))
)


def small_counts(size: int) -> list[Count]:
    counts = {*range(10), size - 1, size, size + 1, *_PRIMES, *_ROUND}
    counts.update(2**power + step for power in range(4, 16) for step in (-1, 0, 1))
    counts.update(3 * 2**power + step for power in range(3, 14) for step in (-1, 1))
    counts.update(5 * 2**power + step for power in (6, 9, 12) for step in (-1, 1))
    return [*sorted(counts), *(Bytes(kib << 10, step) for kib in _THRESHOLDS for step in (-1, 1))]


def cases(axes: Axes) -> Iterator[Case]:
    if axes.counts:  # Ragged collectives have a suite of their own, but a sweep may name them.
        yield from axes.cover(axes.rows(axes.selection.collectives or REGULAR), ())
    elif axes.selection.exhaustive:
        yield from axes.cover(axes.rows(), [*small_counts(axes.size), *_LARGE])
    else:
        yield from axes.cover(axes.rows(), small_counts(axes.size))
        for number, name in enumerate(REGULAR):
            if name in axes.contract.collectives and (rows := axes.rows([name])):
                for step, count in enumerate(_LARGE):
                    row = rows[(5 * step + number) % len(rows)]  # Another op and placement each time.
                    yield from axes.cover([row], [count], turn=7 * number + step)
