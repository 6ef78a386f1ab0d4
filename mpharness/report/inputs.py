"""Finds the files that a run reads, so that no output overwrites one."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from mpharness.report.overwriting import NamedFile
from mpharness.spec.options import Options

_VARIABLES = ("MPI4PY_LIBMPI", "NCCL_CONF_FILE", "NCCL_TOPO_FILE", "NCCL_GRAPH_FILE", "HYDRA_HOST_FILE")


def inputs_of(
    options: Options, folder: Path = Path(), environment: Mapping[str, str] = os.environ
) -> list[NamedFile]:
    """Return the files that a run with these options may read, if it is started in this folder."""
    named = [("the --data file", options.data_file), ("the --library", options.library)]
    named += [("a --disable list", path) for path in options.disable_files]
    named += [("an --expect list", path) for path in options.expect_files]
    named += [("the backend's code", path) for path in _backend_files(options.backend, environment)]
    named += [(f"named by {name}", environment.get(name)) for name in _VARIABLES]
    named += [
        ("named by LD_PRELOAD", path)
        for path in environment.get("LD_PRELOAD", "").replace(" ", ":").split(":")
    ]
    named += [("named by --env", value) for _, values in options.selection.settings for value in values]
    inputs: list[NamedFile] = [(role, folder / path) for role, path in named if path]
    if options.library:
        with suppress(OSError, ValueError):
            inputs += [("the --library", path) for path in (folder / options.library).glob("*.so*")]
    return inputs


def _backend_files(backend: str, environment: Mapping[str, str]) -> list[str]:
    """Return where the code of a plug-in may lie. Nothing is imported, since that could start MPI."""
    module = backend.rpartition(":")[0].strip()
    if not module or module.endswith(".py"):
        return [module]
    files = []
    for root in (".", *environment.get("PYTHONPATH", "").split(os.pathsep), *sys.path):
        for name in module.split("."):
            root = os.path.join(root, name)
            files += [f"{root}.py", os.path.join(root, "__init__.py")]
    return files
