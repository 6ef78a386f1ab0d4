"""The one way to run a command, so that it ends in time and leaves no process or shared memory behind.

The command runs below a reaper (`reaper.py`), which ends its whole tree when the command exits, when its time
is up, when the caller asks, and when the caller dies, even of SIGKILL. The caller's other children are never
touched.

The doctor relies on this module, so it needs nothing but the standard library.
"""

import marshal
import math
import os
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple, Self

from mpharness.system.reaper import OutputWriter, Reaper, fork_detached

ExitCause = Literal["exited", "timed out", "stopped", "not started", "reaper lost"]


class ChildExit(NamedTuple):
    """How a command ended."""

    cause: ExitCause
    code: int | None = None
    """The exit code, which is negative for a signal. It is `None` if the command never started or ended."""
    output: str = ""
    """The last MiB of the output, if that was captured. If the command did not start, this says why."""
    leftovers: int = 0
    """How many processes outlived a command that exited, and had to be ended."""
    survivors: int = 0
    """How many processes even SIGKILL did not end."""

    def describe(self) -> str:
        """Return words that follow the command's name in a sentence, such as "exited with code 1"."""
        if self.cause == "not started":
            return "did not start"
        if self.cause == "timed out":
            return "timed out"
        if self.code is None:
            return "was lost"
        return f"was killed by signal {-self.code}" if self.code < 0 else f"exited with code {self.code}"


class ChildProcess:
    """A running command. It has a session of its own, so Ctrl-C reaches only the caller.

    Leaving its `with` block stops it and waits for it. A selector finds it readable once it has ended.
    """

    def __init__(
        self,
        command: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        stdin: bytes = b"",
        output: Literal["inherit", "capture"] | OutputWriter = "capture",
        timeout: float = math.inf,
        grace: float = 3.0,
    ) -> None:
        """Start the command. Its standard output and error both go to `output`.

        To end it, the command alone gets SIGTERM and `grace` seconds, in which a launcher ends its own
        processes. Then every descendant gets SIGTERM, and a second later SIGKILL.
        """

        def reap(caller: socket.socket) -> None:
            reaper = Reaper(caller, output)
            try:
                reaper.start(command, env, cwd, stdin)
            except (OSError, ValueError) as error:
                reason = error.strerror if isinstance(error, OSError) else error
                ended = ChildExit("not started", output=f"cannot start {command[0]}: {reason}")
            else:
                reaper.wait(
                    lambda: reaper.caller_done or reaper.signalled or reaper.code is not None, timeout
                )
                ended = end_command(reaper, grace)
            caller.sendall(marshal.dumps(tuple(ended)), socket.MSG_NOSIGNAL)

        needed = [] if isinstance(output, str) else [output.fileno()]
        self._reaper, self._socket = fork_detached(reap, needed)
        self._ended: ChildExit | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self.wait()

    def fileno(self) -> int:
        return self._socket.fileno()

    def stop(self) -> None:
        """Have the command and all its descendants ended, without waiting for that."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def wait(self) -> ChildExit:
        """Return how the command ended, once all its descendants have ended too."""
        if self._ended is None:
            answer = b""
            while data := self._socket.recv(1 << 16):
                answer += data
            try:
                self._ended = ChildExit(*marshal.loads(answer))
            except EOFError:
                self._ended = ChildExit("reaper lost")
            self._socket.close()
            with suppress(ChildProcessError):  # The caller may ignore SIGCHLD.
                os.waitpid(self._reaper, 0)
        return self._ended


def end_command(reaper: Reaper, grace: float) -> ChildExit:
    """End the reaper's tree, and return how its command ended."""
    cause: ExitCause = "exited"
    if reaper.code is None:
        cause = "stopped" if reaper.caller_done or reaper.signalled else "timed out"
    leftovers, survivors = reaper.end(grace)
    return ChildExit(cause, reaper.code, reaper.captured, leftovers if cause == "exited" else 0, survivors)


def run_child(
    command: Sequence[str],
    *,
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    stdin: bytes = b"",
    timeout: float = math.inf,
) -> ChildExit:
    """Run the command to its end and capture its output. An exception, such as Ctrl-C's, ends it too."""
    with ChildProcess(command, env=env, cwd=cwd, stdin=stdin, timeout=timeout) as child:
        return child.wait()
