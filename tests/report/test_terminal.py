import io
import time

import pytest

from mpharness.report.journal import read
from mpharness.report.reporter import Reporter
from mpharness.spec.dtypes import DTYPES
from mpharness.spec.outputs import Outputs
from mpharness.spec.records import Cases, Expected, Speed, Table, Timing
from tests.report.runs import CASE, COMMAND, FIXTURE, OTHER, cases, finding, report, run_of, start


class Screen(io.StringIO):
    def isatty(self):
        return True


def shown(run, stream, verbosity=1):
    with Reporter(Outputs(verbosity=verbosity), stream) as reporter:
        for record in run:
            reporter.add(record)
        reporter.finish()
    return stream.getvalue()


def test_the_first_failure_is_shown_as_it_comes_with_all_that_a_bug_report_needs():
    stream = io.StringIO()
    with Reporter(Outputs(), stream) as reporter:
        for record in (start(), finding(), finding(OTHER)):
            reporter.add(record)
    facts = (
        "rank 3 on node1, GPU 1",
        "[4096] expected 0.25, got -7.5; 1 of 4097",
        f"{COMMAND} --case {CASE}",
    )
    assert [fact for fact in facts if fact not in stream.getvalue()] == []
    assert OTHER not in stream.getvalue()


def test_thousands_of_failures_in_every_dtype_fit_one_screen_and_the_library_is_first_and_last():
    lines = shown(run_of(cases(DTYPES, [1, 2]), lambda case: case.op), io.StringIO()).splitlines()
    assert len(lines) < 45
    assert max(map(len, lines)) <= 100
    assert "nccl 2.28.9" in lines[0]
    assert "nccl 2.28.9" in lines[-1]


def test_the_grid_marks_the_cell_that_failed():
    run = run_of(cases(counts=[1]), lambda case: (case.collective, case.dtype) == ("gather", "float16"))
    rows = {line.split()[0]: line.split()[1:] for line in shown(run, io.StringIO()).splitlines() if line}
    assert rows["8"] == ["16", "32", "cases"]
    assert (rows["gather"], rows["reduce"]) == ([".", "F", ".", "12"], [".", ".", ".", "36"])


def test_many_causes_are_not_all_dumped():
    run = [start(), *(finding(cause=f"cause {number}", detail="line\n" * 999) for number in range(2000))]
    assert len(shown(run, io.StringIO()).splitlines()) < 1000


@pytest.mark.parametrize(
    ("env", "bar", "colour"),
    [({}, True, True), ({"NO_COLOR": "1"}, True, False), ({"OMPI_COMM_WORLD_SIZE": "2"}, False, False)],
)
def test_a_bar_and_colours_are_for_a_real_terminal(monkeypatch, env, bar, colour):
    monkeypatch.setattr("os.environ", env)
    text = shown([start(planned=2), Cases(passed=(CASE,))], Screen())
    assert ("[############............] 1 of 2 cases" in text, "\r" in text) == (bar, bar)
    assert ("\x1b[0m" in text) == colour


def test_a_log_gets_sparse_plain_lines(monkeypatch):
    clock = iter(range(10_000))
    monkeypatch.setattr(time, "monotonic", lambda: next(clock))
    text = shown([start(planned=600), *[Cases(passed=(CASE,))] * 600], io.StringIO())
    assert 10 <= text.count("of 600 cases") <= 20
    assert "\x1b" not in text


def test_text_that_the_terminal_cannot_encode_is_escaped():
    stream = io.TextIOWrapper(io.BytesIO(), "ascii")
    with Reporter(Outputs(), stream) as reporter:
        reporter.add(finding(host="n\xf6de\x1b[2J"))
    assert rb"n\xf6de\x1b[2J" in stream.buffer.getvalue()


def test_bench_prints_the_columns_of_nccl_tests_and_comments_out_the_rest():
    speeds = (
        Speed(microseconds=123456.7, algbw=10.0, busbw=15.0, wrong=0),
        Speed(microseconds=8.0, algbw=2.0, busbw=3.0, wrong=5),
    )
    row = {"size": 1024, "count": 512, "dtype": "float16", "op": None, "root": None}
    timing = Timing(collective="allgather", **row, outofplace=speeds[0], inplace=speeds[1])
    lines = shown([start(job="bench"), timing, finding(detail="a\nb")], io.StringIO()).splitlines()
    assert [line for line in lines if not line.startswith("#")] == [
        "        1024           512      half    none      -1   123457   10.00   15.00       0"
        "     8.00    2.00    3.00       5"
    ]
    assert "# Out of bounds values : 1 FAILED" in lines
    assert "# Avg bus bandwidth    : 9" in lines


def test_the_summary_shows_every_kind_of_record(tmp_path):
    text = " ".join(report(tmp_path, read(FIXTURE)).text.split())
    expected = (
        "2 ranks share each GPU",
        "Skipped 1 the backend has no int16",
        "Disabled 1 slow on this fabric",
        "integer overflow saturates (uint8, int8)",
        "NVLS no 0 0 needs NVSwitch",
        "host heap leaks on rank 1: +16 KiB a cycle",
        "would have seen 4 KiB a cycle (host heap)",
        "4.25!",
        "rank 0 on node1, GPU 1; also ranks 1, 2, 3",
    )
    assert [phrase for phrase in expected if phrase not in text] == []


def test_cases_that_were_set_aside_are_shown_however_many_other_reasons_there_are():
    skipped = {f"reason {number}": (CASE, OTHER) for number in range(9)} | {"set aside: it hangs": (CASE,)}
    text = shown([start(), Cases(skipped=skipped)], io.StringIO())
    assert "1  set aside: it hangs\n        6  for 3 other reasons" in text


def test_a_pass_fits_in_15_lines_however_long_it_takes_and_whatever_it_skips(monkeypatch):
    clock = iter(range(0, 10**7, 500))
    monkeypatch.setattr(time, "monotonic", lambda: next(clock))
    skipped = {f"reason {number}": (OTHER,) for number in range(9)} | {"set aside: it hangs": (OTHER,)}
    run = [
        start(planned=600, hardware="H100", remarks=tuple(f"remark {number}" for number in range(9))),
        Expected(patterns=(("allreduce-*", "ours"), ("gather-*", "ours"), ("scatter-*", "ours"))),
        finding(note=True),
        finding("gather-int8-1-inplace"),
        Cases(failed=("gather-int8-1-inplace",), skipped=skipped),
        *[Cases(passed=(CASE,))] * 600,
    ]
    lines = shown(run, io.StringIO(), verbosity=0).splitlines()
    assert len(lines) <= 15
    assert "remark 8" in lines[6]
    assert "Not tested here: set aside: it hangs (1); reason 0 (1)" in "\n".join(lines)
    assert lines[-1].startswith("PASS: nccl 2.28.9")
    assert [line[:5] for line in shown(run, io.StringIO(), verbosity=-1).splitlines()] == ["PASS:"]


def test_quiet_keeps_the_failures():
    lines = shown([start(), finding(), Cases(failed=(CASE,))], io.StringIO(), verbosity=-1).splitlines()
    assert [line.split()[-1] for line in lines if line.startswith("  replay")] == [CASE]
    assert lines[-1].startswith("FAIL")


def test_what_the_backend_lacks_is_said_once():
    skipped = {f"the backend has no avg of {dtype}": (OTHER,) for dtype in ("int8", "uint8", "int32")}
    run = [start(), Cases(passed=(CASE,), skipped=skipped | {"overlap needs 3 ranks": (OTHER,)})]
    line = "Not tested here: the backend has no avg of int8, uint8, int32 (3); overlap needs 3 ranks (1)"
    assert line in shown(run, io.StringIO(), verbosity=0).splitlines()


def test_a_soak_lists_five_failed_cases_unless_more_are_asked_for():
    rows = (*((f"case-{number}", 1) for number in range(9)), ("x" * 400, 1))
    table = Table(name="soak_failures", title="Failures", columns=("case", "failures"), rows=rows)
    brief, full = (shown([start(), table], io.StringIO(), verbosity) for verbosity in (0, 1))
    assert (brief.count("case-"), "and 5 more rows" in brief) == (5, True)
    assert [len(line) < 100 for line in full.splitlines() if "case-" in line] == [True] * 9
