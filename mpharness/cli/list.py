"""`mpharness list`: the suites and their cases, for a backend that has everything."""

import argparse
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from mpharness.cli.options import add_selection_options, selection_of
from mpharness.spec.collectives import COLLECTIVES
from mpharness.spec.contract import Contract, known_features
from mpharness.spec.disabling import DisableList
from mpharness.spec.dtypes import DTYPES
from mpharness.spec.errors import UsageError
from mpharness.spec.layouts import LAYOUTS
from mpharness.spec.ops import OPS
from mpharness.spec.options import Selection
from mpharness.spec.parsing import MOST_RANKS, parse_ranks_per_process, whole
from mpharness.spec.selecting import select
from mpharness.spec.suites import SUITES
from mpharness.spec.text import read_disabled
from mpharness.spec.topologies import TOPOLOGIES

_LINES_IN_A_WRITE = 1000
"""Where output is not buffered, a write for each line would take longer than making it."""


def _is_variant(dtype: str) -> bool:
    """Return whether this is one of MPI's C-named integers, or AMD's fp8, which would only repeat others."""
    return (dtype.startswith("MPI_") and DTYPES[dtype].common) or dtype.endswith("fnuz")


_EVERYTHING = Contract(
    dtypes=[name for name in DTYPES if not _is_variant(name)],
    ops=OPS,
    collectives=tuple(COLLECTIVES),
    layouts=LAYOUTS,
    topologies=TOPOLOGIES,
    features=known_features(),
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cases", action="store_true", help="print the ids; any selection does so too")
    parser.add_argument("--np", type=whole("--np", 1, MOST_RANKS), default=2, metavar="N", help="default: 2")
    parser.add_argument("-g", "--gpus-per-process", type=parse_ranks_per_process, default=1, metavar="N")
    add_selection_options(parser)


def execute(args: argparse.Namespace) -> int:
    selection, size = selection_of(args), args.np * args.gpus_per_process
    if selection == Selection() and not (args.cases or args.disable):
        _print(_suite_lines(size))
        return 0
    disabled = DisableList(entry for path in args.disable for entry in read_disabled(path))
    ids = (case.id for case in select(selection, _EVERYTHING, size))
    if disabled:
        ids = (case_id for case_id in ids if not disabled.reason_for(case_id))
    if not _print(ids):
        return 0
    if selection.shard != (1, 1):
        disabled.try_on(case.id for case in select(replace(selection, shard=(1, 1)), _EVERYTHING, size))
    for remark in disabled.remarks():
        print(f"mpharness: {remark}", file=sys.stderr)
    return 0


def _print(lines: Iterator[str]) -> bool:
    """Print lines, and return whether they were read to the end, which under `head` they are not."""
    try:
        while some := list(islice(lines, _LINES_IN_A_WRITE)):
            print("\n".join(some))
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return False
        raise UsageError(f"cannot write the list: {error.strerror}") from None
    return True


def _suite_lines(size: int) -> Iterator[str]:
    yield f"Suites, with their cases at {size} ranks on a backend that has everything:\n"
    for name, suite in SUITES.items():
        cases = list(select(Selection(suites=(name,)), _EVERYTHING, size))
        yield f"{name:14}{len(cases):6,}  {suite.summary}{'' if suite.plain else ' (on request)'}"
        if cases:
            yield f"{'':22}such as {cases[len(cases) // 3].id}"
    yield "\n`mpharness list --cases` prints every id, and takes the options that select cases."
