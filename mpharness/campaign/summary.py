"""Shows a campaign in words: its progress, and the summary whose last line is the verdict."""

from collections import Counter
from collections.abc import Iterator, Sequence

from mpharness.campaign.job import PlannedJob
from mpharness.campaign.outcome import CampaignResult, JobOutcome, JobStatus
from mpharness.campaign.plan import matches
from mpharness.report.console import Console, ConsoleLine, StyledLine, Tone
from mpharness.report.words import duration, listed, several

_QUIET = 60.0
"""Seconds after which a log gets a sign of life, since CI servers end a step that stays silent."""
_IN_FULL, _TAIL = 20, 15


def word(status: JobStatus) -> str:
    return status.replace("_", " ")


def tone(outcome: JobOutcome) -> Tone:
    if outcome.fails:
        return "bad"
    return "good" if outcome.status == "passed" else "warn"


class StatusPrinter:
    """Prints a line when a job starts or ends."""

    def __init__(self, console: Console, total: int) -> None:
        self._console = console
        self._total = total
        self._ended = 0
        self._last: float | None = None

    def started(self, job: PlannedJob, devices: Sequence[str], number: int) -> None:
        where = f" on GPU {','.join(devices)}" if devices else ""
        self._print(f"{'retrying' if number > 1 else 'started':12}{job.name}{where}")

    def ended(self, outcome: JobOutcome) -> None:
        self._ended += 1
        took = f", {duration(outcome.seconds)}" if outcome.attempts else ""
        count = f"({self._ended} of {self._total}{took})"
        self._print(StyledLine(f"{word(outcome.status):12}{outcome.job.name} {count}", tone(outcome)))

    def waiting(self, names: Sequence[str], now: float) -> None:
        self._last = self._last or now
        if now - self._last > _QUIET:
            self._print(f"{'running':12}{listed(names)}")

    def _print(self, line: ConsoleLine) -> None:
        self._last = None
        self._console.print(line)


def details(results: CampaignResult, outcome: JobOutcome, tail: int | None = None) -> Iterator[str]:
    """Yield what went wrong in each attempt, where its log is, and how to run the job again."""
    for number, attempt in enumerate(outcome.attempts, 1):
        if len(outcome.attempts) > 1:
            yield f"attempt {number}: {word(attempt.status)}, {attempt.reason}"
        if attempt.run:
            for title, lines in attempt.run.causes:
                yield from (title, *lines)
        for line in attempt.tail[-tail:] if tail else attempt.tail:
            yield f"| {line}"
        where = f" (GPU {','.join(attempt.devices)})" if attempt.devices else ""
        yield f"log     {attempt.log}{where}"
    if outcome.attempts:
        yield f"again   {results.replay(outcome.job)}"


def disabled(results: CampaignResult) -> list[tuple[str, str, str]]:
    """Return each line of the disable lists: its pattern, its reason and what it took out.

    A journal counts cases by reason, so patterns that share a reason share a row.
    """
    cases: Counter[str] = Counter()
    for outcome in results.outcomes:
        if outcome.attempts and (run := outcome.attempts[-1].run):
            cases.update(run.disabled)
    disabled_jobs = [outcome.job for outcome in results.outcomes if outcome.job.disabled]
    patterns: dict[str, dict[str, None]] = {}
    jobs: dict[str, set[str]] = {}
    for file, entries in results.plan.disable_lists.items():
        for pattern, reason in entries:
            patterns.setdefault(reason, {})[pattern] = None
            taken_out = (job.name for job in disabled_jobs if file in job.disable and matches(job, pattern))
            jobs.setdefault(reason, set()).update(taken_out)
    rows = []
    for reason, alike in patterns.items():
        taken = [several(n, noun) for n, noun in ((len(jobs[reason]), "job"), (cases[reason], "case")) if n]
        rows.append((listed(alike), reason, " and ".join(taken) or "nothing"))
    return rows


def caveat(results: CampaignResult) -> str:
    """Return why the campaign is no pass, where no job's failure says so."""
    if results.verdict == "nothing-checked":
        return f"Nothing was checked: {'no job could run' if results.outcomes else 'no job was selected'}."
    return "The campaign was interrupted before its end." if results.verdict == "interrupted" else ""


def headline(results: CampaignResult) -> str:
    counts = [f"{n} {word(status)}" for status, n in results.counts.items() if n or status == "passed"]
    part = "" if results.shard[1] == 1 else ", shard {}/{}".format(*results.shard)
    return f"{results.plan.path}{part}: {', '.join(counts)} in {duration(results.seconds)}"


def summary(results: CampaignResult) -> Iterator[ConsoleLine]:
    outcomes = results.in_order
    troubled = [outcome for outcome in outcomes if outcome.bad_attempts]
    for outcome in troubled[:_IN_FULL]:
        yield from (
            "",
            StyledLine(f"{outcome.job.name}: {word(outcome.status)}, {outcome.reason}", tone(outcome)),
        )
        yield from (f"  {line}" for line in details(results, outcome, _TAIL))
    if rest := troubled[_IN_FULL:]:
        yield from ("", f"and {several(len(rest), 'more job')} in the reports and the logs")
    if rows := disabled(results):
        yield from ("", StyledLine("Disable lists", "title"))
        yield from (f"  {patterns}: {reason} (took out {taken})" for patterns, reason, taken in rows)
    if outcomes:
        yield from ("", StyledLine("Jobs", "title"))
    width = min(max((len(outcome.job.name) for outcome in outcomes), default=0), 50)
    for outcome in outcomes:
        yield StyledLine(
            f"  {word(outcome.status):12}{outcome.job.name:{width}}  {outcome.reason}", tone(outcome)
        )
    yield ""
    if caveat(results):
        yield caveat(results)
    verdict = results.verdict
    yield StyledLine(f"{verdict.upper()}: {headline(results)}", "good" if verdict == "pass" else "bad")
