"""Programs that use the API, under a real mpirun."""

import textwrap

from tests.jobs import mpi, run


def run_program(folder, source, processes=2, under="default", timeout=120):
    path = folder / "program.py"
    path.write_text(textwrap.dedent(source))
    launcher = mpi(under)
    command = launcher.command(processes, path) if processes else [launcher.python, str(path)]
    return run(command, launcher.environment(), timeout)


def passes(folder, source, **how):
    """Its assertions hold in every process, and it runs to its end."""
    job = run_program(folder, textwrap.dedent(source) + "\nprint('the' + ' end')\n", **how)
    assert job.code == 0, job.output
    assert job.output.count("the end") == (how.get("processes", 2) or 1)
