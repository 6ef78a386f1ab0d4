"""From what the user asked for to the cases of a run, one at a time."""

import re
from collections.abc import Callable, Iterable, Iterator
from fnmatch import translate
from itertools import islice, product

from mpharness.spec.cases import PLAIN, Case
from mpharness.spec.collectives import COLLECTIVES
from mpharness.spec.contract import Contract
from mpharness.spec.data import FILE, applies
from mpharness.spec.dtypes import DTYPES
from mpharness.spec.errors import UsageError
from mpharness.spec.options import Selection
from mpharness.spec.scenarios import SCENARIOS
from mpharness.spec.suites import SUITES, cases_of
from mpharness.spec.suites.axes import Axes


def suites_of(selection: Selection) -> tuple[str, ...]:
    """Sizes, or a file, with no suite named, mean single calls, as a sweep does in nccl-tests."""
    if selection.suites:
        return selection.suites
    if selection.counts or selection.sizes or FILE in selection.data:
        return ("collectives",)
    return tuple(name for name, suite in SUITES.items() if suite.plain)


def select(selection: Selection, contract: Contract, size: int) -> Iterator[Case]:
    """The same in every process. Skipped and disabled cases are among them."""
    roots = [case.root for case in selection.cases if COLLECTIVES[case.collective].rooted]
    roots += () if selection.roots == "all" else selection.roots
    if max(roots, default=0) >= size:
        raise UsageError(f"there is no root {max(roots)} among {size} ranks. Roots go from 0 to {size - 1}")

    def cases() -> Iterable[Case]:
        if selection.cases:
            return selection.cases
        found = cases_of(suites_of(selection), Axes(selection, contract, size))
        return found if selection.suites else filter(keeps_to_named_axes, found)

    def keeps_to_named_axes(case: Case) -> bool:
        """A scenario may derive calls of other kinds. Only naming its suite asks for those."""
        named = selection.collectives, selection.ops, selection.dtypes
        if case.scenario == PLAIN or not any(named) or why_skipped(case, contract, size):
            return True
        calls = SCENARIOS[case.scenario].calls(case, size, contract)
        return all(
            not values or value is None or value in values
            for call in calls
            for value, values in zip((call.collective, call.op, call.dtype), named, strict=True)
        )

    def under_each_setting() -> Iterator[Case]:
        names = [name for name, _ in selection.settings]
        for values in product(*(values for _, values in selection.settings)):
            named = dict(zip(names, values, strict=True))
            for case in cases():
                yield case._replace(settings=tuple(sorted((dict(case.settings) | named).items())))

    part, parts = selection.shard
    return islice(under_each_setting() if selection.settings else cases(), part - 1, None, parts)


def why_skipped(case: Case, contract: Contract, size: int) -> str | None:
    if reason := SCENARIOS[case.scenario].lacks(contract, size):
        return reason
    if not applies(
        case.data, DTYPES[case.dtype].kind, case.op if COLLECTIVES[case.collective].reduces else None
    ):
        return f"{case.data} data means nothing for this dtype and op"
    return contract.lacks(case, size)


def disabler(entries: Iterable[tuple[str, str]]) -> Callable[[str], str | None]:
    """From shell patterns and their reasons, a function that gives the reason for a case's id, if any."""
    whole_ids, patterns = {}, []
    for pattern, reason in entries:
        if re.search(r"[*?[]", pattern):
            patterns.append((re.compile(translate(pattern.lower())).match, reason))
        else:
            whole_ids[pattern.lower()] = reason

    def reason_for(case_id: str) -> str | None:
        lowered = case_id.lower()
        return whole_ids.get(lowered) or next((reason for match, reason in patterns if match(lowered)), None)

    return reason_for if whole_ids or patterns else lambda case_id: None
