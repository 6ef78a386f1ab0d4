"""Which cases a kernel gets: some always, and then more shapes and races for as long as time allows."""

import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, cycle, islice
from math import prod
from typing import NamedTuple

from mpharness.kernels.cases import KernelStep, Steps, describe_sizes, kernel_case, race_case, shapes_of
from mpharness.kernels.executor import KernelExecutor
from mpharness.kernels.limits import AcceptedShapes
from mpharness.kernels.sizes import Sizes
from mpharness.kernels.trial import USUAL_ALIGNMENT
from mpharness.run.harness import Harness
from mpharness.spec.cases import Case
from mpharness.spec.errors import UsageError
from mpharness.spec.programs import RACES, DisturbanceStep

SHAPES = "shapes"
KERNEL_SUITES = (SHAPES, RACES)
DEFAULT_SECONDS = 6.0
MOST_SHAPES = 100_000

_SHARE_OF_SHAPES = 0.65
_FEWEST_CASES, _MOST_CASES = 56, 256
"""Few shapes get several draws of each design, and of many shapes a sample is taken."""
_MODERATE = 1 << 16
"""The cases that always run, but for the largest, and most calls in races have at most so many elements."""
_LARGE_IN_A_RACE = 1 << 19
_ENOUGH_FAILURES = 16
_CALLS = 5
_BYTES_PER_ELEMENT = 112
"""Working out the bounds takes about so much memory for each element of the inputs."""


class KernelSelection(NamedTuple):
    """What the user asked for, beyond the problem."""

    suites: Sequence[str] = KERNEL_SUITES
    designs: Sequence[str] = ()
    cases: Sequence[Case] | None = None
    exhaustive: bool = False
    seconds: float | None = None
    graphs: bool = False


class KernelPlan:
    """The cases of one check. Making it refuses what cannot run. All processes take its cases alike."""

    def __init__(self, harness: Harness, executor: KernelExecutor, selection: KernelSelection) -> None:
        self._harness, self._executor, self._selection = harness, executor, selection
        self._problem, self._ranks = executor.problem, harness.size
        self._designs = selection.designs or self._problem.designs
        self._random = random.Random(f"kernel {harness.options.seed}")
        self._accepted = {dtype: executor.accepted(dtype) for dtype in self._problem.dtypes}
        self._shapes: dict[str, list[Sizes]] = {}
        if selection.cases is not None:
            self._require_room([sizes for case in selection.cases for sizes in shapes_of(case)])
            return
        self._largest = {dtype: accepted.largest() for dtype, accepted in self._accepted.items()}
        for dtype, largest in self._largest.items():
            if not largest:
                reason = self._accepted[dtype].refusal(self._problem.sizes.smallest)
                raise UsageError(f"the kernel takes no shape of {dtype} that these sizes allow: {reason}")
            self._require_room(largest)
        if selection.exhaustive and self._problem.sizes.count > MOST_SHAPES:
            raise UsageError(
                f"these sizes make more than {MOST_SHAPES:,} shapes. Name fewer, or drop exhaustive"
            )

    def cases(self) -> Iterator[Case]:
        """Yield the cases. Which ones come depends on how long the earlier ones took, and how they went."""
        selection, dtypes = self._selection, self._problem.dtypes
        if selection.cases is not None:
            yield from selection.cases
            return
        seconds = selection.seconds or DEFAULT_SECONDS
        share = _SHARE_OF_SHAPES if len(selection.suites) > 1 else 1.0
        if SHAPES in selection.suites:
            began = self._executor.clock()
            first = dict.fromkeys(case for dtype in dtypes for case in self._basics(dtype))
            if selection.exhaustive:
                yield from self._every_shape()
            else:
                largest = [self._case(dtype, sizes, 0) for dtype in dtypes for sizes in self._largest[dtype]]
                certain = dict.fromkeys([*largest, *filter(self._is_quick, first)])
                yield from certain
                samples = (case for case in _by_turns(map(self._sample, dtypes)) if case not in first)
                more = (case for case in chain(first, samples) if case not in certain)
                yield from self._until(more, began + share * seconds, _ENOUGH_FAILURES)
        # A kernel that is wrong without a race would fail in every one.
        if RACES in selection.suites and not self._progress(0.0)[1]:
            deadline = self._executor.clock() + ((1 - share) or 1.0) * seconds
            programs = _by_turns(map(self._programs, dtypes))
            opening = next(programs)
            yield opening
            if opening.elements <= _LARGE_IN_A_RACE or selection.seconds:
                yield next(programs)
                yield from self._until(programs, deadline, 1)

    def _is_quick(self, case: Case) -> bool:
        return case.elements <= 2 * _MODERATE * (self._ranks + 1)

    def _until(self, cases: Iterator[Case], deadline: float, most_failures: int) -> Iterator[Case]:
        for case in cases:
            late, failures = self._progress(deadline)
            if late or failures >= most_failures:
                return
            yield case

    def _progress(self, deadline: float) -> tuple[int, int]:
        """Return whether any process is past its deadline, and the most cases that have failed in one."""
        own = int(self._executor.clock() > deadline), len(self._executor.failed)
        return self._harness.world.combine(own, lambda parts: (max(parts)[0], max(n for _, n in parts)))

    def _require_room(self, shapes: Sequence[Sizes]) -> None:
        harness = self._harness
        sharing = harness.devices.ranks_per_gpu if harness.devices.numbers else len(harness.world.neighbours)
        room = harness.world.combine(harness.local_ranks[0].memory.room() // sharing, min)
        for sizes in shapes:
            needed = self._elements(sizes) * _BYTES_PER_ELEMENT
            # An output may be far larger than the inputs, as a matrix product's is.
            conceivable = max(prod(sizes.values()), max(sizes.values(), default=0) ** 2) * self._ranks
            if needed <= room < conceivable * _BYTES_PER_ELEMENT:
                needed += self._problem.output_elements(sizes, self._ranks) * _BYTES_PER_ELEMENT
            if needed > room:
                raise UsageError(
                    f"with {describe_sizes(sizes)} on {self._ranks} ranks, the data and its bounds need "
                    f"about {needed / 2**30:,.1f} GiB in each process, and {room / 2**30:,.1f} GiB are free. "
                    "Give smaller sizes"
                )

    def _elements(self, sizes: Sizes) -> int:
        return self._problem.elements(sizes, self._ranks)

    def _case(self, dtype: str, sizes: Sizes, turn: int) -> Case:
        """Return the case of this shape with the design whose turn it is, or the next one that suits."""
        draw, place = divmod(turn, len(self._designs))
        designs = [*self._designs[place:], *self._designs[:place]]
        design = next((each for each in designs if self._problem.suits(each, sizes, self._ranks)), designs[0])
        offset = turn % 2 if self._harness.contract.alignment < USUAL_ALIGNMENT else 0
        return kernel_case(self._problem, self._ranks, dtype, sizes, design, draw, offset)

    def _basics(self, dtype: str) -> Iterator[Case]:
        """Yield every design on a moderate shape, and each end of each size."""
        space, accepted, largest = self._problem.sizes, self._accepted[dtype], self._largest[dtype]
        moderate = self._within(accepted, largest[0], _MODERATE * (self._ranks + 1))
        yield from (self._case(dtype, moderate, turn) for turn in range(len(self._designs)))
        ends = [space.smallest, *({**space.smallest, name: space.largest[name]} for name in space.values)]
        for turn, sizes in enumerate(ends):
            yield from (self._case(dtype, each, turn) for each in accepted.near(sizes)[:1])

    def _within(self, accepted: AcceptedShapes, sizes: Sizes, elements: int) -> Sizes:
        """Return an accepted shape of about so many elements at most, with long rows if it can."""
        space, lowered = self._problem.sizes, sizes
        for name in sorted(space.values, key=lambda name: (name in self._problem.columns, -sizes[name])):
            lowered = space.lowered(lowered, name, lambda each: self._elements(each) <= elements)
        return min(accepted.near(lowered), key=self._elements, default=sizes)

    def _boundary_shapes(self, dtype: str) -> list[Sizes]:
        """Return shapes in which every boundary of every size comes early, and then further ones."""
        if dtype not in self._shapes:
            shapes: dict[object, Sizes] = {}
            for sizes in self._wanted_shapes():
                shapes |= {tuple(each.items()): each for each in self._accepted[dtype].near(sizes)}
                if len(shapes) >= _MOST_CASES:
                    break
            self._shapes[dtype] = list(shapes.values()) or self._largest[dtype]
        return self._shapes[dtype]

    def _wanted_shapes(self) -> Iterator[Sizes]:
        space, draw = self._problem.sizes, self._random
        marks = {name: space.boundaries(name) for name in space.values}
        shuffled = {name: draw.sample(values, len(values)) for name, values in marks.items()}
        for turn in range(max(map(len, marks.values()), default=0)):
            yield {name: values[turn % len(values)] for name, values in shuffled.items()}
        if space.count <= _MOST_CASES:
            yield from draw.sample(list(space.combinations()), space.count)
            return
        for turn in range(_MOST_CASES):
            yield {name: draw.choice(marks[name] if turn % 4 else space.values[name]) for name in marks}

    def _sample(self, dtype: str) -> Iterator[Case]:
        """Yield the boundary shapes with the designs by turns, and now and then the largest."""
        shapes, seen = self._boundary_shapes(dtype), set()
        for turn, sizes in enumerate(islice(cycle(shapes), max(len(shapes), _FEWEST_CASES))):
            cases = [self._case(dtype, sizes, turn)]
            if turn % 8 == 7 and turn // 8 + 1 < len(self._designs):
                cases.append(self._case(dtype, self._largest[dtype][0], turn // 8 + 1))
            for case in cases:
                if case not in seen:
                    seen.add(case)
                    yield case

    def _every_shape(self) -> Iterator[Case]:
        """Yield every accepted shape once, the largest first, with the designs by turns."""
        for dtype, accepted in self._accepted.items():
            shapes = sorted(filter(accepted.accepts, self._problem.sizes.combinations()), key=self._elements)
            shapes.insert(0, shapes.pop())
            for turn in range(max(len(shapes), len(self._designs))):
                yield self._case(dtype, shapes[turn % len(shapes)], turn)

    def _programs(self, dtype: str) -> Iterator[Case]:
        """Yield programs whose shapes grow, shrink and return. They go on for ever if time was named."""
        kinds = [("freeze", ""), ("late", ""), ("freeze", "reuse"), ("", "")]
        if self._harness.backend.memory == "gpu":
            kinds[1:1] = [("late", "early"), ("hold", ""), ("compete", "")]
            kinds[2:2] = [("late", "graph"), ("freeze", "graph")] if self._selection.graphs else []
        accepted, shapes = self._accepted[dtype], self._boundary_shapes(dtype)
        turns = enumerate(cycle(kinds))
        for number, (disturbance, modifier) in (
            turns if self._selection.seconds else islice(turns, 3 * len(kinds))
        ):
            large = self._within(accepted, self._largest[dtype][0], _LARGE_IN_A_RACE >> 2 * (number % 2 == 0))
            small, middle = (
                self._within(accepted, self._random.choice(shapes), n) for n in (1 << 12, _MODERATE)
            )
            history = [large, small, *self._random.choices((small, middle), k=_CALLS - 3), middle]
            steps = self._disturbed(history, disturbance, modifier, number)
            yield race_case(self._problem, self._ranks, dtype, steps, number)

    def _disturbed(self, history: Sequence[Sizes], disturbance: str, modifier: str, number: int) -> Steps:
        rank = (number + number // 4) % self._ranks
        steps: list[KernelStep | DisturbanceStep] = []
        for place, sizes in enumerate(history):
            if disturbance and self._ranks > 1:
                steps.append(DisturbanceStep(disturbance, rank))
            steps.append(KernelStep(sizes, "" if place == 2 else modifier))
        return steps


def _by_turns(sources: Iterable[Iterator[Case]]) -> Iterator[Case]:
    """Yield one case of each source after another, until all have ended."""
    waiting = list(sources)
    while waiting:
        source = waiting.pop(0)
        if case := next(source, None):
            waiting.append(source)
            yield case
