"""The confirmed bugs of the MPICH that `mpharness[mpich]` installs, whose cases a run skips and names.

Installations check themselves against that library, so its plain run must pass. docs/known-bugs.md
describes each bug, and `--case` still runs a case that shows it.

`spec.known_bugs` cannot serve here. Its patterns name what a bug may explain, which takes in calls that are
right, and it lists only those algorithms for which a program shows the bug.
"""

import re
from collections.abc import Callable

from mpi4py import MPI

from mpharness.spec.cases import PLAIN, Case
from mpharness.spec.layouts import LAYOUTS, PACKED
from mpharness.spec.ops import OPS
from mpharness.spec.options import Selection
from mpharness.spec.topologies import TOPOLOGIES

_WITH_EMPTY_TYPES = (
    *("broadcast", "gather", "gatherv", "scatter", "scatterv"),
    *("allgather", "allgatherv", "alltoall"),
)
_PADDED_PAIRS = ("MPI_DOUBLE_INT", "MPI_LONG_INT", "MPI_SHORT_INT", "MPI_LONG_DOUBLE_INT")
_RESIZED = ("resized", "interleaved")
_SHORT_GATHER = 2048
_SHORT_ALLGATHERV = 80 << 10
"""From so many bytes on, the library changes its algorithm."""
_MISPLACES_DERIVED_TYPES = re.compile(
    r"""MPIR_CVAR_(
        I(GATHER|SCATTER|ALLGATHERV?|ALLTOALLV?|REDUCE_SCATTER(_BLOCK)?|SCAN)_INTRA_ALGORITHM=tsp_\w+
        | ALL(GATHER|TOALL)_INTRA_ALGORITHM=(k_brucks|recexch_\w+)
        | ALLREDUCE_INTRA_ALGORITHM=(recursive_multiplying|tree|recexch|ring|k_\w+)
        | IALLREDUCE_INTRA_ALGORITHM=tsp_(ring|recexch\w+)
        | IBCAST_\w+_CHUNK_SIZE=\d+
    )""",
    re.VERBOSE,
)
_RING_OF_ALLGATHERV = "MPIR_CVAR_ALLGATHERV_INTRA_ALGORITHM=ring"
_PIECE_OF_A_RING = 32 << 10
_NEEDS_A_PEER = re.compile(r"MPIR_CVAR_IREDUCE(_SCATTER(_BLOCK)?)?_INTRA_ALGORITHM=tsp_(tree|ring|recexch)")


def bugs_to_skip(selection: Selection | None) -> Callable[[Case, int], str | None] | None:
    """Return the `known_bug` of the MPI backend's contract, for a run of this selection."""
    if MPI.get_vendor() != ("MPICH", (5, 0, 2)) or (selection and selection.cases):
        return None
    may_force_each = selection is None or "algorithms" in selection.suites  # A session may run any suite.
    return _known_bug_of_algorithm if may_force_each else _known_bug


def _known_bug(call: Case, size: int) -> str | None:
    """Return the reason to skip a call in a job of `size` ranks, if it meets one of the bugs."""
    return _reason(_bug(call, call.ranks or size))


def _known_bug_of_algorithm(call: Case, size: int) -> str | None:
    """Return that reason also for the algorithms' bugs that end the processes, or spoil their heap.

    Each would cost the suite `algorithms` a restart, and a hang a whole timeout.
    """
    for name, value in call.settings:
        if value == "nb" and call.scenario == PLAIN:  # It makes the non-blocking call, and has its bugs.
            call = call._replace(scenario="immediate")
        elif bug := _bug_under(f"{name}={value}", call, call.ranks or size):
            return _reason(bug)
    return _known_bug(call, size)


def _reason(bug: str | None) -> str | None:
    return bug and f"a known bug of MPICH 5.0.2: {bug}"


def _bug(call: Case, size: int) -> str | None:
    if not (call.layout or call.topology or call.collective == "gather"):
        return None
    name, layout = call.collective, LAYOUTS.get(call.layout, PACKED)
    if layout.empty and name in _WITH_EMPTY_TYPES:
        return "it mishandles empty datatypes"
    if name == "exscan" and layout.null and call.elements and call.placement == "outofplace":
        return "Exscan refuses a null receive buffer on rank 0"
    if name == "gather" and size > 2 and call.largest_buffer(size) >= _SHORT_GATHER:
        if call.dtype in _PADDED_PAIRS and call.placement == "inplace":
            return "a long Gather in place refuses pairs that have padding"
        if call.dtype == "clongdouble" and size > 3:
            return "a long Gather of complex long doubles aborts"
    in_order = call.op and not OPS[call.op].commutes
    if call.layout in _RESIZED and in_order and name in ("reducescatter", "reducescatterv"):
        return "Reduce_scatter misplaces resized types if the op does not commute"
    if name == "allgatherv" and layout.derive and size > 1 and call.largest_buffer(size) >= _SHORT_ALLGATHERV:
        return "a long Allgatherv fails if the ranks' types differ"
    if call.topology and size > 2 and TOPOLOGIES[call.topology].joins_groups:
        first_of_its_group = TOPOLOGIES[call.topology].groups(call.root, size)[0][0]
        if name == "broadcast" and call.scenario != PLAIN and call.root != first_of_its_group:
            return "Ibcast between two groups fails from any root but a group's first"
        if name == "broadcast" and call.scenario != PLAIN and layout.null:
            return "an Ibcast between two groups in which idle ranks pass no count makes a later call hang"
        if name in ("gather", "scatter") and call.layout and call.largest_buffer(size) >= _SHORT_GATHER:
            return "a long Gather or Scatter between two groups fails if the ranks' types differ"
    return None


def _bug_under(setting: str, call: Case, size: int) -> str | None:
    layout = LAYOUTS.get(call.layout, PACKED)
    if layout.derive and _MISPLACES_DERIVED_TYPES.fullmatch(setting):
        return "some of its algorithms misplace derived datatypes"
    in_pieces = setting == _RING_OF_ALLGATHERV and call.largest_buffer(size) >= _PIECE_OF_A_RING
    if layout.derive and (in_pieces or "_ALLGATHERV_PIPELINE_MSG_SIZE=" in setting):
        return "a long Allgatherv fails if the ranks' types differ"
    if size == 1 and call.scenario == "graph" and _NEEDS_A_PEER.fullmatch(setting):
        return "some of its algorithms abort a persistent reduction on one rank"
    if setting == "MPIR_CVAR_REDUCE_SCATTER_INTRA_ALGORITHM=noncommutative" and size & size - 1:
        return "Reduce_scatter's algorithm noncommutative aborts unless the ranks are a power of two"
    if setting.endswith("noncommutative") and not size & size - 1:
        if call.collective == "reducescatterv" and call.parts != "equal":
            return "Reduce_scatter's algorithms noncommutative abort on uneven parts"
        if call.layout in _RESIZED:
            return "Reduce_scatter's algorithms noncommutative misplace resized types"
    if call.collective == "reducescatterv" and call.placement == "inplace" and setting.endswith("pairwise"):
        return "Reduce_scatter's pairwise algorithms abort in place, on uneven parts"
    return None
