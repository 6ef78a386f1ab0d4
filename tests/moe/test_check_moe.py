"""Correct round trips pass, and faulty ones fail with a finding that names the token, expert and rank."""

import json
import re

import pytest

from tests.jobs import mpi, run

FAULTS = {
    "full": r"expert \d on rank \d never received token \d+ of rank \d",
    "weight": r"its row has the result of expert \d on rank \d with the weight",
    "lost": r"its row lacks the result of expert 5 on rank \d",
    "stale": r"received token \d+ of rank \d, whose experts are",
    "empty": r"-empty\n(.|\n)*received a row of zeros",
    "cut": r"token \d+ of rank \d with wrong values, the first in column 300",
    "twice": r"token \d+ of rank \d more than once",
    "local": r"rank 1 gave token \d+ of rank \d to expert \d, which rank 0 owns",
}


def found_by_fault(processes, keywords, *faults):
    job = run(mpi().command(processes, "tests/moe/round_trips.py", keywords, *faults), timeout=400)
    assert job.code == 0, job.output
    found = [json.loads(line[6:]) for line in job.output.splitlines() if line.startswith("FOUND")]
    assert [each["fault"] for each in found] == list(faults)
    for each in found:
        assert each["verdict"] == ("fail" if each["fault"] in FAULTS else "pass"), each["text"]
        assert re.search(FAULTS.get(each["fault"], "PASS"), each["text"]), each["text"]
    return {each["fault"]: each for each in found}


def test_each_fault_is_named_shrunk_and_replayed():
    keywords = 'dict(sizes={"tokens": range(17), "hidden": [512]}, seconds=0.01)'
    found = found_by_fault(2, keywords, "none", "padded", *FAULTS)
    assert found["full"]["replayed"] == "fail"
    assert "case='kernel-bfloat16-tokens=1-hidden=512-crowded'" in found["weight"]["text"]


@pytest.mark.slow
@pytest.mark.parametrize("processes", [2, 8])
def test_default_settings_find_a_full_expert_and_a_wrong_weight(processes):
    found_by_fault(processes, 'dict(sizes={"tokens": range(65), "hidden": [7168]})', "none", "full", "weight")
