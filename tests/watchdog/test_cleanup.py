import mmap
import os
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from mpharness.system import cleanup
from tests.jobs import ROOT, mpi, run
from tests.watchdog.planting import announced, words
from tests.watchdog.sandbox import sandbox

SMALL_CASES = ",".join(map(str, range(1, 201)))
HOLDER = """
import sys
from mpharness.system.ipc import IpcNames
names = IpcNames(sys.argv[1])
names.memory("table", 4096, create=True), names.queue("in", create=True)
print(flush=True)
input()
names.unlink()
"""


@pytest.fixture
def box():
    with sandbox() as made:
        (made.folder / "nvidia-cuda-mps-control").symlink_to(Path(__file__).with_name("mps_control.sh"))
        yield made


def job_in(box, fault, *options, processes=2, under="default", np=False, **env):
    launcher, program = mpi(under), ["-m", "mpharness", *map(str, options)]
    command = (
        [launcher.python, *program, "--np", str(processes)] if np else launcher.command(processes, *program)
    )
    env = launcher.environment({**box.env, "FAULT": fault, "MPS_LOG": str(box.folder / "log"), **env})
    return [*box.enter, *command], env | {"PATH": f"{box.folder}:{env['PATH']}"}


def daemon_log(box):
    return [line.split() for line in (box.folder / "log").read_text().splitlines()]


def test_each_set_of_processes_gets_a_fresh_private_daemon_and_a_crash_leaves_nothing(box):
    job = run(*job_in(box, "kill:0:7", *words(backend="UnderMps", timeout=60), np=True))
    assert job.code == 3, job.output
    first, second = (line[1] for line in daemon_log(box) if line[0] == "start")
    assert daemon_log(box) == [
        ["start", first, "700"],
        ["quit", first],
        ["start", second, "700"],
        ["quit", second],
    ]
    assert first != second
    assert box.leftovers() == []


def test_a_daemon_that_does_not_start_is_a_refusal(box):
    job = run(*job_in(box, "::", *words(backend="UnderMps", timeout=60), MPS_BROKEN="1"))
    assert (job.code, job.output.count("did not start (no GPU here)")) == (2, 1)
    assert box.leftovers() == []


@pytest.mark.parametrize(("victim", "np"), [("watchdog", False), ("launcher", False), ("launcher", True)])
def test_sigkill_leaves_no_daemon_and_no_process(box, victim, np):
    options = words(backend="UnderMps", timeout=60)
    with announced(*job_in(box, "announce:0:7", *options, np=np)) as (job, _, watchdog):
        assert [name for name in box.names() if name.startswith("mpich")] == []
        os.kill(watchdog if victim == "watchdog" else job.pid, signal.SIGKILL)
    assert [each for each in box.leftovers(10) if not str(each).startswith("hydra")] == []
    assert [line[0] for line in daemon_log(box)] == ["start", "quit"]


def test_a_launcher_that_died_before_the_watchdogs_started_is_noticed(box):
    if mpi().flags:
        pytest.skip("needs MPICH's launcher")
    late = f'[ $PMI_RANK = 1 ] && kill -9 $PPID; sleep 0.2; exec {mpi().python} -m mpharness "$@"'
    command = [*box.enter, mpi().mpirun, "-np", "2", "sh", "-c", late, "sh", *words(timeout=600)]
    assert run(command, mpi().environment(box.env), timeout=30).code
    assert box.leftovers(10) == []


def test_the_next_run_clears_what_dead_jobs_left_and_only_that(box):
    def holder(name, *prefix):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = subprocess.Popen([*box.enter, *prefix, mpi().python, "-c", HOLDER, name], **pipes)
        process.stdout.readline()
        return process

    subprocess.run([*box.enter, "touch", "/dev/shm/mpich_shm_1234_0", "/dev/shm/mpharness-notes"], check=True)
    with holder("living", "unshare", "--pid", "--fork") as living:
        kept = box.names()
        with holder("dead") as dead:
            dead.kill()
        assert {"mpharness-dead-table", "mpharness-dead-in"} < {*box.names()}
        assert run(*job_in(box, "::", *words(), processes=1)).code == 0
        assert box.names() == kept
        living.communicate(b"\n")
    assert box.names() == ["mpharness-notes", "mpich_shm_1234_0"]


@pytest.mark.parametrize(
    ("fault", "code", "np"),
    [
        ("::", 0, False),
        ("segv:1:7", 3, False),
        *(
            pytest.param(*row, marks=pytest.mark.slow)
            for row in [
                ("sleep:1:7", 3, False),
                ("error:all:7", 1, False),
                ("::", 0, True),
                ("segv:1:7", 3, True),
            ]
        ),
    ],
)
def test_a_librarys_helpers_end_with_the_job(box, fault, code, np):
    job = run(*job_in(box, fault, *words(backend="WithHelpers", timeout=2), np=np), timeout=60)
    assert job.code == code, job.output
    assert box.leftovers() == []


@pytest.mark.parametrize("size", ["1m", "5m"], ids=["in MPI_Init", "in a communicator"])
def test_a_full_dev_shm_is_a_usage_error(size):
    if mpi().flags:
        pytest.skip("needs MPICH, whose appetite these sizes fit")
    with sandbox(size) as box:
        job = run(*job_in(box, "::", "--suite", "collectives", "--collective", "allreduce", processes=3))
        assert (job.code, job.output.count("is full"), "CRASH" in job.output) == (2, 1, False), job.output
        assert box.leftovers() == []


def test_no_room_for_queues_is_a_refusal(box):
    command, env = job_in(box, "::", *words(timeout=60))
    job = run(["prlimit", "--msgqueue=0", *command], env)
    assert (job.code, job.output.count("ulimit -q")) == (2, 1)
    assert box.leftovers() == []


def test_a_launcher_that_is_killed_inside_mpi_init_leaves_no_segment(box):
    command, env = job_in(box, "::", *words(timeout=60), "--soak", "20", under="openmpi")
    with subprocess.Popen(command, env=env, cwd=ROOT, stdin=subprocess.DEVNULL) as job:
        while job.poll() is None and not any("_segment." in name for name in box.names()):
            time.sleep(0.0003)
        assert job.poll() is None
        job.kill()
    assert box.leftovers(30) == []


def test_only_new_segments_that_no_process_has_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(cleanup, "_FOLDER", str(tmp_path))
    (tmp_path / "sm_segment.old").write_text("x")
    time.sleep(0.05)
    since = time.time() - 0.02
    for name in ("sm_segment.unused", "vader_segment.unused", "sm_segment.mapped", "other"):
        (tmp_path / name).write_text("x")
    (tmp_path / "sm_segment.empty").touch()
    with open(tmp_path / "sm_segment.mapped", "r+b") as file, mmap.mmap(file.fileno(), 1):
        file.close()
        cleanup.remove_unused_segments(since)
    assert sorted(os.listdir(tmp_path)) == [
        "other",
        "sm_segment.empty",
        "sm_segment.mapped",
        "sm_segment.old",
    ]


@pytest.mark.slow
def test_200_kills_at_random_moments(box):
    def whole_run(under):
        began = time.monotonic()
        assert run(*job_in(box, "::", *words(timeout=60), under=under, np=True)).code == 0
        return time.monotonic() - began

    # An Open MPI that starts without its launcher makes one folder for all of a user's jobs.
    open_mpis = [f"ompi.{os.uname().nodename}.0"]

    def ours(seconds=0):
        return [each for each in box.leftovers(seconds) if each not in open_mpis]

    rng, quiet, swept, failures = random.Random(0), subprocess.DEVNULL, 0, []
    seconds = {under: whole_run(under) for under in ("default", "openmpi")}
    for turn in range(200):
        under = "openmpi" if turn % 5 == 4 else "default"
        command, env = job_in(box, "::", *words(timeout=60), "--soak", "0.3", np=turn % 2, under=under)
        with subprocess.Popen(command, env=env, cwd=ROOT, stdin=quiet, stdout=quiet, stderr=quiet) as job:
            time.sleep(rng.uniform(0, seconds[under] + 0.2))
            with suppress(psutil.Error):
                victim = rng.choice([top := psutil.Process(job.pid), *top.children(recursive=True)])
                name = victim.name()
                if name == "prterun" and not victim.children():  # Nothing of ours has run, or will.
                    open_mpis.append(f"ompi.{victim.pid}")
                victim.kill()
            try:
                job.wait(20)
            except subprocess.TimeoutExpired:
                failures.append((turn, under, name, top.children(recursive=True)))
                job.terminate()
        if ours(30):
            swept += 1
            run([*box.enter, mpi().python, "-m", "mpharness", *words(timeout=60)], env)
            if left := ours():
                failures.append((turn, under, name, left))
                print(failures[-1], flush=True)
                subprocess.run(
                    [*box.enter, "find", "/dev/shm", box.env["TMPDIR"], "-mindepth", "1", "-delete"]
                )
    print(f"{swept} of 200 left names for the next run")
    assert failures == []


@pytest.mark.slow
def test_8_jobs_side_by_side(box):
    with ThreadPoolExecutor(8) as pool:
        job = job_in(box, "::", *words(SMALL_CASES, timeout=60), processes=4)
        jobs = list(pool.map(lambda _: run(*job, timeout=600), range(8)))
    assert [job.code for job in jobs] == [0] * 8, [job.output for job in jobs if job.code]
    assert box.leftovers() == []


@pytest.mark.slow
def test_64_processes():
    job = run(mpi().command(64, "-m", "mpharness", *words(SMALL_CASES, timeout=60)), timeout=900)
    assert job.code == 0, job.output
    assert "200 passed" in job.output
