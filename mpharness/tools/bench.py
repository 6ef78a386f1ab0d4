"""`mpharness bench`: latency and bandwidth as nccl-tests defines them, with every timed call checked."""

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from math import lcm

from mpharness.run.batch import Item, run_batch
from mpharness.run.harness import Harness
from mpharness.run.plan import RunPlan
from mpharness.run.runner import records_of
from mpharness.spec.cases import Case
from mpharness.spec.collectives import COLLECTIVES
from mpharness.spec.data import FILE
from mpharness.spec.dtypes import DTYPES
from mpharness.spec.findings import Finding
from mpharness.spec.records import Record, Speed, Timing
from mpharness.spec.suites.ops import without_uncommon
from mpharness.tools.timing import CaseTimer


@dataclass(frozen=True, kw_only=True)
class BenchOptions:
    """The options of `mpharness bench` that the main job lacks."""

    iterations: int
    warm_ups: int
    min_busbw: float | None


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
    timer = CaseTimer(options.iterations, options.warm_ups)
    for series in _sweeps(plan.items()):
        timings = []
        for placements in series:
            for record in _measure(harness, placements, timer, options):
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


def _measure(
    harness: Harness, placements: list[Item], timer: CaseTimer, options: BenchOptions
) -> Iterator[Record]:
    """Yield the outcomes of one row's cases, and its `Timing` if any of them ran."""
    speeds, case = {}, placements[0].case
    for item in placements:
        case = _as_nccl_tests(item.case, harness)
        batch = run_batch(harness, [item._replace(case=case)], run=timer.run)
        for record in records_of(batch):
            if isinstance(record, Finding):
                record = replace(record, replay=_replay(harness, case, options))
            yield record
        (result,) = batch.results
        ran = result.status in ("passed", "failed")
        if ran and not any(finding.kind == "error" for finding in result.findings):
            algbw = case.largest_buffer(harness.size) / timer.seconds / 1e9
            speeds[case.placement] = Speed(
                microseconds=timer.seconds * 1e6,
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


def _replay(harness: Harness, case: Case, options: BenchOptions) -> str:
    """Return the command that times this case again. A single call might not fail."""
    axes = {
        "--collective": case.collective,
        "-d": case.dtype,
        "-o": case.op,
        "-r": case.root,
        "--count": case.elements,
        "--placement": case.placement,
        "--offset": case.offset,
        "--data": None if case.data == FILE else case.data,
        "-n": options.iterations,
        "-w": options.warm_ups,
    }
    words = [str(word) for axis in axes.items() if axis[1] is not None for word in axis]
    return f"{harness.replay.for_run(harness.options, harness.options.seed, 'bench')} {shlex.join(words)}"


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
