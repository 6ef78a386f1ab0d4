"""The releases of MPICH, Intel MPI and MVAPICH that `make matrix` tests."""

from tests.matrix.libraries import DEBIAN_LIB, Release, Search

RELEASES = (
    Release("mpich-3.4.1", "MPICH 3.4.1", "3.11", conda=("mpich=3.4.1=h*",), judged="none"),
    Release("mpich-3.4", "MPICH 3.4.3", "3.11", conda=("mpich=3.4.3=h*",)),
    Release("mpich-4.0", "MPICH 4.0.3", "3.11", pip=("mpich==4.0.3",)),
    Release(
        "mpich-4.0-debian",
        "MPICH 4.0.2",
        "3.12",
        apt=("mpich",),
        links={"libmpi.so.12": f"{DEBIAN_LIB}/libmpich.so.12"},
        mpirun="/usr/bin/mpirun.mpich",
    ),
    Release(
        "mpich-4.1",
        "MPICH 4.1.1",
        "3.12",
        conda=("mpich=4.1.1=h*",),
        searches=(Search("reduce_lone_root.py", "reduce", "reduce-sum-*-outofplace-ranks3@*CLIQUES=2"),),
    ),
    Release("mpich-4.2", "MPICH 4.2.1", "3.13", conda=("mpich=4.2.1=h*",)),
    Release("mpich-4.3", "MPICH 4.3.0", "3.14", conda=("mpich=4.3.0=h*",)),
    Release(
        "mpich-5.0",
        "MPICH 5.0.2",
        "3.14",
        pip=("mpich==5.0.2",),
        newest=True,
        algorithms_listed=True,
        searches=(
            Search("ibcast.py", "broadcast", "*-root*=tsp_scatterv_ring_allgatherv"),
            Search("early_ibarrier.py", "barrier", "*=tsp_recexch"),
        ),
    ),
    Release("intel-mpi", "Intel MPI 2021.19.2", "3.13", pip=("impi-rt==2021.19.3",), algorithms_listed=True),
    Release(
        "mvapich-4.1",
        "MVAPICH 4.1.0",
        "3.13",
        conda=("mvapich=4.1=h*",),
        links={"libmpi.so.12": "libmpi.so.0"},  # mpharness needs no link, but the bugs' programs do.
    ),
)
