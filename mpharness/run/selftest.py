"""The self-test: plant each fault in the real backend, and see whether the real suites catch it."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import cast

from mpharness.backends.base import Backend
from mpharness.backends.faults.catalogue import FAULTS, Fault
from mpharness.backends.faults.wrapper import Faulty
from mpharness.run.batch import Item
from mpharness.run.check import Scribe
from mpharness.run.rig import Rig
from mpharness.run.runner import run_cases
from mpharness.spec.cases import Case
from mpharness.spec.findings import Finding, Verdict
from mpharness.spec.options import Selection
from mpharness.spec.records import Table
from mpharness.spec.selecting import select, why_skipped


def selftest(rig: Rig) -> Verdict:
    """The cases first run with no fault, as a control. Only those that pass there can catch one."""
    parts = _parts(rig)
    control = list(dict.fromkeys(case for cases in parts for case in cases))
    scribe, clean = Scribe(rig), set()
    scribe.record(rig.start("selftest", len(control)))
    with _planted(rig, FAULTS[0]._replace(when=lambda site: False)):
        for batch in run_cases(rig, (Item(case, rig.options.seed) for case in control)):
            scribe.record_batch(batch)
            clean |= {each.case for each in batch.results if each.status == "passed" and not each.findings}

    rows = []
    for fault, cases in zip(FAULTS, parts, strict=True):
        usable = [case for case in cases if case in clean]
        if not usable:
            rows.append((fault.name, "not planted", _obstacle(rig, fault) or _lack(cases)))
        elif found := _catch(rig, fault, usable * -(-fault.min_calls // len(usable))):
            kind = "note" if found.note else found.kind
            rows.append((fault.name, "caught", f"{kind}: {found.cause}"))
        else:
            rows.append((fault.name, "MISSED", ""))
            message = f"{len(usable)} cases gave no {fault.kind} with this fault planted: {fault.name}"
            scribe.record(Finding(kind="error", message=message, cause="a planted fault was not caught"))
    counts = Counter(outcome for _, outcome, _ in rows)
    title = f"Self-test: {counts['caught']} of {counts['caught'] + counts['MISSED']} planted faults caught"
    scribe.record(Table(name="selftest", title=title, columns=("fault", "result", "how"), rows=tuple(rows)))
    return scribe.verdict


def _parts(rig: Rig) -> list[list[Case]]:
    """For each fault, some of the very cases of a plain run."""

    @cache
    def cases_of(suite: str) -> list[Case]:
        cases = select(Selection(suites=(suite,)), rig.contract, rig.size)
        return [case for case in cases if not why_skipped(case, rig.contract, rig.size)]

    parts = []
    for fault in FAULTS:
        chosen: dict[Hashable, Case] = {}
        for case in () if _obstacle(rig, fault) else filter(fault.fits, cases_of(fault.suite)):
            chosen.setdefault(fault.each(case), case)
        parts.append(list(chosen.values()))
    return parts


def _obstacle(rig: Rig, fault: Fault) -> str | None:
    if rig.size < fault.min_ranks:
        return f"it needs {fault.min_ranks} ranks"
    return "it needs a GPU" if fault.gpu and rig.backend.memory != "gpu" else None


def _lack(cases: Sequence[Case]) -> str:
    return "its cases do not pass even without it" if cases else "the backend lacks what it needs"


@contextmanager
def _planted(rig: Rig, fault: Fault) -> Iterator[None]:
    real = rig.backend
    rig.backend = cast(Backend, Faulty(real, fault.act, fault.when))
    try:
        yield
    finally:
        rig.backend = real


def _catch(rig: Rig, fault: Fault, cases: Sequence[Case]) -> Finding | None:
    """A finding of the kind that is due, with the commonest cause in the first batch that has one."""
    note = fault.note or (fault.kind == "ranks-disagree" and not rig.contract.same_bits)
    with _planted(rig, fault):
        for batch in run_cases(rig, (Item(case, rig.options.seed) for case in cases)):
            findings = [found for result in batch.results for found in result.findings]
            if due := [found for found in findings if (found.kind, found.note) == (fault.kind, note)]:
                causes = Counter(found.cause for found in due)
                return max(due, key=lambda found: causes[found.cause])
    return None
