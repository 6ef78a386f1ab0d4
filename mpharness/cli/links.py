"""`mpharness links`."""

import argparse
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

from mpharness.cli.job import run_job
from mpharness.cli.options import add_job_options, options_of, positive
from mpharness.cli.report_options import outputs_of
from mpharness.run.job import journal_job
from mpharness.spec.options import Selection
from mpharness.spec.records import Record
from mpharness.spec.text import parse_size

if TYPE_CHECKING:  # Importing it loads NumPy, which must wait until the watchdog has forked.
    from mpharness.run.harness import Harness


def configure(parser: argparse.ArgumentParser) -> None:
    add_job_options(parser)
    add = parser.add_argument_group("links").add_argument
    add("--size", type=parse_size, default=4 << 20, metavar="SIZE", help="of a message (default: 4M)")
    add("--min-bandwidth", type=positive, metavar="GB/s", help="fail on any link below this")
    add("--strict", action="store_true", help="fail on links that are far slower than the others")


def execute(args: argparse.Namespace) -> int:
    def records(harness: "Harness") -> Iterable[Record]:
        from mpharness.tools.links import LinkOptions, links

        return links(harness, LinkOptions(size=args.size, min_bandwidth=args.min_bandwidth))

    return run_job(args, options_of(args, Selection()), outputs_of(args), partial(journal_job, records))
