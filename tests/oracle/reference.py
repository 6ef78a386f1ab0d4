"""Naive libraries, correct and faulty, that share no code with the oracle."""

import math
import random
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import ml_dtypes
import numpy as np

from mpharness.oracle import rows
from mpharness.oracle.palette import ReducedPalette
from mpharness.oracle.recipe import Recipe
from mpharness.oracle.tiles import tile_start
from mpharness.spec.arithmetic import Arithmetic
from mpharness.spec.collectives import Segment
from mpharness.spec.dtypes import DTYPES
from mpharness.spec.evidence import TILE
from mpharness.spec.ops import OPS

NAMES = [name for name, dtype in DTYPES.items() if dtype.storage == name and dtype.common]
COMMON_OPS = [name for name, op in OPS.items() if op.common]
FLOATS = [name for name in NAMES if DTYPES[name].kind == "float"]
INTEGERS = [name for name in NAMES if name not in FLOATS]


def recipe_of(name, op, data="exact", size=2, seed=0, saturating=False, either=False, inplace=False):
    return Recipe(DTYPES[name], op, data, size, seed, Arithmetic(saturating, either), inplace)


def palette_of(*args, **kwargs):
    recipe = recipe_of(*args, **kwargs)
    return ReducedPalette(recipe, rows.answers(recipe, 0, recipe.columns))


def typed(name, bits):
    return bits.view(getattr(ml_dtypes, name, name))


def bits_of(array):
    return array.view(f"u{array.itemsize}")


def inside(name, bits, low, slack):
    """The comparison that a Pattern describes."""
    if name in FLOATS:
        sign = 1 << 8 * bits.itemsize - 1
        bits = np.where(bits & sign, bits ^ sign - 1, bits)
    return bits - low <= slack


def among(name, bits, ranges):
    """Whether each element lies in any of its column's ranges."""
    return inside(name, bits[:, None], ranges[:, :, 0], ranges[:, :, 1]).any(1)


@cache
def limits(name):
    """Precision, smallest normal, largest finite, and whether there is an infinity."""
    if name == "longdouble":
        return np.finfo(name).nmant + 1, Fraction(1, 2**16382), Fraction(2**16383), True
    info = ml_dtypes.finfo(getattr(ml_dtypes, name, name))
    return info.nmant + 1, Fraction(float(info.tiny)), Fraction(float(info.max)), "fn" not in name


def is_number(value):
    """Values are fractions, but for zeros, infinities and NaN, which are floats."""
    return isinstance(value, Fraction)


def exactly(value):
    return Fraction(value) if value and math.isfinite(value) else value


def stand_in(value):
    return (1.0 if value > 0 else -1.0) if is_number(value) else value


def add(a, b):
    if is_number(a) and is_number(b):
        return a + b or 0.0
    if is_number(a) or is_number(b):
        number, other = (a, b) if is_number(a) else (b, a)
        return number if other == 0 else other
    return a + b


def multiply(a, b):
    return a * b if is_number(a) and is_number(b) else stand_in(a) * stand_in(b)


@dataclass
class Library:
    """One column at a time, in fractions. It makes every choice that a correct library has at random."""

    name: str
    chance: random.Random
    saturating: bool = False
    flushing: float = 0
    """How often a subnormal is flushed."""
    either: bool = False

    def round(self, value, name=None):
        name = name or self.name
        precision, tiny, most, has_infinity = limits(name)
        if is_number(value):
            size = abs(value)
            exponent = size.numerator.bit_length() - size.denominator.bit_length()
            binade = Fraction(2) ** exponent
            step = max(binade if binade <= size else binade / 2, tiny) / (1 << precision - 1)
            way = self.chance.choice(self.ways) if self.either else round
            value = way(value / step) * step or 0.0 * stand_in(value)
        if name == self.name:
            value = self.load(value)
        if abs(value) > most:
            inward = self.either and name == self.name and is_number(value) and self.chance.random() < 0.5
            if inward or (self.saturating and name.startswith("float8")):
                return most if value > 0 else -most
            return stand_in(value) * math.inf if has_infinity else math.nan
        return value

    def load(self, value):
        subnormal = 0 < abs(value) < limits(self.name)[1]
        return 0.0 * stand_in(value) if subnormal and self.chance.random() < self.flushing else value

    def wide(self):
        names = ("bfloat16", "float16", "float32", "float64")
        wider = [name for name in names if DTYPES[name].width > DTYPES[self.name].width]
        return self.chance.choice([*wider, "longdouble"])

    def settle(self, value, narrow):
        """After one operation. `narrow` is how often it goes to the element type."""
        if self.chance.random() >= narrow:
            return self.round(value, self.wide())
        return self.round(self.round(value, self.wide()) if self.chance.random() < 0.5 else value)

    def tree(self, terms, combine, narrow):
        terms = list(terms)
        self.chance.shuffle(terms)
        shape = self.chance.choice(["chain", "rising", "falling", "any"])
        if shape in ("rising", "falling"):
            terms.sort(key=lambda term: term if term == term else 0, reverse=shape == "falling")
        while len(terms) > 1:
            at = self.chance.randrange(len(terms) - 1) if shape == "any" else len(terms) - 2
            terms[at : at + 2] = [combine(*terms[at : at + 2], narrow)]
        return terms[0]

    def total(self, terms, narrow):
        return self.tree(terms, lambda a, b, narrow: self.settle(add(a, b), narrow), narrow)

    def scaled(self, values, factors, narrow):
        """Products are rounded, or fused with the sum."""
        fused = self.chance.choice([0, 0.5, 1])
        products = map(multiply, values, factors)
        return self.total(
            [p if self.chance.random() < fused else self.settle(p, narrow) for p in products], narrow
        )

    def reciprocal(self, size):
        factor = self.round(Fraction(1, size), "float64")
        plain = Library(self.name, self.chance)
        for name in ("float32", "float16", self.name):
            if DTYPES[name].width >= DTYPES[self.name].width and self.chance.random() < 0.7:
                factor = (
                    factor if name == "float16" and self.name == "bfloat16" else plain.round(factor, name)
                )
        return factor

    def reduce(self, op, values, scalars=None):
        values, size = [self.load(exactly(value)) for value in values], len(values)
        narrow = self.chance.choice([1, 1, 0.5, 0])
        self.ways = self.chance.choice([[math.floor], [math.ceil], [math.trunc], [math.floor, math.ceil]])
        if op == "sum":
            result = self.total(values, narrow)
        elif op == "prod":
            result = self.tree(values, lambda a, b, narrow: self.settle(multiply(a, b), narrow), narrow)
        elif op in ("min", "max"):
            result = self.tree(values, lambda a, b, _: a if (a < b if op == "min" else a > b) else b, narrow)
        elif op == "premulsum":
            result = self.scaled(values, [exactly(scalar) for scalar in scalars], narrow)
        else:
            factor = self.chance.choice([Fraction(1, size), self.reciprocal(size), self.reciprocal(size)])
            if self.chance.random() < 0.5:
                result = self.scaled(values, [factor] * size, narrow)
            else:
                result = self.settle(multiply(self.total(values, narrow), factor), narrow)
        return float(self.round(result))

    def run(self, op, inputs, scalars=None):
        """The bits of the results, from the bits of the inputs."""
        with np.errstate(all="ignore"):
            weights = None if scalars is None else typed(self.name, scalars).astype(float).tolist()
            columns = typed(self.name, inputs).astype(float).T.tolist()
            results = np.array([self.reduce(op, column, weights) for column in columns])
            return bits_of(results.astype(typed(self.name, inputs).dtype))


def integer_result(name, op, column, scalars):
    """In Python's integers: the result, and whether some subset of the ranks overflows."""
    info = np.iinfo(name)
    if op in ("min", "max"):
        return (min if op == "min" else max)(column), False
    if op == "prod":
        largest = abs(math.prod(column))
        return math.prod(column), largest > info.max and sum(factor != 1 for factor in column) > 1
    terms = column if scalars is None else [a * b for a, b in zip(column, scalars, strict=True)]
    overflows = sum(t for t in terms if t > 0) > info.max or sum(t for t in terms if t < 0) < info.min
    total = (sum(terms) - info.min) % 2**info.bits + info.min
    return math.trunc(Fraction(total, len(column))) if op == "avg" else total, overflows


def overflowing_result(name, op, column, scalars, chance):
    """The result of a random tree, each of whose steps wraps or saturates."""
    info, saturating = np.iinfo(name), chance.choice([0.5, 1])
    if (info.bits > 16 or op == "prod") and sum(value != (op == "prod") for value in column) > 8:
        saturating = 1  # With so many, only narrow sums may mix the two.

    def fit(value):
        if chance.random() < saturating:
            return min(max(value, info.min), info.max)
        return (value - info.min) % 2**info.bits + info.min

    terms = list(column) if scalars is None else [fit(a * b) for a, b in zip(column, scalars, strict=True)]
    while len(terms) > 1:
        chance.shuffle(terms)
        a, b = terms.pop(), terms.pop()
        terms.append(fit(a * b if op == "prod" else a + b))
    return math.trunc(Fraction(terms[0], len(column))) if op == "avg" else terms[0]


def ring(name, op, inputs, scalars=None, size=None):
    """Whole rows at a time, in NumPy, rounding at each step as NCCL's rings do."""
    values, size = typed(name, inputs), size or len(inputs)
    with np.errstate(all="ignore"):
        if op == "premulsum":
            values = values * typed(name, scalars)[:, None]
        elif op == "avg" and name in FLOATS:
            values = values * np.array(1 / size).astype(values.dtype)
        combine = {"prod": np.multiply, "min": np.minimum, "max": np.maximum}.get(op, np.add)
        result = values[0].copy()
        for row in values[1:]:
            result = combine(result, row)
    if op == "avg" and name in INTEGERS:
        result = np.array([math.trunc(Fraction(total, size)) for total in result.tolist()], result.dtype)
    return bits_of(result)


def laid_out(pattern, key, length):
    """The row and slack for a stretch of `length` elements, a tile at a time."""

    def cut(row):
        starts = [tile_start(pattern, key, tile) for tile in range(-(-length * pattern.width // TILE))]
        return np.concatenate([row[start : start + TILE] for start in starts]).view(f"u{pattern.width}")[
            :length
        ]

    return cut(pattern.row), None if pattern.slack is None else cut(pattern.slack)


def filled(palette, size, key, length, block=0):
    """All ranks' inputs."""
    return np.array(
        [laid_out(palette.input(Segment(0, length, r, block)), key, length)[0] for r in range(size)]
    )


def wrong_in(pattern, key, bits):
    row, slack = laid_out(pattern, key, len(bits))
    if slack is None:
        return bits != row
    name = "float32" if pattern.floating else "int32"
    right = inside(name, bits, row, slack)
    if pattern.alternatives:
        each = TILE // pattern.width
        places = [
            tile_start(pattern, key, at // each) // pattern.width + at % each for at in range(len(bits))
        ]
        entries = pattern.alternatives.entries[places]
        right |= among(name, bits, pattern.alternatives.table[entries]) & (entries != 0)
    return ~right
