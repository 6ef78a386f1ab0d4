"""What `make matrix` knows of a released library, and how it installs one."""

import json
import os
import shutil
import subprocess
import sysconfig
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tests.jobs import OPEN_MPI_FLAGS, ROOT, Mpi

DEBIAN_LIB = f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}"


class Search(NamedTuple):
    """A run of `--suite algorithms` that must find a bug. It names a collective, and no variable."""

    program: str
    """That of the bug."""
    collective: str
    pattern: str
    """One of its failures must be in a case with such an id."""


@dataclass(frozen=True)
class Release:
    """One library, in a folder of its own with a Python from conda-forge."""

    name: str
    version: str
    """What a report must call it."""
    python: str
    conda: tuple = ()
    """The build string `h*` leaves out conda-forge's "external" builds, which are empty."""
    pip: tuple = ()
    apt: tuple = ()
    links: dict = field(default_factory=dict)
    """Symbolic links to make in the folder's `lib`, where mpi4py looks for a library by its usual name."""
    mpirun: str = "bin/mpirun"
    backend: str = "mpi"
    newest: bool = False
    """It also runs the programs of the bugs that it lacks, to show that they are correct programs."""
    judged: str = "all"
    """How much of the plain run is held to the known bugs: `all` or `none`."""
    algorithms_listed: bool = False
    """The known bugs explain all that its suite `algorithms` finds, so that `--algorithms` can judge it."""
    searches: tuple = ()
    good_cases: tuple = ()
    """Cases that must pass under settings that the plain run lacks: the processes, settings and id."""

    def launcher(self, folder):
        """Return the mpirun and the Python of its installation in `folder`."""
        paths = str(folder / self.mpirun), str(folder / "bin/python")
        if self.version.startswith("Open MPI"):  # Ranks that spin take five times as long on a busy machine.
            return Mpi(*paths, OPEN_MPI_FLAGS, {"OMPI_MCA_mpi_yield_when_idle": "1"})
        return Mpi(*paths)


class InstallError(Exception):
    """A release cannot be installed here. The message says why."""


def install(release, folder):
    """Install a release and mpharness's dependencies in `folder`, unless they are there already."""
    _install_debian_packages(release.apt)
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    conda, pip = [f"python={release.python}", "pip", *release.conda], [*dependencies, *release.pip]
    wanted, stamp = json.dumps([conda, pip, release.links]), folder / "installed.json"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    if not shutil.which("micromamba"):
        raise InstallError("micromamba is not on PATH. The matrix needs it to install from conda-forge")
    if (folder / "conda-meta").is_dir():
        shutil.rmtree(folder)
    _call(
        "micromamba",
        "create",
        "--yes",
        "--prefix",
        folder,
        "--override-channels",
        "-c",
        "conda-forge",
        *conda,
    )
    _call(folder / "bin/python", "-m", "pip", "install", *pip)
    for name, target in release.links.items():
        Path(folder, "lib", name).symlink_to(target)
    stamp.write_text(wanted)


def _install_debian_packages(packages):
    if not packages:
        return
    if not shutil.which("apt-get"):
        raise InstallError(f"it needs Debian 12's {', '.join(packages)}, and this system has no apt-get")
    status = subprocess.run(["dpkg", "--status", *packages], capture_output=True, text=True).stdout
    if status.count("Status: install ok installed") < len(packages):
        apt = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get"]
        if os.geteuid() != 0:
            apt.insert(0, "sudo")
        _call(*apt, "update")
        _call(*apt, "install", "--yes", "--no-install-recommends", *packages)


def _call(*command):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise InstallError(f"{' '.join(map(str, command))} failed:\n{done.stdout[-3000:]}")
