"""Watching a process from its start: the child does the work, and the parent that the launcher knows watches."""

import ctypes
import gc
import os
import signal
import socket
import sys
from collections.abc import Callable
from typing import NoReturn

from mpharness.spec.errors import UsageError
from mpharness.spec.findings import Verdict
from mpharness.watch.ending import INTERRUPTS
from mpharness.watch.hydra import Hydra, pmi_descriptor
from mpharness.watch.post import Post, Step
from mpharness.watch.poster import WatchedPost, last_words, private_files
from mpharness.watch.procfs import die_with_parent
from mpharness.watch.ward import Ward
from mpharness.watch.watcher import OpenScribe, Watcher


def run_watched(work: Callable[[Post], Verdict], timeout: float, open_scribe: OpenScribe) -> int:
    """Fork, so call it before MPI, CUDA or any thread has started. Returns in the watcher, with the exit code."""
    files, watcher = private_files(), os.getpid()
    watchers, ranks = socket.socketpair()
    pmi = pmi_descriptor()
    relay, relayed = socket.socketpair()
    sys.stdout.flush()
    sys.stderr.flush()
    gc.freeze()  # Or each side's collector would touch, and so copy, every page that they share.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, INTERRUPTS)
    pid = os.fork()
    if not pid:
        try:
            die_with_parent(watcher, signal.SIGKILL)
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            if pmi is not None:
                os.dup2(relayed.fileno(), pmi)
            for unused in (watchers, relay, relayed):
                unused.close()
            _work(work, WatchedPost(ranks, *files))
        finally:
            os._exit(1)
    ranks.close()
    relayed.close()
    watching = Watcher(
        Ward(pid, watchers, files, timeout, child=True), None if pmi is None else Hydra(pmi, relay)
    )
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return watching.run(open_scribe)


def _work(work: Callable[[Post], Verdict], post: WatchedPost) -> NoReturn:
    try:
        post.tell("verdict", work(post))
    except UsageError as error:
        post.give_up("refused", str(error))
    except BaseException as error:
        post.give_up("raised", *last_words(error))
    post.step(Step.FINISHING)
    # As any program ends, with the library's exit handlers, but without returning into the watcher's callers.
    gc.freeze()
    ctypes.pythonapi.Py_Exit(0)
    raise AssertionError
