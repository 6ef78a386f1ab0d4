"""The errors that mpharness expects, and how a mistyped name is answered."""

from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")


class UsageError(Exception):
    """Bad options, or a set-up that cannot work. The message names the cause and the fix."""


class LibraryError(Exception):
    """The library under test reported an error. It becomes a finding."""


class Unsupported(Exception):
    """The library clearly declined a call, on every rank, as it may. The case is skipped."""


def look_up(what: str, name: str, known: Mapping[str, T]) -> T:
    """Find `name` in any letter case, or refuse it and suggest the nearest."""
    if name in known:
        return known[name]
    spellings = {spelling.lower(): spelling for spelling in known}
    wanted = name.strip().lower()
    if wanted in spellings:
        return known[spellings[wanted]]

    from difflib import get_close_matches

    nearest = get_close_matches(wanted, spellings, n=1)
    hint = f"Did you mean {spellings[nearest[0]]}? " if nearest else ""
    raise UsageError(f"unknown {what} {name!r}. {hint}Choose from: {', '.join(known)}")
