import os

import pytest

from mpharness.report.files import Target


@pytest.fixture(params=["nameless", "renamed"])
def target(request, tmp_path, monkeypatch):
    if request.param == "renamed":
        monkeypatch.delattr(os, "O_TMPFILE")
    (tmp_path / "r").write_text("old")
    return Target("--json", str(tmp_path / "r"))


def test_a_report_appears_whole_or_not_at_all(target, tmp_path):
    with target.writing() as file:
        print("new", file=file, flush=True)
        assert not (tmp_path / "r").exists()
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("r", "new\n")]


def test_a_report_that_breaks_off_leaves_nothing(target, tmp_path):
    with pytest.raises(KeyboardInterrupt), target.writing():
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_a_named_pipe_that_nobody_reads_is_an_error_and_no_hang(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="No such device"):
        Target("--json", str(tmp_path / "pipe")).open()
