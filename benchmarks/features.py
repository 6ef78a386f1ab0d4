"""Every feature at its usual size, and at ten times that."""

import tempfile
from pathlib import Path

from benchmarks.common import alone, harness, show
from benchmarks.costs import ALLREDUCE, ONE, counts
from mpharness.spec.suites import SUITES
from mpharness.system.gpus import has_gpu


def suites(args):
    """Ten times the cases come from ten values of an axis."""
    rows = [("suite", "cases", "seconds", "cases", "seconds")]
    tenfold = ("--offset", ",".join(map(str, range(10))))
    of_other_backends = ("tensors", "ops", "layouts") if has_gpu() else ("tensors", "configs", "onesided")
    for name in (name for name, suite in SUITES.items() if suite.plain and name not in of_other_backends):
        runs = [harness(args, 2, "--suite", name, *more) for more in ((), tenfold)]
        rows.append((name, *(cell for run in runs for cell in (run.report["counts"]["passed"], run.seconds))))
    show("Suites at 2 processes, start-up included", *rows)


def patterns(journal, number):
    """Write a list of so many expected failures beside a journal, and return its path."""
    path = journal.with_suffix(".txt")
    path.write_text("".join(f"allreduce-*-float32-{7 * n}-*offset{n % 10}*\n" for n in range(number)))
    return path


def jobs(args):
    with tempfile.TemporaryDirectory() as folder:
        journals = [Path(folder, f"{n}.jsonl") for n in (500, 5000)]
        for journal in journals:
            offsets = ("--offset", ",".join(map(str, range(10))))
            harness(args, 2, *ALLREDUCE, *offsets, *counts(int(journal.stem)), "--journal", journal)
        pairs = {
            "list --cases; --offset 0 to 9": [alone("list", "--cases", *more) for more in ((), offsets)],
            **{
                f"report {flag}, 5,000 cases; 50,000": [
                    alone("report", j, flag, Path(folder, "out")) for j in journals
                ]
                for flag in ("--json", "--junit", "--html")
            },
            "report --expect, 100 patterns; 1,000": [
                alone("report", journal, "--expect", patterns(journal, number))
                for journal, number in zip(journals, (100, 1000), strict=True)
            ],
            "compare, 5,000 cases; 50,000": [alone("compare", journal, journal) for journal in journals],
            "links, 4M; 40M": [harness(args, 2, "links", "--size", size) for size in ("4M", "40M")],
            "bench -n 20; 200, to 16M": [
                harness(args, 2, "bench", "-e", "16M", "-n", n) for n in ("20", "200")
            ],
        }
    show(
        "Other jobs, in seconds",
        ("", "usual", "ten times"),
        *((n, a.seconds, b.seconds) for n, (a, b) in pairs.items()),
    )

    soaks = [harness(args, 2, *ONE, "--soak", seconds) for seconds in ("1s", "10s")]
    show(
        "A soak of one small case",
        ("seconds", "iterations", "peak MiB"),
        *((run.seconds, run.report["counts"]["passed"], run.mebibytes) for run in soaks),
    )
    once = {"--leak-check": harness(args, 2, *ONE, "--leak-check"), "selftest": harness(args, 2, "selftest")}
    show("Jobs of one size", ("", "seconds"), *((name, run.seconds) for name, run in once.items()))
