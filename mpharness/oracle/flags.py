"""The designs of `flags` and `counter` data: values that protocols use as flags or sentinels."""

from functools import cache

import numpy as np

from mpharness.oracle.recipe import Indices, Words, noise
from mpharness.oracle.tiles import Bits
from mpharness.spec.data import COUNTER_VALUE

_WORD = 16
"""Bytes in the widest word that a protocol reads at once."""
_ORDINARY_EVERY = 256
_FLOAT_ONES = {1: 0x38, 2: 0x3F80, 4: 0x3F80 << 16, 8: 0x3FF << 52}
_QUIET_NANS = {1: 0x7E, 2: 0x7FC0, 4: 0x7FC0 << 16, 8: 0x7FF8 << 48}


@cache
def _flag_words(width: int) -> Words:
    """Return 8-byte words that each repeat one flag, of the element's own width or of 4 or 8 bytes.

    -0 and all ones are the commonest sentinels, so they come up most often.
    """
    words = []
    for size in (width, width, 4, 8):
        sign, ones = 1 << 8 * size - 1, (1 << 8 * size) - 1
        sentinels = [sign] * 4 + [ones] * 3 + [0] * 2
        nans = [sign - 1, ones - 1, _QUIET_NANS[size], sign | _QUIET_NANS[size]]
        negative_subnormals = [sign | 1, sign | 2]
        counters = [1, 2, 3, 4, 7, _FLOAT_ONES[size], sign >> 1]
        for flag in (*sentinels, *nans, *negative_subnormals, *counters):
            words.append(int.from_bytes(flag.to_bytes(size, "little") * (8 // size), "little"))
    return np.array(words, np.uint64)


def with_flags(ordinary: Bits, key: int, ranks: Indices, columns: Indices) -> Bits:
    """Return these ranks' inputs with a run of flags in every other 16-byte word.

    A run is one element, or an aligned 4, 8 or 16 bytes. In half of those words all ranks have the same run,
    so that partial results are flags too.
    """
    width = ordinary.itemsize
    words, offsets = np.divmod(columns.astype(np.uint64) * width, _WORD)
    owners = np.where(words % 4 == 0, 0, ranks.astype(np.uint64)[:, None] + 1)
    random = noise(key, (owners << 32) + words)
    lengths = np.maximum(np.array([1, 4, 8, 16], np.uint64)[random % 4], width)
    in_run = (words % 2 == 0) & (offsets // lengths == (random >> 8) % _WORD // lengths)
    table = _flag_words(width)
    flags = table[(random >> 16) % len(table)] >> offsets % 8 * 8
    return np.where(in_run, flags.astype(ordinary.dtype), ordinary)


def with_counters(ordinary: Bits, columns: Indices) -> Bits:
    """Return these inputs as `counter` data. 16 bytes hold its value once in 64 bits, and twice in 32.

    A few words stay as they are, since floats that are all subnormal could rightly give nothing but zeros.
    """
    word = np.array([COUNTER_VALUE, 0, COUNTER_VALUE, COUNTER_VALUE], np.uint32).view(ordinary.dtype)
    words, places = np.divmod(columns, len(word))
    return np.where(words % _ORDINARY_EVERY == 0, ordinary, word[places])
