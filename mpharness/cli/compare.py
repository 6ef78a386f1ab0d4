"""`mpharness compare` says what has changed between two runs, from their journals."""

import argparse

from mpharness.cli.report_options import add_report_options, outputs_of
from mpharness.spec.findings import exit_code


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help="the journal of the earlier run")
    parser.add_argument("new", metavar="NEW", help="the journal of the run to judge")
    add_report_options(parser)
    parser.epilog = "The exit code is 1 if anything fails anew, be it by a hang or a crash."


def execute(args: argparse.Namespace) -> int:
    from mpharness.report.reporter import compare

    score = compare(args.old, args.new, outputs_of(args))
    return exit_code("fail") if score.failed else score.exit_code
