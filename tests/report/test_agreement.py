"""The exit code, the terminal, JSON, JUnit, HTML and `mpharness report` give one verdict in every ending."""

import io
import json
import re
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from mpharness.report.reporter import render
from mpharness.spec.findings import Finding
from mpharness.spec.outputs import Outputs
from mpharness.spec.records import Cases, Refusal, Start
from tests.jobs import ROOT, mpi, run
from tests.pytest_plugin.runs import run_pytest
from tests.report.runs import CASE, OTHER, finding, report, start

BACKEND = f"{ROOT}/tests/report/faulty.py:Faulty"
CODES = {"pass": 0, "fail": 1, "refused": 2, "hang": 3, "crash": 3, "nothing-checked": 5, "interrupted": 143}
VIEWS = ("json", "junit", "html")


def is_green(junit):
    """By its tests and by its totals, which must agree."""
    root = ElementTree.parse(junit).getroot()
    red = len(root.findall(".//failure")) + len(root.findall(".//error"))
    assert red == sum(int(root[0].get(key)) for key in ("failures", "errors"))
    return not red


def verdict_in(folder, prefix, output):
    """The verdict on which the terminal and the three reports agree."""
    verdict = json.loads((folder / f"{prefix}.json").read_text())["verdict"]
    assert re.findall(rf"^({'|'.join(CODES).upper()}): ", output, re.MULTILINE) == [verdict.upper()], output
    assert f'<b id="verdict">{verdict.upper()}</b>' in (folder / f"{prefix}.html").read_text()
    assert is_green(folder / f"{prefix}.junit") == (verdict == "pass"), output
    return verdict


def agreed_verdict(folder, output):
    """The same, and the journal must give it again."""
    verdict, stream = verdict_in(folder, "r", output), io.StringIO()
    again = Outputs(**{name: str(folder / f"again.{name}") for name in VIEWS})
    code = render(str(folder / "r.journal"), again, stream).exit_code
    assert verdict_in(folder, "again", stream.getvalue()) == verdict
    assert (folder / "again.json").read_text() == (folder / "r.json").read_text()
    return verdict, code


some_ids = st.lists(st.sampled_from([CASE, OTHER]), max_size=2).map(tuple)
some_records = st.one_of(
    st.builds(start, strict=st.booleans(), planned=st.integers(0, 3)),
    st.builds(Cases, passed=some_ids, passed_again=st.integers(0, 1)),
    some_ids.map(lambda ids: Cases(passed=ids, empty=len(ids))),
    some_ids.map(lambda ids: Cases(skipped={"why": ids})),
    st.sampled_from([Cases(failed=(CASE,)), Cases(failed_again=1), Refusal(message="no")]),
    st.builds(finding, st.sampled_from([None, CASE]), note=st.just(True)),
    st.builds(
        finding, st.sampled_from([None, CASE]), kind=st.sampled_from(["leak", "error", "hang", "crash"])
    ),
)


def naive_verdict(records):
    def some(kind, test):
        return any(test(record) for record in records if isinstance(record, kind))

    for fatal in ("crash", "hang"):
        if fatal in [record.kind for record in records if isinstance(record, Finding)]:
            return fatal
    strict = some(Start, lambda record: record.strict)
    if some(Finding, lambda found: strict or not found.note) or some(
        Cases, lambda c: c.failed or c.failed_again
    ):
        return "fail"
    if some(Refusal, bool):
        return "refused"
    return "pass" if some(Cases, lambda c: c.passed_again or len(c.passed) > c.empty) else "nothing-checked"


@given(st.lists(some_records, max_size=5), st.integers(0, 7))
@settings(max_examples=15)
@example([start(), Cases(passed=(CASE,)), Cases(failed_again=1)], 0)
@example([start(), Cases(passed=(CASE,), empty=1)], 0)
@example([start(), Cases(passed=(CASE,)), Refusal(message="no")], 0)
def test_any_records_give_one_verdict(records, die):
    with tempfile.TemporaryDirectory() as name:
        folder, interrupted = Path(name), die == 7
        result = report(
            folder, records, interrupted=interrupted, html=f"{name}/r.html", journal=f"{name}/r.journal"
        )
        (folder / "r.xml").rename(folder / "r.junit")
        due = "interrupted" if interrupted else naive_verdict(records)
        assert agreed_verdict(folder, result.text) == (due, 130 if interrupted else CODES[due])


def check_command(faults, options, under="default"):
    """Run the faults, one after the other. Returns the verdict and the JSON report, if anything ran."""
    launcher = mpi(under)
    words = ["-m", "mpharness", "--backend", BACKEND, "--count", "1,7", "--placement", "outofplace"]
    if "--count 0" in options:
        words[words.index("1,7")] = "0"
    words += " ".join(option for option in options if option not in ("mpirun", "--count 0")).split()
    if "hangs" in faults:
        words += ["--timeout", "2"]
    with tempfile.TemporaryDirectory() as name:
        words += [f"--{view}={name}/r.{view}" for view in (*VIEWS, "journal")]
        if "mpirun" in options and len(faults) == 1:
            job = run(launcher.command(2, *words), launcher.environment({"FAULT": faults[0]}))
        else:
            words += ["--np", "2", "--env", f"FAULT={','.join(faults)}"]
            job = run([launcher.python, *words], launcher.environment())
        if set(faults) == {"refuses"}:
            assert (job.code, list(Path(name).iterdir())) == (2, []), job.output
            return "refused", None
        verdict, code = agreed_verdict(Path(name), job.output)
        assert job.code == code == CODES[verdict], job.output
        return verdict, json.loads(Path(name, "r.json").read_text())


@pytest.mark.parametrize(
    ("faults", "options", "due"),
    [
        (["wrong", "refuses"], [], "fail"),
        (["refuses", "wrong"], [], "fail"),
        (["none", "refuses"], [], "refused"),
        (["late"], ["--soak 0.5s"], "fail"),
        (["wrong"], ["--count 0"], "nothing-checked"),
        (["interrupted"], [], "interrupted"),
    ],
)
def test_an_ending_has_its_verdict_everywhere(faults, options, due):
    verdict, parsed = check_command(faults, options)
    assert verdict == due
    assert bool(parsed["refusals"]) == ("refuses" in faults)
    assert any(found["replay"] for found in parsed["findings"]) == (due == "fail")


FAULTS = ["none", "wrong", "late", "note", "leaks", "teardown", "declines", "quotes", "refuses", "killed"]
OPTIONS = [
    "--soak 0.2s",
    "-x",
    "--shard 1/2",
    "--shard 3/3",
    "--strict",
    "--leak-check",
    "--count 0",
    "mpirun",
]


def check_a_draw(faults, options, under="default"):
    if "pytest" in options:
        check_pytest(faults[0], "-x" in options)
        return
    verdict, _ = check_command(faults, options, under)
    if set(faults) <= {"none", "declines"}:
        assert verdict in ("pass", "nothing-checked")
    if not {"none", "late", "note", "leaks", "killed", "hangs", "interrupted"} & set(faults):
        assert verdict != "pass"


def check_pytest(fault, stop_at_failure):
    source = """
        def test_it(mpharness_session):
            mpharness_session.run("allreduce-sum-int32-7-outofplace").assert_passed()
    """
    with tempfile.TemporaryDirectory() as name:
        words = ["--mpharness-backend", BACKEND, *(["-x"] if stop_at_failure else [])]
        ran = run_pytest(Path(name), source, *words, processes=2, env={"FAULT": fault})
        due = fault in ("none", "late", "note", "leaks")
        assert (ran.code == 0, is_green(Path(name, "junit.xml"))) == (due, due), ran.output


def draws(faults):
    return given(
        st.lists(st.sampled_from(faults), min_size=1, max_size=2, unique=True),
        st.lists(st.sampled_from([*OPTIONS, "pytest"]), max_size=3, unique=True),
    )


@draws(FAULTS)
@settings(max_examples=7, phases=[Phase.explicit, Phase.generate])
@example(["teardown"], ["pytest"])
@example(["leaks", "note"], ["--leak-check", "--strict", "-x"])
def test_any_fault_under_any_options_has_one_verdict(faults, options):
    check_a_draw(faults, options)


@pytest.mark.slow
@pytest.mark.parametrize("under", ["default", "openmpi"])
def test_many_more_faults_and_options_have_one_verdict(under):
    @draws([*FAULTS, "hangs", "interrupted"])
    @settings(max_examples=60, phases=[Phase.generate])
    def check(faults, options):
        check_a_draw(faults, options, under)

    check()
