"""Scenarios: what each needs and which calls it makes. `run.scenarios` holds how each issues them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from mpharness.spec.cases import PLAIN, Case
from mpharness.spec.contract import Contract


def _one_call(case: Case, size: int, contract: Contract) -> Sequence[Case]:
    return (case,)


def _same_calls(case: Case, size: int, contract: Contract) -> Sequence[Case]:
    return (case,) * max(case.times, 1)


class Scenario(NamedTuple):
    name: str
    summary: str
    needs: tuple[str, ...] = ()
    """Features of the backend's contract."""
    calls: Callable[[Case, int, Contract], Sequence[Case]] = _one_call
    """The calls whose buffers are in use at once, from the case and the communicator's size."""
    min_ranks: int = 1


SCENARIOS = {
    scenario.name: scenario
    for scenario in (
        Scenario(PLAIN, "one call"),
        Scenario("group", "N calls on separate buffers in one group", ("groups",), _same_calls),
    )
}
