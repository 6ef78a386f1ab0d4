from unittest.mock import Mock

import pytest

from mpharness.tools.timing import CaseTimer
from tests.jobs import harness
from tests.shims.planted import replay


def rows(job):
    return [line.split() for line in job.output.splitlines() if line and not line.startswith("#")]


def test_rows_follow_the_definitions_of_nccl_tests():
    job = harness(
        "bench", "--collective", "all_reduce,all_gather", "-b", "1000", "-e", "64K", "-f", "8", processes=3
    )
    assert job.code == 0, job.output
    assert [row[:5] for row in rows(job)] == [
        *([str(size), str(size // 4), "float", "sum", "-1"] for size in (1000, 8000, 64000)),
        *([str(count * 12), str(count), "float", "none", "-1"] for count in (80, 664, 5332)),
    ]
    for timing in job.report["timings"]:
        speed = timing["inplace"]
        assert speed["algbw"] == pytest.approx(timing["size"] / speed["microseconds"] / 1e3)
        assert speed["busbw"] == pytest.approx(speed["algbw"] * (4 if timing["op"] else 2) / 3)
    assert "# Out of bounds values : 0 OK" in job.output


def test_one_wrong_call_among_the_timed_ones_fails():
    backend = ("--backend", "tests.run.faulty_allreduce:Intermittent")
    job = harness(
        "bench", *backend, "-d", "int32", "--count", "99", "-w", "0", "-n", "20", env={"EVERY": "27"}
    )
    assert job.code == 1, job.output
    assert [(row[8], row[12]) for row in rows(job)] == [("0", "1")]
    assert "call 7 of 20" in job.report["findings"][0]["message"]
    again = replay(job.report["findings"][0], env={"EVERY": "7"})
    assert "call 7 of 20" in again.report["findings"][0]["message"], again.output


@pytest.mark.parametrize(
    ("seconds", "iterations", "warm_ups", "times"),
    [(1e-5, 20, 5, [21, 1]), (1e-3, 20, 5, [1, 1]), (1e-5, 20, 0, [1, 1]), (1e-5, 500, 5, [1, 1])],
)
def test_only_a_quick_case_of_a_cold_process_is_timed_again(seconds, iterations, warm_ups, times):
    timer, counted = CaseTimer(iterations, warm_ups), []
    context = Mock(**{"harness.world.processes": 1, "harness.world.combine": lambda value, _: value})
    for _ in times:
        timer._seconds_of_a_call = Mock(return_value=seconds)
        timer.run(context)
        counted.append(timer._seconds_of_a_call.call_count)
    assert counted == times


@pytest.mark.parametrize(("least", "code"), [("1e-9", 0), ("1e6", 1)])
def test_a_minimum_bandwidth_makes_it_an_acceptance_test(least, code):
    job = harness("bench", "-b", "4K", "--min-busbw", least)
    assert job.code == code, job.output
