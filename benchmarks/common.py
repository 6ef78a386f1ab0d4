"""Running whole jobs and printing what they took."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from mpharness.launch.mpirun import launch_command
from mpharness.system.gpus import has_gpu

ROOT = Path(__file__).parent.parent

# A small process of its own, since a child's peak memory starts at its parent's.
_STOPWATCH = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\\n{time.perf_counter() - began} {usage.ru_maxrss / 1024}")
sys.exit(status != 0)
"""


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
    words = [sys.executable, "-S", "-c", _STOPWATCH, *map(str, command)]
    done = subprocess.run(words, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise SystemExit(f"{command} failed:\n{done.stdout[-3000:]}")
    *lines, figures = done.stdout.splitlines()
    return Run(*map(float, figures.split()), "\n".join(lines))


def torchrun_command(processes, words):
    """The command that starts Python with these arguments in so many processes of this machine."""
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    return [sys.executable, *torchrun, f"--nproc-per-node={processes}", *words]


def alone(*words):
    return timed([sys.executable, "-m", "mpharness", *words])


def harness(args, processes, *words, env=None):
    """Under mpirun, on the GPU if there is one, with --mps unless `env` leads to a daemon."""
    library = ["--library", args.library] if args.library else []
    private = has_gpu() and "CUDA_MPS_PIPE_DIRECTORY" not in (env or {})
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.json")
        words = [sys.executable, "-m", "mpharness", *words, *library, *["--mps"] * private, "--json", path]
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
