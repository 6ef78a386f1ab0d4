"""What a watchdog can see of its process, and can do to it."""

import mmap
import os
import pickle
import signal
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from mpharness.system.cleanup import library_memory, openmp_memory, remove
from mpharness.system.ipc import IpcNames, shared_memory_room
from mpharness.system.launched import launched
from mpharness.system.procfs import INTERRUPTS, mapped_files, open_files, process_stat, send_signal
from mpharness.watchdog import table
from mpharness.watchdog.blame import CrashReport, RankState, RankStatus, crash
from mpharness.watchdog.connection import Connection
from mpharness.watchdog.event_loop import EventLoop
from mpharness.watchdog.job_exit import JobExit
from mpharness.watchdog.messages import Join
from mpharness.watchdog.monitored_progress import STACK_SIGNAL, PrivateFiles
from mpharness.watchdog.timeouts import EXTENSION_SECONDS, OutputProbe, Stall, allowance, timeout_at

if TYPE_CHECKING:
    from mpharness.system.mps import Daemon

_STACK_BYTES = 16 << 10
_STACK_SECONDS = 0.6
_DYING_SECONDS = 1.0
_NEARLY_FULL = 1 << 20
"""With fewer bytes than this free in /dev/shm, a process may have died for lack of them."""
_HINTS = {
    "SIGKILL": "The kernel sends SIGKILL when memory runs out, and `dmesg` then says so.\n",
    "SIGBUS": "A full /dev/shm causes SIGBUS, and a container's is often only 64 MiB.\n",
}
_SIGNAL_NAMES = {number.value: number.name for number in signal.Signals}


class MonitoredProcess(ABC):
    """The process of one watchdog. `ForkedProcess` and `AttachedProcess` differ in how they end it."""

    def __init__(
        self,
        pid: int,
        channel: socket.socket,
        files: PrivateFiles,
        timeout: float,
        case_timeout: float | None = None,
    ) -> None:
        self.pid, self.timeout, self._case_timeout = pid, timeout, case_timeout
        self.check_interval = min(max(min(timeout, case_timeout or timeout) / 8, 0.05), 0.25)
        self.connection = Connection(channel, pickle)
        self.host = socket.gethostname()
        launch = launched()
        self.process, self.processes = (launch.process, launch.processes or 1) if launch else (0, 1)
        self._needs_mpi = launch is None or launch.mpi
        self.ranks = 1
        self.gpus: list[str] = []
        self.joined = self.finished = False
        self.status: int | None = None
        """Its exit status once it has exited, as `waitpid` gives it."""
        self._neighbours: tuple[int, ...] = (self.process,)
        self._table = self._private = mmap.mmap(files.memory, table.PRIVATE_SIZE)
        self._stacks = files.stacks
        self._last_progress: object = None
        self._stall = Stall(0, timeout)
        self._output = OutputProbe(pid)
        self._daemon: Daemon | None = None

    @property
    def longest_sleep(self) -> float:
        """The seconds for which its watchdog may sleep without missing its death."""
        return self.timeout

    @abstractmethod
    def start(self, loop: EventLoop, report: Callable[[JobExit], None]) -> None:
        """Start to listen for whatever else may end the job, which then goes to `report`."""

    @abstractmethod
    def has_exited(self) -> bool:
        """Return whether it has exited, and set `status` if so."""

    @abstractmethod
    def pending_signal(self, now: float) -> int:
        """Return the signal with which the job should end, though none came to the watchdog, or 0."""

    @abstractmethod
    def on_all_joined(self) -> None:
        """Do what has to wait until MPI has started in every process."""

    @abstractmethod
    def halt(self) -> None:
        """Stop it if the launcher will not notice. The job ends early, and its reports are still to come."""

    @abstractmethod
    def clean_up(self) -> None:
        """Remove what it left. No watchdog has exited yet, so the launcher has killed none."""

    @abstractmethod
    def end(self, code: int, *, halted: bool, abort: bool) -> None:
        """Do the watchdog's last duties. With `abort`, the launcher must end the other processes."""

    def waits_in_vain(self, now: float) -> JobExit | None:
        """Return how the job should end if it waits for a process that has left and had no watchdog."""
        return None

    def join(self, message: Join) -> None:
        """Follow the process to its node's table, and learn its place in the job."""
        size = table.table_size(len(message.neighbours))
        self._table = IpcNames(message.node).memory("table", size, create=False)
        self.process, self.processes = message.process, message.processes
        self._neighbours, self.ranks = message.neighbours, message.ranks
        self.joined = True

    def start_mps(self, folder: str) -> str:
        """Start the MPS daemon unless it runs, and return why it did not start, if it did not."""
        from mpharness.system.mps import Daemon

        self._daemon = self._daemon or Daemon(folder, self.pid)
        return self._daemon.error

    def _slot(self, process: int) -> memoryview:
        return table.slot_of(self._table, self._neighbours.index(process))

    def current_timeout(self) -> float:
        """Return the timeout that held when it last made progress."""
        return self._stall.timeout

    def time_left(self, now: float, *, sample: bool = True) -> float:
        """Return the seconds from now for which the job should still wait for this process."""
        slot = self._slot(self.process)
        progress = table.ticks(slot), table.markers(self._private, self.ranks), self.finished
        position = table.position(slot)
        if progress != self._last_progress:
            self._last_progress = progress
            self._stall = Stall(now, timeout_at(position, self.timeout, self._case_timeout))
            return self._stall.timeout

        stall = self._stall
        if self.finished or position.step == table.PAUSED:
            return stall.since + stall.timeout - now
        if sample:
            stall.sample(now, process_stat(self.pid), output_blocked=self._output.blocked())
        left = stall.since + stall.timeout - now
        if left < stall.timeout / 2:  # Reading a case's id is costly, and seldom needed.
            position = min(filter(None, self._gpu_positions(position)), default=position)
            processes_per_core = len(self._neighbours) / (os.cpu_count() or 1)
            allowed = allowance(position, self.processes * self.ranks, processes_per_core)
            left = max(left, stall.since + allowed - now)
        return max(left, EXTENSION_SECONDS) if stall.deserves_more_time(position) else left

    def _gpu_positions(self, host: table.Position) -> list[table.Position | None]:
        markers = table.markers(self._private, self.ranks)
        return [table.gpu_position(self._private, marker, host) for marker in markers]

    def rank_statuses(self) -> list[RankStatus]:
        """Return where each of its ranks is."""
        awaits_mpi = self._needs_mpi and not self.joined
        started = not awaits_mpi or any("/libmpi" in path for path in mapped_files(self.pid))
        first = self.status_in_table(self.process)._replace(state=self._state(), mpi=started)
        statuses = []
        for local, on_gpu in enumerate(self._gpu_positions(table.position(self._slot(self.process)))):
            status = first._replace(rank=first.rank + local, gpu=self._gpu(local))
            statuses.append(status._replace(**on_gpu._asdict(), on_gpu=True) if on_gpu else status)
        return statuses

    def _state(self) -> RankState:
        if self.finished:
            return "finished"
        if process_stat(self.pid).state in ("T", "t"):
            return "stopped"
        return "asleep" if self._stall.asleep else "running"

    def status_in_table(self, process: int) -> RankStatus:
        """Return where the first rank of any process is, as far as this node's table tells."""
        if process not in self._neighbours:
            return RankStatus(process, process * self.ranks, "silent")
        position = table.position(self._slot(process))
        gpu = self._gpu(0) if process == self.process else None
        return RankStatus(process, process * self.ranks, "running", *position, host=self.host, gpu=gpu)

    def _gpu(self, local: int) -> str | None:
        return self.gpus[local] if local < len(self.gpus) else None

    def stack(self) -> str:
        """Return its Python stack. This may wake the process, so it is the last thing to ask."""
        start = size = os.fstat(self._stacks).st_size
        if not self.has_exited():
            send_signal(self.pid, STACK_SIGNAL)
            send_signal(self.pid, signal.SIGCONT)
        deadline = time.monotonic() + _STACK_SECONDS
        while time.monotonic() < deadline:
            time.sleep(0.03)
            before, size = size, os.fstat(self._stacks).st_size
            if start < before == size:
                break
        return self._read_stacks(start)

    def _read_stacks(self, start: int = 0) -> str:
        start = max(start, os.fstat(self._stacks).st_size - _STACK_BYTES)
        return os.pread(self._stacks, _STACK_BYTES, start).decode(errors="replace")

    def explain_exit(self) -> JobExit:
        """Return why it has exited before finishing its work."""
        code, stack = os.waitstatus_to_exitcode(self.status or 0), self._read_stacks()
        if -code in INTERRUPTS:
            return JobExit(signal=-code)
        if code >= 0:
            return self.crashed(CrashReport(f"exited with code {code}", "an early exit", stack))
        name = _SIGNAL_NAMES.get(-code, f"signal {-code}")
        return self.crashed(CrashReport(f"was killed by {name}", name, _HINTS.get(name, "") + stack))

    def crashed(self, report: CrashReport) -> JobExit:
        """Return its crash as a finding, or as a usage error if a full /dev/shm explains it.

        Touching a page for which there is no room gives SIGBUS. While it starts, MPI fails in other ways too.
        """
        finding = crash(self.status_in_table(self.process), report)
        if report.cause in ("SIGBUS", "Bus error") or not self.joined:
            with suppress(OSError):
                room = shared_memory_room()
                if room.total and room.free < _NEARLY_FULL:  # A total of 0 stands for no limit.
                    return JobExit(
                        usage_error=f"/dev/shm on {self.host} is full ({room.total / (1 << 20):.3g} MiB in "
                        f"all), and {finding.message}. Give it more room, as with Docker's --shm-size=1g"
                    )
        return JobExit(finding=finding)

    def _library_memory(self) -> list[str]:
        return library_memory(mapped_files(self.pid) | open_files(self.pid))

    def _kill(self) -> None:
        """Kill it, and unlink the shared memory that its libraries then have no chance to."""
        if not self.has_exited():
            names = self._library_memory()
            send_signal(self.pid, signal.SIGKILL)
            for name in names:
                remove("memory", name)
        remove("memory", openmp_memory(self.pid))

    def _await_exit(self, seconds: float = _DYING_SECONDS) -> None:
        """Wait for its exit, but not for ever: a process in a GPU driver may not die even of SIGKILL."""
        deadline = time.monotonic() + seconds
        while not self.has_exited() and time.monotonic() < deadline:
            time.sleep(0.002)
