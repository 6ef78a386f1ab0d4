"""One entry of a report: the failures that seem to have one cause, with the symptoms that they show."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from mpharness.report.features import CallRegion
from mpharness.spec.dtypes import DTYPES
from mpharness.spec.findings import Finding
from mpharness.spec.suspects import case_named

EXAMPLES = 20
_RARE = 0.1
"""A diagnosis is a guess if it fits fewer cases than this share of those that the commonest fits."""
NO_DIAGNOSIS = ("", "unexplained values")

SymptomKey = tuple[str, str]
"""A finding's kind and cause."""


def symptom_of(finding: Finding) -> SymptomKey:
    """Return the kind and the cause of a finding."""
    return finding.kind, finding.cause


def _by_chance(findings: Sequence[Finding]) -> bool:
    """Return whether these are one wrong byte with one flipped bit, as one in 32 wrong bytes has anyway."""
    first = findings[0]
    call = case_named(first.call or first.case)
    lone = len(findings) == 1 and first.wrong == 1 and first.cause == "one flipped bit"
    return lone and call is not None and DTYPES[call.dtype].width == 1


class CountedSymptom(NamedTuple):
    """One way in which the cases of a cause fail."""

    first: Finding
    cases: int
    guess: bool
    """Whether its diagnosis rests on so little that it may fit by chance."""

    @property
    def title(self) -> str:
        """Its kind and its diagnosis, in words."""
        finding = self.first
        kind = "" if finding.note and finding.cause else finding.kind
        return ": ".join(filter(None, (kind, f"perhaps {finding.cause}" if self.guess else finding.cause)))


class Cause:
    """Some findings that belong together. Each case counts once, as does each finding without a case."""

    def __init__(
        self, findings: Sequence[Finding], region: CallRegion | None, left_out: Counter[SymptomKey]
    ) -> None:
        """`left_out` has the number of further cases with each symptom, whose findings were not kept."""
        self.findings, self._region = findings, region
        by_case: dict[object, Finding] = {}
        by_symptom: dict[SymptomKey, dict[object, Finding]] = {}
        for finding in findings:
            by_case.setdefault(finding.case or id(finding), finding)
            by_symptom.setdefault(symptom_of(finding), {}).setdefault(finding.case or id(finding), finding)
        self.count = len(by_case) + left_out.total()
        self.examples = list(by_case.values())[:EXAMPLES]
        """The first finding of each of the first cases."""

        counts = {key: len(cases) + left_out[key] for key, cases in by_symptom.items()}
        commonest = max((number for (kind, _), number in counts.items() if kind == "wrong-value"), default=0)
        self.symptoms = []
        """The commonest comes first."""
        for key in sorted(counts, key=lambda key: -counts[key]):
            first = next(iter(by_symptom[key].values()))
            diagnosed = key[0] == "wrong-value" and key[1] not in NO_DIAGNOSIS and region is not None
            guess = diagnosed and (
                counts[key] < _RARE * commonest or _by_chance(list(by_symptom[key].values()))
            )
            self.symptoms.append(CountedSymptom(first, counts[key], guess))
        self.first = self.symptoms[0].first
        """The first finding with the commonest symptom."""

    @property
    def title(self) -> str:
        """The commonest symptom, in words."""
        return self.symptoms[0].title

    def shared(self, ranks: int) -> list[str]:
        """Return phrases such as "only avg", each true of every call that is known to have failed."""
        phrases = self._region.phrases() if self._region and self.count > 1 else []
        one_rank_each = all(found.rank is not None and found.rank_count == 1 for found in self.findings)
        # Of two ranks that disagree, neither is the odd one.
        if self.count > 2 and ranks > (2 if self.first.kind == "ranks-disagree" else 1) and one_rank_each:
            if len({(found.rank, found.host) for found in self.findings}) == 1:
                phrases.append(f"only rank {self.first.rank}")
            elif ranks > 2 and self.first.kind != "ranks-disagree":
                phrases.append("only 1 rank at a time")
        if phrases and ranks == 1:
            phrases.append("only 1 rank (no other number was tried)")
        return phrases
