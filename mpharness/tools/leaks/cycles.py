"""The library's life cycles, each made of checked cases."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from mpharness.run.batch import Item, run_batch
from mpharness.run.harness import Harness
from mpharness.run.ranks import Communicator
from mpharness.run.trial import PALETTE_SEEDS
from mpharness.spec.cases import PLAIN, Case, Settings
from mpharness.spec.collectives import COLLECTIVES
from mpharness.spec.findings import Finding
from mpharness.spec.limits import fitted
from mpharness.spec.mixing import own_pool, write_pool
from mpharness.spec.scenarios import FORMS, SCENARIOS
from mpharness.spec.selecting import why_skipped
from mpharness.spec.suites.axes import Axes
from mpharness.spec.suites.ops import without_uncommon
from mpharness.tools.leaks.calls import (
    LARGE,
    SMALL,
    all_calls,
    covering,
    evenly_spaced,
    opt_in_calls,
    variations,
)
from mpharness.tools.leaks.repeat import LifeCycle
from mpharness.tools.leaks.resources import KIB

_PLAIN_CALLS, _GROUPS = 160, 48
"""How many cases a round has, where the selection has more. Each group makes two calls."""
_SLOW_CALLS = 24
"""How many it has where ranks take turns on a GPU or a core, which makes each call take milliseconds."""
_CLEAN_SECONDS, _CLEAN_SECONDS_OF_CALLS = 0.35, 0.9
"""The rounds of plain and group calls get more time, since they look for the smallest leaks."""
_FORM_NAMES = ("blocking forms", "non-blocking forms", "persistent forms")
_BATCH_SIZE = 256
_CALL_THRESHOLD = 64
_GPU_COMMUNICATOR_THRESHOLD = 12 * KIB
"""Under NCCL, resident memory moves by up to 10 KiB with each communicator."""


class RepeatedCases:
    """The cases of one life cycle. One that fails or is declined is left out from then on."""

    def __init__(self, harness: Harness, name: str, cases: Iterable[Case]) -> None:
        self._harness, self.label = harness, f"leak check, {name}"
        self.items = {case.id: Item(case, harness.options.seed) for case in cases}
        """The cases that are still repeated, by id."""
        self.first_id = next(iter(self.items), None)
        self.planned = len(self.items)
        self.dropped: Counter[str] = Counter()
        """How many cases were left out, by reason."""
        self.findings: dict[tuple[str, str], Finding] = {}
        """The first finding of each kind and cause."""

    def prepare(self) -> None:
        """Make the cases' palettes, which would otherwise take time and memory in the first repeat."""
        harness, cases = self._harness, [item.case for item in self.items.values()]
        harness.palettes.prepare(cases, harness.size, harness.options.seed % PALETTE_SEEDS)

    def run(self, comm: Communicator | None = None) -> None:
        """Run each case once."""
        items = list(self.items.values())
        for start in range(0, len(items), _BATCH_SIZE):
            self._run_batch(items[start : start + _BATCH_SIZE], comm)

    def one_by_one(self) -> dict[str, Callable[[], None]]:
        """Return, by id, a function for each case that runs it alone on the main communicator."""
        return {case_id: partial(self._run_one, case_id) for case_id in self.items}

    def _run_one(self, case_id: str) -> None:
        if case_id in self.items:
            self._run_batch([self.items[case_id]], None)

    def run_on_new_communicator(self) -> None:
        """Make a communicator, run each case on it and destroy it."""
        harness = self._harness
        harness.progress.enter(self.label)
        comm = harness.create()
        self.run(comm)
        harness.destroy(comm)

    def _run_batch(self, items: Sequence[Item], comm: Communicator | None) -> None:
        for result in run_batch(self._harness, items, comm=comm, label=f"{self.label}: ").results:
            if result.status != "passed":
                del self.items[result.id]
                self.dropped["failed" if result.status == "failed" else result.reason] += 1
                for finding in result.findings:
                    self.findings.setdefault((finding.kind, finding.cause), finding)


class PlannedCycle(NamedTuple):
    """A life cycle with its cases."""

    cycle: LifeCycle
    cases: RepeatedCases
    why_no_cases: str = ""


class CyclePlanner:
    """Chooses the cases of each life cycle under one set of environment variables."""

    def __init__(self, harness: Harness, settings: Settings, left_out: Callable[[Case], bool]) -> None:
        """`left_out` tells whether the run leaves a case out."""
        self._harness, self._settings, self._left_out = harness, settings, left_out
        contract = without_uncommon(harness.contract, harness.options.selection)
        self._axes = Axes(harness.options.selection, contract, harness.size)
        self._suffix = "".join(f" {name}={value}" for name, value in settings)
        self._on_gpu = harness.backend.memory == "gpu"
        selection = harness.options.selection
        named = selection.collectives or selection.ops or selection.dtypes or selection.placements
        self._pool = "" if named else write_pool(contract)
        """The calls that a scenario may mix with its case's own."""
        self._calls_are_slow = _ranks_take_turns(harness)

    def plan(self) -> Iterator[PlannedCycle]:
        """Yield every life cycle, also one that has no case that the backend can serve."""
        creating = _GPU_COMMUNICATOR_THRESHOLD if self._on_gpu else KIB
        yield self._communicator(creating)
        yield self._round("plain calls", PLAIN, 0, _PLAIN_CALLS)
        yield self._round("group calls", "group", 2, _GROUPS)

        yield from self._forms()

        # Each of these cases makes a communicator and tries several calls on it, so one case will do.
        split = self._served(all_calls(self._axes, [SMALL]), "split")[:1]
        yield self._cycle("split", "split", "split", split, heap_threshold=creating)

        graphs = covering(self._served(all_calls(self._axes, [SMALL, 0]), "graph", 2), 0)
        # CUDA's own heap moves with each graph, so there the threshold holds for each of them.
        threshold = KIB * max(len(graphs), 1) if self._on_gpu else KIB
        yield self._cycle("graph", "round of graphs", "graph", graphs, heap_threshold=threshold)

        registered = self._served(all_calls(self._axes, [SMALL]), "registered")
        each_placement = _first_of_each_placement(registered)
        threshold = KIB * max(len(each_placement), 1)
        yield self._cycle(
            "registration", "round of registrations", "registered", each_placement, heap_threshold=threshold
        )

    def _communicator(self, heap_threshold: int) -> PlannedCycle:
        """Plan the life of a communicator, on which the first collective and an exchange are called."""
        served = self._served(all_calls(self._axes, [SMALL, 0, LARGE]), PLAIN)
        used = [case for case in served if case.collective in (served[0].collective, "sendrecv")]
        name = f"communicator{self._suffix}"
        cases = RepeatedCases(self._harness, name, [*map(self._fitted, covering(used, 0))])
        cycle = LifeCycle(
            name=name,
            each="communicator",
            run=cases.run_on_new_communicator,
            clean_seconds=_CLEAN_SECONDS,
            heap_threshold=heap_threshold,
            tears_down=True,
            parts=cases.one_by_one(),
        )
        return PlannedCycle(cycle, cases)

    def _forms(self) -> Iterator[PlannedCycle]:
        """Plan a round of every collective in each of MPI's forms, if the backend has opted in to more."""
        axes = Axes(self._axes.selection, self._harness.contract, self._axes.size)  # With the user ops.
        for form, name in zip(FORMS, _FORM_NAMES, strict=True):
            cases = [case._replace(settings=self._settings) for case in opt_in_calls(axes, form)]
            if form == "immediate":  # A few bytes for each call then pass the threshold.
                cases += [case._replace(scenario="group", times=3) for case in cases if not case.elements]
            if cases := list(filter(self._can_run, cases)):
                yield self._cycle(name, f"round of {name}", "", cases, _CALL_THRESHOLD)

    def _round(self, name: str, scenario: str, times: int, most: int) -> PlannedCycle:
        """Plan a round of calls that covers the selection."""
        served = self._served(all_calls(self._axes, [SMALL, 0, LARGE]), scenario, times)
        cases = covering(served, _SLOW_CALLS if self._calls_are_slow else most)
        varied = variations(self._axes, cases)
        if scenario != PLAIN:  # The run has made sure of memory for one call of a named size, and no more.
            varied = (case for case in varied if case.elements <= LARGE)
        cases += self._served(varied, scenario, times)
        planned = self._cycle(name, f"round of {name}", scenario, cases, _CALL_THRESHOLD)
        longer = replace(
            planned.cycle,
            min_repeats=8 if self._calls_are_slow else 16,
            clean_seconds=_CLEAN_SECONDS_OF_CALLS,
            repeats_to_prove=512 if len(cases) <= _GROUPS else 256,  # A longer round fills any pool sooner.
        )
        return planned._replace(cycle=longer)

    def _cycle(
        self, name: str, each: str, scenario: str, chosen: list[Case], heap_threshold: int
    ) -> PlannedCycle:
        """Plan a life cycle of the chosen cases, and of those of its scenario that the user named."""
        harness = self._harness
        named = [case for case in harness.options.selection.cases if case.scenario == scenario]
        named = [case._replace(settings=self._settings) for case in evenly_spaced(named)]
        cases = RepeatedCases(
            harness, name + self._suffix, [*map(self._fitted, chosen), *filter(self._can_run, named)]
        )
        cycle = LifeCycle(
            name=name + self._suffix,
            each=each,
            run=cases.run,
            clean_seconds=_CLEAN_SECONDS,
            heap_threshold=heap_threshold,
            parts=cases.one_by_one(),
        )
        if cases.items:
            return PlannedCycle(cycle, cases)
        lacking = SCENARIOS[scenario].lacks(harness.contract, harness.size)
        return PlannedCycle(cycle, cases, lacking or "each of its cases is skipped or disabled")

    def _served(self, calls: Iterable[Case], scenario: str, times: int = 0) -> list[Case]:
        """Return those of the calls that can run in this scenario, as cases of it."""
        if SCENARIOS[scenario].lacks(self._harness.contract, self._harness.size):
            return []
        if scenario != PLAIN:  # In MPI, an exchange in place is a blocking call, which nothing can hold.
            calls = (call for call in calls if not _is_exchange_in_place(call))
        pool = self._pool if SCENARIOS[scenario].mixes else ""
        cases = (
            call._replace(scenario=scenario, times=times, settings=self._settings, pool=pool)
            for call in calls
        )
        return [case for case in cases if self._can_run(self._fitted(case))]

    def _fitted(self, case: Case) -> Case:
        if SCENARIOS[case.scenario].mixes and not case.pool:
            case = case._replace(pool=own_pool(case, self._harness.contract))
        return fitted(case, self._harness.contract, self._harness.size)

    def _can_run(self, case: Case) -> bool:
        return not (why_skipped(case, self._harness.contract, self._harness.size) or self._left_out(case))


def _first_of_each_placement(cases: Iterable[Case]) -> list[Case]:
    first: dict[str, Case] = {}
    for case in cases:
        first.setdefault(case.placement, case)
    return list(first.values())


def _is_exchange_in_place(call: Case) -> bool:
    return call.placement == "inplace" and COLLECTIVES[call.collective].point_to_point


def _ranks_take_turns(harness: Harness) -> bool:
    """Return whether ranks share a GPU without MPS, or crowd the cores, on any node."""
    crowded = len(harness.world.neighbours) > 2 * (os.cpu_count() or 1)
    return harness.devices.taking_turns or harness.world.combine(crowded, any)
