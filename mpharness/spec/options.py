"""The records that hold what the user asked for: which cases, and how to run them."""

from dataclasses import dataclass, field
from typing import Literal

from mpharness.spec.cases import Case, Settings
from mpharness.spec.set_aside import Resume


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which cases to run. An empty axis is one that was not named, and has its defaults."""

    suites: tuple[str, ...] = ()
    collectives: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    ops: tuple[str, ...] = ()
    roots: tuple[int, ...] | Literal["all"] = ()
    counts: tuple[int, ...] = ()
    sizes: tuple[int, ...] = ()
    """Bytes of the largest buffer, in place of `counts`."""
    size_cap: int | None = None
    """Where only an upper size was named, the default counts that fit in it run beside `sizes`."""
    placements: tuple[str, ...] = ()
    offsets: tuple[int, ...] = ()
    data: tuple[str, ...] = ()
    exhaustive: bool = False
    settings: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Environment variables, each with the values to run under."""
    cases: tuple[Case, ...] = ()
    """Exactly these, in place of the suites."""
    shard: tuple[int, int] = (1, 1)
    seed: int = 0
    """The programs of the suite `races` are drawn from this, and from the round of a soak."""
    soak_round: int = 0


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to run the selected cases."""

    selection: Selection = field(default_factory=Selection)
    whole_selection: Selection | None = None
    """All that was asked for. `selection` is a part of it where `--env` needs several sets of processes."""
    backend: str = "auto"
    library: str | None = None
    ranks_per_process: int = 1
    seed: int = 0
    timeout: float = 60.0
    stop_at_failure: bool = False
    strict: bool = False
    leak_check: bool = False
    soak: float | None = None
    """It is the length of the soak in seconds."""
    mps: bool = False
    frozen_part: Literal["here", "deferred", "only"] = "here"
    """No rank can be frozen under MPS, so `--np` leaves the programs that do so to processes outside it."""
    start_up: Settings | None = None
    """Under `--np`, the variables that these processes were started with for the suite `algorithms`."""
    data_file: str | None = None
    disable_files: tuple[str, ...] = ()
    """Process 0 reads these, so that no other needs to see them."""
    expect_files: tuple[str, ...] = ()
    """The lists of cases whose failures do not fail the run. Process 0 reads these too."""
    resume: Resume | None = None
    """What earlier processes of this run have done, if it goes on in fresh ones."""
