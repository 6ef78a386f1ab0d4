"""The watchdog that `attached.watched` starts, which watches its own parent."""

import math
import os
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any, NamedTuple

from mpharness.spec.findings import Finding
from mpharness.system.absence import absent_process
from mpharness.system.cleanup import remove, sweep
from mpharness.system.launched import launched
from mpharness.system.procfs import process_stat, send_signal
from mpharness.watchdog import table
from mpharness.watchdog.blame import UNEXPLAINED_DEATH, CrashReport
from mpharness.watchdog.event_loop import EventLoop
from mpharness.watchdog.hydra import Hydra
from mpharness.watchdog.job_exit import JobExit, RecordSink, StderrSink
from mpharness.watchdog.monitored import MonitoredProcess
from mpharness.watchdog.monitored_progress import PrivateFiles
from mpharness.watchdog.watchdog import Watchdog

_EXIT_SECONDS = 0.5
"""How long a process that is told to exit has for it, before it is killed."""
_HANDLER_SECONDS = 1.0
"""This long after Ctrl-C with no progress, it is clear that Python's handler cannot run."""
_ABSENCE_SECONDS = 2.0
"""A process that has waited so long for the others, by when all have been started, looks whether one left."""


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
