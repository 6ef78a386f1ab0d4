"""The package as users get it, run from outside the checkout."""

import json
import os
import subprocess
import sys
import tarfile
import zipfile

import pytest

from tests.jobs import ROOT, mpi

pytestmark = pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")


def python(*words, **options):
    return subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True, **options)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The wheel is built from the sdist."""
    folder = tmp_path_factory.mktemp("dist")
    python("-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    return next(folder.glob("*.tar.gz")), next(folder.glob("*.whl"))


def test_the_sdist_and_the_wheel_hold_every_file_of_the_package(built):
    tracked = subprocess.check_output(["git", "ls-files", "mpharness"], cwd=ROOT, text=True).split()
    with tarfile.open(built[0]) as sdist, zipfile.ZipFile(built[1]) as wheel:
        assert set(tracked) <= {name.partition("/")[2] for name in sdist.getnames()}
        assert set(tracked) <= set(wheel.namelist())
    assert "mpharness/memory/kernels.cu" in tracked


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_runs_once_installed(built, source, tmp_path):
    site, what = tmp_path / "site", built[1] if source == "wheel" else f"git+file://{ROOT}"
    python("-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index", "--target", site, what)
    words = ["--np", "2", "--backend", "mpi", "--suite", "groups", "--json", "out.json", "--html", "out.html"]
    python(site / "bin" / "mpharness", *words, cwd=tmp_path, env=mpi().environment({"PYTHONPATH": str(site)}))
    assert json.loads((tmp_path / "out.json").read_text())["verdict"] == "pass"
    assert sorted(os.listdir(tmp_path)) == ["out.html", "out.json", "site"]
