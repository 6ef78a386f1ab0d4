"""The kinds of communicator as data: MPI's process topologies, and intercommunicators."""

from collections import Counter
from collections.abc import Callable
from math import isqrt, prod
from typing import Literal, NamedTuple

NOBODY = -2
"""A neighbor that does not exist, as MPI_PROC_NULL is."""

MOST_NEIGHBORS = 6
"""No rank has more sources than this, or more targets."""


class Neighbors(NamedTuple):
    """One rank's neighbors, in the order of the blocks in its buffers."""

    targets: tuple[int, ...]
    sources: tuple[int, ...]
    blocks: tuple[int, ...]
    """For each source, which block of that rank's send buffer arrives."""


class Topology(NamedTuple):
    """One kind of communicator, for any number of ranks. Its ranks keep their order."""

    name: str
    kind: Literal["cartesian", "graph", "distributed graph", "intercommunicator"]
    extents: Callable[[int], tuple[int, ...]] = lambda size: (size,)
    """It returns the lengths of a grid's dimensions, or the sizes of an intercommunicator's two groups."""
    periodic: tuple[bool, ...] = ()
    steps: tuple[int, ...] = ()
    """In a graph, a rank has an edge to the rank that is each of these ahead of it, round a ring."""
    degrees: tuple[int, ...] = (MOST_NEIGHBORS,)
    """The ranks in turn have only so many of those edges."""

    @property
    def joins_groups(self) -> bool:
        """Whether it is an intercommunicator, whose ranks are numbered through both groups here."""
        return self.kind == "intercommunicator"

    def groups(self, rank: int, size: int) -> tuple[range, range]:
        """Return the rank's own group, and the group that it exchanges data with."""
        if not self.joins_groups:
            return range(size), range(size)
        border = self.extents(size)[0]
        first, second = range(border), range(border, size)
        return (first, second) if rank in first else (second, first)

    def neighbors(self, rank: int, size: int) -> Neighbors:
        """Return a rank's neighbors. Repeated edges of a graph are matched in their order."""
        if self.kind == "cartesian":
            around = self._around(rank, size)
            # What is sent downwards arrives from above, even where both neighbors are the same rank.
            return Neighbors(around, around, tuple(place ^ 1 for place in range(len(around))))
        targets = self.targets(rank, size)
        if self.kind == "graph":
            sources = targets
        else:
            behind = [(rank - step) % size for step in self.steps]
            sources = tuple(peer for edge, peer in enumerate(behind) if edge < self._degree(peer))
        blocks, seen = [], Counter[int]()
        for source in sources:
            edges = [edge for edge, target in enumerate(self.targets(source, size)) if target == rank]
            blocks.append(edges[seen[source]])
            seen[source] += 1
        return Neighbors(targets, sources, tuple(blocks))

    def targets(self, rank: int, size: int) -> tuple[int, ...]:
        """Return the ranks that this rank's edges in a graph lead to."""
        return tuple((rank + step) % size for step in self.steps[: self._degree(rank)])

    def _degree(self, rank: int) -> int:
        return self.degrees[rank % len(self.degrees)]

    def _around(self, rank: int, size: int) -> tuple[int, ...]:
        """Return the neighbors below and above a rank, in each dimension of a grid."""
        extents, found = self.extents(size), []
        for dimension, (extent, periodic) in enumerate(zip(extents, self.periodic, strict=True)):
            stride = prod(extents[dimension + 1 :])
            own = rank // stride % extent
            for other in (own - 1, own + 1):
                exists = periodic or 0 <= other < extent
                found.append(rank + (other % extent - own) * stride if exists else NOBODY)
        return tuple(found)


def _two_dimensions(size: int) -> tuple[int, ...]:
    rows = next(factor for factor in range(isqrt(size), 0, -1) if size % factor == 0)
    return rows, size // rows


def _thin_dimensions(size: int) -> tuple[int, ...]:
    """Return three dimensions, of which one has 1 rank and, where the size is even, one has 2."""
    return (2, 1, size // 2) if size % 2 == 0 else (1, size, 1)


TOPOLOGIES = {
    topology.name: topology
    for topology in (
        Topology("ring", "cartesian", periodic=(True,)),
        Topology("line", "cartesian", periodic=(False,)),
        Topology("cylinder", "cartesian", _two_dimensions, periodic=(False, True)),
        Topology("torus", "cartesian", _thin_dimensions, periodic=(True, True, True)),
        Topology("multigraph", "graph", steps=(1, -1, 0, 1, -1)),
        Topology("directed", "distributed graph", steps=(1, 0, 1, -2)),
        Topology("lopsided", "distributed graph", steps=(1, 1, 0, 3), degrees=(3, 0, 4, 1, 2)),
        Topology("oneway", "distributed graph", steps=(1,), degrees=(0, 1, 0)),
        Topology("interone", "intercommunicator", lambda size: (1, size - 1)),
        Topology("interhalf", "intercommunicator", lambda size: (size - size // 2, size // 2)),
    )
}

DEFAULT_TOPOLOGY = "ring"
"""A neighborhood collective runs on this where its case names none."""
