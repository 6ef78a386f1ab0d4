"""Lets a thread run C code that reads the environment, while the main thread goes on importing.

Before glibc 2.41, adding a variable frees the list that `getenv` may be walking in another thread.
"""

import os
import threading
from collections.abc import Callable
from functools import partial

_CHANGES = ("putenv", "unsetenv")
"""Every change that Python makes to the environment goes through one of these functions of `os`."""


def start_with_fixed_environment(work: Callable[[], None], name: str) -> None:
    """Start the work in a thread. Until it has ended, other threads wait before they change a variable."""
    originals = {change: getattr(os, change) for change in _CHANGES}
    ended = threading.Event()

    def change_afterwards(change: Callable[..., None], *arguments: object) -> None:
        ended.wait()
        change(*arguments)

    def run() -> None:
        try:
            work()
        finally:
            vars(os).update(originals)
            ended.set()

    vars(os).update({change: partial(change_afterwards, real) for change, real in originals.items()})
    threading.Thread(target=run, name=name, daemon=True).start()
