"""Watching a program that is not ours, in which MPI or CUDA may be running: the watchdog is a new process."""

import faulthandler
import json
import math
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any, NamedTuple

from mpharness.spec.findings import Finding
from mpharness.system.absence import absent_process
from mpharness.system.cleanup import remove, sweep
from mpharness.system.launched import launched
from mpharness.system.procfs import process_stat, send_signal
from mpharness.system.streams import flush_output, open_closed_streams
from mpharness.watchdog import messages, table
from mpharness.watchdog.blame import UNEXPLAINED_DEATH, CrashReport
from mpharness.watchdog.event_loop import EventLoop
from mpharness.watchdog.hydra import Hydra, pmi_descriptor
from mpharness.watchdog.job_exit import JobExit, RecordSink, StderrSink
from mpharness.watchdog.monitored import MonitoredProcess
from mpharness.watchdog.monitored_progress import (
    STACK_SIGNAL,
    MonitoredProgress,
    PrivateFiles,
    crash_report,
    create_private_files,
)
from mpharness.watchdog.watchdog import Watchdog

_PROGRAM = (
    f"import json, sys; sys.path[:], job = json.loads(sys.argv[1]); import {__name__} as m; m.main(**job)"
)
_EXIT_SECONDS = 0.5
"""How long a process that is told to exit has for it, before it is killed."""
_HANDLER_SECONDS = 1.0
"""This long after Ctrl-C with no progress, it is clear that Python's handler cannot run."""
_ABSENCE_SECONDS = 2.0
"""A process that has waited so long for the others, by when all have been started, looks whether one left."""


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


class ReceivedSignal(NamedTuple):
    """A signal that came to the process, with the time and the process's progress then."""

    number: int
    time: float
    ticks: int


class AttachedProcess(MonitoredProcess):
    """The process that started this watchdog. The launcher sees it die, so it must outlive the reports."""

    def __init__(
        self,
        pid: int,
        channel: socket.socket,
        files: PrivateFiles,
        timeout: float,
        *,
        signals: socket.socket,
        hydra: Hydra | None,
        awaits_all: bool,
    ) -> None:
        super().__init__(pid, channel, files, timeout)
        self.processes = 1  # Whatever the launcher started, only those that join belong to this job.
        self._signals, self._hydra = signals, hydra
        self._received: ReceivedSignal | None = None
        self._next_roll_call = _ABSENCE_SECONDS if awaits_all else math.inf
        self._memory_before_joining: set[str] = set()
        """The shared memory of its libraries, which cannot be looked up once a launcher has killed it."""

    @property
    def longest_sleep(self) -> float:
        dying = self.connection.closed and self.status is None
        return 0.002 if dying else self.timeout

    def start(self, loop: EventLoop, report: Callable[[JobExit], None]) -> None:
        def read_signals() -> None:
            numbers = b""
            with suppress(OSError):
                numbers = self._signals.recv(256)
            if not numbers:
                loop.forget(self._signals.fileno())
            for number in {signal.SIGINT, signal.SIGTERM}.intersection(numbers):
                self._received = ReceivedSignal(number, loop.now, table.ticks(self._slot(self.process)))

        loop.watch(self._signals.fileno(), read_signals)

    def has_exited(self) -> bool:
        if self.status is None:
            stat = process_stat(self.pid)
            if stat.dead:
                self.status = stat.status
        return self.status is not None

    def explain_exit(self) -> JobExit:
        # Its exit status is known only if the watchdog looked before the launcher did.
        if self.status and self.status != signal.SIGKILL:
            return super().explain_exit()
        stack = self._read_stacks()
        if fatal := stack.partition("Fatal Python error: ")[2].partition("\n")[0]:
            return self.crashed(CrashReport(f"died ({fatal})", fatal, stack))
        job_exit = self.crashed(CrashReport("died", UNEXPLAINED_DEATH))
        launch = launched()
        if self.joined or not (job_exit.finding and launch and launch.processes != 1):
            return job_exit
        # Whichever process went first had no watchdog then, so this one may be blameless.
        message = (
            f"process {self.process} was killed while it waited for the others to open a session. "
            "A launcher does that when another process exits early or crashes"
        )
        return JobExit(finding=replace(job_exit.finding, message=message, rank=None, ranks=()))

    def pending_signal(self, now: float) -> int:
        received = self._received
        if not received or now < received.time + _HANDLER_SECONDS:
            return 0
        self._received = None
        slot = self._slot(self.process)
        stuck = received.ticks == table.ticks(slot) and table.position(slot).step != table.PAUSED
        return received.number if stuck and not self.finished else 0

    def waits_in_vain(self, now: float) -> JobExit | None:
        if self.joined or self.finished:
            return None
        self._memory_before_joining.update(self._library_memory())
        if now < self._next_roll_call:
            return None
        absent = absent_process(self.pid)
        self._next_roll_call = math.inf if absent else now + _ABSENCE_SECONDS
        if not absent:
            return None
        message = f"{absent} left the program, while process {self.process} waits for it in its first session"
        return JobExit(finding=Finding(kind="crash", message=message, cause="an early exit", host=self.host))

    def on_all_joined(self) -> None:
        """The program's MPI outlasts this watchdog, so its shared memory is not listed."""

    def halt(self) -> None:
        """The launcher would notice, so the process is left alone until `end`."""

    def clean_up(self) -> None:
        if not self.finished:
            sweep()

    def end(self, code: int, *, halted: bool, abort: bool) -> None:
        if not halted:
            return
        from mpharness.system.reaper import descendants

        # The process will not finalise its libraries, however it ends.
        for name in self._memory_before_joining.union(self._library_memory()):
            remove("memory", name)
        # Its helpers would keep the launcher waiting for the end of the output.
        for helper in set(descendants(self.pid)) - {os.getpid(), *descendants(os.getpid())}:
            send_signal(helper, signal.SIGTERM)
        if self._hydra:
            # Before it has joined, no other watchdog learns of the end.
            self._hydra.leave(code, abort=not self.joined)
        with suppress(OSError):
            self._signals.send(bytes([code % 256]), socket.MSG_NOSIGNAL)
        self._await_exit(_EXIT_SECONDS)
        self._kill()
        self._await_exit()
        sweep()


def main(
    pid: int,
    timeout: float,
    sink: str,
    argument: Any,
    awaits_all: bool,
    channel: int,
    signals: int,
    memory: int,
    stacks: int,
    pmi: int | None = None,
) -> None:
    """Run the watchdog that `watched` starts. The last five arguments are descriptors."""

    def open_sink(watchdog: Watchdog) -> RecordSink:
        opened: RecordSink = resolve_name(sink)(argument) if sink else StderrSink()
        return opened

    monitored = AttachedProcess(
        pid,
        socket.socket(fileno=channel),
        PrivateFiles(memory, stacks),
        timeout,
        signals=socket.socket(fileno=signals),
        hydra=None if pmi is None else Hydra(pmi),
        awaits_all=awaits_all,
    )
    Watchdog(monitored, open_sink).run()
