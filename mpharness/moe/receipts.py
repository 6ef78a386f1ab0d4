"""Comparing the rows that a rank's experts received with the tokens that were routed to them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mpharness.moe.routing import Experts, RankRouting
from mpharness.moe.tokens import Heads
from mpharness.spec.findings import Finding

_MORE_SHOWN = 3


class Token(NamedTuple):
    """A token, named by the rank that it starts on and its number there."""

    rank: int
    number: int

    def __str__(self) -> str:
        return f"token {self.number} of rank {self.rank}"


class ReceivedRow(NamedTuple):
    """One row that was given to `run_expert`."""

    expert: int
    head: Heads
    damaged_at: int
    """The first column past the head that is wrong for that head, or 0."""


class ReceiptCheck:
    """What the experts of one rank are due in one call."""

    def __init__(
        self,
        experts: Experts,
        rank: int,
        routings: Sequence[RankRouting],
        heads: Sequence[Heads],
        *,
        padding: bool,
    ) -> None:
        """`routings` and `heads` have an entry for each rank. With `padding`, rows of zeros may come too."""
        self._experts, self._rank, self._routings, self._heads = experts, rank, routings, heads
        self._padding = padding

    def finding(self, rows: Sequence[ReceivedRow]) -> Finding | None:
        """Return the first thing that is wrong with the rows received, with a few more in its detail."""
        waiting = self._due()
        due = {expert: sum(map(len, by_head.values())) for expert, by_head in waiting.items()}
        strays = []
        for row in rows:
            tokens = waiting.get(row.expert, {}).get(row.head.tobytes())
            if tokens and not row.damaged_at:
                tokens.pop(0)
            elif not (self._padding and _is_zero(row)):
                strays.append(row)
        missing = sorted(
            (e, token) for e, by_head in waiting.items() for tokens in by_head.values() for token in tokens
        )
        if not strays and not missing:
            return None

        faults = [
            fault for fault, _ in zip(self._faults(strays, missing), range(1 + _MORE_SHOWN), strict=False)
        ]
        expert, first = faults[0]
        received = sum(row.expert == expert for row in rows)
        lines = [
            first.detail,
            f"rows for expert {expert}: {received:,} received, {due.get(expert, 0):,} routed to it here",
        ]
        lines += [f"also, {fault.message}" for _, fault in faults[1:]]
        lines.append(f"on this rank in all: {len(missing):,} missing, {len(strays):,} unexpected")
        return replace(first, detail="\n".join(filter(None, lines)))

    def _due(self) -> dict[int, dict[bytes, list[Token]]]:
        """Return each local expert's tokens by their heads. Very short rows may be equal."""
        due: dict[int, dict[bytes, list[Token]]] = {
            e: defaultdict(list) for e in self._experts.of_rank(self._rank)
        }
        for rank, (ids, _) in enumerate(self._routings):
            for number, slot in np.argwhere(ids // self._experts.per_rank == self._rank).tolist():
                due[ids[number, slot]][self._heads[rank][number].tobytes()].append(Token(rank, number))
        return due

    def _faults(
        self, strays: Sequence[ReceivedRow], missing: Sequence[tuple[int, Token]]
    ) -> Iterator[tuple[int, Finding]]:
        """Yield a finding for each row and token that is out of place, with its expert."""
        for row in strays:
            yield row.expert, self._stray(row)
        for expert, token in missing:
            message = f"expert {expert} on rank {self._rank} never received {token}"
            yield expert, _finding(message, "a token did not reach its expert")

    def _stray(self, row: ReceivedRow) -> Finding:
        expert, experts = row.expert, self._experts
        if expert not in experts.of_rank(self._rank):
            owner = (
                f"which rank {experts.owner(expert)} owns"
                if 0 <= expert < experts.total
                else "which does not exist"
            )
            token = self._nearest_token(row.head)
            message = f"rank {self._rank} gave {token or 'a row'} to expert {expert}, {owner}"
            return _finding(
                message,
                "an expert ran on the wrong rank",
                "run_expert takes an expert's number in the whole job",
            )

        receiver = f"expert {expert} on rank {self._rank} received"
        if _is_zero(row):
            return _finding(
                f"{receiver} a row of zeros",
                "an expert received a row of zeros",
                "if that is padding, give padding=True",
            )
        if (token := self._nearest_token(row.head)) is None:
            message = f"{receiver} a row that is no token of this call"
            return _finding(
                message, "an expert received a row that is no token", "it may be left from an earlier call"
            )
        differing = np.flatnonzero(self._heads[token.rank][token.number] != row.head)
        if differing.size or row.damaged_at:
            column = differing[0] if differing.size else row.damaged_at
            return _finding(
                f"{receiver} {token} with wrong values, the first in column {column}",
                "a token was damaged on its way",
            )
        ids = self._routings[token.rank].expert_ids[token.number].tolist()
        if expert in ids:
            return _finding(f"{receiver} {token} more than once", "a token reached its expert twice")
        message = f"{receiver} {token}, whose experts are {', '.join(map(str, ids))}"
        return _finding(message, "a token reached the wrong expert")

    def _nearest_token(self, head: Heads) -> Token | None:
        """Return the token that shares the most columns with a head, if that is too many for chance."""
        best, most = None, min(len(head) - 1, len(head) // 8 + 3)
        for rank, heads in enumerate(self._heads):
            shared = (heads == head).sum(1)
            if shared.size and shared.max() > most:
                best, most = Token(rank, int(shared.argmax())), shared.max()
        return best


def _is_zero(row: ReceivedRow) -> bool:
    return not row.damaged_at and not row.head.any()


def _finding(message: str, cause: str, detail: str = "") -> Finding:
    return Finding(kind="wrong-value", message=message, cause=cause, detail=detail)
