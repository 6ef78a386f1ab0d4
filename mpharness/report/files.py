"""The files that a run writes: checked before it, cleared when it starts, and replaced in one step."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import TextIO

from mpharness.spec.errors import UsageError
from mpharness.spec.options import Outputs


class Target:
    """A path that is known to be writable. Making one changes nothing on disk."""

    def __init__(self, option: str, path: str) -> None:
        self.option, self.path = option, path
        self.descriptor: int | None = None
        """Set if it is this process's standard output or error, under any name."""
        self.regular = True
        self.discards = False
        try:
            self._real = os.path.realpath(path)
            self.identity: object = self._real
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
        self.identity = status.st_dev, status.st_ino
        self.discards = os.path.samestat(status, os.stat(os.devnull))
        for descriptor in (2, 1):
            with suppress(OSError):
                if not self.discards and os.path.samestat(status, os.fstat(descriptor)):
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
        if self.descriptor:
            return os.dup(self.descriptor)
        # A named pipe that nobody reads is an error, where a plain open would wait for ever.
        mode = os.O_CREAT | os.O_TRUNC if self.regular else os.O_APPEND
        descriptor = os.open(self.path, os.O_WRONLY | os.O_NONBLOCK | mode, 0o666)
        os.set_blocking(descriptor, True)
        return descriptor

    def create_beside(self, suffix: str) -> tuple[int, str]:
        """A new file in the same folder, under a name that nothing had."""
        folder, name = os.path.split(self._real)
        for attempt in count(1):
            path = os.path.join(folder, f"{name[:60]}{f'.{attempt}' if attempt > 1 else ''}{suffix}")
            with suppress(FileExistsError):
                return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666), path
        raise AssertionError

    @contextmanager
    def writing(self) -> Iterator[TextIO]:
        """Nobody sees half of a regular file, unless it cannot be replaced, as when it is a mount point."""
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
            descriptor, partial = self.create_beside(".partial")
            try:
                with _text(descriptor) as file:
                    yield file
                os.replace(partial, self._real)
            except BaseException:
                os.unlink(partial)
                raise

    def _nameless(self) -> int | None:
        """A file of which SIGKILL leaves nothing, where there can be one. NFS has none."""
        with suppress(OSError, AttributeError):
            if os.path.isdir("/proc/self/fd"):
                return os.open(os.path.dirname(self._real), os.O_TMPFILE | os.O_WRONLY, 0o666)
        return None


def _text(descriptor: int) -> TextIO:
    return open(descriptor, "w", encoding="utf-8", errors="backslashreplace")


def targets(outputs: Outputs) -> dict[str, Target]:
    """By the name of their field in `Outputs`."""
    found = {name: Target(f"--{name}", path) for name, path in vars(outputs).items() if path is not None}
    seen: dict[object, Target] = {}
    for target in found.values():
        first = seen.setdefault(target.identity, target)
        if first is not target and not target.discards:
            raise UsageError(f"{first.option} and {target.option} both name {target.path}. Give each its own")
    return found
