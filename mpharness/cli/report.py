"""`mpharness report` prints the summary and writes the reports of a run, from its journal."""

import argparse

from mpharness.cli.report_options import add_report_options, outputs_of


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", metavar="JOURNAL", help="what a run wrote, whole or cut off, or several joined with cat"
    )
    parser.add_argument(
        "--expect",
        action="append",
        default=[],
        metavar="FILE",
        help="expect the failures that match its patterns, in place of those that the run expected",
    )
    add_report_options(parser)
    parser.epilog = "The exit code is that of the journal's verdict."


def execute(args: argparse.Namespace) -> int:
    from mpharness.report.reporter import render

    return render(args.source, outputs_of(args), expect_files=args.expect).exit_code
