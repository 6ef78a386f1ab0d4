"""`mpharness` with no subcommand: the main job."""

import argparse
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

from mpharness.cli.options import add_job_options, add_selection_options, options_of, selection_of
from mpharness.cli.report_options import outputs_of
from mpharness.spec.text import parse_duration

if TYPE_CHECKING:  # NumPy must wait until the watchdog has forked, and `--help` needs neither.
    from mpharness.run.harness import Harness
    from mpharness.spec.records import Record


def configure(parser: argparse.ArgumentParser) -> None:
    add_job_options(parser)
    add_selection_options(parser)
    add = parser.add_argument_group("how to run").add_argument
    add("-x", action="store_true", help="stop at the first failure")
    add(
        "--expect",
        action="append",
        metavar="FILE",
        help="failures that match its patterns do not fail the run",
    )
    parser.set_defaults(expect=[])
    add("--strict", action="store_true", help="count notes as failures")
    add(
        "--leak-check", action="store_true", help="also repeat life cycles, and fail on what grows or is left"
    )
    add("--soak", type=parse_duration, metavar="DURATION", help="keep going with fresh seeds, as in 10m")


def execute(args: argparse.Namespace) -> int:
    from mpharness.cli.job import run_job
    from mpharness.run.job import journal_job

    return run_job(
        args, options_of(args, selection_of(args)), outputs_of(args), partial(journal_job, _records)
    )


def _records(harness: "Harness") -> Iterable["Record"]:
    from mpharness.run.check import check

    if not harness.options.leak_check:
        return check(harness, None)
    from mpharness.tools.leaks import check_leaks

    return check(harness, check_leaks)
