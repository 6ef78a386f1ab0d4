"""The command that runs a case again, with the library's settings from the environment."""

import os
import re
import shlex
from collections.abc import Mapping
from typing import NamedTuple

from mpharness.spec.ids import case_command
from mpharness.spec.options import Options
from mpharness.spec.settings import needs_fresh_processes
from mpharness.system.launched import SUPERVISOR_VARIABLE, launched

_OF_MPI = re.compile(r"MPI4PY_LIBMPI$|(OMPI_MCA|MPIR_CVAR|MPICH|I_MPI|MV2|MVP|UCC|HCOLL)_")
_OF_NCCL = re.compile(r"[NR]CCL_")
_OF_TORCH = re.compile(r"(TORCH_NCCL|GLOO)_")
_OF_ALL = re.compile(r"LD_PRELOAD$|(UCX|FI)_")
_NOT_THE_USERS = re.compile(
    r"""OMPI_MCA_(orte|ess|pmix|rmaps|hwloc|plm|routed|ras|PREFIXES|num_procs|initial_wdir|cpu_type
        |mpi_oversubscribe|shmem_RUNTIME|mca_base_env_list)
    |MPIR_CVAR_(COREDUMP_ON_ABORT|CH3_INTERFACE_HOSTNAME)|MPICH_INTERFACE_HOSTNAME
    |I_MPI_(INFO|PIN_|HYDRA|ROOT|MPIRUN|BASE_PATH|JOB_|INTERNAL_|RETURN_WIN_|CBWR$)|FI_NO_BACKTRACE
    |NCCL_(HOSTID|COMM_ID|VERSION|LIBRARY)$""",
    re.VERBOSE,
)
"""Launchers, images and mpharness itself set these, and most hold for one process or one job alone."""
_SET_BY_TORCHRUN = (("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1"),)
_SET_BY_INTEL_MPI = (("I_MPI_BIND_WIN_ALLOCATE", "localalloc"),)
_WITHOUT_MPI = ("nccl", "rccl", "torch-gloo", "torch-nccl", "torch-symm")


def library_settings(
    backend: str, options: Options, environment: Mapping[str, str] = os.environ
) -> dict[str, str]:
    """Return the variables that steer the backend's library, less those that case ids carry."""
    patterns = [_OF_ALL]
    if backend not in _WITHOUT_MPI:
        patterns.append(_OF_MPI)
    if backend not in ("mpi", "mpi-cuda"):
        patterns.append(_OF_NCCL)
    if backend not in ("mpi", "mpi-cuda", "nccl", "rccl"):
        patterns.append(_OF_TORCH)
    in_ids = {name for name, _ in options.selection.settings}
    by_launcher = _SET_BY_TORCHRUN if "TORCHELASTIC_RUN_ID" in environment else _SET_BY_INTEL_MPI
    return {
        name: value
        for name, value in sorted(environment.items())
        if any(pattern.match(name) for pattern in patterns)
        and not _NOT_THE_USERS.match(name)
        and name not in in_ids
        and (name, value) not in by_launcher
    }


def _launch_words(processes: int, options: Options) -> list[str]:
    """Return the words that start this many processes as this job's were started."""
    launch, supervised = launched(), ["mpharness", "--np", str(processes)]
    if launch is None or launch.mpi:
        return supervised
    settings = [
        *options.selection.settings,
        *(pair for case in options.selection.cases for pair in case.settings),
    ]
    if SUPERVISOR_VARIABLE in os.environ or any(needs_fresh_processes(name) for name, _ in settings):
        return [*supervised, "--launcher", "torchrun"]
    on_node = os.environ.get("LOCAL_WORLD_SIZE", "")
    nodes = os.environ.get("GROUP_WORLD_SIZE", "")
    layout = ["--standalone", "--nproc-per-node", str(processes)]
    if (
        on_node.isdecimal()
        and nodes.isdecimal()
        and int(nodes) > 1
        and int(on_node) * int(nodes) == processes
    ):
        layout = ["--nnodes", nodes, "--nproc-per-node", on_node, "--rdzv-backend", "c10d"]
        layout += ["--rdzv-endpoint", os.environ.get("MASTER_ADDR", "")]
    return ["torchrun", *layout, "-m", "mpharness"]


class ReplayCommand(NamedTuple):
    """What a command needs to repeat a run, apart from the run's options."""

    processes: int
    settings: dict[str, str]

    def for_run(self, options: Options, seed: int, subcommand: str = "") -> str:
        """Return the command without a selection. With ` --case ID` after it, it replays a case."""
        words = _launch_words(self.processes, options)
        if subcommand:
            words.insert(words.index("mpharness") + 1, subcommand)
        if self.settings:
            words = ["env", *(f"{name}={value}" for name, value in self.settings.items()), *words]
        for flag, value, default in (
            ("-g", options.ranks_per_process, 1),
            ("--backend", options.backend, "auto"),
            ("--library", options.library, None),
            ("--data", options.data_file, None),
        ):
            if value != default:
                words += [flag, str(value)]
        if options.mps:
            words.append("--mps")
        if options.strict:
            words.append("--strict")
        return shlex.join([*words, "--seed", str(seed)])

    def for_case(self, options: Options, seed: int, case_id: str, soak: float = 0) -> str:
        """Return the command that replays one case, as `case_command` writes it."""
        return case_command(self.for_run(options, seed), case_id, soak)
