"""`mpharness doctor` on machines that are broken in one way each. A folder of modules plays the fault."""

import json
import os
import resource
import subprocess
import sys
import venv

import psutil
import pytest

from tests.jobs import Job, mpi, run, without_mpi
from tests.watchdog.sandbox import namespaces


def doctor(folder, *args, env=None, python=sys.executable, limits=None, **modules):
    for name, source in modules.items():
        (folder / f"{name}.py").write_text(source)
    inherited = mpi().environment()["PYTHONPATH"]
    done = subprocess.run(
        [python, "-m", "mpharness", "doctor", *map(str, args), "--json"],
        env=mpi().environment({"PYTHONPATH": f"{folder}:{inherited}", **(env or {})}),
        capture_output=True,
        text=True,
        timeout=200,
        preexec_fn=limits,
    )
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["ok"] else 2)
    assert all(check["fix"] for check in report["checks"] if check["status"] in ("problem", "warning"))
    assert "Traceback" not in done.stderr
    return Job(done.returncode, done.stderr, report)


def having(job, status):
    return [f"{c['topic']}: {c['found']}" for c in job.report["checks"] if c["status"] == status]


def test_a_sound_machine_with_a_foreign_mpirun_first_on_its_path(tmp_path):
    env = {**mpi("debian").env, "NCCL_DEBUG": "WARN", "NCCL_AUTH_TOKEN": "hush-hush"}
    if mpi().flags:
        pytest.skip("this environment's MPI is Open MPI too")
    job = doctor(tmp_path, "--backend", "mpi", env=env)
    assert job.code == 0, job.output
    found = "\n".join(having(job, "ok"))
    for part in (
        "MPI library: Open MPI",
        "started 2 processes",
        "a run: PASS",
        "NCCL_AUTH_TOKEN=*** NCCL_DEBUG=WARN",
    ):
        assert part in found
    assert any("mpirun does not match the MPI library" in warning for warning in having(job, "warning"))
    assert job.output.splitlines()[-1].startswith("A run can work")


def test_it_works_with_no_package_at_all(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    job = doctor(tmp_path, python=tmp_path / "bare/bin/python")
    problems = "\n".join(having(job, "problem"))
    for name in ("numpy", "mpi4py", "posix_ipc", "psutil", "nvidia-ml-py"):
        assert f"{name} is not installed" in problems
        assert f"pip install {name}" in job.output


def test_it_outlives_crashes_hangs_and_limits(tmp_path):
    job = doctor(
        tmp_path,
        "--timeout=3",
        "--library",
        tmp_path / "ml_dtypes.py",
        env={"MPI4PY_LIBMPI": "/nowhere/libmpi.so"},
        limits=lambda: resource.setrlimit(resource.RLIMIT_MSGQUEUE, (0, 0)),
        ml_dtypes="import os; os.abort()",
        psutil="import os, time; os.symlink(str(os.getpid()), __file__ + '.pid'); time.sleep(600)",
    )
    problems = "\n".join(having(job, "problem"))
    assert "ml_dtypes does not import: crashed with signal 6" in problems
    assert "psutil does not import: no answer within 3 s" in problems
    assert "queues: no message queue can be made" in problems
    assert "ml_dtypes.py as NCCL" in problems
    assert "MPI4PY_LIBMPI is /nowhere/libmpi.so: correct it" in job.output
    assert not psutil.pid_exists(int((tmp_path / "psutil.py.pid").readlink().name))


@pytest.mark.gpu
def test_a_real_gpu(tmp_path):
    job = doctor(tmp_path, "--backend", "nccl")
    assert job.code == 0, job.output
    assert {"GPUs", "driver", "CuPy", "NCCL", "a run"} <= {
        line.partition(":")[0] for line in having(job, "ok")
    }


def test_a_backend_that_lacks_the_usual_case_is_healthy(tmp_path):
    only_broadcast = (
        "from dataclasses import replace\n"
        "from mpharness.backends.mpi import MpiBackend\n"
        "class Narrow(MpiBackend):\n"
        "    def __init__(self, context):\n"
        "        super().__init__(context)\n"
        "        self.contract = replace(self.contract, collectives=('broadcast',), dtypes=('int32',))\n"
    )
    job = doctor(tmp_path, "--backend", "narrow:Narrow", narrow=only_broadcast)
    assert job.code == 0, job.output
    assert any(found.startswith("a run: PASS") for found in having(job, "ok"))


@pytest.mark.slow
def test_torch_gloo_is_healthy(tmp_path):
    assert doctor(tmp_path, "--backend", "torch-gloo").code == 0


@pytest.mark.slow
def test_without_mpi_it_tries_torchrun(tmp_path):
    bare = without_mpi()
    job = doctor(tmp_path, python=bare.python, env=bare.env)
    assert job.code == 0, job.output
    assert any(found.startswith("MPI library") for found in having(job, "absent"))
    found = "\n".join(having(job, "ok"))
    assert "torchrun started 2 processes" in found
    assert "PASS: torch-gloo" in found
    assert doctor(tmp_path, "--backend", "mpi", python=bare.python, env=bare.env).code == 2


def test_a_tiny_dev_shm_is_a_problem_and_stays_empty():
    with namespaces(("mount",), "mount -t tmpfs -o size=1m none /dev/shm") as (pid, enter):
        job = run([*enter, sys.executable, "-m", "mpharness", "doctor"])
        assert (job.code, job.output.count("too little for any run")) == (2, 1)
        assert os.listdir(f"/proc/{pid}/root/dev/shm") == []
