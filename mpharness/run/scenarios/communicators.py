"""The part of a scenario that says on which communicators its calls are made."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from msgspec import structs

from mpharness.backends.base import Identity
from mpharness.memory.base import Region
from mpharness.run.context import CaseContext
from mpharness.run.harness import Harness
from mpharness.run.ranks import Communicator, communicator_of
from mpharness.run.scenarios import elastic
from mpharness.spec.cases import Case
from mpharness.spec.errors import LibraryError
from mpharness.spec.scenarios import Scenario
from mpharness.watchdog.progress import Step

_KEY_STEP = 3
"""The keys of a split are multiples of this, since only their order may count."""


class Workload(NamedTuple):
    """The calls that a case makes on one communicator."""

    comm: Communicator
    calls: Sequence[Case]
    regions: Sequence[Region] = ()
    """If there are any, each member's buffers lie in its one of these, and not in its arena."""


def _main(context: CaseContext, scenario: Scenario) -> list[Workload]:
    return [_all_calls(context, scenario, context.comm)]


def _main_and_new(context: CaseContext, scenario: Scenario) -> list[Workload]:
    """The first two calls are made on the main communicator, and the others on a new one."""
    calls = _all_calls(context, scenario, context.comm).calls
    return [Workload(context.comm, calls[:2]), Workload(second_communicator(context), calls[2:])]


def second_communicator(context: CaseContext) -> Communicator:
    """Make another communicator of all ranks, which lasts as long as the case."""
    return _verified(context, [context.harness.create("second")])[0]


def _on_each(
    make: Callable[[CaseContext], list[Communicator]], context: CaseContext, scenario: Scenario
) -> list[Workload]:
    """All the calls are made on each of the communicators that `make` returns."""
    context.harness.drain()
    context.harness.progress.step(Step.CREATING)
    return [_all_calls(context, scenario, comm) for comm in _verified(context, make(context))]


def _all_calls(context: CaseContext, scenario: Scenario, comm: Communicator) -> Workload:
    return Workload(comm, scenario.calls(context.case, comm.size))


def _create(context: CaseContext) -> list[Communicator]:
    return [context.harness.create("new")]


def _create_by(way: str, context: CaseContext) -> list[Communicator]:
    harness = context.harness
    return [communicator_of(way, range(harness.size), harness.local_ranks, harness.backend.create_by(way))]


def _init_all(context: CaseContext) -> list[Communicator]:
    harness = context.harness
    name, ranks = f"of process {harness.world.process}", harness.backend.context.ranks
    return [communicator_of(name, ranks, harness.local_ranks, harness.backend.create_by("initall"))]


def _even_and_odd(context: CaseContext) -> list[Communicator]:
    """Two ranks stay together, since each alone would have nobody to talk to."""
    downwards = range(context.harness.size)[::-1]
    if len(downwards) <= 2:
        return _split(context, {"reversed": list(downwards)})
    even = [rank for rank in downwards if rank % 2 == 0]
    odd = [rank for rank in downwards if rank % 2 == 1]
    return _split(context, {"even": even, "odd": odd})


def _overlapping(context: CaseContext) -> list[Communicator]:
    size = context.harness.size
    return _split(context, {"lower": list(range(size - 1))}) + _split(
        context, {"upper": list(range(1, size))}
    )


def _shrunk(context: CaseContext) -> list[Communicator]:
    harness = context.harness
    excluded = (harness.size - 1) // 2
    handles = harness.backend.shrink(context.comm.handles, [excluded])
    others = [rank for rank in range(harness.size) if rank != excluded]
    return [communicator_of("shrunk", others, harness.local_ranks, handles)]


def _grown(context: CaseContext) -> list[Communicator]:
    (lower_half,) = _split(context, {"lower": list(range(context.harness.size // 2))})
    return [elastic.grown(context, lower_half)]


def _split_after_revoke(context: CaseContext) -> list[Communicator]:
    return _even_and_odd(structs.replace(context, comm=elastic.revoked(context)))


def _split_with_sharing(context: CaseContext) -> list[Communicator]:
    """The calls take turns on the parts and on their parent, whose buffers and connections they share."""
    (parent,) = _create_by("splitshare", context)
    return [*_even_and_odd(structs.replace(context, comm=parent)), parent]


def _split(context: CaseContext, teams: dict[str, list[int]]) -> list[Communicator]:
    """Split off one communicator for each list of ranks, in the list's order."""
    harness = context.harness
    colors = {rank: color for color, team in enumerate(teams.values()) for rank in team}
    keys = {rank: _KEY_STEP * place for team in teams.values() for place, rank in enumerate(team)}
    handles = harness.backend.split(
        context.comm.handles,
        [colors.get(local.rank) for local in harness.local_ranks],
        [keys.get(local.rank, 0) for local in harness.local_ranks],
    )
    return [communicator_of(name, team, harness.local_ranks, handles) for name, team in teams.items()]


def _verified(context: CaseContext, comms: list[Communicator]) -> list[Communicator]:
    """Hold new communicators to their ranks, sizes and devices, and have them destroyed after the case."""
    harness = context.harness
    for comm in reversed(comms):
        context.resources.callback(harness.destroy, comm)
    if "identity" in harness.contract.features:
        mistakes = (mistake for comm in comms for mistake in _mistakes(harness, comm))
        if mistake := first_of_all(harness, next(mistakes, None)):
            raise LibraryError(mistake)
    return comms


def _mistakes(harness: Harness, comm: Communicator) -> Iterator[str]:
    for rank, local, handle in comm.members:
        who = f"in the communicator {comm.name!r}, the job's rank {local.rank}"
        if handle is None:
            yield f"a communicator is missing: {who} was given no handle"
            continue
        told, due = harness.backend.identify(handle), Identity(rank, comm.size, local.device)
        for what, got, right in zip(Identity._fields, told, due, strict=True):
            if got != right and (what, got) != ("device", -1):
                yield f"a communicator has the wrong {what}: {who} is told {got}, not {right}"


def first_of_all(harness: Harness, text: str | None) -> str | None:
    """Return, in every process, the text of the lowest process that has one."""
    harness.progress.step(Step.MEETING)
    return harness.world.combine(text, lambda texts: next(filter(None, texts), None))


COMMUNICATORS: dict[str, Callable[[CaseContext, Scenario], list[Workload]]] = {
    "main": _main,
    "main and new": _main_and_new,
    "create": partial(_on_each, _create),
    "nonblocking": partial(_on_each, partial(_create_by, "nonblocking")),
    "commid": partial(_on_each, partial(_create_by, "commid")),
    "initall": partial(_on_each, _init_all),
    "split": partial(_on_each, _even_and_odd),
    "overlap": partial(_on_each, _overlapping),
    "shrink": partial(_on_each, _shrunk),
    "scalable": partial(_on_each, partial(_create_by, "scalable")),
    "suspend": partial(_on_each, lambda context: [elastic.resumed(context)]),
    "splitshare": partial(_on_each, _split_with_sharing),
    "grow": partial(_on_each, _grown),
    "revoke": partial(_on_each, _split_after_revoke),
    "shrinkabort": partial(_on_each, lambda context: [elastic.shrunk_after_abort(context)]),
}
