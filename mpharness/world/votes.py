"""Finding the odd one out among values that should be the same everywhere."""

from collections.abc import Hashable
from typing import Generic, NamedTuple, TypeVar

Subject = TypeVar("Subject", bound=Hashable)

_VALUES_KEPT = 8
"""No more values than this are kept for one subject, so that votes do not grow with the job."""


class VoterGroup(NamedTuple):
    """The voters that hold one value. Voters are ranks or processes."""

    value: Hashable
    size: int
    lowest: int
    """The lowest of the voters."""


class Disagreement(NamedTuple):
    """The largest and the smallest group. Among equals, that of the lowest voter counts as the usual."""

    usual: VoterGroup
    odd: VoterGroup


class Votes(Generic[Subject]):
    """The values that voters hold on some subjects."""

    def __init__(self) -> None:
        self._subjects: dict[Subject, dict[Hashable, tuple[int, int]]] = {}

    def add(self, subject: Subject, value: Hashable, voter: int, size: int = 1) -> None:
        """Count `size` votes for a value, of which `voter` casts the first."""
        values = self._subjects.setdefault(subject, {})
        if value in values:
            before, lowest = values[value]
            values[value] = before + size, min(lowest, voter)
        elif len(values) < _VALUES_KEPT:
            values[value] = size, voter

    def update(self, other: "Votes[Subject]") -> None:
        """Count the votes of other voters too."""
        for subject, values in other._subjects.items():
            for value, (size, lowest) in values.items():
                self.add(subject, value, lowest, size)

    def disagreements(self) -> dict[Subject, Disagreement]:
        """Return the subjects on which not all voters agree."""
        found = {}
        for subject, values in self._subjects.items():
            if len(values) > 1:
                groups = [VoterGroup(value, size, lowest) for value, (size, lowest) in values.items()]
                groups.sort(key=lambda group: (-group.size, group.lowest))
                found[subject] = Disagreement(groups[0], groups[-1])
        return found


def merge_votes(parts: list[Votes[Subject]]) -> Votes[Subject]:
    """Return the votes of all parts together."""
    merged: Votes[Subject] = Votes()
    for part in parts:
        merged.update(part)
    return merged
