"""The suites. Each is a function from the axes to its cases."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from mpharness.spec.cases import PLAIN, Case
from mpharness.spec.limits import within_limits
from mpharness.spec.suites import (
    algorithms,
    collectives,
    groups,
    huge,
    layouts,
    nccl,
    ops,
    races,
    sampled,
    special,
)
from mpharness.spec.suites.axes import Axes


class Suite(NamedTuple):
    """A named function from the user's selection to cases."""

    name: str
    summary: str
    cases: Callable[[Axes], Iterable[Case]]
    plain: bool = True
    """Whether it is part of a run that names no suite."""


SUITES = {
    suite.name: suite
    for suite in (
        Suite("collectives", "single calls: every collective, dtype, op and placement", collectives.cases),
        Suite("groups", "several calls in one group: alike, different, nested", groups.cases),
        Suite(
            "special", "extreme values, and what the library does where nothing is promised", special.cases
        ),
        Suite("ops", "bitwise, logical, MINLOC and user ops; bool, complex, long double", ops.cases),
        Suite("ragged", "parts of uneven length, empty ones included", sampled.ragged),
        Suite("layouts", "all of MPI's collectives, in each form, datatype and topology", layouts.cases),
        Suite("streams", "late inputs, early reads, reused buffers, a late rank, threads", sampled.streams),
        Suite("tensors", "strided and transposed tensors, and asynchronous calls", sampled.tensors),
        Suite(
            "communicators", "every way to make one: new, split, shrunk, non-blocking", sampled.communicators
        ),
        Suite("buffers", "registered, window and managed memory", sampled.buffers),
        Suite("graphs", "CUDA graphs, or MPI's persistent collectives, replayed", sampled.graphs),
        Suite("configs", "NCCL's collectives that choose their own algorithm", nccl.configs),
        Suite("onesided", "NCCL's puts and signals", nccl.one_sided),
        Suite("races", "programs of calls back to back, with a rank frozen or late", races.cases),
        Suite("algorithms", "each algorithm of NCCL or MPI, forced in turn", algorithms.cases, plain=False),
        Suite("elastic", "NCCL's grow, suspend, revoke, shrink after an abort", nccl.elastic, plain=False),
        Suite("huge", "more than 2^31 elements, and more than 4 GiB", huge.cases, plain=False),
    )
}


def cases_of(names: Sequence[str], axes: Axes) -> Iterator[Case]:
    """Yield the cases of these suites, each once, and within the contract's limits unless they were named."""
    cases, selection = _cases_of(names, axes), axes.selection
    if not axes.contract.has_limits:
        return cases
    return within_limits(
        cases, axes.contract, axes.size, count=not selection.counts, offset=not selection.offsets
    )


def _cases_of(names: Sequence[str], axes: Axes) -> Iterator[Case]:
    selection = axes.selection
    # Suites of single calls differ in their data and counts, so naming those can make them overlap.
    may_overlap = len(names) > 1 and bool(selection.data or axes.named_counts)
    seen = set()
    for name in names:
        # One suite is enough to say which ops the backend lacks for which dtypes.
        shows_skips = name == "collectives" or selection.dtypes or selection.ops
        for case in chain(SUITES[name].cases(axes), sampled.of_scenarios_that_name(name, axes)):
            if not shows_skips and not axes.contract.combines(case.op, case.dtype):
                continue
            if may_overlap and case.scenario == PLAIN:
                if case in seen:
                    continue
                seen.add(case)
            yield case
