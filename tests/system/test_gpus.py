"""Finding the GPUs, on machines that a stand-in for the NVIDIA driver plays."""

import os
import shutil
import socket
import tempfile
import venv

import pytest

from mpharness.system.gpus import finds_mps_daemon
from tests.jobs import missing, run
from tests.stand_ins.build import machine, on_stand_ins

EIGHT = ",".join(["90"] * 8)
# CUDA prefers the A100 to the newer L4, which no rule over NVML's answers would say.
MIXED = {"STAND_IN_GPUS": "89,75,80", "STAND_IN_FASTEST": "2"}
A100, L4, T4 = "(A100, GPU-02000000)", "(L4, GPU-00000000)", "(T4, GPU-01000000)"
ORDERS = {
    "fastest first": ({}, [f"0 {A100}", f"1 {L4}"], "1 x A100, 1 x L4"),
    "indices": ({"CUDA_VISIBLE_DEVICES": "2,0"}, [f"0 {T4}", f"1 {A100}"], "1 x A100, 1 x T4"),
    "a UUID": ({"CUDA_VISIBLE_DEVICES": "GPU-01"}, [f"0 {T4}", f"0 {T4}"], "1 x T4"),
    "by bus": ({"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, [f"0 {L4}", f"1 {T4}"], "1 x L4, 1 x T4"),
}


@pytest.fixture(scope="module")
def chosen():
    experiments = {name: ("devices", MIXED | env, {}) for name, (env, *_) in ORDERS.items()}
    experiments["AMD"] = "devices", {"STAND_IN_GPUS": "", "CUDA_VISIBLE_DEVICES": "-1"}, {"amd": True}
    return on_stand_ins(experiments)


@pytest.mark.parametrize("name", ORDERS)
def test_mixed_gpus_are_named_in_cudas_order_and_cuda_does_not_start_before_mps(chosen, name):
    _, labels, hardware = ORDERS[name]
    assert chosen[name] == [[label, hardware, labels[0] == labels[1], [0]] for label in labels]


def test_an_amd_machine_without_cupy_is_told_of_its_rocm_build(chosen):
    for message in chosen["AMD"]:
        assert "CuPy's build for ROCm" in message
        assert "NVIDIA" not in message


def test_rocm_path_says_where_rccl_is(tmp_path, monkeypatch):
    from mpharness.backends.nccl.binding import find_library
    from mpharness.backends.nccl.vendors import RCCL
    from mpharness.system import gpus

    monkeypatch.setattr(gpus, "_AMD_DEVICE", str(tmp_path))
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    assert not gpus.has_rocm()
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/librccl.so.1").touch()
    assert gpus.has_rocm()
    assert find_library(RCCL) == str(tmp_path / "lib/librccl.so.1")


@pytest.fixture(scope="module")
def make(tmp_path_factory):
    """Return a function that shows what `make` would do, with a Python that has no packages."""
    if not shutil.which("make"):
        missing("make")
    folder = tmp_path_factory.mktemp("make")
    venv.create(folder / "bare", symlinks=True)
    words = ["make", "--dry-run", f"PYTHON={folder}/bare/bin/python", f"VENV={folder}/venv"]
    return lambda goal, env: run([*words, *goal.split()], {"PATH": os.environ["PATH"], **env})


@pytest.mark.parametrize(
    ("gpus", "cuda", "visible", "extras", "processes"),
    [
        (EIGHT, 13030, None, "mpich,cuda13", 8),
        (EIGHT, 12040, "3,5", "mpich,cuda12", 2),
        ("70,70,70,70", 13000, None, "mpich,cuda12", 4),
        ("75", 13000, None, "mpich,cuda13", 2),
        (EIGHT, 11080, "", "mpich", 2),
    ],
)
def test_make_run_installs_and_starts_what_suits_the_machine(make, gpus, cuda, visible, extras, processes):
    job = make("run", machine(gpus, cuda) | ({} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}))
    assert job.code == 0, job.output
    assert f"'.[{extras}]'" in job.output
    assert f"mpharness --np {processes} " in job.output


def test_the_visible_gpus_may_be_given_as_an_argument_of_make(make):
    assert "--np 3 " in make("run CUDA_VISIBLE_DEVICES=1,2,3", machine(EIGHT)).output


def test_make_run_refuses_a_driver_for_cuda_11(make):
    job = make("run", machine(EIGHT, 11080))
    assert job.code == 2
    assert "runs only CUDA 11.8. Install a driver for CUDA 12 or later" in job.output
    assert "pip install" not in job.output
    assert make("clean", machine(EIGHT, 11080)).code == 0


def test_the_socket_of_a_dead_mps_daemon_is_no_daemon(monkeypatch):
    with tempfile.TemporaryDirectory() as folder:  # pytest's own is too long a path for a socket.
        monkeypatch.setenv("CUDA_MPS_PIPE_DIRECTORY", folder)
        assert not finds_mps_daemon()
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as daemon:
            daemon.bind(f"{folder}/control")
            daemon.listen()
            assert finds_mps_daemon()
        assert not finds_mps_daemon()
