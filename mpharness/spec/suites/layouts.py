"""The cross of every collective with each form, placement and layout, on each kind of communicator."""

import random
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple, TypeVar

from mpharness.spec.cases import PLAIN, Case
from mpharness.spec.collectives import COLLECTIVES, PARTS
from mpharness.spec.dtypes import DTYPES, NumberKind
from mpharness.spec.layouts import LAYOUTS, PACKED, LayoutKind
from mpharness.spec.ops import OPS
from mpharness.spec.scenarios import FORMS, SCENARIOS
from mpharness.spec.suites.axes import Axes, Count, Size
from mpharness.spec.suites.collectives import small_counts
from mpharness.spec.topologies import TOPOLOGIES

T = TypeVar("T")

_SMALL = (1, 2, 3, 6, 7, 12, 18, 25)
_MIDDLE = (108, 527, 1026, 2304, 4099, 9000)
"""With elements of 1 to 8 bytes, they lie on both sides of where libraries stop sending eagerly."""
_LARGE = Size(600 << 10)
_ONE_ITEM = 40_000
"""A reduction of so many elements has one item, which is longer than a library's segments."""
_MOST_BYTES = 1 << 20
"""A default count is cut down so that no packed buffer is larger."""
_DTYPES = ("int32", "float64", "uint8", "int16")
_OPS = ("sum", "max")
_WITH_ZEROS = ("own", "others", "upward", "downward", "sparse")
_EACH_WAY = ("upward", "downward", "uneven")
_STARTS = 2
"""How often a persistent call is started."""
_MOST_LATE = 8


def cases(axes: Axes) -> Iterator[Case]:
    """Yield what a backend has opted in to. Any other gets a skipped case, if the user asked for one."""
    contract, selection = axes.contract, axes.selection
    named = [name for name in selection.collectives if COLLECTIVES[name].opt_in]
    own = [name for name in contract.collectives if COLLECTIVES[name].opt_in]
    opted_in = own or contract.layouts or contract.topologies
    lacking = [name for name in named if name not in own]
    if selection.suites and not (opted_in or named):
        lacking = ["scan"]
    if not _swept(axes):
        yield from axes.cover(axes.call_kinds(lacking), ())
    if not opted_in:
        return

    last = []  # A library that mishandles an empty type leaves a message behind, which spoils later calls.
    for name in contract.collectives:
        if not COLLECTIVES[name].point_to_point:
            for case in dict.fromkeys([*_single_calls(axes, name), *cross(axes, name)]):
                if case.layout and LAYOUTS[case.layout].empty:
                    last.append(case)
                elif not _in_other_suites(case, axes):
                    yield case
    yield from last


def _in_other_suites(case: Case, axes: Axes) -> bool:
    """Return whether other suites have cases like this one, and so might have this very one."""
    if case.parts or case.layout or case.topology or case.ranks or case.scenario != PLAIN:
        return False
    return _swept(axes) or not case.opts_in


def _swept(axes: Axes) -> bool:
    """Return whether the suite `collectives` makes the single calls, as it does at named counts."""
    return bool(axes.named_counts) and "collectives" in axes.selection.suites


def _single_calls(axes: Axes, name: str) -> Iterator[Case]:
    """Yield a collective that no other suite has with each op, and at every usual count if it was named."""
    collective = COLLECTIVES[name]
    if collective.opt_in and not collective.synchronizes:
        counts = small_counts(axes.size) if axes.selection.collectives else [1031]
        kinds = [kind for kind in axes.call_kinds([name]) if not (kind.op and OPS[kind.op].scales)]
        for start, kind in enumerate(kinds):
            dtypes = tuple(dtype for dtype in axes.dtypes if axes.contract.combines(kind.op, dtype))
            if dtypes:
                yield from axes.narrowed(dtypes=dtypes).cover([kind], counts, start=start)


def cross(
    axes: Axes,
    collective: str,
    forms: Sequence[str] = FORMS,
    *,
    inter: bool | None = None,
    light: bool = False,
) -> Iterator[Case]:
    """Yield one collective in each of these forms, in each placement and in each layout that the backend has.

    Counts, dtypes, ops, roots, parts, topologies and sizes of communicator rotate, unless they were named.
    `inter` keeps to intercommunicators, or leaves them out. `light` gives each combination fewer cases.
    """
    if collective not in axes.contract.collectives or not axes.call_kinds([collective]):
        return
    maker = _CaseMaker(axes, collective, light)
    found: dict[Case, None] = {}
    for form in forms:
        if not SCENARIOS[form].lacks(axes.contract, axes.size):
            if not inter:
                found.update(dict.fromkeys(maker.within_one_group(form)))
            if inter is not False:
                found.update(dict.fromkeys(maker.between_two_groups(form)))
    yield from found


class _Variant(NamedTuple):
    """What one case of a combination is to have. `None` stands for whatever comes next."""

    counts: Sequence[Count]
    parts: Sequence[str] = ("", *PARTS)
    topology: str | None = None
    fewer_ranks: bool = False
    one_rank: bool = False
    last_root: bool = False
    each_way: str = ""
    """The parts that give each direction between two groups a count of its own."""
    calls: Sequence[tuple[str | None, str]] = ()
    """The pairs of an op and a dtype, in place of the layout's usual ones."""


class _CaseMaker:
    """It deals the rotating axes of one collective's cases, each from a deck of its own."""

    def __init__(self, axes: Axes, name: str, light: bool) -> None:
        self._axes, self._collective, self._light = axes, COLLECTIVES[name], light
        self._random = random.Random(name)
        self._decks: dict[object, list[object]] = {}
        contract, selection = axes.contract, axes.selection
        self._placements = [
            each for each in contract.placements(name) if each in (selection.placements or (each,))
        ]
        self._inter = tuple(each for each in contract.topologies if TOPOLOGIES[each].joins_groups)
        self._graphs = tuple(each for each in contract.topologies if each not in self._inter)
        self._calls: dict[LayoutKind, Sequence[tuple[str | None, str]]] = {}
        """The pairs of an op and a dtype that each layout is tried with."""
        for kind in (PACKED, *(LAYOUTS[each] for each in contract.layouts)):
            if pairs := self._ops_and_dtypes(kind):
                self._calls[kind] = pairs
        self._derived = tuple(kind for kind in self._calls if kind.derive and not kind.freed)

    def within_one_group(self, form: str) -> Iterator[Case]:
        """Yield the cases on intracommunicators."""
        if self._collective.neighborhood and not self._graphs:
            return
        for placement in self._placements:
            if self._collective.synchronizes:
                yield from self._barriers(form, "")
                continue
            for kind in self._calls:
                for variant in self._variants(kind):
                    yield from self._cases(form, placement, kind, variant)
            if self._calls:
                kind = self._deal(self._derived or tuple(self._calls))
                yield from self._cases(form, placement, kind, _Variant((_LARGE,), ("uneven", "equal")))
            if not self._light:
                for name, variant in self._corners():
                    if (kind := LAYOUTS.get(name, PACKED)) in self._calls:
                        yield from self._cases(form, placement, kind, variant)

    def _corners(self) -> Iterator[tuple[str, _Variant]]:
        """Yield the layouts and variants for which libraries have special code, so none is left to chance."""
        collective, selection, full = self._collective, self._axes.selection, ("uneven", "equal")
        if self._axes.size > 1 and "split" in self._axes.contract.features:
            yield self._deal(("", "null")), _Variant((0,), ("",), one_rank=True)
            yield "gaps", _Variant(_SMALL, full, one_rank=True)
        yield "gaps", _Variant(_SMALL, ("others",))
        yield "", _Variant((_LARGE,), full, last_root=True)
        if collective.rooted:
            yield "", _Variant(_MIDDLE[2:4], full, last_root=True)
        if collective.neighborhood and "oneway" in self._graphs:
            yield "null", _Variant(_SMALL if collective.ragged else (0,), full, "oneway")
        if selection.ops or selection.dtypes:
            return
        if collective.reduces:
            yield "contiguous", _Variant((_ONE_ITEM,), ("equal",))
            if ordered := [call for call in self._calls.get(PACKED, ()) if not OPS[call[0] or ""].commutes]:
                yield from (("", _Variant(counts, full, calls=ordered)) for counts in (_SMALL, _MIDDLE[3:]))
        for kinds in (("pair",), ("complex", "extended")):
            if calls := self._with_dtypes_of(kinds):
                yield "", _Variant((*_SMALL[2:], *_MIDDLE[:4]), full, calls=calls)

    def _with_dtypes_of(self, kinds: Sequence[NumberKind]) -> Sequence[tuple[str | None, str]]:
        """Return the pairs of an op and a dtype of these kinds, whose elements have parts or padding."""
        axes = self._axes
        ops = [op for op in axes.ops if not OPS[op].scales] if self._collective.reduces else [None]
        dtypes = [name for name in axes.dtypes if DTYPES[name].kind in kinds]
        return tuple(pair for pair in product(ops, dtypes) if axes.contract.combines(*pair))

    def between_two_groups(self, form: str) -> Iterator[Case]:
        """Yield the cases on intercommunicators. A broadcast's one buffer counts as in place."""
        collective, axes = self._collective, self._axes
        placement = "inplace" if collective.name in axes.contract.only_inplace else "outofplace"
        if not (
            self._inter and collective.crosses_groups and axes.size > 1 and placement in self._placements
        ):
            return
        topologies = self._inter if axes.size > 2 else self._inter[:1]  # Two ranks can only be one and one.
        for topology in topologies:
            if collective.synchronizes:
                yield from self._barriers(form, topology)
            elif PACKED in self._calls:
                for counts in (_SMALL, (0,), _MIDDLE, (*_SMALL[:2], _LARGE)):
                    yield from self._cases(form, placement, PACKED, _Variant(counts, topology=topology))
                for parts in _EACH_WAY if collective.has_count_each_way else ():
                    variant = _Variant((*_SMALL[2:], *_MIDDLE[:2]), topology=topology, each_way=parts)
                    yield from self._cases(form, placement, PACKED, variant)
        for kind in self._calls:
            if kind is not PACKED:
                some = (0, 0, 3) if kind.about_nothing else (*_SMALL, *_MIDDLE[:4])
                fewer = self._deal((False, False, True))
                variant = _Variant(some, topology=self._deal(topologies), fewer_ranks=fewer)
                yield from self._cases(form, placement, kind, variant)

    def _variants(self, kind: LayoutKind) -> Iterator[_Variant]:
        """Yield what the cases of one form, placement and layout are to have."""
        collective, exhaustive = self._collective, self._axes.selection.exhaustive
        if kind.about_nothing:
            yield _Variant((0,), ("",))
            if collective.ragged:
                for parts in _WITH_ZEROS if exhaustive else ("own", self._deal(_WITH_ZEROS[1:])):
                    yield _Variant(_SMALL, (parts,))
            elif kind.null:
                yield _Variant(_SMALL)
        elif kind is PACKED:
            yield from (_Variant((0,), ("",)), _Variant(_SMALL), _Variant(_MIDDLE))
            if not self._light:
                yield _Variant(_SMALL, fewer_ranks=True)
                yield from (_Variant(_SMALL, (parts,)) for parts in PARTS if collective.ragged)
            if collective.neighborhood:
                yield from (_Variant(_SMALL, ("uneven",), topology) for topology in self._graphs)
        elif exhaustive:
            for counts, parts in product((_SMALL, _MIDDLE), PARTS if collective.ragged else ("",)):
                yield from (_Variant(counts, (parts,), fewer_ranks=fewer) for fewer in (False, True))
        else:
            # One of the two has no empty part, and is on all ranks.
            first, second = self._deal(((_SMALL, _MIDDLE), (_MIDDLE, _SMALL)))
            yield _Variant(first, ("uneven", "equal"))
            if not self._light:
                yield _Variant(second, fewer_ranks=self._random.random() > 1.5 / self._axes.size)

    def _barriers(self, form: str, topology: str) -> Iterator[Case]:
        """Yield a case for each rank that comes last, and a few on smaller communicators."""
        size, name, dtype = self._axes.size, self._collective.name, self._axes.dtypes[0]
        late = sorted({step * (size - 1) // (_MOST_LATE - 1) for step in range(_MOST_LATE)})
        for root in self._named_roots(size) or late:
            yield Case(name, None, dtype, 0, root=root, scenario=form, topology=topology)
        for _ in range(0 if topology or self._light else min(size - 1, _MOST_LATE // 2)):
            ranks = self._fewer_ranks(1)
            for root in self._roots(ranks or size):
                yield Case(name, None, dtype, 0, root=root, scenario=form, ranks=ranks)

    def _cases(self, form: str, placement: str, kind: LayoutKind, variant: _Variant) -> Iterator[Case]:
        """Yield one case, or one for each combination of the values that the user named."""
        collective, axes, selection = self._collective, self._axes, self._axes.selection
        if kind.freed and form != "immediate":
            return
        topology = variant.topology or (self._deal(self._graphs) if collective.neighborhood else "")
        ranks = self._fewer_ranks(2 if topology in self._inter else 1) if variant.fewer_ranks else 0
        ranks = 1 if variant.one_rank else ranks
        parts = self._deal(tuple(variant.parts)) if collective.ragged else variant.each_way
        pairs = tuple(variant.calls or self._calls[kind])
        for (op, dtype), count, root, offset, data in product(
            pairs if selection.ops or selection.dtypes else (self._deal(pairs),),
            axes.named_counts or (self._deal(variant.counts),),
            self._roots(ranks or axes.size, last=variant.last_root),
            selection.offsets or (self._deal((0, 0, 0, 1)),),
            selection.data or ("exact",),
        ):
            each = collective.blocks(ranks or axes.size) * DTYPES[dtype].width
            if isinstance(count, Size):
                count = count.bytes // each
            elif not axes.named_counts:
                count = min(count, max(_MOST_BYTES // each, 1))
            times = _STARTS if SCENARIOS[form].numbered_rounds else 0
            yield Case(
                *(collective.name, op, dtype, count, placement, root, offset, data, False, form, times),
                parts=parts,
                layout=kind.name,
                topology=topology,
                ranks=ranks,
            )

    def _ops_and_dtypes(self, kind: LayoutKind) -> Sequence[tuple[str | None, str]]:
        """Return the pairs for a layout. They are few by default, since each size needs its palettes."""
        collective, axes, selection = self._collective, self._axes, self._axes.selection
        dtypes = selection.dtypes or [each for each in _DTYPES if each in axes.dtypes] or axes.dtypes[:2]
        if not collective.reduces:
            return (
                () if kind.name and kind.flaw(collective, user_op=False) else tuple(product((None,), dtypes))
            )
        usual = [op for op in axes.ops if op in _OPS or OPS[op].user_defined] or axes.ops[:1]
        pairs: list[tuple[str | None, str]] = []
        for number, op in enumerate(selection.ops or usual):
            if not (OPS[op].scales or (kind.name and kind.flaw(collective, user_op=OPS[op].user_defined))):
                fitting = [dtype for dtype in dtypes if axes.contract.combines(op, dtype)]
                if not selection.dtypes:
                    fitting = fitting or [each for each in axes.dtypes if axes.contract.combines(op, each)]
                    fitting = fitting[number % 2 :][:1] or fitting[:1]
                pairs += product((op,), fitting)
        return tuple(pairs)

    def _named_roots(self, size: int) -> Sequence[int]:
        named = self._axes.selection.roots
        return range(size) if named == "all" else [root for root in named if root < size]

    def _roots(self, size: int, *, last: bool = False) -> Sequence[int]:
        if not self._collective.rooted:
            return (0,)
        if self._axes.selection.roots:
            return self._named_roots(size)
        return (size - 1 if last else self._deal(range(size)),)

    def _fewer_ranks(self, least: int) -> int:
        """Return the next size below the job's, or 0 if there is none."""
        sizes = range(least, self._axes.size)
        return self._deal(sizes) if sizes and "split" in self._axes.contract.features else 0

    def _deal(self, values: Sequence[T]) -> T:
        """Return the next of these values. All come in a shuffled order before any comes again."""
        deck: list[T] = self._decks.setdefault(values, [])  # type: ignore[assignment]
        if not deck:
            deck += self._random.sample(values, len(values))
        return deck.pop()
