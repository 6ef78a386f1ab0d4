"""Prints lines to a terminal or a log. Nothing that is printed can steer the terminal or end the run."""

import os
from contextlib import suppress
from typing import Literal, NamedTuple, TextIO

from mpharness.report.words import printable

WIDTH = 100
_LONGEST_LINE = 4000
_COLOURS = {"good": "1;32", "bad": "1;31", "warn": "1;33", "title": "1"}
_ERASE = "\r\x1b[K"

Tone = Literal["good", "bad", "warn", "title"]


class StyledLine(NamedTuple):
    """A line that a terminal shows in colour or in bold."""

    text: str
    tone: Tone


ConsoleLine = str | StyledLine


def _is_terminal(stream: TextIO) -> bool:
    """Return whether a person is watching. Open MPI gives its processes a terminal even for a log."""
    if "OMPI_COMM_WORLD_SIZE" in os.environ or os.environ.get("TERM") == "dumb":
        return False
    return stream.isatty()


class Console:
    """A stream of lines, below which a terminal has one status line."""

    def __init__(self, stream: TextIO | None) -> None:
        """The stream is `None` where Python found standard output closed."""
        self._stream = stream
        self.terminal = stream is not None and _is_terminal(stream)
        self._colour = self.terminal and not os.environ.get("NO_COLOR")
        self._status = ""
        self.prefix = ""

    def print(self, *lines: ConsoleLine, bare: bool = False) -> None:
        """Print lines above the status line. `bare` lines go without the prefix."""
        out = [_ERASE] if self._status else []
        for line in lines:
            text, tone = (line, None) if isinstance(line, str) else line
            for part in printable(text).split("\n"):
                if len(part) > _LONGEST_LINE:
                    part = f"{part[:_LONGEST_LINE]} ..."
                if tone and self._colour:
                    part = f"\x1b[{_COLOURS[tone]}m{part}\x1b[0m"
                out.append(f"{'' if bare else self.prefix}{part}".rstrip() + "\n")
        self._write("".join(out) + self._status)

    def status(self, text: str) -> None:
        """Draw the last line of a terminal anew. Empty text takes it away."""
        if text or self._status:
            columns = 0
            with suppress(OSError, ValueError):
                columns = os.get_terminal_size(self._stream.fileno()).columns if self._stream else 0
            self._status = text[: (columns or 80) - 1]
            self._write(_ERASE + self._status)

    def _write(self, text: str) -> None:
        stream = self._stream
        if stream is None:
            return
        encoding = stream.encoding or "utf-8"
        try:
            stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
            stream.flush()
        except (OSError, ValueError):
            self._stream = None
            # Python would flush again as it exits, fail, and put its own exit code over the verdict's.
            with suppress(OSError, ValueError), open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())
