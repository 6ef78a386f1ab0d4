from tests.jobs import harness

CASE = ("--case", "allreduce-sum-int32-99-outofplace")


def table(job, name):
    return job.report[name]


def test_a_soak_repeats_its_cases_and_keeps_its_journal_small(tmp_path):
    journal = tmp_path / "soak.jsonl"
    job = harness(*CASE, "--soak", "1s", "--journal", journal)
    assert job.code == 0, job.output
    (soak,) = table(job, "soak")
    assert job.report["counts"]["passed"] == soak["repeated cases"] + 1 > 2
    assert journal.read_text().count(CASE[1]) == 1


def test_a_soak_says_how_often_where_and_in_which_bits_it_failed():
    backend = ("--backend", "tests.run.faulty_allreduce:Intermittent")
    job = harness(*CASE, *backend, "--soak", "1s", env={"EVERY": "3"})
    assert job.code == 1, job.output
    counts, (row,) = job.report["counts"], table(job, "soak_failures")
    assert row["failures"] == counts["failed"] == (counts["passed"] + counts["failed"]) // 3
    assert (row["ranks"], row["first wrong index"], row["bits"]) == (f"1 ({row['failures']}x)", "5", "0x200")
    seeds = [finding["replay"].split("--seed ")[1] for finding in job.report["findings"]]
    assert len(set(seeds)) == len(seeds) <= 5
