"""The suites. Each is a function from the axes to its cases."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from mpharness.spec.cases import Case
from mpharness.spec.suites import collectives, groups
from mpharness.spec.suites.axes import Axes


class Suite(NamedTuple):
    name: str
    summary: str
    cases: Callable[[Axes], Iterable[Case]]
    plain: bool = True
    """Part of a run that names no suite."""


SUITES = {
    suite.name: suite
    for suite in (
        Suite("collectives", "single calls: every collective, dtype, op and placement", collectives.cases),
        Suite("groups", "several calls in one group", groups.cases),
    )
}
