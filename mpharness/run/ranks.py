"""The ranks of one process: the device and the memory of each, and the communicators that they are in."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec import Struct

from mpharness.memory.base import Memory, Region
from mpharness.spec.errors import UsageError

ARENA_START = 256 << 10
"""No buffer lies before this byte of an arena, so that a write far before the first one shows."""
ARENA_SPARE = 2 << 20
"""An arena has this many bytes more than its buffers need, so that a write far beyond the last one shows."""


@dataclass(eq=False, slots=True)
class LocalRank:
    """A rank that this process owns."""

    rank: int
    """Its number in the communicator of all ranks."""
    memory: Memory
    arena: Region
    """Every case lays its buffers out here, from `ARENA_START` on."""
    device: int = -1
    gpu: str | None = None
    """The GPU's name for reports."""
    used: int = 0
    """Where the last buffer of the current batch ends in the arena."""

    def reserve(self, size: int) -> None:
        """Make room for buffers of so many bytes. Checks that are still queued keep the old arena alive."""
        if ARENA_START + size + ARENA_SPARE > self.arena.size:
            try:
                self.arena = self.memory.allocate(ARENA_START + size + ARENA_SPARE)
            except MemoryError as error:
                raise UsageError(
                    f"rank {self.rank} cannot allocate {size / 2**30:,.1f} GiB ({error}). Ask for less"
                ) from None

    def free_arena(self) -> None:
        """Begin a batch, in which no buffer has been laid out yet."""
        self.used = ARENA_START

    def claim(self, end: int) -> None:
        """Take the arena up to this byte for buffers, in a larger arena if need be."""
        if end > self.used:
            self.reserve(end - ARENA_START)
            self.used = end


class Member(NamedTuple):
    """A local rank's place in one communicator."""

    rank: int
    """Its number in that communicator."""
    local_rank: LocalRank
    handle: Any
    """What the backend returned for it."""


class Communicator(Struct, frozen=True):
    """A communicator of the library under test, as one process sees it."""

    name: str
    """It is part of every key, so that data which strays from one communicator to another shows."""
    size: int
    members: Sequence[Member]
    """The ranks of this process that are in it. There may be none."""
    derived: "dict[tuple[int, str], Communicator] | None" = None
    """Those made from it for single cases, by number of ranks and topology. They last as long as it does."""

    @property
    def handles(self) -> list[Any]:
        """The backend's handle for each member."""
        return [member.handle for member in self.members]


def communicator_of(
    name: str, ranks: Sequence[int], local_ranks: Sequence[LocalRank], handles: Sequence[Any]
) -> Communicator:
    """Return the communicator of these ranks of the job, in this order, from a handle for each local rank."""
    members = [
        Member(ranks.index(local.rank), local, handle)
        for local, handle in zip(local_ranks, handles, strict=True)
        if local.rank in ranks
    ]
    return Communicator(name, len(ranks), members, {})
