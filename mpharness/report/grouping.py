"""Sorts failures into causes, by what sets their calls apart from those that passed.

One bug has many symptoms, and two bugs may have the same. So failures begin in small clusters, each with one
collective and one symptom, and two clusters join unless the run gives a reason to keep them apart.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from mpharness.report.causes import NO_DIAGNOSIS, Cause, SymptomKey, symptom_of
from mpharness.report.features import CallRegion, Passed
from mpharness.spec.cases import Case
from mpharness.spec.findings import FATAL, Finding
from mpharness.spec.programs import RACES
from mpharness.spec.suspects import alone, case_named, suspects

_WRONG_DATA = ("wrong-value", "overrun", "input-changed", "ranks-disagree")
_STRAY = ("overrun", "input-changed")
_ERRATIC = 4
"""It takes so many different stray writes to make a cluster erratic."""
_RELIABLE = 0.5
"""A cluster is reliable if at least this share of the cases that are like its own have failed."""
_COMMON = 0.1
"""A symptom is common if it is at least this share of the commonest. Rarer ones may be chance."""
_SPORADIC = 0.1
_CHANCE = 1e-3
_MOST_CAUSES = 60
"""A cluster is compared with no more than so many others, the largest ones."""

_Charged = tuple[Finding, Case]
"""A finding, with the call that it is charged to."""


@dataclass
class _Cluster:
    """Failures that are taken to have one cause."""

    findings: list[Finding]
    symptoms: Counter[SymptomKey]
    cases: set[str | None]
    region: CallRegion

    @property
    def family(self) -> str:
        return _family(self.findings[0])

    @property
    def kinds(self) -> set[str]:
        """The kinds of finding that are common in it."""
        return {kind for kind, _ in self._common_symptoms()}

    @property
    def diagnoses(self) -> set[SymptomKey]:
        """Its common symptoms, less the unexplained wrong values that any bug may give."""
        common = self._common_symptoms()
        return {(kind, cause) for kind, cause in common if cause not in NO_DIAGNOSIS} or common

    def _common_symptoms(self) -> set[SymptomKey]:
        least = _COMMON * max(self.symptoms.values())
        return {symptom for symptom, number in self.symptoms.items() if number >= least}

    @property
    def reliable(self) -> bool:
        """Whether it has three cases or more, and most cases like them have failed."""
        return len(self.cases) > 2 and self.region.failure_rate >= _RELIABLE

    @property
    def stray_writes(self) -> list[SymptomKey]:
        """Its symptoms in which memory outside an output was written."""
        return [symptom for symptom in self.symptoms if symptom[0] in _STRAY]

    @property
    def erratic(self) -> bool:
        """Whether it writes in all sorts of places, as a call does that runs on after it has ended."""
        stray = self.stray_writes
        return len(stray) >= _ERRATIC and {kind for kind, _ in stray} == set(_STRAY)

    def may_cause(self, symptom: SymptomKey) -> bool:
        """Return whether its stray writes could give another call this symptom."""
        kind, cause = symptom
        if self.erratic:
            return kind in _WRONG_DATA
        return kind in _STRAY or (kind == "wrong-value" and cause in NO_DIAGNOSIS)

    def absorb(self, other: "_Cluster") -> None:
        self.findings += other.findings
        self.symptoms += other.symptoms
        self.cases |= other.cases
        self.region |= other.region


def _family(finding: Finding) -> str:
    """Return what findings must share to have one cause. A hang or a crash must never hide among others."""
    return "wrong data" if finding.kind in _WRONG_DATA else finding.kind


def causes_of(
    findings: Sequence[Finding], left_out: Counter[SymptomKey], passed: Callable[[], Passed], ranks: int
) -> list[Cause]:
    """Return the causes: hangs and crashes first, then those with the most cases.

    Notes, whose cases have passed, and findings that name no call go by their symptom alone. But the
    wrong values of a user's kernel are one cause, since their pattern changes with the data.
    """
    charged: list[_Charged] = []
    vague: list[tuple[Finding, list[Case]]] = []
    by_symptom: dict[SymptomKey, list[Finding]] = {}
    for finding in findings:
        calls = _calls_of(finding, ranks)
        if finding.case and not (calls or finding.note) and finding.kind == "wrong-value":
            by_symptom.setdefault((finding.kind, ""), []).append(finding)
        elif finding.note or not (calls or finding.kind in _STRAY):
            by_symptom.setdefault(symptom_of(finding), []).append(finding)
        elif len({call[:3] for call in calls}) == 1:
            charged.append((finding, calls[0]))
        else:
            vague.append((finding, calls))

    clusters = _clusters(charged, passed()) if charged else []
    source = _stray_writer(clusters)
    for finding, calls in vague:
        if home := _home_of(finding, calls, clusters):
            home.findings.append(finding)
        elif source and source.may_cause(symptom_of(finding)):
            source.findings.append(finding)
        else:
            by_symptom.setdefault(symptom_of(finding), []).append(finding)

    groups: list[tuple[list[Finding], CallRegion | None]] = [
        (each.findings, each.region) for each in clusters
    ]
    for alike in by_symptom.values():
        groups.append((alike, _region_of_cases(alike, passed) if len(alike) > 1 else None))
    order = {id(finding): place for place, finding in enumerate(findings)}
    causes, unplaced = [], left_out.copy()
    for members, region in groups:
        more = Counter({key: unplaced.pop(key) for key in set(map(symptom_of, members)) if key in unplaced})
        causes.append(Cause(sorted(members, key=lambda finding: order[id(finding)]), region, more))
    return sorted(causes, key=lambda cause: (cause.first.kind not in FATAL, -cause.count))


def _calls_of(finding: Finding, ranks: int) -> list[Case]:
    """Return the calls that may be at fault. A program's count as its own, as they do where one passes."""
    case, calls = case_named(finding.case), suspects(finding, ranks)
    return [alone(call)._replace(scenario=RACES) for call in calls] if case and case.program else calls


def _region_of_cases(findings: Iterable[Finding], passed: Callable[[], Passed]) -> CallRegion | None:
    cases = [case_named(name) for name in dict.fromkeys(finding.case for finding in findings)]
    return CallRegion(passed(), filter(None, cases)) if all(cases) else None


def _home_of(finding: Finding, calls: Sequence[Case], clusters: Iterable[_Cluster]) -> _Cluster | None:
    """Return the cluster that would explain the failure of one of these calls, best with the same symptom."""
    homes = [
        each for each in clusters if each.family == _family(finding) and any(map(each.region.meets, calls))
    ]
    return min(homes, key=lambda each: symptom_of(finding) not in each.symptoms, default=None)


def _clusters(charged: Iterable[_Charged], passed: Passed) -> list[_Cluster]:
    """Join failures within each collective first, so that a stray symptom does not link two of them."""
    by_collective: dict[str, list[_Charged]] = {}
    for finding, call in charged:
        by_collective.setdefault(call.collective, []).append((finding, call))
    within = (_joined(_first_clusters(members, passed)) for members in by_collective.values())
    return _with_damage_joined(_joined(chain.from_iterable(within)))


def _with_damage_joined(clusters: list[_Cluster]) -> list[_Cluster]:
    """Give a bug that writes outside its outputs the damage that other calls have suffered."""
    source = _stray_writer(clusters)
    if source is None:
        return clusters
    smaller = [each for each in clusters if len(each.cases) < len(source.cases)]
    kept = [each for each in clusters if len(each.cases) >= len(source.cases)]
    # The sporadic ones go first, since they may show that the source is erratic.
    for cluster in sorted(smaller, key=lambda each: each.reliable):
        if all(map(source.may_cause, cluster.diagnoses)) and (source.erratic or not cluster.reliable):
            source.absorb(cluster)
        else:
            kept.append(cluster)
    return kept


def _stray_writer(clusters: Iterable[_Cluster]) -> _Cluster | None:
    """Return the first of these clusters in which memory outside an output was written."""
    return next((each for each in clusters if each.stray_writes), None)


def _first_clusters(charged: Iterable[_Charged], passed: Passed) -> Iterator[_Cluster]:
    alike: dict[SymptomKey, list[_Charged]] = {}
    for finding, call in charged:
        alike.setdefault(symptom_of(finding), []).append((finding, call))
    for symptom, members in alike.items():
        for part in _connected(members):
            calls = {finding.case: call for finding, call in part}
            findings = [finding for finding, _ in part]
            region = CallRegion(passed, calls.values())
            yield _Cluster(findings, Counter({symptom: len(findings)}), set(calls), region)


def _connected(members: Sequence[_Charged]) -> Iterable[list[_Charged]]:
    """Return the failures in parts, no two of which have an op or a dtype in common."""
    parts: list[set[str | None]] = []
    for pair in dict.fromkeys((call.op, call.dtype) for _, call in members):
        touched = [part for part in parts if not part.isdisjoint(pair)]
        parts = [*(part for part in parts if part not in touched), set(pair).union(*touched)]
    return [[member for member in members if member[1].dtype in part] for part in parts]


def _joined(clusters: Iterable[_Cluster]) -> list[_Cluster]:
    """Join each cluster to the largest that it may belong to, until none can be joined."""
    waiting = list(clusters)
    while True:
        kept: list[_Cluster] = []
        for cluster in sorted(waiting, key=lambda each: -each.region.failures):
            homes = sorted(kept[:_MOST_CAUSES], key=lambda each: each.diagnoses.isdisjoint(cluster.diagnoses))
            if home := next((each for each in homes if not _apart(each, cluster)), None):
                home.absorb(cluster)
            else:
                kept.append(cluster)
        if len(kept) == len(waiting):
            return kept
        waiting = kept


def _apart(large: _Cluster, small: _Cluster) -> bool:
    """Return whether the run gives a reason to think that two clusters have different causes."""
    if large.family != small.family:
        return True
    if large.diagnoses.isdisjoint(small.diagnoses):
        return _unrelated(large, small) or _passes_lie_between(large, small)
    return not _same_weakness(large.region, small.region) and _passes_lie_between(large, small)


def _same_weakness(one: CallRegion, other: CallRegion) -> bool:
    """Return whether different collectives fail only in special scenarios, and have one of them in common."""
    special = "scenario" in one.limits & other.limits
    shared = not one.values["scenario"].isdisjoint(other.values["scenario"])
    return special and shared and one.values["collective"].isdisjoint(other.values["collective"])


def _unrelated(large: _Cluster, small: _Cluster) -> bool:
    """Return whether two clusters without a common symptom also differ in where they fail."""
    both = large.region | small.region
    disjoint = {
        axis for axis, values in large.region.values.items() if values.isdisjoint(small.region.values[axis])
    }
    limits = both.limits
    if "collective" in disjoint:
        # They may still share a limit, as two collectives do that both mishandle strided tensors.
        # Or no collective is spared, and the symptom follows from what each one does.
        # A special scenario counts as a limit even in a run that had no other.
        shared = limits - disjoint - {"count", "data"}
        everywhere = "collective" not in limits and len(both.values["collective"]) > 3
        one_scenario = len(both.values["scenario"]) == 1 and "" not in both.values["company"]
        return not (shared or everywhere or one_scenario) and (
            large.reliable or small.reliable or large.family != "wrong data"
        )
    diagnosed = all(cause not in NO_DIAGNOSIS for _, cause in large.diagnoses | small.diagnoses)
    if not small.reliable or (not diagnosed and large.kinds == small.kinds):
        return False
    if "op" in disjoint & limits or ("dtype" in disjoint and limits & {"dtype", "kind", "width"}):
        return True
    narrower = small.region.limits - limits
    one_pair = all(len(small.region.values[axis]) == 1 < len(both.values[axis]) for axis in ("op", "dtype"))
    if narrower.isdisjoint({"op", "dtype"}) and not one_pair:
        return False
    return large.region.failure_rate < _SPORADIC or large.kinds.isdisjoint(small.kinds)


def _passes_lie_between(large: _Cluster, small: _Cluster) -> bool:
    """Return whether a single bug would also have failed many cases that passed."""
    rates = [cluster.region.failure_rate for cluster in (large, small) if cluster.reliable]
    if not rates:
        return False
    both = large.region | small.region
    passes = both.passes & ~large.region.passes & ~small.region.passes
    same_collective = not large.region.values["collective"].isdisjoint(small.region.values["collective"])
    if not same_collective and "count" in large.region.limits & small.region.limits:
        # One limit in bytes lies at another count in each collective.
        passes &= large.region.passes_of_its_sizes | small.region.passes_of_its_sizes
    between = both.size_of(passes)
    if same_collective and len(rates) < 2:
        # Within a collective, a few stray failures are more likely the edge of a bug than another one.
        return between > large.region.failures
    return between > small.region.failures / 4 and (1 - min(rates)) ** between < _CHANCE
