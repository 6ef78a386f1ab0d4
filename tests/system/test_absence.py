import pytest

from tests.jobs import mpi, run
from tests.watchdog.sandbox import sandbox

PROGRAM = """
import os, sys, time
import mpharness
{start}
if os.environ.get("PMI_RANK", os.environ.get("PMIX_RANK")) == "1":
    {leave}
mpharness.check(lambda send, recv, comm: comm.Allreduce(send, recv), count=7, comm={comm}).assert_passed()
"""
WITH_MPI = "from mpi4py import MPI"


def job_of(start, leave, comm="None", under="default", processes=2):
    """Run the program, which must leave nothing behind however it ends."""
    launcher, program = mpi(under), PROGRAM.format(start=start, leave=leave, comm=comm)
    with sandbox() as box:
        command = [*box.enter, *launcher.command(processes, "-c", program)]
        job = run(command, launcher.environment(box.env), timeout=60)
        assert box.leftovers(5) == [], job.output
    return job


@pytest.mark.parametrize(
    ("start", "leave", "under"),
    [
        (WITH_MPI, "raise OSError", "default"),
        ("", "sys.exit(0)", "default"),
        ("", "os._exit(0)", "openmpi"),
        pytest.param(WITH_MPI, "sys.exit(0)", "openmpi", marks=pytest.mark.slow),
    ],
)
def test_a_process_that_leaves_before_the_first_session_ends_the_job(start, leave, under):
    job = job_of(start, leave, under=under)
    assert job.code != 0
    assert "process 1 left the program, while process 0 waits for it in its first session" in job.output


def test_a_process_that_its_launcher_kills_for_anothers_exit_is_not_blamed():
    start = f"{WITH_MPI}; import psutil; first = psutil.Process(MPI.COMM_WORLD.bcast(os.getpid()))"
    once_watched = "while not first.children(): time.sleep(0.02)"
    job = job_of(start, f"{once_watched}\n    time.sleep(0.5); os._exit(0)")
    assert job.code != 0
    assert "process 0 was killed while it waited for the others" in job.output


@pytest.mark.slow
@pytest.mark.parametrize("sessions", [0, 1])
def test_a_worker_of_torchrun_that_has_no_process_group_is_missed(sessions):
    program = f"import mpharness, os\nfor _ in range({sessions} + (os.environ['RANK'] == '0')):\n"
    program += "    with mpharness.open_session(): pass"
    launcher = mpi("no-mpi")
    command = launcher.command(2, "--no-python", launcher.python, "-c", program)
    job = run(command, launcher.environment(), timeout=60)
    assert job.code != 0
    assert "rank 1 of the job left the program, while rank 0 waits for it" in job.output


@pytest.mark.slow
def test_a_late_process_is_waited_for():
    job = job_of(WITH_MPI, "time.sleep(5)")
    assert job.code == 0, job.output


@pytest.mark.slow
def test_a_process_may_leave_if_the_session_does_not_need_it():
    start = f"{WITH_MPI}; pair = MPI.COMM_WORLD.Split(MPI.COMM_WORLD.rank == 1)\n"
    start += "time.sleep(5 * (MPI.COMM_WORLD.rank == 2))"
    job = job_of(start, "sys.exit(0)", comm="pair", processes=3)
    assert job.code == 0, job.output
