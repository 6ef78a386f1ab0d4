"""Keeps what a library writes on standard error while it starts, which says why if it then dies.

Start-up lasts until the first checked call, so it takes in MPI, the backend and the first communicator.
"""

import os
from contextlib import suppress

from mpharness.system.masking import masked
from mpharness.watchdog.event_loop import EventLoop

_BYTES_KEPT, _LINES_TOLD = 8 << 10, 12
_STARTED = b"\0mpharness has started\0"
"""The child writes this last. It is not passed on."""


class StartUpOutput:
    """A pipe that stands in for a child's standard error for a while. Make it before the fork."""

    def __init__(self) -> None:
        self._read_end, self._write_end = os.pipe()
        self._real: int | None = None
        self._latest, self._started = b"", False

    def divert(self) -> None:
        """In the child, send standard error to the watchdog."""
        self._real = os.dup(2)
        os.dup2(self._write_end, 2)
        os.close(self._read_end)

    def restore(self) -> None:
        """In the child, give standard error back, unless the library has sent it elsewhere meanwhile."""
        if self._real is not None:
            with suppress(OSError):
                os.write(self._write_end, _STARTED)
            with suppress(OSError):
                if os.path.sameopenfile(2, self._write_end):
                    os.dup2(self._real, 2)
            os.close(self._write_end)
            os.close(self._real)
            self._real = None

    def relay(self, loop: EventLoop) -> None:
        """In the watchdog, pass on what comes, for as long as the child or a helper of its has the pipe."""
        os.close(self._write_end)
        os.set_blocking(self._read_end, False)

        def on_readable() -> None:
            if not self.pass_on():
                loop.forget(self._read_end)

        loop.watch(self._read_end, on_readable)

    def pass_on(self) -> bool:
        """Copy what the pipe holds to standard error, and return whether more may come."""
        try:
            data = os.read(self._read_end, 1 << 16)
        except BlockingIOError:
            return True
        self._started |= _STARTED in data
        self._latest = (self._latest + data)[-_BYTES_KEPT:]
        with suppress(OSError):
            os.write(2, data.replace(_STARTED, b""))
        return bool(data)

    def last_words(self) -> str:
        """Return the last lines that came, with secrets masked, or nothing once start-up is over."""
        self.pass_on()
        if self._started:
            return ""
        lines = [line.rstrip() for line in masked(self._latest.decode(errors="replace")).splitlines()]
        if len(self._latest) == _BYTES_KEPT:
            del lines[:1]  # It begins in mid-line.
        return "\n".join([line for line in lines if line.strip("-= ")][-_LINES_TOLD:])
