"""The suite `races`: seeded programs of calls that go out back to back, under disturbances."""

import random
from collections.abc import Iterator, Sequence

from mpharness.spec.cases import PLAIN, Case
from mpharness.spec.collectives import COLLECTIVES, CORE, REGULAR
from mpharness.spec.data import COUNTER, COUNTER_VALUE, FILE, FLAGS
from mpharness.spec.dtypes import DTYPES
from mpharness.spec.limits import fitted
from mpharness.spec.programs import (
    MODIFIERS,
    CallStep,
    DisturbanceStep,
    ProgramStep,
    call_steps,
    program_case,
)
from mpharness.spec.suites.axes import Axes, CallKind, Size

_SMALL = (16, 64, 256, 1 << 10)
_MIDDLE = (4 << 10, 16 << 10, 64 << 10)
_LARGE = (128 << 10, 512 << 10, 1 << 20)
"""These are bytes. A program has a size from each, so that it crosses the boundaries between algorithms."""
_RISING = (128, 16, 4 << 10, 64 << 10)
"""The sizes of the calls that follow `counter` data rise by so many bytes. A plain run takes the first."""
_BUFFERS_IN_TURN = 3
"""A library may use so many buffers in turn, and each must hold `counter` data."""
_LONG = 1 << 18
_LONG_IN_A_SOAK = 8
"""Each round of a soak has so many long programs, and a plain run has one."""
_MIXED = 12
_CALLS = 6
_LONGEST_ID = 400


def cases(axes: Axes) -> Iterator[Case]:
    """Yield single calls on values that protocols use as flags, and then the programs."""
    kinds = axes.supported_call_kinds()
    if not kinds or FILE in axes.selection.data:
        return
    if not axes.selection.data:
        yield from _flags(axes, kinds)

    writer = _Writer(axes, kinds)
    long = [writer.long(number) for number in range(_LONG_IN_A_SOAK if axes.selection.soak_round else 1)]
    programs = list(long)
    if axes.size > 1:
        # Where processes take turns on a GPU, a call takes longer with each, so many ranks get fewer.
        programs += [writer.changing_sizes(number, "freeze") for number in range(max(4, 16 // axes.size))]
    for disturbance in ("late", "late", "late", "compete", "hold", "hold"):
        programs.append(writer.changing_sizes(len(programs), disturbance))
    for modifier in MODIFIERS:
        if modifier == "comm2":
            programs.append(writer.on_new_communicator())
        else:
            programs += [writer.with_modifier(modifier, number) for number in range(2)]
    programs += [writer.mixed(number) for number in range(_MIXED)]
    if not axes.selection.soak_round:
        # A bug that needs a change of size should first show in a program that has one, and so replays.
        programs = programs[len(long) :] + long
    yield from dict.fromkeys(filter(None, map(writer.case, programs)))


def _flags(axes: Axes, kinds: Sequence[CallKind]) -> Iterator[Case]:
    """A library that waits for a flag value may hang on one, and a single call says so most plainly."""
    first_ops = {kind.collective: kind.op for kind in reversed(kinds)}
    for number, kind in enumerate(kinds):
        if kind.op == first_ops[kind.collective] and not COLLECTIVES[kind.collective].rooted:
            for dtype in axes.dtypes:
                if DTYPES[dtype].storage == dtype or axes.selection.dtypes:
                    narrow = axes.narrowed(dtypes=(dtype,), offsets=axes.selection.offsets or (0,))
                    yield from narrow.cover([kind], [Size(2048)], data=(FLAGS,), scenario=PLAIN, start=number)


class _Writer:
    """It draws programs whose every step keeps to the named axes."""

    def __init__(self, axes: Axes, kinds: Sequence[CallKind]) -> None:
        self._axes, self._selection, self._kinds = axes, axes.selection, kinds
        self._random = random.Random(f"races {axes.selection.seed} {axes.selection.soak_round}")
        self._collectives = list(dict.fromkeys(kind.collective for kind in kinds))
        self._modifiers = [
            name for name, modifier in MODIFIERS.items() if modifier.needs in ("", *axes.contract.features)
        ]

    def case(self, steps: Sequence[ProgramStep]) -> Case | None:
        """Return the case of those steps that the backend can make, if a call is among them."""
        contract, size = self._axes.contract, self._axes.size
        if any(isinstance(step, DisturbanceStep) and step.lacks(contract, size) for step in steps):
            return None
        possible = [step for step in steps if not step.lacks(contract, size)]
        while call_steps(possible):
            case = program_case(possible)
            if len(case.id) <= _LONGEST_ID:
                return case
            possible.pop()
        return None

    def long(self, number: int) -> list[ProgramStep]:
        """Return one small call, repeated until counters of 16 bits have wrapped."""
        regular = [name for name in self._collectives if name in REGULAR]
        if not regular:
            return []
        collective = self._favourite(number, [name for name in regular if name in CORE] or regular)
        call = self._sized(self._call(collective, usual=True), self._smallest())
        disturbance = ("lag", "late", "late" if "gpu" in self._axes.contract.features else "freeze")[
            number % 3
        ]
        return [DisturbanceStep(disturbance, self._rank()), CallStep(call, _LONG)]

    def changing_sizes(self, number: int, disturbance: str) -> list[ProgramStep]:
        """Return one kind of call whose size grows, shrinks and returns, with one rank disturbed in each."""
        call = self._call(self._favourite(number, self._collectives), usual=number % 4 < 3)
        sizes, rank = self._three_sizes(), self._rank()
        history = [sizes[2], sizes[0], *self._random.choices(sizes, k=_CALLS - 3), sizes[1]]
        steps: list[ProgramStep] = []
        for size in history:
            steps += [DisturbanceStep(disturbance, rank), CallStep(self._sized(call, size))]
        return steps

    def with_modifier(self, modifier: str, number: int) -> list[ProgramStep]:
        """Return a history in which most calls have one modifier, and ordinary ones stand between them."""
        if modifier not in self._modifiers:
            return []
        sizes, steps = self._three_sizes(), list[ProgramStep]()
        call = self._call(self._favourite(0, self._collectives), usual=True)
        for place in range(_CALLS):
            if number:  # The first program of a modifier keeps to one kind of call.
                call = self._call(self._random.choice(self._collectives))
            if place % 2 == 0:
                steps.append(DisturbanceStep("late", self._rank()))
            modifiers = () if place in (1, 4) else (modifier,)
            repeats = 32 if modifier == "graph" and number and place == 5 else 1
            size = sizes[0] if repeats > 1 else self._random.choice(sizes)
            steps.append(_possible(self._sized(call, size), repeats, modifiers))
        return steps

    def on_new_communicator(self) -> list[ProgramStep]:
        """Return calls on a second communicator whose sizes shrink, with calls on the first between."""
        call = self._call(self._favourite(0, self._collectives), usual=True)
        flagged = call if self._selection.data else call._replace(data=FLAGS)
        small, middle, large = (self._sized(flagged, size) for size in self._three_sizes())
        late = DisturbanceStep("late", self._rank())
        steps = [] if self._selection.data or self._axes.named_counts else self._meeting_a_counter(call)
        steps += [_on_second(large), CallStep(small), late, _on_second(middle), CallStep(large)]
        return [*steps, late, _on_second(small)]

    def _meeting_a_counter(self, call: Case) -> list[ProgramStep]:
        """Return the first steps on a new communicator, one of which finds its own number in stale data.

        Large calls leave `counter` data in the library's buffers. Smaller ones follow until a count of the
        calls has passed its value, whether that starts at 0 or 1 and goes up by 1 or 2. Their sizes rise, so
        that none overwrites the place where a later one may look for its flag.
        """
        unit = _RISING[self._selection.soak_round % len(_RISING)]
        large = self._sized(call._replace(data=COUNTER), Size(2 * COUNTER_VALUE * unit))
        steps: list[ProgramStep] = [_possible(large, _BUFFERS_IN_TURN, ["comm2"])]
        for number in range(COUNTER_VALUE + 1 - _BUFFERS_IN_TURN):
            steps += [DisturbanceStep("late", 0), _on_second(self._sized(call, Size((number + 1) * unit)))]
        return steps

    def mixed(self, number: int) -> list[ProgramStep]:
        """Return a history in which everything changes, from call to call or only now and then."""
        draw, sizes, steps = self._random, self._three_sizes(), list[ProgramStep]()
        # A communicator or a registration takes long to make, so few programs have one.
        costly = ("comm2", "registered", "window") if number else ()
        modifiers = [name for name in self._modifiers if name not in costly]
        call = self._call(self._favourite(number, self._collectives))
        for _ in range(_CALLS + 1):
            change = draw.choice(("size", "dtype", "all"))
            if change != "size":
                call = self._call(draw.choice(self._collectives) if change == "all" else call.collective)
            if draw.random() < 0.3:
                steps.append(DisturbanceStep("late", self._rank()))
            size = draw.choice(sizes)
            repeats = draw.choice((1, 1, 3, 16)) if size == sizes[0] else 1
            chosen = draw.sample(modifiers, min(draw.randrange(3), len(modifiers)))
            steps.append(_possible(self._sized(call, size), repeats, chosen))
        return steps

    def _favourite(self, number: int, collectives: Sequence[str]) -> str:
        """Return the first collective, which is AllReduce if there is one, for every other number."""
        core = [name for name in collectives if name in CORE] or collectives
        return core[0] if number % 2 == 0 else self._random.choice(collectives if number % 4 == 3 else core)

    def _call(self, collective: str, *, usual: bool = False) -> Case:
        """Return a call with no count yet. A usual one is what programs make most: an aligned float sum."""
        draw, selection, contract = self._random, self._selection, self._axes.contract
        kinds = [kind for kind in self._kinds if kind.collective == collective]
        if usual or draw.random() < 0.5:
            kinds = [kind for kind in kinds if kind.op == kinds[0].op]
        kind = draw.choice(kinds)
        dtypes = [name for name in self._axes.dtypes if name in contract.dtypes]
        dtypes = [name for name in dtypes if contract.combines(kind.op, name)] or list(self._axes.dtypes)
        if usual:
            dtypes = [name for name in dtypes if name in ("bfloat16", "float32")] or dtypes
        roots = selection.roots if selection.roots and selection.roots != "all" else range(self._axes.size)
        return Case(
            collective,
            kind.op,
            draw.choice(dtypes),
            0,
            kind.placement,
            draw.choice(roots) if COLLECTIVES[collective].rooted else 0,
            draw.choice(selection.offsets or ((0,) if usual else (0, 0, 0, 1))),
            draw.choice(selection.data or (("exact",) if usual else ("exact", "exact", "random", FLAGS))),
        )

    def _three_sizes(self) -> list[int | Size]:
        """Return a small, a middle and a large count."""
        if named := self._axes.named_counts:
            return sorted(
                self._random.choices(named, k=3) if len(named) < 3 else self._random.sample(named, 3)
            )
        odd = self._random.choice((0, 0, 1))
        return [Size(self._random.choice(sizes), odd) for sizes in (_SMALL, _MIDDLE, _LARGE)]

    def _smallest(self) -> int | Size:
        named = self._axes.named_counts
        return min(filter(None, named), default=0) if named else Size(64)

    def _sized(self, call: Case, count: int | Size) -> Case:
        if isinstance(count, Size):
            each = call._replace(elements=1).largest_buffer(self._axes.size)
            count = max(count.bytes // each + count.more, 1)
        movable = {"count": not self._selection.counts, "offset": not self._selection.offsets}
        return fitted(call._replace(elements=count), self._axes.contract, self._axes.size, **movable)

    def _rank(self) -> int:
        return self._random.randrange(self._axes.size)


def _possible(call: Case, repeats: int, modifiers: Sequence[str]) -> CallStep:
    """Return the step with its repeats, and with each of these modifiers, as far as they go together."""
    step = CallStep(call)
    for modifier in modifiers:
        if not (wider := step._replace(modifiers=step.modifiers | {modifier})).flaw():
            step = wider
    return step if step._replace(repeats=repeats).flaw() else step._replace(repeats=repeats)


def _on_second(call: Case) -> CallStep:
    return _possible(call, 1, ["comm2"])
