"""What a case costs through the command line, the API and pytest: `python -m benchmarks.interfaces`.

Each way runs the same AllReduce cases on MPI under mpirun. A case's cost is the difference between a long
run and a short one, so that start-up cancels. Each run counts with the best of its interleaved repeats.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.common import ROOT, show, torchrun_command
from mpharness.launch.mpirun import launch_command

WAYS = ("command line", "API", "pytest")
SIZES = {"1 KiB": (256, 100), "1 MiB": (1 << 18, 15)}
"""The first count, and how many counts a long run has."""
OFFSETS = 100
"""Each count runs at this many offsets, which makes for many cases of one size."""

_PROGRAM = """
import mpharness
with mpharness.open_session(backend="{backend}") as session:
    session.run(**{axes}).assert_passed()
"""
_TESTS = """
from mpharness.pytest_plugin import suite_tests
test_cases = suite_tests(**{axes})
"""
_IMPORT = "from benchmarks import workloads\n"


class Cost(NamedTuple):
    """Milliseconds a case."""

    size: str
    command_line: float
    api: float
    pytest: float


def _run(words: list[str], processes: int, folder: Path, launcher: str = "mpirun") -> float:
    """Return the seconds that Python takes with these arguments, in so many processes."""
    if launcher == "torchrun":
        command = torchrun_command(processes, words)
    else:
        command = launch_command(processes, [sys.executable, *words])
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    began = time.perf_counter()
    subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def _program(source: str, folder: Path) -> list[str]:
    (folder / "program.py").write_text(source)
    return ["program.py"]


def _pytest(source: str, folder: Path, backend: str = "mpi") -> list[str]:
    (folder / "test_cases.py").write_text(source)
    return ["-m", "pytest", "-p", "mpharness.pytest_plugin", "--mpharness", f"--mpharness-backend={backend}"]


def _selecting(way: str, axes: dict[str, str], folder: Path, backend: str = "mpi") -> list[str]:
    """Return Python's arguments that run the cases of these axes in one of the ways."""
    if way == "command line":
        options = [f"--{name}={value}" for name, value in axes.items()]
        return ["-m", "mpharness", f"--backend={backend}", *options]
    if way == "API":
        return _program(_PROGRAM.format(axes=axes, backend=backend), folder)
    return _pytest(_TESTS.format(axes=axes), folder, backend)


def _seconds(way: str, counts: range, processes: int, folder: Path) -> float:
    axes = {
        "collective": "allreduce",
        "op": "sum",
        "dtype": "float32",
        "placement": "outofplace",
        "data": "exact",
        "count": ",".join(map(str, counts)),
        "offset": ",".join(map(str, range(OFFSETS))),
    }
    return _run(_selecting(way, axes, folder), processes, folder)


def measure(processes: int = 2, repeats: int = 5) -> list[Cost]:
    costs = []
    with TemporaryDirectory() as folder:
        for size, (first, many) in SIZES.items():
            best = {(way, length): float("inf") for way in WAYS for length in (1, many)}
            for way, length in [*best] * repeats:
                seconds = _seconds(way, range(first, first + length), processes, Path(folder))
                best[way, length] = min(best[way, length], seconds)
            more = (many - 1) * OFFSETS
            costs.append(Cost(size, *(1000 * (best[way, many] - best[way, 1]) / more for way in WAYS)))
    return costs


def main() -> None:
    rows = [
        (size, base, api, 100 * (api / base - 1), tests, tests - base) for size, base, api, tests in measure()
    ]
    show("A case through each interface, in ms", ("", WAYS[0], WAYS[1], "%", WAYS[2], "more"), *rows)


def features() -> None:
    """Time features in each way that has them, once, at their usual size and at ten times that."""
    rows = [("", *(f"{way}{size}" for way in WAYS for size in ("", " x 10")))]
    tenfold = {"offset": ",".join(map(str, range(10)))}
    with TemporaryDirectory() as name:
        folder = Path(name)
        for title, axes, backend, launcher in (
            ("races", {"suite": "races"}, "mpi", "mpirun"),
            ("layouts", {"suite": "layouts"}, "mpi", "mpirun"),
            ("ops", {"suite": "ops"}, "mpi", "mpirun"),
            ("algorithms of Scan", {"suite": "algorithms", "collective": "scan"}, "mpi", "mpirun"),
            ("groups, under torchrun", {"suite": "groups"}, "torch-gloo", "torchrun"),
        ):
            seconds = [
                _run(_selecting(way, axes | more, folder, backend), 2, folder, launcher)
                for way in WAYS
                for more in ({}, tenfold)
            ]
            rows.append((title, *seconds))
        for check, launcher in (
            ("check_kernel", "mpirun"),
            ("check_moe", "mpirun"),
            ("preflight", "torchrun"),
        ):
            calls = [f"workloads.{check}({factor})" for factor in (1, 10)]
            seconds = [_run(_program(_IMPORT + call, folder), 2, folder, launcher) for call in calls]
            for call in calls:
                words = _pytest(f"{_IMPORT}def test_it():\n    {call}\n", folder)
                seconds.append(_run(words, 2, folder, launcher) if launcher == "mpirun" else "")
            rows.append((check, "", "", *seconds))
    show("Features at 2 processes, in seconds with start-up", *rows)
