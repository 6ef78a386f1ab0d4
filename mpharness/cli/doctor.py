"""The command line of `mpharness doctor`, and its report."""

import argparse
import json
import signal
import socket
import sys

from mpharness.doctor.all_checks import run_checks
from mpharness.doctor.check import Check
from mpharness.report.console import Console, ConsoleLine, StyledLine, Tone
from mpharness.report.files import Target
from mpharness.report.inputs import inputs_of
from mpharness.report.overwriting import refuse_overwriting
from mpharness.report.words import several
from mpharness.spec.findings import USAGE_EXIT
from mpharness.spec.options import Options
from mpharness.spec.text import parse_duration
from mpharness.system.launched import LAUNCHERS

_TONES: dict[str, Tone] = {"problem": "bad", "warning": "warn"}
_INDENT = " " * 25


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--backend", default="auto", type=str.strip, metavar="NAME", help="the one that must work")
    add("--library", metavar="PATH", help="the libnccl that must work")
    add(
        "--launcher",
        choices=LAUNCHERS,
        default="auto",
        metavar="NAME",
        help="mpirun or torchrun, if that one must work",
    )
    add(
        "--timeout", type=parse_duration, default=60.0, metavar="SECONDS", help="for each probe (default: 60)"
    )
    add(
        "--json",
        nargs="?",
        const="/dev/stdout",
        metavar="FILE",
        help="also as JSON (default: standard output)",
    )


def execute(args: argparse.Namespace) -> int:
    target = None
    if args.json is not None:
        options = Options(backend=args.backend, library=args.library)
        refuse_overwriting([("--json", args.json)], inputs_of(options))
        target = Target("--json", args.json)
    console = Console(sys.stderr if target and target.descriptor == 1 else sys.stdout)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    checks = []
    for check in run_checks(args.backend, args.library, args.timeout, args.launcher):
        checks.append(check)
        console.print(*_lines(check))

    host = socket.gethostname()
    statuses = [check.status for check in checks]
    problems, warnings = statuses.count("problem"), statuses.count("warning")
    counts = f"{several(problems, 'problem')}, {several(warnings, 'warning')}"
    verdict = f"A run {'cannot' if problems else 'can'} work on {host}: {counts}"
    console.print("", StyledLine(verdict, "bad" if problems else "good"))
    if target:
        report = {"format": 1, "ok": not problems, "host": host, "checks": [c._asdict() for c in checks]}
        with target.writing() as file:
            print(json.dumps(report, indent=2), file=file)
    return USAGE_EXIT if problems else 0


def _lines(check: Check) -> list[ConsoleLine]:
    text = f"{check.status:9}{check.topic:16}" + check.found.replace("\n", "\n" + _INDENT)
    line = StyledLine(text, _TONES[check.status]) if check.status in _TONES else text
    return [line, f"{_INDENT}fix: {check.fix}"] if check.fix else [line]
