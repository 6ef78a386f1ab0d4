"""From the evidence of failed checks to findings."""

from collections.abc import Iterator, Sequence

import numpy as np

from mpharness.memory.base import Role, Span
from mpharness.oracle.tiles import ordered, tile_start
from mpharness.run.agreement import Holders
from mpharness.run.ledger import Seen
from mpharness.spec.cases import Case
from mpharness.spec.data import PROBES
from mpharness.spec.evidence import TILE, Evidence
from mpharness.spec.findings import Finding, Kind
from mpharness.spec.records import Trait

_KINDS: dict[Role, Kind] = {
    "output": "wrong-value",
    "doubtful": "wrong-value",
    "input": "input-changed",
    "scalar": "input-changed",
    "unused": "overrun",
    "before": "overrun",
    "after": "overrun",
}


def judge(seen: Sequence[Seen], host: str) -> Iterator[Finding | Trait]:
    """For one rank in one case: at most one finding, and one note, of each kind."""
    reported = set()
    for _, checked, evidence in seen:
        for place, found in evidence.items():
            span = checked.spans[place]
            note = span.role == "doubtful" or (span.role == "output" and checked.call.data in PROBES)
            if (_KINDS[span.role], note) not in reported:
                reported.add((_KINDS[span.role], note))
                seat, index = checked.member.seat, found.first + (span.segment.start if span.segment else 0)
                expected, actual = _values(span, found)
                total = span.size // span.pattern.width
                yield Finding(
                    kind=_KINDS[span.role],
                    message=f"{found.wrong} of {total} wrong in {span.role} of {span.buffer}: "
                    f"[{index}] is {actual}, not {expected}",
                    rank=seat.rank,
                    ranks=(seat.rank,),
                    host=host,
                    gpu=seat.gpu,
                    note=note,
                    index=index,
                    expected=expected,
                    actual=actual,
                    wrong=found.wrong,
                    checked=total,
                    histogram=found.histogram,
                )


def _values(span: Span, found: Evidence) -> tuple[str, str]:
    pattern = span.pattern
    tile, within = divmod(found.first * pattern.width, TILE)
    start = tile_start(pattern, span.key, tile) + within
    low = pattern.row[start : start + pattern.width].view(f"u{pattern.width}")
    low = ordered(low) if pattern.floating and pattern.slack is not None else low
    return hex(low[0]), hex(np.frombuffer(found.tile, low.dtype)[within // pattern.width])


def disagreement(case: Case, digests: dict[int, Holders], *, promised: bool) -> Finding:
    """The rank that is named holds the rarest bits."""
    (_, usual), *_, (count, odd) = sorted(digests.values(), key=lambda holders: (-holders[0], holders[1]))
    return Finding(
        kind="ranks-disagree",
        message=f"rank {odd} and rank {usual} hold different bits of the same result",
        cause="ranks hold different bits",
        rank=odd,
        ranks=(odd,),
        rank_count=count,
        note=case.data in PROBES or not promised,
    )
