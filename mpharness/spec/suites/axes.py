"""The axes along which cases vary, and two ways to cover them without running their full product.

The axes are the collective, op, placement, dtype, count, root, offset and kind of data. One rule holds
throughout: an axis whose values the user named is *crossed*, so that each value meets every value of the
other crossed axes. Any other axis *rotates*: it moves on to its next value from one case to the next, which
brings all its values into the run at no extra cost. `--exhaustive` crosses them all.

`Axes.cover` also crosses the kinds of call with the counts, and gives thousands of cases. `Axes.sample`
rotates the kinds of call too, and gives one case for each count.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple, TypeVar

from mpharness.spec.cases import PLAIN, Case
from mpharness.spec.collectives import COLLECTIVES, COMMON, REGULAR
from mpharness.spec.contract import Contract
from mpharness.spec.data import ORDINARY, applies
from mpharness.spec.dtypes import DTYPES
from mpharness.spec.mixing import write_pool
from mpharness.spec.ops import takes_scalar
from mpharness.spec.options import Selection
from mpharness.spec.scenarios import SCENARIOS

T = TypeVar("T")

_OFFSETS = (1, 3, 2, 5, 7)
_EXHAUSTIVE_OFFSETS = (0, 1, 3)
_LARGEST = 64 << 20
"""A default count is cut down so that no buffer has more bytes than this, however many ranks there are."""


class Size(NamedTuple):
    """The count at which a call's largest buffer has so many bytes, plus `more` elements."""

    bytes: int
    more: int = 0


Count = int | Size


class CallKind(NamedTuple):
    """The three axes that depend on each other: not every collective has an op, or both placements."""

    collective: str
    op: str | None
    placement: str


class Axes:
    """The values of each axis: those that the selection names, or else those that the backend has."""

    def __init__(
        self, selection: Selection, contract: Contract, size: int, default_ops: Sequence[str] = ()
    ) -> None:
        self.selection, self.contract, self.size = selection, contract, size
        self.dtypes = selection.dtypes or tuple(contract.dtypes)
        self.ops = selection.ops or tuple(default_ops or contract.ops)
        self.named_counts: tuple[Count, ...] = selection.counts or tuple(map(Size, selection.sizes))
        """It is empty unless the user named counts or sizes, for each suite has defaults of its own."""

    def narrowed(self, **named: Any) -> "Axes":
        """Return the axes as they would be if the user had named these fields of the selection."""
        return Axes(replace(self.selection, **named), self.contract, self.size, self.ops)

    def with_default_ops(self, ops: Sequence[str]) -> "Axes":
        """Return the axes with only these of the backend's ops, unless the user named some."""
        return Axes(self.selection, self.contract, self.size, [op for op in self.contract.ops if op in ops])

    def with_first_op(self) -> "Axes":
        """Return the axes for a scenario in which the op hardly matters."""
        return self.with_default_ops(self.ops[:1])

    def call_kinds(self, collectives: Sequence[str] = REGULAR) -> list[CallKind]:
        """Return each of these collectives that the selection allows, with every op and placement."""
        kinds = []
        for name in filter(self._allows, collectives):
            ops = self.ops if COLLECTIVES[name].reduces else (None,)
            placements = self.selection.placements or self.contract.placements(name)
            kinds += [CallKind(name, op, placement) for op in ops for placement in placements]
        return kinds

    def supported_call_kinds(
        self, default_collectives: Sequence[str] = REGULAR, *, opt_in: bool = False
    ) -> list[CallKind]:
        """Return the call kinds of the named collectives, or else of these, that the backend has.

        Only with `opt_in` are those beyond `COMMON` among them, since many scenarios cannot make them.
        """
        names = self.selection.collectives or default_collectives
        kinds = self.call_kinds([name for name in names if opt_in or name in COMMON])
        return [kind for kind in kinds if kind.collective in self.contract.collectives]

    def for_each_collective(self, count: Count) -> list[Count]:
        """Return a count as many times as `sample` needs it to reach every collective."""
        return [count] * len({kind.collective for kind in self.supported_call_kinds(opt_in=True)})

    def _allows(self, collective: str) -> bool:
        if self.selection.collectives:
            return collective in self.selection.collectives
        # Naming an op, and no collective, leaves out the collectives that only move data.
        return COLLECTIVES[collective].reduces or not self.selection.ops

    def cover(
        self,
        kinds: Sequence[CallKind],
        counts: Sequence[Count],
        *,
        data: Sequence[str] = ORDINARY,
        scenario: str = PLAIN,
        times: int = 0,
        start: int = 0,
    ) -> Iterator[Case]:
        """Yield each kind of call at each count, while dtypes, roots, offsets and data rotate.

        `counts` and `data` are defaults, which named values replace. `start` is where the rotation starts: a
        suite that covers the same kinds twice gives another one, and so gets other combinations.
        """
        deck = _DtypeDeck(seed=start)
        missing = set()
        for position, kind in enumerate(kinds, start):
            if kind.collective in self.contract.collectives:
                data_by_dtype = self._data_by_dtype(kind.op, data)
                pairs = self._dtypes_with_counts(kind, list(data_by_dtype), counts, deck)
                yield from self._cases_of_kind(kind, pairs, data_by_dtype, position, scenario, times)
            elif kind.collective not in missing:
                missing.add(kind.collective)
                yield self._skipped_case(kind, scenario, times)

    def _data_by_dtype(self, op: str | None, default_data: Sequence[str]) -> dict[str, list[str]]:
        """Return the kinds of data that mean something for each dtype. A dtype that has none is left out."""
        wanted = self.selection.data or default_data
        data_by_dtype = {}
        for dtype in self.dtypes:
            if fitting := [data for data in wanted if applies(data, DTYPES[dtype].kind, op)]:
                data_by_dtype[dtype] = fitting
        return data_by_dtype

    def _dtypes_with_counts(
        self, kind: CallKind, dtypes: list[str], default_counts: Sequence[Count], deck: "_DtypeDeck"
    ) -> list[tuple[str, int]]:
        """Return pairs of a dtype and a number of elements. Each default count is dealt just one dtype."""
        if not dtypes:
            return []
        if COLLECTIVES[kind.collective].synchronizes:
            return [(dtypes[0], 0)]
        if self.named_counts or self.selection.exhaustive or len(self.dtypes) == 1:
            pairs = list(product(dtypes, self.named_counts or default_counts))
        else:
            pairs = list(zip(deck.deal(dtypes, len(default_counts)), default_counts, strict=True))
        blocks = COLLECTIVES[kind.collective].blocks(self.size)
        sized = [(dtype, self._elements(count, DTYPES[dtype].width * blocks)) for dtype, count in pairs]
        return list(dict.fromkeys(sized))  # Two counts may come to the same number of elements.

    def _elements(self, count: Count, bytes_each: int) -> int:
        if isinstance(count, Size):
            return max(count.bytes // bytes_each + count.more, 0)
        return count if self.named_counts else min(count, _LARGEST // bytes_each)

    def _cases_of_kind(
        self,
        kind: CallKind,
        pairs: list[tuple[str, int]],
        data_by_dtype: dict[str, list[str]],
        start: int,
        scenario: str,
        times: int,
    ) -> Iterator[Case]:
        """Yield the cases of one kind of call, giving each dtype and count its root, offset, data and scalar.

        Two counters drive the rotation. `step` goes up with every pair. `use` goes up each time that one
        dtype comes round, so that any four uses of it have both ordinary kinds of data, aligned and not.
        """
        collective, op, placement = kind
        next_use = {dtype: use for use, dtype in enumerate(data_by_dtype, start)}
        for step, (dtype, elements) in enumerate(pairs, start):
            use = next_use[dtype]
            next_use[dtype] += 1
            for root, offset, data, scalar in product(
                self._roots(collective, step),
                self._offsets(step, use),
                self._data(data_by_dtype[dtype], use),
                self._device_scalars(op, use),
            ):
                yield Case(
                    collective, op, dtype, elements, placement, root, offset, data, scalar, scenario, times
                )

    def _roots(self, collective: str, step: int) -> Sequence[int]:
        if not COLLECTIVES[collective].rooted:
            return (0,)
        if self.selection.roots:
            return self._named_roots()
        return range(self.size) if self.selection.exhaustive else (step % self.size,)

    def _named_roots(self) -> Sequence[int]:
        return range(self.size) if self.selection.roots == "all" else self.selection.roots

    def _offsets(self, step: int, use: int) -> Sequence[int]:
        if self.selection.offsets:
            return self.selection.offsets
        if self.selection.exhaustive:
            return _EXHAUSTIVE_OFFSETS
        aligned = use % 4 < 2
        return (0,) if aligned else (_OFFSETS[step % len(_OFFSETS)],)

    def _data(self, fitting: list[str], use: int) -> Sequence[str]:
        if self.selection.data or self.selection.exhaustive:
            return fitting
        return (fitting[use % len(fitting)],)

    def _device_scalars(self, op: str | None, use: int) -> Sequence[bool]:
        if "device-scalars" not in self.contract.features or not takes_scalar(op):
            return (False,)
        if self.selection.exhaustive:
            return (False, True)
        # It alternates as the data does, but slips by one after every four uses, so that each meets each.
        return ((use + use // 4) % 2 == 1,)

    def _skipped_case(self, kind: CallKind, scenario: str, times: int) -> Case:
        """Return the one case that stands for all that cannot run, so that the report gives the reason."""
        return Case(
            kind.collective, kind.op, self.dtypes[0], 1, kind.placement, scenario=scenario, times=times
        )

    def sample(
        self,
        scenario: str,
        counts: Sequence[Count],
        collectives: Sequence[str] = REGULAR,
        *,
        times: int = 0,
        data: Sequence[str] = ORDINARY,
        dtypes: Sequence[str] = (),
    ) -> list[Case]:
        """Return one case of a scenario for each count, while all other axes rotate.

        `counts`, `collectives`, `data` and `dtypes` are defaults, which named values replace.
        """
        selection = self.selection
        kinds = self.supported_call_kinds(collectives, opt_in=SCENARIOS[scenario].takes_any_call)
        kinds = [kind for kind in kinds if not COLLECTIVES[kind.collective].synchronizes]
        if not kinds or SCENARIOS[scenario].lacks(self.contract, self.size):
            return self._unavailable(
                scenario, kinds or self.call_kinds(selection.collectives or collectives), times
            )

        picker = _Picker(selection, slow=SCENARIOS[scenario].creates, seed=f"{scenario} {times}")
        dtypes = picker.shuffled(selection.dtypes or dtypes or self.dtypes)
        cases: list[Case] = []
        for step, count in enumerate(picker.among_named(self.named_counts, 0) or counts):
            picked = picker.call_kinds(kinds, step)
            for dtype in self._sampled_dtypes(picker, dtypes, picked, step):
                axes = self._fixed_at(picker, dtype, count, step)
                start = picker.any_start()
                cases += axes.cover(picked, [count], data=data, scenario=scenario, times=times, start=start)

        if SCENARIOS[scenario].mixes:
            pool = write_pool(self.contract)
            cases = [case._replace(pool=pool) for case in cases]
        return list(dict.fromkeys(cases))

    def _unavailable(self, scenario: str, kinds: list[CallKind], times: int) -> list[Case]:
        """Return the skipped case of a scenario that cannot run, or none if no user would expect it to."""
        if not kinds:
            return []
        suites = self.selection.suites
        if SCENARIOS[scenario].niche and not suites:
            return []
        if kinds[0].collective not in COMMON and (not suites or "layouts" in suites):
            return []  # That suite runs the collective, or says why it cannot.
        return [self._skipped_case(kinds[0], scenario, times)]

    def _sampled_dtypes(
        self, picker: "_Picker", dtypes: list[str], kinds: list[CallKind], step: int
    ) -> Sequence[str]:
        """Return the dtypes for one step. Unless some were named, they suit the ops of these kinds."""
        if self.selection.dtypes:
            return picker.among_named(self.selection.dtypes, step)
        usable = [dtype for dtype in dtypes if all(self.contract.combines(kind.op, dtype) for kind in kinds)]
        return picker.among_defaults(usable or dtypes, step)

    def _fixed_at(self, picker: "_Picker", dtype: str, count: Count, step: int) -> "Axes":
        """Return the axes narrowed to one dtype and count, and to this step's share of other named values."""
        selection = self.selection
        return self.narrowed(
            dtypes=(dtype,),
            counts=(count,) if selection.counts else (),
            sizes=(count.bytes,) if selection.sizes and isinstance(count, Size) else (),
            roots=picker.among_named(self._named_roots(), 0),
            offsets=picker.among_named(selection.offsets, step),
            data=picker.among_named(selection.data, step),
            exhaustive=picker.exhaustive,
        )


class _DtypeDeck:
    """Deals dtypes like cards: all of them in a shuffled order, before any comes again.

    A fixed order would keep step with the list of counts, and a dtype might then meet only even ones.
    """

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._left: list[str] = []

    @cached_property
    def _random(self) -> random.Random:
        """Most decks are never dealt from, and seeding takes as long as making several cases."""
        return random.Random(self._seed)

    def deal(self, dtypes: list[str], number: int) -> list[str]:
        """Return `number` of these dtypes. Too few for a whole deck go on from where the last deal ended."""
        if number < len(dtypes):
            self._left = [dtype for dtype in self._left if dtype in dtypes]
        else:
            self._left = []
        dealt = []
        for _ in range(number):
            if not self._left:
                self._left = self._random.sample(dtypes, len(dtypes))
            dealt.append(self._left.pop())
        return dealt


class _Picker:
    """Picks an axis's values for one step of `Axes.sample`: all if it is crossed, and one if it rotates."""

    def __init__(self, selection: Selection, slow: bool, seed: str) -> None:
        """A `slow` scenario is never exhaustive, and crosses named axes only if suites were named too."""
        self._selection = selection
        self._random = random.Random(seed)
        self.exhaustive = selection.exhaustive and not slow
        self._crosses_named = bool(selection.suites) or not slow

    def among_named(self, values: Sequence[T], step: int) -> tuple[T, ...]:
        if self._crosses_named or not values:
            return tuple(values)
        return (values[step % len(values)],)

    def among_defaults(self, values: Sequence[T], step: int) -> tuple[T, ...]:
        if self.exhaustive:
            return tuple(values)
        return (values[step % len(values)],)

    def call_kinds(self, kinds: list[CallKind], step: int) -> list[CallKind]:
        """Return the kinds for one step. Collectives go in order; ops and placements are drawn at random."""
        selection = self._selection
        picked: list[CallKind] = []
        collectives = list(dict.fromkeys(kind.collective for kind in kinds))
        for collective in self._among(collectives, selection.collectives, step):
            own = [kind for kind in kinds if kind.collective == collective]
            ops = list(dict.fromkeys(kind.op for kind in own))
            for op in self._among(ops, selection.ops, self._random.randrange(60)):  # 1 to 6 all divide 60.
                placements = [kind for kind in own if kind.op == op]
                picked += self._among(placements, selection.placements, self._random.randrange(2))
        return picked

    def _among(self, values: Sequence[T], named: Sequence[str], step: int) -> tuple[T, ...]:
        return self.among_named(values, step) if named else self.among_defaults(values, step)

    def shuffled(self, values: Sequence[T]) -> list[T]:
        return self._random.sample(values, len(values))

    def any_start(self) -> int:
        return self._random.randrange(1 << 16)
