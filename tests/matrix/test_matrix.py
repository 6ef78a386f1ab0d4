"""The matrix's own judgement, on records that are made up. `make matrix` applies it to real runs."""

import pytest

from mpharness.spec import known_bugs
from mpharness.spec.findings import Finding
from mpharness.spec.known_bugs.bug import KnownBug
from mpharness.spec.records import Cases, Library, Start
from tests.jobs import ROOT
from tests.matrix.algorithms import broken_by
from tests.matrix.bugs import KNOWN_BUGS
from tests.matrix.checks import judge_run
from tests.matrix.page import PAGE, with_current_tables

GOOD, BAD = "allreduce-sum-int32-7-outofplace", "reduce-sum-int32-999-inplace-root1"
BUG = KnownBug(
    versions=("MPICH 1.0",), program="", output="", calls=("reduce-*",), fewest_bytes=2049, kinds=("crash",)
)


def judge(*, failed=BAD, kind="crash", planned=2, version="MPICH 1.0", code=4, skipped=None):
    records = [
        Start(backend=Library("mpi", version, "libmpi.so"), processes=2, ranks=2, planned=planned),
        Finding(kind=kind, message="it broke", case=failed),
        Cases(passed=(GOOD,), failed=(failed,), skipped=skipped or {}),
    ]
    return judge_run(records, code, "MPICH 1.0", [BUG], {})


def test_a_known_bug_is_no_problem():
    assert judge() == ([], [BUG])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"kind": "hang"}, "no known bug explains the hang"),
        ({"failed": "reduce-sum-int32-512-inplace-root1"}, "no known bug explains the crash"),
        ({"failed": "broadcast-int32-999-inplace"}, "no known bug explains the crash"),
        ({"skipped": {"set aside: no progress": (GOOD,)}}, "no known bug explains the hang"),
        ({"planned": 5}, "3 of its 5 cases have neither a result nor a reason"),
        ({"version": "MPICH 2.0"}, "it ran on MPICH 2.0"),
        ({"code": 0}, "it exited with 0"),
    ],
)
def test_anything_else_is(change, words):
    [problem], _ = judge(**change)
    assert words in problem


def test_a_run_that_does_not_start_is_a_problem():
    assert judge_run([], 2, "MPICH 1.0", [BUG], {}) == (["it did not start, and exited with 2"], [])


def test_the_docs_are_made_from_the_table():
    text = PAGE.read_text()
    assert text == with_current_tables(text), "run `python -m tests.matrix.page`"
    assert [bug for bug in known_bugs.KNOWN_BUGS if not bug.what or f"| {bug.what}" not in text] == []


def test_every_program_is_of_a_bug():
    programs = {path.name for path in (ROOT / "examples/bugs").glob("*.py")}
    programs -= {"symm_mem_misaligned_out.py", "symm_mem_address_space.py"}  # These need a GPU.
    assert programs == {bug.program.split()[0] for bug in KNOWN_BUGS}


@pytest.mark.parametrize(
    ("ending", "ranks", "explained"), [("", 1, True), ("-ranks1", 3, True), ("", 3, False)]
)
def test_a_bug_of_one_rank_is_the_same_in_a_job_and_in_a_communicator(ending, ranks, explained):
    bug = KnownBug(versions=(), calls=("allreduce-*-ranks1",))
    assert bug.explains(Finding(kind="wrong-value", message="", case=GOOD + ending), ranks) == explained


@pytest.mark.parametrize(("ranks", "explained"), [(3, False), (4, True)])
def test_a_bug_of_many_ranks_explains_nothing_on_fewer(ranks, explained):
    bug = KnownBug(versions=(), calls=("allreduce-*",), fewest_ranks=4)
    assert bug.explains(Finding(kind="wrong-value", message="", case=GOOD), ranks) == explained


def test_a_bug_under_a_forced_algorithm_is_known_by_the_id_alone():
    case = "allgather-int32-1-inplace@OMPI_MCA_coll_tuned_allgather_algorithm=7"
    finding = Finding(kind="wrong-value", message="", case=case)
    bugs = [bug for bug in KNOWN_BUGS if "Open MPI 5.0.11" in bug.versions and bug.explains(finding, 2, {})]
    assert [bug.program for bug in bugs] == ["allgather_in_place.py"]


def test_a_bug_of_persistent_calls_explains_only_a_program_that_has_one():
    bug = KnownBug(versions=(), program="", output="", calls=("gather-*graph*",))
    program = "allgather-int32-7-outofplace-races:graph:gather"
    assert bug.explains(Finding(kind="wrong-value", message="", case=f"{program}+graph"), 2)
    assert not bug.explains(Finding(kind="wrong-value", message="", case=program), 2)


def test_a_bug_holds_under_each_of_its_values_and_on_small_communicators_of_a_larger_job():
    bug = KnownBug(versions=(), calls=("gather-*",), settings={"I_MPI_ADJUST_GATHER": "2,4"}, most_ranks=2)

    def explains(ending):
        return bug.explains(
            Finding(kind="wrong-value", message="", case=f"gather-int8-1-inplace{ending}"), 3, {}
        )

    assert explains("-ranks2@I_MPI_ADJUST_GATHER=4")
    assert not explains("-ranks2@I_MPI_ADJUST_GATHER=3")
    assert not explains("@I_MPI_ADJUST_GATHER=4")


def test_only_the_cases_that_a_bug_breaks_are_left_out_of_the_algorithms():
    bug = KnownBug(versions=(), calls=("gather-*-inplace*",), settings={"A": "1,3", "B": "2"}, most_ranks=2)
    broken = ["gather-int8-1-inplace-ranks2@A=1@B=2", "gather-int8-1-inplace-ranks2-graph2@A=3@B=2@C=1"]
    sound = [f"gather-int8-1-inplace{end}" for end in ("@A=1@B=2", "-ranks2@A=2@B=2", "-ranks2@A=1")]
    assert list(broken_by(bug, broken + sound, 3)) == broken
