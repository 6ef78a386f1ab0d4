"""Sets of elements, as a few ranges on the circle of `ordered` bit patterns."""

import numpy as np

from mpharness.oracle.tiles import Bits


def merged(low: Bits, slack: Bits, most: int) -> Bits:
    """Return at most `most` ranges that hold all of these, which lie down while the columns go across.

    The result has the lowest value and the slack, by column and then by range. If the union needs more
    ranges, its narrowest gaps are filled. The first range holds the first that was given, and is repeated
    where the union needs fewer.
    """
    top = np.iinfo(low.dtype).max
    origin = low[0][:, None]
    starts = np.ascontiguousarray(low.T) - origin
    ends = starts + slack.T
    # A range that passes the origin is cut there, and what lies beyond is added to the first.
    passes = ends < starts
    ends[:, 0] = np.maximum(ends[:, 0], (ends * passes).max(1))
    ends[passes] = top

    columns, rising = np.arange(len(starts))[:, None], starts.argsort(1)
    starts, ends = starts[columns, rising], np.maximum.accumulate(ends[columns, rising], 1)
    following = np.roll(starts, -1, 1)
    last_free = following - 1  # After the last range this wraps to `top`.
    follows_a_gap = following > ends
    follows_a_gap[:, -1] = True
    gaps = (last_free - ends) * follows_a_gap

    widest = (top - gaps).argsort(1, kind="stable")[:, :most]
    real = gaps[columns, widest] > 0
    count = real.sum(1, keepdims=True)
    cuts = np.sort(np.where(real, widest, len(low) - 1), 1)
    number = np.where(np.arange(most) < count, np.arange(most), 0)
    first = following[columns, cuts[columns, (number - 1) % np.maximum(count, 1)]]
    last = ends[columns, cuts[columns, number]]
    ranges: Bits = np.stack((first + origin, last - first), 2)
    return ranges


def count_ranges(ranges: Bits) -> Bits:
    """Return how many different ranges each column of a result of `merged` has."""
    counts: Bits = 1 + (ranges[:, 1:, 0] != ranges[:, :1, 0]).sum(1, ranges.dtype)
    return counts


def hull(ranges: Bits) -> tuple[Bits, Bits]:
    """Return the lowest value and the slack of the shortest range that holds all of each column's.

    The ranges are a result of `merged`, so they follow each other round the circle. All but the widest gap
    between them are filled.
    """
    low, slack = ranges.transpose(2, 1, 0)
    high, following = low + slack, np.roll(low, -1, 0)
    repeats_first = low == low[0]
    repeats_first[0] = False
    widest = np.where(repeats_first, 0, following - high).argmax(0), np.arange(len(ranges))
    return following[widest], high[widest] - following[widest]
