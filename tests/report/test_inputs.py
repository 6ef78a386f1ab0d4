import os
from pathlib import Path

import pytest

from mpharness.report.files import targets
from mpharness.report.inputs import inputs_of
from mpharness.spec.errors import UsageError
from mpharness.spec.options import Options
from mpharness.spec.outputs import Outputs
from tests.jobs import mpi, run


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("big.npy", Options(data_file="big.npy")),
        ("list", Options(disable_files=("other", "./list"))),
        ("libnccl.so.2", Options(library="libnccl.so.2")),
        ("lib/libnccl.so.2", Options(library="lib")),
        ("mine.py", Options(backend="mine.py:Backend")),
        ("lib/mine.py", Options(backend="lib.mine:Backend")),
    ],
)
def test_an_input_is_no_output_under_any_name(tmp_path, monkeypatch, name, options, link):
    monkeypatch.chdir(tmp_path)
    os.mkdir("lib")
    Path(name).write_text("mine")
    assert targets(Outputs(json="new"), inputs_of(options))
    if link:
        link(name, "alias")
    with pytest.raises(UsageError, match="--html would overwrite"):
        targets(Outputs(html="alias" if link else name), inputs_of(options))
    assert Path(name).read_text() == "mine"


def test_two_outputs_cannot_meet_through_a_link(tmp_path):
    (tmp_path / "b").symlink_to("a")
    with pytest.raises(UsageError, match="--json and --journal both name"):
        targets(Outputs(json=str(tmp_path / "a"), journal=str(tmp_path / "b")))


@pytest.mark.parametrize("supervised", [True, False])
def test_a_run_is_refused_once_and_its_input_stays(tmp_path, supervised):
    listed = tmp_path / "list"
    listed.write_text("*-int8-*\n")
    words = ["-m", "mpharness", "--disable", str(listed), "--journal", str(listed)]
    job = run([mpi().python, *words, "--np", "2"] if supervised else mpi().command(2, *words))
    assert (job.code, job.output.count("--journal would overwrite")) == (2, 1), job.output
    assert listed.read_text() == "*-int8-*\n"
