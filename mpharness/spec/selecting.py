"""From what the user asked for to the cases of a run, one at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, product

from mpharness.spec.cases import PLAIN, Case
from mpharness.spec.collectives import COLLECTIVES
from mpharness.spec.contract import Contract
from mpharness.spec.data import FILE, applies
from mpharness.spec.dtypes import DTYPES
from mpharness.spec.errors import UsageError
from mpharness.spec.options import Selection
from mpharness.spec.programs import call_steps, steps_of
from mpharness.spec.rules import why_undefined
from mpharness.spec.scenarios import SCENARIOS
from mpharness.spec.suites import SUITES, cases_of
from mpharness.spec.suites.axes import Axes
from mpharness.spec.suites.ops import without_uncommon

_MAY_HANG = ("split", "shrink", "overlap", "splitshare", "grow", "revoke", "shrinkabort")
"""These scenarios can leave nodes with unequal numbers of ranks, on which some versions of NCCL hang."""


def select(selection: Selection, contract: Contract, size: int) -> Iterator[Case]:
    """Return the cases of a run, skipped and disabled ones included. Every process gets the same."""
    _require_roots(selection, size)
    cases = (_under_each_setting if selection.settings else _cases)(selection, contract, size)
    if not selection.cases:
        cases = _risky_last(cases)
    shard, shards = selection.shard
    return islice(cases, shard - 1, None, shards)


def why_skipped(case: Case, contract: Contract, size: int) -> str | None:
    """Return why the backend cannot run this case on `size` ranks, or `None` if it can."""
    if case.program:  # It runs with the steps that the backend can make.
        reasons = [step.lacks(contract, size) for step in call_steps(steps_of(case))]
        return reasons[0] if all(reasons) else None
    scenario = SCENARIOS[case.scenario]
    if case.scenario != PLAIN and (reason := scenario.lacks(contract, size) or scenario.refuses(case)):
        return reason
    if (case.opts_in or case.parts) and (reason := why_undefined(case, size)):
        return reason
    op = case.op if COLLECTIVES[case.collective].reduces else None
    if not applies(case.data, DTYPES[case.dtype].kind, op):
        return f"{case.data} data means nothing for this dtype and op"
    if reason := contract.lacks(case, size):
        return reason
    if case.pool or (scenario.mixes and contract.has_limits):
        for call in scenario.calls(case, size):
            if reason := contract.lacks(call, size):
                return f"{reason}, which another call of the case needs"
    return None


def _require_roots(selection: Selection, size: int) -> None:
    roots = [case.root for case in selection.cases if COLLECTIVES[case.collective].rooted]
    if selection.roots != "all":
        roots += selection.roots
    if max(roots, default=0) >= size:
        raise UsageError(f"there is no root {max(roots)} among {size} ranks. Roots go from 0 to {size - 1}")


def _risky_last(cases: Iterable[Case]) -> Iterator[Case]:
    """Yield the cases that may hang a library after all others, so that a hang hides as little as it can."""
    risky = []
    for case in cases:
        if case.scenario in _MAY_HANG:
            risky.append(case)
        else:
            yield case
    yield from risky


def _under_each_setting(selection: Selection, contract: Contract, size: int) -> Iterator[Case]:
    """Yield the cases once for each combination of the values that `--env` names."""
    names = [name for name, _ in selection.settings]
    for values in product(*(values for _, values in selection.settings)):
        named = dict(zip(names, values, strict=True))
        one_value_each = tuple((name, (value,)) for name, value in named.items())
        for case in _cases(replace(selection, settings=one_value_each), contract, size):
            settings = dict(case.settings) | named
            yield case._replace(settings=tuple(sorted(settings.items())))


def _cases(selection: Selection, contract: Contract, size: int) -> Iterable[Case]:
    if selection.cases:
        return selection.cases
    if selection.size_cap is not None:
        return _up_to_cap(selection, selection.size_cap, contract, size)
    if selection.suites:
        return _of_suites(selection.suites, selection, contract, size)
    if selection.counts or selection.sizes or FILE in selection.data:  # Single calls, as in nccl-tests.
        return _of_suites(["collectives", "ops"], selection, contract, size)
    plain_suites = [name for name, suite in SUITES.items() if suite.plain]
    cases = _of_suites(plain_suites, selection, contract, size)
    return (case for case in cases if _keeps_to_named_axes(case, selection, contract, size))


def _of_suites(names: Sequence[str], selection: Selection, contract: Contract, size: int) -> Iterator[Case]:
    """Yield the cases of these suites. Only some see the uncommon ops and dtypes that were not named."""
    crossed = [name for name in names if name == "layouts" or (name == "algorithms" and contract.algorithms)]
    others = [name for name in names if name != "ops" and name not in crossed]
    uncommon: dict[Case, None] = {}
    if "ops" in names:
        uncommon = dict.fromkeys(
            cases_of(["ops"], Axes(replace(selection, suites=tuple(names)), contract, size))
        )
    for case in cases_of(others, Axes(selection, without_uncommon(contract, selection), size)):
        if uncommon:
            uncommon.pop(case, None)
        yield case
    yield from uncommon
    for name in crossed:
        yield from cases_of([name], Axes(selection, contract, size))


def _up_to_cap(selection: Selection, cap: int, contract: Contract, size: int) -> Iterator[Case]:
    """Yield the sweep up to a cap, and then those cases of the default counts that fit in it."""
    sweep = dict.fromkeys(_cases(replace(selection, size_cap=None), contract, size))
    yield from sweep
    for case in _cases(replace(selection, size_cap=None, sizes=()), contract, size):
        wanted = case.scenario == PLAIN or selection.suites
        if wanted and not case.program and case.largest_buffer(size) <= cap and case not in sweep:
            yield case


def _keeps_to_named_axes(case: Case, selection: Selection, contract: Contract, size: int) -> bool:
    """Return whether all the calls of a case have the collectives, ops and dtypes that were named."""
    if not case.pool or not (selection.collectives or selection.ops or selection.dtypes):
        return True
    if why_skipped(case, contract, size):
        return True
    for call in SCENARIOS[case.scenario].calls(case, size):
        if selection.collectives and call.collective not in selection.collectives:
            return False
        if selection.dtypes and call.dtype not in selection.dtypes:
            return False
        if selection.ops and call.op and call.op not in selection.ops:
            return False
    return True
