"""A tree of processes, and the reaper that ends it.

A reaper is a forked process that adopts every orphan under it, and so also finds a descendant that left its
session or lost its parent.

The doctor relies on this module, so it needs nothing but the standard library.
"""

import ctypes
import gc
import os
import select
import signal
import socket
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Literal, Protocol

from mpharness.system.cleanup import library_memory, openmp_memory, remove, sweep
from mpharness.system.procfs import INTERRUPTS, die_with_parent, mapped_files, send_signal

if TYPE_CHECKING:
    import subprocess

_PR_SET_CHILD_SUBREAPER = 36
_OUTPUT_KEPT = 1 << 20
_LINGER_SECONDS = 1.0
"""How long the descendants of a command that has ended get to exit by themselves, and again after SIGTERM."""
_KILL_SECONDS = 30.0
"""A process that SIGKILL has not ended in this time is given up, since it is stuck in a driver."""
_LONGEST_POLL = 3600.0


class OutputWriter(Protocol):
    """An object that writes a command's output to a file. Its methods run in the reaper's process."""

    def fileno(self) -> int: ...

    def feed(self, data: bytes) -> None: ...

    def close(self) -> None: ...


def fork_detached(
    work: Callable[[socket.socket], None], needed: Iterable[int] = ()
) -> tuple[int, socket.socket]:
    """Call `work` in a forked process with a session of its own. Return its pid and a socket to it.

    Of the caller's descriptors, it keeps only the standard three and those `needed`. It starts with SIGINT,
    SIGTERM and SIGHUP blocked, until it makes a `Reaper`.
    """
    # Every watchdog loads this module and needs no subprocess, and the forked process should import nothing.
    import subprocess  # noqa: F401

    ours, theirs = socket.socketpair()
    ours.setblocking(True)  # The program may have set a default timeout.
    theirs.setblocking(True)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, INTERRUPTS)
    try:
        # Python warns if there are threads, but the child takes no lock that one of them could hold.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            pid = os.fork()
        if not pid:
            try:
                gc.disable()  # The caller's garbage must not close descriptors here.
                os.setsid()
                ours.close()
                kept = {0, 1, 2, theirs.fileno(), *needed}
                for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - kept:
                    with suppress(OSError):
                        os.close(descriptor)
                work(theirs)
            finally:
                os._exit(0)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    theirs.close()
    return pid, ours


class ProcessTree:
    """All the descendants of this process, which from now on adopts the orphans among them.

    It collects every child that ends, so it suits only a process whose children are all to end together.
    """

    def __init__(self) -> None:
        self._shared_memory: set[str] = set()
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0)

    def end_all(self, grace: float, kill_seconds: float) -> tuple[int, int]:
        """End them all, and remove the shared memory that MPI and NCCL have no chance to.

        SIGKILL follows `grace` seconds after SIGTERM. Return how many processes there were, and how many
        are still there after `kill_seconds` more.
        """
        found = self._signal_all(signal.SIGTERM)
        self.wait(self.all_ended, grace)
        deadline = time.monotonic() + kill_seconds
        while (survivors := self._signal_all(signal.SIGKILL)) and time.monotonic() < deadline:
            self.wait(self.all_ended, 0.02)
        while self._shared_memory:
            remove("memory", self._shared_memory.pop())
        return found, survivors

    def wait(self, done: Callable[[], bool], seconds: float) -> None:
        """Wait until `done()` holds or the time is up."""
        deadline = time.monotonic() + seconds
        while not done() and time.monotonic() < deadline:
            time.sleep(0.005)

    def all_ended(self) -> bool:
        """Collect the children that have ended, adopted ones included, and return whether none is left."""
        try:
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    return False
                self._collected(pid, status)
        except ChildProcessError:
            return True

    def _collected(self, pid: int, status: int) -> None:
        """Take note of a child's exit status, if it matters."""

    def _survey(self) -> list[int]:
        """Return the descendants, and note their shared memory while it can still be seen."""
        if self.all_ended():
            return []
        pids = descendants(os.getpid())
        for pid in pids:
            self._shared_memory.update(library_memory(mapped_files(pid)), [openmp_memory(pid)])
        return pids

    def _signal_all(self, number: int) -> int:
        """Send the signal to every descendant, and return how many there were."""
        pids = self._survey()
        for pid in pids:
            send_signal(pid, number)
        return len(pids)


class Reaper(ProcessTree):
    """The owner of one command's tree of processes. Only a process from `fork_detached` may make one."""

    def __init__(self, caller: socket.socket, output: Literal["inherit", "capture"] | OutputWriter) -> None:
        super().__init__()
        self.caller_done = False
        """Whether the caller has written to its socket, closed it or died."""
        self.signalled = False
        """Whether SIGINT, SIGTERM or SIGHUP has come."""
        self.code: int | None = None
        """The command's exit code, once it has ended."""
        self._output = output
        self._captured = bytearray()
        self._readers: dict[int, Callable[[int], None]] = {caller.fileno(): self._hear_caller}
        self._pipe = -1
        self._command: subprocess.Popen[bytes] | None = None

        signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._readers[signals] = self._hear_signals
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        for number in (*INTERRUPTS, signal.SIGCHLD):
            # Under nohup, the command is to ignore SIGHUP too.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def start(
        self,
        command: Sequence[str],
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        stdin: bytes = b"",
    ) -> None:
        """Start the command, or raise `OSError`. `stdin` must fit in a pipe."""
        import subprocess

        source, feed = os.pipe()
        os.write(feed, stdin)
        os.close(feed)
        sink = None
        if self._output != "inherit":
            self._pipe, sink = os.pipe()
            self._readers[self._pipe] = self._hear_output
        self._command = subprocess.Popen(
            command,
            # An MPI that has started in the caller has set variables which `os.environ` rightly lacks.
            env=os.environ if env is None else env,
            cwd=cwd,
            stdin=source if stdin else subprocess.DEVNULL,
            stdout=sink,
            stderr=sink,
            start_new_session=True,
            preexec_fn=partial(die_with_parent, os.getpid(), signal.SIGTERM),
        )
        os.close(source)
        if sink is not None:
            os.close(sink)

    def wait(self, done: Callable[[], bool], seconds: float) -> None:
        """Collect output and ended processes until `done()` holds or the time is up."""
        deadline = time.monotonic() + seconds
        while not done() and (left := deadline - time.monotonic()) > 0:
            poll = select.poll()
            for descriptor in self._readers:
                poll.register(descriptor, select.POLLIN)
            for descriptor, _ in poll.poll(1000 * min(left, _LONGEST_POLL)):
                self._readers[descriptor](descriptor)

    def _collected(self, pid: int, status: int) -> None:
        if self._command and pid == self._command.pid and self.code is None:
            self.code = os.waitstatus_to_exitcode(status)

    @property
    def captured(self) -> str:
        """The last MiB of the command's output, if that is captured."""
        return self._captured.decode(errors="replace")

    def end(self, grace: float) -> tuple[int, int]:
        """End the whole tree, and remove the shared memory that its killed processes could not.

        Return how many processes outlived the command, and how many even SIGKILL did not end.
        """
        # Even reading about a process can block when it is stuck in a driver.
        signal.alarm(int(min(grace + 2 * _KILL_SECONDS, 1e9)))
        linger = min(_LINGER_SECONDS, grace)
        try:
            self._survey()
            if self._command and self.code is None:
                send_signal(self._command.pid, signal.SIGTERM)
                self.wait(lambda: self.code is not None, grace)
            self.wait(self.all_ended, linger)
        finally:
            leftovers, survivors = self.end_all(linger, _KILL_SECONDS)
        sweep()
        self.wait(lambda: self._pipe not in self._readers, _LINGER_SECONDS)
        if not isinstance(self._output, str):
            with suppress(OSError):
                self._output.close()
        signal.alarm(0)
        return leftovers, survivors

    def _hear_caller(self, descriptor: int) -> None:
        self.caller_done = True
        del self._readers[descriptor]

    def _hear_signals(self, descriptor: int) -> None:
        if any(number in INTERRUPTS for number in os.read(descriptor, 256)):
            self.signalled = True
        self.all_ended()

    def _hear_output(self, descriptor: int) -> None:
        data = os.read(descriptor, 1 << 16)
        if not data:
            del self._readers[descriptor]
        elif isinstance(self._output, str):
            self._captured += data
            del self._captured[:-_OUTPUT_KEPT]
        else:
            with suppress(OSError):  # A full disk is no reason to let go of the processes.
                self._output.feed(data)


def descendants(ancestor: int) -> list[int]:
    """Return the pids of a process's children, of their children, and so on."""
    children = defaultdict(list)
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
            parent = stat.read().rpartition(b")")[2].split()[1]
            children[int(parent)].append(int(name))
    found, unvisited = [], [ancestor]
    while unvisited:
        below = children.pop(unvisited.pop(), [])
        found += below
        unvisited += below
    return found
