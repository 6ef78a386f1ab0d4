"""Every answer that a correct library may give where no standard prescribes one.

Integers may wrap or saturate at each step. Floats may overflow on the way, and flush subnormals at each step.
Min and max may do with NaN and zeros whatever a comparison does. Each function here returns candidates:
ranges whose union holds every such answer. Arrays have ranks or candidates down, and columns across.
"""

from itertools import product
from math import inf, nan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpharness.oracle.bounds import (
    Bounds,
    divided,
    fold_of,
    range_of_bits,
    range_of_values,
    scales_to_zero,
)
from mpharness.oracle.formats import Floats, Mask, in_any_row, integer_range, to_values
from mpharness.oracle.ranges import merged
from mpharness.oracle.recipe import Recipe
from mpharness.oracle.rounding import Interval, is_subnormal, product_interval, reciprocals, sum_interval
from mpharness.oracle.tiles import UNSIGNED, Bits, ordered

Integers = NDArray[np.integer[Any]]
Candidate = tuple[Floats | float, Floats | float, Mask]
"""The lowest and the highest value of a range of floats, and the columns in which it is possible."""

_EVERY_ORDER = 4
"""Every order of evaluation is followed in a column with up to so many inputs that are not the identity."""
_EVERY_SUBSET = 8
"""With more such inputs than this, their subsets are too many to list, and ranges stand for them."""
_WIDEST_MIXING = 2
"""Vector units saturate only sums of up to so many bytes, so only there may a library do both by accident."""
_SUBSET_RANGES = 32
_AT_A_TIME = 512
"""Columns whose candidates are held at once. One may have a few thousand."""


def right_answers(recipe: Recipe, inputs: Bits, scalars: Bits | None, usual: Bounds, most: int) -> Bits:
    """Return `most` ranges for each column that hold all its right answers, in the form that `merged` has.

    The first range holds the usual answer.
    """
    ranges = np.empty((inputs.shape[1], most, 2), inputs.dtype)
    ranges[:, :, 0], ranges[:, :, 1] = usual.low[:, None], usual.slack[:, None]
    unspecified = np.flatnonzero(usual.unspecified)
    for start in range(0, len(unspecified), _AT_A_TIME):
        columns = unspecified[start : start + _AT_A_TIME]
        with np.errstate(all="ignore"):
            low, slack, possible = _candidates(recipe, inputs[:, columns], scalars)
        usual_low, usual_slack = usual.low[columns], usual.slack[columns]
        low = np.vstack((usual_low, np.where(possible, low, usual_low)))
        slack = np.vstack((usual_slack, np.where(possible, slack, usual_slack)))
        ranges[columns] = merged(low, slack, most)
    return ranges


def _candidates(recipe: Recipe, inputs: Bits, scalars: Bits | None) -> tuple[Bits, Bits, Mask]:
    """Return each candidate's lowest value and slack, and whether it is possible, for each column."""
    if recipe.dtype.kind != "float":
        return _integer_candidates(recipe, inputs, scalars)
    values = recipe.format.decode(inputs)
    if recipe.operator.selects:
        return _extreme_candidates(recipe, inputs, values)
    if fold_of(recipe) is np.multiply:
        return _encoded(recipe, _product_candidates(recipe, values))
    weights = None if scalars is None else recipe.format.decode(scalars)
    return _encoded(recipe, _sum_candidates(recipe, values, weights))


def _encoded(recipe: Recipe, candidates: list[Candidate]) -> tuple[Bits, Bits, Mask]:
    candidates = [candidate for candidate in candidates if candidate[2].any()] or candidates[:1]
    lows, highs, possible = zip(*(np.broadcast_arrays(*candidate) for candidate in candidates), strict=True)
    return *range_of_values(recipe, np.array(lows), np.array(highs)), np.array(possible)


def _contributors_first(contributes: Mask, rows: int, array: NDArray[Any]) -> NDArray[Any]:
    """Return the first `rows` rows, after moving the inputs that contribute to the top of each column."""
    return np.take_along_axis(array, np.argsort(~contributes, 0, kind="stable")[:rows], 0)


def _integer_candidates(recipe: Recipe, inputs: Bits, scalars: Bits | None) -> tuple[Bits, Bits, Mask]:
    name = recipe.dtype.name
    values = to_values(name, inputs)
    weights = np.ones(len(values), values.dtype) if scalars is None else to_values(name, scalars)
    contributes = values != recipe.operator.identity
    counts = contributes.sum(0)
    wrapped = values * weights[:, None]
    estimates = values * weights[:, None].astype(np.float64)

    parts = []
    few, many = counts <= _EVERY_ORDER, counts > _EVERY_SUBSET
    for chosen, follow in ((few, _in_every_order), (~few & ~many, _around_every_subset)):
        if chosen.any():
            rows = int(counts[chosen].max())
            terms = (
                _contributors_first(contributes, rows, array)[:, chosen] for array in (wrapped, estimates)
            )
            parts.append((chosen, follow(recipe, *terms).view(inputs.dtype)))

    low = np.zeros((1 + max((len(results) for _, results in parts), default=0), len(counts)), inputs.dtype)
    slack, possible = np.zeros_like(low), np.zeros(low.shape, bool)
    for chosen, results in parts:
        low[1 : 1 + len(results), chosen], possible[1 : 1 + len(results), chosen] = results, True
    if recipe.operator.averages:
        low = divided(recipe, low, len(values))
        # A wider accumulator gives the true average.
        total = values.sum(0, object)
        true_average = np.where(total < 0, -(-total // len(values)), total // len(values))
        low[0], possible[0] = true_average.astype(values.dtype).view(inputs.dtype), True
    if many.any():
        ranges = _after_many_steps(recipe, values[:, many], weights)
        more = [np.zeros((len(each), len(counts)), each.dtype) for each in ranges]
        for whole, part in zip(more, ranges, strict=True):
            whole[:, many] = part
        return np.vstack((low, more[0])), np.vstack((slack, more[1])), np.vstack((possible, more[2]))
    return low, slack, possible


def _after_many_steps(recipe: Recipe, values: Integers, weights: Integers) -> tuple[Bits, Bits, Mask]:
    """Return candidates for the results of many inputs, of whose steps at least one has saturated."""
    narrow = recipe.dtype.width <= _WIDEST_MIXING and fold_of(recipe) is np.add
    exact = np.int64 if narrow else object
    terms = values.astype(exact) * weights.astype(exact)[:, None]
    lows, highs, possible = (_sometimes_saturating if narrow else _always_saturating)(recipe, terms)
    if recipe.operator.averages:
        lows, highs = (
            np.where(ends < 0, -(-ends // len(values)), ends // len(values)) for ends in (lows, highs)
        )
    low, high = (ends.astype(values.dtype).view(UNSIGNED[recipe.dtype.width]) for ends in (lows, highs))
    return low, high - low, possible


def _sometimes_saturating(recipe: Recipe, terms: Integers) -> tuple[Integers, Integers, Mask]:
    """Return the ends of ranges for the sums whose steps may wrap or saturate, and if each is possible.

    As in `_around_every_subset`, a result is the wrapped sum of some limits and of the terms that went into
    none. Below each limit some step overflowed first, which used up that much of the terms of one sign.
    Wrapped, k limits are k times `most + 1`, less the number of upper ones, so only k's parity matters much.
    """
    least, most = integer_range(recipe.dtype)
    up, down, span = most + 1, 1 - least, most + 1 - least
    positive, negative = np.maximum(terms, 0).sum(0), -np.minimum(terms, 0).sum(0)
    upper, lower = positive // up, negative // down
    limits = np.minimum(upper + lower, (terms != 0).sum(0) // (1 if recipe.operator.takes_scalar else 2))
    starts, ends = _subset_sums(terms)

    lows, highs, possible = [], [], []
    for count in (1, 2):
        first = np.maximum(starts, -negative + np.maximum(count - upper, 0) * down)
        last = np.minimum(ends, positive - np.maximum(count - lower, 0) * up)
        reached = (first <= last) & (count <= limits)
        low = (first + count * up - limits - least) % span + least
        high = low + np.clip(last - first + limits, 0, span - 1)
        # A range that passes the type's end is cut there, so that an average can divide its ends.
        lows += [low, np.full_like(low, least)]
        highs += [np.minimum(high, most), np.maximum(high - span, least)]
        possible += [reached, reached & (high > most)]
    return np.vstack(lows), np.vstack(highs), np.vstack(possible)


def _subset_sums(terms: Integers) -> tuple[Integers, Integers]:
    """Return the ends of a few ranges that hold the true sum of every subset of each column's terms."""
    # The smallest terms come first, so that gaps are filled while they are still narrow.
    terms = np.take_along_axis(terms, np.abs(terms).argsort(0), 0)
    low, slack = np.zeros((2, 1, terms.shape[1]), np.uint64)
    for term in terms[terms.any(1)].view(np.uint64):
        most = min(2 * len(low), _SUBSET_RANGES)
        low, slack = merged(np.vstack((low, low + term)), np.vstack((slack, slack)), most).T
    return low.view(np.int64), (low + slack).view(np.int64)


def _always_saturating(recipe: Recipe, exact: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any], Mask]:
    """Return the ends of two ranges for the results of a fold that never wraps, and if each is possible.

    From a limit, only the terms of the other sign lead a sum back. A product can only change its sign.
    """
    least, most = integer_range(recipe.dtype)
    if fold_of(recipe) is np.multiply:
        from_most, from_least = np.zeros(exact.shape[1], object), np.full(exact.shape[1], 1, object)
        negative, nonzero = (exact < 0).sum(0) % 2 == 1, (exact != 0).all(0)
        reached = [nonzero & ~negative, nonzero & negative]
    else:
        from_most, from_least = -np.minimum(exact, 0).sum(0), np.maximum(exact, 0).sum(0)
        reached = [from_least > most, from_most > -least]
    lows = [np.maximum(most - from_most, least), np.full_like(from_least, least)]
    highs = [np.full_like(from_most, most), np.minimum(least + from_least, most)]
    return np.array(lows), np.array(highs), np.array(reached, bool)


def _saturated(recipe: Recipe, wrapped: Integers, estimates: Floats) -> Integers:
    """Return results that stop at the type's limits, from the same results wrapped and as floats."""
    least, most = np.array(integer_range(recipe.dtype), wrapped.dtype)
    overflowed = np.abs(estimates - wrapped) > most / 2
    return np.where(overflowed, np.where(estimates < 0, least, most), wrapped)


def _in_every_order(recipe: Recipe, terms: Integers, estimates: Floats) -> Integers:
    """Return the result of every tree over the terms, with every choice of wrapping or saturating a step.

    A subset of the terms may also be combined in a wider type, and saturated then.
    """
    fold = fold_of(recipe)
    results: dict[int, Integers] = {}
    for subset in range(1, 1 << len(terms)):
        members = [rank for rank in range(len(terms)) if subset >> rank & 1]
        wrapped = fold.reduce(terms[members], 0, terms.dtype)
        found = [wrapped[None]]
        if len(members) > 1 or recipe.operator.takes_scalar:
            found.append(_saturated(recipe, wrapped, fold.reduce(estimates[members], 0))[None])
        for left in range(1, subset):
            right = subset ^ left
            if left & subset == left and left < right and (len(members) > 2 or recipe.operator.takes_scalar):
                first, second = results[left][:, None], results[right][None]
                pairs = fold(first, second)
                saturated = _saturated(recipe, pairs, fold(first.astype(np.float64), second))
                found += [pairs.reshape(-1, len(wrapped)), saturated.reshape(-1, len(wrapped))]
        results[subset] = np.concatenate(found)
    return results[(1 << len(terms)) - 1]


def _around_every_subset(recipe: Recipe, terms: Integers, estimates: Floats) -> Integers:
    """Return more results than `_in_every_order` would, and in far less time.

    Above the last steps that saturate, all steps wrap. So a result is the wrapped fold of some limits and of
    the terms that went into none of them. A limit takes two terms, or one if that has a scalar.
    """
    fold, (least, most) = fold_of(recipe), integer_range(recipe.dtype)
    subsets = np.full((1, terms.shape[1]), recipe.operator.identity, terms.dtype)
    left_out = np.array([len(terms)])
    for term in terms:
        subsets = np.concatenate((subsets, fold(subsets, term)))
        left_out = np.concatenate((left_out, left_out - 1))
    each = 1 if recipe.operator.takes_scalar else 2
    results = []
    for count in range(1, len(terms) // each + 1):
        for lower in range(count + 1 if least else 1):
            limits = np.array([least] * lower + [most] * (count - lower), terms.dtype)
            results.append(fold(subsets[left_out >= each * count], fold.reduce(limits, 0, terms.dtype)))
    return np.concatenate(results)


def _extreme_candidates(recipe: Recipe, inputs: Bits, values: Floats) -> tuple[Bits, Bits, Mask]:
    """Return the inputs that may win a min or a max, and the zeros that a flushed subnormal may become.

    A comparison with NaN is false, so after one any input may win. Zeros and subnormals may all tie.
    """
    form, nans = recipe.format, np.isnan(values)
    may_win = nans.any(0) | (np.abs(values) < form.tiny)
    low, slack = range_of_bits(recipe, ordered(inputs), ordered(inputs), nans)
    zeros = _encoded(recipe, [(-0.0, 0.0, in_any_row(is_subnormal(form, values)))])
    return np.vstack((low, zeros[0])), np.vstack((slack, zeros[1])), np.vstack((may_win, zeros[2]))


def _overflows(recipe: Recipe, found: Interval, decided: Mask) -> list[Candidate]:
    """Return what an overflow leaves: infinity, the largest finite value, or NaN where there is no infinity.

    In the `decided` columns an infinite or zero input rules out the first two.
    """
    most, up, down = recipe.format.max, found.overflows_up, found.overflows_down
    return [
        (most, inf, up & ~decided),
        (-inf, -most, down & ~decided),
        (nan, nan, (up | down) & (not recipe.format.has_infinity)),
    ]


def _sum_candidates(recipe: Recipe, values: Floats, scalars: Floats | None) -> list[Candidate]:
    found = sum_interval(recipe, values, scalars, flushing=True)
    terms = values.astype(np.longdouble) * (1 if scalars is None else scalars[:, None])
    infinite = in_any_row(np.isinf(values))
    up = found.overflows_up | (terms == inf).any(0)
    down = found.overflows_down | (terms == -inf).any(0)
    candidates = _overflows(recipe, found, infinite)
    candidates.append((nan, nan, up & down))
    if scales_to_zero(recipe, len(values)):
        candidates.append((nan, nan, infinite))

    if recipe.saturates or recipe.rounds_either_way:
        low, high = _after_saturating(recipe, terms)
        stops = (up | down) & (~infinite | recipe.saturates)
        low, high = (
            np.fmin(found.low, np.where(up, low, inf)),
            np.fmax(found.high, np.where(down, high, -inf)),
        )
        candidates.append((low, high, stops))

    followed = ~up & ~down & ((values != 0).sum(0) <= _EVERY_ORDER) & (not recipe.operator.scales)
    candidates.append((found.low, found.high, ~followed))
    if followed.any():
        candidates += _sums_after_flushing(recipe, values, found, followed)
    return candidates


def _after_saturating(recipe: Recipe, terms: Floats) -> tuple[Floats, Floats]:
    """Return the lowest result after a step stopped at `max`, and the highest after one stopped at `-max`.

    From that limit, only the terms of the other sign and their rounding errors lead back.
    """
    form, size = recipe.format, len(terms)
    growth = np.exp(4 * form.unit * (size + 2))
    ends = []
    for opposed in (-np.minimum(terms, 0).sum(0), np.maximum(terms, 0).sum(0)):
        errors = (form.max + opposed) * (growth - 1) + size * form.tiny
        end = form.max - np.where(opposed > 0, opposed + errors, 0)
        if recipe.operator.averages:
            least, most = reciprocals(form, size)
            end = np.fmin(end * least, end * most)
        ends.append(form.round_down(end))
    return ends[0], -ends[1]


def _sums_after_flushing(recipe: Recipe, values: Floats, whole: Interval, where: Mask) -> list[Candidate]:
    """Return the sums of the subsets that flushing may leave. It drops the terms of a subnormal value."""
    form, contributes = recipe.format, values != 0
    terms = _contributors_first(contributes, max(int(contributes.sum(0)[where].max()), 1), values)
    sums = {
        kept: sum_interval(recipe, terms * np.array(kept)[:, None], None, flushing=False)
        for kept in product((False, True), repeat=len(terms))
    }
    candidates: list[Candidate] = []
    for kept, left in sums.items():
        dropped = sums[tuple(not each for each in kept)]
        count = np.count_nonzero(terms[~np.array(kept)], 0)
        limit = form.tiny * np.where(count > 1, 2 * count, 1)
        low, high = np.maximum(left.low, whole.low), np.minimum(left.high, whole.high)
        possible = where & (dropped.low < limit) & (dropped.high > -limit)
        possible &= form.round(low) <= form.round(high)
        low, high = np.where(form.round(low) == 0, -0.0, low), np.where(form.round(high) == 0, 0.0, high)
        candidates.append((low, high, possible))
    return candidates


def _product_candidates(recipe: Recipe, values: Floats) -> list[Candidate]:
    form, found = recipe.format, product_interval(recipe, values, flushing=True)
    infinite, zero = np.isinf(values).any(0), (values == 0).any(0)
    large = infinite | found.overflows_up | found.overflows_down
    vanishes = zero | found.may_flush
    candidates = _overflows(recipe, found, infinite | zero)
    candidates += [
        (found.low, found.high, np.ones_like(zero)),
        (nan, nan, large & vanishes),
        (-0.0, 0.0, found.may_flush & ~infinite),
    ]
    if recipe.saturates:
        # From the limit, only the factors below 1 and their rounding errors lead back.
        shrinking = np.minimum(np.abs(values), 1).prod(0)
        shrinking = np.where(shrinking < 1, shrinking * max(1 - 2 * form.unit * len(values), 0), 1)
        low = np.where(vanishes, 0, form.round_down(form.max * shrinking))
        high = np.where(infinite, inf, np.maximum(np.abs(found.low), np.abs(found.high)))
        negative = np.logical_xor.reduce(np.signbit(values), 0)
        low = np.minimum(low, high)
        candidates.append((np.where(negative, -high, low), np.where(negative, -low, high), large & ~zero))
        candidates.append((-0.0, 0.0, infinite & vanishes))
    return candidates
