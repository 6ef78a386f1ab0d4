"""What a program does in each pass: single steps, groups, graphs, long repeats and disturbances."""

import os
import random
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import count

from mpharness.run.context import CaseContext
from mpharness.run.races.disturbers import Disturber
from mpharness.run.races.steps import StepBuffers
from mpharness.run.scenarios.issuers import capture
from mpharness.spec.programs import DisturbanceStep
from mpharness.spec.records import Trait
from mpharness.watchdog.progress import Step

WRAP = (1 << 16) + 256
"""After so many calls, a counter of 16 bits has wrapped, wherever it stood."""
_QUICK_CALL, _QUICK_REPLAYED_CALL = 60e-6, 1e-3
"""A long repeat makes `WRAP` calls if each takes less than this with its check. A replay gets longer."""
_WAITING_CALL = 250e-6
"""So does one whose calls take less than this, if they are quick but for sleeping or waiting for a core."""
_WRAPPING_SECONDS = 20.0
"""It gives up after this long, or after thrice the time that quick calls would take, if that is more."""
_LONG_SECONDS = 0.4
"""Otherwise, and after those, it ends when it has taken this long."""
_LAG_SECONDS = 3e-6


class Action:
    """Calls that a pass fills, then makes, then checks. This one is a single step of ordinary calls."""

    def __init__(self, context: CaseContext, buffers: Sequence[StepBuffers]) -> None:
        self.context, self.harness, self.buffers = context, context.harness, buffers
        self.makes_calls = bool(buffers)
        self._modifiers = buffers[0].step.modifiers if buffers else frozenset()
        self._side = None
        if "stream2" in self._modifiers:
            from mpharness.run.scenarios.cuda import SideStreams

            self._side = SideStreams(self.harness.local_ranks)

    def fill(self, number: int) -> None:
        """Fill the buffers for the pass with this number, before any of its calls."""
        if "reuse" not in self._modifiers:
            self._fill(number)

    def act(self, number: int) -> None:
        """Make the calls. It raises Unsupported if the library declines them."""
        if "reuse" in self._modifiers:
            self._fill(number)
        self.harness.progress.step(Step.CALLING)
        with self._on_its_stream():
            if "early" in self._modifiers:
                self._produce()
            self.issue()
        for each in self.buffers:
            if "overwrite" in each.step.modifiers:
                each.overwrite_inputs()
        if "reuse" in self._modifiers:
            self._check()

    def issue(self) -> None:
        """Make the calls, and nothing else."""
        self.buffers[0].issue()

    def check(self) -> None:
        """Check the buffers, after all the calls of the pass."""
        if "reuse" not in self._modifiers:
            self._check()

    def apart(self) -> "list[Action]":
        """Return what to try instead, once the library has declined this."""
        return []

    def _produce(self) -> None:
        self.buffers[0].produce()

    def _fill(self, number: int) -> None:
        for each in self.buffers:
            each.fill(number, f"step {each.number} of pass {number + 1}")

    def _check(self) -> None:
        for each in self.buffers:
            each.check()

    def _on_its_stream(self) -> AbstractContextManager[None]:
        return self._side.between_events() if self._side else nullcontext()


class GroupAction(Action):
    """Neighbouring steps whose calls are in one group."""

    def issue(self) -> None:
        with self.harness.backend.group():
            for each in self.buffers:
                each.make()

    def apart(self) -> list[Action]:
        """One of the steps was declined, so each gets a group of its own."""
        return [type(self)(self.context, [each]) for each in self.buffers] if self.buffers[1:] else []


class GraphAction(GroupAction):
    """Neighbouring steps whose calls are captured once, in the first pass, and replayed in each."""

    _replay: Callable[[], None] | None = None

    def fill(self, number: int) -> None:
        self._replay = self._replay or capture(self.context, self._make_all)
        super().fill(number)

    def issue(self) -> None:
        assert self._replay
        self._replay()

    def _make_all(self) -> None:
        for each in self.buffers:
            each.make()


class DisturbAction(Action):
    """A step that is a disturbance."""

    def __init__(
        self, context: CaseContext, step: DisturbanceStep, number: int, disturber: Disturber
    ) -> None:
        super().__init__(context, ())
        self.step, self._disturber = step, disturber
        self._draw = random.Random(f"{context.seed} {context.case_id} {number}")

    def act(self, number: int) -> None:
        if self.step.kind != "lag":
            self._disturber.disturb(self.step, self._draw)
        elif self.lags:
            _lag()

    @property
    def lags(self) -> bool:
        """Whether it makes a rank of this process lag."""
        return self.step.kind == "lag" and self.step.rank in self._disturber.local_ranks


def _lag() -> None:
    """Wait without giving up the core, which would take far longer."""
    until = time.perf_counter() + _LAG_SECONDS
    while time.perf_counter() < until:
        pass


def _with_lags(calls: Sequence[Callable[[], None]]) -> None:
    for call in calls:
        _lag()
        call()


def _greatest(pairs: list[tuple[float, float]]) -> tuple[float, float]:
    firsts, seconds = zip(*pairs, strict=True)
    return max(firsts), max(seconds)


class LongAction(Action):
    """A long repeat. It is made in blocks, each filled before and checked after, for as long as time allows.

    The first blocks are short, since a call may take milliseconds. A disturbance that stands just before the
    step comes again before each block.
    """

    def __init__(self, context: CaseContext, buffers: Sequence[StepBuffers], before: Action | None) -> None:
        """`buffers` are for blocks of rising length."""
        super().__init__(context, buffers)
        self._disturbance = before if isinstance(before, DisturbAction) else None
        # A job that has too few cores, or waits for a GPU, would be no quicker on an idle machine.
        crowded = len(self.harness.world.neighbours) > (os.cpu_count() or 1)
        soaking = context.seed != self.harness.options.seed  # There the calls of many programs add up.
        self._waits_are_free = self.harness.backend.memory == "host" and not (crowded or soaking)

    def fill(self, number: int) -> None:
        pass

    def check(self) -> None:
        pass

    def act(self, number: int) -> None:
        wanted, done, seconds, worthwhile = self.buffers[0].step.repeats, 0, 0.0, False
        quick = _QUICK_REPLAYED_CALL if len(self.harness.options.selection.cases) == 1 else _QUICK_CALL
        for block in count():
            buffers = self.buffers[min(block, len(self.buffers) - 1)]
            buffers.fill(number << 32 | block, f"step {buffers.number}, from its call {done + 1:,} on")
            took, busy = self._make_block(buffers, lagging=done < WRAP)
            done, seconds = done + buffers.calls, seconds + took
            worthwhile |= busy < quick * buffers.calls and took < max(quick, _WAITING_CALL) * buffers.calls
            wrapping = done < WRAP and worthwhile and seconds < max(_WRAPPING_SECONDS, 3 * WRAP * quick)
            if done >= wanted or (seconds > _LONG_SECONDS and not wrapping):
                break
        if wanted >= WRAP:
            self._say_how_far(done)

    def _make_block(self, buffers: StepBuffers, *, lagging: bool) -> tuple[float, float]:
        """Make and check one block. Return the most seconds that it took a process, and that one was busy."""
        with self._on_its_stream():
            lags = lagging and self._disturbance and self._disturbance.lags
            make = partial(_with_lags, buffers.issue_singly) if lags else buffers.issue
            began, busy_before = time.perf_counter(), time.process_time()
            if self._disturbance:
                self._disturbance.act(0)
            self.harness.progress.step(Step.CALLING)
            make()
        buffers.check()
        self.harness.drain()
        self.harness.progress.step(Step.MEETING)
        took = time.perf_counter() - began
        busy = min(took, time.process_time() - busy_before) if self._waits_are_free else took
        return self.harness.world.combine((took, busy), _greatest)

    def _say_how_far(self, done: int) -> None:
        if done >= WRAP:
            reached = "more than 65,536"
        else:
            rounded = 1 << (done.bit_length() - 1)
            reached = f"only {rounded:,} or more, since calls are slow here"
        scope = self.buffers[0].step.call.collective
        self.context.observe(
            Trait(topic="calls in a row on one communicator", behaviour=reached, scope=scope)
        )
