"""The same sweep, and the same timings, by mpharness and by nccl-tests' binaries on one GPU."""

import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from benchmarks.common import harness, show, timed
from mpharness.launch.mpirun import launch_command
from mpharness.system import mps
from mpharness.system.ipc import new_job

COLLECTIVES = ("all_reduce", "reduce_scatter", "all_gather", "broadcast")
SWEEP = ("-b", "128", "-e", "32M", "-f", "8", "-d", "all", "-o", "all")


@contextmanager
def sharing(args):
    """The environment in which nccl-tests shares one GPU as mpharness does."""
    folder = mps.folder_for(new_job())
    daemon = mps.Daemon(folder, os.getpid())
    if daemon.error:
        raise SystemExit(daemon.error)
    paths = [str(Path(args.library).parent)] if args.library else []
    try:
        yield mps.variables(folder) | {
            "LD_LIBRARY_PATH": os.pathsep.join([*paths, os.environ.get("LD_LIBRARY_PATH", "")]),
            "NCCL_TESTS_DEVICE": "0",
            "NCCL_MULTI_RANK_GPU_ENABLE": "1",
            "NCCL_MAX_CTAS": "4",
        }
    finally:
        daemon.stop()


def theirs(args, env, processes, collective, *words):
    return timed(launch_command(processes, [Path(args.nccl_tests, f"{collective}_perf"), *words]), env)


def rows_of(run):
    return [line.split() for line in run.output.splitlines() if line.strip()[:1].isdigit()]


def sweep(args):
    """All run under one daemon that is already up. Without --nccl-tests, its columns are left out."""
    words = ("--collective", ",".join(COLLECTIVES), *SWEEP)
    bare = [sys.executable, Path(__file__).with_name("bare_nccl.py"), args.library or "libnccl.so.2"]
    with sharing(args) as env:
        for processes in (2, 8):
            timed(launch_command(processes, bare), env)  # The daemon starts its server for the first client.
            with tempfile.TemporaryDirectory() as folder:
                own = env | {"CUPY_CACHE_DIR": f"{folder}/cupy", "CUDA_CACHE_PATH": f"{folder}/cuda"}
                cold, ours, bares = harness(args, processes, *words, env=own), [], []
                for _ in range(3):
                    ours.append(harness(args, processes, *words, env=own).seconds)
                    bares.append(timed(launch_command(processes, bare), own).seconds)
            warm, least = median(ours), median(bares)
            show(
                f"The sweep at {processes} processes, beside a program that only starts and ends NCCL",
                ("checks", "seconds", "bare", "more", "cold cache"),
                (cold.report["counts"]["passed"], warm, least, warm - least, cold.seconds),
            )
            if args.nccl_tests:
                once = ("-n", "1", "-w", "0", "-c", "1")
                runs = [theirs(args, env, processes, name, *SWEEP, *once) for name in COLLECTIVES]
                total, checks = sum(run.seconds for run in runs), sum(2 * len(rows_of(run)) for run in runs)
                show(
                    f"nccl-tests at {processes} processes",
                    ("checks", "seconds", "ratio", "to the cold cache"),
                    (checks, total, total / warm, total / cold.seconds),
                )


def agreement(args):
    words = ("-b", "8", "-e", "256M", "-f", "2", "-n", "50", "-w", "5")
    with sharing(args) as env:
        reference, ours = [], []
        for _ in range(21):  # A small call's time moves by 1 to 3 us from run to run.
            reference.append(rows_of(theirs(args, env, 2, "all_reduce", *words)))
            ours.append(rows_of(harness(args, 2, "bench", *words, env=env)))
    rows = [("bytes", "nccl-tests", "mpharness", "more", "%", "in place", "mpharness", "more", "%")]
    for line, (size, *_) in enumerate(reference[0]):
        row = [size]
        for column in (5, 9):
            due, got = (median(float(run[line][column]) for run in runs) for runs in (reference, ours))
            row += [due, got, got - due, 100 * (got / due - 1)]
        rows.append(row)
    show("AllReduce at 2 processes, in microseconds", *rows)
