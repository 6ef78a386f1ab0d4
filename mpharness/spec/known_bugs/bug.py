"""A known bug of a released library, and whether it explains a finding."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import product

from mpharness.spec.findings import Finding
from mpharness.spec.layouts import LAYOUTS
from mpharness.spec.records import Library
from mpharness.spec.suspects import suspects

ANY_KIND = ("wrong-value", "overrun", "error", "hang", "crash")
"""After a write outside a buffer or a stray message, anything may follow."""
DERIVED = tuple(name for name, kind in LAYOUTS.items() if kind.derive)
"""The layouts that have derived datatypes."""
OFF_THE_POINTER = ("shifted", "backward")
"""The layouts in which a reduction's type has a lower bound other than 0, and no room to spare."""
LONG = "[1-9][0-9][0-9]*"
"""A count of 100 or more."""
ON_A_RING = ("-on.ring*", "-on.cylinder*", "-on.torus*", "-random")
"""A case that names no topology has the ring. Only one with random data does so."""


@dataclass(frozen=True, kw_only=True)
class KnownBug:
    """One bug: where it is, which failures it explains, and how it shows without mpharness."""

    versions: tuple[str, ...]
    """The releases on which it was seen, as `release_of` names them."""
    what: str = ""
    """What happens, in a sentence without its full stop."""
    issue: str = ""
    """Its upstream report."""
    fixed_by: str = ""
    """The earliest later release that was seen not to have it."""
    settings: Mapping[str, str] = field(default_factory=dict)
    """The environment variables without which the library does not show it. `a,b` means either value."""
    fewest_ranks: int = 0
    """It does not show on a communicator of fewer ranks than this."""
    most_ranks: int | None = None
    """It does not show on a communicator of more ranks than this."""

    calls: tuple[str, ...] = ()
    """Patterns for the ids of the calls that it breaks. `-ranks1` also matches in a job of that size."""
    fewest_bytes: int = 0
    """Calls whose largest buffer is smaller are not broken."""
    leaks: str = ""
    """The resource that it leaks, if that is in no call that a pattern could name."""
    kinds: tuple[str, ...] = ("wrong-value",)
    """The kinds of finding that it causes."""
    found_as: str = ""
    """How a run shows it, if not as findings of those kinds."""

    program: str = ""
    """A file in examples/bugs and its arguments. It fails on those releases, and ends well on others."""
    program_settings: Mapping[str, str] = field(default_factory=dict)
    """Further variables that the program needs. mpharness sets them itself, so no id names them."""
    output: str = ""
    """What the program prints when it fails, as a regular expression."""
    processes: int = 2
    """How many the program and the `case` need."""
    case: str = ""
    """One or more cases that find it. The matrix runs them unless the plain run at 2 or 3 processes has.

    If the bug may end the processes, the matrix leaves its `calls` out of those runs, and relies on this.
    """
    options: str = ""
    """If the release's whole plain run is not judged, options for the part of it that must find the bug."""

    def explains(self, finding: Finding, ranks: int, environment: Mapping[str, str] | None = None) -> bool:
        """Return whether it accounts for a finding of a run on so many ranks of a release that has it.

        Its settings must be in the case's id or in the `environment`. With none, they are taken to hold.
        """
        if finding.kind not in self.kinds:
            return False
        if self.leaks:
            return finding.cause.startswith(f"{self.leaks},")
        if finding.kind == "leak":  # Its detail names the calls that have a share in it.
            return self._matches(finding.detail.split())
        for call in suspects(finding, ranks):
            size = call.ranks or ranks
            if (
                not self.fewest_ranks <= size <= (self.most_ranks or size)
                or call.largest_buffer(ranks) < self.fewest_bytes
            ):
                continue
            for needed in self.environments():
                held = needed if environment is None else {**environment, **dict(call.settings)}
                spellings = product((call.ranks, size), ((), tuple(needed.items())))
                names = (call._replace(ranks=count, settings=some).id for count, some in spellings)
                if needed.items() <= held.items() and self._matches(names):
                    return True
        return False

    def environments(self) -> list[dict[str, str]]:
        """Return each combination of its settings' values. With no settings, that is one empty one."""
        choices = (values.split(",") for values in self.settings.values())
        return [dict(zip(self.settings, values, strict=True)) for values in product(*choices)]

    def _matches(self, names: Iterable[str]) -> bool:
        return any(fnmatchcase(name, pattern) for name in names for pattern in self.calls)

    def fix_for(self, release: str) -> str:
        """Return `fixed_by` if it is a release of the same product as this one."""
        return self.fixed_by if self.fixed_by.rpartition(" ")[0] == release.rpartition(" ")[0] else ""


def release_of(library: Library) -> str:
    """Return a library's product and version, such as `MPICH 4.0.2`, `torch 2.13.0` or `nccl 2.28.9`."""
    version = library.version.partition("+")[0].partition(".post")[0]
    if library.name in ("mpi", "mpi-cuda"):
        return version
    return f"{'torch' if library.name == 'torch-gloo' else library.name} {version}"


def each_of(pattern: str, *choices: tuple[str, ...]) -> tuple[str, ...]:
    """Return the pattern with each combination of the choices in place of its braces."""
    return tuple(pattern.format(*words) for words in product(*choices))
