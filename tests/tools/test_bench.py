import pytest

from tests.jobs import harness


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


@pytest.mark.parametrize(
    ("counts", "warm_ups", "calls"),
    [("8,16", 2, 500 + 2 * (2 + 3)), ("8,16", 0, 2 * 3), ("5000000", 2, 2 + 3)],
)
def test_only_the_first_small_case_gets_more_warm_up_calls(counts, warm_ups, calls):
    job = harness("bench", "--placement", "outofplace", "--count", counts, "-w", warm_ups, "-n", "3")
    assert (job.code, job.report["calls"]) == (0, calls), job.output


@pytest.mark.parametrize(("least", "code"), [("1e-9", 0), ("1e6", 1)])
def test_a_minimum_bandwidth_makes_it_an_acceptance_test(least, code):
    job = harness("bench", "-b", "4K", "--min-busbw", least)
    assert job.code == code, job.output
