"""The known bugs of Open MPI that show only under a forced algorithm."""

from mpharness.spec.known_bugs.bug import ANY_KIND, DERIVED, OFF_THE_POINTER, KnownBug, each_of
from mpharness.spec.known_bugs.open_mpi import NEWEST
from mpharness.spec.settings import DYNAMIC_RULES

_TUNED = {DYNAMIC_RULES: "1"}
_ADAPT = {"OMPI_MCA_coll_adapt_priority": "100"}
_DERIVED_BCAST = each_of("broadcast-*-layout.{}*", DERIVED)
_MIXED_UP = "MPI_ERR_TRUNCATE|Timeout|corrupt|are wrong|Segmentation fault"

BUGS = (
    KnownBug(
        versions=("Open MPI 4.0.1",),
        what="Alltoall leaves a block unwritten",
        issue="open-mpi/ompi#6744",
        settings={
            "OMPI_MCA_coll_tuned_alltoall_algorithm": "4",
            "OMPI_MCA_coll_tuned_alltoall_algorithm_max_requests": "1",
        },
        calls=("alltoall-*_max_requests=1*",),
        program="alltoall_one_request.py",
        program_settings=_TUNED,
        output="it received",
        processes=3,
    ),
    KnownBug(
        versions=(NEWEST,),
        what="Allgather in place moves nothing",
        settings={"OMPI_MCA_coll_tuned_allgather_algorithm": "7"},
        calls=("allgather-*-inplace*",),
        program="allgather_in_place.py",
        program_settings=_TUNED,
        output="it gathered",
    ),
    KnownBug(
        versions=(NEWEST,),
        what="Allgather misplaces derived datatypes",
        settings={"OMPI_MCA_coll_tuned_allgather_algorithm": "7"},
        calls=each_of("allgather-*-layout.{}*", DERIVED),
        kinds=ANY_KIND,
        program="strided_blocks.py Allgather",
        program_settings=_TUNED,
        output="are wrong|Segmentation fault",
        processes=5,
    ),
    KnownBug(
        versions=(NEWEST,),
        what="Bcast fails if the ranks count the same data in different types",
        settings={"OMPI_MCA_coll_tuned_bcast_algorithm": "4,8,9"},
        calls=_DERIVED_BCAST,
        kinds=ANY_KIND,
        program="root_in_one_item.py Bcast 9000",
        program_settings=_TUNED,
        output=_MIXED_UP,
        processes=3,
    ),
    KnownBug(
        versions=(NEWEST,),
        what="A Bcast in segments fails if the ranks count the same data in different types",
        settings={"OMPI_MCA_coll_tuned_bcast_algorithm_segmentsize": "200"},
        calls=_DERIVED_BCAST,
        kinds=ANY_KIND,
        program="root_in_one_item.py Bcast 9000",
        program_settings=_TUNED | {"OMPI_MCA_coll_tuned_bcast_algorithm": "6"},
        output=_MIXED_UP,
        processes=3,
    ),
    KnownBug(
        versions=(NEWEST,),
        what="A Gather in segments fails if the ranks count the same data in different types",
        settings={
            "OMPI_MCA_coll_tuned_gather_algorithm": "3",
            "OMPI_MCA_coll_tuned_gather_algorithm_segmentsize": "200",
        },
        calls=each_of("gather-*-layout.{}*", DERIVED),
        kinds=ANY_KIND,
        program="root_in_one_item.py Gather 9000",
        program_settings=_TUNED,
        output=_MIXED_UP,
        processes=3,
    ),
    KnownBug(
        versions=(NEWEST,),
        what="The chain of Ibcast fails if the ranks count the same data in different types",
        settings={"OMPI_MCA_coll_libnbc_ibcast_algorithm": "3"},
        calls=_DERIVED_BCAST,
        kinds=ANY_KIND,
        program="root_in_one_item.py Ibcast 9000",
        output=_MIXED_UP + "|Error in NBC",
        processes=3,
    ),
    KnownBug(
        versions=(NEWEST,),
        what="Under the component `adapt`, Bcast and Ibcast in segments fail if the ranks count the same "
        "data in different types",
        settings={"OMPI_MCA_coll_adapt_bcast_segment_size": "200"},
        calls=_DERIVED_BCAST,
        kinds=ANY_KIND,
        program="root_in_one_item.py Ibcast 9000",
        program_settings=_ADAPT,
        output=_MIXED_UP,
        processes=3,
    ),
    KnownBug(
        versions=(NEWEST,),
        what="The ring of Iallreduce corrupts the heap on a type whose lower bound is not 0. Algorithm 3 "
        "takes it for small counts",
        settings={"OMPI_MCA_coll_libnbc_iallreduce_algorithm": "1,3"},
        calls=each_of("allreduce-*-layout.{}*", OFF_THE_POINTER),
        kinds=ANY_KIND,
        program="far_reduction.py Iallreduce 1",
        output="Segmentation fault",
        processes=5,
    ),
    KnownBug(
        versions=(NEWEST,),
        what="Ireduce of an empty type divides by zero",
        settings={"OMPI_MCA_coll_libnbc_ireduce_algorithm": "1,3"},
        calls=("reduce-*-layout.empty*",),
        kinds=("crash",),
        program="empty_type.py Ireduce all",
        output="Floating point exception",
        processes=5,
    ),
    KnownBug(
        versions=(NEWEST,),
        what="Under the component `sm`, Reduce and Allreduce of an empty type divide by zero",
        settings={"OMPI_MCA_coll_sm_priority": "39"},
        calls=("reduce-*-layout.empty*", "allreduce-*-layout.empty*"),
        kinds=("crash",),
        program="empty_type.py Allreduce all",
        output="Floating point exception",
    ),
    KnownBug(
        versions=(NEWEST,),
        what="Under the component `sm`, Reduce and Allreduce are wrong if a type's items interleave",
        settings={"OMPI_MCA_coll_sm_priority": "39"},
        calls=("reduce-*-layout.interleaved*", "allreduce-*-layout.interleaved*"),
        kinds=ANY_KIND,
        program="reduce_types.py Allreduce columns",
        output="are wrong",
        processes=3,
    ),
)
