"""Which combinations of a collective, a layout, a communicator and a scenario mean something."""

from mpharness.spec.cases import Case
from mpharness.spec.collectives import COLLECTIVES
from mpharness.spec.data import FILE
from mpharness.spec.layouts import LAYOUTS
from mpharness.spec.ops import OPS
from mpharness.spec.scenarios import FORMS, SCENARIOS
from mpharness.spec.topologies import TOPOLOGIES


def why_undefined(case: Case, size: int) -> str | None:
    """Return why no backend could run this case in a job of `size` ranks, or `None` if one could."""
    collective, op = COLLECTIVES[case.collective], OPS[case.op] if case.op else None
    name = collective.name
    two_groups = case.topology and TOPOLOGIES[case.topology].joins_groups
    if case.parts and not (collective.ragged or (two_groups and collective.has_count_each_way)):
        return f"{name} has no uneven parts"
    if case.data == FILE:
        return "the data of a file serves only the common collectives, packed and on all ranks"
    if case.placement == "inplace" and not collective.has_inplace:
        return f"{name} is never in place"
    if op and op.scales and (collective.prefix is not None or case.topology):
        return f"{op.name} is defined only over all ranks"
    if case.opts_in and not SCENARIOS[case.scenario].takes_any_call:
        return f"the scenario {case.scenario} serves only the common collectives, packed and on all ranks"
    if collective.synchronizes and case.scenario not in FORMS:
        return f"the scenario {case.scenario} would not show a {name} that is left early"
    if case.layout and (flaw := LAYOUTS[case.layout].flaw(collective, user_op=bool(op and op.user_defined))):
        return flaw
    return _why_no_communicator(case, size)


def _why_no_communicator(case: Case, size: int) -> str | None:
    collective, ranks = COLLECTIVES[case.collective], case.ranks or size
    if ranks > size:
        return f"the case needs {ranks} ranks"
    if collective.rooted and case.root >= ranks:
        return f"there is no root {case.root} among {ranks} ranks"
    if case.topology and TOPOLOGIES[case.topology].joins_groups:
        if not collective.crosses_groups:
            return f"{collective.name} is not defined on an intercommunicator"
        if ranks < 2:
            return "an intercommunicator needs 2 ranks"
    return None
