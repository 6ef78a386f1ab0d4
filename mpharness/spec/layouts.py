"""Layouts as data: where the elements of a buffer lie, as MPI's counts, displacements and datatypes tell it.

A collective's segments say what a buffer holds, packed end to end. A layout spreads the same elements out,
in the same order. All lengths and places here count elements.
"""

from collections.abc import Callable, Sequence
from math import gcd
from typing import Literal, NamedTuple

from mpharness.spec.cases import Case
from mpharness.spec.collectives import COLLECTIVES, Collective, Segment, Shape

_SHIFT = 37
_EMPTY_COUNT = 3
"""Nothing is described as so many items of an empty type."""

MOST_SPREAD, MOST_LEAD = 7, 2 * _SHIFT
"""A buffer takes no more than `MOST_SPREAD` times its largest packed length, and `MOST_LEAD` more a part."""


class TypeMap(NamedTuple):
    """A datatype. One item of it is some runs of elements, which may be repeated."""

    lengths: tuple[int, ...] = (1,)
    starts: tuple[int, ...] = (0,)
    repeats: int = 1
    stride: int = 0
    """The distance from each repeat to the next. Only a lone run is repeated."""
    shift: int = 0
    """It moves all the runs, which gives the type a lower bound other than 0."""
    bounds: tuple[int, int] | None = None
    """If the type is resized, its lower bound and its extent."""

    @property
    def elements(self) -> int:
        """How many elements an item has."""
        return sum(self.lengths) * self.repeats

    @property
    def reach(self) -> tuple[int, int]:
        """Where the first element in memory lies and where the last ends, from an item's address."""
        if self is PREDEFINED:  # Every part of a packed call asks, so this saves a tenth of a small case.
            return 0, 1
        if not self.lengths:
            return 0, 0
        last = (self.repeats - 1) * self.stride
        end = max(map(sum, zip(self.starts, self.lengths, strict=True)))
        return self.shift + min(self.starts) + min(last, 0), self.shift + end + max(last, 0)

    @property
    def extent(self) -> int:
        """The distance from each item to the next."""
        if self.bounds:
            return self.bounds[1]
        low, high = self.reach
        return high - low


PREDEFINED = TypeMap()
"""The library's own type for one element."""
EMPTY = TypeMap((), ())

TypeMaker = Callable[[int, int], TypeMap]
"""It returns a type of so many elements, for a buffer that has places for so many items."""


def _contiguous(elements: int, places: int) -> TypeMap:
    return TypeMap((elements,))


def _strided(elements: int, places: int) -> TypeMap:
    run = 2 if elements % 4 == 0 else 1
    return TypeMap((run,), repeats=elements // run, stride=run + 1)


def _backward(elements: int, places: int) -> TypeMap:
    """Return a type that runs downward. An odd number of elements lie side by side, with no gaps."""
    return TypeMap(repeats=elements, stride=-1 if elements % 2 else -2, shift=-_SHIFT)


def _indexed(elements: int, places: int) -> TypeMap:
    """Return a type whose three runs lie in another order, with a gap between them."""
    second = third = elements // 3
    first = elements - second - third
    if not second:
        return TypeMap((1,) * elements, (2, 0)[-elements:])
    return TypeMap((first, second, third), (second + 1, 0, second + first + 2))


def _resized(elements: int, places: int) -> TypeMap:
    return TypeMap((elements,), bounds=(-1, elements + 2))


def _interleaved(elements: int, places: int) -> TypeMap:
    """Return the column of a matrix, resized so that each item starts one element after the one before."""
    return TypeMap(repeats=elements, stride=max(places, 1), bounds=(0, 1))


def _shifted(elements: int, places: int) -> TypeMap:
    return TypeMap((elements,), shift=_SHIFT)


class LayoutKind(NamedTuple):
    """One way to lay a call's buffers out."""

    name: str
    summary: str
    derive: TypeMaker | None = None
    """Buffers and parts take turns to have large items of this type, small ones, and predefined ones."""
    gaps: bool = False
    """Where there are displacements, there is a gap before each part."""
    shuffled: bool = False
    """Where there are displacements, the parts lie out of order."""
    negative: bool = False
    """Where there are displacements, the pointer lies in the middle, so that some of them are below 0."""
    placed_by_type: bool = False
    """Where each part has a type, that holds its place, and all displacements are 0."""
    absolute: bool = False
    """The types hold the addresses, and the pointer is MPI_BOTTOM."""
    freed: bool = False
    """The types and the op are freed once a non-blocking call has returned, while its request needs them."""
    empty: Literal["", "root", "others"] = ""
    """These ranks describe nothing as some items of an empty type, and the rest as no items."""
    null: bool = False
    """A buffer that is empty or unused is a null pointer."""

    @property
    def spreads(self) -> bool:
        """Whether the elements may lie otherwise than packed."""
        return bool(self.derive or self.gaps or self.shuffled)

    @property
    def about_nothing(self) -> bool:
        """Whether it makes a difference mostly where a count is 0."""
        return bool(self.empty or self.null)

    def flaw(self, collective: Collective, *, user_op: bool) -> str | None:
        """Return why MPI does not allow it in this collective, or why it would change nothing there."""
        if collective.point_to_point or collective.synchronizes:
            return f"{collective.name} has no layouts"
        if collective.reduces and (self.absolute or self.empty == "root"):
            return f"a reduction has no layout {self.name!r}"
        if collective.reduces and (self.derive or self.empty) and not user_op:
            return "MPI's own ops take no derived datatypes"
        if self.spreads and not self.derive and (collective.reduces or not collective.ragged):
            return f"{collective.name} has no displacements"
        return None


PACKED = LayoutKind("", "predefined types, end to end")

LAYOUTS = {
    kind.name: kind
    for kind in (
        LayoutKind("gaps", "a gap before each part", gaps=True),
        LayoutKind("shuffled", "parts out of order", shuffled=True),
        LayoutKind("null", "null pointers for empty and unused buffers", null=True),
        LayoutKind("empty", "empty types, except at the root", empty="others"),
        LayoutKind("emptyroot", "empty types at the root", empty="root"),
        LayoutKind("contiguous", "contiguous types", _contiguous, shuffled=True),
        LayoutKind("strided", "vectors", _strided, gaps=True),
        LayoutKind("indexed", "runs out of order", _indexed, gaps=True, shuffled=True),
        LayoutKind("resized", "types with room at both ends", _resized),
        LayoutKind("interleaved", "columns of a matrix", _interleaved, gaps=True),
        LayoutKind("shifted", "a lower bound above 0", _shifted, placed_by_type=True),
        LayoutKind("backward", "a negative stride and lower bound", _backward, gaps=True, shuffled=True),
        LayoutKind(
            "absolute", "addresses, on MPI_BOTTOM", _contiguous, gaps=True, placed_by_type=True, absolute=True
        ),
        LayoutKind("freed", "vectors that are freed before the call ends", _strided, freed=True),
        LayoutKind("negative", "displacements below 0", gaps=True, negative=True),
    )
}


class BufferPart(NamedTuple):
    """One segment of a buffer: `items` of a type, from `start` elements beyond the buffer's pointer."""

    items: int
    start: int
    type: TypeMap


class Arrangement(NamedTuple):
    """How one buffer is described to the library."""

    kind: LayoutKind
    parts: tuple[BufferPart, ...]
    """There is one for each segment."""
    items: int
    type: TypeMap
    """`items` and `type` are the arguments where the collective takes one of each for all parts."""
    origin: int = 0
    """The pointer is so many elements beyond the buffer's start."""
    length: int = 0
    """The elements that the buffer takes, its gaps included."""

    @property
    def null(self) -> bool:
        """Whether its pointer is null."""
        return self.kind.null and not self.length


class Arrangements(NamedTuple):
    """How both buffers of a call are described."""

    send: Arrangement
    recv: Arrangement
    single: Literal["", "send", "recv"] = ""
    """In place, the one of them that covers all of this rank's data. MPI_IN_PLACE stands for the other."""


def arrange(call: Case, shape: Shape, rank: int) -> Arrangements:
    """Return how a rank describes the buffers of this shape."""
    collective, kind = COLLECTIVES[call.collective], LAYOUTS.get(call.layout, PACKED)
    single: Literal["", "send", "recv"] = ""
    if call.placement == "inplace" and (rank == call.root or not collective.rooted):
        single = "recv" if collective.recv_per_rank else "send"
    turn = call.elements.bit_length()

    if collective.reduces:  # All ranks must give the same type, and it serves both buffers.
        common = gcd(shape.send_length, *shape.shares, *(segment.length for segment in shape.inputs))
        item, elements = _type_of(kind, common, shape.send_length, turn % 2, empty=bool(kind.empty))
        outputs = shape.inputs if shape.undefined and not kind.null else shape.outputs
        send, recv = (
            _in_order(kind, segments, item, elements, shape.recv_length)
            for segments in (shape.inputs, outputs)
        )
        return Arrangements(send, recv, single)

    empty = kind.empty == ("root" if rank == call.root else "others")
    send = _side(call, kind, shape.inputs, collective.send_per_rank, turn + rank + 2, empty)
    recv = _side(call, kind, shape.outputs, collective.recv_per_rank, turn + rank, empty)
    return Arrangements(send, recv, single)


def _side(
    call: Case, kind: LayoutKind, segments: Sequence[Segment], per_rank: bool, turn: int, empty: bool
) -> Arrangement:
    """Return the arrangement of one buffer of a call that only moves data."""
    collective = COLLECTIVES[call.collective]
    if collective.typed_parts:
        return _each_with_its_type(kind, segments, turn, empty)
    lengths = [segment.length for segment in segments]
    if collective.ragged and per_rank:
        return _displaced(kind, lengths, turn, empty)
    if kind.null and collective.neighborhood and call.elements and not segments:
        kind = PACKED  # A rank with no neighbors must still give the count that all others give.
    count = lengths[0] if lengths else 0 if kind.null else call.elements
    item, elements = _type_of(kind, count, sum(lengths), turn, empty=empty)
    return _in_order(kind, segments, item, elements, count)


def _item_elements(kind: LayoutKind, common: int, turn: int) -> int:
    """Return how many elements an item of a derived type has, or 0 if it is the predefined type's turn."""
    if not kind.derive or (turn % 3 == 2 and not kind.absolute):
        return 0
    if turn % 3 == 0 and common:
        return common
    return next(factor for factor in (3, 2, 1) if common % factor == 0)


def _type_of(kind: LayoutKind, common: int, room: int, turn: int, *, empty: bool) -> tuple[TypeMap, int]:
    """Return a type and its elements, for lengths that are multiples of `common` and `room` in all."""
    if empty and not common:
        return EMPTY, 0
    elements = _item_elements(kind, common, turn)
    return (
        (kind.derive(elements, room // elements), elements) if kind.derive and elements else (PREDEFINED, 1)
    )


def _items(length: int, elements: int) -> int:
    return length // elements if elements else _EMPTY_COUNT


def _in_order(
    kind: LayoutKind, segments: Sequence[Segment], item: TypeMap, elements: int, count: int
) -> Arrangement:
    """Return the arrangement of segments that follow each other, where the call takes `count` elements."""
    parts, extent = [], item.extent
    for start, length, _, _ in segments:
        parts.append(BufferPart(_items(length, elements), start // max(elements, 1) * extent, item))
    return _measured(kind, parts, _items(count, elements), item)


def _order(kind: LayoutKind, parts: int, turn: int) -> Sequence[int]:
    """Return the parts in the order in which they lie in memory."""
    if not kind.shuffled:
        return range(parts)
    return range(parts)[::-1] if turn % 2 else [*range(1, parts, 2), *range(0, parts, 2)]


def _displaced(kind: LayoutKind, lengths: Sequence[int], turn: int, empty: bool) -> Arrangement:
    """Return the arrangement of parts of one type, whose displacements count its items."""
    common = gcd(*lengths)
    elements = _item_elements(kind, common, turn) or 1
    places, end = [0] * len(lengths), 0
    for part in _order(kind, len(lengths), turn):
        places[part] = end + kind.gaps
        end = places[part] + lengths[part] // elements
    item, elements = _type_of(kind, common, end * elements, turn, empty=empty)
    extent, middle = item.extent, (end + 2) // 2 if kind.negative else 0
    parts = [
        BufferPart(_items(length, elements), (place - middle) * extent, item)
        for length, place in zip(lengths, places, strict=True)
    ]
    return _measured(kind, parts, 0, item)


def _each_with_its_type(kind: LayoutKind, segments: Sequence[Segment], turn: int, empty: bool) -> Arrangement:
    parts, end = {}, 0
    for part in _order(kind, len(segments), turn):
        length = segments[part].length
        own_turn = (turn + part) % 2 if kind.placed_by_type else turn + part
        item, elements = _type_of(kind, length, length, own_turn, empty=empty)
        items, (low, high) = _items(length, elements), item.reach
        start = end + kind.gaps - min(low, 0)
        end = start + ((items - 1) * item.extent + high if length else 0)
        if kind.placed_by_type:
            item, start = item._replace(shift=item.shift + start), 0
        parts[part] = BufferPart(items, start, item)
    middle = (end + 2) // 2 if kind.negative else 0
    in_order = [part._replace(start=part.start - middle) for _, part in sorted(parts.items())]
    return _measured(kind, in_order, 0, PREDEFINED)


def _measured(kind: LayoutKind, parts: Sequence[BufferPart], items: int, item: TypeMap) -> Arrangement:
    """Return the arrangement of these parts, in a buffer just long enough for them and its pointer."""
    first = last = 0
    for number, start, own in parts:
        if number and own.lengths:
            low, high = own.reach
            first, last = min(first, start + low), max(last, start + (number - 1) * own.extent + high)
    return Arrangement(kind, tuple(parts), items, item, -first, last - first)
