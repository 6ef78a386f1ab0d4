"""Running whole jobs and printing what they took."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from mpharness.launcher.mpirun import launch_command
from mpharness.watch.gpus import has_gpu

ROOT = Path(__file__).parent.parent


class Run(NamedTuple):
    seconds: float
    mebibytes: float
    """The peak resident memory of its largest process."""
    output: str
    report: dict | None = None


def timed(command, env=None):
    """A command that must succeed."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    env = {**os.environ, "PYTHONPATH": path, **(env or {})}
    with tempfile.TemporaryFile("w+") as output:
        began = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), env=env, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
        output.seek(0)
        text = output.read()
    if status:
        raise SystemExit(f"{command} exited with {process.returncode}:\n{text[-3000:]}")
    return Run(seconds, usage.ru_maxrss / 1024, text)


def alone(*words):
    return timed([sys.executable, "-m", "mpharness", *words])


def harness(args, processes, *words, env=None):
    """Under mpirun, on the GPU with --mps if there is one."""
    library = ["--library", args.library] if args.library else []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.json")
        words = [sys.executable, "-m", "mpharness", *words, *library, *["--mps"] * has_gpu(), "--json", path]
        run = timed(launch_command(processes, words), env)
        return run._replace(report=json.loads(path.read_text()))


def show(title, *rows):
    """The first row names the columns."""
    cells = [[f"{cell:,.2f}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows]
    first, *others = (max(map(len, column)) for column in zip(*cells, strict=True))
    print(f"\n{title}")
    for name, *values in cells:
        print(
            f"  {name:{first}}",
            *(value.rjust(width + 1) for value, width in zip(values, others, strict=True)),
        )
    sys.stdout.flush()
