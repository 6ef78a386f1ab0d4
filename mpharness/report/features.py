"""What some calls have in common, and how much of that sets them apart from the cases that passed."""

import math
import re
import sys
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import NamedTuple

from mpharness.report.words import amount
from mpharness.spec.cases import PLAIN, Case
from mpharness.spec.collectives import COLLECTIVES
from mpharness.spec.dtypes import DTYPES
from mpharness.spec.ops import takes_scalar
from mpharness.spec.suspects import case_named

_VALUES_TOLD = 6
_AROUND_COUNT = re.compile(r"(\w+(?:-[a-z]+)?-\w+-)(\d{1,18})(-(?:in|outof)place.*)", re.ASCII)
_CHANCE = 0.02
"""A likeness counts only if cases drawn at random would show it less often than this."""
_MOST_LEFT = 0.75
"""A likeness is told only if it leaves no more than this share of the cases to search."""
_OPTIONAL = ("op", "root", "scalars")
"""Some calls have no value on these axes. A bug that such a call shows cannot depend on the axis."""
_ORDINARY = ("exact data", "plain calls")
_KINDS = {"float": "floats", "signed": "signed integers", "unsigned": "unsigned integers"}


@lru_cache(maxsize=1 << 14)
def _features(call: Case) -> dict[str, str]:
    """Return a call's value on each axis, in the words that follow "only". An empty one says nothing."""
    dtype, root, scalars = DTYPES[call.dtype], "", ""
    if COLLECTIVES[call.collective].rooted:
        root = "roots other than 0" if call.root else "root 0"
    if takes_scalar(call.op):
        scalars = "device scalars" if call.device_scalar else "host scalars"
    return {
        "collective": call.collective,
        "op": call.op or "",
        "dtype": call.dtype,
        "kind": _KINDS.get(dtype.kind, f"{dtype.kind} types"),
        "width": f"{dtype.width}-byte types",
        "placement": "in place" if call.placement == "inplace" else "out of place",
        "parity": "odd counts" if call.elements % 2 else "even counts",
        "offset": "misaligned" if call.offset else "aligned",
        "root": root,
        "data": f"{call.data} data",
        "scalars": scalars,
        "scenario": "plain calls" if call.scenario == PLAIN else f"{call.scenario} cases",
        "company": "" if call.scenario == PLAIN else "outside plain calls",
        "settings": " ".join(f"{name}={value}" for name, value in call.settings),
        "layout": f"the layout {call.layout}" if call.layout else "",
        "parts": f"{call.parts} parts" if call.parts else "",
        "topology": f"the topology {call.topology}" if call.topology else "",
        "ranks": f"{call.ranks} ranks" if call.ranks else "",
    }


def _features_of(call: Case) -> dict[str, str]:
    return _features(call._replace(elements=call.elements % 2, times=0, pool="", program=""))


class Passed:
    """Passed cases, or a sample of them. A set of them is an integer with one bit for each."""

    def __init__(self, ids: Iterable[str], rate: float = 1.0) -> None:
        """`rate` is the share of all passed cases that the ids are. Those without elements prove nothing."""
        self.rate = rate
        self.by_value: defaultdict[str, defaultdict[str, int]] = defaultdict(lambda: defaultdict(int))
        """The sets of cases, by axis and then by value."""
        by_count: defaultdict[int, int] = defaultdict(int)
        # Ids that differ only in their count are parsed once, with a count of the same parity.
        alike: defaultdict[str, int] = defaultdict(int)
        for number, parts in enumerate(filter(None, map(_AROUND_COUNT.fullmatch, ids))):
            before, count, after = parts[1], int(parts[2]), parts[3]
            by_count[count] |= 1 << number
            alike[f"{before}{count % 2}{after}"] |= 1 << number
        for case_id, cases in alike.items():
            if case := case_named(case_id):
                for axis, value in _features_of(case).items():
                    self.by_value[axis][value] |= cases
        self._counts = sorted(by_count)
        self._below = [0, *accumulate(map(by_count.__getitem__, self._counts))]

    def with_counts(self, low: int, high: int = sys.maxsize) -> int:
        """Return the cases whose counts lie in this range."""
        return self._below[bisect_right(self._counts, high)] - self._below[bisect_left(self._counts, low)]

    def with_bytes(self, low: int) -> int:
        """Return the cases whose elements take at least so many bytes."""
        by_dtype = self.by_value["dtype"].items()
        return sum(cases & self.with_counts(-(-low // DTYPES[name].width)) for name, cases in by_dtype)

    def with_values(self, axis: str, values: Iterable[str]) -> int:
        """Return the cases that have one of these values on an axis."""
        return sum(self.by_value[axis].get(value, 0) for value in values)


class Condition(NamedTuple):
    """Something that is true of all the calls of a region."""

    axis: str
    phrase: str
    """The words that follow "only". There are none for a condition that would not help a reader."""
    passed: int
    """The passed cases of which it is true too."""
    choices: int
    """How many conditions like it there are, any of which chance might have picked."""
    terms: int = 1


class CallRegion:
    """The smallest box around some calls that failed: their values on each axis, and their counts."""

    def __init__(
        self, passed: Passed, calls: Iterable[Case] = (), parts: Iterable["CallRegion"] = ()
    ) -> None:
        """It holds these calls, and those of these other regions."""
        self._passed = passed
        self.failures = 0
        self.values: defaultdict[str, set[str]] = defaultdict(set)
        self.low, self.high, self._fewest_bytes = sys.maxsize, 0, sys.maxsize
        for call in calls:
            self._widen(1, call.elements, call.elements, call.elements * DTYPES[call.dtype].width)
            for axis, value in _features_of(call).items():
                self.values[axis].add(value)
        for part in parts:
            self._widen(part.failures, part.low, part.high, part._fewest_bytes)
            for axis, values in part.values.items():
                self.values[axis] |= values

    def _widen(self, failures: int, low: int, high: int, fewest_bytes: int) -> None:
        self.failures += failures
        self.low, self.high = min(self.low, low), max(self.high, high)
        self._fewest_bytes = min(self._fewest_bytes, fewest_bytes)

    def __or__(self, other: "CallRegion") -> "CallRegion":
        return CallRegion(self._passed, parts=(self, other))

    @cached_property
    def passes(self) -> int:
        """The passed cases that lie within it."""
        cases = self._passed.with_counts(self.low, self.high)
        for axis, values in self.values.items():
            if "" not in values or axis not in _OPTIONAL:
                cases &= self._passed.with_values(axis, values)
        return cases

    def passes_between(self, other: "CallRegion") -> int:
        """Return the passed cases that lie in neither region, but in the smallest box around both."""
        return (self | other).passes & ~self.passes & ~other.passes

    @property
    def passes_of_its_sizes(self) -> int:
        """The passed cases of its collectives whose counts lie within it."""
        passed = self._passed
        return passed.with_counts(self.low, self.high) & passed.with_values(
            "collective", self.values["collective"]
        )

    @property
    def limits(self) -> set[str]:
        """The axes on which its rule confines it to something out of the ordinary."""
        return {
            each.axis for each in self.rule if self.values.get(each.axis, set()).isdisjoint(("", *_ORDINARY))
        }

    def size_of(self, passes: int) -> float:
        """Return how many cases of the run a set of passed ones stands for."""
        return passes.bit_count() / self._passed.rate

    @cached_property
    def rule(self) -> list[Condition]:
        """The conditions that set its calls apart, and that chance would not explain."""
        return self._choose(list(self._conditions()), 1.0)

    @cached_property
    def failure_rate(self) -> float:
        """The share that failed, of the cases of its collectives of which its rule is true."""
        passes = self._passed.with_counts(min(self.low, 1))
        passes &= self._passed.with_values("collective", self.values["collective"])
        for condition in self.rule:
            passes &= condition.passed
        return self.failures / (self.failures + self.size_of(passes) + 1)

    def meets(self, call: Case) -> bool:
        """Return whether a call has a collective, an op and a dtype that the region's rule allows."""
        features = _features_of(call)
        axes = {
            "collective",
            *(each.axis for each in self.rule if each.axis in ("op", "dtype", "kind", "width")),
        }
        return all(features[axis] in self.values[axis] for axis in axes)

    def reaches(self, other: "CallRegion") -> bool:
        """Return whether another region shares a collective, and an op or a dtype if the rule names those."""
        axes = {"collective", *(each.axis for each in self.rule if each.axis in ("op", "dtype"))}
        return not any(self.values[axis].isdisjoint(other.values[axis]) for axis in axes)

    def phrases(self) -> list[str]:
        """Return phrases such as "only avg", each true of every call and each narrowing the search."""
        telling = [condition for condition in self._conditions() if condition.phrase]
        chosen = self._choose(list(telling), _MOST_LEFT)
        return [f"only {condition.phrase}" for condition in telling if condition in chosen]

    def _choose(self, conditions: list[Condition], most_left: float) -> list[Condition]:
        """Return first the condition that rules out the most passed cases, then most of the rest, and so on.

        So a likeness that merely follows from the others is left out. Of two alike, the shorter wins.
        """
        left, chosen = self._passed.with_counts(min(self.low, 1)), []

        def share(condition: Condition) -> float:
            return (self.size_of(condition.passed & left) + self.failures) / (
                self.size_of(left) + self.failures
            )

        while conditions and left:
            best = min(conditions, key=lambda condition: share(condition) * (1 + condition.terms / 20))
            conditions.remove(best)
            by_chance = self.failures * math.log(share(best)) + math.log(best.choices)
            if by_chance < math.log(_CHANCE) and share(best) <= most_left:
                chosen.append(best)
                left &= best.passed
        return chosen

    def _conditions(self) -> Iterator[Condition]:
        if self.failures < 2:
            return
        passed, low, high = self._passed, self.low, self.high
        for axis, values in self.values.items():
            if ("" in values and axis in _OPTIONAL) or (axis == "parity" and low == high):
                continue
            terms = 3 if axis in ("kind", "width") else len(values)  # Two dtypes are better named.
            choices = math.comb(len(passed.by_value[axis].keys() | values), len(values))
            yield Condition(axis, _phrase(axis, values), passed.with_values(axis, values), choices, terms)
        if low == high:
            yield Condition("count", f"count {low}", passed.with_counts(low, high), 10)
            return
        if low > 1:
            yield Condition("count", f"counts from {low}", passed.with_counts(low), self.failures)
            size = f"from {amount(self._fewest_bytes)}"
            yield Condition("count", size, passed.with_bytes(self._fewest_bytes), self.failures, terms=2)
        yield Condition("count", f"counts up to {high}", passed.with_counts(0, high), self.failures)


def _phrase(axis: str, values: set[str]) -> str:
    """Return the values as words. Too many say nothing, and nor does a list with the ordinary value in it."""
    if len(values) > _VALUES_TOLD or "" in values or (len(values) > 1 and not values.isdisjoint(_ORDINARY)):
        return ""
    *names, last = [dtype for dtype in DTYPES if dtype in values] or sorted(values)
    noun = {"data": " data", "scenario": " cases"}.get(axis, "")
    if last.endswith(noun):
        names = [name.removesuffix(noun) for name in names]
    return f"{', '.join(names)} or {last}" if names else last
