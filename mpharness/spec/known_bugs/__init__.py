"""The known bugs of released libraries.

Reports name those that a failure matches, `make matrix` accepts no other failure, and
`python -m tests.matrix.page` writes the tables of docs/known-bugs.md from them.
"""

from mpharness.spec.known_bugs import (
    intel_mpi,
    intel_mpi_algorithms,
    mpich,
    mpich_algorithms,
    nccl,
    open_mpi,
    open_mpi_algorithms,
    torch,
)

KNOWN_BUGS = (
    *open_mpi.BUGS,
    *mpich.BUGS,
    *intel_mpi.BUGS,
    *open_mpi_algorithms.BUGS,
    *mpich_algorithms.BUGS,
    *intel_mpi_algorithms.BUGS,
    *torch.BUGS,
    *nccl.BUGS,
)
