"""A backend that passes every call to the real one, and lets a fault act before and after it."""

import threading
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mpharness.backends.base import Backend, Call, Place
from mpharness.memory.layout import Buffer
from mpharness.oracle.tiles import UNSIGNED, Bits
from mpharness.spec.collectives import COLLECTIVES

AroundCall = Generator[Call, None, None]
"""A generator that yields the call to make, once, and goes on when that call has been made."""


class InterceptedCall(NamedTuple):
    """One rank's call, as a fault sees it."""

    call: Call
    number: int
    """Its place among this rank's calls in the group, from 1."""
    replay: int
    """Which replay of a graph it is in, from 1. Outside a graph it is 0."""
    serial: int
    """Its place among this rank's calls since the fault was planted, from 1."""
    backend: "Faulty"

    def read(self, buffer: Buffer) -> Bits:
        """Return a copy of the buffer, once all that is queued on the call's stream has run."""
        if self.call.device < 0:
            raw = buffer.raw.copy()
        else:
            raw = np.empty(buffer.length * buffer.dtype.width, np.uint8)
            self._copy(raw.ctypes.data, buffer.address, raw.nbytes)
        bits: Bits = raw.view(UNSIGNED[buffer.dtype.width])
        return bits

    def write(self, buffer: Buffer, bits: Bits) -> None:
        raw = np.ascontiguousarray(bits).view(np.uint8)
        if self.call.device < 0:
            buffer.raw[:] = raw
        else:
            self._copy(buffer.address, raw.ctypes.data, raw.nbytes)

    @contextmanager
    def editing(self, buffer: Buffer) -> Iterator[Bits]:
        bits = self.read(buffer)
        yield bits
        self.write(buffer, bits)

    def _copy(self, target: int, source: int, size: int) -> None:
        """Copy on the call's stream. That needs no kernel, whose loading might wait for a collective."""
        from cupy.cuda import runtime

        runtime.setDevice(self.call.device)
        runtime.memcpyAsync(target, source, size, runtime.memcpyDefault, self.call.stream)
        runtime.streamSynchronize(self.call.stream)


class _ThreadState(threading.local):
    """What the fault wrapper knows of one thread's open groups and graph capture."""

    def __init__(self) -> None:
        self.depth = 0
        self.numbers: Counter[int] = Counter()
        self.under_way: list[AroundCall] = []
        self.captured: list[Call] | None = None


class Faulty:
    """A stand-in for a `Backend`, with one fault."""

    def __init__(
        self,
        real: Backend,
        effect: Callable[[InterceptedCall], AroundCall],
        when: Callable[[InterceptedCall], object],
    ) -> None:
        self.real, self._effect, self._when = real, effect, when
        self.kept: dict[int, Any] = {}
        """What the fault keeps from call to call, by rank."""
        self._offered: dict[int, Bits] = {}
        self._gathered: Bits | None = None
        self._serials: Counter[int] = Counter()
        self._state = _ThreadState()

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.real, name)
        return partial(self._make, found) if name in COLLECTIVES else found

    def offer(self, rank: int, inputs: Bits) -> None:
        """Keep a rank's inputs before a single call of all ranks, so that each has `all_inputs` after it."""
        self._offered[rank], self._gathered = inputs, None

    def all_inputs(self) -> Bits:
        """Return the inputs that were offered, with the ranks down."""
        if self._gathered is None:
            rows = self.real.context.world.combine(
                self._offered, lambda parts: {rank: row for part in parts for rank, row in part.items()}
            )
            self._gathered = np.array([rows[rank] for rank in sorted(rows)])
        return self._gathered

    @contextmanager
    def group(self) -> Iterator[None]:
        with self._finishing_effects(), self.real.group():
            yield

    @contextmanager
    def capture(self, issue: Callable[[], None], places: Sequence[Place]) -> Iterator[Callable[[], None]]:
        """Nothing may wait while calls are recorded, so a fault acts around each replay instead."""
        calls: list[Call] = []
        replays = 0

        def record() -> None:
            self._state.captured = calls
            try:
                issue()
            finally:
                self._state.captured = None

        def replay() -> None:
            nonlocal replays
            replays += 1
            with self._finishing_effects():
                for call in calls:
                    self._begin(call, replays)
                really_replay()

        with self.real.capture(record, places) as really_replay:
            yield replay

    def _make(self, method: Callable[[Call], None], call: Call) -> None:
        if self._state.captured is not None:
            self._state.captured.append(call)
            method(call)
            return
        with self._finishing_effects():
            method(self._begin(call, 0))

    def _begin(self, call: Call, replay: int) -> Call:
        state = self._state
        state.numbers[call.rank] += 1
        self._serials[call.rank] += 1
        intercepted = InterceptedCall(call, state.numbers[call.rank], replay, self._serials[call.rank], self)
        if not (call.elements and self._when(intercepted)):
            return call
        state.under_way.append(self._effect(intercepted))
        return next(state.under_way[-1])

    @contextmanager
    def _finishing_effects(self) -> Iterator[None]:
        """Let the effects go on after the outermost group. Only then are results there, or queued."""
        state = self._state
        state.depth += 1
        try:
            yield
            if state.depth == 1:
                for effect in state.under_way:
                    next(effect, None)
        finally:
            state.depth -= 1
            if not state.depth:
                state.under_way.clear()
                state.numbers.clear()
