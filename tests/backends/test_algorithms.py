"""`--suite algorithms` on MPI, and what `--env` does with a setting that the library would ignore."""

import pytest

from mpharness.report.journal import read
from mpharness.spec.cases import Case
from mpharness.spec.records import Cases
from mpharness.spec.set_aside import Resume, remaining
from tests.jobs import harness
from tests.matrix.algorithms import broken_by
from tests.matrix.bugs import KNOWN_BUGS

FEW = ("--suite", "algorithms", "--count", "25", "-d", "int32")


def outcomes(tmp_path, *args, **keywords):
    """Return the job, and the ids of its cases by `passed`, `failed` or the reason for a skip."""
    job, found = harness(*args, "--journal", tmp_path / "journal", **keywords), {}
    for record in read(tmp_path / "journal"):
        if isinstance(record, Cases):
            for outcome, ids in {"passed": record.passed, "failed": record.failed, **record.skipped}.items():
                found.setdefault(outcome, []).extend(ids)
    return job, found


def under(found, outcome):
    """Return the settings of the cases whose outcome has these words."""
    return {case.partition("@")[2] for each, ids in found.items() if outcome in each for case in ids}


def test_mpich_obeys_in_running_processes_and_says_what_needs_fresh_ones(tmp_path):
    """Recursive doubling declines 3 ranks, which it can only do if the variable has reached it."""
    selection = (*FEW, "--collective", "allgather", "--placement", "inplace")
    _, found = outcomes(tmp_path, *selection, "--disable", packed_only(tmp_path), processes=3)
    name = "MPIR_CVAR_ALLGATHER_INTRA_ALGORITHM"
    assert f"{name}=recursive_doubling" in under(found, "declines") - under(found, "passed")
    assert f"{name}=ring" in under(found, "passed") - under(found, "declines")
    assert "MPIR_CVAR_NUM_CLIQUES=2" in under(found, "only as it starts")


def packed_only(folder):
    (folder / "disabled").write_text("*-layout.*\n")
    return folder / "disabled"


def test_np_runs_every_case_once_also_on_nodes_that_it_makes_up(tmp_path):
    selection = (*FEW, "--collective", "scan", "-o", "sum", "--disable", packed_only(tmp_path))
    job, found = outcomes(tmp_path, "--np", 2, *selection, processes=None)
    assert job.code == 0, job.output
    assert len(set(found["passed"])) == len(found["passed"])
    assert "not run" not in job.output
    assert "MPIR_CVAR_NUM_CLIQUES=2@MPIR_CVAR_SCAN_INTRA_ALGORITHM=smp" in under(found, "passed")


def test_the_embedded_mpichs_algorithms_that_abort_on_one_rank_are_skipped(tmp_path):
    job, found = outcomes(tmp_path, "--suite", "algorithms", "--collective", "reduce", processes=1)
    assert job.code == 0, job.output
    skipped = under(found, "abort a persistent reduction on one rank")
    assert "MPIR_CVAR_IREDUCE_INTRA_ALGORITHM=tsp_tree" in skipped & under(found, "passed")


def test_a_case_of_layouts_is_skipped_on_the_embedded_mpich_only_for_a_listed_bug(tmp_path):
    _, found = outcomes(tmp_path, "--suite", "layouts", processes=3)
    skipped = {case for why, ids in found.items() if "a known bug of MPICH 5.0.2" in why for case in ids}
    bugs = [bug for bug in KNOWN_BUGS if "MPICH 5.0.2" in bug.versions and "Skipped" in bug.found_as]
    assert skipped
    assert skipped == {case for bug in bugs for case in broken_by(bug, skipped, 3)}


@pytest.mark.slow
def test_open_mpis_allgather_bug_is_found_under_its_algorithm_alone_and_replays(tmp_path):
    selection = (*FEW, "--collective", "allgather", "--disable", packed_only(tmp_path))
    job, found = outcomes(tmp_path, *selection, under="openmpi")
    if "Open MPI 5.0.11" not in job.output:
        pytest.skip("the bug is known only in Open MPI 5.0.11")
    assert under(found, "failed") == {"OMPI_MCA_coll_tuned_allgather_algorithm=7"}
    again = harness("--np", 2, "--case", found["failed"][0], processes=None, under="openmpi")
    assert again.code == 1, again.output


@pytest.mark.parametrize(
    ("library", "setting", "advice"),
    [
        ("default", "MPIR_CVAR_BCAST_INTRA_ALGORITM=tree", "Did you mean MPIR_CVAR_BCAST_INTRA_ALGORITHM?"),
        ("openmpi", "OMPI_MCA_coll_tuned_bcast_algorithm=77", "ignore"),
    ],
)
def test_a_setting_that_the_library_would_ignore_is_refused(library, setting, advice):
    job = harness(
        "--np", 2, "--env", setting, "--case", "broadcast-int8-1-inplace", processes=None, under=library
    )
    assert job.code == 2, job.output
    assert advice in job.output


def test_a_misspelt_type_of_tree_is_refused_and_a_right_one_runs():
    settings = ("--env", "MPIR_CVAR_BCAST_TREE_TYPE=knomail_1,knomial_1")
    job = harness("--np", 2, *settings, "--case", "broadcast-int32-3-inplace", processes=None)
    assert (job.code, job.report["counts"]["passed"]) == (2, 1), job.output
    assert "Did you mean knomial_1?" in job.output


@pytest.mark.parametrize("prefix", ["MPIR_CVAR_", "MPICH_"])
def test_a_value_that_keeps_mpich_from_starting_is_named_with_the_nearest(prefix):
    name, right = f"{prefix}ALLREDUCE_INTRA_ALGORITHM", "MPIR_CVAR_BCAST_INTRA_ALGORITHM=binomial"
    settings = ("--env", right, "--env", f"{name}=recursve_doubling,recursive_doubling")
    job = harness("--np", 2, *settings, "--case", "allreduce-sum-int32-3-inplace", processes=None)
    (crash,) = job.report["findings"]
    assert f"{name} has the unknown value 'recursve_doubling'" in crash["message"], job.output
    assert "Did you mean recursive_doubling? Choose from: auto, " in " ".join(job.output.split())
    assert job.report["counts"]["passed"] == 1


@pytest.mark.parametrize(("library", "value"), [("default", "recursive_doubling"), ("openmpi", "misspelt")])
def test_another_crash_at_start_up_is_not_blamed_on_a_setting_of_mpich(library, value):
    env = {"FAULT": "aborts", "MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM": value}
    backend = ("--backend", "tests.report.faulty:Faulty")
    job = harness("--np", 2, *backend, "--count", "7", processes=None, under=library, env=env)
    assert job.code == 3, job.output
    assert "unknown value" not in job.output


def test_a_lost_case_sets_aside_its_own_algorithm_and_no_other():
    class Entry:
        def __init__(self, elements, algorithm):
            settings = (("MPIR_CVAR_BCAST_INTRA_ALGORITHM", f"number{algorithm}"),)
            self.case = Case("broadcast", None, "int8", elements, settings=settings)

    entries = [Entry(elements, algorithm) for algorithm in range(200) for elements in (1, 2)]
    resume = Resume(lost=tuple((entry.case.id, "crash") for entry in entries[:-2:2]))
    left = list(remaining(entries, resume, 2, lambda entry: [entry.case], by_algorithm=True))
    assert [entry for entry, reason in left if not reason] == entries[-2:]
    assert "number0 ended its processes" in left[0][1]
