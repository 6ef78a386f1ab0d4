"""Taking a run's records to the journal, the terminal and the reports."""

import os
import sys
import time
from collections.abc import Callable, Iterable
from typing import Self, TextIO

from mpharness.report.console import Console
from mpharness.report.files import Target, targets
from mpharness.report.journal import read, read_batches
from mpharness.report.recording import Recording
from mpharness.report.tally import Tally
from mpharness.report.terminal import Terminal
from mpharness.spec.errors import UsageError
from mpharness.spec.findings import Verdict
from mpharness.spec.options import Outputs
from mpharness.spec.records import Cases, End, Record


class Reporter:
    """Until the first record nothing on disk changes, so a run that is refused costs no earlier report."""

    def __init__(self, outputs: Outputs, stream: TextIO | None = None) -> None:
        """`stream` is standard output by default."""
        self._targets = targets(outputs)
        self._began = time.monotonic()
        self._tally = Tally()
        self._console = _console(stream, self._targets)
        self._terminal = Terminal(self._tally, self._console)
        self._recording: Recording | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._console.status("")
        self._close(keep=error is not None and not isinstance(error, UsageError))

    def add(self, record: Record) -> None:
        """An `End` is passed over: it ends one part of the run, and `finish` ends the whole."""
        if not isinstance(record, End):
            self._record(record)
            self._terminal.show(record)

    def finish(self, *, interrupted: bool = False) -> Verdict:
        verdict = self._tally.verdict(interrupted=interrupted)
        recording = self._record(End(verdict=verdict, seconds=round(time.monotonic() - self._began, 3)))
        # The reports go first: whoever reads the terminal may have stopped, and a launcher may not wait.
        self._console.status("")
        lost = _write_reports(self._targets, self._tally, recording.batches)
        for message in lost:
            _warn(message)
        self._close(keep=bool(lost))
        self._terminal.summarise()
        return verdict

    def _record(self, record: Record) -> Recording:
        if self._recording is None:
            for name, target in self._targets.items():
                if name != "journal":
                    target.clear()
            self._recording = Recording(self._targets, lambda path, error: _warn(_trouble(path, error)))
        self._recording.append(record)
        self._tally.add(record)
        return self._recording

    def _close(self, *, keep: bool) -> None:
        if self._recording and (spare := self._recording.close(keep=keep)):
            _warn(f"the results are kept in {spare}, which `mpharness report` renders")


def render(journal: str, outputs: Outputs, stream: TextIO | None = None) -> Verdict:
    """Show a journal as its run did, and write its reports."""
    found = targets(outputs)
    for target in found.values():
        if all(map(os.path.isfile, (journal, target.path))) and os.path.samefile(journal, target.path):
            raise UsageError(f"{target.option} would overwrite the journal {journal}. Name another file")
    piped = None if os.path.isfile(journal) else list(read(journal))

    def batches() -> Iterable[Cases]:
        return read_batches(journal) if piped is None else (r for r in piped if isinstance(r, Cases))

    tally = Tally()
    terminal = Terminal(tally, _console(stream, found), live=False)
    for record in read(journal) if piped is None else piped:
        tally.add(record)
        terminal.show(record)
    lost = _write_reports(found, tally, batches)
    terminal.summarise()
    if lost:
        raise UsageError("; ".join(lost))
    return tally.ending().verdict


def _console(stream: TextIO | None, found: dict[str, Target]) -> Console:
    """A report that goes to standard output has it to itself."""
    taken = any(target.descriptor == 1 for target in found.values())
    stream = stream or sys.stdout
    return Console(sys.stderr if taken and stream is sys.stdout else stream)


def _trouble(path: str, error: Exception) -> str:
    return f"cannot write {path}: {getattr(error, 'strerror', None) or error}"


def _warn(message: str) -> None:
    Console(sys.stderr).print(f"mpharness: {message}")


def _write_reports(
    found: dict[str, Target], tally: Tally, batches: Callable[[], Iterable[Cases]]
) -> list[str]:
    """What went wrong with each that could not be written."""
    lost = []
    for name, target in found.items():
        if name == "journal":
            continue
        try:
            with target.writing() as file:
                if name == "json":
                    from mpharness.report.json_report import write_json

                    write_json(file, tally)
                elif name == "junit":
                    from mpharness.report.junit_report import write_run

                    write_run(file, tally, batches)
                else:
                    from mpharness.report.html_report import write_html

                    write_html(file, tally)
        except Exception as error:  # Whatever befalls one report, the others and the verdict stand.
            lost.append(_trouble(target.path, error))
    return lost
