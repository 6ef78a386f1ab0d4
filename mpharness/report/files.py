"""The files that a run writes: checked before it, cleared when it starts, and replaced in one step."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count, islice
from typing import TextIO

from mpharness.report.overwriting import NamedFile, named_outputs, refuse_overwriting
from mpharness.spec.errors import UsageError
from mpharness.spec.outputs import Outputs


class Target:
    """A path that is known to be writable. Making one changes nothing on disk."""

    def __init__(self, option: str, path: str) -> None:
        self.option, self.path = option, path
        self.descriptor: int | None = None
        """The descriptor, if the path is this process's standard output or error, under any name."""
        self.regular = True
        try:
            self._real = os.path.realpath(path)
            self._probe()
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            if isinstance(error, FileNotFoundError):
                reason = "its folder does not exist"
            raise self._refusal(reason) from None

    def _refusal(self, reason: object) -> UsageError:
        return UsageError(
            f"cannot write {self.option} {self.path}: {reason}. Name a file that can be written"
        )

    def _probe(self) -> None:
        if not self.path:
            raise self._refusal("the name is empty")
        if self.path.endswith(os.sep) or os.path.isdir(self.path):
            raise self._refusal("it is a folder")
        if not os.path.exists(self.path):
            os.close(os.open(self._real, os.O_WRONLY | os.O_CREAT | os.O_EXCL))
            os.unlink(self._real)
            return
        status = os.stat(self.path)
        discards = os.path.samestat(status, os.stat(os.devnull))
        for descriptor in (2, 1):
            with suppress(OSError):
                if not discards and os.path.samestat(status, os.fstat(descriptor)):
                    self.descriptor = descriptor
        inherited = os.path.abspath(self.path).startswith(("/dev/fd/", "/proc/"))
        self.regular = stat.S_ISREG(status.st_mode) and self.descriptor is None and not inherited
        if stat.S_ISFIFO(status.st_mode) or self.descriptor:
            return  # Opening and closing a pipe would tell its reader that all has been said.
        os.close(os.open(self.path, os.O_WRONLY | os.O_NONBLOCK))

    def clear(self) -> None:
        """Take away what an earlier run wrote here."""
        if self.regular and os.path.exists(self._real):
            try:
                os.unlink(self._real)
            except OSError:
                with suppress(OSError):
                    os.truncate(self._real, 0)

    def open(self) -> int:
        """Return a descriptor that writes to the path."""
        if self.descriptor:
            return os.dup(self.descriptor)
        # A named pipe that nobody reads is an error, where a plain open would wait for ever.
        mode = os.O_CREAT | os.O_TRUNC if self.regular else os.O_APPEND
        descriptor = os.open(self.path, os.O_WRONLY | os.O_NONBLOCK | mode, 0o666)
        os.set_blocking(descriptor, True)
        return descriptor

    def _create_beside(self, suffix: str) -> tuple[int, str]:
        """Create a file in the same folder, under a name that nothing had."""
        folder, name = os.path.split(self._real)
        for attempt in count(1):
            path = os.path.join(folder, f"{name[:60]}{f'.{attempt}' if attempt > 1 else ''}{suffix}")
            with suppress(FileExistsError):
                return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666), path
        raise AssertionError

    @contextmanager
    def writing(self) -> Iterator[TextIO]:
        """Open the file so that nobody sees half of it, unless it cannot be replaced, as at a mount point."""
        self.clear()
        if not self.regular or os.path.exists(self._real):
            with _text(self.open()) as file:
                yield file
        elif (descriptor := self._nameless()) is not None:
            with _text(descriptor) as file:
                yield file
                file.flush()
                self.clear()
                os.link(f"/proc/self/fd/{descriptor}", self._real, src_dir_fd=descriptor)
        else:
            descriptor, partial = self._create_beside(".partial")
            try:
                with _text(descriptor) as file:
                    yield file
                os.replace(partial, self._real)
            except BaseException:
                os.unlink(partial)
                raise

    def _nameless(self) -> int | None:
        """Open a file of which SIGKILL leaves nothing, where there can be one. NFS has none."""
        with suppress(OSError, AttributeError):
            if os.path.isdir("/proc/self/fd"):
                return os.open(os.path.dirname(self._real), os.O_TMPFILE | os.O_WRONLY, 0o666)
        return None


def _text(descriptor: int) -> TextIO:
    return open(descriptor, "w", encoding="utf-8", errors="backslashreplace")


class LineFile:
    """A file that takes lines, without a buffer, until one cannot be written."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._lines = 0
        self.error: OSError | None = None

    def write(self, line: str) -> bool:
        """Append a line, and return whether all of it was written."""
        data = memoryview(f"{line}\n".encode())
        while data and not self.error:
            try:
                data = data[os.write(self._descriptor, data) :]
            except OSError as error:
                self.error = error
        if not self.error:
            self._lines += 1
        return not self.error

    def read(self) -> Iterator[bytes]:
        """Yield the lines that were written whole. Nothing may be written after this."""
        with open(self._descriptor, "rb", closefd=False) as file:
            file.seek(0)
            yield from islice(file, self._lines)

    def close(self) -> None:
        with suppress(OSError):
            os.close(self._descriptor)


def targets(outputs: Outputs, inputs: Iterable[NamedFile] = ()) -> dict[str, Target]:
    """Return the files to write, by the name of their field in `Outputs`. None may be among the inputs."""
    refuse_overwriting(named_outputs(outputs), inputs)
    return {name: Target(f"--{name}", path) for name, path in outputs.paths.items()}
