"""The options that say what a subcommand prints and which reports it writes."""

import argparse

from mpharness.spec.outputs import Outputs


def add_report_options(parser: argparse.ArgumentParser) -> "argparse._ArgumentGroup":
    """Add the options that say what to print and which reports to write, and return their group."""
    group = parser.add_argument_group("reports")
    add = group.add_argument
    add(
        "-v", "--verbose", action="count", default=0, help="also print the grid, the profile, skips and notes"
    )
    add("-q", "--quiet", action="count", default=0, help="print only the failures and the verdict")
    for name, what in (("json", "JSON"), ("junit", "JUnit XML"), ("html", "HTML")):
        add(f"--{name}", metavar="FILE", help=f"write the report as {what}")
    parser.set_defaults(journal=None)
    return group


def outputs_of(args: argparse.Namespace) -> Outputs:
    return Outputs(
        json=args.json,
        junit=args.junit,
        html=args.html,
        journal=args.journal,
        verbosity=max(-1, min(1, args.verbose - args.quiet)),
    )
