import json

from tests.jobs import mpi, run

CASE = ("-m", "mpharness", "--case", "allreduce-sum-int32-9-inplace")


def odd_last(tmp_path, variables=(), options=()):
    """Three processes, of which the last has these variables and options."""
    launcher, report = mpi(), tmp_path / "report.json"
    words = (*CASE, "--json", str(report))
    last = ["-np", "1", "env", *variables, launcher.python, *words, *options]
    job = run([*launcher.command(2, *words), ":", *last])
    return job, json.loads(report.read_text()) if report.exists() else None


def test_a_setting_that_differs_is_a_note_that_names_the_process(tmp_path):
    job, report = odd_last(tmp_path, ["NCCL_PROTO=LL", "NCCL_NET_TOKEN=hunter2", "NCCL_HOSTID=own"])
    assert job.code == 0, job.output
    token, proto = report["notes"]
    assert token["rank"] == proto["rank"] == 2
    assert "NCCL_PROTO is 'LL' in process 2" in proto["message"]
    assert "hunter2" not in job.output + json.dumps(report)


def test_options_that_differ_are_refused(tmp_path):
    job, _ = odd_last(tmp_path, options=["--seed", "7"])
    assert job.code == 2
    assert job.output.count("the option seed is 7 in process 2") == 1
