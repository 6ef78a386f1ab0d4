import json
import shutil

import pytest

from mpharness.cli.main import main
from mpharness.report.journal import HEADER, encode
from mpharness.spec.records import Cases
from tests.report.runs import CASE, FIXTURE, finding, start


def test_a_journal_of_format_1_gives_the_report_that_it_always_gave(tmp_path, capsys):
    reports = [f"--{name}={tmp_path / name}" for name in ("json", "junit", "html")]
    assert main(["report", str(FIXTURE), *reports]) == 1
    assert capsys.readouterr().out.endswith("1 skipped, 1 disabled, 2 not run, 1 note in 2.4 s\n")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["html", "json", "junit"]

    def kept(old, new):
        if isinstance(old, dict):
            return {key: kept(old[key], new[key]) for key in old}
        return [kept(*pair) for pair in zip(old, new, strict=True)] if isinstance(old, list) else new

    old = json.loads(FIXTURE.with_suffix(".json").read_text())
    assert kept(old, json.loads((tmp_path / "json").read_text())) == old


@pytest.mark.parametrize(
    ("last", "code", "verdict"),
    [(finding(), 130, "INTERRUPTED"), (finding(kind="hang"), 3, "HANG"), (finding(kind="crash"), 3, "CRASH")],
)
def test_a_journal_cut_off_in_mid_line_is_rendered(tmp_path, capsys, last, code, verdict):
    lines = [HEADER, *map(encode, (start(), Cases(passed=(CASE,)), last)), '{"record": "cas']
    (tmp_path / "j").write_text("\n".join(lines))
    assert main(["report", str(tmp_path / "j")]) == code
    assert f"{verdict}: nccl 2.28.9, 4 ranks: 1 passed" in capsys.readouterr().out


def test_a_refusal_destroys_neither_the_journal_nor_an_old_report(tmp_path, capsys):
    journal, old = str(shutil.copy(FIXTURE, tmp_path)), tmp_path / "old.json"
    old.write_text("old")
    assert main(["report", journal, "--html", journal]) == 2
    assert main(["report", str(tmp_path / "missing"), "--json", str(old)]) == 2
    assert main(["report", journal, "--json", "/dev/full"]) == 2
    assert len(capsys.readouterr().err.splitlines()) == 3
    assert (old.read_text(), (tmp_path / FIXTURE.name).read_text()) == ("old", FIXTURE.read_text())
