"""Reading a case back from its id, and naming it in a command."""

import re
import shlex
from collections.abc import Iterable

from mpharness.spec.cases import PLACEMENTS, Case
from mpharness.spec.collectives import PARTS, collective_named
from mpharness.spec.data import DATA
from mpharness.spec.dtypes import dtype_named
from mpharness.spec.errors import UsageError, look_up
from mpharness.spec.layouts import LAYOUTS
from mpharness.spec.mixing import read_pool
from mpharness.spec.ops import op_named, takes_scalar
from mpharness.spec.programs import RACES, program_case, steps_of
from mpharness.spec.scenarios import SCENARIOS
from mpharness.spec.text import unquoted
from mpharness.spec.topologies import TOPOLOGIES

MOST_TIMES = 100_000
_PROGRAM_REPLAY_SECONDS = 30

_ID = re.compile(
    rf"""(?P<collective>\w+) (?:-(?P<op>[a-z]+))? -(?P<dtype>[a-z]\w*) -(?P<count>\d{{1,18}})
    -(?P<placement>{"|".join(PLACEMENTS)})
    (?:-root(?P<root>\d{{1,9}}))? (?:-offset(?P<offset>\d{{1,9}}))? (?:-(?P<data>{"|".join(DATA)}))?
    (?P<scalar>-devicescalar)?
    (?:-parts\.(?P<parts>[a-z]+))? (?:-layout\.(?P<layout>[a-z]+))? (?:-on\.(?P<topology>[a-z]+))?
    (?:-ranks(?P<ranks>\d{{1,9}}))?
    (?: (?:-pool\.(?P<pool>[0-9a-f.]{{1,200}}))? -(?P<scenario>[a-z]+)(?P<times>\d{{0,9}})
        (?::(?P<program>[\w+:]+))? )?
    (?P<settings>(?:@\w+=[^@]*)*)""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)


def parse_id(text: str) -> Case:
    """Return the case that an id names, or raise a UsageError that says what is wrong with the id."""
    match = _ID.fullmatch(text.strip())
    if not match:
        raise UsageError(
            f"{text!r} is not a case id. An id looks like allreduce-sum-float32-4097-inplace; "
            "`mpharness list --cases` shows them"
        )
    collective = collective_named(match["collective"])
    if collective.reduces != bool(match["op"]):
        needs = "needs an op after its name" if collective.reduces else "takes no op"
        raise UsageError(f"in the case id {text!r}, {collective.name} {needs}")
    if int(match["times"] or 0) > MOST_TIMES:
        raise UsageError(f"in the case id {text!r}, the scenario's number may be at most {MOST_TIMES:,}")
    op = op_named(match["op"]) if match["op"] else None
    if match["scalar"] and not takes_scalar(op):
        raise UsageError(f"in the case id {text!r}: only premulsum has a scalar")
    pool = (match["pool"] or "").lower()
    if pool and not read_pool(pool):
        raise UsageError(
            f"in the case id {text!r}, the pool is mistyped or comes from a newer mpharness. "
            "Copy the id whole from the report"
        )
    settings = (setting.split("=", 1) for setting in match["settings"].split("@")[1:])
    case = Case(
        collective.name,
        op,
        dtype_named(match["dtype"]).name,
        int(match["count"]),
        match["placement"].lower(),
        int(match["root"] or 0),
        int(match["offset"] or 0),
        (match["data"] or "exact").lower(),
        bool(match["scalar"]),
        look_up("scenario", match["scenario"] or "plain", SCENARIOS).name,
        int(match["times"] or 0),
        tuple((name, unquoted(value)) for name, value in settings),
        pool,
        match["program"] or "",
        parts=_key("kind of parts", match["parts"], PARTS),
        layout=_key("layout", match["layout"], LAYOUTS),
        topology=_key("topology", match["topology"], TOPOLOGIES),
        ranks=int(match["ranks"] or 0),
    )
    if case.scenario == RACES:
        if case.times or case.pool or case.device_scalar:
            raise UsageError(f"in the case id {text!r}, a program takes no number, pool or devicescalar")
        if case.parts or case.layout or case.topology or case.ranks:
            raise UsageError(f"in the case id {text!r}, a program takes no parts, layout, topology or ranks")
        return program_case(steps_of(case), like=case)
    if case.program:
        raise UsageError(f"in the case id {text!r}, only the scenario {RACES} has steps")
    return case


def _key(what: str, word: str | None, table: Iterable[str]) -> str:
    return look_up(what, word, {key: key for key in table}) if word else ""


def is_program(case_id: str | None) -> bool:
    """Return whether an id names a program of the suite `races`."""
    return f"-{RACES}:" in (case_id or "")


def case_command(run_command: str, case_id: str, soak: float = 0) -> str:
    """Return the command that replays one case, from that of its run without a selection.

    With `soak`, the case is repeated until it fails, for up to so many seconds. A race may pass any one run,
    so a program is always repeated.
    """
    if is_program(case_id):
        soak = max(soak, _PROGRAM_REPLAY_SECONDS)
    repeating = f" --soak {soak:g} -x" if soak else ""
    return f"{run_command} --case {shlex.quote(case_id)}{repeating}"
