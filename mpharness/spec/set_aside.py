"""Which cases a run leaves out when it goes on in fresh processes after a crash, a hang or an error.

A case that ends its processes is *lost*. Lost cases are grouped by what their calls have in common, for as
long as no call of a case that survived has all of that too. Once a group has three of them, the later cases
that are like them are set aside. A group starts as narrow as one call and widens only as far as each new loss
forces it to, so that a fault in float16 does not hide AllReduce.

All of this follows from the order of the cases and the list of losses, so every process decides alike.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

from mpharness.spec.cases import PLAIN, Case, Settings
from mpharness.spec.dtypes import DTYPES
from mpharness.spec.settings import forced_algorithms

LOSSES_ALIKE = 3
"""So many lost cases that are alike set the others of their sort aside."""
MOST_LOSSES_OF_ONE_SORT = 24
"""So many set the rest of their collective or scenario aside, whatever they have in common."""
MOST_LOSSES = 100
"""So many set all the rest aside."""

MOST_CAUSES = 20
"""The failures of so many causes are shrunk."""

_PLURALS = {"crash": "crashes", "hang": "hangs", "error": "errors on some ranks"}
_DEFAULTS = {
    *(("op", "none"), ("root", "0"), ("offset", "0"), ("data", "exact"), ("scenario", PLAIN)),
    *(("layout", "packed"), ("parts", "usual"), ("topology", "none")),
}
"""Features that a reason does not name, as an id does not."""


class Resume(NamedTuple):
    """What the earlier processes of a run have done."""

    reported: int = 0
    """How many cases they have reported, in order. The lost ones are not counted."""
    lost: tuple[tuple[str, str], ...] = ()
    """The id of each lost case, with the kind of its finding. The supervisor has reported these."""
    failed_setups: tuple[int, ...] = ()
    """The values that `reported` had whenever processes ended before they came to their first case."""
    case_timeout: float | None = None
    """After a hang, the seconds for which a case may go without progress before it is set aside."""
    to_shrink: tuple[tuple[str, str, str], ...] | None = ()
    """The id, kind and cause of the first failure of each cause. It is `None` once shrinking is over."""

    @staticmethod
    def from_json(fields: Sequence[Any]) -> "Resume":
        """Return the one that JSON has made lists of."""
        reported, lost, failed_setups, case_timeout, to_shrink = fields
        failures = None if to_shrink is None else tuple(map(tuple, to_shrink))
        return Resume(reported, tuple(map(tuple, lost)), tuple(failed_setups), case_timeout, failures)


class HasCase(Protocol):
    """An entry of a run's plan."""

    @property
    def case(self) -> Case: ...


T = TypeVar("T", bound=HasCase)


def remaining(
    items: Iterable[T],
    resume: Resume,
    ranks: int,
    calls_of: Callable[[T], Sequence[Case]],
    *,
    by_algorithm: bool = False,
    must_run: Callable[[Case], bool] | None = None,
) -> Iterator[tuple[T, str | None]]:
    """Yield each item that has not been reported, with the reason for which it is set aside, if it is.

    `items` are all those of the run, in order. `calls_of` gives none for one that is skipped or disabled.
    With `by_algorithm`, a case that is lost under a forced algorithm sets aside the rest of that one alone.
    A case that `must_run` is not set aside for being like a lost one.
    """
    lost = dict(resume.lost)
    history = LossHistory()
    lost_algorithms: set[Settings] = set()
    unseen_losses = set(lost)
    broken_settings: set[Settings] = set()
    position, next_setup_failed = 0, False
    for item in items:
        case = item.case
        algorithm = forced_algorithms(case.settings) if by_algorithm else ()
        runs = calls_of(item)
        calls = [] if algorithm else [CallClass.of(call, case, ranks) for call in runs]
        if case.id in lost:
            unseen_losses.discard(case.id)
            if algorithm:
                lost_algorithms.add(algorithm)
            else:
                history.add_loss(case, calls, lost[case.id])
            continue
        next_setup_failed |= position in resume.failed_setups
        reason = history.reason_to_set_aside(case, calls) if calls else None
        if runs and algorithm in lost_algorithms:
            reason = f"set aside after a case under {' '.join(map('='.join, algorithm))} ended its processes"
        if reason and must_run and must_run(case):
            reason = None
        if runs and not reason:
            if next_setup_failed:
                broken_settings.add(case.settings)
                next_setup_failed = False
            if case.settings in broken_settings:
                reason = "set aside: the processes failed before they could run a case"
            elif unseen_losses:
                history.add_survivor(calls)
        if position >= resume.reported:
            yield item, reason
        position += 1


class CallClass(NamedTuple):
    """What some calls have in common."""

    features: frozenset[tuple[str, str]]
    """Pairs such as `("dtype", "float16")`."""
    fewest_elements: int
    most_elements: int | None
    """`None` if there is no upper limit."""
    fewest_bytes: int

    @staticmethod
    def of(call: Case, case: Case, ranks: int) -> "CallClass":
        """Return the narrowest `CallClass` that covers one call of a case."""
        features = {
            "collective": call.collective,
            "op": call.op or "none",
            "reduces": "yes" if call.op else "no",
            "dtype": call.dtype,
            "dtype kind": DTYPES[call.dtype].kind,
            "placement": call.placement,
            "root": "0" if call.root == 0 else "not 0",
            "offset": "0" if call.offset == 0 else "not 0",
            "data": call.data,
            "count parity": "odd" if call.elements % 2 else "even",
            "scenario": case.scenario,
            "layout": call.layout or "packed",
            "parts": call.parts or "usual",
            "topology": call.topology or "none",
            **dict(case.settings),
        }
        return CallClass(
            frozenset(features.items()), call.elements, call.elements, call.largest_buffer(ranks)
        )

    def covers(self, call: "CallClass") -> bool:
        """Return whether one call has all that these calls have in common."""
        return (
            self.features <= call.features
            and self.fewest_elements <= call.fewest_elements
            and (self.most_elements is None or call.fewest_elements <= self.most_elements)
            and self.fewest_bytes <= call.fewest_bytes
        )

    def widened(self, call: "CallClass") -> list["CallClass"]:
        """Return the narrowest classes that also cover this call, with the likelier one first.

        Calls of different counts suggest a fault from some size up, and otherwise one between those counts.
        """
        count = call.fewest_elements
        unlimited = CallClass(
            self.features & call.features,
            min(self.fewest_elements, count),
            None,
            min(self.fewest_bytes, call.fewest_bytes),
        )
        if self.most_elements is None:
            return [unlimited]
        limited = unlimited._replace(most_elements=max(self.most_elements, count))
        if self.fewest_elements == self.most_elements == count:
            return [limited]
        return [unlimited, limited]

    def __str__(self) -> str:
        """Return words for the cases that it covers, such as "cases with dtype float16"."""
        features = dict(self.features)
        if "dtype" in features:
            del features["dtype kind"]
        if self.most_elements == self.fewest_elements:
            del features["count parity"]
        reduces = features.pop("reduces", None) == "yes"
        parts = ["a reduction"] if reduces and "op" not in features else []
        parts += [f"{name} {value}" for name, value in sorted(features.items() - _DEFAULTS)]
        if self.most_elements == self.fewest_elements:
            parts.append(f"count {self.fewest_elements}")
        elif self.most_elements is not None:
            parts.append(f"counts from {self.fewest_elements} to {self.most_elements}")
        elif self.fewest_elements:
            parts.append(f"counts from {self.fewest_elements} and buffers from {self.fewest_bytes} bytes up")
        return f"cases with {', '.join(parts)}" if parts else "cases of all sorts"


@dataclass
class LossGroup:
    """Lost cases that failed in one way and have something in common."""

    kind: str
    candidates: Sequence[CallClass]
    """The first case has one for each call, since any may be at fault. From the second on there is one."""
    losses: int = 1
    reason: str = ""
    """What the reports say of the cases that are set aside for being like these."""


class LossHistory:
    """The cases that were lost and those that survived, up to some point of a run."""

    def __init__(self) -> None:
        self._groups: list[LossGroup] = []
        self._survivors: dict[CallClass, None] = {}
        self._losses_by_sort: Counter[str] = Counter()

    def add_survivor(self, calls: Sequence[CallClass]) -> None:
        self._survivors.update(dict.fromkeys(calls))

    def add_loss(self, case: Case, calls: Sequence[CallClass], kind: str) -> None:
        """Add the case to the group with which it has most in common, or begin a new group."""
        self._losses_by_sort[_sort_of(case)] += 1
        calls = list(dict.fromkeys(calls))
        choices = [
            (group, call_class)
            for group in self._groups
            if group.kind == kind
            for candidate in group.candidates
            for call in calls
            for call_class in candidate.widened(call)
        ]
        choices.sort(key=lambda choice: (-choice[0].losses, -len(choice[1].features)))
        for group, call_class in choices:
            if not self._covers_a_survivor(call_class):
                group.candidates = [call_class]
                group.losses += 1
                any_size = CallClass(call_class.features, 0, None, 0)
                telling = call_class if self._covers_a_survivor(any_size) else any_size
                group.reason = f"set aside after {_PLURALS.get(kind, 'failures')} in {telling}"
                return
        self._groups.append(LossGroup(kind, calls))

    def _covers_a_survivor(self, call_class: CallClass) -> bool:
        # The latest survivors are the most like the latest loss, and so end the search soonest.
        return any(map(call_class.covers, reversed(self._survivors)))

    def resembles_a_loss(self, calls: Sequence[CallClass]) -> bool:
        """Return whether a call has all that tells some lost cases, however few, from the survivors."""
        harmless = frozenset.intersection(*(survivor.features for survivor in self._survivors))
        return any(
            call_class._replace(features=call_class.features - harmless).covers(call)
            for group in self._groups
            for call_class in group.candidates
            for call in calls
        )

    def reason_to_set_aside(self, case: Case, calls: Sequence[CallClass]) -> str | None:
        """Return why this case is not worth another restart, or `None` if it is to run."""
        for group in self._groups:
            if group.losses >= LOSSES_ALIKE and any(map(group.candidates[0].covers, calls)):
                return group.reason
        if self._losses_by_sort[_sort_of(case)] >= MOST_LOSSES_OF_ONE_SORT:
            return (
                f"set aside after {MOST_LOSSES_OF_ONE_SORT} cases of {_sort_of(case)} ended their processes"
            )
        if self._losses_by_sort.total() >= MOST_LOSSES:
            return f"set aside after {MOST_LOSSES} cases ended their processes"
        return None


def _sort_of(case: Case) -> str:
    return case.collective if case.scenario == PLAIN else f"the scenario {case.scenario}"
