"""Collectives as data: for one rank, what fills its input and what its output must hold."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from mpharness.spec.errors import look_up
from mpharness.spec.topologies import DEFAULT_TOPOLOGY, MOST_NEIGHBORS, TOPOLOGIES, Neighbors

REDUCED = -1
"""The source of a segment that holds the reduction over all ranks."""


class Segment(NamedTuple):
    """`length` elements from element `start` of a buffer, which hold block `block` of rank `source`.

    An output whose source is `topologies.NOBODY` must stay as it was.
    """

    start: int
    length: int
    source: int
    block: int


class Shape(NamedTuple):
    """One rank's buffers, in elements. A buffer with no segment is one that this rank must not touch."""

    send_length: int
    recv_length: int
    inputs: tuple[Segment, ...]
    outputs: tuple[Segment, ...]
    send_at: int = 0
    """In place, where the input starts in the one buffer."""
    recv_at: int = 0
    """In place, where the output starts in the one buffer."""
    shares: tuple[int, ...] = ()
    """Where a reduction is scattered, the lengths of the results of all ranks in this rank's group."""
    undefined: bool = False
    """The receive buffer may hold anything afterwards."""


def part_length(count: int, source: int, target: int = 0) -> int:
    """Return how many elements `source` sends to `target` in a ragged collective. One in five is 0."""
    return (count, 0, count // 2, min(count, 1), count - count // 7)[(3 * source + target) % 5]


def _thirds(count: int, source: int, target: int) -> int:
    """Return one, two or three thirds of the count. A datatype of several elements then divides each."""
    return min(count, max(count // 3, 1) * (3 - (source + 2 * target) % 3))


def _only(sends: Callable[[int, int], bool]) -> Callable[[int, int, int], int]:
    return lambda count, source, target: _thirds(count, source, target) if sends(source, target) else 0


PARTS: dict[str, Callable[[int, int, int], int]] = {
    "uneven": _thirds,
    "equal": lambda count, source, target: count,
    "others": _only(lambda source, target: source != target),
    "own": _only(lambda source, target: source == target),
    "upward": _only(lambda source, target: source < target),
    "downward": _only(lambda source, target: source > target),
    "sparse": _only(lambda source, target: 1 not in (source % 3, target % 3)),
}
"""Other lengths for the parts of a ragged collective. Each takes the place of `part_length`."""


class Participant(NamedTuple):
    """One rank in one call, with all that its buffers depend on."""

    elements: int
    rank: int
    size: int
    root: int
    group: range
    """The ranks of its own group."""
    peers: range
    """The ranks that it exchanges data with. They are another group only in an intercommunicator."""
    lengths: Callable[[int, int, int], int] = part_length
    neighbors: Neighbors = Neighbors((), (), ())

    def part(self, source: int, target: int = 0) -> int:
        """Return how many elements `source` sends to `target` in a ragged collective."""
        return self.lengths(self.elements, source, target)

    def each_way(self) -> tuple[int, int]:
        """Return the lengths of the equal blocks that it sends and that it receives.

        They differ only between two groups, and only if the case names its parts.
        """
        if self.lengths is part_length:
            return self.elements, self.elements
        return self.part(self.group[0], self.peers[0]), self.part(self.peers[0], self.group[0])


@dataclass(frozen=True, slots=True)
class Collective:
    """All that the harness knows about one collective. Code asks these fields, and never tests the name."""

    name: str
    buffers: Callable[[Participant], Shape]
    reduces: bool = False
    rooted: bool = False
    to_root: bool = False
    """Only the root receives."""
    send_per_rank: bool = False
    """The send buffer holds a block for each rank."""
    recv_per_rank: bool = False
    """The receive buffer holds a block from each rank."""
    replicated: bool = False
    """Every rank gets the same reduction."""
    ragged: bool = False
    """Its blocks differ in length, from 0 to `count`."""
    point_to_point: bool = False
    """Libraries make it from a send and a receive."""
    opt_in: bool = False
    """A backend has it only if its contract names it."""
    prefix: int | None = None
    """If it is set, rank r gets the reduction over the first r + `prefix` ranks."""
    typed_parts: bool = False
    """Each block has a datatype of its own."""
    neighborhood: bool = False
    """Its buffers have a block for each neighbor in a topology, and not for each rank."""
    synchronizes: bool = False
    """It has no data, and no rank may leave it before all have come. Its root is the rank that comes last."""

    def shape(
        self,
        count: int,
        rank: int,
        size: int,
        root: int,
        parts: str = "",
        topology: str = "",
        inplace: bool = False,
    ) -> Shape:
        """Return one rank's buffers. `parts` and `topology` are keys of `PARTS` and `TOPOLOGIES`."""
        everyone = range(size)
        own = Participant(count, rank, size, root, everyone, everyone, PARTS.get(parts, part_length))
        if self.neighborhood:
            own = own._replace(neighbors=TOPOLOGIES[topology or DEFAULT_TOPOLOGY].neighbors(rank, size))
        elif topology:
            group, peers = TOPOLOGIES[topology].groups(rank, size)
            own = own._replace(group=group, peers=peers)
        if inplace and self.ragged and self.send_per_rank and self.recv_per_rank:
            lengths = own.lengths  # Each block is replaced by one of the same length.
            own = own._replace(lengths=lambda count, *ranks: lengths(count, min(ranks), max(ranks)))
        return self.buffers(own)

    def blocks(self, size: int) -> int:
        """Return how many blocks of `count` elements its largest buffer may hold, among `size` ranks."""
        if self.neighborhood:
            return MOST_NEIGHBORS
        return size if self.send_per_rank or self.recv_per_rank else 1

    @property
    def has_inplace(self) -> bool:
        """Whether any library can make it in place."""
        return not (self.neighborhood or self.synchronizes)

    @property
    def crosses_groups(self) -> bool:
        """Whether MPI defines it on intercommunicators."""
        return self.prefix is None and not self.neighborhood and not self.point_to_point

    @property
    def has_count_each_way(self) -> bool:
        """Whether, between two groups, its equal blocks may have another length in each direction."""
        return self.recv_per_rank and not (self.ragged or self.rooted or self.neighborhood)

    @property
    def per_rank(self) -> bool:
        """Whether its largest buffer holds `count` elements for each rank."""
        return self.send_per_rank or self.recv_per_rank

    @property
    def exchanges(self) -> bool:
        """Whether ranks trade blocks one for one, so that in place a result would replace unsent data."""
        return self.point_to_point or (self.send_per_rank and self.recv_per_rank)


def _packed(parts: Iterable[tuple[int, int, int]]) -> tuple[Segment, ...]:
    """Return segments that lie end to end, given each one's length, source and block."""
    segments, start = [], 0
    for length, source, block in parts:
        segments.append(Segment(start, length, source, block))
        start += length
    return tuple(segments)


def _whole(count: int, source: int, block: int = 0) -> tuple[Segment, ...]:
    return (Segment(0, count, source, block),)


def _block_for_each(count: int, rank: int, peers: range) -> tuple[Segment, ...]:
    return tuple([Segment(place * count, count, rank, peer) for place, peer in enumerate(peers)])


def _block_from_each(count: int, peers: range, block: int = 0) -> tuple[Segment, ...]:
    return tuple([Segment(place * count, count, peer, block) for place, peer in enumerate(peers)])


def _end(segments: tuple[Segment, ...]) -> int:
    return segments[-1].start + segments[-1].length if segments else 0


def _ragged(inputs: tuple[Segment, ...], outputs: tuple[Segment, ...], rank: int) -> Shape:
    """Return the shape of these segments. In place, a lone one lies at this rank's place among the rest."""
    send_at = outputs[rank].start if len(inputs) == 1 and rank < len(outputs) else 0
    recv_at = inputs[rank].start if len(outputs) == 1 and rank < len(inputs) else 0
    return Shape(_end(inputs), _end(outputs), inputs, outputs, send_at, recv_at)


def _allreduce(own: Participant) -> Shape:
    """The block of a reduction is the first rank of its group, so that two groups have other data."""
    count = own.elements
    return Shape(count, count, _whole(count, own.rank, own.group[0]), _whole(count, REDUCED, own.peers[0]))


def _reduce(own: Participant) -> Shape:
    count = own.elements
    inputs = _whole(count, own.rank) if own.root in own.peers else ()
    return Shape(count, count, inputs, _whole(count, REDUCED) if own.rank == own.root else ())


def _exscan(own: Participant) -> Shape:
    shape = _allreduce(own)
    return shape if own.rank else shape._replace(outputs=(), undefined=True)


def _scattered(own: Participant, shares_of: Callable[[range, range], list[int]]) -> Shape:
    """Return the shape of a reduction whose result is cut into the shares that a group's ranks get."""
    theirs, ours = shares_of(own.peers, own.group), shares_of(own.group, own.peers)
    inputs = _packed((share, own.rank, peer) for peer, share in zip(own.peers, theirs, strict=True))
    place = own.rank - own.group[0]
    outputs = _whole(ours[place], REDUCED, own.rank)
    return Shape(_end(inputs), ours[place], inputs, outputs, 0, sum(ours[:place]), tuple(ours))


def _reducescatter(own: Participant) -> Shape:
    """Two groups must send equally much, so there each share is a multiple of the other group's size."""

    def shares_of(group: range, other: range) -> list[int]:
        return [own.elements * (1 if group == other else len(other))] * len(group)

    return _scattered(own, shares_of)


def _reducescatterv(own: Participant) -> Shape:
    """Two groups must send equally much, so there the last rank of one makes up the difference."""

    def shares_of(group: range, other: range) -> list[int]:
        shares = [own.part(0, rank) for rank in group]
        shares[-1] += max(sum(own.part(0, rank) for rank in other) - sum(shares), 0)
        return shares

    return _scattered(own, shares_of)


def _broadcast(own: Participant) -> Shape:
    count, rank, _, root = own[:4]
    outputs = _whole(count, root) if root in own.peers else ()
    return Shape(count, count, _whole(count, rank) if rank == root else (), outputs)


def _allgather(own: Participant) -> Shape:
    rank, (sent, received) = own.rank, own.each_way()
    outputs = _block_from_each(received, own.peers)
    return Shape(sent, _end(outputs), _whole(sent, rank), outputs, rank * sent)


def _gather(own: Participant) -> Shape:
    count, rank, _, root = own[:4]
    inputs = _whole(count, rank) if root in own.peers else ()
    outputs = _block_from_each(count, own.peers) if rank == root else ()
    return Shape(count, len(own.peers) * count, inputs, outputs, rank * count)


def _scatter(own: Participant) -> Shape:
    count, rank, _, root = own[:4]
    inputs = _block_for_each(count, rank, own.peers) if rank == root else ()
    outputs = _whole(count, root, rank) if root in own.peers else ()
    return Shape(len(own.peers) * count, count, inputs, outputs, recv_at=rank * count)


def _alltoall(own: Participant) -> Shape:
    rank, (sent, received) = own.rank, own.each_way()
    inputs, outputs = _block_for_each(sent, rank, own.peers), _block_from_each(received, own.peers, rank)
    return Shape(_end(inputs), _end(outputs), inputs, outputs)


def partner(rank: int, size: int, round_number: int) -> int:
    """Return this rank's partner. In rounds 1 to `size` it meets every rank once, itself included."""
    return (round_number - 1 - rank) % size


def _sendrecv(own: Participant) -> Shape:
    """Each rank sends to the next. With a root above 0, it trades with its partner in that round.

    Here and in all-to-all, an input's block is the rank that it goes to.
    """
    count, rank, size, root = own[:4]
    if root:
        target = source = partner(rank, size, root)
    else:
        target, source = (rank + 1) % size, (rank - 1) % size
    return Shape(count, count, _whole(count, rank, target), _whole(count, source, rank))


def _sendrecvv(own: Participant) -> Shape:
    rank, size = own.rank, own.size
    before, after = (rank - 1) % size, (rank + 1) % size
    sent, received = own.part(rank), own.part(before)
    return Shape(sent, received, _whole(sent, rank, after), _whole(received, before, rank))


def _allgatherv(own: Participant) -> Shape:
    outputs = _packed((own.part(peer), peer, 0) for peer in own.peers)
    return _ragged(_whole(own.part(own.rank), own.rank), outputs, own.rank)


def _gatherv(own: Participant) -> Shape:
    rank, root = own.rank, own.root
    inputs = _whole(own.part(rank, root), rank) if root in own.peers else ()
    outputs = _packed((own.part(peer, root), peer, 0) for peer in own.peers) if rank == root else ()
    return _ragged(inputs, outputs, rank)


def _scatterv(own: Participant) -> Shape:
    rank, root = own.rank, own.root
    inputs = _packed((own.part(root, peer), root, peer) for peer in own.peers) if rank == root else ()
    outputs = _whole(own.part(root, rank), root, rank) if root in own.peers else ()
    return _ragged(inputs, outputs, rank)


def _alltoallv(own: Participant) -> Shape:
    rank = own.rank
    inputs = _packed((own.part(rank, peer), rank, peer) for peer in own.peers)
    outputs = _packed((own.part(peer, rank), peer, rank) for peer in own.peers)
    return Shape(_end(inputs), _end(outputs), inputs, outputs)


def _barrier(own: Participant) -> Shape:
    return Shape(0, 0, (), ())


def _neighbor_allgatherv(own: Participant) -> Shape:
    outputs = _packed((own.part(source), source, 0) for source in own.neighbors.sources)
    return Shape(own.part(own.rank), _end(outputs), _whole(own.part(own.rank), own.rank), outputs)


def _neighbor_alltoallv(own: Participant) -> Shape:
    """An input's block is its place among the targets, so repeated edges differ in length and in data."""
    rank, (targets, sources, blocks) = own.rank, own.neighbors
    inputs = _packed((own.part(rank, block), rank, block) for block in range(len(targets)))
    outputs = _packed((own.part(*origin), *origin) for origin in zip(sources, blocks, strict=True))
    return Shape(_end(inputs), _end(outputs), inputs, outputs)


def _neighbor_allgather(own: Participant) -> Shape:
    return _neighbor_allgatherv(own._replace(lengths=PARTS["equal"]))


def _neighbor_alltoall(own: Participant) -> Shape:
    return _neighbor_alltoallv(own._replace(lengths=PARTS["equal"]))


_opt_in = partial(Collective, opt_in=True)
_ragged_opt_in = partial(_opt_in, ragged=True)
_of_neighbors = partial(_opt_in, neighborhood=True, recv_per_rank=True)

# Add a new one at the end: case ids refer to collectives by their places here (see `spec.mixing`).
COLLECTIVES = {
    collective.name: collective
    for collective in (
        Collective("allreduce", _allreduce, reduces=True, replicated=True),
        Collective("reduce", _reduce, reduces=True, rooted=True, to_root=True),
        Collective("reducescatter", _reducescatter, reduces=True, send_per_rank=True),
        Collective("broadcast", _broadcast, rooted=True),
        Collective("allgather", _allgather, recv_per_rank=True),
        Collective("gather", _gather, rooted=True, to_root=True, recv_per_rank=True),
        Collective("scatter", _scatter, rooted=True, send_per_rank=True),
        Collective("alltoall", _alltoall, send_per_rank=True, recv_per_rank=True),
        Collective("sendrecv", _sendrecv, point_to_point=True),
        Collective("allgatherv", _allgatherv, recv_per_rank=True, ragged=True),
        Collective("alltoallv", _alltoallv, send_per_rank=True, recv_per_rank=True, ragged=True),
        Collective("sendrecvv", _sendrecvv, point_to_point=True, ragged=True),
        _opt_in("barrier", _barrier, rooted=True, synchronizes=True),
        _opt_in("scan", _allreduce, reduces=True, prefix=1),
        _opt_in("exscan", _exscan, reduces=True, prefix=0),
        _ragged_opt_in("gatherv", _gatherv, rooted=True, to_root=True, recv_per_rank=True),
        _ragged_opt_in("scatterv", _scatterv, rooted=True, send_per_rank=True),
        _ragged_opt_in("reducescatterv", _reducescatterv, reduces=True, send_per_rank=True),
        _ragged_opt_in("alltoallw", _alltoallv, send_per_rank=True, recv_per_rank=True, typed_parts=True),
        _of_neighbors("neighborallgather", _neighbor_allgather),
        _of_neighbors("neighborallgatherv", _neighbor_allgatherv, ragged=True),
        _of_neighbors("neighboralltoall", _neighbor_alltoall, send_per_rank=True),
        _of_neighbors("neighboralltoallv", _neighbor_alltoallv, send_per_rank=True, ragged=True),
        _of_neighbors(
            "neighboralltoallw", _neighbor_alltoallv, send_per_rank=True, ragged=True, typed_parts=True
        ),
    )
}

COMMON = tuple(name for name, collective in COLLECTIVES.items() if not collective.opt_in)
"""The collectives that a backend has as soon as it has their methods."""
REGULAR = tuple(name for name in COMMON if not COLLECTIVES[name].ragged)
RAGGED = tuple(name for name in COMMON if COLLECTIVES[name].ragged)

CORE = ("allreduce", "reducescatter", "allgather", "broadcast", "reduce")
"""NCCL's original five. They need no link between every pair of ranks, and all ranks' buffers are as long."""


def collective_named(name: str) -> Collective:
    """Return the collective of this name, which may be spelt as in nccl-tests: `all_reduce`."""
    return look_up("collective", name.replace("_", ""), COLLECTIVES)
