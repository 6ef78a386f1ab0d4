"""The leak check: repeat a life cycle, watch what each process holds, and judge the trend."""

from collections.abc import Callable, Iterator

from mpharness.run.rig import Rig
from mpharness.spec.records import Record


def hunt(rig: Rig) -> Iterator[Record]:
    """Every life cycle that the backend has. All processes call this, and all get the same records."""
    raise NotImplementedError


def find_leaks(
    rig: Rig, name: str, cycle: Callable[[], object], *, replay: str | None = None
) -> list[Record]:
    """Call `cycle` again and again, and say what grows or is left behind.

    All processes call this together, each calls its `cycle` equally often, and all get the same records: a
    `Curve` for each resource, a `Finding` of kind `leak` for each that leaks, and a `Table` if some resource
    cannot be watched here. `name` stands for the cycle in these and in the report of a hang.

    `cycle` must release all that it takes, and may make collective calls. It runs at least 4 times, for about
    a second if nothing grows, and longer while something does. What it raises is passed on at once, so a
    `cycle` that may fail in some processes only must first make them agree.
    """
    raise NotImplementedError
