"""Takes a run's records to the journal, the terminal and the reports."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Self, TextIO

from msgspec import structs

from mpharness.report.comparison import RunComparison
from mpharness.report.console import Console
from mpharness.report.files import LineFile, Target, targets
from mpharness.report.journal import HEADER, decode, encode, read_runs
from mpharness.report.overwriting import NamedFile
from mpharness.report.tally import Tally
from mpharness.report.terminal import Terminal
from mpharness.spec.errors import UsageError
from mpharness.spec.expecting import ExpectList
from mpharness.spec.outputs import Outputs
from mpharness.spec.records import Cases, End, Record, Start
from mpharness.spec.text import read_disabled
from mpharness.spec.verdict import Score


class Reporter:
    """Reports one run. Nothing on disk changes before its first record, so a refusal costs no old report."""

    def __init__(
        self, outputs: Outputs, stream: TextIO | None = None, inputs: Iterable[NamedFile] = ()
    ) -> None:
        """Refuse outputs that cannot be written or are among the inputs. `stream` defaults to stdout."""
        from mpharness.system.masking import Masker  # `render` needs none, and starts sooner without.

        self._targets = targets(outputs, inputs)
        self._began = time.monotonic()
        self._mask = Masker(os.environ)
        self._tally = Tally()
        self._console = console_for(self._targets, stream)
        self._terminal = Terminal(self._tally, self._console, verbosity=outputs.verbosity)
        self._journal: LineFile | None = None
        self._batches = _BatchStore(wanted="junit" in self._targets)
        self.begun = False
        """Whether it has taken a record."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._console.status("")
        self._close()

    def add(self, record: Record) -> None:
        """Take one record. An `End` is passed over: it ends a part of the run, and `finish` the whole."""
        if isinstance(record, End):
            return
        if isinstance(record, Start):
            record = structs.replace(record, part=self._tally.starts + 1)
        record = self._mask(record)
        self._write(record)
        self._tally.add(record)
        self._batches.add(record)
        self._terminal.show(record)

    def finish(self, signal: int = 0) -> Score:
        """End the journal, write the reports and print the summary. `signal` interrupted the run."""
        end = self._tally.score.end(time.monotonic() - self._began, signal)
        self._write(end)
        self._tally.add(end)
        # The reports go first: whoever reads the terminal may have stopped, and a launcher may not wait.
        self._console.status("")
        for message in write_reports(self._targets, _views(self._tally, self._batches)):
            warn(message)
        self._close()
        self._terminal.summarise()
        return self._tally.score

    def _write(self, record: Record) -> None:
        if not self.begun:
            self.begun = True
            self._clear_outputs()
        if self._journal and not self._journal.error and not self._journal.write(encode(record)):
            warn(_trouble(self._targets["journal"].path, self._journal.error))

    def _clear_outputs(self) -> None:
        for name, target in self._targets.items():
            if name != "journal":
                target.clear()
                continue
            try:
                self._journal = LineFile(target.open())
            except OSError as error:
                warn(_trouble(target.path, error))
            if self._journal and not self._journal.write(HEADER):
                warn(_trouble(target.path, self._journal.error))

    def _close(self) -> None:
        self._batches.close()
        if self._journal:
            self._journal.close()
            self._journal = None


class _BatchStore:
    """Keeps the ids of all cases for JUnit in a file without a name, or in memory if that fails."""

    def __init__(self, *, wanted: bool) -> None:
        self._wanted = wanted
        self._file: LineFile | None = None
        self._held: list[Cases] = []

    def add(self, record: Record) -> None:
        if not (self._wanted and isinstance(record, Cases)):
            return
        if not self._file and not self._held:
            from tempfile import TemporaryFile

            with suppress(OSError), TemporaryFile() as file:
                self._file = LineFile(os.dup(file.fileno()))
        if not (self._file and self._file.write(encode(record))):
            self._held.append(record)

    def __iter__(self) -> Iterator[Cases]:
        if self._file:
            for record in map(decode, self._file.read()):
                assert isinstance(record, Cases)
                yield record
        yield from self._held

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None


def render(
    journal: str, outputs: Outputs, stream: TextIO | None = None, expect_files: Sequence[str] = ()
) -> Score:
    """Show a journal as its run did, and write its reports. `expect_files` replace what the run expected."""
    files = targets(
        outputs, [("the journal", journal), *(("an --expect list", path) for path in expect_files)]
    )
    known = None
    if expect_files:
        from mpharness.system.masking import masked

        known = ExpectList(
            masked([entry for path in expect_files for entry in read_disabled(path, "expect list")])
        )
    return _show(journal, Tally(known), files, console_for(files, stream), outputs.verbosity)


def compare(old: str, new: str, outputs: Outputs, stream: TextIO | None = None) -> Score:
    """Show the journal `new` with the failures of `old` as known ones, and write its reports."""
    files = targets(outputs, [("the old journal", old), ("the new journal", new)])
    return _show(
        new, Tally(RunComparison(read_runs(old))), files, console_for(files, stream), outputs.verbosity
    )


def _show(journal: str, tally: Tally, files: Mapping[str, Target], console: Console, verbosity: int) -> Score:
    batches = _BatchStore(wanted="junit" in files)
    terminal = Terminal(tally, console, live=False, verbosity=verbosity)
    try:
        for record in read_runs(journal):
            tally.add(record)
            batches.add(record)
            terminal.show(record)
        lost = write_reports(files, _views(tally, batches))
    finally:
        batches.close()
    terminal.summarise()
    if lost:
        raise UsageError("; ".join(lost))
    return tally.score


def console_for(files: Mapping[str, Target], stream: TextIO | None = None) -> Console:
    """Return where the summary goes. A report on standard output has that to itself."""
    taken = any(target.descriptor == 1 for target in files.values())
    stream = stream or sys.stdout
    return Console(sys.stderr if taken and stream is sys.stdout else stream)


def warn(message: str) -> None:
    """Print one line on standard error."""
    Console(sys.stderr).print(f"mpharness: {message}")


def write_reports(files: Mapping[str, Target], views: Mapping[str, Callable[[TextIO], None]]) -> list[str]:
    """Write each view that has a file, and return what went wrong with those that could not be written."""
    lost = []
    for name, target in files.items():
        if name not in views:
            continue
        try:
            with target.writing() as file:
                views[name](file)
        except Exception as error:  # Whatever befalls one report, the others and the verdict stand.
            lost.append(_trouble(target.path, error))
    return lost


def _views(tally: Tally, batches: Iterable[Cases]) -> dict[str, Callable[[TextIO], None]]:
    return {name: partial(_write_view, name, tally, batches) for name in ("json", "junit", "html")}


def _write_view(name: str, tally: Tally, batches: Iterable[Cases], file: TextIO) -> None:
    """Write one report. A view is imported only when it is wanted, since Jinja is slow to load."""
    if name == "json":
        from mpharness.report.json_report import write_json

        write_json(file, tally)
    elif name == "junit":
        from mpharness.report.junit_report import write_run

        write_run(file, tally, batches)
    else:
        from mpharness.report.html_report import write_html

        write_html(file, tally)


def _trouble(path: str, error: Exception | None) -> str:
    return f"cannot write {path}: {getattr(error, 'strerror', None) or error}"
