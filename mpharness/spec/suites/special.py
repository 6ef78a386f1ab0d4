"""Extreme values, and probes of what a library may leave unspecified."""

from collections.abc import Iterator
from itertools import islice

from mpharness.spec.cases import Case
from mpharness.spec.data import PROBES, SPECIAL
from mpharness.spec.dtypes import DTYPES
from mpharness.spec.suites.axes import Axes, Bytes, Count, Row

_REDUCING = ("allreduce", "reducescatter", "reduce")
_COUNTS = (7, 1031, Bytes(96 << 10, 1))
"""Shorter than a vector register, long enough for every pair of extremes, and past a change of algorithm."""
_BY_ORDER = ("nan", "zeros")
"""Their results may depend on the order of the ranks, and a group may use another algorithm and order."""
_REPEATED = (1000, 65537)


def cases(axes: Axes) -> Iterator[Case]:
    yield from _every_dtype_and_op(axes, SPECIAL, _COUNTS)
    if not axes.selection.data:
        yield from islice(_probes(axes), 1 if axes.size == 1 else None)  # One rank does no arithmetic.

    floats = [name for name in axes.dtypes if DTYPES[name].kind == "float"]
    for dtype in floats:
        narrow = axes.narrowed(dtypes=(dtype,)).with_first_op()
        yield from narrow.few("repeat", _REPEATED, _REDUCING[:2], times=3, data=("random",))


def _probes(axes: Axes) -> Iterator[Case]:
    for data in PROBES:
        yield from _every_dtype_and_op(axes, data, _COUNTS[:2])
        if data in _BY_ORDER and "groups" in axes.contract.features:
            for case in _every_dtype_and_op(axes, data, (251,)):
                yield case._replace(scenario="group", times=2)


def _every_dtype_and_op(axes: Axes, data: str, counts: tuple[Count, ...]) -> Iterator[Case]:
    """The first collective has each at every count. With `special` data, the others take turns at one."""
    selection, rows = axes.selection, axes.present(_REDUCING)
    if selection.exhaustive or selection.collectives or selection.placements or axes.counts:
        for turn, dtype in enumerate(axes.dtypes):
            yield from axes.narrowed(dtypes=(dtype,)).cover(rows, counts, data=(data,), turn=turn)
        return
    for number, op in enumerate(dict.fromkeys(row.op for row in rows)):
        first = [row for row in rows if row.op == op and row.collective == rows[0].collective]
        others = [row for row in rows if row.op == op and row not in first]
        for turn, dtype in enumerate(axes.dtypes, number):
            chosen: list[tuple[Row, Count]] = [
                (first[step % len(first)], count) for step, count in enumerate(counts, turn)
            ]
            chosen += [(others[turn % len(others)], counts[1])] if others and data == SPECIAL else []
            narrow = axes.narrowed(dtypes=(dtype,))
            for step, (row, count) in enumerate(chosen, turn):
                yield from narrow.cover([row], [count], data=(data,), turn=step)
