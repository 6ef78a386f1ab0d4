"""The plain run on correct libraries, and the options that select its cases."""

import os

import pytest

from mpharness.run.plan import _MOST_KEPT
from tests.jobs import harness, mpi, run
from tests.matrix.bugs import list_of_bugs

RING = ("--backend", "examples.ring_backend:RingBackend")
FEW = ("--suite", "collectives", "--collective", "allreduce", "-d", "int32", "--count", "1,2,3")
NCCL = ("--library", os.environ.get("NCCL_LIBRARY", "libnccl.so.2"))


def assert_passed(job, ranks, at_least):
    assert job.code == 0, job.output
    assert (job.report["verdict"], job.report["ranks"], job.report["findings"]) == ("pass", ranks, [])
    assert job.report["counts"]["passed"] >= at_least
    assert job.report["counts"]["not_run"] == 0


@pytest.mark.parametrize(
    ("under", "processes"),
    [
        ("default", 1),
        ("default", 2),
        ("default", 3),
        pytest.param("default", 4, marks=pytest.mark.slow),
        pytest.param("default", 8, marks=pytest.mark.slow),
        ("openmpi", 2),
    ],
)
def test_mpi_passes(under, processes, tmp_path):
    known = list_of_bugs(tmp_path, "Open MPI 5.0.11" if under == "openmpi" else None)
    job = harness("--backend", "mpi", "--disable", known, processes=processes, under=under, timeout=400)
    assert_passed(job, processes, 3000)
    first, *_, last = job.output.splitlines()
    assert job.report["backend"]["version"] in first
    assert job.report["backend"]["version"] in last


@pytest.mark.slow
def test_open_mpi_at_5_processes_fails_only_where_a_mixed_group_holds_a_known_bug(tmp_path):
    """A disable pattern matches a case's id, which does not name the calls that it is mixed with."""
    known = list_of_bugs(tmp_path, "Open MPI 5.0.11")
    job = harness("--backend", "mpi", "--disable", known, processes=5, under="openmpi", timeout=400)
    assert (job.code, job.report["counts"]["not_run"]) == (1, 0), job.output
    assert job.report["counts"]["passed"] >= 3000
    assert all("-mixed" in finding["case"] for finding in job.report["findings"]), job.output
    (cause,) = job.report["causes"]
    assert "an Ialltoallv in place sends a wrong block" in str(cause["known_bugs"])


@pytest.mark.parametrize(("processes", "each"), [(1, 3), (2, 2)])
def test_several_ranks_in_a_process_pass(processes, each):
    assert_passed(harness(*RING, "-g", each, processes=processes), processes * each, 1500)


@pytest.mark.gpu
@pytest.mark.parametrize(("processes", "each"), [(2, 1), (3, 1), (4, 1), (8, 1), (1, 8), (2, 2), (2, 4)])
def test_nccl_passes(processes, each):
    job = harness(*NCCL, "--mps", "-g", each, processes=processes)
    assert_passed(job, processes * each, 3000)
    assert job.report["backend"]["name"] == "nccl"


def test_shards_and_disabled_cases_add_up(tmp_path):
    listed = tmp_path / "disabled.txt"
    listed.write_bytes(b"\xef\xbb\xbf\r\n  *-MAX-*  # known\r\n")
    reports = [harness(*FEW, "--disable", listed, "--shard", f"{k}/2").report for k in (1, 2)]
    ops = 6 if reports[0]["backend"]["name"] == "nccl" else 4
    assert sum(report["counts"]["disabled"] for report in reports) == 6
    assert sum(report["counts"]["passed"] for report in reports) == (ops - 1) * 6


@pytest.mark.parametrize(
    "words", [("-o", "avg"), ("--suite", "groups", "--collective", "alltoallv", "-d", "bfloat16")]
)
def test_a_run_that_checks_nothing_exits_5(words):
    job = harness("--backend", "mpi", *words)
    assert (job.code, job.report["verdict"]) == (5, "nothing-checked"), job.output


def test_x_stops_at_the_first_failure():
    backend = ("--backend", "tests.run.faulty_allreduce:Intermittent")
    job = harness(*backend, "-d", "int32", "--count", "9,10", "-x", env={"EVERY": "3"})
    assert job.code == 1
    assert (job.report["counts"]["passed"], job.report["counts"]["failed"]) == (2, 1)
    assert job.report["counts"]["not_run"] > 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("-d", "flaot32"), "Did you mean float32?"),
        (("--count", "4000G"), "Choose a smaller size"),
        (("-r", "2"), "no root 2 among 2 ranks"),
        (("-b", "2M", "-e", "1K"), "is above -e"),
        (("--disable", "/no/such/list"), "cannot read the disable list"),
        (("--junit", "/no/such/folder/report.xml"), "/no/such/folder"),
        (("--backend", "mpi", "-g", "2"), "Leave out -g"),
        (("--backend", "nccl"), "needs a GPU"),
    ],
)
def test_bad_input_gets_one_message_and_exit_2(words, message):
    job = harness(*words, env={"CUDA_VISIBLE_DEVICES": ""})
    assert job.code == 2, job.output
    assert job.output.count(message) == 1, job.output
    assert "Traceback" not in job.output


def test_no_mpi_library_is_explained():
    job = harness(processes=None, env={"MPI4PY_LIBMPI": "/no/such/libmpi.so"})
    assert job.code == 2
    assert "pip install mpich" in job.output


def test_a_launcher_that_does_not_match_the_library_is_refused():
    command = mpi().command(2, "-m", "mpharness")
    command[command.index(mpi().python)] = mpi("openmpi").python
    job = run(command)
    assert job.code == 2, job.output
    assert job.output.count("does not match the MPI library") == 1


def test_list_needs_neither_mpi_nor_numpy():
    script = (
        "import sys; sys.modules.update(numpy=None, mpi4py=None, cupy=None);"
        "from mpharness.cli.main import main; main(['list']); main(['list', *sys.argv[1:]])"
    )
    job = run([mpi().python, "-c", script, *FEW, "-o", "sum", "--placement", "inplace"])
    assert job.code == 0, job.output
    assert "groups" in job.output
    assert job.output.splitlines()[-3] == "allreduce-sum-int32-1-inplace"


@pytest.mark.parametrize("counts", [_MOST_KEPT // 100, _MOST_KEPT // 100 + 1])
def test_every_case_runs_whether_or_not_the_plan_keeps_them(counts):
    axes = ("--count", ",".join(map(str, range(1, counts + 1))), "--offset", ",".join(map(str, range(100))))
    job = harness(*FEW[:6], "-o", "sum", "--placement", "inplace", *axes, processes=1, verbose=False)
    assert (job.code, job.report["counts"]["passed"]) == (0, 100 * counts), job.output
