import io
import json
import os
import stat
import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpharness.report import tally
from mpharness.report.journal import read
from mpharness.report.reporter import Reporter
from mpharness.spec.errors import UsageError
from mpharness.spec.findings import Finding
from mpharness.spec.outputs import Outputs
from mpharness.spec.records import Cases, End, Shrunk, Table
from tests.jobs import ROOT
from tests.report.runs import CASE, COMMAND, OTHER, finding, records, report, start

PASSED, FAILED = Cases(passed=(OTHER,)), Cases(failed=(CASE,))
HANG = Finding(kind="hang", message="no progress in start-up", rank=1)


def script(code, *args, **options):
    prelude = "import os, sys\nfrom tests.report.runs import *\n"
    command = [sys.executable, "-c", prelude + code, *map(str, args)]
    return subprocess.run(command, cwd=ROOT, timeout=60, text=True, **options)


@pytest.mark.parametrize(
    ("run", "interrupted", "verdict"),
    [
        ([start(), PASSED], False, "pass"),
        ([start(), PASSED, finding(OTHER, note=True)], False, "pass"),
        ([start(strict=True), PASSED, finding(OTHER, note=True)], False, "fail"),
        ([start(), PASSED, finding(), FAILED], False, "fail"),
        ([start(), PASSED, FAILED], False, "fail"),
        ([start(), PASSED, finding(OTHER)], False, "fail"),
        ([start(), PASSED, finding(None, kind="leak")], False, "fail"),
        ([start(), finding(), FAILED, HANG], False, "hang"),
        ([HANG], False, "hang"),
        ([start(), Cases(skipped={"no avg": (CASE,)})], False, "nothing-checked"),
        ([], False, "nothing-checked"),
        ([start(), PASSED], True, "interrupted"),
    ],
)
def test_every_view_gives_the_same_verdict(tmp_path, run, interrupted, verdict):
    result = report(tmp_path, run, interrupted=interrupted, journal=str(tmp_path / "j"))
    assert result.verdict == result.json["verdict"] == list(read(tmp_path / "j"))[-1].verdict == verdict
    assert result.text.splitlines()[-1].startswith(verdict.upper())
    green = result.junit.get("failures") == result.junit.get("errors") == "0"
    assert green == (verdict == "pass")


@given(st.lists(records, max_size=8))
@settings(max_examples=40)
def test_any_records_give_all_reports_and_nothing_that_steers_a_terminal(run):
    with tempfile.TemporaryDirectory() as folder:
        result = report(Path(folder), run, html=f"{folder}/r.html")
        assert sorted(os.listdir(folder)) == ["r.html", "r.json", "r.xml"]
    assert not set(result.text) & set("\0\x1b\r\x9b\ud800")
    assert int(result.junit.get("tests")) == len(result.junit.findall(".//testcase"))


def test_the_json_report_has_the_promised_keys(tmp_path):
    batch = Cases(passed=(OTHER,), failed=(CASE,), skipped={"why": ("a", "b")}, disabled={"slow": ("c",)})
    table = Table(name="verdict", title="", columns=("a",), rows=((1,),))
    parsed = report(tmp_path, [start(planned=9), finding(), batch, table]).json
    assert parsed["backend"] == {"name": "nccl", "version": "2.28.9", "library": "build/lib/libnccl.so.2"}
    assert [parsed[key] for key in ("format", "verdict", "processes", "ranks", "seed")] == [
        1,
        "fail",
        2,
        4,
        0,
    ]
    assert parsed["counts"] == {"passed": 1, "failed": 1, "skipped": 2, "disabled": 1, "not_run": 4}
    promised = {"kind": "wrong-value", "case": CASE, "rank": 3, "host": "node1", "index": 4096}
    assert parsed["findings"][0].items() >= {**promised, "replay": f"{COMMAND} --case {CASE}"}.items()
    assert (parsed["notes"], parsed["verdict_table"]) == ([], [{"a": 1}])


def test_a_run_in_several_parts_is_one_run(tmp_path):
    parts = [start(planned=3), PASSED, End(verdict="pass", seconds=1), start(planned=1), *[PASSED] * 3]
    result = report(tmp_path, parts, journal=str(tmp_path / "j"))
    assert (result.json["counts"]["passed"], result.json["counts"]["not_run"]) == (4, 0)
    assert result.text.count("mpharness: nccl") == 1
    assert sum(isinstance(record, End) for record in read(tmp_path / "j")) == 1


def test_a_shrunk_case_becomes_the_replay_command(tmp_path):
    run = [start(), finding(replay="long"), FAILED, Shrunk(case=CASE, smallest=OTHER, replay="short")]
    result = report(tmp_path, run)
    found = result.json["findings"][0]
    assert (found["replay"], found["original_replay"], found["smallest"]) == ("short", "long", OTHER)
    assert "replay  short" in result.text
    assert "replay  short" in result.junit.find(".//failure").text


def test_a_shrunk_program_and_the_calls_are_in_every_view(tmp_path):
    shrunk = Shrunk(
        case=CASE, smallest=OTHER, replay="r", program=("1 a", "2 b"), replays=5, replays_failed=3
    )
    run = [start(), finding(), Cases(failed=(CASE,), calls=7), Cases(calls=2), shrunk]
    result = report(tmp_path, run, html=str(tmp_path / "r.html"))
    assert (result.json["calls"], result.json["findings"][0]["program"]) == (9, ["1 a", "2 b"])
    for text in (result.text, result.junit.find(".//failure").text, (tmp_path / "r.html").read_text()):
        assert "2 b" in text
        assert "fails in 3 of 5 replays" in text


def test_junit_has_a_test_for_each_case_and_for_findings_without_one(tmp_path):
    batch = Cases(passed=(OTHER,), failed=(CASE,), skipped={"no <avg>": ("a",)}, disabled={"slow": ("b",)})
    junit = report(tmp_path, [start(), finding(message='"\0&'), batch, HANG]).junit
    tests = {case.get("name"): [(c.tag, c.get("message")) for c in case] for case in junit.iter("testcase")}
    assert tests == {
        OTHER: [],
        CASE: [("failure", '"\\x00&')],
        "a": [("skipped", "no <avg>")],
        "b": [("skipped", "disabled: slow")],
        "hang 1": [("error", HANG.message)],
    }
    assert [junit[0].get(key) for key in ("tests", "failures", "errors", "skipped")] == ["5", "1", "1", "2"]


def test_findings_past_the_limit_are_counted_and_a_hang_is_still_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(tally, "FINDINGS_KEPT", 5)
    ids = tuple(f"allreduce-sum-int8-{count}-inplace" for count in range(20))
    result = report(tmp_path, [start(), *map(finding, ids), Cases(failed=ids), HANG])
    assert [found["kind"] for found in result.json["findings"]] == ["wrong-value"] * 5 + ["hang"]
    assert result.json["findings_left_out"] == 15
    assert result.junit.get("failures") == "20"


def test_memory_does_not_grow_with_the_cases(monkeypatch):
    monkeypatch.setattr(tally, "FINDINGS_KEPT", 10)
    monkeypatch.setattr(tally, "_SAMPLE", 100)
    held = []
    with Reporter(Outputs(), io.StringIO()) as reporter:
        tracemalloc.start()
        for batch in range(60):
            ids = tuple(f"allreduce-sum-int8-{batch * 500 + count}-inplace" for count in range(500))
            for case in ids[:50]:
                reporter.add(finding(case))
            reporter.add(Cases(failed=ids[:50], passed=ids[50:]))
            held.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    assert held[-1] - held[10] < 100_000


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("missing/r", "folder does not exist"),
        (".", "is a folder"),
        ("x" * 300, "too long"),
        ("r.json", "both"),
    ],
)
def test_a_bad_path_is_refused_before_the_run_and_leaves_nothing(tmp_path, name, message):
    with pytest.raises(UsageError, match=message):
        Reporter(Outputs(json=str(tmp_path / "r.json"), html=os.path.join(tmp_path, ".", name)))
    assert not list(tmp_path.iterdir())


def test_an_old_report_survives_a_refusal_but_not_a_start(tmp_path):
    old = tmp_path / "r.json"
    old.write_text("old")
    with Reporter(Outputs(json=str(old)), io.StringIO()):
        pass
    assert old.read_text() == "old"
    with Reporter(Outputs(json=str(old)), io.StringIO()) as reporter:
        reporter.add(start())
        assert not old.exists()
    assert not list(tmp_path.iterdir())


def test_a_report_is_written_through_a_link(tmp_path):
    (tmp_path / "r.json").symlink_to("real.json")
    report(tmp_path, [start(), PASSED])
    assert (tmp_path / "r.json").is_symlink()
    assert json.loads((tmp_path / "real.json").read_text())["verdict"] == "pass"


def test_with_no_report_asked_for_no_file_is_made(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Reporter(Outputs(), io.StringIO()) as reporter:
        reporter.add(PASSED)
        assert not list(tmp_path.iterdir())


def test_a_killed_reporter_leaves_its_journal_and_nothing_else(tmp_path):
    code = """r = Reporter(Outputs(junit=sys.argv[1], journal=sys.argv[2]))
r.add(finding()); r.add(Cases(failed=(CASE,))); os.kill(os.getpid(), 9)"""
    script(code, tmp_path / "r.xml", tmp_path / "j", env=os.environ | {"TMPDIR": str(tmp_path)})
    assert os.listdir(tmp_path) == ["j"]
    assert list(read(tmp_path / "j")) == [finding(), FAILED]


def test_a_report_on_standard_output_has_it_to_itself(tmp_path):
    code = """with Reporter(Outputs(json="/dev/stdout", junit="/dev/null", html="/dev/null")) as r:
        r.add(start()); r.finish()"""
    (tmp_path / "log").write_text("before\n")
    with open(tmp_path / "log", "a") as log:
        job = script(code, stdout=log, stderr=subprocess.PIPE)
    before, _, rest = (tmp_path / "log").read_text().partition("\n")
    assert (before, json.loads(rest)["verdict"]) == ("before", "nothing-checked")
    assert "NOTHING-CHECKED" in job.stderr
    assert stat.S_ISCHR(os.stat("/dev/null").st_mode)


@pytest.mark.parametrize("full", ["html", "journal"])
def test_a_full_disk_under_one_output_loses_no_other(tmp_path, capsys, full):
    result = report(tmp_path, [start(), PASSED], **{full: "/dev/full"})
    assert (result.json["verdict"], result.junit.get("tests")) == ("pass", "1")
    assert capsys.readouterr().err.count("cannot write /dev/full: No space left") == 1
    assert sorted(os.listdir(tmp_path)) == ["r.json", "r.xml"]


def test_junit_is_whole_when_the_journal_stops_growing(tmp_path):
    code = """import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, -1))
with Reporter(Outputs(journal=sys.argv[1], junit="/dev/stdout")) as r:
    for _ in range(50): r.add(Cases(passed=(CASE,)))
    r.finish()"""
    job = script(code, tmp_path / "j", capture_output=True)
    assert job.stdout.count("<testcase") == 50
    assert "File too large" in job.stderr


def test_a_closed_pipe_loses_neither_the_report_nor_the_exit_code(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    code = "r = Reporter(Outputs(json=sys.argv[1])); r.add(start()); r.finish(); sys.exit(5)"
    job = script(code, tmp_path / "r.json", stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (job.returncode, job.stderr) == (5, "")
    assert json.loads((tmp_path / "r.json").read_text())["verdict"] == "nothing-checked"
