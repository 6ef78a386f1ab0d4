"""`mpharness bench`: time calls over a sweep of sizes, and check their results."""

import argparse
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from mpharness.cli.job import run_job
from mpharness.cli.options import add_axis_options, add_job_options, options_of, positive, selection_of, whole
from mpharness.cli.report_options import outputs_of
from mpharness.run.job import journal_job
from mpharness.spec.records import Record

if TYPE_CHECKING:  # Importing it loads NumPy, which must wait until the watchdog has forked.
    from mpharness.run.harness import Harness

_DEFAULTS = {
    "collective": "allreduce",
    "dtype": "float32",
    "op": "sum",
    "root": "0",
    "offset": "0",
    "data": "exact",
}


def configure(parser: argparse.ArgumentParser) -> None:
    add_job_options(parser)
    add_axis_options(parser)
    add = parser.add_argument_group(
        "timing (by default, AllReduce sum of float32 from 8 bytes to 128M)"
    ).add_argument
    add(
        "-n",
        "--iters",
        type=whole("-n", 1, 100_000),
        default=20,
        metavar="N",
        help="timed calls (default: 20)",
    )
    add("-w", "--warmup_iters", type=whole("-w", 0, 100_000), default=5, metavar="N", help="(default: 5)")
    add("-c", "--check", metavar="N", help="accepted as in nccl-tests; results are always checked")
    add("--min-busbw", type=positive, metavar="GB/s", help="fail below this at a sweep's largest size")


def execute(args: argparse.Namespace) -> int:
    for axis, default in _DEFAULTS.items():
        setattr(args, axis, getattr(args, axis) or [default])
    if not args.count and args.minbytes is None and args.maxbytes is None:
        args.maxbytes = "128M"
    selection = replace(selection_of(args), size_cap=None)  # As in nccl-tests, `-e` alone is a pure sweep.

    def records(harness: "Harness") -> Iterable[Record]:
        from mpharness.tools.bench import BenchOptions, bench

        timing = BenchOptions(iterations=args.iters, warm_ups=args.warmup_iters, min_busbw=args.min_busbw)
        return bench(harness, timing)

    return run_job(args, options_of(args, selection), outputs_of(args), partial(journal_job, records))
