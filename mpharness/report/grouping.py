"""Sorts failures into causes, by what sets their calls apart from those that passed.

One bug has many symptoms, and two bugs may have the same. So failures begin in small clusters, each with one
collective and one symptom, and two clusters join unless the run gives a reason to keep them apart.

Each join widens a cluster, which then seems nearer to all others. So the surest joins are made first.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from mpharness.report.causes import Cause, SymptomKey, symptom_of
from mpharness.report.clusters import (
    STRAY,
    WRONG_DATA,
    Charged,
    Cluster,
    adjacent,
    alike,
    apart,
    distance,
    family_of,
    under_own_settings,
)
from mpharness.report.features import CallRegion, Passed
from mpharness.spec.cases import Case
from mpharness.spec.findings import FATAL, Finding
from mpharness.spec.programs import RACES
from mpharness.spec.suspects import alone, case_named, suspects

_MOST_CAUSES = 60
"""A cluster is compared with no more than so many others, the largest ones."""


def causes_of(
    findings: Sequence[Finding], left_out: Counter[SymptomKey], passed: Callable[[], Passed], ranks: int
) -> list[Cause]:
    """Return the causes: hangs and crashes first, then those with the most cases.

    Notes, whose cases have passed, and findings that name no call go by their symptom alone. But the
    wrong values of a user's kernel are one cause, since their pattern changes with the data.
    """
    charged: list[Charged] = []
    vague: list[tuple[Finding, list[Case]]] = []
    by_symptom: dict[SymptomKey, list[Finding]] = {}
    for finding in findings:
        calls = _calls_of(finding, ranks)
        if finding.case and not (calls or finding.note) and finding.kind == "wrong-value":
            by_symptom.setdefault((finding.kind, ""), []).append(finding)
        elif finding.note or not (calls or finding.kind in STRAY):
            by_symptom.setdefault(symptom_of(finding), []).append(finding)
        elif len({call[:3] for call in calls}) == 1:
            charged.append((finding, calls[0]))
        else:
            vague.append((finding, calls))

    clusters = _clusters(charged, passed()) if charged else []
    found = {cluster: [finding for finding, _ in cluster.members] for cluster in clusters}
    source = _stray_writer(clusters)
    for finding, calls in vague:
        if home := _home_of(finding, calls, clusters):
            found[home].append(finding)
        elif source and source.may_cause(symptom_of(finding)):
            found[source].append(finding)
        else:
            by_symptom.setdefault(symptom_of(finding), []).append(finding)

    groups: list[tuple[list[Finding], CallRegion | None]] = [(found[each], each.region) for each in clusters]
    for same in by_symptom.values():
        groups.append((same, _region_of_cases(same, passed) if len(same) > 1 else None))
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


def _home_of(finding: Finding, calls: Sequence[Case], clusters: Iterable[Cluster]) -> Cluster | None:
    """Return the cluster that would explain the failure of one of these calls, best with the same symptom."""
    homes = [
        each for each in clusters if each.family == family_of(finding) and any(map(each.region.meets, calls))
    ]
    return min(homes, key=lambda each: symptom_of(finding) not in each.symptoms, default=None)


def _clusters(charged: Iterable[Charged], passed: Passed) -> list[Cluster]:
    """Join failures within each collective first, so that a stray symptom does not link two of them."""
    by_collective: dict[str, list[Charged]] = {}
    for finding, call in charged:
        by_collective.setdefault(call.collective, []).append((finding, call))
    within = [each for members in by_collective.values() for each in _within_collective(members, passed)]
    return _with_damage_joined(_joined(within))


def _within_collective(charged: Sequence[Charged], passed: Passed) -> list[Cluster]:
    """Make the sure joins in one collective: those of one diagnosis, and then those of neighbours.

    If its calls write in all sorts of places, then they may show any symptom, and its wrong data is one.
    Separate bugs that each write reliably in a place of their own do not add up to that.
    """
    clusters = _joined(_joined(_first_clusters(charged, passed), only=alike), only=adjacent)
    wrong = [each for each in clusters if each.family == WRONG_DATA]
    unsteady = [member for each in wrong if each.erratic or not each.reliable for member in each.members]
    if unsteady and Cluster(unsteady, passed).erratic:
        whole = Cluster([member for each in wrong for member in each.members], passed)
        return [whole, *(each for each in clusters if each.family != WRONG_DATA)]
    return clusters


def _with_damage_joined(clusters: list[Cluster]) -> list[Cluster]:
    """Give a bug that writes outside its outputs the damage that other calls have suffered.

    That is what its writes could cause, or a cluster that is itself hit in all sorts of places.
    """
    source = _stray_writer(clusters)
    if source is None:
        return clusters
    smaller = [each for each in clusters if len(each.cases) < len(source.cases)]
    kept = [each for each in clusters if len(each.cases) >= len(source.cases)]
    # The sporadic ones go first, since they may show that the source is erratic.
    for cluster in sorted(smaller, key=lambda each: each.reliable):
        damage = cluster.erratic or all(map(source.may_cause, cluster.diagnoses))
        if damage and (source.erratic or not cluster.reliable) and not under_own_settings(source, cluster):
            source.absorb(cluster)
        else:
            kept.append(cluster)
    return kept


def _stray_writer(clusters: Iterable[Cluster]) -> Cluster | None:
    """Return the first of these clusters in which memory outside an output was written."""
    return next((each for each in clusters if each.stray_writes), None)


def _first_clusters(charged: Iterable[Charged], passed: Passed) -> Iterator[Cluster]:
    by_symptom: dict[SymptomKey, list[Charged]] = {}
    for finding, call in charged:
        by_symptom.setdefault(symptom_of(finding), []).append((finding, call))
    return (Cluster(part, passed) for members in by_symptom.values() for part in _connected(members))


def _connected(members: Sequence[Charged]) -> Iterable[list[Charged]]:
    """Return the failures in parts, no two of which have an op or a dtype in common."""
    parts: list[set[str | None]] = []
    for pair in dict.fromkeys((call.op, call.dtype) for _, call in members):
        touched = [part for part in parts if not part.isdisjoint(pair)]
        parts = [*(part for part in parts if part not in touched), set(pair).union(*touched)]
    return [[member for member in members if member[1].dtype in part] for part in parts]


def _joined(
    clusters: Iterable[Cluster], only: Callable[[Cluster, Cluster], bool] | None = None
) -> list[Cluster]:
    """Join each cluster to the best larger one that it may belong to, until none can be joined.

    With `only`, just those pairs are joined of which it is true.
    """
    waiting = list(clusters)
    while True:
        kept: list[Cluster] = []
        for cluster in sorted(waiting, key=lambda each: -each.region.failures):
            homes = [each for each in kept[:_MOST_CAUSES] if only is None or only(each, cluster)]
            homes.sort(key=partial(_remoteness, cluster))
            if home := next((each for each in homes if not apart(each, cluster)), None):
                home.absorb(cluster)
            else:
                kept.append(cluster)
        if len(kept) == len(waiting):
            return kept
        waiting = kept


def _remoteness(cluster: Cluster, home: Cluster) -> tuple[bool, float]:
    """Return a key by which homes with the cluster's diagnosis come first, and then the nearest."""
    return not alike(home, cluster), distance(home, cluster)
