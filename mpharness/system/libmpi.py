"""Whether a job can do without MPI, how its library is loaded, and advice for when none can be."""

import os
import re
import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from mpharness.spec.errors import UsageError
from mpharness.system.launched import launched

_USUAL_NAME = "libmpi.so.12"
"""mpi4py's wheels ask for MPICH by this name."""
_OTHER_NAMES = ("libmpi.so.0", "libmpich.so.12", "libmpi_cray.so.12")
"""MVAPICH's, Debian's and Cray's names for a library with MPICH's interface."""
_ABSENT = re.compile(r"libmpi\.so[.\d]*: cannot open")


class MissingMpi(UsageError):
    """No MPI library can be loaded."""


def would_test_mpi(backend: str, library: str | None = None) -> bool:
    """Return whether this backend is MPI in a job that has MPI."""
    if backend.lower() == "auto":
        from mpharness.system.gpus import has_gpu, has_rocm

        return not (library or has_gpu() or has_rocm())
    return backend.lower() in ("mpi", "mpi-cuda")


def needs_mpi(backend: str, library: str | None = None) -> bool:
    """Return whether a job on this backend must be refused where it has no MPI.

    Without a GPU, `auto` falls back on torch's Gloo, unless the user has named an MPI library to test.
    """
    if backend.lower() == "auto":
        launch = launched()
        if (launch and not launch.mpi) or ("MPI4PY_LIBMPI" not in os.environ and find_spec("torch")):
            return False
    return would_test_mpi(backend, library)


def import_mpi() -> ModuleType:
    """Return `mpi4py.MPI`, also on a library that has MPICH's interface under another name."""
    if "mpi4py.MPI" not in sys.modules:
        chosen = os.environ.get("MPI4PY_LIBMPI", "")
        if os.path.basename(chosen) in _OTHER_NAMES:  # Another library of the usual name must not come first.
            _load_as_mpich(_mpich_by_another_name())
    try:
        return import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:
        if not (_found_nothing(str(error)) and _load_as_mpich(_mpich_by_another_name())):
            raise
    return import_module("mpi4py.MPI")


def _load_as_mpich(library: str | None) -> bool:
    from mpharness.system.library_alias import load_as

    # All that have MPICH's interface export its MPI_DUP_FN. Old Open MPIs are named libmpi.so.0 too.
    return library is not None and load_as(_USUAL_NAME, library, exporting="MPIR_Dup_fn")


def _found_nothing(error: str) -> bool:
    """Return whether mpi4py missed the usual name. If it met a broken library, no other takes its place."""
    tried = [line for line in error.splitlines() if line and line != "cannot load MPI library"]
    return f"{_USUAL_NAME}: cannot open" in error and all(map(_ABSENT.search, tried))


def load_failure(error: str) -> str:
    """Return a sentence on why no MPI library loads, and one on what to do. `error` is mpi4py's message."""
    cause = error.strip().partition("\n")[0]
    return f"no MPI library could be loaded ({cause}). {how_to_load(error)}"


def how_to_load(error: str) -> str:
    """Return what to do about this message of mpi4py's."""
    chosen = os.environ.get("MPI4PY_LIBMPI")
    if "No module named 'mpi4py'" in error or "No module named mpi4py" in error:
        return f"Run `{sys.executable} -m pip install mpi4py`"
    if _found_nothing(error) and (library := _mpich_by_another_name()):
        return (
            f"mpi4py looks for {_USUAL_NAME}, and {library} does not load in its place. Build mpi4py for "
            "that library with `pip install --force-reinstall --no-binary mpi4py mpi4py`"
        )
    if chosen:
        return f"MPI4PY_LIBMPI is {chosen}: correct it, or unset it and run `pip install mpich`"
    return (
        "Install one with `pip install mpich`, load your cluster's MPI module, or name one in MPI4PY_LIBMPI"
    )


def _mpich_by_another_name() -> str | None:
    import glob

    chosen = os.environ.get("MPI4PY_LIBMPI")
    folders = [f"{sys.prefix}/lib", *os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)]
    folders += glob.glob("/usr/lib/*-linux-gnu")
    names: tuple[str, ...] = _OTHER_NAMES
    if chosen and os.path.isdir(chosen):
        folders = [chosen]
    elif chosen:
        names = (chosen,)  # Joining a folder to an absolute path gives that path.
    paths = (os.path.join(folder, name) for folder in folders if folder for name in names)
    return next(filter(os.path.isfile, paths), None)
