"""The files in launch/: run where that is possible without GPUs, and linted where it is not."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.jobs import ROOT, missing, mpi, run, without_mpi

WITH_SLURM = Path(__file__).with_name("with_slurm.sh")
NAMESPACES = ("unshare", "--net", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc")


def tool(name):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return shutil.which(name, path=path) or missing(name)


def test_the_scripts_pass_shellcheck():
    job = run([tool("shellcheck"), *ROOT.glob("launch/*.sbatch"), WITH_SLURM])
    assert job.code == 0, job.output


def test_the_slurm_script_gives_each_task_several_cpus_and_binds_it_to_none(tmp_path):
    script = ROOT / "launch/slurm.sbatch"
    asked = dict(re.findall(r"^#SBATCH --([\w-]+)=(\S+)", script.read_text(), re.MULTILINE))
    cpus = int(asked["cpus-per-task"])
    assert cpus >= 3
    assert cpus * int(asked["mem-per-cpu"].removesuffix("G")) >= 4

    (tmp_path / "srun").write_text('#!/bin/sh\necho "$@"\n')
    (tmp_path / "srun").chmod(0o755)
    env = mpi().environment({"MPHARNESS_PYTHON": sys.executable, "SLURM_JOB_ID": "1"})
    env |= {"PATH": f"{tmp_path}{os.pathsep}{env['PATH']}", "SLURM_CPUS_PER_TASK": str(cpus)}
    job = run(["bash", script], env)
    assert {f"--cpus-per-task={cpus}", "--cpu-bind=none"} <= set(job.output.split()), job.output


def test_the_workflows_fit_githubs_schema():
    workflows = ["launch/github-gpu.yml", *ROOT.glob(".github/workflows/*.yml")]
    job = run([tool("check-jsonschema"), "--builtin-schema", "vendor.github-workflows", *workflows])
    assert job.code == 0, job.output


def test_the_plan_is_sound():
    command = [
        sys.executable,
        "-m",
        "mpharness",
        "campaign",
        "launch/plan.toml",
        "--dry-run",
        "--devices=0,1,2,3",
    ]
    job = run(command, mpi().environment({"CUDA_VISIBLE_DEVICES": "0,1,2,3"}))
    assert job.code == 0, job.output
    assert re.findall(r"--np (\d)", job.output) == ["8", "4", "2", "2"]
    assert job.output.count("skipped") == 1
    assert "leaks (2 GPUs, alone)" in job.output


@pytest.mark.slow
@pytest.mark.parametrize("under", ["default", "openmpi", "debian"])
@pytest.mark.parametrize(
    ("words", "code", "verdict"), [((), 0, "pass"), (("-d", "bfloat16"), 5, "nothing-checked")]
)
def test_a_run_under_slurm(tmp_path, under, words, code, verdict):
    tool("slurmctld")
    if os.geteuid():
        pytest.skip("a private Slurm needs root")
    launcher = mpi(under)
    sbatch = ["sbatch", "--wait", "--nodes=1", "--ntasks-per-node=2", "--gpus-per-node=2"]
    words = [
        "--backend",
        "mpi",
        "--suite",
        "collectives",
        "--collective",
        "allreduce",
        *(words or ("-d", "int32,float32")),
    ]
    done = subprocess.run(
        [*NAMESPACES, WITH_SLURM, *sbatch, ROOT / "launch/slurm.sbatch", *words],
        cwd=tmp_path,
        env=launcher.environment({"MPHARNESS_PYTHON": launcher.python}),
        timeout=180,
    )
    assert done.returncode == code, (tmp_path / "mpharness-1.log").read_text()
    report = json.loads((tmp_path / "mpharness-1.json").read_text())
    assert (report["verdict"], report["processes"]) == (verdict, 2)


@pytest.mark.slow
def test_a_run_under_slurm_and_torchrun(tmp_path):
    tool("slurmctld")
    if os.geteuid():
        pytest.skip("a private Slurm needs root")
    sbatch = ["sbatch", "--wait", "--nodes=1", "--gpus-per-node=2", "--cpus-per-task=2", "--mem-per-cpu=100M"]
    words = ["--case", "allreduce-sum-int32-7-inplace"]
    done = subprocess.run(
        [*NAMESPACES, WITH_SLURM, *sbatch, ROOT / "launch/slurm-torchrun.sbatch", *words],
        cwd=tmp_path,
        env=without_mpi().environment({"MPHARNESS_PYTHON": without_mpi().python}),
        timeout=180,
    )
    assert done.returncode == 0, (tmp_path / "mpharness-1.log").read_text()
    report = json.loads((tmp_path / "mpharness-1.json").read_text())
    assert (report["verdict"], report["processes"]) == ("pass", 2)
