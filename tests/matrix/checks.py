"""What `make matrix` runs on one installed library, and what it demands of each run."""

import re
import shlex
import shutil
from dataclasses import replace
from fnmatch import fnmatchcase

from mpharness.report.journal import read
from mpharness.spec.findings import Finding
from mpharness.spec.records import Cases, Start
from mpharness.system.children import run_child
from tests.jobs import ROOT
from tests.matrix.bugs import KNOWN_BUGS

_HANG_SECONDS = 15
"""The main job's `--timeout`."""
_KNOWN_HANG_SECONDS = 4
MAY_END_PROCESSES = {"hang", "crash", "error"}
_JOB_SECONDS = 1200
_PROGRAM_SECONDS = 120
_FAILING_PROGRAM_SECONDS = 20
_TRIES = 3
"""A launcher may drop the output of a job that aborts, and a spoilt heap does not always show."""
_MOST_NAMED = 10
_LIBRARY_SETTINGS = ("MPI4PY_", "MPIR_CVAR_", "OMPI_MCA_", "I_MPI_", "MVP_")


def check_release(release, folder, *, short, sizes):
    """Return what is not as expected of a release, in sentences. Progress is printed on the way.

    The plain run is made with each of the `sizes` as its number of processes.
    """
    runs = Runs(release, folder)
    bugs = [bug for bug in KNOWN_BUGS if release.version in bug.versions]
    plain_bugs = [bug for bug in bugs if bug.calls and not bug.settings]

    found = []
    options = ["--shard", "1/10"] if short else []
    # Each lost case costs a restart, and a spoilt heap or a stray message fails some innocent case after it.
    if fatal := [bug for bug in plain_bugs if bug.case and MAY_END_PROCESSES & set(bug.kinds)]:
        options += ["--disable", runs.disable_list({call: bug for bug in fatal for call in bug.calls})]
    if release.judged != "none":
        for processes in sizes:
            found += runs.main_job(processes, options, {}, plain_bugs)
    if short:
        bugs = [bug for bug in bugs if bug in found]
    for bug in bugs:
        for settings in bug.environments():
            runs.program(bug, settings | bug.program_settings, fails=True)
    if short:
        return runs.problems

    for bug in bugs:
        settings = bug.environments()[0]
        seconds = _KNOWN_HANG_SECONDS if "hang" in bug.kinds else _HANG_SECONDS
        if bug not in found and bug.options and (release.judged == "none" or not bug.case):
            words = bug.options.split()
            found += runs.main_job(bug.processes, words, settings, [bug], judged=False, seconds=seconds)
        elif bug not in found and bug.case:
            words = [word for case in bug.case.split() for word in ("--case", case)]
            found += runs.main_job(bug.processes, words, settings, [bug], seconds=seconds)
        if (bug.case or bug.options or (bug in plain_bugs and not bug.found_as)) and bug not in found:
            runs.problems.append(f"mpharness does not find the bug that {bug.program} shows")
    for search in release.searches:
        bug = next(bug for bug in bugs if bug.program == search.program and bug.settings)
        runs.search(search, bug.processes)
    for processes, settings, case in release.good_cases:
        runs.main_job(processes, ["--case", case], settings, [])
    if release.newest:
        failing = {bug.program for bug in bugs if not bug.settings}
        for bug in {bug.program: bug for bug in KNOWN_BUGS if bug.program not in failing}.values():
            if _family(bug.versions[0]) == _family(release.version):
                runs.program(bug, {}, fails=False)
    return runs.problems


def _family(version):
    return next((name for name in ("Open MPI", "torch") if version.startswith(name)), "MPICH")


def judge_run(records, code, version, bugs, settings):
    """Return the problems of one run of the main job under `settings`, and those of `bugs` that it found."""
    starts = [record for record in records if isinstance(record, Start)]
    if not starts:
        return [f"it did not start, and exited with {code}"], []
    start, problems = starts[0], []
    loaded = start.backend.version if start.backend.name == "mpi" else f"torch {start.backend.version}"
    if loaded.partition(".post")[0] != version:
        problems.append(f"it ran on {loaded} ({start.backend.library}), not on {version}")

    passed, failed, left_out = _outcomes(records)
    if missing := start.planned - len(passed | failed | left_out):
        problems.append(f"{missing} of its {start.planned} cases have neither a result nor a reason")
    if not passed and not failed:
        problems.append("it checked nothing")

    found, unknown = [], []
    findings = [record for record in records if isinstance(record, Finding) and not record.note]
    for finding in (*findings, *_later_hangs(records)):
        # One call's stray write or message may spoil its neighbour, so any call of the case may be the bug's.
        causes = [bug for bug in bugs if bug.explains(replace(finding, call=None), start.ranks, settings)]
        found += causes
        if not causes:
            unknown.append(f"no known bug explains the {finding.kind} in {finding.case}: {finding.message}")
    unknown += [f"{case} failed with no finding" for case in failed - {each.case for each in findings}]
    problems += unknown[:_MOST_NAMED]
    if len(unknown) > _MOST_NAMED:
        problems.append(f"there are {len(unknown) - _MOST_NAMED} more such failures")
    if (code == 0) == bool(findings):
        problems.append(f"it exited with {code} after {len(findings)} failures")
    return problems, found


def _later_hangs(records):
    """Yield a finding for each case that hung after the first. A run only sets those aside."""
    for record in records:
        if isinstance(record, Cases):
            for reason, cases in record.skipped.items():
                if reason.startswith("set aside: no progress"):
                    yield from (Finding(kind="hang", message=reason, case=case) for case in cases)


def _outcomes(records):
    """Return the ids of the cases that passed, that failed, and that were left out for a stated reason."""
    passed, failed, left_out = set(), set(), set()
    for record in records:
        if isinstance(record, Cases):
            passed.update(record.passed)
            failed.update(record.failed)
            for reason, cases in (*record.skipped.items(), *record.disabled.items()):
                left_out.update(cases if reason else ())
    return passed, failed, left_out


class Runs:
    """The runs on one installed release. Each leaves a log, and adds to `problems`."""

    def __init__(self, release, folder):
        self.problems = []
        self._release, self._launcher, self._logs = release, release.launcher(folder), folder / "logs"
        self._count = 0
        shutil.rmtree(self._logs, ignore_errors=True)
        self._logs.mkdir()

    def disable_list(self, bugs_by_pattern):
        """Write a file of these patterns, each with its bug's program, and return its name."""
        lines = [f"{pattern}  # the bug of {bug.program}\n" for pattern, bug in bugs_by_pattern.items()]
        (self._logs / "disabled.txt").write_text("".join(lines))
        return "disabled.txt"

    def main_job(self, processes, options, settings, bugs, *, judged=True, seconds=_HANG_SECONDS):
        """Run mpharness. If `judged`, its failures must all be due to `bugs`. Return those that it found."""
        words = ["--np", str(processes), "--backend", self._release.backend, *options]
        code, output, records = self._mpharness(words, settings, seconds)
        name = f"mpharness {shlex.join(words)}"
        verdicts = re.findall(r"^[A-Z]{4,}: .*", output, re.MULTILINE)
        print(f"  {name}: {verdicts[-1] if verdicts else 'no verdict'}", flush=True)

        problems, found = judge_run(records, code, self._release.version, bugs, settings)
        if judged:
            self.problems += [f"{name} ({self._count}.log): {problem}" for problem in problems]
        return found

    def case_ids(self, processes, options):
        """Return the ids of a run's cases, which only the library can tell. None of them is run."""
        (self._logs / "all.txt").write_text("*  # only listed\n")
        words = ["--np", str(processes), "--backend", self._release.backend, *options, "--disable", "all.txt"]
        _, _, records = self._mpharness(words, {}, _HANG_SECONDS)
        return sorted(_outcomes(records)[2])

    def search(self, search, processes):
        """Run `--suite algorithms` on one collective, which must find a bug with no setting of ours."""
        words = ["--np", str(processes), "--suite", "algorithms", "--collective", search.collective]
        if "layout" not in search.pattern:  # Many algorithms crash or hang on those, which takes time.
            (self._logs / "layouts.txt").write_text("*-layout.*\n")
            words += ["--disable", "layouts.txt"]
        code, _, records = self._mpharness(words, {}, _HANG_SECONDS)
        _, failed, _ = _outcomes(records)
        name = f"mpharness {shlex.join(words)}"
        if code and any(fnmatchcase(case, search.pattern) for case in failed):
            print(f"  {name} finds the bug of {search.program}", flush=True)
        else:
            self.problems.append(f"{name} ({self._count}.log) does not find the bug of {search.program}")

    def program(self, bug, settings, *, fails):
        """Run a bug's program, which makes no use of mpharness."""
        file, *arguments = bug.program.split()
        words = [str(ROOT / "examples/bugs" / file), *arguments]
        if self._release.backend == "mpi":  # `-m mpi4py` ends the job when one process raises.
            command = self._launcher.command(bug.processes, "-m", "mpi4py", *words)
        else:
            torchrun = [self._launcher.python, "-m", "torch.distributed.run", "--standalone"]
            command = [*torchrun, "--local-addr=127.0.0.1", f"--nproc-per-node={bug.processes}", *words]
        # After an abort, Open MPI 4's mpirun now and then fails to end.
        brief = fails and _family(self._release.version) == "Open MPI"
        seconds = _FAILING_PROGRAM_SECONDS if brief else _PROGRAM_SECONDS
        for _ in range(_TRIES if fails else 1):
            code, output = self._run(command, settings, seconds, must_end=not brief)
            if shown := code != 0 and re.search(bug.output, output):
                break
        if fails and shown:
            print(f"  {bug.program} shows its bug", flush=True)
        elif fails:
            self.problems.append(f"{bug.program} ({self._count}.log) does not fail with {bug.output!r}")
        elif code != 0:
            self.problems.append(f"{bug.program} ({self._count}.log) fails on a library without its bug")

    def _mpharness(self, words, settings, seconds):
        """Return the exit code, the output and the journal's records of a run with this `--timeout`."""
        journal = self._logs / f"{self._count + 1}.jsonl"
        command = [self._launcher.python, "-m", "mpharness", *words, "--timeout", str(seconds)]
        code, output = self._run([*command, "--journal", str(journal)], settings, _JOB_SECONDS)
        return code, output, list(read(journal)) if journal.exists() and journal.stat().st_size else []

    def _run(self, command, settings, seconds, *, must_end=True):
        """Return the exit code and the output. The user's own settings of MPI are left out."""
        inherited = self._launcher.environment().items()
        env = {name: value for name, value in inherited if not name.startswith(_LIBRARY_SETTINGS)}
        done = run_child(command, env=env | self._launcher.env | settings, cwd=self._logs, timeout=seconds)
        self._count += 1
        (self._logs / f"{self._count}.log").write_text(f"$ {shlex.join(command)}\n{done.output}")
        if must_end and done.cause != "exited":
            self.problems.append(f"{shlex.join(command)} {done.describe()}")
        return done.code, done.output
