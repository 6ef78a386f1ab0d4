"""The supervisor of `mpharness --np`, which owns the reports and starts as many sets of processes as needed.

Each environment needs its own. So do the cases that are left after a crash, a hang or an error on some ranks.
"""

import json
import os
import sys
from collections.abc import Sequence

from msgspec import structs

from mpharness.launch.choose import choose_launcher
from mpharness.launch.environments import Environment
from mpharness.launch.launcher_monitor import LauncherMonitor
from mpharness.launch.report_sink import ReportSink, failed_at_start_up, ids_in
from mpharness.spec.cases import Settings
from mpharness.spec.findings import Finding
from mpharness.spec.options import Options
from mpharness.spec.outputs import Outputs
from mpharness.spec.records import Cases, Record, Refusal, Start
from mpharness.spec.set_aside import MOST_CAUSES, Resume
from mpharness.spec.verdict import Score
from mpharness.watchdog.job_exit import JobExit, say

_LEAST_CASE_TIMEOUT = 2
_BATCHES_IN_CASE_TIMEOUT = 3
_MOST_FALSE_STARTS = 8
"""If so many environments are refused before any has started, the command line itself is at fault."""


class CaseCounter:
    """Counts the reported and the lost cases of one environment, so that fresh processes can go on."""

    def __init__(self, timeout: float, *, shrinks: bool = False, goes_further: bool = False) -> None:
        """`goes_further` says that a soak or a leak check follows the cases and their shrinking."""
        self.resume: Resume | None = None
        """Where the current processes began, unless they are the first."""
        self._timeout, self._shrinks, self._goes_further = timeout, shrinks, goes_further
        self._start: Start | None = None
        self._reported = 0
        self._slowest_batch = 0.0
        self._lost: dict[str, str] = {}
        self._to_shrink: dict[tuple[str, str], str] = {}
        """The first case that failed with each kind and cause of finding."""

    def add(self, record: Record) -> None:
        """Count a record of the current processes."""
        if isinstance(record, Start):
            self._start = record
        elif isinstance(record, Cases):
            if self.all_reported:  # It is a soak's, so shrinking is over.
                self._to_shrink.clear()
            self._reported += len(ids_in(record))
            self._slowest_batch = max(self._slowest_batch, record.seconds)

    def add_failure(self, finding: Finding) -> None:
        """Keep a failure that has not ended its processes, for later ones to shrink."""
        wanted = self._shrinks and finding.kind != "error" and not self.all_reported
        if wanted and finding.case and len(self._to_shrink) < MOST_CAUSES:
            self._to_shrink.setdefault((finding.kind, finding.cause), finding.case)

    @property
    def started(self) -> bool:
        """Whether the current processes have got through their start-up."""
        return self._start is not None

    @property
    def has_run_cases(self) -> bool:
        """Whether the current processes have reported a case."""
        return self._reported > (self.resume.reported if self.resume else 0)

    @property
    def all_reported(self) -> bool:
        """Whether every case of the main job has a result."""
        start = self._start
        if not start or start.job != "check":
            return False
        return self._reported + len(self._lost) >= start.planned - start.deferred

    def go_on_after(self, kind: str, lost_case: str | None, *, shorten: bool = True) -> bool:
        """Set `resume` for the next processes, after a finding of this kind. Return whether any are due.

        With `shorten`, a hang makes them wait less long for each case.
        """
        if not self._start or self._start.job != "check":
            return False
        before = self.resume or Resume()
        failed_setups, case_timeout = before.failed_setups, None
        to_shrink = tuple((case, *symptom) for symptom, case in self._to_shrink.items())
        past_the_cases = self.all_reported
        if past_the_cases:
            # If shrinking has ended the processes, what was to follow it is still due.
            if not (to_shrink and self._goes_further):
                return False
            self._to_shrink.clear()
        elif lost_case and lost_case not in self._lost:
            self._lost[lost_case] = kind
        elif self._reported == before.reported:
            if self._reported in failed_setups:
                return False
            failed_setups += (self._reported,)
        if self.all_reported and not (to_shrink or self._goes_further):
            return False
        if (kind == "hang" and shorten) or before.case_timeout:
            shorter = max(_LEAST_CASE_TIMEOUT, round(_BATCHES_IN_CASE_TIMEOUT * self._slowest_batch))
            case_timeout = shorter if shorter < self._timeout else None
        lost = tuple(self._lost.items())
        self.resume = Resume(
            self._reported, lost, failed_setups, case_timeout, None if past_the_cases else to_shrink
        )
        self._start = None
        return True


class Supervisor:
    """Runs the command line `argv` in each environment, into one set of reports."""

    def __init__(
        self, outputs: Outputs, options: Options, argv: Sequence[str], processes: int | None, launcher: str
    ) -> None:
        """`launcher` is the value of `--launcher`. With `processes=None` there is none, and one process."""
        self._options, self._argv = options, argv
        self._sink, self._score = ReportSink(outputs, options), Score()
        chosen = choose_launcher(launcher, options.backend, options.library) if processes else None
        self._monitor = LauncherMonitor(chosen, processes or 1, options.timeout)
        self._processes, self._started = processes or 1, False
        self._starts_mpi = chosen is None or chosen.mpi
        self._deferred = 0
        self._start_ups: dict[Settings, None] = {}

    def run(self, environments: Sequence[Environment]) -> int:
        """Run all the cases, write the reports and return the exit code."""
        total_weight = sum(environment.weight for environment in environments)
        for index, environment in enumerate(environments):
            self._deferred = 0
            self._start_ups.clear()
            job_exit = self._run_in(environment, index, total_weight, outside_mps=False)
            if self._deferred and not (job_exit.signal or job_exit.usage_error or self._must_stop()):
                job_exit = self._run_in(environment, index, total_weight, outside_mps=True)
            for start_up in list(self._start_ups):
                if not (job_exit.signal or job_exit.usage_error or self._must_stop()):
                    job_exit = self._run_in(environment, index, total_weight, start_up=start_up)
            if job_exit.signal:
                return self._sink.conclude(job_exit)
            if job_exit.usage_error:
                self._report(Refusal(message=job_exit.usage_error))
                if not self._started and index + 1 >= _MOST_FALSE_STARTS:
                    break
            if self._must_stop():
                break
        return self._sink.conclude(JobExit())

    def _must_stop(self) -> bool:
        return self._options.stop_at_failure and self._score.failed

    def _fails_anew(self, finding: Finding) -> bool:
        return (self._options.strict or not finding.note) and not self._score.excuse(finding)

    def _report(self, record: Record) -> None:
        self._score.add(record)
        self._sink.add(record)

    def _run_in(
        self,
        environment: Environment,
        index: int,
        total_weight: int,
        *,
        outside_mps: bool = False,
        start_up: Settings = (),
    ) -> JobExit:
        """Run one environment's cases, and report each failure that ends their processes.

        No rank can be frozen under MPS, so the programs that freeze one are left to processes outside it.
        Likewise some of MPI's algorithms are left to processes that have the variables of a `start_up`.
        """
        options = self._options
        goes_further = not start_up and bool(options.soak or (options.leak_check and not outside_mps))
        variables = environment.variables | dict(start_up)
        counter = CaseCounter(options.timeout, shrinks=not options.selection.cases, goes_further=goes_further)

        def add(record: Record) -> None:
            counter.add(record)
            if isinstance(record, Start):
                self._started, self._deferred = True, 0 if record.start_ups else record.deferred
                self._start_ups.update(dict.fromkeys(record.start_ups))
                record = structs.replace(record, planned=record.planned * total_weight // environment.weight)
            elif isinstance(record, Finding) and self._fails_anew(record):
                counter.add_failure(record)
            self._report(record)

        while not self._monitor.signal:
            part = json.dumps([index, outside_mps, counter.resume, start_up])
            words = [sys.executable, "-m", "mpharness", *self._argv, "--supervised", part]
            job_exit = self._monitor.run(words, variables, add)
            finding = job_exit.finding
            if not finding:
                return job_exit
            if failed_at_start_up(finding, started=counter.started, has_run_cases=counter.has_run_cases):
                finding = self._sink.with_replay(finding, self._processes, variables)
                if finding.kind == "crash" and self._starts_mpi and not counter.started:
                    from mpharness.launch.mpich_settings import with_unknown_value

                    finding = with_unknown_value(finding, os.environ | variables)
            # What follows the last case, such as shrinking or a soak, may name one that has its result.
            has_result = counter.all_reported or self._sink.just_reported(finding.case)
            lost_case = None if has_result else finding.case
            self._report_failure(finding, lost_case, counter.resume.case_timeout if counter.resume else None)
            expected = self._score.excuse(finding)
            if self._must_stop() or not counter.go_on_after(finding.kind, lost_case, shorten=not expected):
                return JobExit()
        return JobExit(signal=self._monitor.signal)

    def _report_failure(self, finding: Finding, lost_case: str | None, case_timeout: float | None) -> None:
        if finding.kind == "hang" and finding.case and case_timeout:
            # A shortened wait proves no hang, since the library may be slow.
            stalled = f"no progress within the {case_timeout:g} s that a case gets after the first hang"
            if lost_case:
                self._report(Cases(skipped={f"set aside: {stalled}": (lost_case,)}))
            else:
                say(f"gave up in {finding.case}: {stalled}")
        elif lost_case:
            self._score.add(finding)
            self._sink.add_fatal(finding)
        else:
            self._report(finding)
