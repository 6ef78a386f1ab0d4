"""What the launcher meant this process to be, read from the environment before MPI starts."""

import os
from typing import NamedTuple


class Launch(NamedTuple):
    launcher: str
    process: int
    processes: int | None


# Innermost first: an mpirun inside a Slurm allocation leaves Slurm's variables in place.
_VARIABLES = (
    ("Open MPI's mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("a PMI launcher, such as MPICH's mpirun", "PMI_RANK", "PMI_SIZE"),
    ("Slurm's srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


def launched() -> Launch | None:
    """`None` if no launcher started this process."""
    for launcher, process, processes in _VARIABLES:
        if process in os.environ and processes in os.environ:
            return Launch(launcher, int(os.environ[process]), int(os.environ[processes]))
    if "PMIX_RANK" in os.environ:
        return Launch("a PMIx launcher", int(os.environ["PMIX_RANK"]), None)
    return None
