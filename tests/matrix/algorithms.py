"""What `make matrix ARGS=--algorithms` demands of the whole suite `algorithms` on one installed MPI."""

from mpharness.spec.findings import Finding
from mpharness.spec.settings import forced_algorithms
from tests.matrix.bugs import KNOWN_BUGS
from tests.matrix.checks import MAY_END_PROCESSES, Runs

_SUITE = ("--suite", "algorithms")


def check_algorithms(release, folder, *, sizes):
    """Return what is not as expected of a release's algorithms at each of the `sizes`, in sentences."""
    runs = Runs(release, folder)
    bugs = [bug for bug in KNOWN_BUGS if release.version in bug.versions and bug.calls]
    for processes in sizes:
        cases = runs.case_ids(processes, _SUITE)
        for bug in bugs:
            forced = forced_algorithms(tuple(bug.settings.items()))
            due = forced and not bug.case and bug.processes == processes
            if due and not any(broken_by(bug, cases, processes)):
                runs.problems.append(f"no case at {processes} processes meets the bug of {bug.program}")
        fatal = {case: bug for bug in bugs if _ends_run(bug) for case in broken_by(bug, cases, processes)}
        runs.main_job(processes, [*_SUITE, "--disable", runs.disable_list(fatal)], {}, bugs)
    return runs.problems


def broken_by(bug, cases, processes):
    """Yield the ids of those cases in which the bug would explain a failure."""
    for case in cases:
        if bug.explains(Finding(kind=bug.kinds[0], message="", case=case), processes, {}):
            yield case


def _ends_run(bug):
    """Return whether a bug's cases must be left out. One that only hangs or errs now and then stays in."""
    reliable = bug.case or bug.settings or "crash" in bug.kinds
    return reliable and MAY_END_PROCESSES & set(bug.kinds)
