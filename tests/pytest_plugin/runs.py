"""pytest runs of a few test files, in a folder of their own."""

import json
import textwrap
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from tests.jobs import mpi, run

PLUGINS = ("-p", "mpharness.pytest_plugin")
"""Its entry point has the same name, so this works whether or not the project is installed."""
PREAMBLE = (
    "import os, time\nimport pytest\nimport mpharness\nfrom mpharness.pytest_plugin import suite_tests\n"
)
RANKED = "from mpi4py import MPI\nworld = MPI.COMM_WORLD\nrank = world.rank\n"


@dataclass
class Run:
    folder: Path
    code: int
    output: str

    @property
    def tests(self):
        """From the JUnit file, by name: the outcome, and all that is said about it."""
        found = {}
        for case in ElementTree.parse(self.folder / "junit.xml").iter("testcase"):
            bad = next((child for child in case if child.tag in ("failure", "error", "skipped")), None)
            said = "" if bad is None else f"{bad.get('message')}\n{bad.text}"
            found[case.get("name")] = ("passed" if bad is None else bad.tag, said)
        return found

    @property
    def outcomes(self):
        return {name: outcome for name, (outcome, _) in self.tests.items()}

    @property
    def last_failed(self):
        failed = json.loads((self.folder / ".pytest_cache/v/cache/lastfailed").read_text())
        return {nodeid.rpartition("::")[2] for nodeid in failed}

    @property
    def codes(self):
        return [int(path.read_text()) for path in self.folder.glob("code.*")]


def run_pytest(
    folder, source, *args, processes=None, under="default", head=RANKED, each_code=False, env=None
):
    """With `processes`, under mpirun and with `--with-mpi`."""
    (folder / "pytest.ini").write_text("[pytest]\n")
    (folder / "test_it.py").write_text(PREAMBLE + head + textwrap.dedent(source))
    launcher = mpi(under)
    words = ["-m", "pytest", *PLUGINS, "-p", "pytest_mpi", "--junitxml=junit.xml", *args]
    command = launcher.command(processes, *words, "--with-mpi") if processes else [launcher.python, *words]
    if each_code:
        at = command.index(launcher.python)
        command[at:at] = ["sh", "-c", '"$@"; code=$?; echo $code > code.$$; exit $code', "sh"]
    extra = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "150", **(env or {})}
    job = run(["env", "-C", str(folder), *command], launcher.environment(extra))
    return Run(folder, job.code, job.output)
