"""The functions that combine two ranks' values: NumPy's own, and one that is not commutative."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Fold = Callable[[NDArray[Any], NDArray[Any]], NDArray[Any]]


def compose(first: NDArray[Any], then: NDArray[Any]) -> NDArray[Any]:
    """Return the map that does `first` and `then` the other, which is associative but not commutative.

    An integer stands for the map from x to (a + 1) x + b in half its width, with b in its upper half and a in
    its lower. So 0 is the identity.
    """
    unsigned, half = np.dtype(f"u{first.itemsize}"), 4 * first.itemsize
    earlier, later = first.view(unsigned), then.view(unsigned)
    factor = ((earlier + 1) * (later + 1) - 1) & (1 << half) - 1
    term = (earlier >> half) * (later + 1) + (later >> half)
    composed: NDArray[Any] = (term << half | factor).view(first.dtype)
    return composed


def fold_named(name: str) -> Fold:
    """Return the function that an op's `fold` names."""
    fold: Fold = compose if name == "compose" else getattr(np, name)
    return fold


def running(fold: Fold, values: NDArray[Any], *, backwards: bool = False) -> NDArray[Any]:
    """Return for each row the fold of the rows up to it, or `backwards` of the rows from it on, in order."""
    if isinstance(fold, np.ufunc):
        rows = values[::-1] if backwards else values
        kept = np.bool_ if fold.__name__.startswith("logical") else values.dtype
        results: NDArray[Any] = fold.accumulate(rows, 0, kept).astype(values.dtype, copy=False)
        return results[::-1] if backwards else results
    results, step = values.copy(), 1
    while step < len(values):  # The fold is associative, so each pass doubles the rows that a result covers.
        combined = fold(results[:-step], results[step:])
        results[slice(None, -step) if backwards else slice(step, None)] = combined
        step *= 2
    return results
