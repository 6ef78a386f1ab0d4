"""The lowest and highest float sum, average or product that a correct library may give.

A correct library combines the ranks in any tree, and rounds each step to nearest: to the element type, or
to a wider one with at least 2p + 2 bits for the element's p (half for fp8, float32, float64). Two facts
carry every bound here:

1. Rounding never reverses an order. So if the value before the last rounding lies in [a, b], the result
   lies in [round(a), round(b)], and of k operands only k - 2 roundings add to the error.
2. Rounding the sum or product of two elements first to such a wider type changes nothing. So two operands
   have one right answer, and a step in the wider type errs by less than a hundredth of a narrow step.

Arrays have the ranks down and the columns across. Callers silence NumPy's warnings.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from mpharness.oracle.formats import FORMATS, Floats, Format, Mask
from mpharness.oracle.recipe import Recipe


@dataclass(slots=True)
class Span:
    """For each column, the ends of the result before its last rounding. Both are NaN where NaN is due."""

    low: Floats
    high: Floats
    wild: Mask
    """Some order of evaluation may overflow, and then anything may come out."""
    frail: Mask
    """A subnormal may occur on the way. If `lenient`, the ends allow for a library that flushes it."""


def _working(form: Format) -> tuple[type[np.floating[Any]], float]:
    """The type that we compute in, and a factor on the library's errors that covers our own."""
    work = np.longdouble if form.width == 8 else np.float64
    return work, 1 + 2 * float(np.finfo(work).eps) / form.unit


def _on_grid(sizes: Floats, step: Floats | float) -> Mask:
    on_grid: Mask = (np.rint(sizes / step) * step == sizes).all(0)
    return on_grid


def _odd_parts(values: Floats) -> Floats:
    """The odd integer that each is a power of two times. Too large for float64's own subnormals."""
    digits = values.view(np.int64) & (1 << 52) - 1 | 1 << 52
    return digits / (digits & -digits)


def _subnormal(form: Format, values: Floats) -> Mask:
    subnormal: Mask = (np.abs(values) < form.tiny) & (values != 0)
    return subnormal


def _add(form: Format, low: Floats, high: Floats, lenient: bool) -> Span:
    """The sum of terms that each lie between `low` and `high`. Where the two are equal, it is an element.

    No partial sum is larger than `reach`: all the terms of one sign, grown by one rounding for each step.
    Each rounding errs by at most half the spacing there. If every term is a multiple of that spacing, so is
    every partial sum, and nothing rounds at all.
    """
    above, below = np.maximum(high, 0).sum(0), -np.minimum(low, 0).sum(0)
    reach = np.maximum(above, below)
    sizes = np.abs(low) if low is high else np.maximum(-low, high)
    terms = (sizes != 0).sum(0)
    loose = (low != high).any(0)
    steps = np.maximum(terms - 2.0, 0)
    if steps.any():
        steps *= loose | ~_on_grid(sizes, form.spacing(reach))
    # Fact 2 does not hold for a term that is no element, as in a fused multiply-add.
    steps += loose * (terms - 1) / 32
    lowest = highest = low.sum(0) + 0.0
    if (rounds := steps > 0).any() or low is not high:
        work, margin = _working(form)
        reach *= np.exp(steps * (form.unit + 2.0**-50))
        error = steps * (margin / 2) * form.spacing(reach)
        lowest = np.where(rounds, low.sum(0, work) - error, lowest)
        highest = np.where(rounds, high.sum(0, work) + error, high.sum(0) + 0.0)

    # Terms of both signs can cancel to a subnormal, unless all are multiples of the smallest normal value.
    frail = (above > 0) & (below > 0) & ((sizes < form.tiny * form.tiny_code) & (sizes != 0)).any(0)
    if frail.any():
        frail &= loose | ~_on_grid(np.minimum(sizes, form.tiny * form.tiny_code), form.tiny)
        flushed = frail * (terms * form.tiny * lenient)
        lowest, highest = lowest - flushed, highest + flushed

    # An exact zero is +0. If every term is -0, it is -0, or +0 in a library that starts from a zero.
    if (zero := lowest == 0).any():
        lowest = np.where(zero & (rounds | loose | frail | np.signbit(low).all(0)), -0.0, lowest)
    return Span(lowest, highest, ~(form.round(reach) <= form.max), frail)


def _add_scaled(form: Format, values: Floats, low: Floats, high: Floats, lenient: bool) -> Span:
    """As `_add`, for terms made from `values`. One that is subnormal, or whose value is, may be flushed."""
    frail = _subnormal(form, values)
    if low is not values:
        frail |= (np.minimum(np.abs(low), np.abs(high)) < form.tiny) & (values != 0)
    if lenient and frail.any():
        low = np.where(frail, np.minimum(low, -form.tiny * np.signbit(low)), low)
        high = np.where(frail, np.maximum(high, form.tiny * ~np.signbit(high)), high)
    span = _add(form, low, high, lenient)
    span.frail |= frail.any(0)
    return span


def _or_rounded(form: Format, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """A value on the way may be kept as it is, or rounded to an element."""
    return np.minimum(low, form.round(low)), np.maximum(high, form.round(high))


def _premultiplied(form: Format, values: Floats, scalars: Floats, lenient: bool) -> Span:
    """float64 holds the product of two narrower elements exactly, and its own to within one neighbour."""
    products = values * scalars[:, None]
    if form.width < 8:
        low, high = _or_rounded(form, products, products)
    else:
        inexact = _odd_parts(values) * _odd_parts(scalars)[:, None] >= 2.0**53
        error = form.spacing(products) * (inexact & (len(values) > 1))
        low, high = products - error, products + error
    return _add_scaled(form, values, low, high, lenient)


@lru_cache(maxsize=64)
def reciprocals(form: Format, size: int) -> tuple[float, float]:
    """The least and the most that a library may multiply by, to divide by `size`.

    1/n may pass through float32 or half on its way to the element type, or stop at either, and n itself may
    be rounded. Unless n is a power of two, the ends also cover rounding the product to the next wider type.
    """
    factors = np.array([1 / size, 1 / form.round(np.array([float(size)]))[0]])
    wider = [FORMATS[name] for name in ("float32", "float16") if FORMATS[name].width > form.width]
    for stage in (*wider, form):
        factors = np.concatenate((factors, stage.round(factors)))
    margin = 4 * (wider[-1].unit if wider else 2.0**-53) if size & size - 1 else 0
    return float(factors.min()) * (1 - margin), float(factors.max()) * (1 + margin)


def _average(form: Format, values: Floats, lenient: bool) -> Span:
    """Whatever lies between scaling each input first, as NCCL's rings do, and scaling or dividing the sum."""
    least, most = reciprocals(form, len(values))

    def scaled(low: Floats, high: Floats) -> tuple[Floats, Floats]:
        return np.minimum(low * least, low * most), np.maximum(high * least, high * most)

    first = _add_scaled(form, values, *_or_rounded(form, *scaled(values, values)), lenient)
    total = _add_scaled(form, values, values, values, lenient)
    low, high = scaled(*_or_rounded(form, total.low.astype(np.float64), total.high.astype(np.float64)))
    frail = _subnormal(form, low) | _subnormal(form, high)
    if lenient and frail.any():
        low = np.where(frail, np.minimum(low, -form.tiny), low)
        high = np.where(frail, np.maximum(high, form.tiny), high)
    return Span(
        np.where((first.low < low) | (first.low == low) & np.signbit(first.low), first.low, low),
        np.where(first.high >= high, first.high, high),
        first.wild | total.wild,
        first.frail | total.frail | frail,
    )


def sum_span(recipe: Recipe, values: Floats, scalars: Floats | None, lenient: bool) -> Span:
    """Of sum, avg and premulsum."""
    form, finite = recipe.format, np.isfinite(values)
    plain = values if finite.all() else np.where(finite, values, 0)
    if scalars is not None:
        span = _premultiplied(form, plain, scalars, lenient)
    elif recipe.op == "avg":
        span = _average(form, plain, lenient)
    else:
        span = _add_scaled(form, plain, plain, plain, lenient)
    if plain is not values:
        # Infinities and NaN swallow every finite term. An infinity that saturates, or meets a zero, may not.
        rest = (np.where(finite, 0, values) * (1 if scalars is None else scalars[:, None])).sum(0)
        span.low, span.high = np.where(rest == 0, span.low, rest), np.where(rest == 0, span.high, rest)
        if recipe.saturates or (recipe.op == "avg" and not reciprocals(form, len(values))[0]):
            span.wild |= np.isinf(values).any(0)
    return span


def product_span(recipe: Recipe, values: Floats, lenient: bool) -> Span:
    """Each rounding changes a product by a factor within 1 +- `unit`.

    Powers of two round nothing, and nothing rounds at all if the factors' odd parts multiply to an integer
    that the type holds. Every partial product lies between that of the factors below 1 and that of the rest.
    """
    form, sizes = recipe.format, np.abs(values)
    plain = np.isfinite(sizes) & (sizes != 0)
    factors = np.where(plain, sizes, 1)
    odd = _odd_parts(factors)
    steps = np.maximum((odd > 1).sum(0) - 2, 0) * (odd.prod(0) >= 1 / form.unit)
    large, small = np.maximum(factors, 1).prod(0), np.minimum(factors, 1).prod(0)
    low = high = large * small
    if steps.any():
        work, margin = _working(form)
        drift = steps * (form.unit * margin)
        product = factors.prod(0, work)
        low = np.where(steps > 0, product - product * np.minimum(drift, 1), low)
        high = np.where(steps > 0, product + product * np.expm1(drift), high)
        drift += steps * 2.0**-50
        large, small = large * np.exp(drift), small * np.maximum(1 - drift, 0)
    wild, frail = ~(form.round(large) <= form.max), small < form.tiny
    if lenient and frail.any():
        # Among the subnormals a rounding may lose everything, but it at most doubles its operand.
        most = np.maximum(np.minimum(factors, 1).prod(0), 2.0**-1022) * np.exp2(len(values))
        low, high = np.where(frail, -0.0, low), np.where(frail, large * np.minimum(most, 1), high)
    if not plain.all():
        rest = np.where(plain, 1, sizes).prod(0)
        low, high = np.where((rest == 1) | frail & (rest == 0), low, rest), np.where(rest == 1, high, rest)
        wild |= (frail | recipe.saturates) & np.isinf(sizes).any(0)
        low = np.where((rest == 0) & (low > 0), 0, low)
    negative = np.logical_xor.reduce(np.signbit(values), 0)
    return Span(np.where(negative, -high, low), np.where(negative, -low, high), wild, frail)
