"""Repeating one life cycle until every resource is cleared or shown to leak."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from mpharness.run.harness import Harness
from mpharness.tools.leaks.correlation import moved_by
from mpharness.tools.leaks.gauges import Gauge, Gauges, some_names
from mpharness.tools.leaks.resources import KIB, SCARCE, Resource
from mpharness.tools.leaks.trend import Reading, Readings, TrendState, next_sample, trend, worst_readings

_PROOF_SECONDS = 15.0
"""After this time, fewer repeats than `repeats_to_prove` prove a leak, if they are `_FEWEST_TO_PROVE`."""
_FEWEST_TO_PROVE = 16
_DOUBT_FACTOR = 4
"""A trend that is neither flat nor steady gets this many times the repeats, or the time."""
_FIRST_TREND = 4
"""A trend needs this many repeats."""
_MANY_CALLS = 16
_MOST_SAMPLES = 64
_LEAST_ALLOCATION = 16
"""A call whose growth is below this many bytes has no share in a leak."""


@dataclass(frozen=True, kw_only=True)
class LifeCycle:
    """Something to repeat, which should release all that it takes."""

    name: str
    each: str
    """These words follow "with each" in a finding."""
    run: Callable[[], object]
    min_repeats: int = _FIRST_TREND
    clean_seconds: float = 1.0
    """Within this time it is repeated further although nothing grows, to see smaller leaks."""
    repeats_to_prove: int = 256
    """Growth must stay steady for this long. No pool that is full after half of them is blamed."""
    heap_threshold: int = KIB
    """Growth of the heap counts from this many bytes in a repeat."""
    tears_down: bool = False
    """Whether it ends with a teardown, which no name that it made may outlast unused."""
    parts: Mapping[str, Callable[[], object]] = field(default_factory=dict)
    """The calls that it makes, each by itself and by case id, to tell which of them leak."""


class SampleLog:
    """One process's samples. Their room is taken at the start, or keeping them would look like a leak."""

    def __init__(self, harness: Harness, gauges: Gauges, cycle: LifeCycle) -> None:
        self._harness, self._gauges, self._cycle = harness, gauges, cycle
        first = gauges.read()
        self._columns = list(first)
        self._table = np.full((_MOST_SAMPLES, 1 + len(first)), 0)
        self._table[0, 1:] = list(first.values())
        self._rows, self._began = 1, time.monotonic()
        self._abandoned: dict[Resource, set[str]] = {}
        self.done = 0
        self.seconds = 0.0
        """How long the repeats have taken, in the slowest process."""

    def run_to(self, repeats: int) -> None:
        """Repeat the life cycle until it has run this often, and take samples on the way."""
        while self.done < repeats:
            stop = next_sample(self.done)
            for _ in range(stop - self.done):
                self._cycle.run()
            self._table[self._rows] = [stop, *self._gauges.read().values()]
            self._rows, self.done = self._rows + 1, stop
        self.seconds = self._harness.world.combine(time.monotonic() - self._began, max)

    def readings(self) -> dict[Gauge, Reading]:
        """Return what the samples so far say of each gauge."""
        return {gauge: self._reading(gauge, column) for column, gauge in enumerate(self._columns, 1)}

    def _reading(self, gauge: Gauge, column: int) -> Reading:
        resource, cycle, local_rank = gauge.resource, self._cycle, self._harness.local_ranks[0]
        held = dict(self._table[: self._rows, [0, column]].tolist())
        found = trend(
            held, self.done, resource.least_change, resource.threshold_factor * cycle.heap_threshold
        )
        grown = held[self.done] - held[self.done // 4]
        sharers = max(2, len(self._harness.world.neighbours)) if resource in SCARCE else 1
        # The first few communicators may fill a pool. The first few rounds of many calls may not.
        past_warm_up = self.done > _FIRST_TREND or (len(cycle.parts) > _MANY_CALLS and not cycle.tears_down)
        steady = found.state == TrendState.STEADY
        return Reading(
            *found,
            samples=tuple(held.items()),
            rank=local_rank.rank,
            ranks=(local_rank.rank,),
            harmful=steady and past_warm_up and grown * sharers >= resource.harmful_growth,
            may_be_cache=grown < resource.cache_growth,
            shared=gauge.shared,
            held=self._gauges.describe(gauge) if found.state else "",
            gpu=local_rank.gpu,
        )

    def own_readings(self) -> Readings:
        """Return the readings of what only this process moves, with the leaks that need no trend."""
        readings = {gauge.resource: each for gauge, each in self.readings().items() if not gauge.shared}
        self._mark_exhausted(readings)
        if self._cycle.tears_down:
            self._mark_abandoned(readings)
        return readings

    def _mark_exhausted(self, readings: Readings) -> None:
        """What has grown until the user may have no more of it leaks, though it has stopped growing."""
        for resource, reading in readings.items():
            first, last = reading.samples[0][1], reading.samples[-1][1]
            if last > first and self._gauges.exhausted(resource):
                growth = max((held - first) / done for done, held in reading.samples[1:])
                held = f"{self._gauges.describe(Gauge(resource))}; this user may now make no more"
                readings[resource] = reading._replace(state=TrendState.LEAKS, growth=growth, held=held)

    def _mark_abandoned(self, readings: Readings) -> None:
        """A name that nobody uses is doubtful at first, and a leak if that is still so the next time."""
        before, self._abandoned = self._abandoned, self._gauges.abandoned()
        for resource, names in self._abandoned.items():
            reading = readings[resource]
            if names & before.get(resource, set()):
                readings[resource] = reading._replace(
                    state=TrendState.LEAKS, left_behind=len(names), held=some_names(names)
                )
            elif names:
                readings[resource] = reading._replace(state=max(reading.state, TrendState.DOUBTFUL))


def repeat(harness: Harness, gauges: Gauges, cycle: LifeCycle) -> Readings:
    """Return a reading of each resource, which either leaks or is flat. Every process gets the same."""
    log = SampleLog(harness, gauges, cycle)
    log.run_to(_FIRST_TREND)
    shared = {gauge: reading for gauge, reading in log.readings().items() if gauge.shared}
    suspects = [gauge for gauge, reading in shared.items() if reading.state]
    proven: Readings = {}
    if harness.world.combine(bool(suspects), any):
        for gauge in moved_by(cycle.run, harness, gauges, suspects, log.seconds / log.done):
            shared[gauge] = shared[gauge]._replace(state=TrendState.LEAKS, held=gauges.describe(gauge))
        # Those repeats spoil the trend, so it begins anew. They may also have used up all that can leak.
        proven = {key: each for key, each in log.own_readings().items() if each.state == TrendState.LEAKS}
        log = SampleLog(harness, gauges, cycle)
        log.run_to(_FIRST_TREND)
    settled = {gauge.resource: _flat_unless_proven(reading) for gauge, reading in shared.items()}
    settled = harness.world.combine(settled | proven, worst_readings)
    return worst_readings([_repeat_until_sure(harness, log, cycle), settled])


def _repeat_until_sure(harness: Harness, log: SampleLog, cycle: LifeCycle) -> Readings:
    """Double the repeats until no doubt is left, or until doubt has had its time."""
    leaks: Readings = {}
    while True:
        readings = harness.world.combine(log.own_readings(), worst_readings)
        harmful = any(reading.harmful for reading in readings.values())
        all_repeats_done = log.done >= cycle.repeats_to_prove
        effort = log.done / cycle.repeats_to_prove  # It reaches 1 once a proof has had its repeats or time.
        if log.done >= _FEWEST_TO_PROVE:
            effort = max(effort, log.seconds / _PROOF_SECONDS)

        for resource, reading in readings.items():
            long_enough = all_repeats_done or ((harmful or effort >= 1) and not reading.may_be_cache)
            if reading.state == TrendState.LEAKS or (reading.state == TrendState.STEADY and long_enough):
                leaks.setdefault(resource, reading._replace(state=TrendState.LEAKS))

        worst_open = max((each.state for key, each in readings.items() if key not in leaks), default=0)
        if worst_open == TrendState.FLAT:
            out_of_time = log.done >= cycle.min_repeats and 2 * log.seconds > cycle.clean_seconds
            finished = bool(leaks) or all_repeats_done or out_of_time
        elif worst_open == TrendState.DOUBTFUL:
            finished = harmful or effort >= (1 if leaks else _DOUBT_FACTOR)
        else:
            finished = harmful
        if finished:
            return {key: leaks.get(key) or _flat_unless_proven(each) for key, each in readings.items()}
        del readings  # They would count as growth.
        log.run_to(2 * log.done)


def _flat_unless_proven(reading: Reading) -> Reading:
    """Return a final reading. Growth that was not shown to be a leak could have hidden one of its size."""
    if reading.state in (TrendState.FLAT, TrendState.LEAKS):
        return reading
    return reading._replace(state=TrendState.FLAT, smallest_seen=reading.smallest_seen + reading.growth)


def growth_by_part(
    harness: Harness, gauges: Gauges, cycle: LifeCycle, leaks: Readings
) -> dict[Resource, dict[str, float]]:
    """Return, for each leak, the parts of the life cycle that have a share in it, each with its growth."""
    found: dict[Resource, dict[str, float]] = {resource: {} for resource in leaks}
    wanted = {resource: reading for resource, reading in leaks.items() if not reading.shared}
    if not wanted or any(resource in SCARCE for resource in leaks):  # The machine may have no more queues.
        return found
    times = max(1, max(reading.samples[-1][0] for reading in wanted.values()) // 8)
    for name, part in cycle.parts.items():
        part()  # What a call keeps only until the next one is then in both readings.
        before = gauges.read()
        for _ in range(times):
            part()
        after = gauges.read()
        for resource, reading in wanted.items():
            gauge, grown = Gauge(resource), 0
            if gauge in after and harness.local_ranks[0].rank == reading.rank:
                grown = after[gauge] - before[gauge]
            grown = harness.world.combine(grown, max)
            half_its_share = reading.growth * times / (2 * len(cycle.parts))
            noise = resource.threshold_factor * _LEAST_ALLOCATION * times
            if grown >= max(resource.least_change, half_its_share, noise):
                found[resource][name] = grown / times
    return found
