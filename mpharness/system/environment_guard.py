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
    ended, pid = threading.Event(), os.getpid()

    def change_afterwards(change: Callable[..., None], *arguments: object) -> None:
        if os.getpid() == pid:  # A forked child has no such thread.
            ended.wait()
        change(*arguments)

    def release() -> None:
        vars(os).update(originals)
        ended.set()

    def run() -> None:
        try:
            work()
        finally:
            release()

    vars(os).update({change: partial(change_afterwards, real) for change, real in originals.items()})
    try:
        threading.Thread(target=run, name=name, daemon=True).start()
    except RuntimeError:
        release()
        raise
