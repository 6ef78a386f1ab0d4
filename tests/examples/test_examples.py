"""Every example runs, and so does every snippet of the pages for developers."""

import re
import shlex
from importlib.util import find_spec

import pytest

from tests.jobs import ROOT, harness, mpi, run
from tests.pytest_plugin.runs import PLUGINS, run_pytest


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)


def test_no_example_is_left_out():
    tested = {
        "allreduce_backend",
        "buggy_backend",
        "check_own_allreduce",
        "ring_backend",
        "test_group_allreduce",
    }
    tested.add("one_shot_allreduce")  # It needs a GPU, and tests/run/races has its tests.
    tested |= {"preflight_mesh", "spawn_check", "ray_check"}  # test_without_mpi.py runs these.
    tested |= {"flashinfer_fused_allreduce", "vllm_allreduce"}  # test_real_kernels.py runs these.
    assert {path.stem for path in (ROOT / "examples").glob("*.py")} == tested


def test_the_group_allreduce_test():
    words = "--with-mpi", "-x", "--mpharness-backend=mpi", "-p", "no:cacheprovider"
    job = run(mpi().command(2, "-m", "pytest", *PLUGINS, *words, "examples/test_group_allreduce.py"))
    assert job.code == 0, job.output
    assert int(re.search(r"(\d+) passed", job.output)[1]) > 20


def test_the_hand_written_allreduce():
    job = run(mpi().command(3, "examples/check_own_allreduce.py"))
    assert (job.code, job.output[:21]) == (0, "PASS: ring_allreduce,"), job.output


def test_a_backend_with_only_allreduce_gets_what_needs_no_more():
    job = harness("--backend", "examples.allreduce_backend:GatherAndAdd", "--suite", "collectives,groups")
    assert job.code == 0, job.output
    assert job.report["counts"]["passed"] > 100
    assert re.search(r"Skipped\n +\d+  .*the backend has no", job.output)


def test_the_ring_backend():
    job = harness("--backend", "examples.ring_backend:RingBackend", "-g", 2, "--count", "0,1001", "-o", "sum")
    assert job.code == 0, job.output


@pytest.mark.parametrize("number", range(len(snippets("api.md"))))
def test_the_apis_page(tmp_path, number):
    source = snippets("api.md")[number]
    if "import torch" in source and not find_spec("torch"):
        pytest.skip("needs torch")
    (tmp_path / "snippet.py").write_text(source)
    job = run(mpi().command(2, tmp_path / "snippet.py"))
    assert job.code == 0, job.output


def test_pytests_page(tmp_path):
    runnable = (each for each in snippets("pytest.md") if "import torch" not in each or find_spec("torch"))
    source = "\n".join(runnable)
    result = run_pytest(tmp_path, source, "--mpharness-backend=mpi", processes=2, head="")
    assert result.code == 0, result.output
    passed = {name.partition("[")[0] for name, outcome in result.outcomes.items() if outcome == "passed"}
    assert passed == set(re.findall(r"^(?:def )?(test_\w+)", source, re.MULTILINE))


def test_the_backends_page(tmp_path):
    """Its command is run as an installed script is, without the current folder on Python's path."""
    (tmp_path / "mine.py").write_text("\n".join(snippets("backends.md")))
    [command] = re.findall(r"^mpharness (.*)", (ROOT / "docs/backends.md").read_text(), re.MULTILINE)
    job = run(
        ["env", "-C", tmp_path, mpi().python, "-P", "-m", "mpharness", *shlex.split(command), "--count=1001"]
    )
    assert job.code == 0, job.output
