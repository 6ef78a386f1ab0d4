"""What start-up, a small case and a large case cost, and how memory and time scale."""

import json
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.common import alone, harness, show

ONE = ("--case", "allreduce-sum-float32-256-outofplace")
ALLREDUCE = ("--collective", "allreduce", "-d", "float32", "-o", "sum", "--placement", "outofplace")


def counts(number):
    return "--count", ",".join(map(str, range(1, number + 1)))


def start_up(args):
    show(
        "Start-up, in seconds",
        ("", "wall"),
        ("--help", median(alone("--help").seconds for _ in range(7))),
        *(
            (f"one case at {n} processes", median(harness(args, n, *ONE).seconds for _ in range(3)))
            for n in (2, 8)
        ),
    )


def _middle_run(args, *words):
    """Of three runs, the one with the median time. On a GPU, ending NCCL alone varies by 0.3 s."""
    return sorted((harness(args, 2, *words) for _ in range(3)), key=lambda run: run.seconds)[1]


def small_cases(args):
    """From the difference between two runs, so that planning and reporting count and start-up does not."""
    rows = [("at 2 processes", "us a case")]
    for name, words, few in (
        ("AllReduce", ALLREDUCE, 2000),
        ("every collective", ("--suite", "collectives"), 3),
    ):
        crossed = ("--offset", "0,1", "--data", "exact,random")
        short, long = (_middle_run(args, *words, *crossed, *counts(n)) for n in (max(few // 10, 2), 4 * few))
        cases = long.report["counts"]["passed"] - short.report["counts"]["passed"]
        rows.append((f"{name}, {cases:,} cases", 1e6 * (long.seconds - short.seconds) / cases))
    show("A small case", *rows)


def large_case(args):
    size = ("-b", "256M", "--offset", "0")
    unchecked = harness(args, 2, "bench", *ALLREDUCE, *size, "-n", "10").report["timings"][0]["outofplace"]
    rows = [
        ("256 MiB AllReduce at 2 processes", "ms", "ratio"),
        ("unchecked", unchecked["microseconds"] / 1e3, 1.0),
    ]
    for data in ("exact", "random"):
        with tempfile.NamedTemporaryFile("r") as journal:
            harness(args, 2, *ALLREDUCE, *size, "--data", data, "--soak", "3s", "--journal", journal.name)
            later = [line for line in map(json.loads, journal) if line.get("passed_again")]
        each = 1e3 * sum(line["seconds"] for line in later) / sum(line["passed_again"] for line in later)
        rows.append((f"checked, {data} data", each, each / rows[1][1]))
    show("A large case", *rows)


def many_cases(args):
    rows = [("cases", "seconds", "peak MiB")]
    for number in (1000, 10_000):
        with tempfile.TemporaryDirectory() as folder:
            offsets = ("--offset", ",".join(map(str, range(100))))
            run = harness(
                args, 2, *ALLREDUCE, *offsets, *counts(number), "--junit", Path(folder, "junit.xml")
            )
        rows.append((f"{run.report['counts']['passed']:,}", run.seconds, run.mebibytes))
    show("Many cases, with JSON and JUnit reports", *rows)


def many_ranks(args):
    rows = [("processes", "us a case", "peak MiB")]
    for processes in (2, 8, 16, 64):
        words = ("--backend", "benchmarks.overhead:Overhead", *ALLREDUCE, *counts(200), "--offset", "0,1")
        run = harness(args, processes, *words)
        (line,) = (line for line in run.output.splitlines() if line.startswith("overhead:"))
        rows.append((processes, float(line.split()[1]), run.mebibytes))
    show("Processor time of the harness itself in one process, for a small AllReduce on MPI", *rows)
