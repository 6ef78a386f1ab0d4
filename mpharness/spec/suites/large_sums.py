"""Large AllReduce and ReduceScatter sums of floats, the commonest calls in training.

Libraries have paths of their own for them, such as NCCL's NVLS, which rotating axes would seldom reach.
"""

from collections.abc import Sequence
from typing import NamedTuple

from mpharness.spec.cases import PLAIN, Case
from mpharness.spec.collectives import COLLECTIVES
from mpharness.spec.mixing import own_pool
from mpharness.spec.scenarios import SCENARIOS
from mpharness.spec.suites.axes import Axes, Size

_BLOCK_ALIGNMENT = 256
"""Each rank's block is a multiple of so many bytes, since the fastest paths ask for aligned blocks."""


class Sum(NamedTuple):
    """One large float sum that the plain run makes."""

    collective: str
    dtype: str
    data: str
    mib: int
    """The size of the largest buffer."""
    more: int = 0
    """Elements beyond that size, which leave an odd tail."""


ON_PLAIN_BUFFERS = tuple(
    Sum(collective, *rest)
    for collective in ("allreduce", "reducescatter")
    for rest in (
        ("bfloat16", "random", 32, 0),
        ("bfloat16", "exact", 8, 0),
        ("float16", "exact", 4, 0),
        ("float16", "random", 4, 0),
        ("float32", "random", 4, 0),
        ("float32", "exact", 32, 1),
    )
)
ON_REGISTERED_BUFFERS = (
    Sum("allreduce", "bfloat16", "random", 16),
    Sum("allreduce", "float16", "exact", 4),
    Sum("allreduce", "float32", "random", 4),
    Sum("reducescatter", "bfloat16", "exact", 16),
    Sum("reducescatter", "float16", "random", 4),
    Sum("reducescatter", "float32", "exact", 4),
)


def large_sums(axes: Axes, sums: Sequence[Sum], scenario: str = PLAIN) -> list[Case]:
    """Return those of these sums that the selection allows and the backend has, on aligned buffers."""
    selection = axes.selection
    if axes.named_counts or SCENARIOS[scenario].lacks(axes.contract, axes.size):
        return []
    summing = [kind for kind in axes.supported_call_kinds() if kind.op == "sum"]
    cases: list[Case] = []
    for step, (collective, dtype, data, mib, more) in enumerate(sums):
        kinds = [kind for kind in summing if kind.collective == collective]
        if not kinds or dtype not in axes.dtypes or not axes.contract.combines("sum", dtype):
            continue
        if not (selection.placements or selection.exhaustive):
            kinds = [kinds[step % len(kinds)]]
        blocks = axes.size if COLLECTIVES[collective].per_rank else 1
        size = mib << 20
        size += -size % (blocks * _BLOCK_ALIGNMENT)
        aligned = axes.narrowed(dtypes=(dtype,), offsets=selection.offsets or (0,))
        cases += aligned.cover(kinds, [Size(size, more)], data=(data,), scenario=scenario)
    if SCENARIOS[scenario].mixes:
        cases = [case._replace(pool=own_pool(case, axes.contract)) for case in cases]
    return list(dict.fromkeys(cases))
