"""The leak check: repeat a life cycle, watch what each process holds, and judge the trend."""

import shlex
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product

from mpharness.run.harness import Harness
from mpharness.run.plan import disable_patterns
from mpharness.spec.cases import Case, Settings
from mpharness.spec.disabling import DisableList
from mpharness.spec.findings import Finding
from mpharness.spec.ids import parse_id
from mpharness.spec.records import Record, Table
from mpharness.spec.set_aside import CallClass, LossHistory
from mpharness.tools.leaks.calls import MOST_NAMED
from mpharness.tools.leaks.cycles import CyclePlanner, PlannedCycle
from mpharness.tools.leaks.gauges import Gauges, open_gauges
from mpharness.tools.leaks.records import CycleResult, examine, limits
from mpharness.tools.leaks.repeat import LifeCycle
from mpharness.tools.leaks.resources import Resource
from mpharness.watchdog.progress import Step


def check_leaks(harness: Harness) -> Iterator[Record]:
    """Yield the records of every life cycle. All processes call this, and all get the same records."""
    harness.progress.enter("leak check")
    options, left_out = harness.options, _left_out_by_run(harness)
    values = [[(name, value) for value in values] for name, values in sorted(options.selection.settings)]
    with open_gauges(harness) as gauges:
        yield from limits(harness, gauges)
        yield from _left_out_everywhere(harness)
        for settings in product(*values):
            for records in _check_cycles(harness, gauges, settings, left_out):
                yield from records
                if options.stop_at_failure and any(isinstance(record, Finding) for record in records):
                    return


def _left_out_by_run(harness: Harness) -> Callable[[Case], bool]:
    """Return a function that tells whether a case is disabled, or like one that ended its processes."""
    disabled = DisableList(disable_patterns(harness))
    lost = [(parse_id(case_id), kind) for case_id, kind in _lost_cases(harness)]
    lost_calls = {(case.collective, case.dtype) for case, _ in lost}
    history = LossHistory()
    for case, kind in lost:
        history.add_loss(case, [CallClass.of(case, case, harness.size)], kind)

    def left_out(case: Case) -> bool:
        if disabled and disabled.reason_for(case.id):
            return True
        if (case.collective, case.dtype) in lost_calls:
            return True
        return bool(lost and history.reason_to_set_aside(case, [CallClass.of(case, case, harness.size)]))

    return left_out


def _lost_cases(harness: Harness) -> tuple[tuple[str, str], ...]:
    resume = harness.options.resume
    return resume.lost if resume else ()


def _check_cycles(
    harness: Harness, gauges: Gauges, settings: Settings, left_out: Callable[[Case], bool]
) -> Iterator[list[Record]]:
    """Yield the records of each life cycle under these settings.

    A call that leaks also shows in the life of a communicator on which it is made. That finding is held back
    for one life cycle, the plain calls, and is dropped if they show the same leak.
    """
    held_back: dict[Resource, Finding] = {}
    for planned in CyclePlanner(harness, settings, left_out).plan():
        records, result = _check_cycle(harness, gauges, settings, planned)
        records += [finding for resource, finding in held_back.items() if resource not in result.leaks]
        held_back = {}
        for resource, finding in result.leaks.items():
            if planned.cycle.tears_down and resource in result.in_calls:
                held_back[resource] = finding
            else:
                records.append(finding)
        yield records


def _check_cycle(
    harness: Harness, gauges: Gauges, settings: Settings, planned: PlannedCycle
) -> tuple[list[Record], CycleResult]:
    """Repeat one life cycle. Return all its records but its leaks, and its result, which has those."""
    cycle, cases, why_no_cases = planned
    if why_no_cases:
        return [_left_out(cycle.name, why_no_cases)], CycleResult([], {}, set())
    harness.main.under(harness, settings)
    cases.prepare()
    replay = partial(_replay, harness, settings)
    result = examine(harness, gauges, cycle, lambda leaking: replay(leaking or cases.first_id))
    records: list[Record] = [
        replace(finding, message=f"{finding.message} ({cases.label})", replay=replay(finding.case))
        for finding in cases.findings.values()
    ]
    for reason, number in cases.dropped.items():
        records.append(_left_out(cycle.name, f"{number:,} of its {cases.planned:,} cases: {reason}"))
    if cases.items or cycle.tears_down:  # Otherwise nothing was repeated, and flat curves would mislead.
        records += result.curves
    return records, result


def _left_out_everywhere(harness: Harness) -> Iterator[Table]:
    """Yield what no life cycle repeats, though it was selected."""
    if _lost_cases(harness):
        yield _left_out("all", "calls like those that have crashed or hung in this run")
    selection = harness.options.selection
    named = {
        "counts": len(selection.counts),
        "sizes": len(selection.sizes),
        "roots": harness.size if selection.roots == "all" else len(selection.roots),
        "offsets": len(selection.offsets),
        "cases": len(selection.cases),
    }
    for axis, number in named.items():
        if number > MOST_NAMED:
            yield _left_out("all", f"of the {number:,} named {axis}, {MOST_NAMED} evenly spaced are repeated")


def _left_out(cycle: str, why: str) -> Table:
    title = "What the leak check did not repeat"
    return Table(name="leak_left_out", title=title, columns=("life cycle", "why"), rows=((cycle, why),))


def _replay(harness: Harness, settings: Settings, case_id: str | None) -> str:
    """Return the command for the same leak check, with one case in place of the suites."""
    options, words = harness.options, ["--leak-check"]
    selection = options.selection
    for flag, values in (
        ("--case", [case_id] if case_id else []),
        ("--collective", selection.collectives),
        ("--dtype", selection.dtypes),
        ("--op", selection.ops),
        ("--placement", selection.placements),
        ("--env", [f"{name}={value}" for name, value in settings]),
        ("--disable", options.disable_files),
    ):
        for value in values:
            words += [flag, value]
    return f"{harness.command(options.seed)} {shlex.join(words)}"


def find_leaks(
    harness: Harness, name: str, cycle: Callable[[], object], *, replay: str | None = None
) -> list[Record]:
    """Call `cycle` again and again, and return records of what grows or is left behind.

    All processes call this together, each calls its `cycle` equally often, and all get the same records: a
    `Curve` for each resource, a `Finding` of kind `leak` for each that leaks, and a `Table` if some resource
    cannot be watched here. `name` stands for the cycle in these and in the report of a hang.

    `cycle` must release all that it takes, and may make collective calls. It runs at least 4 times, for about
    a second if nothing grows, and longer while something does. What it raises is passed on at once, so a
    `cycle` that may fail in some processes only must first make them agree.
    """

    def run() -> None:
        harness.progress.step(Step.CALLING)
        cycle()

    harness.progress.enter(name)
    with open_gauges(harness) as gauges:
        repeated = LifeCycle(name=name, each="repeat", run=run, tears_down=True)
        records: list[Record] = list(limits(harness, gauges))
        result = examine(harness, gauges, repeated, lambda _: replay)
        return [*records, *result.curves, *result.leaks.values()]
