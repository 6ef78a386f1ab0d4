"""The examples that need torch, where no MPI library loads."""

from importlib.util import find_spec

import pytest

from tests.api.programs import torchrun, without_mpi
from tests.jobs import missing, mpi, run

pytest.importorskip("torch")


def test_spawned_processes():
    job = run([mpi().python, "examples/spawn_check.py"], without_mpi({"GLOO_SOCKET_IFNAME": "lo"}))
    assert job.code == 0, job.output
    assert "PASS: gather_and_add, 2 ranks" in job.output


def test_ray_actors():
    if not find_spec("ray"):
        missing("Ray")
    job = run([mpi().python, "examples/ray_check.py"], without_mpi(), timeout=240)
    assert job.code == 0, job.output
    assert "PASS: allreduce, 2 ranks" in job.output


def test_preflight_under_torchrun():
    job = run(torchrun(4, "examples/preflight_mesh.py"), without_mpi({"GLOO_SOCKET_IFNAME": "lo"}))
    assert job.code == 0, job.output
    assert "PASS: torch-gloo" in job.output
