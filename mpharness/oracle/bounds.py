"""The right answers of a reduction, column by column, from the bits of all ranks' inputs.

Nothing here knows how the inputs were designed, so a mistake in a design cannot fail a correct library.
"""

from typing import NamedTuple

import numpy as np

from mpharness.oracle.formats import Mask, as_signed, integer_range, to_values
from mpharness.oracle.recipe import Recipe, Words
from mpharness.oracle.rounding import product_span, sum_span
from mpharness.oracle.tiles import Bits, ordered


class Bounds(NamedTuple):
    """`low` and `slack` mean what a Pattern's `row` and `slack` mean."""

    low: Bits
    slack: Bits
    doubtful: Mask
    """The result depends on something that libraries leave unspecified."""


def bounds(recipe: Recipe, inputs: Bits, scalars: Bits | None = None, *, lenient: bool = True) -> Bounds:
    """`inputs` has the ranks down and the columns across.

    If `lenient`, the bounds hold for every correct library. If not, doubtful columns get what one would hope
    for: integers wrap, floats do not overflow on the way, subnormals are kept, and min and max drop NaN and
    put -0 below +0.
    """
    with np.errstate(all="ignore"):
        if recipe.dtype.kind != "float":
            low, wild = _integers(recipe, inputs, scalars)
            found = Bounds(low, np.zeros_like(low), wild)
        elif recipe.op in ("min", "max"):
            found, wild = _float_extreme(recipe, inputs, lenient)
        else:
            found, wild = _float_arithmetic(recipe, inputs, scalars, lenient)
    if lenient:
        found.slack[wild] = np.iinfo(inputs.dtype).max
    return found


def _exceeds(op: np.ufunc, sizes: Words, limit: int) -> Mask:
    """Whether the true sum or product is past the limit. A float's estimate tells if 64 bits wrapped."""
    wrapped = op.reduce(sizes, 0)
    past: Mask = (wrapped > limit) | (op.reduce(sizes.astype(np.float64), 0) - wrapped > 2.0**62)
    return past


def _integers(recipe: Recipe, inputs: Bits, scalars: Bits | None) -> tuple[Bits, Mask]:
    """The result in arithmetic that wraps, and whether any order of evaluation overflows."""
    name, op = recipe.dtype.name, recipe.op
    values = to_values(name, inputs)
    if op in ("min", "max"):
        extreme = values.min(0) if op == "min" else values.max(0)
        return extreme.view(inputs.dtype), np.zeros(len(extreme), bool)

    least, most = integer_range(recipe.dtype)
    negative, sizes = values < 0, _magnitudes(name, inputs)
    if op == "prod":
        wild = _exceeds(np.multiply, np.maximum(sizes, 1), most) & ((values != 1).sum(0) > 1)
        return inputs.prod(0, inputs.dtype), wild

    wild = np.zeros(inputs.shape[1], bool)
    if scalars is not None:
        weights = _magnitudes(name, scalars)[:, None]
        wild = (sizes > np.iinfo(np.uint64).max // np.maximum(weights, 1)).any(0)
        negative ^= to_values(name, scalars)[:, None] < 0
        inputs, sizes = inputs * scalars[:, None], sizes * weights
    wild |= _exceeds(np.add, sizes * ~negative, most)
    if least:
        wild |= _exceeds(np.add, sizes * negative, -least)
    total = inputs.sum(0, inputs.dtype)
    if op == "avg":
        # Toward zero, and in 64 bits: the number of ranks need not fit the type.
        quotient = (_magnitudes(name, total) // len(inputs)).astype(inputs.dtype)
        total = np.where(to_values(name, total) < 0, -quotient, quotient)
    return total, wild


def _magnitudes(dtype_name: str, bits: Bits) -> Words:
    sizes: Words = np.abs(to_values(dtype_name, bits)).view(bits.dtype).astype(np.uint64)
    return sizes


def _between(recipe: Recipe, low: Bits, high: Bits, nan: Mask, doubtful: Mask) -> Bounds:
    """From the `ordered` ends. Where infinity may stop at the largest finite value, that is right too."""
    form = recipe.format
    if recipe.saturates and form.has_infinity:
        low = np.minimum(as_signed(low), form.max_code).view(low.dtype)
        high = np.maximum(as_signed(high), ~form.max_code).view(low.dtype)
    slack = high - low
    low[nan], slack[nan] = form.nans()
    return Bounds(low, slack, doubtful)


def _float_arithmetic(
    recipe: Recipe, inputs: Bits, scalars: Bits | None, lenient: bool
) -> tuple[Bounds, Mask]:
    form = recipe.format
    if recipe.op == "prod":
        span = product_span(recipe, form.decode(inputs), lenient)
    else:
        span = sum_span(
            recipe, form.decode(inputs), None if scalars is None else form.decode(scalars), lenient
        )
    low = ordered(form.encode(span.low.astype(np.float64)))
    high = low if span.high is span.low else ordered(form.encode(span.high.astype(np.float64)))
    return _between(recipe, low, high, np.isnan(span.low), span.wild | span.frail), span.wild


def _float_extreme(recipe: Recipe, inputs: Bits, lenient: bool) -> tuple[Bounds, Mask]:
    """A comparison with NaN is false, so after one any input may win. Zeros and subnormals may all tie."""
    form, least = recipe.format, recipe.op == "min"
    codes = inputs & form.sign - 1
    nans = codes > form.top_code if form.signed_zeros else inputs == form.nan_bits
    places = np.where(nans, form.sign - 1 if least else -form.sign, as_signed(ordered(inputs)))
    low = high = places.min(0) if least else places.max(0)
    doubtful = wild = np.logical_or.reduce(nans) & (len(inputs) > 1)
    if (small := (low < form.tiny_code) & (low > ~form.tiny_code)).any():
        flushed = small & ((codes < form.tiny_code) & (codes != 0)).any(0)
        tied = small & (places == 0).any(0) & (places == -1).any(0)
        doubtful = wild | flushed | tied
        if lenient:
            high = np.where(flushed, form.tiny_code - 1, np.where(tied, 0, high))
            low = np.where(flushed | tied, ~high, low)
    return _between(
        recipe, low.view(inputs.dtype), high.view(inputs.dtype), np.logical_and.reduce(nans), doubtful
    ), wild
