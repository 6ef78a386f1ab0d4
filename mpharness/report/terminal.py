"""What is printed while a run goes on: the header, progress, the first failure and timings."""

import time
from dataclasses import replace

from mpharness.report import bench, describe
from mpharness.report.console import Console, StyledLine
from mpharness.report.summary import finding_lines, summary
from mpharness.report.tally import Tally
from mpharness.report.words import duration, several
from mpharness.spec.findings import Finding
from mpharness.spec.records import Cases, Record, Start, Timing

_BAR = 24
_REDRAW = 0.1
_FIRST_LINE, _LONGEST_SILENCE = 2.0, 60.0
_FIRST_QUIET_LINE, _QUIET_FACTOR = 10.0, 6
"""Without `-v`, a log gets a line after 10 s, a minute, six minutes and so on, while there is room."""
_LINES_BEFORE_SUMMARY = 8
"""The summary of a pass takes up to seven more, which makes fifteen."""
_REMARKS = 3


class Terminal:
    """The view of a run that is printed as its records come."""

    def __init__(self, tally: Tally, console: Console, *, live: bool = True, verbosity: int = 0) -> None:
        """A run that is not `live` is over already, and needs no progress."""
        self._tally, self._console, self._live = tally, console, live
        self._verbosity = verbosity
        self._lines = 0
        """How many lines the header and the progress have taken."""
        self._began = time.monotonic()
        first_line = _FIRST_LINE if verbosity else _FIRST_QUIET_LINE
        self._due = 0.0 if console.terminal else first_line
        self._timings: list[Timing] = []

    def show(self, record: Record) -> None:
        """Print what a record calls for. The tally must have taken it already."""
        match record:
            case Start() if self._tally.starts == 1:
                self._header(record)
            case Timing():
                self._timing(record)
            case Cases() if self._live and not self._timings and self._verbosity >= 0:
                self._progress()
            case Finding() if self._live and self._verbosity >= 0 and self._is_first_failure(record):
                self._console.print("", StyledLine(f"First failure, {record.kind}", "bad"))
                self._console.print(*finding_lines(replace(record, detail=""), self._tally))

    def _is_first_failure(self, finding: Finding) -> bool:
        failures = self._tally.failures
        return failures.count == 1 and failures.kept[0] is finding

    def _header(self, start: Start) -> None:
        self._console.prefix = "# " if start.job == "bench" else ""
        if self._verbosity < 0:
            return
        job = "" if start.job == "check" else f" {start.job}"
        title = f"mpharness{job}: {describe.library(start)}, {describe.layout(start)}"
        facts = [("library", start.backend.library), ("on", start.hardware)]
        if comparison := self._tally.comparison:
            old = comparison.old_start
            facts.append(("against", describe.library(old) + (f", {describe.layout(old)}" if old else "")))
        facts.append(("cases", f"{start.planned:,}, seed {start.seed}" if start.planned else ""))
        lines = [f"  {label:8}{text}" for label, text in facts if text]
        remarks = list(start.remarks)
        if not self._verbosity and len(remarks) > _REMARKS:
            remarks[_REMARKS - 1 :] = ["; ".join(remarks[_REMARKS - 1 :])]
        self._lines = 1 + len(lines) + len(remarks)
        self._console.print(StyledLine(title, "title"), *lines, *(f"  {remark}" for remark in remarks))

    def _progress(self) -> None:
        elapsed = time.monotonic() - self._began
        if elapsed < self._due:
            return
        tally = self._tally
        done, planned = tally.reported, tally.planned
        text = f"{done:,} of {planned:,} cases" if done <= planned else several(done, "case")
        if tally.totals["failed"]:
            text += f", {tally.totals['failed']:,} failed"
        text += f", {duration(elapsed)}"
        if self._console.terminal:
            self._due = elapsed + _REDRAW
            bar = f"[{'#' * (_BAR * done // planned):.<{_BAR}}] " if 0 < done <= planned else ""
            self._console.status(f"{self._console.prefix}  {bar}{text}")
        elif self._verbosity:
            self._due = elapsed + min(elapsed, _LONGEST_SILENCE)
            self._console.print(f"  ... {text}")
        elif self._lines < _LINES_BEFORE_SUMMARY:
            self._due = elapsed * _QUIET_FACTOR
            self._lines += 1
            self._console.print(f"  ... {text}")

    def _timing(self, timing: Timing) -> None:
        self._console.status("")
        if self._timings and self._timings[0].collective != timing.collective:
            self._end_timings()
        if not self._timings:
            self._comment(bench.heading(timing.collective))
        self._timings.append(timing)
        self._console.print(bench.row(timing).replace("\n", " "), bare=True)

    def _end_timings(self) -> None:
        if self._timings:
            self._comment(bench.footer(self._timings))
            self._timings = []

    def _comment(self, lines: list[str]) -> None:
        self._console.print(*("# " + line.replace("\n", " ") for line in lines), bare=True)

    def summarise(self) -> None:
        self._console.status("")
        self._end_timings()
        self._console.print(*summary(self._tally, live=self._live, verbosity=self._verbosity))
