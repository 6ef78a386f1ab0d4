"""The self-test: plant each fault in the real backend, and see whether the real suites catch it."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from math import ceil
from typing import cast

from mpharness.backends.base import Backend
from mpharness.run.batch import Batch, Item
from mpharness.run.harness import Harness
from mpharness.run.runner import batches, records_of
from mpharness.spec.cases import Case
from mpharness.spec.findings import Finding
from mpharness.spec.options import Selection
from mpharness.spec.records import Record, Table
from mpharness.spec.selecting import select, why_skipped
from mpharness.tools.faults.catalogue import FAULTS, Fault
from mpharness.tools.faults.wrapper import Faulty


def selftest(harness: Harness) -> Iterator[Record]:
    """Yield the records of the self-test.

    The cases first run with no fault, as a control. Only those that pass there can catch one.
    """
    cases_by_fault = _cases_by_fault(harness)
    control = list(dict.fromkeys(case for cases in cases_by_fault for case in cases))
    yield harness.start("selftest", len(control))
    yield from harness.notes
    clean = set()
    for batch in _run_with(harness, FAULTS[0]._replace(when=lambda site: False), control):
        yield from records_of(batch)
        clean |= {each.case for each in batch.results if each.status == "passed" and not each.findings}

    rows = []
    for fault, cases in zip(FAULTS, cases_by_fault, strict=True):
        usable = [case for case in cases if case in clean]
        if not usable:
            lack = "its cases do not pass even without it" if cases else "the backend lacks what it needs"
            rows.append((fault.name, "not planted", _obstacle(harness, fault) or lack))
        elif found := _catch(harness, fault, usable * ceil(fault.min_calls / len(usable))):
            kind = "note" if found.note else found.kind
            rows.append((fault.name, "caught", f"{kind}: {found.cause}"))
        else:
            rows.append((fault.name, "MISSED", ""))
            message = f"{len(usable)} cases gave no {fault.kind} with this fault planted: {fault.name}"
            yield Finding(kind="error", message=message, cause="a planted fault was not caught")

    counts = Counter(outcome for _, outcome, _ in rows)
    title = f"Self-test: {counts['caught']} of {counts['caught'] + counts['MISSED']} planted faults caught"
    yield Table(name="selftest", title=title, columns=("fault", "result", "how"), rows=tuple(rows))


def _cases_by_fault(harness: Harness) -> list[list[Case]]:
    """Return, for each fault, some of the very cases of a plain run."""

    @cache
    def cases_of(suite: str) -> list[Case]:
        return list(select(Selection(suites=(suite,)), harness.contract, harness.size))

    parts = []
    for fault in FAULTS:
        chosen: dict[Hashable, Case] = {}
        if not _obstacle(harness, fault):
            for case in filter(fault.fits, cases_of(fault.suite)):
                if fault.each(case) not in chosen and not why_skipped(case, harness.contract, harness.size):
                    chosen[fault.each(case)] = case
        parts.append(list(chosen.values()))
    return parts


def _obstacle(harness: Harness, fault: Fault) -> str | None:
    if harness.size < fault.min_ranks:
        return f"it needs {fault.min_ranks} ranks"
    if fault.ruled_out(harness.contract):
        return "the backend's limits rule it out"
    return "it needs a GPU" if fault.gpu and harness.backend.memory != "gpu" else None


def _run_with(harness: Harness, fault: Fault, cases: Sequence[Case]) -> Iterator[Batch]:
    """Run cases on a copy of the harness whose backend has this fault."""
    backend = cast(Backend, Faulty(harness.backend, fault.act, fault.when))
    return batches(replace(harness, backend=backend), (Item(case, harness.options.seed) for case in cases))


def _catch(harness: Harness, fault: Fault, cases: Sequence[Case]) -> Finding | None:
    """Return a finding of the kind that is due, with the commonest cause in the first batch that has one."""
    note = fault.note or (fault.kind == "ranks-disagree" and not harness.contract.same_bits)
    for batch in _run_with(harness, fault, cases):
        findings = [found for result in batch.results for found in result.findings]
        if due := [found for found in findings if (found.kind, found.note) == (fault.kind, note)]:
            causes = Counter(found.cause for found in due)
            return max(due, key=lambda found: causes[found.cause])
    return None
