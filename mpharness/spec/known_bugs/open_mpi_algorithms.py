"""The known bugs of Open MPI that show only under a forced algorithm."""

from mpharness.spec.known_bugs.bug import KnownBug

BUGS = (
    KnownBug(
        versions=("Open MPI 4.0.1",),
        what="Alltoall leaves a block unwritten",
        issue="open-mpi/ompi#6744",
        settings={
            "OMPI_MCA_coll_tuned_use_dynamic_rules": "1",
            "OMPI_MCA_coll_tuned_alltoall_algorithm": "4",
            "OMPI_MCA_coll_tuned_alltoall_algorithm_max_requests": "1",
        },
        calls=("alltoall-*_max_requests=1*",),
        program="alltoall_one_request.py",
        output="it received",
        processes=3,
    ),
    KnownBug(
        versions=("Open MPI 5.0.11",),
        what="Allgather in place moves nothing",
        settings={
            "OMPI_MCA_coll_tuned_use_dynamic_rules": "1",
            "OMPI_MCA_coll_tuned_allgather_algorithm": "7",
        },
        calls=("allgather-*-inplace*",),
        program="allgather_in_place.py",
        output="it gathered",
        case="allgather-int32-1-inplace",
    ),
    KnownBug(
        versions=("Open MPI 5.0.11",),
        what="Bcast is wrong if the ranks' types differ",
        found_as="Failure, crash or hang",
        settings={"OMPI_MCA_coll_tuned_use_dynamic_rules": "1", "OMPI_MCA_coll_tuned_bcast_algorithm": "4"},
        program="strided_blocks.py Bcast",
        output="are wrong",
        processes=5,
    ),
    KnownBug(
        versions=("Open MPI 5.0.11",),
        what="Bcast is wrong if the ranks' types differ",
        found_as="Failure, crash or hang",
        settings={"OMPI_MCA_coll_tuned_use_dynamic_rules": "1", "OMPI_MCA_coll_tuned_bcast_algorithm": "9"},
        program="strided_blocks.py Bcast",
        output="are wrong",
        processes=5,
    ),
    KnownBug(
        versions=("Open MPI 5.0.11",),
        what="A Bcast in segments is wrong if the ranks' types differ",
        found_as="Failure, crash or hang",
        settings={
            "OMPI_MCA_coll_tuned_use_dynamic_rules": "1",
            "OMPI_MCA_coll_tuned_bcast_algorithm": "6",
            "OMPI_MCA_coll_tuned_bcast_algorithm_segmentsize": "200",
        },
        program="strided_blocks.py Bcast",
        output="are wrong",
        processes=5,
    ),
    KnownBug(
        versions=("Open MPI 5.0.11",),
        what="Allgather misplaces derived datatypes",
        found_as="Failure, crash or hang",
        settings={
            "OMPI_MCA_coll_tuned_use_dynamic_rules": "1",
            "OMPI_MCA_coll_tuned_allgather_algorithm": "7",
        },
        program="strided_blocks.py Allgather",
        output="are wrong",
        processes=5,
    ),
)
