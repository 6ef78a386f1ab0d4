"""The MPI library that mpi4py would load, found without loading it into this process."""

import os
import re
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

from mpharness.system.children import run_child
from mpharness.system.libmpi import MissingMpi, load_failure

MpiFamily = Literal["openmpi", "mpich"]
"""`mpich` includes the libraries that derive from it, such as Intel MPI and MVAPICH."""

_OPEN_MPI_FILE = re.compile(r"libmpi\.so\.[2-9]0\b|libmpi_ibm\.")
_ANSWER_SECONDS = 60.0
LOAD_MPI = """
from mpharness.system.libmpi import import_mpi
import mpi4py
mpi4py.rc(initialize=False, finalize=False)
import_mpi()
"""
"""With these lines a child loads the library that a rank would, and does not start it."""
_ASK = f"""{LOAD_MPI}
import runpy
runpy.run_module("mpi4py", run_name="__main__")
"""
"""It is `python -m mpi4py`, on the library that a rank would load."""


class MpiLibrary(NamedTuple):
    """An MPI library's file, with links resolved."""

    path: Path

    @property
    def family(self) -> MpiFamily:
        return "openmpi" if _OPEN_MPI_FILE.match(self.path.name) else "mpich"


def find_library() -> MpiLibrary:
    """Return the library that the ranks will load, or raise `MissingMpi`."""
    return MpiLibrary((_environments_own() or _reported_by_mpi4py()).resolve())


def _environments_own() -> Path | None:
    """Return the Python environment's library if mpi4py has no other choice.

    Asking mpi4py takes another Python, which would make the shortest run a seventh longer.
    """
    if sys.prefix == "/usr" or {"MPI4PY_LIBMPI", "MPI4PY_MPIABI", "LD_PRELOAD"} & os.environ.keys():
        return None
    package = find_spec("mpi4py")
    # An mpi4py that was built from source is linked to one library, and has no module for each family.
    if not (package and package.origin and any(Path(package.origin).parent.glob("MPI.mpich.*"))):
        return None
    paths = [Path(sys.prefix, "lib", name) for name in ("libmpi.so.12", "libmpi.so.40")]
    present = [path for path in paths if path.exists()]
    return present[0] if len(present) == 1 else None


def _reported_by_mpi4py() -> Path:
    ended = run_child([sys.executable, "-c", _ASK, "--mpi-library"], timeout=_ANSWER_SECONDS)
    paths = list(filter(os.path.isfile, ended.output.splitlines()))  # The library may print warnings too.
    if ended.code == 0 and paths:
        return Path(paths[-1])

    last_exception = re.split(r"^\w+Error: ", ended.output, flags=re.MULTILINE)[-1]
    raise MissingMpi(load_failure(last_exception.strip() or f"`python -m mpi4py` {ended.describe()}"))
