"""Choosing the subcommand. Only its own module is imported, so that each starts quickly."""

import argparse
import gc
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from mpharness.spec.errors import UsageError, look_up
from mpharness.system.streams import open_closed_streams

COMMANDS = {
    "list": "show the suites and their cases, without MPI or a GPU",
    "report": "render a journal",
    "compare": "say what fails anew, what is fixed and what no longer ran, from two journals",
    "selftest": "plant faults in the backend, and show which are caught",
    "doctor": "say what this machine has, what is wrong and how to fix it",
    "links": "check every pair of ranks for wrong data and for speed",
    "bench": "measure latency and bandwidth, with the results checked",
    "campaign": "run a plan of jobs side by side",
}


class Parser(argparse.ArgumentParser):
    """A parser whose errors are `UsageError`s, so that one process reports them for all."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`")


class _PrintVersion(argparse.Action):
    """The action of `--version`. It looks the version up only when asked, since that is slow."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import PackageNotFoundError, version

        try:
            print("mpharness", version("mpharness"))
        except PackageNotFoundError:
            print("mpharness, from a source tree that is not installed")
        parser.exit()


def program() -> NoReturn:
    """Run the command line as this process's whole program, and exit."""
    gc.set_threshold(50_000)  # The imports make much that lasts, and no garbage.
    code = main()
    gc.freeze()  # Collecting what is about to be dropped would take a tenth of a short command's time.
    sys.exit(code)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit code."""
    open_closed_streams()
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        if words and not words[0].startswith("-"):
            name = look_up("command", words[0], {name: name for name in COMMANDS})
            parser, rest = Parser(f"mpharness {name}", description=COMMANDS[name]), words[1:]
        else:
            name, rest = "check", words
            parser = Parser(
                "mpharness",
                usage="mpharness [--np N] [options]\n       mpirun -np N python -m mpharness [options]",
                description="Check a collective library: NCCL on a machine with a GPU, MPI on one without.",
                epilog="other commands:\n" + "\n".join(f"  {n:10}{text}" for n, text in COMMANDS.items()),
                formatter_class=argparse.RawDescriptionHelpFormatter,
            )
        parser.add_argument("--version", action=_PrintVersion, nargs=0, help="print the version and exit")
        parser.set_defaults(verbose=0, quiet=0)
        parser.allow_abbrev = False
        command = import_module(f"mpharness.cli.{name}")
        command.configure(parser)
        code: int = command.execute(parser.parse_args(rest, argparse.Namespace(argv=words)))
    except UsageError as error:
        from mpharness.cli.usage_error import refuse

        return refuse(error)
    return code
