"""Watching a program that is not ours, in which MPI or CUDA may be running: the watchdog is a new process."""

import faulthandler
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from mpharness.system.streams import flush_output, open_closed_streams
from mpharness.watchdog import messages, table
from mpharness.watchdog.blame import CrashReport
from mpharness.watchdog.hydra import pmi_descriptor
from mpharness.watchdog.monitored_progress import (
    STACK_SIGNAL,
    MonitoredProgress,
    PrivateFiles,
    crash_report,
    create_private_files,
)

_PROGRAM = (
    "import json, sys; sys.path[:], job = json.loads(sys.argv[1]); "
    "from mpharness.watchdog.attached_process import main; main(**job)"
)


class PausableProgress(MonitoredProgress):
    """The `Progress` of a `watched` block, whose timeout can be switched off for the program's own code."""

    def __init__(
        self,
        channel: socket.socket,
        files: PrivateFiles,
        watchdog: subprocess.Popen[bytes],
        *,
        keep_faulthandler: bool,
    ) -> None:
        super().__init__(channel, files, keep_faulthandler=keep_faulthandler)
        self._watchdog, self._pid = watchdog, os.getpid()

    def pause(self) -> None:
        """Say that the program's own code runs now, and may take as long as it likes."""
        self._ticks += table.TICK
        self._words[0] = self._ticks + table.PAUSED

    def resume(self) -> None:
        """End a pause. Call this before waiting for another process, to show that the other is behind."""
        self.enter("")

    def leave(self, error: CrashReport | None) -> None:
        """Wait until all processes leave, or the job is ended. Only the first call does anything."""
        if self in _open:
            _open.remove(self)
            if os.getpid() == self._pid:  # A forked copy of the program leaves nothing.
                self.send(messages.Leaving(error))
                self._watchdog.wait()


_open: list[PausableProgress] = []


@contextmanager
def watched(
    timeout: float,
    sink: str = "",
    argument: Any = None,
    output: tuple[int, int] = (1, 2),
    *,
    keep_faulthandler: bool = False,
    awaits_all: bool = False,
) -> Iterator[PausableProgress]:
    """Watch the calling process. All of a job's processes enter and leave this block together.

        with watched(60, "package.module:Class", {"path": "crash.xml"}) as progress:
            world = World(MpiTransport(start_mpi()))
            progress.join(world, 1)     # Until this, each process is watched by itself.
            progress.pause()
            ...                         # The program's own code, with no deadline.
            progress.resume()
            progress.enter("a name")    # A hang or crash is reported under it.

    All processes must call `enter` and `resume` equally often. One that waits for a paused process has no
    deadline, and one that is behind a paused process has.

    Process 0's watchdog imports `sink` from the caller's `sys.path`, and calls it with `argument`, which
    travels as JSON. The result is a `RecordSink`. Its `add` gets each thing that process 0 gives to
    `progress.record`, which may be anything that pickles. Its `conclude` gets the `JobExit`, once. That is
    `finished` if all processes left the block. Otherwise it has the hang, the crash, what was given to
    `progress.abandon` or the signal, and **the job is then ended**: every process exits with the code that
    `conclude` returned, or is killed if it holds the GIL. With no `sink`, findings go to standard error.

    `output` is the descriptors that become the watchdog's standard output and error. With
    `keep_faulthandler`, a faulthandler that the program has enabled stays as it is, and gets a crash's stack.
    With `awaits_all`, all launched processes are to join, and one on this node that leaves ends the job.

    An exception leaves the block as usual if all processes leave it within 3 s. If not, it is a crash. Ctrl-C
    is the program's own affair, unless it finds the process stuck in C.
    """
    open_closed_streams()
    with ExitStack() as stack:
        files = create_private_files()
        for descriptor in files:
            stack.callback(os.close, descriptor)
        channel, their_channel = map(stack.enter_context, socket.socketpair())
        # The numbers of signals go to the watchdog through this pair, and an exit code comes back.
        signals, their_signals = map(stack.enter_context, socket.socketpair())
        descriptors = {
            "channel": their_channel.fileno(),
            "signals": their_signals.fileno(),
            **files._asdict(),
        }
        if (pmi := pmi_descriptor()) is not None:
            descriptors["pmi"] = pmi
        job = {"pid": os.getpid(), "timeout": timeout, "sink": sink, "argument": argument, **descriptors}
        job["awaits_all"] = awaits_all
        watchdog = subprocess.Popen(
            [sys.executable, "-P", "-c", _PROGRAM, json.dumps([list(map(os.fspath, sys.path)), job])],
            stdin=subprocess.DEVNULL,
            stdout=output[0],
            stderr=output[1],
            pass_fds=list(descriptors.values()),
            start_new_session=True,  # Launchers kill a crashed process's whole group.
        )
        their_channel.close()
        their_signals.close()
        exit_thread = threading.Thread(target=_exit_when_told, args=(os.dup(signals.fileno()),), daemon=True)
        exit_thread.start()
        was_enabled = faulthandler.is_enabled()
        kept = keep_faulthandler and was_enabled and (not _open or _open[-1].keep_faulthandler)
        stack.callback(_restore_faulthandler, was_enabled, kept=kept)
        progress = PausableProgress(channel, files, watchdog, keep_faulthandler=kept)
        _open.append(progress)
        _forward_signals(signals, stack)
        report = None
        try:
            yield progress
        except BaseException as error:
            report = crash_report(error)
            raise
        finally:
            progress.leave(report)
            exit_thread.join()


def leave_open_blocks(event: str) -> None:
    """Leave the `watched` blocks that are still open at the program's end, as an exception would."""
    while _open:
        _open[-1].leave(CrashReport(event, "an early exit"))


def _exit_when_told(descriptor: int) -> None:
    with open(descriptor, "rb", buffering=0) as from_watchdog, suppress(OSError):
        poll = select.poll()
        poll.register(from_watchdog, select.POLLIN)
        poll.poll()
        if code := from_watchdog.read(1):
            flush_output()
            os._exit(code[0])


def _forward_signals(to_watchdog: socket.socket, stack: ExitStack) -> None:
    """Have Python's handler in C write each signal's number to this socket, which it does even within MPI."""
    to_watchdog.setblocking(False)
    with suppress(ValueError):  # This is not the main thread.
        before = signal.set_wakeup_fd(to_watchdog.fileno(), warn_on_full_buffer=False)
        if before >= 0:  # An event loop needs it.
            signal.set_wakeup_fd(before)
        else:
            stack.callback(signal.set_wakeup_fd, before)


def _restore_faulthandler(was_enabled: bool, *, kept: bool) -> None:
    faulthandler.unregister(STACK_SIGNAL)
    if not kept:
        faulthandler.disable()
    if _open:
        _open[-1].catch_signals()
    elif was_enabled and not kept:
        faulthandler.enable(2)
