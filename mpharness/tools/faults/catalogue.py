"""The faults, each with the part of a suite that is run against it and the finding that is due."""

from collections.abc import Callable, Collection, Hashable
from typing import NamedTuple

from mpharness.spec.cases import Case
from mpharness.spec.contract import Contract
from mpharness.spec.dtypes import DTYPES
from mpharness.spec.findings import FindingKind
from mpharness.tools.faults import effects
from mpharness.tools.faults.effects import Effect, as_op, on_input, on_output, overwrite, recomputed
from mpharness.tools.faults.wrapper import InterceptedCall

CaseFilter = Callable[[Case], bool]

_UNROOTED = ("allreduce", "reducescatter", "allgather", "alltoall", "sendrecv")


def _cases(*, counts: range = range(60, 1100), **axes: str | Collection[object]) -> CaseFilter:
    """Return a filter for cases with one of these values on each axis. The default is AllReduce."""
    allowed = {axis: (values,) if isinstance(values, str) else values for axis, values in axes.items()}
    collectives = allowed.pop("collective", ("allreduce",))
    return lambda case: (
        case.collective in collectives
        and case.elements in counts
        and all(getattr(case, axis) in values for axis, values in allowed.items())
    )


def _dtypes(*kinds: str, widths: Collection[int] = (1, 2, 4, 8)) -> list[str]:
    return [name for name, dtype in DTYPES.items() if dtype.kind in kinds and dtype.width in widths]


def _first_common(dtypes: Collection[str]) -> str:
    return min(dtypes, key=lambda name: (not DTYPES[name].common, name))


class Fault(NamedTuple):
    """An effect, the calls that it hits, the cases that are run against it, and the finding that is due."""

    name: str
    act: Effect
    when: Callable[[InterceptedCall], object] = lambda intercepted: True
    fits: CaseFilter = _cases(collective=_UNROOTED)
    each: Callable[[Case], Hashable] = lambda case: (case.op, case.placement)
    """Of the cases that fit, one is run for each value of this."""
    suite: str = "collectives"
    kind: FindingKind = "wrong-value"
    note: bool = False
    min_ranks: int = 1
    min_calls: int = 1
    """The cases are repeated until there are so many."""
    gpu: bool = False
    ruled_out: Callable[[Contract], bool] = lambda contract: False
    """It tells whether a contract's limits rule out every call that the fault would hit."""


def _last_rank(intercepted: InterceptedCall) -> bool:
    return intercepted.call.rank == intercepted.call.size - 1


def _only_even_counts(contract: Contract) -> bool:
    widths = [DTYPES[name].width for name in contract.dtypes if name in _WIDE]
    return all(contract.multiple_of % (2 * width) == 0 for width in widths) and bool(widths)


def _by_dtype(case: Case) -> str:
    return case.dtype


def _by_count(case: Case) -> int:
    return case.elements % 8


_FLIP = on_output(effects.flip_a_bit)
_ANY = range(1, 70_000)
_FLOATS, _WIDE = _dtypes("float"), _dtypes("signed", "unsigned", "float", widths=(4, 8))
_EXACT = _cases(collective=_UNROOTED, data="exact", dtype=_WIDE)
_SUMS = _cases(op="sum", placement="outofplace", dtype=_WIDE)
_APART = _cases(collective=_UNROOTED, placement="outofplace")
_FP8 = _cases(op="sum", dtype=_dtypes("float", widths=(1,)), counts=range(60, 70_000))


def _rounding(*widths: int) -> CaseFilter:
    return _cases(op="sum", data="random", dtype=_dtypes("float", widths=widths), counts=range(60, 70_000))


FAULTS = (
    Fault("one flipped bit on one rank", _FLIP, _last_rank, _EXACT),
    Fault("the last element is not written", effects.skip_the_last, fits=_APART),
    Fault("a rank is dropped", on_input(effects.nothing), _last_rank, _SUMS, _by_dtype, min_ranks=2),
    Fault("a rank is dropped in fp8", on_input(effects.nothing), _last_rank, _FP8, _by_dtype, min_ranks=2),
    Fault(
        "a rank counts twice",
        on_input(effects.twice),
        _last_rank,
        _cases(op="sum", dtype=_dtypes("signed", "unsigned", widths=(4, 8))),
        min_ranks=2,
    ),
    Fault("sums truncate", recomputed(effects.truncating_sum), fits=_rounding(2, 4), min_ranks=2),
    Fault(
        "float32 loses 13 bits", on_output(effects.drop_low_bits), fits=_cases(dtype="float32", counts=_ANY)
    ),
    Fault(
        "unsigned is compared as signed",
        recomputed(effects.signed_min),
        fits=_cases(op="min", dtype=_dtypes("unsigned")),
        min_ranks=2,
    ),
    Fault("max in place of min", as_op("max"), fits=_cases(op="min", dtype=_WIDE), min_ranks=2),
    Fault("an average is not divided", as_op("sum"), fits=_cases(op="avg", dtype=_WIDE), min_ranks=2),
    Fault("the result is shifted", on_output(effects.shift), fits=_EXACT),
    Fault(
        "two ranks' blocks are swapped",
        on_output(effects.swap_blocks),
        fits=_cases(collective="allgather"),
        min_ranks=2,
    ),
    Fault(
        "a float average misplaces blocks",
        on_input(effects.swap_blocks),
        fits=_cases(collective="reducescatter", op="avg", dtype=_FLOATS),
        min_ranks=2,
    ),
    Fault("the previous result is delivered", effects.deliver_the_last_result, fits=_SUMS, each=_by_count),
    Fault(
        "a byte past the end",
        overwrite(lambda send, recv: recv.start + recv.length * recv.dtype.width),
        kind="overrun",
    ),
    Fault("a byte before the start", overwrite(lambda send, recv: recv.start - 1), kind="overrun"),
    Fault(
        "Reduce writes off the root",
        overwrite(lambda send, recv: recv.start),
        lambda intercepted: intercepted.call.rank != intercepted.call.root,
        _cases(collective="reduce", placement="outofplace"),
        kind="overrun",
        min_ranks=2,
    ),
    Fault(
        "the input is changed", overwrite(lambda send, recv: send.start), fits=_APART, kind="input-changed"
    ),
    Fault(
        "ranks add in different orders",
        recomputed(effects.sum_from_own_rank),
        fits=_rounding(2, 4, 8),
        kind="ranks-disagree",
        min_ranks=3,
    ),
    Fault("the library reports an error", effects.report_an_error, kind="error"),
    Fault(
        "one call in a hundred",
        _FLIP,
        lambda intercepted: intercepted.serial % 100 == 0,
        _EXACT,
        min_calls=100,
    ),
    Fault(
        "only at odd counts",
        _FLIP,
        lambda intercepted: intercepted.call.elements % 2,
        _EXACT,
        _by_count,
        ruled_out=_only_even_counts,
    ),
    Fault(
        "only when misaligned",
        _FLIP,
        lambda intercepted: intercepted.call.recv.address % 16,
        _EXACT,
        lambda c: c.offset,
        ruled_out=lambda contract: contract.alignment >= 16,
    ),
    Fault(
        "only for one dtype and op",
        _FLIP,
        lambda intercepted: intercepted.call.dtype.name == _first_common(intercepted.backend.contract.dtypes),
        _cases(op="sum", data="exact", counts=_ANY),
        _by_dtype,
    ),
    Fault(
        "only the first call of a group",
        _FLIP,
        lambda intercepted: intercepted.number == 1,
        _cases(scenario="group", data="exact"),
        lambda case: min(case.times, 5),
        "groups",
    ),
    Fault(
        "only the third call of a group",
        _FLIP,
        lambda intercepted: intercepted.number == 3,
        _cases(scenario="group", data="exact"),
        lambda case: min(case.times, 5),
        "groups",
    ),
    Fault(
        "only the second replay of a graph",
        _FLIP,
        lambda intercepted: intercepted.replay == 2,
        _cases(scenario="graph", counts=_ANY),
        suite="graphs",
    ),
    Fault(
        "only in a split communicator",
        _FLIP,
        lambda intercepted: intercepted.call.size < intercepted.backend.context.size,
        _cases(scenario="split", counts=_ANY),
        suite="communicators",
        min_ranks=3,
    ),
    Fault(
        "stream order is ignored",
        effects.ignore_the_stream,
        fits=_cases(scenario="lateinput", counts=_ANY),
        suite="streams",
        gpu=True,
    ),
    Fault(
        "infinity becomes the largest finite value",
        on_output(effects.make_finite),
        fits=_cases(data="special", dtype=_dtypes("float", widths=(2, 4, 8)), counts=range(60, 70_000)),
        suite="special",
    ),
    Fault(
        "ranks hold different NaNs",
        on_output(effects.negate_nans),
        _last_rank,
        _cases(data="special", op="sum", dtype=_FLOATS, counts=range(60, 70_000)),
        _by_dtype,
        "special",
        "ranks-disagree",
        min_ranks=2,
    ),
    Fault(
        "integer sums saturate",
        recomputed(effects.saturating_sum),
        fits=_cases(data="overflow", op="sum", dtype=_dtypes("signed", widths=(4, 8)), counts=_ANY),
        suite="special",
        note=True,
        min_ranks=2,
    ),
    Fault(
        "subnormals are flushed",
        on_output(effects.flush),
        fits=_cases(data="subnormal", counts=_ANY),
        suite="special",
        note=True,
        min_ranks=2,
    ),
)
