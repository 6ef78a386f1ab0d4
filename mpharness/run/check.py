"""The main job: the selected cases, then a soak and a leak check if they were asked for."""

from collections.abc import Callable, Iterable, Iterator

from msgspec import structs

from mpharness.run.batch import will_run
from mpharness.run.harness import Harness
from mpharness.run.plan import RunPlan, expected_patterns
from mpharness.run.runner import run_cases
from mpharness.spec.records import Cases, Expected, Record
from mpharness.spec.verdict import Score

_FROZEN_SHARE = 0.2


def check(harness: Harness, afterwards: Callable[[Harness], Iterable[Record]] | None) -> Iterator[Record]:
    """Yield the records of the main job. `afterwards` gives those of the leak check."""
    options = harness.options
    expected = Expected(patterns=expected_patterns(harness)) if options.expect_files else None
    plan = RunPlan(harness, options.selection)
    unfrozen = []
    if plan.freezes:  # Other runs start sooner without the modules of races and soaks.
        from mpharness.run.races.disturbers import remarks_on_freezing

        unfrozen = remarks_on_freezing(harness)
    start = harness.start("check", plan.total + plan.deferred, [*plan.remarks, *unfrozen])
    yield structs.replace(start, deferred=plan.deferred, start_ups=tuple(plan.start_ups))
    score = Score()
    score.add(start)
    if expected:
        score.add(expected)
        yield expected
    yield from harness.notes  # They come at once, since such a difference may hang the first communicator.

    if first := next((item for item in plan.items() if will_run(harness, item)), None):
        harness.main.under(harness, first.case.settings, meanwhile=plan.prepare)

    soak = None
    if options.soak:
        from mpharness.run.soak import Soak

        soak = Soak(harness, plan, options.soak * _share_of_soak(harness, plan), score.known)
    named = bool(options.selection.cases)
    stages: list[Iterable[Record]] = [
        run_cases(
            harness,
            plan.items(),
            shrinking=not named,
            on_batch=soak.remember if soak else None,
            known=score.known,
        )
    ]
    if soak:
        stages.append(soak.run())
    if afterwards:
        stages.append(afterwards(harness))

    for stage in stages:
        for record in stage:
            if isinstance(record, Cases) and (named or afterwards):
                # A replay of a case with no element has done what was asked, and such a case can still leak.
                record = structs.replace(record, empty=0)
            score.add(record)
            yield record
        if score.failed and options.stop_at_failure:
            return


def _share_of_soak(harness: Harness, plan: RunPlan) -> float:
    """Return these processes' share of a soak's time. Those outside MPS get some for the frozen programs."""
    if harness.options.frozen_part == "only":
        return _FROZEN_SHARE if plan.elsewhere else 1
    return 1 - _FROZEN_SHARE if plan.deferred and not plan.start_ups else 1
