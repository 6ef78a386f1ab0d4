"""What the host's memory and a GPU's have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from mpharness.oracle.tiles import Pattern
from mpharness.spec.collectives import Segment
from mpharness.spec.evidence import Evidence

Role = Literal["output", "usual", "input", "scalar", "unused", "gap", "before", "after"]
"""What a span is. `usual` is an output held to the usual answers. `before` and `after` are guards.

A `gap` is all of a buffer that a layout spreads out, with its guards, once its elements have been taken out.
"""


class Region(Struct, frozen=True, eq=False):
    """One allocation. It is freed when the last reference to it goes."""

    address: int
    size: int
    array: Any
    """Its bytes, as a NumPy or CuPy array of uint8."""


class Span(Struct, frozen=True):
    """A stretch of memory, with the pattern that it is filled from or must hold.

    Each case makes about ten, and a `Struct` is made in a third of a named tuple's time.
    """

    region: Region
    start: int
    size: int
    """`start` and `size` count bytes, and the size is never 0."""
    pattern: Pattern
    key: int
    role: Role = "output"
    buffer: str = "recv"
    """The buffer that it belongs to: `send`, `recv`, or in place `inplace`."""
    segment: Segment | None = None


class CheckResults(NamedTuple):
    """The results of the checks since the last collection, which are numbered from 0."""

    wrong: dict[int, Evidence]
    digests: Sequence[int]
    """For each span whose pattern has slack, a hash of its contents that does not depend on alignment."""


class Memory(ABC):
    """One rank's memory. Fills and checks are queued on its stream, where it has one."""

    stream: Any = None
    """A CuPy stream, which scenarios may swap for another."""
    checks = 0
    """How many spans await collection."""

    def prepare(self) -> None:  # noqa: B027
        """Do what would make the first fill and check slow. Call it before any collective is queued."""

    def preload(self, patterns: Iterable[Pattern]) -> None:  # noqa: B027
        """Copy patterns to a GPU ahead of their first use. On the host, the iterable is left unread."""

    def close(self) -> None:  # noqa: B027
        """Release what would otherwise outlive this object. Call it after `wait`."""

    @abstractmethod
    def allocate(self, size: int) -> Region:
        """Return a region that is aligned to 256 bytes at least, or raise MemoryError."""

    @abstractmethod
    def room(self) -> int:
        """Return how many bytes are free."""

    @abstractmethod
    def fill(self, spans: Sequence[Span], mark: int = 0) -> None:
        """Write each span's pattern. The spans must not overlap.

        `mark` tells the watchdog how far a GPU has come.
        """

    @abstractmethod
    def check(self, spans: Sequence[Span], mark: int = 0) -> None:
        """Compare each span with its pattern, and keep the results for `collect`."""

    @abstractmethod
    def copy_rows(
        self, target: int, target_pitch: int, source: int, source_pitch: int, width: int, rows: int
    ) -> None:
        """Copy rows of `width` bytes between two addresses. A pitch is the bytes from one row to the next."""

    @abstractmethod
    def wait(self, idle: Callable[[], None]) -> None:
        """Wait for all that is queued on `stream`, calling `idle` now and then."""

    @abstractmethod
    def collect(self) -> CheckResults:
        """Return the results of the checks and forget them. Call it after `wait`."""
