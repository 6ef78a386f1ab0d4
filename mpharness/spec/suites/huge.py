"""Counts and sizes that 32 bits cannot hold."""

from collections.abc import Iterator

from mpharness.spec.cases import PLAIN, Case
from mpharness.spec.dtypes import DTYPES
from mpharness.spec.suites.axes import Axes, Bytes


def cases(axes: Axes) -> Iterator[Case]:
    """Narrow elements take the count past 2^31 and 2^32. Wide ones take only the bytes that far."""
    collectives = len({row.collective for row in axes.present()})
    widths = sorted({DTYPES[name].width for name in axes.dtypes})
    narrow, wide = ([n for n in axes.dtypes if DTYPES[n].width == width] for width in (widths[0], widths[-1]))
    past_4_gib = [Bytes(4 << 30, 259)] * collectives
    found = [
        *axes.few(PLAIN, [Bytes(widths[0] << 31, 1)], dtypes=narrow),
        *axes.few(PLAIN, past_4_gib, dtypes=narrow),
        *axes.few(PLAIN, past_4_gib, dtypes=wide),
    ]
    yield from dict.fromkeys(found)
