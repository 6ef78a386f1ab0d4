"""What a backend supports and promises, as data."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import lcm

from mpharness.spec.arithmetic import Arithmetic
from mpharness.spec.cases import PLACEMENTS, Case
from mpharness.spec.collectives import COLLECTIVES
from mpharness.spec.dtypes import DTYPES
from mpharness.spec.errors import unknown_name
from mpharness.spec.layouts import LAYOUTS
from mpharness.spec.ops import OPS
from mpharness.spec.settings import Algorithm
from mpharness.spec.topologies import DEFAULT_TOPOLOGY, TOPOLOGIES

OTHER_FEATURES = ("several-ranks", "device-scalars", "identity", "gpu")
"""The features that no scenario needs."""
MOST_ALIGNMENT = 4096
_ACCUMULATORS = ("float32", "float64")


def known_features() -> tuple[str, ...]:
    """Return every feature that a contract may name."""
    from mpharness.spec.scenarios import SCENARIOS  # That module imports this one.

    needed = [feature for scenario in SCENARIOS.values() for feature in scenario.needs]
    return tuple(dict.fromkeys([*needed, *OTHER_FEATURES]))


@dataclass(frozen=True, kw_only=True)
class Contract:
    """What a backend supports and promises. A name that means nothing raises a ValueError."""

    dtypes: Collection[str] = ("int32", "int64", "float32", "float64")
    ops: Collection[str] = ("sum",)
    collectives: Collection[str] = ()
    """Left empty, these are the ones for which the backend has a method, among those in `COMMON`."""
    layouts: Collection[str] = ()
    """The ways in which it takes buffers other than packed. `Call.arrangements` describes them."""
    topologies: Collection[str] = ()
    """The kinds of communicator that `Backend.create_topology` makes."""
    features: Collection[str] = ()
    """What it can do beyond single calls. Each scenario names those that it needs."""
    withheld: Mapping[str, str] = field(default_factory=dict)
    """Features that it lacks only here, each with the reason that a skipped case gives."""
    known_bug: Callable[[Case, int], str | None] | None = None
    """Given a call and the job's ranks, this may return a reason to skip the call."""
    most_elements: int | None = None
    """The largest count, or displacement, that its calls take."""
    never_inplace: Collection[str] = tuple(name for name in COLLECTIVES if COLLECTIVES[name].exchanges)
    only_inplace: Collection[str] = ()
    result_first: Collection[str] = ()
    """Collectives that, in place, put their result at the buffer's start and leave the rest unspecified."""
    moved_only: Collection[str] = ()
    """Dtypes that it moves but does not reduce."""
    float_only: Collection[str] = ()
    """Ops that it has for floats alone."""
    same_bits: bool = True
    """Ranks that hold the same result are promised the same bits."""
    arithmetic: Arithmetic = field(default_factory=Arithmetic)
    alignment: int = 1
    """Buffers start at multiples of this many bytes."""
    multiple_of: int = 1
    """The bytes of a buffer, and of each rank's block in it, are a multiple of this."""
    most_bytes: int | None = None
    """No buffer is larger, and one of this size is always tried."""
    accumulate: str | None = None
    """Sums over ranks are made in at least this float type, and rounded once."""
    algorithms: Callable[[], Sequence[Algorithm]] | None = field(default=None, compare=False, repr=False)
    """It asks the library for its algorithms, which the backend's `tuner` can force."""

    def __post_init__(self) -> None:
        for name in ("dtypes", "moved_only"):
            self._settle(name, "dtype", DTYPES)
        for name in ("ops", "float_only"):
            self._settle(name, "op", OPS)
        for name in ("collectives", "never_inplace", "only_inplace", "result_first"):
            self._settle(name, "collective", COLLECTIVES)
        self._settle("layouts", "layout", LAYOUTS)
        self._settle("topologies", "topology", TOPOLOGIES)
        features = known_features() if self.features or self.withheld else ()
        self._settle("features", "feature", features)
        if not isinstance(self.withheld, Mapping):
            raise ValueError("Contract.withheld must be a dict that gives each feature its reason")
        _checked_names("withheld", self.withheld, "feature", features)
        if not isinstance(self.arithmetic, Arithmetic):
            raise ValueError("Contract.arithmetic must be an mpharness.Arithmetic")
        self._check_limits()

    def _check_limits(self) -> None:
        for name in ("alignment", "multiple_of", "most_bytes"):
            value = getattr(self, name)
            if not (type(value) is int and value > 0) and not (name == "most_bytes" and value is None):
                raise ValueError(f"{name} takes a number of bytes above 0, not {value!r}")
        if self.alignment & self.alignment - 1 or self.alignment > MOST_ALIGNMENT:
            raise ValueError(
                f"alignment takes a power of two up to {MOST_ALIGNMENT:,}, not {self.alignment:,}"
            )
        if self.most_bytes and self.most_bytes < self.multiple_of:
            raise ValueError(
                f"most_bytes ({self.most_bytes:,}) is less than multiple_of ({self.multiple_of:,})"
            )
        if self.accumulate is not None:
            name = getattr(self.accumulate, "__name__", str(self.accumulate)).removeprefix("torch.")
            if name not in _ACCUMULATORS:
                raise ValueError(f"accumulate takes {' or '.join(_ACCUMULATORS)}, not {self.accumulate!r}")
            object.__setattr__(self, "accumulate", name)

    def _settle(self, name: str, what: str, known: Collection[str]) -> None:
        """Check the names in one field, and store them as a tuple."""
        object.__setattr__(self, name, _checked_names(name, getattr(self, name), what, known))

    def combines(self, op: str | None, dtype: str) -> bool:
        """Return whether an op and a dtype go together, supposing that the backend has each."""
        if op is None:
            return True
        if dtype in self.moved_only or not OPS[op].serves(DTYPES[dtype]):
            return False
        return op not in self.float_only or DTYPES[dtype].kind == "float"

    @cached_property
    def has_limits(self) -> bool:
        """Whether it limits where buffers lie, or how large they are."""
        return self.alignment > 1 or self.multiple_of > 1 or self.most_bytes is not None

    def count_step(self, call: Case) -> int:
        """Return what this call's count must be a multiple of. In place, a rank's block is a buffer too."""
        width, blocks = DTYPES[call.dtype].width, COLLECTIVES[call.collective].per_rank
        return (
            lcm(self.multiple_of, width, self.alignment if blocks and call.placement == "inplace" else 1)
            // width
        )

    def breaks_limits(self, call: Case, size: int) -> str | None:
        """Return which limit on alignment or size a call on `size` ranks breaks, or `None`."""
        collective, width, step = (
            COLLECTIVES[call.collective],
            DTYPES[call.dtype].width,
            self.count_step(call),
        )
        if collective.ragged and step > 1:
            return f"the backend takes only multiples of {step * width:,} bytes, which uneven parts are not"
        if reason := self.refuses_bytes(call.elements * width, size if collective.per_rank else 1):
            return reason
        if call.offset * width % self.alignment or call.elements % step:
            return f"the backend takes only buffers that start at multiples of {self.alignment:,} bytes"
        return None

    def refuses_bytes(self, size: int, blocks: int = 1) -> str | None:
        """Return why the backend takes no buffer of so many blocks of this size, or `None` if it does."""
        if size % self.multiple_of:
            return f"the backend takes only multiples of {self.multiple_of:,} bytes"
        if self.most_bytes and size * blocks > self.most_bytes:
            return f"the backend takes no more than {self.most_bytes:,} bytes"
        return None

    def placements(self, collective: str) -> list[str]:
        """Return the placements that the backend has for a collective."""
        if not COLLECTIVES[collective].has_inplace:
            return ["outofplace"]
        lacking = {"inplace": self.never_inplace, "outofplace": self.only_inplace}
        return [placement for placement in PLACEMENTS if collective not in lacking[placement]]

    def lacks(self, call: Case, size: int = 1) -> str | None:
        """Return why the backend cannot make this one call on `size` ranks, or `None` if it can."""
        collective, op, dtype = call[:3]
        if collective not in self.collectives:
            return f"the backend has no {collective}"
        if dtype not in self.dtypes:
            return f"the backend has no {dtype}"
        if collective in (self.never_inplace if call.placement == "inplace" else self.only_inplace):
            return f"the backend has no {call.placement} {collective}"
        opts_in = call.opts_in
        if opts_in and (reason := self._lacks_opt_in(call)):
            return reason
        if self.known_bug and (reason := self.known_bug(call, size)):
            return reason
        if self.most_elements and (call.elements * size > self.most_elements or opts_in):
            most = call.elements
            if COLLECTIVES[collective].ragged or call.topology:
                most = call.largest_buffer(size) // DTYPES[dtype].width
            if most > self.most_elements:
                return f"the backend takes no count above {self.most_elements:,}"
        if self.has_limits and (reason := self.breaks_limits(call, size)):
            return reason
        if op is None:
            return None
        if op not in self.ops:
            return f"the backend has no {op}"
        if not self.combines(op, dtype):
            return f"the backend has no {op} of {dtype}"
        if call.device_scalar and "device-scalars" not in self.features:
            return "the backend takes no scalar from the GPU"
        return None

    def _lacks_opt_in(self, call: Case) -> str | None:
        """Return why the backend cannot have a call's layout or communicator, or `None` if it can."""
        if call.layout and call.layout not in self.layouts:
            return f"the backend has no layout {call.layout!r}"
        if call.layout and LAYOUTS[call.layout].spreads and ("gpu" in self.features or self.has_limits):
            return f"the layout {call.layout!r} needs host memory with no limits on alignment or size"
        topology = call.topology or (DEFAULT_TOPOLOGY if COLLECTIVES[call.collective].neighborhood else "")
        if topology and topology not in self.topologies:
            return f"the backend has no topology {topology!r}"
        if call.ranks and "split" not in self.features:
            return "the backend lacks the feature 'split'"
        two_groups = topology and TOPOLOGIES[topology].joins_groups
        if two_groups and call.placement == "inplace" and call.collective not in self.only_inplace:
            return "no call on an intercommunicator is in place"
        return None


def _checked_names(field_name: str, value: object, what: str, known: Collection[str]) -> tuple[str, ...]:
    """Return the names in a field of a contract, each once and in the same order in every process."""
    if isinstance(value, str):
        example = tuple(word.strip() for word in value.split(","))
        raise ValueError(f"Contract.{field_name} takes a tuple of names, not a string. Write {example!r}")
    if not isinstance(value, Iterable):
        raise ValueError(f"Contract.{field_name} takes a tuple of names, not {value!r}")
    names = tuple(dict.fromkeys(value))
    for name in names:
        if name not in known:
            raise ValueError(f"Contract.{field_name} has an {unknown_name(what, str(name), known)}")
    if isinstance(value, set | frozenset):  # Its order differs from one process to the next.
        return tuple(name for name in known if name in value)
    return names
