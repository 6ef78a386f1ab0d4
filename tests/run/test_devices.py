"""Starting on GPUs that a stand-in for the driver plays."""

from importlib.util import find_spec

import pytest

from mpharness.run.devices import GpuAssignment, starting_on
from mpharness.spec.errors import LibraryError
from tests.jobs import harness, missing
from tests.stand_ins.build import machine, nccl


def test_a_gpu_that_another_process_holds_is_no_crash_of_the_library():
    if not find_spec("cupy"):
        missing("CuPy")
    env = machine("90,90") | {"STAND_IN_CONTEXT": "46", "STAND_IN_VERSION": "23007"}
    job = harness("--np", 2, "--library", nccl(), "--count", 1, processes=None, env=env)
    assert job.code == 2, job.output
    assert "(error 46): the device is busy or unavailable" in job.output


def test_another_error_at_the_start_stays_the_librarys(monkeypatch):
    monkeypatch.setattr("mpharness.system.libcuda.create_contexts", lambda devices: None)
    with pytest.raises(LibraryError), starting_on(GpuAssignment((0,), ("0",)), "host"):
        raise LibraryError("planted")
