"""`mpharness bench`: latency and bandwidth as nccl-tests defines them, with every timed call checked."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from math import lcm

from mpharness.memory.layout import footprint
from mpharness.run.batch import Item, run_batch
from mpharness.run.context import CaseContext
from mpharness.run.harness import Harness
from mpharness.run.plan import RunPlan
from mpharness.run.runner import records_of
from mpharness.run.trial import Trial
from mpharness.spec.cases import Case
from mpharness.spec.collectives import COLLECTIVES
from mpharness.spec.dtypes import DTYPES
from mpharness.spec.findings import Finding
from mpharness.spec.records import Record, Speed, Timing
from mpharness.spec.suites.ops import without_uncommon
from mpharness.tools.timing import bound_calls, seconds_of

_ROOM = {"gpu": 2 << 30, "host": 256 << 20}
"""The buffers of the calls that are timed together may take so many bytes of each rank."""
_FIRST_CALLS, _FIRST_BYTES = 500, 32 << 20
"""A process's first few hundred launches on a GPU take about 2 us longer than the later ones."""


@dataclass(frozen=True, kw_only=True)
class BenchOptions:
    """The options of `mpharness bench` that the main job lacks."""

    iterations: int
    warm_ups: int
    min_busbw: float | None


class _Timer:
    """Makes and times the calls of one case after another."""

    def __init__(self, options: BenchOptions) -> None:
        self._options, self._cold = options, options.warm_ups > 0
        self.seconds = 0.0
        """The time of one call of the latest case."""

    def run(self, context: CaseContext) -> None:
        """Time a case. Each call has buffers of its own, so large ones are timed in parts."""
        harness, case, options = context.harness, context.case, self._options
        each = footprint(case, harness.size)
        room = _ROOM[harness.backend.memory] // harness.backend.context.ranks_per_gpu
        most, everything = max(1, room // each), options.warm_ups + options.iterations
        parts = [
            (min(most, everything - done), max(options.warm_ups - done, 0))
            for done in range(0, everything, most)
        ]
        if self._cold and (first := min(_FIRST_CALLS, _FIRST_BYTES // each)):
            parts.insert(0, (first, first))
            self._cold = False
        total = sum(_seconds_of_part(context, *part, number) for number, part in enumerate(parts))
        self.seconds = total / options.iterations


def _seconds_of_part(context: CaseContext, calls: int, lead_in: int, iteration: int) -> float:
    """Make and check so many calls of the case, and return the time of those after the first `lead_in`."""
    trial = Trial(context, context.comm, (context.case,) * calls)
    bound = bound_calls(trial)
    trial.fill(iteration)
    seconds = seconds_of(trial, bound, lead_in)
    trial.check()
    return seconds if lead_in < calls else 0.0


def bus_factor(collective: str, size: int) -> float:
    """Return how much of the buffer a rank's link must carry, which turns algbw into busbw."""
    kind = COLLECTIVES[collective]
    if kind.replicated:
        return 2 * (size - 1) / size
    return (size - 1) / size if kind.per_rank else 1.0


def bench(harness: Harness, options: BenchOptions) -> Iterator[Record]:
    """Yield a `Timing` for each size, with the outcomes of its cases."""
    selection = harness.options.selection
    plan = RunPlan(replace(harness, contract=without_uncommon(harness.contract, selection)), selection)
    yield harness.start("bench", plan.total)
    yield from harness.notes
    timer = _Timer(options)
    for series in _sweeps(plan.items()):
        timings = []
        for placements in series:
            for record in _measure(harness, placements, timer):
                yield record
                if isinstance(record, Timing):
                    timings.append(record)
        if timings and options.min_busbw is not None:
            yield from _too_slow(max(timings, key=lambda timing: timing.size), options.min_busbw)


def _sweeps(items: Iterable[Item]) -> Iterator[list[list[Item]]]:
    """Yield each sweep of sizes as its rows. A row holds one case in each placement."""
    for _, alike in groupby(items, lambda item: (item.case.collective, item.case.op)):
        rows: dict[Case, list[Item]] = {}
        for item in alike:
            rows.setdefault(item.case._replace(placement=""), []).append(item)
        for _, series in groupby(sorted(rows, key=_series), _series):
            yield [rows[row] for row in series]


def _series(row: Case) -> tuple[int, Case]:
    """Return what the rows of one sweep of sizes share, in the order in which sweeps are run."""
    return list(DTYPES).index(row.dtype), row._replace(elements=0)


def _measure(harness: Harness, placements: list[Item], timer: _Timer) -> Iterator[Record]:
    """Yield the outcomes of one row's cases, and its `Timing` if any of them ran."""
    speeds, case = {}, placements[0].case
    for item in placements:
        case = _as_nccl_tests(item.case, harness)
        batch = run_batch(harness, [item._replace(case=case)], run=timer.run)
        yield from records_of(batch)
        (result,) = batch.results
        ran = result.status in ("passed", "failed")
        if ran and not any(finding.kind == "error" for finding in result.findings):
            mean = harness.world.combine(timer.seconds, sum) / harness.world.processes
            algbw = case.largest_buffer(harness.size) / mean / 1e9
            speeds[case.placement] = Speed(
                microseconds=mean * 1e6,
                algbw=algbw,
                busbw=algbw * bus_factor(case.collective, harness.size),
                wrong=sum(finding.wrong or 1 for finding in result.findings if not finding.note),
            )
    if speeds:
        yield Timing(
            collective=case.collective,
            size=case.largest_buffer(harness.size),
            count=case.elements,
            dtype=case.dtype,
            op=case.op,
            root=case.root if COLLECTIVES[case.collective].rooted else None,
            outofplace=speeds.get("outofplace"),
            inplace=speeds.get("inplace"),
        )


def _as_nccl_tests(case: Case, harness: Harness) -> Case:
    """Return the case that nccl-tests would run, which rounds a sweep's blocks down to 16 bytes."""
    lanes = 16 // DTYPES[case.dtype].width
    if harness.options.selection.sizes and COLLECTIVES[case.collective].per_rank and case.elements > lanes:
        step = lcm(lanes, harness.contract.count_step(case))
        return case._replace(elements=case.elements // step * step or case.elements)
    return case


def _too_slow(timing: Timing, least: float) -> Iterator[Finding]:
    reached = min(speed.busbw for speed in (timing.outofplace, timing.inplace) if speed)
    if reached < least:
        what = " ".join(filter(None, (timing.collective, timing.op, timing.dtype)))
        yield Finding(
            kind="error",
            cause="below --min-busbw",
            message=f"{what} reached {reached:.3g} GB/s on the bus at {timing.size} bytes, not {least:g}",
        )
