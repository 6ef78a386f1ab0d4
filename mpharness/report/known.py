"""Finds the known bugs of the library under test that the failures of a cause match."""

import shlex
from collections.abc import Sequence
from itertools import takewhile
from typing import TYPE_CHECKING, NamedTuple

from mpharness.spec.findings import Finding
from mpharness.spec.records import Start

if TYPE_CHECKING:
    from mpharness.spec.known_bugs.bug import KnownBug


class BugMatch(NamedTuple):
    """A known bug, and how many cases of a cause it would explain."""

    what: str
    issue: str
    fixed_by: str
    cases: int

    def sentence(self, total: int) -> str:
        """Return it in words, for a cause of so many cases."""
        share = "" if self.cases >= total else f"{self.cases:,} of these cases match: "
        fix = f"Fixed by {self.fixed_by}" if self.fixed_by else "No release is known to fix it"
        return f"{share}{self.what}{f' ({self.issue})' if self.issue else ''}. {fix}"


class ReleaseBugs:
    """The known bugs of the release that a run tested."""

    def __init__(self, start: Start) -> None:
        from mpharness.spec.known_bugs import KNOWN_BUGS  # A run that passes has no need of them.
        from mpharness.spec.known_bugs.bug import release_of

        self._release, self._ranks = release_of(start.backend), start.ranks
        self._bugs = [bug for bug in KNOWN_BUGS if self._release in bug.versions and (bug.calls or bug.leaks)]
        self._environment = _settings_in(start.command)

    def matching(self, findings: Sequence[Finding]) -> list[BugMatch]:
        """Return the bug that explains most of these findings, and then each that explains further ones."""
        explained = [(bug, self._cases_explained(bug, findings)) for bug in self._bugs]
        matches, covered = [], set[object]()
        for bug, cases in sorted(explained, key=lambda pair: -len(pair[1])):
            if not cases <= covered:
                covered |= cases
                matches.append(BugMatch(bug.what, bug.issue, bug.fix_for(self._release), len(cases)))
        return matches

    def _cases_explained(self, bug: "KnownBug", findings: Sequence[Finding]) -> set[object]:
        ranks, environment = self._ranks, self._environment
        return {found.case or id(found) for found in findings if bug.explains(found, ranks, environment)}


def _settings_in(command: str) -> dict[str, str]:
    """Return the library's settings during a run, which follow `env` at the start of its replay command."""
    try:
        program, *words = shlex.split(command)
    except ValueError:
        return {}
    assignments = takewhile(lambda word: "=" in word, words if program == "env" else ())
    return dict(word.split("=", 1) for word in assignments)
