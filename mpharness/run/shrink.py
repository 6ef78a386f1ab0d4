"""Shrinking: for each cause of failure, the smallest case that still fails in that way.

Every process takes the same steps, since they follow only from results and times that all have agreed on.
"""

from collections.abc import Iterator, Sequence
from typing import cast

from mpharness.run.batch import CaseOutcome, Item, run_batch
from mpharness.run.harness import Harness
from mpharness.run.races.shrink import shrink_programs
from mpharness.spec.cases import PLAIN, Case
from mpharness.spec.data import ORDINARY
from mpharness.spec.findings import Finding, FindingKind
from mpharness.spec.ids import parse_id
from mpharness.spec.limits import fitted
from mpharness.spec.records import Shrunk
from mpharness.spec.scenarios import SCENARIOS
from mpharness.spec.set_aside import MOST_CAUSES, CallClass, LossHistory

KindAndCause = tuple[str, str]

_REPEATS = 3
"""A smaller case must fail so many times more. If one call in ten fails, chance does that once in 1,000."""
_AT_ONCE = 1 << 18
"""The candidates of one batch may have so many elements together."""


def shrink(harness: Harness, results: Sequence[CaseOutcome], seconds: float) -> Iterator[Shrunk]:
    """Yield a smaller case for the first failure of each cause, ending within a batch or two of `seconds`.

    All processes call this with the same results. Errors are left alone: after one a library may fail every
    call, which a fresh process would not. After a restart, the earlier processes' failures are shrunk too.
    """
    if resume := harness.options.resume:
        if resume.to_shrink is None:
            return
        results = [*(_earlier_failure(harness, *failure) for failure in resume.to_shrink), *results]
    yield from _shrink_cases(harness, [each for each in results if not each.case.program], seconds)
    yield from shrink_programs(harness, [each for each in results if each.case.program])


def _earlier_failure(harness: Harness, case_id: str, kind: str, cause: str) -> CaseOutcome:
    finding = Finding(kind=cast(FindingKind, kind), message="", cause=cause)
    return CaseOutcome(parse_id(case_id), case_id, harness.options.seed, "failed", findings=(finding,))


def _call_classes(case: Case, ranks: int) -> list[CallClass]:
    return [CallClass.of(call, case, ranks) for call in SCENARIOS[case.scenario].calls(case, ranks)]


def _losses_unlike(harness: Harness, survivor: Case) -> LossHistory | None:
    """Return the cases that ended earlier processes, if any, with what tells them from one that did not."""
    resume = harness.options.resume
    survived = _call_classes(survivor, harness.size) if resume and resume.lost else ()
    if not (resume and survived):
        return None
    history = LossHistory()
    history.add_survivor(survived)
    for case_id, kind in resume.lost:
        case = parse_id(case_id)
        history.add_loss(case, _call_classes(case, harness.size), kind)
    return history


def _shrink_cases(harness: Harness, results: Sequence[CaseOutcome], seconds: float) -> Iterator[Shrunk]:
    by_symptom: dict[KindAndCause, list[CaseOutcome]] = {}
    for result in results:
        for finding in result.findings:
            if finding.kind != "error" and (harness.options.strict or not finding.note):
                by_symptom.setdefault((finding.kind, finding.cause), []).append(result)
    commonest = sorted(by_symptom.items(), key=lambda entry: -len(entry[1]))[:MOST_CAUSES]

    done = set()
    for number, (symptom, (first, *_)) in enumerate(commonest):
        if first.id in done or seconds <= 0:
            continue
        done.add(first.id)
        # The first causes matter most, and what they leave goes to the next.
        search = _Search(harness, first, symptom, seconds / min(len(commonest) - number, 2))
        smallest = search.smallest()
        seconds -= search.spent
        if smallest != first.case:
            replay = harness.replay.for_case(harness.options, first.seed, smallest.id)
            yield Shrunk(case=first.id, smallest=smallest.id, replay=replay)


class _Search:
    """The search for the smallest case that shows one symptom."""

    def __init__(self, harness: Harness, result: CaseOutcome, symptom: KindAndCause, seconds: float) -> None:
        self._harness, self._result, self._symptom, self._seconds = harness, result, symptom, seconds
        self._losses = _losses_unlike(harness, result.case)
        self.spent = 0.0

    def smallest(self) -> Case:
        """Return the smallest case found. Data follows from a case's id, so each candidate must be run."""
        best = self._result.case
        tried = {best}
        while True:
            for batch in _batches([case for case in self._simpler(best) if case not in tried]):
                if self.spent >= self._seconds:
                    return best
                failing = self._failing(batch)
                tried.update(case for case in batch if case not in failing)
                if confirmed := next((case for case in failing[:3] if self._confirms(case)), None):
                    best = confirmed
                    break
            else:
                return best

    def _simpler(self, case: Case) -> list[Case]:
        harness = self._harness
        if harness.executor:
            return harness.executor.simpler(case)
        steps = dict.fromkeys(fitted(step, harness.contract, harness.size) for step in simpler(case))
        return [
            step
            for step in steps
            if step != case
            and step.elements <= case.elements
            and step.offset <= case.offset
            and not (self._losses and self._losses.resembles_a_loss(_call_classes(step, harness.size)))
        ]

    def _confirms(self, case: Case) -> bool:
        return len(self._failing([case] * _REPEATS)) == _REPEATS

    def _failing(self, cases: list[Case]) -> list[Case]:
        batch = run_batch(self._harness, [Item(case, self._result.seed) for case in cases])
        self.spent += batch.seconds
        return [
            result.case
            for result in batch.results
            if result.status == "failed" and any((f.kind, f.cause) == self._symptom for f in result.findings)
        ]


def simpler(case: Case) -> list[Case]:
    """Return the cases that are simpler than this in one respect, the cheapest first."""
    steps = [case._replace(scenario=PLAIN, times=0, pool="")]
    steps += [case._replace(elements=count) for count in _fewer(case.elements)]
    steps += [case._replace(times=times) for times in _fewer(case.times)]
    steps += [case._replace(offset=offset) for offset in (0, 1) if offset < case.offset]
    steps += [
        case._replace(root=0),
        case._replace(device_scalar=False),
        case._replace(placement="outofplace"),
    ]
    steps += [case._replace(layout=""), case._replace(topology=""), case._replace(parts="")]
    steps += [case._replace(ranks=ranks) for ranks in (0, *_fewer(case.ranks))]
    if case.data in ORDINARY:
        steps.append(case._replace(data="exact"))
    others = (step for step in dict.fromkeys(steps) if step != case)
    return sorted(others, key=lambda step: step.elements * max(step.times, 1))


def _fewer(number: int) -> list[int]:
    """Return the smallest numbers, the neighbours of powers of two, and steps that close in on it."""
    powers = [1 << power for power in range(number.bit_length())]
    counts = {*range(1, 9), *(power + step for power in powers for step in (-1, 0, 1))}
    counts.update(number - power for power in powers)
    counts.update(number % power for power in powers)
    return sorted(count for count in counts if 0 < count < number)


def _batches(cases: list[Case]) -> Iterator[list[Case]]:
    batch: list[Case] = []
    load = 0
    for case in cases:
        batch.append(case)
        load += (case.elements + _AT_ONCE // 16) * max(case.times, 1)
        if load >= _AT_ONCE:
            yield batch
            batch, load = [], 0
    if batch:
        yield batch
