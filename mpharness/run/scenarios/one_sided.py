"""Collectives made of one-sided calls, as NCCL's manual shows for all-to-all.

A rank signals to its senders that its buffer is ready. Each waits for that and then puts its data, which
signals too. Both kinds of signal add to one count, and those from one peer arrive in order.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple, Protocol, cast

from mpharness.backends.base import Call
from mpharness.run.trial import Trial
from mpharness.spec.collectives import COLLECTIVES, Segment


class OneSidedCalls(Protocol):
    """A backend with the feature `put` has these as its `windows`. Each is ordered on the call's stream."""

    def put(self, call: Call, peer: int, source: int, target: int, length: int) -> None:
        """Write elements of the send buffer into a peer's receive buffer, and then signal to the peer."""

    def signal(self, call: Call, peer: int) -> None:
        """Signal to a peer."""

    def wait_for(self, call: Call, signals: Mapping[int, int]) -> None:
        """Wait for so many more signals from each of these peers."""


class _HasWindows(Protocol):
    """A backend that has one-sided calls."""

    windows: OneSidedCalls


class _Put(NamedTuple):
    """A run of elements, with where it starts in this rank's send buffer and in the peer's receive buffer."""

    peer: int
    source: int
    target: int
    length: int


class _Part(NamedTuple):
    """What one rank does in the collective."""

    call: Call
    puts: list[_Put]
    arrivals: Counter[int]
    """It counts the puts that come from each peer."""


def put_all(trial: Trial) -> None:
    """Make a trial's one call. Its buffers must lie alike in a window on every rank."""
    backend = trial.context.harness.backend
    windows = cast(_HasWindows, backend).windows
    parts = [_part(trial.call(0, slot)) for slot in range(len(trial.comm.members))]

    # Each rank signals to itself too, since NCCL before 2.31 needs all of them in the first one-sided call.
    with backend.group():
        for call, _, arrivals in parts:
            for peer in sorted({call.rank, *arrivals}):
                windows.signal(call, peer)
    with backend.group():
        for call, puts, _ in parts:
            windows.wait_for(call, dict.fromkeys([call.rank, *(put.peer for put in puts)], 1))
    with backend.group():
        for call, puts, _ in parts:
            for put in puts:
                windows.put(call, *put)
    with backend.group():
        for call, _, arrivals in parts:
            if arrivals:
                windows.wait_for(call, arrivals)


def _part(call: Call) -> _Part:
    starts = {segment.block: segment.start for segment in call.shape.inputs}
    puts = [
        _Put(peer, starts[segment.block] + start, segment.start + start, length)
        for peer in range(call.size)
        for segment in COLLECTIVES[call.collective].shape(call.elements, peer, call.size, call.root).outputs
        if segment.source == call.rank
        for start, length in _halves(segment)
    ]
    return _Part(
        call, puts, Counter(segment.source for segment in call.shape.outputs for _ in _halves(segment))
    )


def _halves(segment: Segment) -> list[tuple[int, int]]:
    """Return the start and the length of each put. With two, a wait that ends at the first signal shows."""
    first = segment.length // 2
    return [(start, length) for start, length in ((0, first), (first, segment.length - first)) if length]
