"""`mpharness selftest`: plant faults in the backend, and show which are caught."""

import argparse
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

from mpharness.cli.options import add_job_options, options_of
from mpharness.cli.report_options import outputs_of
from mpharness.spec.options import Selection
from mpharness.spec.records import Record

if TYPE_CHECKING:  # Importing it loads NumPy, which must wait until the watchdog has forked.
    from mpharness.run.harness import Harness


def configure(parser: argparse.ArgumentParser) -> None:
    add_job_options(parser)


def execute(args: argparse.Namespace) -> int:
    from mpharness.cli.job import run_job
    from mpharness.run.job import journal_job

    return run_job(args, options_of(args, Selection()), outputs_of(args), partial(journal_job, _records))


def _records(harness: "Harness") -> Iterable[Record]:
    from mpharness.tools.selftest import selftest

    return selftest(harness)
