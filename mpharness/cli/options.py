"""The options that choose what to test and which cases, and the records that they become."""

import argparse
from dataclasses import replace

from mpharness.cli.report_options import add_report_options
from mpharness.spec.options import Options, Selection
from mpharness.spec.parsing import (
    KEYWORDS,
    MOST_RANKS,
    data_file_in,
    parse_ranks_per_process,
    parse_seed,
    parse_selection,
)
from mpharness.spec.parsing import whole as whole
from mpharness.spec.text import parse_duration
from mpharness.system.launched import LAUNCHERS


def add_job_options(parser: argparse.ArgumentParser) -> None:
    """Add the options of every subcommand that starts ranks."""
    add = parser.add_argument_group("what to test").add_argument
    add(
        "--np",
        type=whole("--np", 1, MOST_RANKS),
        metavar="N",
        help="start N processes with the right launcher",
    )
    add(
        "--launcher",
        choices=LAUNCHERS,
        default="auto",
        metavar="NAME",
        help="for --np: mpirun, or torchrun (default: mpirun if there is one)",
    )
    add(
        "--backend",
        default="auto",
        metavar="NAME",
        help="auto, nccl, rccl, mpi, torch-gloo, torch-nccl, torch-symm or module:Class",
    )
    add("--library", metavar="PATH", help="the libnccl or librccl to test")
    add(
        "-g",
        "--gpus-per-process",
        type=parse_ranks_per_process,
        default=1,
        metavar="N",
        help="ranks in each process",
    )
    add("--mps", action="store_true", help="where processes share a GPU, use a private MPS daemon")
    add("--seed", type=parse_seed, default=0, metavar="N", help="of the data (default: 0)")
    add(
        "--timeout",
        type=parse_duration,
        default=60.0,
        metavar="SECONDS",
        help="without progress (default: 60)",
    )

    add = add_report_options(parser).add_argument
    add("--journal", metavar="FILE", help="keep the journal, which `mpharness report` renders")
    # With this, `--np` tells the processes that it starts which part of the run is theirs.
    add("--supervised", help=argparse.SUPPRESS)
    parser.set_defaults(x=False, strict=False, leak_check=False, soak=None, disable=[], expect=[], data=None)


def add_axis_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that name an axis's values. `selection_of` parses them."""
    group = parser.add_argument_group("axes (lists are comma-separated; named axes are fully crossed)")

    def add(*flags: str, help: str) -> None:
        group.add_argument(*flags, action="append", metavar="LIST", help=help)

    add("--collective", help="allreduce, reduce, reducescatter, broadcast, allgather, gather, scatter, ...")
    add("-d", "--dtype", "--datatype", help="int8 ... float64, bfloat16, float8_e4m3fn, float8_e5m2, or all")
    add("-o", "--op", help="sum, prod, min, max, avg, premulsum, band, land, minloc, usersum ..., or all")
    add("-r", "--root", help="ranks, or all")
    add("--count", help="elements, as the library's call takes them")
    group.add_argument("-b", "--minbytes", metavar="SIZE", help="sweep the largest buffer from this size")
    group.add_argument("-e", "--maxbytes", metavar="SIZE", help="up to this size; alone, also a cap")
    group.add_argument("-f", "--stepfactor", metavar="N", help="by this factor (default: 2)")
    add("--placement", help="inplace, outofplace")
    add("--offset", help="elements by which buffers are moved off their alignment")
    add("--data", help="exact, random, special, or a .npy file with one row per rank")


def add_selection_options(parser: argparse.ArgumentParser) -> None:
    """Add every option that selects cases."""
    add_axis_options(parser)
    add = parser.add_argument_group("which cases").add_argument
    add("--suite", action="append", metavar="LIST", help="see `mpharness list`")
    add("--exhaustive", action="store_true", help="the full product of the axes")
    add("--env", action="append", metavar="NAME=a,b", help="run under each value of a setting; repeatable")
    add("--case", action="append", metavar="ID", help="run exactly this case; repeatable")
    add(
        "--disable", action="append", default=[], metavar="FILE", help="leave out ids that match its patterns"
    )
    add("--shard", metavar="K/N", help="run the K-th of N parts")


def positive(text: str) -> float:
    """Return a finite number above zero. argparse words the refusal."""
    if not 0 < float(text) < float("inf"):
        raise ValueError
    return float(text)


def selection_of(args: argparse.Namespace) -> Selection:
    """Return the selection that the options name. They are the Python API's keywords."""
    selection = parse_selection({name: value for name, value in vars(args).items() if name in KEYWORDS})
    return replace(selection, cases=tuple(dict.fromkeys(selection.cases)))  # A report names each id once.


def options_of(args: argparse.Namespace, selection: Selection) -> Options:
    return Options(
        selection=selection,
        whole_selection=selection,
        backend=args.backend.strip(),
        library=args.library,
        ranks_per_process=args.gpus_per_process,
        seed=args.seed,
        timeout=args.timeout,
        stop_at_failure=args.x,
        strict=args.strict,
        leak_check=args.leak_check,
        soak=args.soak,
        mps=args.mps,
        data_file=data_file_in(args.data),
        disable_files=tuple(args.disable),
        expect_files=tuple(args.expect),
    )
