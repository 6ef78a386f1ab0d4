"""Merging what the processes found in a batch, so that all of them hold the same.

What is merged does not grow with the number of ranks, even when all of them fail.
"""

from dataclasses import dataclass, field, replace

from mpharness.spec.cases import Case
from mpharness.spec.data import PROBES
from mpharness.spec.findings import RANKS_KEPT, Finding
from mpharness.spec.records import Trait
from mpharness.system.masking import masked
from mpharness.world.votes import Disagreement, Votes

WHOLE_BATCH = -1
"""The position of a finding that cannot be charged to one case."""

_PROBED = {"overflow": "an overflow", "subnormal": "subnormals", "nan": "a NaN", "zeros": "both zeros"}


@dataclass
class Observations:
    """What one process, or several, saw of a batch. Cases are known by their position in it."""

    findings: dict[tuple[int, str, bool], Finding] = field(default_factory=dict)
    """There is one for each position, kind, and whether it is a note."""
    digests: Votes[tuple[int, int]] = field(default_factory=Votes)
    """The ranks vote on the digest of each position and call."""
    traits: set[Trait] = field(default_factory=set)
    declined: dict[int, str] = field(default_factory=dict)
    with_output: set[int] = field(default_factory=set)
    """These cases had an element that could have been wrong."""
    seconds: float = 0.0

    def add(self, position: int, finding: Finding) -> None:
        """Add a finding of ranks that have none of its kind at this position yet."""
        key = position, finding.kind, finding.note
        if known := self.findings.get(key):
            ranks = tuple(sorted({*known.ranks, *finding.ranks})[:RANKS_KEPT])
            lowest = min(known, finding, key=lambda each: each.rank or 0)
            finding = replace(lowest, ranks=ranks, rank_count=known.rank_count + finding.rank_count)
        self.findings[key] = finding

    def without_secrets(self) -> "Observations":
        """Return them with this process's secrets masked, which process 0 may not know."""
        if not (self.findings or self.traits or self.declined):
            return self
        # Each call of `masked` reads the whole environment, so one serves all the findings.
        values, traits, declined = masked((list(self.findings.values()), self.traits, self.declined))
        findings = dict(zip(self.findings, values, strict=True))
        return replace(self, findings=findings, traits=traits, declined=declined)


def merge(parts: list[Observations]) -> Observations:
    """Return the observations of several processes as one."""
    merged, *others = parts
    for other in others:
        for (position, _, _), finding in other.findings.items():
            merged.add(position, finding)
        merged.digests.update(other.digests)
        merged.traits |= other.traits
        merged.declined |= other.declined
        merged.with_output |= other.with_output
        merged.seconds = max(merged.seconds, other.seconds)
    return merged


def different_bits(case: Case, disagreement: Disagreement, *, promised: bool) -> Finding:
    """Return the finding for ranks that hold different bits of one result. It names one with the rarest."""
    usual, odd = disagreement
    if odd.size < usual.size:
        others = f"rank {usual.lowest} and {usual.size - 1} more"
        message = f"rank {odd.lowest} holds other bits of the result than {others}"
    else:
        ranks = f"ranks {usual.lowest} and {odd.lowest}"
        message = f"{ranks} hold different bits of the result, and there is no majority"
    probe = case.data in PROBES
    return Finding(
        kind="ranks-disagree",
        message=message,
        cause=f"ranks hold different bits{f' where the inputs have {_PROBED[case.data]}' if probe else ''}",
        rank=odd.lowest,
        ranks=(odd.lowest,),
        rank_count=odd.size,
        note=probe or not promised,
        detail="" if probe else "each is within the bounds of rounding",
    )
