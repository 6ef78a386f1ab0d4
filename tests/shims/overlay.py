"""Lays the journals of two runs with one fault each over each other, as a library with both would fail."""

from collections import Counter
from typing import NamedTuple

from mpharness.report import journal
from mpharness.report.causes import symptom_of
from mpharness.report.features import Passed
from mpharness.report.grouping import causes_of
from mpharness.spec.findings import Finding
from mpharness.spec.records import Cases, Start


class Recorded(NamedTuple):
    ranks: int
    passed: list[str]
    failures: list[Finding]

    @property
    def cases(self):
        return {finding.case for finding in self.failures}

    @property
    def diagnosis(self):
        return Counter(map(symptom_of, self.failures)).most_common(1)[0][0]


def recorded(path):
    records = list(journal.read(path))
    return Recorded(
        next(each.ranks for each in records if isinstance(each, Start)),
        [case for each in records if isinstance(each, Cases) for case in each.passed],
        [each for each in records if isinstance(each, Finding) and not each.note],
    )


def unrelated(one, other):
    """Return whether two faults differ in their commonest symptom, and each in most of its cases."""
    shared = len(one.cases & other.cases)
    return one.diagnosis != other.diagnosis and 2 * shared < min(len(one.cases), len(other.cases))


def overlaid(one, other):
    """Return the run with both faults.

    As in a real run, a case has one finding of each kind, which is about its first wrong element. An error
    leaves nothing else to find, and ranks are compared only if their values are right.
    """
    by_case = {}
    for finding in sorted(one.failures + other.failures, key=lambda each: each.index or 0):
        by_case.setdefault(finding.case or id(finding), {}).setdefault(finding.kind, finding)
    failures = []
    for by_kind in by_case.values():
        if "wrong-value" in by_kind:
            by_kind.pop("ranks-disagree", None)
        failures += [by_kind["error"]] if "error" in by_kind else by_kind.values()
    return Recorded(one.ranks, [case for case in one.passed if case not in by_case], failures)


def entries(run):
    return causes_of(run.failures, Counter(), lambda: Passed(run.passed), run.ranks)


def told_apart(one, other, causes):
    """Return whether there are two entries, and each holds most of what is left of one fault's failures."""

    def home(run):
        ids = set(map(id, run.failures))
        return max(causes, key=lambda cause: sum(id(finding) in ids for finding in cause.findings))

    return len(causes) == 2 and home(one) is not home(other)
