"""Turns a job's records and its ending into reports and an exit code."""

from collections import deque
from collections.abc import Mapping
from dataclasses import replace

from mpharness.report.inputs import inputs_of
from mpharness.report.reporter import Reporter, warn
from mpharness.spec.findings import FATAL, Finding
from mpharness.spec.ids import case_command
from mpharness.spec.options import Options
from mpharness.spec.outputs import Outputs
from mpharness.spec.records import Cases, Record, Refusal, Start
from mpharness.spec.verdict import score_of
from mpharness.system.launched import launched
from mpharness.system.masking import masked
from mpharness.watchdog.job_exit import JobExit


class ReportSink:
    """The sink of the one process that owns the reporter."""

    def __init__(self, outputs: Outputs, options: Options) -> None:
        """Raise `UsageError` for an output that cannot be written, or that is an input of these options."""
        self._reporter = Reporter(outputs, inputs=inputs_of(options))
        self._options, self._command = options, ""
        self._latest: deque[Cases] = deque(maxlen=2)
        self._refusals: list[Refusal] = []
        """They wait for the end, since a run that is refused as a whole leaves earlier reports alone."""

    def add(self, record: Record) -> None:
        """Report one record."""
        if isinstance(record, Refusal):
            if record not in self._refusals:
                self._refusals.append(record)
                warn(masked(record.message))
            return
        if isinstance(record, Start):
            self._command = record.command
        elif isinstance(record, Cases):
            self._latest.append(record)
        self._reporter.add(record)

    def just_reported(self, case: str | None) -> bool:
        """Return whether a case is in the latest batches. A process stays in one until the next begins."""
        return any(case in ids_in(batch) for batch in self._latest)

    def add_fatal(self, finding: Finding) -> None:
        """Report the finding that ended a set of processes. A case that has an outcome already keeps it."""
        if finding.case and self._command and not finding.replay:
            finding = replace(finding, replay=case_command(self._command, finding.case))
        self.add(finding)
        if finding.case and not self.just_reported(finding.case):
            self.add(Cases(failed=(finding.case,)))

    def with_replay(self, finding: Finding, processes: int, variables: Mapping[str, str]) -> Finding:
        """Return a failure of start-up with the settings that held, and a command that repeats it."""
        from mpharness.run.replay import ReplayCommand, library_settings

        options = self._options
        settings = library_settings(options.backend, options) | dict(variables)
        words = (f"{name}={value}" for name, value in settings.items())
        named = " ".join(word for word in words if word not in finding.message)
        message = f"{finding.message}, with {named}" if named else finding.message
        replay = ReplayCommand(processes, settings).for_run(options, options.seed)
        return replace(finding, message=message, replay=finding.replay or replay)

    def conclude(self, job_exit: JobExit) -> int:
        """Record how the job ended, write the reports, and return the exit code that the records give."""
        if error := job_exit.usage_error:
            self._refusals.append(Refusal(message=error))
        with self._reporter as reporter:
            if finding := job_exit.finding:
                if failed_at_start_up(finding, started=reporter.begun, has_run_cases=bool(self._latest)):
                    launch = launched()
                    finding = self.with_replay(finding, (launch and launch.processes) or 1, {})
                self.add_fatal(finding)
            if self._refusals and not reporter.begun and not job_exit.signal:
                score = score_of(self._refusals)
            else:
                for refusal in self._refusals:
                    reporter.add(refusal)
                score = reporter.finish(job_exit.signal)
        if error:
            warn(masked(error))
        return score.exit_code


def failed_at_start_up(finding: Finding, *, started: bool, has_run_cases: bool) -> bool:
    """Return whether the finding that ended some processes is a failure of their start-up.

    Once they have `started` their run, only a hang or a crash is one, and only until a case has run.
    """
    return not finding.case and (not started or (finding.kind in FATAL and not has_run_cases))


def ids_in(batch: Cases) -> list[str]:
    """Return the ids of a batch's cases, whatever their outcomes."""
    groups = (batch.passed, batch.failed, *batch.skipped.values(), *batch.disabled.values())
    return [case for group in groups for case in group]
