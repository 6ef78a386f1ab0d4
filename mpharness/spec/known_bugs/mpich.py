"""The known bugs of MPICH, and of Intel MPI and MVAPICH, which derive from it."""

from itertools import product

from mpharness.spec.known_bugs.bug import ANY_KIND, KnownBug
from mpharness.spec.layouts import LAYOUTS

INTEL, MVAPICH = "Intel MPI 2021.19.2", "MVAPICH 4.1.0"
_TRIED = ("3.4.3", "4.0.2", "4.0.3", "4.1.1", "4.2.1", "4.3.0", "5.0.2")

DERIVED = tuple(name for name, kind in LAYOUTS.items() if kind.derive)
"""The layouts that have derived datatypes."""
_OFF_THE_POINTER = ("shifted", "backward")
_WITH_REQUESTS = ("immediate", "graph")
_SKIPPED = "Skipped on MPICH 5.0.2"


def _mpich(first: str, last: str) -> tuple[str, ...]:
    """Return the releases that were tried, from one to another."""
    return tuple(f"MPICH {each}" for each in _TRIED[_TRIED.index(first) : _TRIED.index(last) + 1])


def each_of(pattern: str, *choices: tuple[str, ...]) -> tuple[str, ...]:
    """Return the pattern with each combination of the choices in place of its braces."""
    return tuple(pattern.format(*words) for words in product(*choices))


_ALL = (*_mpich("3.4.3", "5.0.2"), INTEL, MVAPICH)

BUGS = (
    KnownBug(
        versions=("MPICH 3.4.1",),
        what="Each Ireduce_scatter_block of nothing keeps 32 bytes",
        issue="pmodels/mpich#5119",
        fixed_by="MPICH 5.0.2",
        calls=("reducescatter-*-0-*",),
        kinds=("leak",),
        program="empty_ireduce_scatter.py",
        output="it has grown",
        processes=1,
        options="--leak-check --case allreduce-sum-int32-1-inplace",
    ),
    KnownBug(
        versions=("MPICH 4.0.2",),
        what="Min and max of every unsigned type compare as signed",
        issue="pmodels/mpich#6083",
        fixed_by="MPICH 4.0.3",
        calls=("*-m??-uint*", "*-m??-MPI_UNSIGNED*"),
        program="unsigned_min.py",
        output="the minimum is 18446744073709551615",
    ),
    KnownBug(
        versions=_mpich("4.0.2", "4.0.3"),
        what="A reduction of float16 aborts the job",
        fixed_by="MPICH 4.1.1",
        found_as="Skipped, since the release is known",
        program="float16_allreduce.py 1",
        output="Assertion failed",
    ),
    KnownBug(
        versions=_mpich("4.0.2", "4.1.1"),
        what="Reduce of more than 2 KiB in place, to a root other than 0, segfaults",
        issue="pmodels/mpich#6540",
        fixed_by="MPICH 4.2.1",
        calls=("reduce-*-inplace-root*",),
        fewest_bytes=2049,
        kinds=("crash",),
        program="reduce_in_place.py",
        output="Segmentation fault",
        case="reduce-sum-int32-1031-inplace-root1",
    ),
    KnownBug(
        versions=(*_mpich("4.0.2", "4.0.3"), INTEL),
        what="At 2 ranks, a persistent Allgather that is started again gives stale data",
        fixed_by="MPICH 4.1.1",
        most_ranks=2,
        calls=("allgather-*graph*",),
        program="persistent.py Allgather",
        output="start 2 left",
    ),
    KnownBug(
        versions=(*_mpich("4.0.2", "4.2.1"), INTEL),
        what="A persistent Gather gives wrong data",
        fixed_by="MPICH 4.3.0",
        calls=("gather-*graph*",),
        program="persistent.py Gather",
        output="start 1 left",
    ),
    KnownBug(
        versions=(*_mpich("4.0.2", "4.3.0"), INTEL, MVAPICH),
        what="A persistent Scatter that is started again gives stale data, or at 3 ranks an error",
        fixed_by="MPICH 5.0.2",
        calls=("scatter-*graph*",),
        kinds=("wrong-value", "error"),
        program="persistent.py Scatter",
        output="start 2 left",
        case="scatter-int32-61-outofplace-graph2",
    ),
    KnownBug(
        versions=(*_mpich("4.0.2", "4.2.1"), INTEL),
        what="A persistent Allgather over an intercommunicator gives wrong data",
        fixed_by="MPICH 4.3.0",
        calls=("allgather-*-on.inter*-graph*",),
        program="inter_persistent.py Allgather",
        output="start 1 left",
        processes=3,
    ),
    KnownBug(
        versions=(*_mpich("4.0.2", "4.3.0"), INTEL, MVAPICH),
        what="A persistent Reduce_scatter_block over an intercommunicator gives stale data when it is "
        "started again",
        fixed_by="MPICH 5.0.2",
        calls=("reducescatter-*-on.inter*-graph*",),
        program="inter_persistent.py Reduce_scatter_block",
        output="start 2 left",
        processes=3,
    ),
    KnownBug(
        versions=(*_mpich("4.0.2", "4.3.0"), MVAPICH),
        what="At 4 ranks, a Gather of 512 float16 loses half of the blocks",
        fixed_by="MPICH 5.0.2",
        calls=("gather-float16-*",),
        program="float16_gather.py",
        output="elements are wrong",
        processes=4,
        case="gather-float16-512-outofplace",
    ),
    KnownBug(
        versions=(*_mpich("3.4.3", "4.0.3"), INTEL),
        what="Ialltoallw in place is wrong, or fails as truncated, if a rank's types differ in size. So is "
        "the persistent form",
        fixed_by="MPICH 4.1.1",
        calls=each_of("alltoallw-*-inplace*-layout.{}*-{}*", (*DERIVED, "empty"), _WITH_REQUESTS),
        kinds=("wrong-value", "error"),
        program="ialltoallw_types.py",
        output="it received",
        case="alltoallw-int16-108-inplace-parts.equal-layout.contiguous-immediate",
    ),
    KnownBug(
        versions=(*_mpich("3.4.3", "4.3.0"), MVAPICH),
        what="On a torus with two dimensions of size 1, Neighbor_alltoall swaps those dimensions' blocks. "
        "So do all its forms",
        fixed_by="MPICH 5.0.2",
        calls=("neighboralltoall*-on.torus*",),
        kinds=("wrong-value", "error"),
        program="neighbor_order.py Neighbor_alltoall torus",
        output="it received",
        processes=1,
    ),
    KnownBug(
        versions=(*_mpich("3.4.3", "4.3.0"), MVAPICH),
        what="Neighbor_alltoall matches a graph's repeated edges in reverse order. So do all its forms",
        fixed_by="MPICH 5.0.2",
        calls=each_of("neighboralltoall*-on.{}*", ("multigraph", "directed", "lopsided")),
        kinds=("wrong-value", "error"),
        program="neighbor_order.py Neighbor_alltoall graph",
        output="it received",
        processes=1,
    ),
    KnownBug(
        versions=(INTEL,),
        what="In a periodic dimension of size 1 or 2, Neighbor_alltoall swaps the two neighbors' blocks. "
        "So do all its forms",
        calls=(
            *each_of("neighboralltoall*-on.{}*", ("ring", "cylinder", "torus")),
            "neighboralltoall*-outofplace-random",  # Its topology is the ring.
        ),
        kinds=("wrong-value", "error"),
        program="neighbor_order.py Neighbor_alltoall ring",
        output="it received",
        processes=1,
    ),
    KnownBug(
        versions=_mpich("3.4.3", "4.0.3"),
        what="On one rank, Allgatherv ignores its displacement",
        issue="pmodels/mpich#6374",
        fixed_by="MPICH 4.1.1",
        most_ranks=1,
        calls=("allgatherv-*-outofplace*-layout.*",),
        kinds=("wrong-value", "overrun"),
        program="lone_allgatherv.py",
        output="it gathered",
        processes=1,
    ),
    KnownBug(
        versions=_ALL,
        what="Gather, Scatter, their `v` forms and Allgatherv hang, divide by zero or leave a message "
        "behind, if one rank describes nothing by an empty type and another by a count of 0",
        calls=each_of("{}-*-layout.empty*", ("gather", "gatherv", "scatter", "scatterv", "allgatherv")),
        kinds=ANY_KIND,
        found_as=f"Hang. {_SKIPPED}",
        program="empty_exchange.py",
        output="Igather, Igatherv, Iscatter, Iscatterv, .*Iallgatherv",
        case="scatterv-int32-0-outofplace-layout.empty",
    ),
    KnownBug(
        versions=_ALL,
        what="So do Bcast, Allgather and Alltoall",
        calls=each_of("{}-*-layout.empty*", ("broadcast", "allgather", "alltoall")),
        kinds=ANY_KIND,
        found_as=f"Hang. {_SKIPPED}",
        program="empty_exchange.py",
        output="Ibcast, .*Iallgather, .*Ialltoall",
        case="alltoall-int32-0-outofplace-layout.empty-immediate",
    ),
    KnownBug(
        versions=(*_mpich("4.0.2", "5.0.2"), INTEL, MVAPICH),
        what="Exscan refuses a null receive buffer on rank 0, where it is not significant",
        calls=("exscan-*-outofplace*-layout.null*",),
        kinds=("error",),
        found_as=f"Failure. {_SKIPPED}",
        program="null_pointers.py Exscan",
        output="Invalid buffer pointer",
        case="exscan-sum-int32-3-outofplace-layout.null",
    ),
    KnownBug(
        versions=_ALL,
        what="Reduce_scatter of a resized type, under an op that does not commute, corrupts the heap",
        calls=each_of("reducescatter*-usercompose-*-layout.{}*", ("resized", "interleaved")),
        kinds=ANY_KIND,
        found_as=f"Failure or crash. {_SKIPPED}",
        program="user_op_types.py resized",
        output="free|Segmentation fault|are wrong",
        case="reducescatter-usercompose-uint8-6-outofplace-layout.resized-immediate",
    ),
    KnownBug(
        versions=(*_mpich("3.4.3", "5.0.2"), MVAPICH),
        what="A long Allgatherv is wrong, hangs or fails as truncated if the ranks count the same data in "
        "different types",
        calls=each_of("allgatherv-*-layout.{}*", DERIVED),
        fewest_bytes=80 << 10,
        kinds=ANY_KIND,
        found_as=f"Failure or hang. {_SKIPPED}",
        program="allgatherv_types.py",
        output="truncated|Timeout|wrong data",
        processes=3,
        case="allgatherv-float64-9000-outofplace-parts.sparse-layout.shifted-immediate",
    ),
    KnownBug(
        versions=_ALL,
        what="Ibcast over an intercommunicator delivers nothing from a root that is not the first of its "
        "group. Nor does the persistent form",
        calls=each_of("broadcast-*-root*-on.inter*-{}*", _WITH_REQUESTS),
        found_as=f"Failure. {_SKIPPED}",
        program="inter_ibcast.py",
        output="it received",
        processes=4,
        case="broadcast-int32-3-inplace-root1-on.interhalf-immediate",
    ),
    KnownBug(
        versions=("MPICH 5.0.2",),
        what="Over an intercommunicator, an Ibcast each way and then a persistent Bcast never end",
        found_as="Skipped by `--suite algorithms`",
        program="inter_bcast_init.py",
        output="Timeout",
        processes=5,
    ),
    KnownBug(
        versions=(*_mpich("3.4.3", "5.0.2"), MVAPICH),
        what="A long Gather over an intercommunicator is wrong or hangs if the root's type differs from "
        "the senders'. Scatter hangs too",
        calls=each_of("{}-*-layout.{}-on.inter*", ("gather", "scatter"), DERIVED),
        fewest_bytes=2048,
        kinds=("wrong-value", "hang"),
        found_as=f"Failure or hang. {_SKIPPED}",
        program="inter_gather.py",
        output="wrong data",
        processes=3,
        case="gather-float64-2304-outofplace-layout.contiguous-on.interone",
    ),
    KnownBug(
        versions=("MPICH 5.0.2",),
        what="With a NaN or both zeros among the inputs, min and max give ranks different bits",
        found_as="Note",
    ),
    KnownBug(
        versions=("MPICH 5.0.2",),
        what="A long Gather in place of pairs that have padding returns `Invalid datatype`",
        calls=("gather-MPI_*_INT-*-inplace*",),
        kinds=("error",),
        found_as=_SKIPPED,
        program="gather_in_place_pairs.py",
        output="Invalid datatype",
        processes=8,
        case="gather-MPI_LONG_INT-4099-inplace-root5",
    ),
    KnownBug(
        versions=(INTEL,),
        what="Allgather is wrong, or fails as truncated, if a rank sends and receives in different types",
        calls=each_of("allgather-*-outofplace*-layout.{}*", DERIVED),
        kinds=("wrong-value", "error"),
        program="mixed_types.py Allgather 36",
        output="wrong data|truncated|Segmentation fault",
        processes=3,
        case="allgather-float64-18-outofplace-layout.contiguous",
    ),
    KnownBug(
        versions=(INTEL,),
        what="A long Iallgatherv is wrong or hangs if the ranks count the same data in different types",
        calls=each_of("allgatherv-*-layout.{}*-{}*", DERIVED, _WITH_REQUESTS),
        fewest_bytes=80 << 10,
        kinds=ANY_KIND,
        program="iallgatherv_uneven.py",
        output="wrong data|Timeout",
        processes=3,
        case="allgatherv-float64-9000-outofplace-parts.sparse-layout.shifted-immediate",
    ),
    KnownBug(
        versions=(INTEL,),
        what="Allreduce and Reduce by a user op misplace a type whose lower bound is not 0",
        calls=each_of("{}-user*-layout.{}*", ("allreduce", "reduce"), _OFF_THE_POINTER),
        kinds=("wrong-value", "overrun", "crash"),
        program="reduce_types.py Allreduce shifted",
        output="are wrong",
        processes=3,
        case="allreduce-usersum-int32-3-inplace-layout.shifted",
    ),
    KnownBug(
        versions=(INTEL,),
        what="A long Reduce by a user op overruns its own buffers on types that interleave",
        calls=("reduce-user*-layout.interleaved*",),
        kinds=("wrong-value", "crash"),
        program="reduce_types.py Reduce columns",
        output="are wrong|Segmentation fault|Aborted",
        processes=3,
        case="reduce-usersum-int32-1026-outofplace-layout.interleaved",
    ),
    KnownBug(
        versions=(MVAPICH,),
        what="Messages of float16 from 16 KiB on fail as truncated, or abort the job. In a group they "
        "may arrive wrong",
        calls=("*-float16-*",),
        fewest_bytes=16384,
        kinds=("wrong-value", "error", "crash"),
        program="float16_allreduce.py 8192",
        output="Message truncated",
    ),
)
