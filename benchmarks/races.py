"""How many small calls the suite `races` checks in a second, and whether a soak's memory stays flat."""

import sys

from benchmarks.common import harness, show, timed
from mpharness.launch.mpirun import launch_command
from mpharness.system.gpus import has_gpu

REPEAT = "allreduce-sum-float32-16-outofplace-races:x1000000"
BARE_LOOP = """
import numpy
from mpi4py import MPI
send, recv, allreduce = numpy.ones(16, "f4"), numpy.ones(16, "f4"), MPI.COMM_WORLD.Allreduce
for calls in (20_000, 500_000):
    began = MPI.Wtime()
    for _ in range(calls):
        allreduce(send, recv)
if MPI.COMM_WORLD.rank == 0:
    print(calls / (MPI.Wtime() - began))
"""


def bare_rate(args):
    """Return the AllReduces of 16 floats in a second, unchecked: in mpi4py, or through NCCL's binding."""
    if not has_gpu():
        return float(timed(launch_command(2, [sys.executable, "-c", BARE_LOOP])).output.split()[-1])
    (timing,) = harness(args, 2, "bench", "-b", "64", "-e", "64", "-n", "20000").report["timings"]
    return 1e6 / timing["outofplace"]["microseconds"]


def races(args):
    bare = bare_rate(args)
    small = "--suite", "races", "--count", "16", "--soak"
    runs = {
        "one call repeated, 3 s": harness(args, 2, "--case", REPEAT, "--soak", "3"),
        "--count 16 --soak 8": harness(args, 2, *small, "8"),
        "--count 16 --soak 24": harness(args, 2, *small, "24"),
    }
    rows = [("", "calls a second", "of bare", "peak MiB"), ("bare loop", f"{bare:,.0f}", 1.0, "")]
    for name, run in runs.items():
        rate = run.report["calls"] / run.report["soak"][-1]["seconds"]
        rows.append((name, f"{rate:,.0f}", rate / bare, run.mebibytes))
    show("Checked calls of 16 elements at 2 processes, start-up left out", *rows)
