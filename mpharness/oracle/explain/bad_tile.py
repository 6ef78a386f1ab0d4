"""A tile with wrong elements, and how well it supports an explanation of them.

An explanation is scored in bits: how far it narrows down what the wrong elements hold, less how far-fetched
it was beforehand, which includes the choice among its variants. So one wrong int8 supports only the likeliest
explanations, and a rank among thousands is named only if many bits point to it.
"""

from math import comb, log2
from typing import NamedTuple

import numpy as np

from mpharness.oracle.formats import Floats, Mask, to_ordered
from mpharness.oracle.palette import right_values
from mpharness.oracle.tiles import UNSIGNED, Bits, Pattern, row_places
from mpharness.spec.dtypes import DType
from mpharness.spec.evidence import TILE, Evidence

ENOUGH = 3.0
"""The score below which an explanation is not offered."""
SURE = 10.0
"""The score from which it is offered without a "probably"."""


class Explanation(NamedTuple):
    """One possible diagnosis of wrong values, with a score for how well it fits them."""

    cause: str
    text: str
    """What is said of a wrong element, as in "was never written"."""
    score: float = ENOUGH
    descriptive: bool = False
    """It only describes the values, so it is true whatever its score."""


def outside(places: Bits, low: Bits, slack: Bits | int) -> Floats:
    """Return by how many steps of the type each lies outside its range."""
    above = places - low
    return np.where(above > slack, np.minimum(above - slack, -above), 0).astype(np.float64)


class BadTile:
    """At most `most` elements of the tile, wrong ones before others. `low` and `places` are `ordered`."""

    def __init__(
        self,
        dtype: DType,
        pattern: Pattern,
        key: int,
        evidence: Evidence,
        most: int,
        *,
        varied: bool,
        inner: bool,
    ) -> None:
        """Unless the data is `varied`, it has so few values that a match says little.

        With `inner`, explanations need not fit the first wrong elements, which a shift fills from elsewhere.
        """
        self.dtype, self.pattern, self.key = dtype, pattern, key
        got = np.frombuffer(evidence.tile, UNSIGNED[dtype.width])
        self.number, within = divmod(evidence.first, TILE // dtype.width)
        indices = np.arange(len(got)) + (evidence.first - within)
        low, high = (to_ordered(dtype, end) for end in right_values(pattern, key, indices))
        distance = outside(to_ordered(dtype, got), low, high - low)
        if pattern.alternatives:
            distance[
                pattern.alternatives.allow(row_places(pattern, key, indices), to_ordered(dtype, got))
            ] = 0
        self.written_late = not distance[within]
        """Whether the first wrong element had become right when the tile was copied."""

        self.kept = kept = np.sort(np.argsort(distance == 0, kind="stable")[:most])
        self.got, self.indices, self.distance = got[kept], indices[kept], distance[kept]
        self.places, self.low, self.slack = to_ordered(dtype, self.got), low[kept], (high - low)[kept]
        self.wrong = self.distance > 0
        self.count = int(self.wrong.sum())
        self.first = int(self.wrong.argmax())
        """The wrong element that every explanation must fit, and that its text is about."""
        if inner and self.count:
            self.first = int(np.flatnonzero(self.wrong)[self.count // 2])
        self.which = log2(comb(len(kept), self.count))
        """What it is worth to tell which elements are wrong."""

        # An unexplained error is as likely to be small as large, so hitting a small one is worth less.
        bits = 8 * dtype.width
        worth = np.log2(np.maximum(self.distance, 1)) + 2
        worth[self.first] += log2(bits) - 1
        self._worth = np.minimum(worth, bits if varied else 4)
        self._fresh = np.zeros(len(kept))
        self._fresh[np.flatnonzero(self.wrong)[np.unique(self.got[self.wrong], return_index=True)[1]]] = 1

    def weigh(self, low: Bits, slack: Bits | None = None, *, rounded: bool = False) -> Floats:
        """Return the support for each row of `ordered` predictions. If `rounded`, close is enough."""
        low = np.atleast_2d(low)
        error = outside(self.places, low, 0 if slack is None else slack)
        fits: Mask = error == 0
        if rounded:
            fits |= error <= np.maximum(self.distance / 4, self.slack)
        scores = np.full(len(low), -np.inf)
        if (lines := np.flatnonzero(fits[:, self.first])).size:
            fits, vague = fits[lines], (error if slack is None else error + slack)[lines]
            gains = self._worth - np.where(vague > 0, np.log2(np.maximum(vague, 1)) + 3, 0)
            misses = (self.wrong & ~fits).sum(1)
            support = (gains * fits) @ self._fresh - 3 * misses + fits.all(1) * self.which
            scores[lines] = np.where(4 * misses <= self.count, support, -np.inf)
        return scores

    def support(self, bits: Bits) -> float:
        """Return the support for one prediction of every element's bits."""
        return float(self.weigh(to_ordered(self.dtype, bits))[0])


def likeliest(scores: Floats, cost: float) -> list[tuple[int, float]]:
    """Return the two best of an explanation's variants with their scores, if those are enough."""
    scores = scores - cost - log2(len(scores))
    return [(at, float(scores[at])) for at in np.argsort(-scores)[:2].tolist() if scores[at] >= ENOUGH]
