"""One process of a user's program leaves while the others go on."""

import re

import pytest

from tests.jobs import mpi, run

QUICK = [("default", "program", "between", "raise"), ("openmpi", "harness", "between", "exit")]
QUICK += [("default", "harness", "inside", "return")]
SLOW = [
    pytest.param(*row, marks=pytest.mark.slow)
    for under in ("default", "openmpi")
    for starter in ("program", "harness")
    for where in ("between", "inside", "unclosed")
    for how in ("raise", "exit", "return", "finalize")
    if (row := (under, starter, where, how)) not in QUICK and (starter, how) != ("harness", "finalize")
]


def program(under, *arguments, processes=2):
    launcher = mpi(under)
    return run(
        launcher.command(processes, "tests/watchdog/leaving.py", *arguments), launcher.environment(), 60
    )


@pytest.mark.parametrize(("under", "starter", "where", "how"), QUICK + SLOW)
def test_the_job_ends_and_names_the_rank_that_left(under, starter, where, how):
    job = program(under, starter, where, how)
    assert job.code
    assert re.search(r"(rank|process) 1 (raised|left|finalised)", job.output), job.output


def test_a_rank_that_is_slow_between_sessions_is_waited_for():
    job = program("default", "program", "between", "slow", processes=3)
    assert (job.code, job.output) == (0, "the end\n" * 3)


def test_a_hang_in_a_check_is_told_in_a_sentence():
    job = program("default", "harness", "between", "hang")
    assert job.code == 3
    assert re.match(
        r"mpharness: the job hung in case allreduce-\S+( on \S+)?: no progress for 1 s", job.output
    )
    assert "None" not in job.output.splitlines()[0]
