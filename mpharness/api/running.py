"""One request on a harness that outlives it."""

import gc
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import tee

from msgspec import structs

from mpharness.api.results import Result, result_of
from mpharness.api.selection import Request
from mpharness.run.batch import Item
from mpharness.run.harness import Harness, make_palettes
from mpharness.run.plan import RunPlan
from mpharness.run.races.disturbers import remarks_on_freezing
from mpharness.run.runner import run_cases
from mpharness.spec.errors import UsageError
from mpharness.spec.programs import freezes
from mpharness.spec.records import Cases, Record
from mpharness.spec.settings import needs_fresh_processes


def harness_for(harness: Harness, request: Request) -> Harness:
    """Return a copy of the session's harness that has this request's options."""
    options = replace(
        harness.options,
        selection=request.selection,
        seed=request.seed,
        strict=request.strict,
        stop_at_failure=request.stop_at_failure,
        data_file=request.data_file,
        disable_files=request.disable_files,
    )
    if not request.data_file:
        return replace(harness, options=options)
    palettes = make_palettes(harness.world, harness.progress, harness.contract, request.data_file)
    return replace(harness, options=options, palettes=palettes)


def planned(harness: Harness, request: Request) -> Iterator[Item]:
    """Return the request's cases. A setting that a running program cannot change is refused."""
    selection = request.selection
    of_cases = {case.settings for case in selection.cases if case.settings}
    if of_cases and harness.contract.algorithms:  # The tuner forces these, or the plan skips their cases.
        of_cases -= {algorithm.settings for algorithm in harness.contract.algorithms()}
    settings = {setting for some in of_cases for setting in some}
    settings |= {(name, value) for name, values in selection.settings for value in values}
    for name, value in sorted(settings):
        if needs_fresh_processes(name) and os.environ.get(name) != value:
            raise UsageError(
                f"a library may read {name} only once, so a running program cannot change it. "
                f"Start the program with {name}={value}, or use `mpharness --env`"
            )
    return iter(()) if request.nothing else RunPlan(harness, selection).items()


def run(
    harness: Harness,
    request: Request,
    items: Iterable[Item],
    replay: Callable[[str], str],
    *,
    empty_counts: bool = True,
) -> Result:
    """Run the cases, and return the result of their records. `replay` says how to run a case's id again.

    With `empty_counts`, a case of no elements counts as checked, since a program may ask for that by itself.
    """
    to_run, to_report = tee(items)
    with _few_collections():
        try:
            records: list[Record] = [harness.start("check", 0), *harness.notes]
            records += run_cases(harness, to_run, shrinking=not request.selection.cases)
        except BaseException:
            harness.main.retire()
            raise
        harness.main.put_settings_back(harness)
        if empty_counts:
            records = [
                structs.replace(each, empty=0) if isinstance(each, Cases) else each for each in records
            ]
        result = result_of(records, (item.case for item in to_report), replay)
    if any(freezes(each.case) for each in result.cases if each.status in ("passed", "failed")):
        return replace(result, remarks=tuple(remarks_on_freezing(harness)))
    return result


@contextmanager
def _few_collections() -> Iterator[None]:
    """A batch holds thousands of small records until it ends, and none of them is in a cycle."""
    thresholds = gc.get_threshold()
    gc.set_threshold(thresholds[0] and max(thresholds[0], 50_000))
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
