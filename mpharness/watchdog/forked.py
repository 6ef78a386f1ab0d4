"""Watching a process from its start: a child works, and the parent, which the launcher knows, watches."""

import ctypes
import gc
import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from mpharness.spec.errors import UsageError
from mpharness.system.cleanup import CleanupList, remove_launchers_files, remove_unused_segments, sweep
from mpharness.system.launched import launched
from mpharness.system.masking import masked
from mpharness.system.procfs import INTERRUPTS, die_with_parent
from mpharness.system.streams import flush_output
from mpharness.watchdog import messages
from mpharness.watchdog.blame import CrashReport
from mpharness.watchdog.event_loop import EventLoop
from mpharness.watchdog.hydra import Hydra, pmi_descriptor
from mpharness.watchdog.job_exit import JobExit
from mpharness.watchdog.monitored import MonitoredProcess
from mpharness.watchdog.monitored_progress import (
    MonitoredProgress,
    PrivateFiles,
    crash_report,
    create_private_files,
)
from mpharness.watchdog.progress import Progress, Step
from mpharness.watchdog.start_up_output import StartUpOutput
from mpharness.watchdog.watchdog import OpenSink, Watchdog

_HELPER_SECONDS = 0.5
"""How long the processes that a library started get to end, after SIGTERM and again after SIGKILL."""


def run_watched(
    work: Callable[[Progress], object], timeout: float, open_sink: OpenSink, case_timeout: float | None = None
) -> int:
    """Call `work` in a child process, watch that, and return the job's exit code. The child never returns.

    This forks, so call it before MPI, CUDA or a thread has started. `case_timeout` is a shorter timeout that
    holds only within a case.
    """
    files, watchdog_pid = create_private_files(), os.getpid()
    launch = launched()
    launcher = os.getppid() if launch and not launch.by_hand else None
    watchdog_end, process_end = socket.socketpair()
    pmi = pmi_descriptor()
    pmi_watchdog_end, pmi_process_end = socket.socketpair()
    output = StartUpOutput()
    flush_output()
    gc.freeze()  # Or each side's collector would touch, and so copy, every page that they share.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it were ignored, no exit status would be kept.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, INTERRUPTS)
    began = time.time()
    pid = os.fork()
    if not pid:
        try:
            die_with_parent(watchdog_pid, signal.SIGKILL)
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            # MPICH's MPI_Abort then stops this process where it is, and leaves the job to the watchdogs.
            os.environ.setdefault("MPIR_CVAR_COREDUMP_ON_ABORT", "1")
            if pmi is not None:
                os.dup(pmi)  # Kept open, so that the launcher sees a killed watchdog later than its peers do.
                os.dup2(pmi_process_end.fileno(), pmi)
            for unused in (watchdog_end, pmi_watchdog_end, pmi_process_end):
                unused.close()
            output.divert()
            _work_and_exit(work, MonitoredProgress(process_end, files, on_first_call=output.restore))
        finally:
            os._exit(1)
    process_end.close()
    pmi_process_end.close()
    hydra = None if pmi is None else Hydra(pmi, pmi_watchdog_end)
    child = ForkedProcess(
        pid,
        watchdog_end,
        files,
        timeout,
        case_timeout,
        hydra=hydra,
        launcher=launcher,
        output=output,
        began=began,
    )
    watchdog = Watchdog(child, open_sink)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return watchdog.run()


def _work_and_exit(work: Callable[[Progress], object], progress: MonitoredProgress) -> None:
    try:
        work(progress)
    except UsageError as error:
        progress.give_up(messages.EndJob(JobExit(usage_error=masked(str(error)))))
    except BaseException as error:
        progress.give_up(messages.Raised(crash_report(error)))
    progress.send(messages.WorkDone())
    progress.step(Step.FINISHING)
    # As any program ends, with the library's exit handlers, but without returning to the watchdog's callers.
    gc.freeze()
    ctypes.pythonapi.Py_Exit(0)


class ForkedProcess(MonitoredProcess):
    """The watchdog's own child. The launcher knows only the watchdog, so it does not see this one die."""

    def __init__(
        self,
        pid: int,
        channel: socket.socket,
        files: PrivateFiles,
        timeout: float,
        case_timeout: float | None,
        *,
        hydra: Hydra | None,
        launcher: int | None,
        output: StartUpOutput,
        began: float,
    ) -> None:
        """`launcher` is the pid of the watchdog's parent, if that is one. `began` is the time of the fork."""
        super().__init__(pid, channel, files, timeout, case_timeout)
        from mpharness.system.reaper import ProcessTree  # After the fork, this does not delay the child.

        self._descendants = ProcessTree()
        self._hydra, self._launcher, self._forked_at = hydra, launcher, began
        self._cleanup = CleanupList()
        self._start_up_output = output

    def start(self, loop: EventLoop, report: Callable[[JobExit], None]) -> None:
        def on_abort(code: str) -> None:
            report(self.crashed(CrashReport(f"called MPI_Abort({code})", "MPI_Abort")))
            self._kill()  # The call does not wait.

        self._start_up_output.relay(loop)
        if self._hydra:
            self._hydra.relay(loop, self._cleanup, on_abort)

    def crashed(self, report: CrashReport) -> JobExit:
        if words := self._start_up_output.last_words():
            report = report._replace(detail=f"its last words:\n{words}\n{report.detail}")
        return super().crashed(report)

    def has_exited(self) -> bool:
        while self.status is None:
            pid, status = os.waitpid(-1, os.WNOHANG)  # This collects the orphans that it has adopted too.
            if not pid:
                return False
            if pid == self.pid:
                self.status = status
        return True

    def pending_signal(self, now: float) -> int:
        orphaned = self._launcher not in (None, os.getppid())
        return signal.SIGHUP if orphaned or (self._hydra and self._hydra.lost) else 0

    def on_all_joined(self) -> None:
        self._cleanup.clear()
        # Open MPI needs the names of its shared memory for longer, so they can only be listed.
        for name in self._library_memory():
            self._cleanup.note("memory", name)

    def halt(self) -> None:
        self._kill()

    def clean_up(self) -> None:
        self._kill()
        self._await_exit()
        self._start_up_output.pass_on()
        self._cleanup.clear()
        if self._daemon:
            with suppress(ChildProcessError):  # `has_exited` has collected one that ended early.
                self._daemon.stop()
            self._daemon = None
        if self.has_exited():  # Or it is stuck in a driver, and waiting would not end it.
            # A launcher waits for as long as a helper that the library started keeps the output open.
            self._descendants.end_all(_HELPER_SECONDS, _HELPER_SECONDS)
        if not self.finished:
            remove_unused_segments(self._forked_at)
            sweep()

    def end(self, code: int, *, halted: bool, abort: bool) -> None:
        self.clean_up()
        if halted:
            remove_launchers_files()
        if self._hydra:
            self._hydra.leave(code, abort=abort and not self.finished)
