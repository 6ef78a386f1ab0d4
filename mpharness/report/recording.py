"""Keeping the journal of a run on disk, and reading it back for the reports."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

from mpharness.report.files import Target
from mpharness.report.journal import HEADER, encode, read_batches
from mpharness.spec.records import Cases, Record


class _File:
    """It takes lines until one cannot be written."""

    def __init__(self, descriptor: int, path: str) -> None:
        self.descriptor, self.path = descriptor, path
        self.broken = False

    def write(self, line: str) -> None:
        data = memoryview(f"{line}\n".encode())
        while data:
            data = data[os.write(self.descriptor, data) :]


class Recording:
    """The journal that was asked for. If reports are due and it cannot be read back, a spare beside them."""

    def __init__(self, targets: dict[str, Target], complain: Callable[[str, OSError], None]) -> None:
        self._complain = complain
        self._files: list[_File] = []
        self._readable: _File | None = None
        self._spare: str | None = None
        self._needed_again = "junit" in targets
        self._on_disk = 0
        self._held: list[Cases] = []
        """The batches that JUnit needs again, and that no file took."""

        if journal := targets.get("journal"):
            try:
                self._files.append(_File(journal.open(), journal.path))
                self._readable = self._files[0] if journal.regular else None
            except OSError as error:
                complain(journal.path, error)
        for name, target in targets.items():
            if not self._readable and name != "journal" and target.regular:
                with suppress(OSError):
                    self._readable = _File(*target.create_beside(".journal"))
                    self._spare = self._readable.path
                    self._files.append(self._readable)
        self._write(HEADER)

    def append(self, record: Record) -> None:
        if self._files:
            self._write(encode(record))
        if not isinstance(record, Cases):
            return
        if self._readable and not self._readable.broken:
            self._on_disk += 1
        elif self._needed_again:
            self._held.append(record)

    def _write(self, line: str) -> None:
        for file in self._files:
            try:
                if not file.broken:
                    file.write(line)
            except OSError as error:
                file.broken = True
                self._complain(file.path, error)

    def batches(self) -> Iterator[Cases]:
        if self._readable:
            yield from islice(read_batches(self._readable.path), self._on_disk)
        yield from self._held

    def close(self, *, keep: bool) -> str | None:
        """The path of the spare journal, if that is kept."""
        while self._files:
            with suppress(OSError):
                os.close(self._files.pop().descriptor)
        spare, self._spare = self._spare, None
        if spare and not (keep and self._readable and (self._on_disk or not self._readable.broken)):
            with suppress(OSError):
                os.unlink(spare)
            return None
        return spare
