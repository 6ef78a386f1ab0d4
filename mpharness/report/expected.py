"""How a run went against the patterns of `--expect`: which cases now pass, and which patterns can go."""

from mpharness.report.words import listed, several
from mpharness.spec.expecting import ExpectList, names_of
from mpharness.spec.findings import Finding
from mpharness.spec.records import Cases

_NAMED = 3


class PatternUse:
    """What the patterns have matched so far."""

    def __init__(self) -> None:
        self._patterns: dict[str, None] = {}
        self._failing: set[str] = set()
        self._passing: set[str] = set()
        self._left_out: set[str] = set()
        self._passed: dict[str, None] = {}
        self._failed: set[str] = set()

    def add_list(self, expected: ExpectList) -> None:
        """Take the patterns of one more run."""
        self._patterns |= dict.fromkeys(expected.patterns)

    def add_finding(self, expected: ExpectList, finding: Finding, ranks: int) -> None:
        """Take a failure that the patterns cover."""
        for name in names_of(finding, ranks):
            self._failing.update(expected.matching(name))

    def add_cases(self, expected: ExpectList, batch: Cases) -> None:
        """Take the outcomes of a batch."""
        for case in batch.failed:
            self._failing.update(expected.matching(case))
            self._failed.add(case)
        for case in batch.passed:
            if patterns := expected.matching(case):
                self._passing.update(patterns)
                self._passed[case] = None
        for ids in (*batch.skipped.values(), *batch.disabled.values()):
            for case in ids:
                self._left_out.update(expected.matching(case))

    @property
    def now_pass(self) -> list[str]:
        """The cases that a pattern matches and that never failed."""
        return [case for case in self._passed if case not in self._failed]

    @property
    def unneeded(self) -> list[str]:
        """The patterns whose every case that ran has passed."""
        return [each for each in self._patterns if each in self._passing and each not in self._failing]

    @property
    def unmatched(self) -> list[str]:
        """The patterns that match no case of the run."""
        matched = self._failing | self._passing | self._left_out
        return [each for each in self._patterns if each not in matched]

    def sentences(self, most: int = _NAMED) -> list[str]:
        """Return what should change in the list, naming so many cases or patterns of each sort."""
        sorts = (
            (self.now_pass, "expected failure now passes", "expected failures now pass"),
            (self.unneeded, "pattern matches only cases that pass", "patterns match only cases that pass"),
            (self.unmatched, "pattern matches no case", "patterns match no case"),
        )
        return [
            f"{several(len(names), one, many)}: {listed(names, most)}" for names, one, many in sorts if names
        ]
