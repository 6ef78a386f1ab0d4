"""The releases of Open MPI that `make matrix` tests."""

from tests.matrix.libraries import DEBIAN_LIB, Release, Search

_UCC = {"OMPI_MCA_coll_ucc_enable": "1", "OMPI_MCA_coll_ucc_priority": "100"}

RELEASES = (
    Release(
        "openmpi-4.0",
        "Open MPI 4.0.1",
        "3.11",
        conda=("openmpi=4.0.1=h*",),
        searches=(Search("alltoall_one_request.py", "alltoall", "*_algorithm=4@*_max_requests=1"),),
    ),
    Release("openmpi-4.1.1", "Open MPI 4.1.1", "3.11", conda=("openmpi=4.1.1=h*",), judged="none"),
    Release("openmpi-4.1", "Open MPI 4.1.6", "3.12", conda=("openmpi=4.1.6=h*",)),
    Release(
        "openmpi-4.1-debian",
        "Open MPI 4.1.4",
        "3.13",
        apt=("openmpi-bin",),
        links={"libmpi.so.40": f"{DEBIAN_LIB}/libmpi.so.40"},
        mpirun="/usr/bin/mpirun.openmpi",
    ),
    Release(
        "openmpi-5.0",
        "Open MPI 5.0.11",
        "3.14",
        conda=("openmpi=5.0.11=h*",),
        newest=True,
        algorithms_listed=True,
        searches=(Search("allgather_in_place.py", "allgather", "*-inplace@*_allgather_algorithm=7"),),
        # UCC reads the counts of a non-blocking call long after the call has returned.
        good_cases=((3, _UCC, "allgatherv-int32-4099-outofplace-offset1-random-group5"),),
    ),
)
