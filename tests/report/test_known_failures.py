"""`--expect` and `compare`: failures that are no news do not fail a run, and all others do."""

import json
from xml.etree import ElementTree

import pytest

from mpharness.cli.main import main
from mpharness.report.journal import HEADER, encode
from mpharness.spec.records import Cases, End, Expected
from mpharness.spec.verdict import verdict_from
from tests.jobs import harness
from tests.report.runs import CASE, FIXTURE, OTHER, finding, start

END = End(verdict="pass", seconds=1)
ALLREDUCE = Expected(patterns=(("allreduce-*", "ours"),))
PROGRAM = "broadcast-int8-3-inplace-races:call:allreduce+avg+float32+n9+graph:gather"
AVERAGE, GATHER = "allreduce-avg-float32-9-inplace", "gather-int8-3-inplace"
THIRD = "scatter-int8-3-inplace"


def failing(case, **fields):
    return [finding(case, **fields), Cases(failed=(case,))]


@pytest.mark.parametrize(
    ("records", "planned", "verdict"),
    [
        (failing(CASE), 1, "pass"),
        ([*failing(CASE), *failing(OTHER)], 2, "fail"),
        (failing(CASE, kind="crash"), 1, "pass"),
        (failing(CASE, kind="crash"), 2, "crash"),
        ([*failing(CASE), *failing(OTHER, kind="hang")], 2, "hang"),
        ([*failing(CASE, kind="hang"), Cases(skipped={"set aside: no progress": (OTHER,)})], 2, "hang"),
        ([*failing(CASE, kind="crash"), Cases(skipped={"set aside after crashes": (OTHER,)})], 2, "crash"),
        ([*failing(CASE, kind="crash"), Cases(skipped={"set aside after crashes": (PROGRAM,)})], 2, "pass"),
        ([*failing(CASE), finding(None, kind="leak")], 1, "fail"),
        ([*failing(CASE), Cases(failed_again=9)], 1, "pass"),
        (failing(PROGRAM, call=AVERAGE), 1, "pass"),
        (failing(PROGRAM, call=GATHER), 1, "fail"),
        ([finding(PROGRAM, call=AVERAGE), *failing(PROGRAM, call=GATHER, kind="overrun")], 1, "fail"),
        ([*failing(CASE), END, start(planned=1), *failing(CASE)], 1, "fail"),
        ([Cases(skipped={"no avg": (CASE,)})], 1, "nothing-checked"),
    ],
)
def test_the_verdict_under_a_list(records, planned, verdict):
    assert verdict_from([start(planned=planned), ALLREDUCE, *records, END]) == verdict


def journal(path, *records, end=(END,), **header):
    path.write_text("\n".join([HEADER, *map(encode, (start(**header), *records, *end))]) + "\n")
    return str(path)


def reports(folder, *words):
    code = main([*words, *(f"--{view}={folder / view}" for view in ("json", "junit", "html"))])
    tests = {test.get("name"): test for test in ElementTree.parse(folder / "junit").iter("testcase")}
    return code, json.loads((folder / "json").read_text()), tests, (folder / "html").read_text()


def test_every_view_names_what_failed_as_expected_what_passes_and_what_matches_nothing(tmp_path, capsys):
    run = journal(tmp_path / "j", *failing(CASE), *failing(PROGRAM, call=AVERAGE), Cases(passed=(THIRD,)))
    known = tmp_path / "known"
    known.write_bytes(b"\xef\xbb\xbf*-4097-* # bug 7\r\n\r\n ALLREDUCE-*graph*\r\nscatter-*\r\nalltoall-*")
    code, report, tests, page = reports(tmp_path, "report", run, "--expect", str(known))
    assert (code, report["counts"]["expected"], report["counts"]["failed"], report["causes"]) == (0, 2, 0, [])
    assert (report["now_pass"], report["unneeded_patterns"]) == ([THIRD], ["scatter-*"])
    assert report["unmatched_patterns"] == ["alltoall-*"]
    assert tests[CASE].find("skipped").get("message") == "expected failure: bug 7"
    assert "now passes" in tests[THIRD].findtext("system-out")
    for text in (capsys.readouterr().out, page):
        assert f"now passes: {THIRD}" in text
        assert "matches no case: alltoall-*" in text
    assert main(["report", run, "--expect", str(known), "--json", str(known)]) == 2
    assert main(["compare", str(FIXTURE), run, "--html", run]) == 2


def test_compare_says_what_fails_anew_what_is_fixed_and_what_no_longer_ran(tmp_path, capsys):
    old = journal(tmp_path / "old", *failing(CASE), *failing(THIRD), Cases(passed=(OTHER, GATHER)))
    new = journal(tmp_path / "new", *failing(CASE), *failing(OTHER), Cases(passed=(THIRD,)))
    code, report, tests, page = reports(tmp_path, "compare", old, new)
    assert (code, report["failed_anew"], report["fixed"]) == (1, [OTHER], [THIRD])
    assert [each["case"] for each in report["no_longer_ran"]] == [GATHER]
    tags = {name: test[0].tag for name, test in tests.items()}
    assert tags == {CASE: "skipped", OTHER: "failure", THIRD: "system-out", GATHER: "skipped"}
    for text in (capsys.readouterr().out, page):
        assert "1 failed anew, 1 failed before too, 1 fixed, 1 no longer ran" in text


@pytest.mark.parametrize(
    ("new", "code"),
    [
        (failing(CASE), 0),
        (failing(CASE, kind="hang"), 1),
        (failing(PROGRAM, call=AVERAGE), 0),
        (failing(PROGRAM, call=GATHER), 1),
        (failing(f"{OTHER}-pool.1.2.3-group5"), 0),
        ([Cases(passed=(CASE,)), finding(None, kind="crash")], 1),
        ([Cases(skipped={"no avg": (CASE,)})], 5),
    ],
)
def test_compare_knows_a_failure_under_another_seed_or_pool(tmp_path, new, code):
    old = journal(tmp_path / "old", *failing(CASE), *failing(f"{OTHER}-group5"))
    assert main(["compare", old, journal(tmp_path / "new", *new)]) == code


@pytest.mark.parametrize(("passed", "code"), [((), 5), ((OTHER,), 0)])
def test_a_comparison_needs_a_passed_case_if_the_same_crash_ends_both_runs(tmp_path, passed, code):
    run = journal(tmp_path / "journal", Cases(passed=passed), *failing(CASE, kind="crash"), planned=9)
    assert main(["compare", run, run]) == code


def test_lost_cases_are_a_fault_under_a_list_and_not_in_a_comparison(tmp_path, capsys):
    def output(*words):
        main(list(words))
        return " ".join(capsys.readouterr().out.split())

    crash, passed = failing(CASE, kind="crash"), Cases(passed=(OTHER,))
    listed = journal(tmp_path / "listed", ALLREDUCE, passed, *crash, planned=9)
    some = journal(tmp_path / "some", passed, *crash, planned=9)
    none = journal(tmp_path / "none", *crash, planned=9)
    assert "An expected failure ended the processes" in output("report", listed)
    assert "ended the processes" not in output("compare", some, some)
    assert "ended the processes before any case had passed" in output("compare", none, none)


def test_a_run_that_was_cut_off_does_not_pass_a_comparison(tmp_path):
    assert main(["compare", str(FIXTURE), str(FIXTURE)]) == 0
    assert main(["compare", str(FIXTURE), journal(tmp_path / "cut", Cases(passed=(CASE,)), end=())]) == 130


def test_compare_says_so_if_the_old_run_was_cut_off(tmp_path, capsys):
    old, new = tmp_path / "old", journal(tmp_path / "new", *failing(CASE))
    journal(old, Cases(passed=(OTHER,)), end=())
    old.write_text("\n" + old.read_text(), newline="\r\n")
    assert main(["compare", str(old), new]) == 1
    assert "The old run was interrupted" in capsys.readouterr().out


def test_a_real_job_neither_stops_at_an_expected_failure_nor_shrinks_it(tmp_path):
    known, kept = tmp_path / "known", tmp_path / "journal"
    known.write_text("allreduce-*")
    words = "--backend tests.shims.broken:DoesNothing --collective allreduce,allgather -d int32"
    words += " -o sum --count 9,99"
    job = harness(*words.split(), "-x", "--expect", known, "--journal", kept, verbose=False)
    assert (job.code, job.report["counts"]["expected"], job.report["counts"]["not_run"]) == (0, 4, 0), (
        job.output
    )
    assert len(job.output.splitlines()) <= 15
    assert '"shrunk"' not in kept.read_text()
    assert main(["report", str(kept)]) == 0
