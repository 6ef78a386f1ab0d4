import json
import signal
import time

import psutil
import pytest

from tests.jobs import harness, mpi
from tests.watchdog.planting import announced, case, outcome, planted, words


def test_a_sleeping_rank_is_named_with_its_stack_and_earlier_results_are_kept():
    job = planted("sleep:1:40", counts=",".join(map(str, range(1, 50))))
    assert outcome(job) == (3, "hang", [(1, case(40))])
    [finding], counts = job.report["findings"], job.report["counts"]
    assert "rank 0: running in the library's call" in finding["detail"]
    assert "in sleep" in finding["detail"]
    assert finding["replay"].endswith(f" --case {case(40)}")
    assert counts["passed"] >= 16
    assert (counts["failed"], counts["passed"] + counts["not_run"]) == (1, 48)


def test_process_0_stopped_together_with_its_watchdog():
    job = planted("stopboth:0:7")
    assert outcome(job) == (3, "hang", [(0, case(7))])
    assert "rank 0 was stopped by a signal" in job.output
    assert "in allreduce\n" in job.report["findings"][0]["detail"]


def test_the_stack_of_a_rank_that_holds_the_gil_in_teardown_under_open_mpi():
    job = planted("gil:1:destroy", under="openmpi", backend="ToldOfFinalize")
    assert outcome(job) == (3, "hang", [(1, None)])
    assert "while destroying a communicator" in job.output
    assert "in hold_the_gil" in job.output
    assert "entered MPI_Finalize" not in job.output  # Ending rank 0 there might crash or hang mpirun.


def test_all_ranks_of_a_sound_job_finalise_mpi():
    assert planted("::", backend="ToldOfFinalize").output.count("entered MPI_Finalize") == 2


def test_a_rank_that_never_starts_mpi(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys, time\n"
        "def hook(event, args):\n"
        "    if event == 'import' and args[0] == 'mpi4py' and os.environ.get('PMI_RANK') == '1':\n"
        "        time.sleep(1000)\n"
        "sys.addaudithook(hook)\n"
    )
    job = planted("::", env={"PYTHONPATH": f"{tmp_path}:{mpi().environment()['PYTHONPATH']}"})
    assert outcome(job) == (3, "hang", [(1, None)])
    assert "rank 1 is stuck before starting MPI" in job.output


def test_a_call_that_only_one_rank_declines_is_a_failure_and_no_hang():
    job = planted("decline:1:7")
    assert outcome(job) == (1, "fail", [(1, case(7))])
    assert "planted decline" in job.output


def test_a_long_call_on_a_large_buffer_is_no_hang():
    assert outcome(planted("dawdle:0:all", processes=None, counts=48 << 20)) == (0, "pass", [])


def test_a_job_that_is_stopped_whole_and_continued_is_no_hang(tmp_path):
    path = tmp_path / "report.json"
    command = mpi().command(2, "-m", "mpharness", *words(timeout=2), "--json", path)
    with announced(command, mpi().environment({"FAULT": "announce:1:7"})) as (job, rank, _):
        family = psutil.Process(job.pid).children(recursive=True)
        for process in family:
            process.suspend()
        time.sleep(2.5)
        for process in family:
            process.resume()
        time.sleep(0.3)
        psutil.Process(rank).send_signal(signal.SIGUSR2)
    assert (job.returncode, json.loads(path.read_text())["verdict"]) == (0, "pass")


@pytest.mark.slow
@pytest.mark.parametrize("under", ["default", "openmpi"])
@pytest.mark.parametrize("processes", [2, 8])
@pytest.mark.parametrize("fault", ["sleep", "stop", "segv", "kill", "raise"])
def test_every_fault_under_both_launchers(fault, processes, under):
    job = planted(f"{fault}:{processes - 1}:7", processes=processes, under=under, timeout=2)
    assert outcome(job) == (3, "hang" if fault in ("sleep", "stop") else "crash", [(processes - 1, case(7))])


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "rank", "where"), [("spin:2:7", 2, case(7)), ("sleep:2:create", 2, None)])
def test_the_odd_one_of_four(fault, rank, where):
    assert outcome(planted(fault, processes=4, timeout=2)) == (3, "hang", [(rank, where)])


@pytest.mark.gpu
@pytest.mark.parametrize("processes", [1, 2])
def test_a_kernel_that_spins_on_one_ranks_stream(processes):
    last = processes - 1
    options = [*words(timeout=4), "--backend", "tests.watchdog.spinning:Spinning"]
    job = harness(*options, processes=processes, env={"SPINNING_RANK": str(last)})
    assert outcome(job) == (3, "hang", [(last, case(7))])
    assert "on the GPU" in job.report["findings"][0]["message"]
    assert job.report["findings"][0]["gpu"]
