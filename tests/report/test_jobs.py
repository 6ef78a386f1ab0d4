"""The reports of a real job."""

import json
import sys
from xml.etree import ElementTree

import pytest

from tests.jobs import harness, run
from tests.shims.planted import replay


@pytest.mark.parametrize("under", ["default", "openmpi"])
def test_a_job_writes_a_plain_log_and_a_journal_that_gives_its_reports_again(tmp_path, under):
    journal, junit, again = (tmp_path / name for name in ("run.jsonl", "run.xml", "again.json"))
    selection = ("--collective", "allgather", "-d", "int32", "--count", "1,7")
    job = harness(*selection, "--journal", journal, "--junit", junit, under=under, env={"TERM": "xterm"})
    assert job.code == 0, job.output
    assert "\x1b" not in job.output
    lines = job.output.splitlines()
    assert job.report["backend"]["version"] in lines[0]
    assert job.report["backend"]["version"] in lines[-1]
    assert len(ElementTree.parse(junit).findall(".//testcase")) == sum(job.report["counts"].values())

    rendered = run([sys.executable, "-m", "mpharness", "report", journal, "--json", again])
    assert (rendered.code, rendered.output.splitlines()[-1]) == (0, lines[-1])
    assert json.loads(again.read_text()) == job.report


def test_a_crash_at_start_up_gives_the_last_words_the_setting_and_a_replay():
    setting = "MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM=bogus"
    job = harness("--np", "2", "--env", setting, "--count", "1", processes=None)
    (crash,) = job.report["findings"]
    assert "Fatal error in" in crash["detail"], job.output
    assert setting in crash["message"]
    (again,) = replay(crash).report["findings"]
    assert (again["kind"], again["replay"]) == ("crash", crash["replay"])


@pytest.mark.parametrize(("fault", "at_start_up"), [("aborts", True), ("killed", False)])
def test_start_up_lasts_until_the_first_call(fault, at_start_up):
    job = harness("--backend", "tests.report.faulty:Faulty", "--count", "7", env={"FAULT": fault})
    (crash,) = job.report["findings"]
    assert ("its last words:\ncannot map the ring" in crash["detail"]) == at_start_up, job.output
    assert "cannot map the ring" in job.output.splitlines()
    assert "\0" not in job.output
    assert replay(crash, env={"FAULT": fault}).code == 3
    assert "journal_job" not in crash["detail"]
