"""Several calls in one group."""

from collections.abc import Iterator

from mpharness.spec.cases import Case
from mpharness.spec.suites.axes import Axes

_SHORT = ((3, (0, 1, 7, 1000, 4097, 65537)), (4, (2, 257, 16384)), (8, (33, 8191)), (17, (129,)))
"""Calls in a group, and their counts."""
_LONG = ((64, 1025), (129, 3), (300, 515))
_LONG_BYTES = 256 << 20
"""A long group is left out where named sizes would take it past this."""


def cases(axes: Axes) -> Iterator[Case]:
    rows = axes.rows(["allreduce"])
    for times, counts in _SHORT:
        yield from axes.cover(rows, counts, scenario="group", times=times, turn=times)
    for number, (times, count) in enumerate(_LONG if rows else ()):
        for case in axes.cover(
            [rows[3 * number % len(rows)]], [count], scenario="group", times=times, turn=times
        ):
            if times * case.largest_buffer(axes.size) <= _LONG_BYTES:
                yield case
