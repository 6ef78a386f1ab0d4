"""Faults planted below the harness, through MPI's profiling interface."""

import re
from functools import cache
from itertools import combinations
from pathlib import Path

import pytest

from tests.jobs import compile_c, harness, mpi, run
from tests.shims.overlay import entries, overlaid, recorded, told_apart, unrelated
from tests.shims.planted import FAULTS, SUMS, expected_findings, replay

REPLAYED = ("tail", "second-replay", "split")
FAILING = [fault for fault in FAULTS if fault.kind != "note"]
LOOK_LIKE_ONE = {
    "second-replay": ("tail", "shifted", "stale", "past-the-end", "before-the-start"),
    "large": ("tail", "shifted", "stale", "other-nan"),
    "late-in-group": ("other-nan",),
    "last-root": ("other-nan",),
    "past-a-power-of-two": ("other-nan", "no-nan"),
    "no-nan": ("no-infinity",),
}
"""Each fault, with the unrelated ones that share its entry. docs/reference/reports.md gives the reasons."""

each_fault = pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)


def compiled(source, folder, under="default"):
    launcher = mpi(under)
    prefix = Path(launcher.mpirun).parent.parent
    if (prefix / "include/mpi.h").exists():
        library = next(prefix.glob("lib/libmpi.so.*"))
        flags = [f"-I{prefix}/include", library, f"-Wl,-rpath,{library.parent}"]
    else:
        shown = run([launcher.mpirun.replace("mpirun", "mpicc"), "-show"]).output
        flags = shown.split()[1:]
    return compile_c(Path(__file__).with_name(source), folder, *flags)


@pytest.fixture(scope="module")
def planting(tmp_path_factory):
    """The environment that plants a fault in one of the MPIs."""
    shim = cache(lambda under: compiled("pmpi.c", tmp_path_factory.mktemp(under), under))
    return lambda name, under="default": {"LD_PRELOAD": str(shim(under)), "PLANTED_FAULT": name}


@pytest.fixture(scope="module")
def plain_run(planting, tmp_path_factory):
    """The job and the journal of the plain run with one fault, which is made only once."""
    folder = tmp_path_factory.mktemp("journals")

    @cache
    def made(fault):
        path, env = folder / fault.name, planting(fault.name)
        return harness("--journal", path, processes=fault.ranks, env=env, timeout=600, verbose=False), path

    return made


def test_the_library_gets_the_arguments_that_trigger_real_bugs(tmp_path):
    collectives = "gather,gatherv,alltoall,reduce,neighborallgather,neighboralltoallv"
    shim = compiled("triggers.c", tmp_path)
    job = harness("--suite", "layouts", "--collective", collectives, env={"LD_PRELOAD": str(shim)})
    assert job.code == 0, job.output
    assert set(re.findall("<(.*?)>", job.output)) == {
        "no datatype off the root",
        "a count below 0 beside MPI_IN_PLACE",
        "one way between two groups",
        "a displacement below 0",
        "a displacement on one rank",
        "no arrays on a rank with no targets",
        "no arrays on a rank with no sources",
        "one very long item",
        "an op that is freed early",
    }


@each_fault
def test_a_fault_is_caught_and_explained(fault, planting):
    job = harness(*fault.narrowed.split(), processes=fault.ranks, env=planting(fault.name))
    told = [finding for finding in expected_findings(fault, job) if fault.words in finding["message"]]
    assert told, job.output
    if fault.name in REPLAYED:
        again = replay(told[0], env=planting(fault.name))
        assert [finding["cause"] for finding in expected_findings(fault, again)] == [told[0]["cause"]], (
            again.output
        )


def test_an_error_among_mixed_calls_is_charged_to_its_call(planting):
    job = harness("--suite", "communicators", "-o", "prod", "-d", "int32,int64", env=planting("error"))
    findings = job.report["findings"]
    assert {finding["call"][:20] for finding in findings} == {"allreduce-prod-int64"}, job.output
    assert len(job.report["causes"]) == 1, job.output


def test_two_faults_in_one_run_are_two_entries(planting):
    job = harness(*SUMS.split(), "-d", "int32,float32", env=planting("doubled,truncate"))
    causes = [cause["cause"] for cause in job.report["causes"]]
    assert sorted(causes) == ["a rank's share is doubled", "truncated"], job.output


def test_the_shim_alone_fails_nothing(planting):
    job = harness("--shard", "1/20", env=planting(""))
    assert (job.code, job.report["findings"]) == (0, []), job.output


def test_a_fault_is_caught_in_open_mpi_too(planting):
    fault = FAULTS[0]
    job = harness(*fault.narrowed.split(), under="openmpi", env=planting(fault.name, "openmpi"))
    assert [finding["message"] for finding in expected_findings(fault, job)] == [fault.words], job.output


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAILING, ids=lambda fault: fault.name)
def test_a_fault_is_one_entry_in_50_lines(fault, plain_run):
    job, _ = plain_run(fault)
    assert len(job.report["causes"]) == 1, job.output
    assert len(job.output.splitlines()) <= 50, job.output


@pytest.mark.slow
def test_faults_that_differ_in_their_cases_and_their_diagnosis_are_two_entries(plain_run):
    """An intermittent fault is left out, since it strikes other cases in each run."""
    faults = [fault for fault in FAILING if fault.ranks == 2 and not fault.intermittent]
    runs = {fault.name: recorded(plain_run(fault)[1]) for fault in faults}
    tried, missed = 0, {}
    for (first, one), (second, other) in combinations(runs.items(), 2):
        if unrelated(one, other):
            tried += 1
            causes = entries(overlaid(one, other))
            if not told_apart(one, other, causes):
                missed[first, second] = len(causes)
    assert tried > 150
    assert missed == {(first, second): 1 for second, firsts in LOOK_LIKE_ONE.items() for first in firsts}


@pytest.mark.slow
@each_fault
def test_the_plain_run_catches_it_and_the_replay_reproduces_it(fault, planting):
    job = harness("-x", processes=fault.ranks, env=planting(fault.name), timeout=600)
    assert expected_findings(fault, job), job.output
    if not fault.intermittent:
        again = replay(expected_findings(fault, job)[0], env=planting(fault.name))
        assert expected_findings(fault, again), again.output
