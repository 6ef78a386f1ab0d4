"""The options that several subcommands share, and the records that they become."""

import argparse
import re
from collections.abc import Callable
from typing import TypeVar

from mpharness.spec.cases import PLACEMENTS
from mpharness.spec.collectives import collective_named
from mpharness.spec.data import DATA, FILE
from mpharness.spec.dtypes import dtype_named
from mpharness.spec.errors import UsageError, look_up
from mpharness.spec.ops import op_named
from mpharness.spec.options import Options, Outputs, Selection
from mpharness.spec.text import parse_duration, parse_shard, parse_size

T = TypeVar("T")

MOST_RANKS = 1 << 20
MOST_OFFSET = 1 << 20


def add_job_options(parser: argparse.ArgumentParser) -> None:
    from mpharness.cli.job import add_hidden_options

    add = parser.add_argument_group("what to test").add_argument
    add(
        "--np",
        type=whole("--np", 1, MOST_RANKS),
        metavar="N",
        help="start N processes with the right launcher",
    )
    add(
        "--backend",
        default="auto",
        metavar="NAME",
        help="auto, nccl, rccl, mpi, torch-gloo, torch-nccl or module:Class",
    )
    add("--library", metavar="PATH", help="the libnccl or librccl to test")
    add(
        "-g",
        "--gpus-per-process",
        type=whole("-g", 1, 64),
        default=1,
        metavar="N",
        help="ranks in each process",
    )
    add("--mps", action="store_true", help="where processes share a GPU, use a private MPS daemon")
    add("--seed", type=whole("--seed", 0, 2**63 - 1), default=0, metavar="N", help="of the data (default: 0)")
    add(
        "--timeout",
        type=parse_duration,
        default=60.0,
        metavar="SECONDS",
        help="without progress (default: 60)",
    )

    add = parser.add_argument_group("reports").add_argument
    add("--json", metavar="FILE")
    add("--junit", metavar="FILE")
    add("--html", metavar="FILE")
    add("--journal", metavar="FILE", help="keep the journal, which `mpharness report` renders")
    add_hidden_options(parser)
    parser.set_defaults(x=False, strict=False, leak_check=False, soak=None, disable=[], data=[])


def add_axis_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("axes (lists are comma-separated; named axes are fully crossed)")

    def add(*flags: str, help: str) -> None:
        group.add_argument(*flags, action="extend", type=_words, default=[], metavar="LIST", help=help)

    add("--collective", help="allreduce, reduce, reducescatter, broadcast, allgather, gather, scatter, ...")
    add("-d", "--dtype", "--datatype", help="int8 ... float64, bfloat16, float8_e4m3fn, float8_e5m2, or all")
    add("-o", "--op", help="sum, prod, min, max, avg, premulsum, or all")
    add("-r", "--root", help="ranks, or all")
    add("--count", help="elements, as the library's call takes them")
    group.add_argument(
        "-b", "--minbytes", type=parse_size, metavar="SIZE", help="sweep the largest buffer from"
    )
    group.add_argument("-e", "--maxbytes", type=parse_size, metavar="SIZE", help="up to")
    group.add_argument(
        "-f", "--stepfactor", type=whole("-f", 2, 2**40), metavar="N", help="by this factor (default: 2)"
    )
    add("--placement", help="inplace, outofplace")
    add("--offset", help="elements by which buffers are moved off their alignment")
    add("--data", help="exact, random, special, or a .npy file with one row per rank")
    parser.set_defaults(suite=[], exhaustive=False, env=[], case=[], shard=(1, 1))


def add_selection_options(parser: argparse.ArgumentParser) -> None:
    add_axis_options(parser)
    add = parser.add_argument_group("which cases").add_argument
    add("--suite", action="extend", type=_words, metavar="LIST", help="see `mpharness list`")
    add("--exhaustive", action="store_true", help="the full product of the axes")
    add("--env", action="append", metavar="NAME=a,b", help="run under each value of a setting; repeatable")
    add("--case", action="append", metavar="ID", help="run exactly this case; repeatable")
    add(
        "--disable", action="append", default=[], metavar="FILE", help="leave out ids that match its patterns"
    )
    add("--shard", type=parse_shard, metavar="K/N", help="run the K-th of N parts")


def whole(flag: str, least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (re.fullmatch(r"\s*\d{1,20}\s*", text, re.ASCII) and least <= int(text) <= most):
            raise UsageError(f"{flag} takes a whole number from {least} to {most:,}, not {text!r}")
        return int(text)

    return parse


def positive(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise ValueError
    return float(text)


def _words(text: str) -> list[str]:
    words = [word.strip() for word in text.split(",") if word.strip()]
    if not words:
        raise argparse.ArgumentTypeError("the list is empty")
    return words


def _is_all(words: list[str]) -> bool:
    return any(word.lower() == "all" for word in words)


def _axis(words: list[str], parse: Callable[[str], T]) -> tuple[T, ...]:
    """`all` is whatever the backend has, as is naming nothing."""
    values = tuple(dict.fromkeys(parse(word) for word in words if word.lower() != "all"))
    return () if _is_all(words) else values


def _one_of(what: str, names: tuple[str, ...]) -> Callable[[str], str]:
    return lambda word: look_up(what, word, {name: name for name in names})


def _sweep(args: argparse.Namespace) -> tuple[int, ...]:
    first, last = args.minbytes, args.maxbytes
    if first is None and last is None:
        if args.stepfactor:
            raise UsageError("-f steps from -b to -e. Give those too")
        return ()
    if args.count:
        raise UsageError("give either --count, or -b and -e")
    sizes = [min(8, last) if first is None else first]
    last = sizes[0] if last is None else last
    if sizes[0] > last:
        raise UsageError(f"-b ({sizes[0]} bytes) is above -e ({last} bytes)")
    while (size := sizes[-1] * (args.stepfactor or 2) or 1) <= last:
        sizes.append(size)
    return tuple(sizes)


def _setting(text: str) -> tuple[str, tuple[str, ...]]:
    name, equals, values = text.partition("=")
    if not (equals and re.fullmatch(r"[A-Za-z_]\w*", name.strip(), re.ASCII)):
        raise UsageError(f"--env takes NAME=a,b, not {text!r}")
    return name.strip(), tuple(dict.fromkeys(value.strip() for value in values.split(",")))


def _data_file(args: argparse.Namespace) -> str | None:
    files: list[str] = [word for word in args.data if word.lower().endswith(".npy")]
    if files and len(args.data) > 1:
        raise UsageError("--data takes either one .npy file or kinds of data")
    return files[0] if files else None


def selection_of(args: argparse.Namespace) -> Selection:
    from mpharness.spec.ids import parse_id
    from mpharness.spec.suites import SUITES

    settings = dict(map(_setting, args.env))
    if len(settings) < len(args.env):
        raise UsageError("--env names a setting twice. List its values once, as in NAME=a,b")
    kinds = tuple(kind for kind in DATA if kind != FILE)
    return Selection(
        suites=_axis(args.suite, _one_of("suite", tuple(SUITES))),
        collectives=_axis(args.collective, lambda word: collective_named(word).name),
        dtypes=_axis(args.dtype, lambda word: dtype_named(word).name),
        ops=_axis(args.op, op_named),
        roots="all" if _is_all(args.root) else _axis(args.root, whole("--root", 0, MOST_RANKS)),
        counts=tuple(dict.fromkeys(map(parse_size, args.count))),
        sizes=_sweep(args),
        placements=_axis(
            [word.replace("-", "") for word in args.placement], _one_of("placement", PLACEMENTS)
        ),
        offsets=tuple(dict.fromkeys(map(whole("--offset", 0, MOST_OFFSET), args.offset))),
        data=(FILE,) if _data_file(args) else _axis(args.data, _one_of("kind of data", kinds)),
        exhaustive=args.exhaustive,
        settings=tuple(settings.items()),
        cases=tuple(dict.fromkeys(map(parse_id, args.case))),
        shard=args.shard,
    )


def options_of(args: argparse.Namespace, selection: Selection) -> Options:
    return Options(
        selection=selection,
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
        data_file=_data_file(args),
        disable_files=tuple(args.disable),
    )


def outputs_of(args: argparse.Namespace) -> Outputs:
    return Outputs(json=args.json, junit=args.junit, html=args.html, journal=args.journal)
