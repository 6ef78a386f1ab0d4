"""Failures that are taken to have one cause, and the reasons that a run can give to keep two such apart."""

from collections import Counter
from collections.abc import Sequence

from mpharness.report.causes import NO_DIAGNOSIS, SymptomKey, symptom_of
from mpharness.report.features import CallRegion, Passed
from mpharness.spec.cases import Case
from mpharness.spec.findings import Finding

WRONG_DATA = "wrong data"
_WRONG_KINDS = ("wrong-value", "overrun", "input-changed", "ranks-disagree")
STRAY = ("overrun", "input-changed")
_ERRATIC = 4
"""It takes so many different stray writes to make a cluster erratic."""
_PATTERN = 3
"""It takes so many cases to show a pattern."""
_RELIABLE = 0.5
"""A cluster is reliable if at least this share of the cases that are like its own have failed."""
_COMMON = 0.1
"""A symptom is common if it is at least this share of the commonest. Rarer ones may be chance."""
_SPORADIC = 0.1
"""A cluster is sporadic if less than this share of the cases that are like its own have failed."""
_CHANCE = 1e-3
"""Passes keep two clusters apart only if one bug would spare them all less often than this."""
_EDGE = 0.1
"""Passes up to this share of a reliable cluster's failures may just be the ragged edge of its bug."""
_FEW = 0.25
"""Passes between two clusters are few up to this share of the smaller one's failures."""

Charged = tuple[Finding, Case]
"""A finding, with the call that it is charged to."""


def family_of(finding: Finding) -> str:
    """Return what findings must share to have one cause. A hang or a crash must never hide among others."""
    return WRONG_DATA if finding.kind in _WRONG_KINDS else finding.kind


class Cluster:
    """Failures of one family that are taken to have one cause."""

    def __init__(self, members: Sequence[Charged], passed: Passed) -> None:
        calls = {finding.case: call for finding, call in members}
        self.members = list(members)
        self.family = family_of(members[0][0])
        self.symptoms = Counter(symptom_of(finding) for finding, _ in members)
        self.cases = set(calls)
        self.region = CallRegion(passed, calls.values())

    @property
    def kinds(self) -> set[str]:
        """The kinds of finding that are common in it."""
        return {kind for kind, _ in self._common_symptoms()}

    @property
    def diagnoses(self) -> set[SymptomKey]:
        """Its common symptoms, less the unexplained wrong values that any bug may give."""
        common = self._common_symptoms()
        return {(kind, cause) for kind, cause in common if cause not in NO_DIAGNOSIS} or common

    @property
    def diagnosed(self) -> bool:
        """Whether one of its common symptoms says what is wrong."""
        return all(cause not in NO_DIAGNOSIS for _, cause in self.diagnoses)

    def _common_symptoms(self) -> set[SymptomKey]:
        least = _COMMON * max(self.symptoms.values())
        return {symptom for symptom, number in self.symptoms.items() if number >= least}

    @property
    def reliable(self) -> bool:
        """Whether it has three cases or more, and most cases like them have failed."""
        return len(self.cases) >= _PATTERN and self.region.failure_rate >= _RELIABLE

    @property
    def stray_writes(self) -> list[SymptomKey]:
        """Its symptoms in which memory outside an output was written."""
        return [symptom for symptom in self.symptoms if symptom[0] in STRAY]

    @property
    def erratic(self) -> bool:
        """Whether it writes in all sorts of places, as a call does that runs on after it has ended."""
        stray = self.stray_writes
        return len(stray) >= _ERRATIC and {kind for kind, _ in stray} == set(STRAY)

    def may_cause(self, symptom: SymptomKey) -> bool:
        """Return whether its stray writes could give another call this symptom."""
        kind, cause = symptom
        if self.erratic:
            return kind in _WRONG_KINDS
        return kind in STRAY or (kind == "wrong-value" and cause in NO_DIAGNOSIS)

    def absorb(self, other: "Cluster") -> None:
        """Take in the failures of another cluster."""
        self.members += other.members
        self.symptoms += other.symptoms
        self.cases |= other.cases
        self.region |= other.region


def alike(large: Cluster, small: Cluster) -> bool:
    """Return whether two clusters have a diagnosis in common, or both lack one."""
    return not large.diagnoses.isdisjoint(small.diagnoses)


def adjacent(large: Cluster, small: Cluster) -> bool:
    """Return whether the larger cluster can take in the smaller and stay nearly as it is."""
    if len(large.cases) < _PATTERN:
        return False  # Stray failures must not add up to something that looks like a bug.
    return _unexplained_part(large, small) or distance(large, small) <= _FEW * small.region.failures


def distance(large: Cluster, small: Cluster) -> float:
    """Return how many cases passed between two clusters."""
    return large.region.size_of(large.region.passes_between(small.region))


def apart(large: Cluster, small: Cluster) -> bool:
    """Return whether the run gives a reason to think that two clusters have different causes."""
    if large.family != small.family or under_own_settings(large, small):
        return True
    if _unexplained_part(large, small):
        return False
    if not alike(large, small):
        return _unrelated(large, small) or _passes_lie_between(large, small)
    return not _same_weakness(large.region, small.region) and _passes_lie_between(large, small)


def under_own_settings(large: Cluster, small: Cluster) -> bool:
    """Return whether they are in different collectives, and the larger is confined to settings of its own.

    Such settings force different algorithms, and cases under different ones never run in one batch.
    """
    one, other = large.region, small.region
    differ = all(one.values[axis].isdisjoint(other.values[axis]) for axis in ("collective", "settings"))
    return differ and "settings" in one.limits


def _unexplained_part(large: Cluster, small: Cluster) -> bool:
    """Return whether the smaller has only unexplained values, in calls that the larger's bug would reach."""
    unexplained = small.kinds == {"wrong-value"} and large.diagnosed and not small.diagnosed
    return unexplained and large.region.reaches(small.region)


def _same_weakness(one: CallRegion, other: CallRegion) -> bool:
    """Return whether different collectives fail only in special scenarios, and have one of them in common."""
    special = "scenario" in one.limits & other.limits
    shared = not one.values["scenario"].isdisjoint(other.values["scenario"])
    return special and shared and one.values["collective"].isdisjoint(other.values["collective"])


def _unrelated(large: Cluster, small: Cluster) -> bool:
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
            large.reliable or small.reliable or large.family != WRONG_DATA
        )
    if not small.reliable or (large.kinds == small.kinds and not (large.diagnosed and small.diagnosed)):
        return False
    if "op" in disjoint & limits or ("dtype" in disjoint and limits & {"dtype", "kind", "width"}):
        return True
    narrower = small.region.limits - limits
    one_pair = all(len(small.region.values[axis]) == 1 < len(both.values[axis]) for axis in ("op", "dtype"))
    if narrower.isdisjoint({"op", "dtype"}) and not one_pair:
        return False
    return large.region.failure_rate < _SPORADIC or large.kinds.isdisjoint(small.kinds)


def _passes_lie_between(large: Cluster, small: Cluster) -> bool:
    """Return whether a single bug would also have failed many cases that passed."""
    rates = [cluster.region.failure_rate for cluster in (large, small) if cluster.reliable]
    if not rates:
        return False
    passes = large.region.passes_between(small.region)
    if large.region.values["collective"].isdisjoint(small.region.values["collective"]):
        if "count" in large.region.limits & small.region.limits:
            # One limit in bytes lies at another count in each collective.
            passes &= large.region.passes_of_its_sizes | small.region.passes_of_its_sizes
    elif large.reliable and _new_diagnosis(large, small):
        # If one bug gave both, it would also have failed the cases that passed among the smaller's own.
        passes |= small.region.passes & ~large.region.passes
        if large.region.size_of(passes) <= _EDGE * large.region.failures:
            return False
    elif len(rates) < 2:
        # Within a collective, a few stray failures are more likely the edge of a bug than another one.
        return not alike(large, small) and distance(large, small) > large.region.failures
    between = large.region.size_of(passes)
    return between > _FEW * small.region.failures and (1 - min(rates)) ** between < _CHANCE


def _new_diagnosis(large: Cluster, small: Cluster) -> bool:
    """Return whether both are diagnosed, and the larger never shows the wrong results of the smaller."""
    new = small.diagnoses.isdisjoint(large.symptoms) and not small.stray_writes
    return new and large.diagnosed and small.diagnosed
