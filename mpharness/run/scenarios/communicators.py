"""Scenarios that make communicators. Each is asked who it is, used for several calls, and destroyed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from typing import Any

from mpharness.backends.base import Identity
from mpharness.run.rig import Rig
from mpharness.run.seats import Communicator, Member
from mpharness.run.trial import Trial
from mpharness.spec.cases import Case
from mpharness.spec.errors import LibraryError, Unsupported
from mpharness.watch.post import Step


def create(rig: Rig, case: Case) -> None:
    rig.post.step(Step.CREATING)
    way = case.scenario
    _use(rig, case, [rig.create("new") if way == "create" else rig.adopt(rig.backend.create_by(way), way)])


def init_all(rig: Rig, case: Case) -> None:
    rig.post.step(Step.CREATING)
    handles = rig.backend.create_by("initall")
    _use(rig, case, [_of(rig, f"of process {rig.world.process}", rig.backend.context.ranks, handles)])


def split(rig: Rig, case: Case) -> None:
    """Two ranks stay together, since each alone would have nobody to talk to."""
    down = range(rig.size)[::-1]
    if rig.size > 2:
        teams = {"even": [rank for rank in down if rank % 2 == 0], "odd": [rank for rank in down if rank % 2]}
    else:
        teams = {"reversed": list(down)}
    _use(rig, case, _split(rig, teams))


def overlap(rig: Rig, case: Case) -> None:
    lower = _split(rig, {"lower": list(range(rig.size - 1))})
    upper = _split(rig, {"upper": list(range(1, rig.size))})
    _use(rig, case, lower + upper)


def shrink(rig: Rig, case: Case) -> None:
    excluded = (rig.size - 1) // 2
    rig.drain()
    rig.post.step(Step.CREATING)
    handles = rig.backend.shrink([member.handle for member in rig.comm.members], [excluded])
    _use(rig, case, [_of(rig, "shrunk", [rank for rank in range(rig.size) if rank != excluded], handles)])


def _split(rig: Rig, teams: dict[str, list[int]]) -> list[Communicator]:
    """One communicator for each list of ranks, in the list's order."""
    places = {
        rank: (color, key) for color, team in enumerate(teams.values()) for key, rank in enumerate(team)
    }
    colors, keys = zip(*(places.get(seat.rank, (None, 0)) for seat in rig.seats), strict=True)
    rig.drain()
    rig.post.step(Step.CREATING)
    # Keys need not be ranks: only their order counts.
    handles = rig.backend.split([member.handle for member in rig.comm.members], colors, [3 * k for k in keys])
    return [_of(rig, name, team, handles) for name, team in teams.items()]


def _of(rig: Rig, name: str, ranks: Sequence[int], handles: Sequence[Any]) -> Communicator:
    """Of these ranks of the whole, from a handle for each seat."""
    members = [
        Member(ranks.index(seat.rank), seat, handle)
        for seat, handle in zip(rig.seats, handles, strict=True)
        if seat.rank in ranks
    ]
    return Communicator(name, len(ranks), members)


@contextmanager
def examined(rig: Rig, comms: Sequence[Communicator]) -> Iterator[Sequence[Communicator]]:
    """Hold new communicators to their ranks, sizes and devices, and destroy them afterwards.

    Not after an error of the library, though: that would wait for processes that may never come.
    """
    wrong = _first(rig, next(_mistakes(rig, comms), None))
    ending: Exception | None = LibraryError(wrong) if wrong else None
    try:
        if not wrong:
            yield comms
    except Unsupported as declined:
        ending = declined
    for comm in comms:
        rig.destroy(comm)
    if ending:
        raise ending


def _mistakes(rig: Rig, comms: Sequence[Communicator]) -> Iterator[str]:
    for comm in comms if "identity" in rig.contract.features else ():
        for rank, seat, handle in comm.members:
            who = f"in the communicator {comm.name!r}, the job's rank {seat.rank}"
            if handle is None:
                yield f"a communicator is missing: {who} was given no handle"
                continue
            told, due = rig.backend.identify(handle), Identity(rank, comm.size, seat.device)
            for what, got, right in zip(Identity._fields, told, due, strict=True):
                if got != right and (what, got) != ("device", -1):
                    yield f"a communicator has the wrong {what}: {who} is told {got}, not {right}"


def _first(rig: Rig, text: str | None) -> str | None:
    """That of the lowest process that has one, in every process."""
    rig.post.step(Step.MEETING)
    return rig.world.combine(text, lambda texts: next(filter(None, texts), None))


def _use(rig: Rig, case: Case, comms: Sequence[Communicator]) -> None:
    """Single calls, on the communicators in turn, and in the same order in every process."""
    with examined(rig, comms):
        trials: list[Trial] = []
        for comm in comms:
            trials.append(Trial(rig, case, comm, after=trials[-1] if trials else None))
        for trial in trials:
            trial.fill()

        rig.post.step(Step.CALLING)
        declined: dict[Trial, str] = {}
        for number, trial in product(range(len(trials[0].calls)), trials):
            try:
                if trial not in declined:
                    _make(rig, trial, number)
            except Unsupported as error:  # Only this communicator's ranks know of it.
                declined[trial] = str(error)
        if reason := _first(rig, next(iter(declined.values()), None)):
            raise Unsupported(reason)
        for trial in trials:
            trial.check()


def _make(rig: Rig, trial: Trial, number: int) -> None:
    if len(trial.comm.members) > 1:
        with rig.backend.group():
            trial.make(number)
    else:
        trial.make(number)
