"""What a journal holds. A run is one `Start`, any of the others as they come, and one `End`."""

from dataclasses import dataclass

from msgspec import Struct, field

from mpharness.spec.findings import Finding, Verdict


@dataclass(frozen=True)
class Library:
    """What is under test."""

    name: str
    version: str
    library: str
    """The file that was loaded."""


class Start(Struct, frozen=True, kw_only=True):
    """The header of a run. Each set of fresh processes sends another, but the first holds for the whole."""

    job: str = "check"
    """It is `check`, or the subcommand: `bench`, `links`, `selftest` or `campaign`."""
    backend: Library
    processes: int
    ranks: int
    nodes: int = 1
    seed: int = 0
    strict: bool = False
    planned: int = 0
    """How many cases were selected, with skipped and disabled ones. Those never reported were not run."""
    deferred: int = 0
    """How many of the planned cases these processes leave to another set."""
    start_ups: tuple[tuple[tuple[str, str], ...], ...] = ()
    """The variables with which each further set of processes must start, to run the deferred cases."""
    hardware: str = ""
    """What it runs on, in a few words."""
    remarks: tuple[str, ...] = ()
    """What else a reader should know, such as that ranks share a GPU."""
    command: str = ""
    """With ` --case ID` after it, this replays a case."""
    part: int = 0
    """Which set of processes of its run this is, from 1. The reporter sets it, and early journals have 0."""


class Expected(Struct, frozen=True, kw_only=True):
    """The patterns of `--expect`, each with its reason. They hold for the records that follow in this run."""

    patterns: tuple[tuple[str, str], ...]


class Cases(Struct, frozen=True, kw_only=True):
    """The outcomes of one batch, by case id."""

    passed: tuple[str, ...] = ()
    failed: tuple[str, ...] = ()
    skipped: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The ids are listed by reason, as are those in `disabled`."""
    disabled: dict[str, tuple[str, ...]] = field(default_factory=dict)
    passed_again: int = 0
    """How many repeats of a soak passed. They are counted without their ids, as are `failed_again`."""
    failed_again: int = 0
    empty: int = 0
    """How many of the passes had no element that could have been wrong, and so do not count as a check."""
    calls: int = 0
    """How many calls of the library were checked."""
    seconds: float = 0.0


class Shrunk(Struct, frozen=True, kw_only=True):
    """The smallest case found that fails as `case` does. It replaces the replay command of its findings."""

    case: str
    smallest: str
    replay: str
    program: tuple[str, ...] = ()
    """The numbered steps of the smallest case, if it is a program."""
    replays: int = 0
    """How often the smallest case was run again. It failed `replays_failed` of those times."""
    replays_failed: int = 0


class Trait(Struct, frozen=True, kw_only=True):
    """One line of the library's profile: what it does where it promises nothing."""

    topic: str
    behaviour: str
    scope: str = ""
    """The dtype, op or setting for which it was seen. Reports join the scopes of one behaviour."""


class Table(Struct, frozen=True, kw_only=True):
    """Results that need no view of their own, such as the self-test's planted against caught."""

    name: str
    """Its key in the JSON report."""
    title: str
    columns: tuple[str, ...]
    rows: tuple[tuple[str | int | float | bool | None, ...], ...]


class Curve(Struct, frozen=True, kw_only=True):
    """One resource over the repeats of one life cycle, in the process where it grew most."""

    cycle: str
    resource: str
    unit: str
    rank: int
    samples: tuple[tuple[int, int], ...]
    """The cycles done, and the amount then held."""
    growth: float
    """How much it grew with each cycle, after warm-up."""
    smallest_seen: float
    """The smallest growth per cycle that would have counted as a leak."""
    leaks: bool


class Links(Struct, frozen=True, kw_only=True):
    """Directed links between ranks, each as source, target, GB/s and the number of wrong elements."""

    links: tuple[tuple[int, int, float, int], ...]


class Speed(Struct, frozen=True, kw_only=True):
    """The time and bandwidth of one call, and how many of its elements were wrong."""

    microseconds: float
    algbw: float
    """It is in GB/s, as is `busbw`."""
    busbw: float
    wrong: int


class Timing(Struct, frozen=True, kw_only=True):
    """One row of `mpharness bench`. A placement that the library lacks is `None`."""

    collective: str
    size: int
    count: int
    dtype: str
    op: str | None
    root: int | None
    outofplace: Speed | None
    inplace: Speed | None


class Underway(Struct, frozen=True, kw_only=True):
    """A pytest test begins, or with no name none is under way. A hang or a crash is charged to the latest."""

    test: str = ""
    batched: bool = False
    """Whether it also runs the cases of the tests that follow it."""


class Refusal(Struct, frozen=True, kw_only=True):
    """A part of the run could not be started as it was asked for, such as one value of `--env`."""

    message: str


class End(Struct, frozen=True, kw_only=True):
    """The last record of a run."""

    verdict: Verdict
    """It is for other readers of the journal. mpharness works the verdict out from the records again."""
    seconds: float
    signal: int = 0
    """The signal that interrupted the run."""
    cut_off: bool = False
    """The journal has no end for this run, and its reader has supplied this one."""


Record = (
    Start
    | Expected
    | Cases
    | Finding
    | Shrunk
    | Trait
    | Table
    | Curve
    | Links
    | Timing
    | Underway
    | Refusal
    | End
)
