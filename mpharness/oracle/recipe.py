"""What decides a palette's values, and the random numbers that they are made from."""

from functools import lru_cache
from itertools import count, islice
from math import gcd
from typing import NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from mpharness.oracle.formats import FORMATS, Format, Mask
from mpharness.oracle.tiles import MASK, ROW
from mpharness.spec.arithmetic import Arithmetic
from mpharness.spec.data import PROBES
from mpharness.spec.dtypes import DType
from mpharness.spec.errors import look_up
from mpharness.spec.ops import OPS, Op

Words = NDArray[np.uint64]
Indices = NDArray[np.int64]

COLUMNS = 4096
"""Different columns in a palette. Its row repeats them in a shuffled order, which costs next to nothing."""

_PROBE_COLUMNS = 1024
"""A probe asks one question, and its answers cost more to work out."""

# These are arrays, since NumPy converts a Python integer anew in each operation.
_GOLDEN, _LAST_SHIFT = np.array(0x9E3779B97F4A7C15, np.uint64), np.array(31, np.uint64)
_ROUNDS = [
    (np.array(shift, np.uint64), np.array(factor, np.uint64))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
]


def noise(key: int, counters: Words) -> Words:
    """Return 64 random bits for each counter. This is SplitMix64, which can start anywhere."""
    words: Words = counters * _GOLDEN
    words += key & MASK
    for shift, factor in _ROUNDS:
        words ^= words >> shift
        words *= factor
    words ^= words >> _LAST_SHIFT
    return words


def key_of(*words: object) -> int:
    return crc32(" ".join(map(str, words)).encode()) * 0xD1342543DE82EF95 & MASK


class Recipe(NamedTuple):
    """Everything that the inputs of all ranks in a reduction, and its right answers, depend on."""

    dtype: DType
    op: str
    data: str
    size: int
    seed: int
    arithmetic: Arithmetic = Arithmetic()
    inplace: bool = False
    """It is set only for the probes whose design depends on it."""

    @property
    def key(self) -> int:
        return key_of(self.dtype.storage, self.op, self.data, self.size, self.seed)

    @property
    def operator(self) -> Op:
        return look_up("op", self.op, OPS)

    @property
    def format(self) -> Format:
        return FORMATS[self.dtype.storage]

    @property
    def accumulator(self) -> Format:
        """The narrowest format to which a partial sum may be rounded."""
        promised = FORMATS[self.arithmetic.accumulate or self.dtype.storage]
        return promised if promised.width > self.dtype.width else self.format

    @property
    def saturates(self) -> bool:
        """Whether any value on the way, infinity too, may stop at the largest finite one."""
        return self.arithmetic.saturating_fp8 and self.dtype.width == 1

    @property
    def rounds_either_way(self) -> bool:
        """Whether each step may round to either neighbour, and not only to the nearest."""
        return self.arithmetic.either_neighbour and self.dtype.kind == "float" and self.operator.fold == "add"

    @property
    def columns(self) -> int:
        """How many differ: a power of two, and where the row has room, enough for each rank to lead one."""
        least = _PROBE_COLUMNS if self.data in PROBES else COLUMNS
        return min(max(least, 1 << (self.size - 1).bit_length()), ROW // self.dtype.width)


@lru_cache(maxsize=16)
def layout(width: int, columns: int) -> Indices:
    """Return the column that stands at each element of the row. All stand there equally often."""
    length = ROW // width
    places = np.arange(length)
    for factor in (0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35):
        places = (places + 1) * factor & length - 1
        places ^= places >> length.bit_length() // 2
    return places & columns - 1


@lru_cache(maxsize=16)
def _strides(size: int) -> Indices:
    """Return 64 steps that each visit every rank."""
    steps = (step * 2654435761 % size for step in count(1))
    return np.array(list(islice((step for step in steps if gcd(step, size) == 1), 64)))


class Draw:
    """Random numbers for some ranks (down) in some columns (across).

    Each column puts the ranks in an order of its own, and a design gives out values by a rank's place in that
    `order`. So values that belong together are made without looking at each other, and a row costs the same
    at any size.
    """

    def __init__(self, recipe: Recipe, ranks: Indices, columns: Indices) -> None:
        self._key = key = recipe.key
        self._columns = columns.astype(np.uint64)
        self._cells = (ranks.astype(np.uint64)[:, None] + 1 << 32) + self._columns
        strides = _strides(recipe.size).take(self.for_column(64))
        # The first place goes round the ranks, so that each has it as often as any other.
        turns = (ranks[:, None] + (columns + (key >> 40))) * strides
        self.order: Indices = turns - turns // recipe.size * recipe.size

    def _next(self, counters: Words) -> Words:
        self._key += 0x632BE59BD9B4E019
        return noise(self._key, counters)

    def column_words(self) -> Words:
        return self._next(self._columns)

    def cell_words(self) -> Words:
        return self._next(self._cells)

    def for_column(self, choices: int) -> Indices:
        return _choose(self.column_words(), choices)

    def for_cell(self, choices: int) -> Indices:
        return _choose(self.cell_words(), choices)

    def coins(self) -> Mask:
        return self.cell_words().view(np.int64) < 0

    def between(self, lowest: int, highest: int) -> Indices:
        """Return a number for each column. Where the two limits cross, `highest` holds."""
        return highest - self.for_column(max(highest - lowest, 0) + 1)


def _choose(words: Words, choices: int) -> Indices:
    return ((words >> 32) * choices >> 32).view(np.int64)
