"""Every example runs. tests/docs runs the snippets of the manual."""

import re

from tests.jobs import ROOT, harness, mpi, run
from tests.pytest_plugin.runs import PLUGINS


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
