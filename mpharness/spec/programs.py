"""Programs: the short sequences of calls and disturbances that are the cases of the suite `races`.

A program is written into its case's id, so an id always means the same steps:

    allreduce-sum-float32-4096-outofplace-races:freeze1:call:n64+x8+graph

Colons part the steps, and plus signs the words of one step. A call's words say how it differs from the
case's own call, and `call` stands for one that does not.
"""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from mpharness.spec.cases import PLACEMENTS, PLAIN, Case
from mpharness.spec.collectives import COLLECTIVES
from mpharness.spec.contract import Contract
from mpharness.spec.data import DATA, FILE, applies
from mpharness.spec.dtypes import DTYPES
from mpharness.spec.errors import UsageError, look_up
from mpharness.spec.evidence import TILE
from mpharness.spec.ops import OPS

RACES = "races"
"""This is the name of the suite, and the scenario of its programs."""
MOST_STEPS = 64
MOST_REPEATS = 1 << 30
MOST_AT_ONCE = 1024
"""So many repeats of a call can have buffers at once. A longer repeat uses them again and again."""
SHORT_REPEAT = 64
"""A repeat of more calls than this, outside a group and a graph, is cut short where the calls are slow."""
_BYTES_AT_ONCE = 4 << 20


class Modifier(NamedTuple):
    """Something that sets a step's call apart from an ordinary one."""

    words: str
    """They describe it to the reader of a report."""
    needs: str = ""
    """It is the feature that the backend must have."""


MODIFIERS = {
    "group": Modifier("in a group", "groups"),
    "graph": Modifier("replayed from a graph", "graphs"),
    "registered": Modifier("in registered memory", "registered"),
    "window": Modifier("in a symmetric window", "window"),
    "comm2": Modifier("on a second communicator"),
    "stream2": Modifier("on a second stream, ordered by events", "streams"),
    "early": Modifier("after a kernel that lets its dependents launch before it writes the input", "gpu"),
    "overwrite": Modifier("its input overwritten as soon as it allows"),
    "reuse": Modifier("on memory that it shares with other steps, filled just before and checked just after"),
}
"""Neighbouring steps with `group` are in one group, and neighbouring steps with `graph` in one graph."""
MEMORY_MODIFIERS = ("registered", "window")
_ALONE_ONLY = frozenset({"stream2", "early", "reuse"})
"""These need work of the harness right beside the call, for which a group or a graph has no place."""

DISTURBANCE_STEPS = {
    "freeze": Modifier("rank {} is frozen for a moment, in the next call or soon after"),
    "late": Modifier("rank {} comes late to the next call"),
    "lag": Modifier("rank {} comes a few microseconds late to each call of the next step"),
    "compete": Modifier("another kernel takes half of rank {}'s GPU", "gpu"),
    "hold": Modifier("the blocks of rank {}'s next kernel are let onto its GPU one by one", "gpu"),
}


class CallStep(NamedTuple):
    """A call, made one or more times back to back, each time on buffers and data of its own."""

    call: Case
    repeats: int = 1
    modifiers: frozenset[str] = frozenset()
    alignment: int = 1
    """Each repeat's buffers must start at a multiple of this. It is the backend's, and no part of the id."""

    @property
    def together(self) -> str:
        """It is `group` or `graph` if the call is made in one, and otherwise empty."""
        return next((modifier for modifier in ("graph", "group") if modifier in self.modifiers), "")

    @property
    def memory(self) -> str:
        """The kind of memory that its buffers lie in."""
        return next((modifier for modifier in MEMORY_MODIFIERS if modifier in self.modifiers), "arena")

    @property
    def long(self) -> bool:
        """Whether it goes on only as long as time allows."""
        return self.repeats > SHORT_REPEAT and not self.together

    def at_once(self, size: int) -> int:
        """Return how many of its repeats have buffers at the same time."""
        if not self.long:
            return self.repeats
        fitting = _BYTES_AT_ONCE // max(self.call.largest_buffer(size), 1)
        return max(1, min(self.repeats, MOST_AT_ONCE, fitting))

    def buffers(self, size: int, at_once: int = 0) -> tuple[Case, ...]:
        """Return calls whose buffers are those that the step needs.

        Repeats are filled and checked as one call with all their elements. A second call then stands for
        plain bytes: the repeats' own buffers, or where an early producer keeps the input.
        """
        call, times = self.call, at_once or self.at_once(size)
        if self.repeats == 1 and "early" not in self.modifiers:
            return (call,)
        spare = Case("broadcast", None, "uint8", 2 * times * self.pitch(size), "inplace")
        return call._replace(elements=times * call.elements), spare

    def pitch(self, size: int) -> int:
        """Return the bytes from one repeat's buffer to the next one's, which keeps their alignment."""
        unit = max(self.alignment, TILE)
        return (self.call.largest_buffer(size) // unit + 2) * unit

    def flaw(self) -> str | None:
        """Return what is wrong with a step that no backend could make."""
        collective, modifiers = COLLECTIVES[self.call.collective], self.modifiers
        if collective.reduces != bool(self.call.op):
            return f"{collective.name} needs an op"
        if collective.opt_in:
            return f"a program cannot call {collective.name}"
        if self.call.data == FILE:
            return "a program cannot use the data of a file"
        if self.repeats > 1 and (collective.ragged or "early" in modifiers or "overwrite" in modifiers):
            return "a ragged call, or one with early or overwrite, cannot be repeated"
        if self.together and (modifiers & _ALONE_ONLY or self.repeats > MOST_AT_ONCE):
            return f"a {self.together} takes no stream2, early or reuse, and {MOST_AT_ONCE:,} repeats at most"
        if self.together and collective.point_to_point and self.call.placement == "inplace":
            return f"an exchange in place cannot be in a {self.together}"
        if {"group", "graph"} <= modifiers or set(MEMORY_MODIFIERS) <= modifiers:
            return "a call is in a group or in a graph, and in one kind of memory"
        if self.memory != "arena" and ("comm2" in modifiers or collective.ragged):
            return f"{self.memory} memory serves only regular collectives on the first communicator"
        return None

    def lacks(self, contract: Contract, size: int) -> str | None:
        """Return why the backend cannot make this step, or `None` if it can."""
        call = self.call
        if call.root >= size:
            return f"there is no root {call.root}"
        if not applies(call.data, DTYPES[call.dtype].kind, call.op):
            return f"{call.data} data means nothing for this dtype and op"
        return _missing([MODIFIERS[name] for name in self.modifiers], contract) or contract.lacks(call, size)


class DisturbanceStep(NamedTuple):
    """Something that upsets the timing of one rank, and ends by itself within milliseconds."""

    kind: str
    rank: int

    def lacks(self, contract: Contract, size: int) -> str | None:
        """Return why this step cannot be made on the backend, or `None` if it can."""
        if self.rank >= size:
            return f"there is no rank {self.rank}"
        return _missing([DISTURBANCE_STEPS[self.kind]], contract)


ProgramStep = CallStep | DisturbanceStep


def _missing(modifiers: Sequence[Modifier], contract: Contract) -> str | None:
    for feature in sorted(modifier.needs for modifier in modifiers if modifier.needs):
        if feature not in contract.features:
            return contract.withheld.get(feature, f"the backend lacks the feature {feature!r}")
    return None


def call_steps(steps: Sequence[ProgramStep]) -> list[CallStep]:
    """Return the steps that are calls."""
    return [step for step in steps if isinstance(step, CallStep)]


def program_case(steps: Sequence[ProgramStep], like: Case | None = None) -> Case:
    """Return the case that runs these steps, under the settings of `like`. It is named for its first call."""
    own = call_steps(steps)[0].call
    text = ":".join(_written(step, own) for step in steps)
    return own._replace(scenario=RACES, program=text, settings=like.settings if like else ())


def _written(step: ProgramStep, own: Case) -> str:
    if isinstance(step, DisturbanceStep):
        return f"{step.kind}{step.rank}"
    words = []
    for axis in ("collective", "op", "dtype", "elements", "placement", "root", "offset", "data"):
        value = getattr(step.call, axis)
        if value is not None and value != getattr(own, axis):
            words.append(f"{_PREFIXES.get(axis, '')}{value}")
    if step.repeats > 1:
        words.append(f"x{step.repeats}")
    words += [name for name in MODIFIERS if name in step.modifiers]
    return "+".join(words) or "call"


_PREFIXES = {"elements": "n", "root": "root", "offset": "offset"}
_NUMBERED = re.compile(r"([a-z]+)(\d{1,18})")
_AXES = {
    **dict.fromkeys(COLLECTIVES, "collective"),
    **dict.fromkeys(OPS, "op"),
    **dict.fromkeys(DTYPES, "dtype"),
    **dict.fromkeys(PLACEMENTS, "placement"),
    **dict.fromkeys(DATA, "data"),
}
_WORDS = {word: word for word in ("call", *_AXES, *MODIFIERS)}


@lru_cache(maxsize=256)
def steps_of(case: Case) -> tuple[ProgramStep, ...]:
    """Return the steps of a case's program, or raise a UsageError that says what is wrong with them."""
    own = case._replace(scenario=PLAIN, times=0, program="", settings=())
    texts = (case.program or "call").split(":")
    if len(texts) > MOST_STEPS:
        raise UsageError(f"a program has at most {MOST_STEPS} steps, not {len(texts):,}")
    steps = tuple(_read(text, own) for text in texts)
    if not call_steps(steps):
        raise UsageError(f"the program {case.program!r} makes no call")
    return steps


def _read(text: str, own: Case) -> ProgramStep:
    numbered = _NUMBERED.fullmatch(text.lower())
    if numbered and numbered[1] in DISTURBANCE_STEPS:
        return DisturbanceStep(numbered[1], int(numbered[2]))

    axes, repeats, modifiers = own._asdict(), 1, set()
    counted = {prefix: axis for axis, prefix in _PREFIXES.items()}
    for word in text.split("+"):
        numbered = _NUMBERED.fullmatch(word.lower())
        if numbered and numbered[1] in counted:
            axes[counted[numbered[1]]] = int(numbered[2])
        elif numbered and numbered[1] == "x":
            repeats = int(numbered[2])
        elif (known := look_up("word of a step", word, _WORDS)) in MODIFIERS:
            modifiers.add(known)
        elif known in _AXES:
            axes[_AXES[known]] = known
    if not COLLECTIVES[axes["collective"]].reduces:
        axes["op"] = None

    step = CallStep(Case(**axes), repeats, frozenset(modifiers))
    if not 1 <= repeats <= MOST_REPEATS:
        raise UsageError(f"in the step {text!r}, the repeats must be from 1 to {MOST_REPEATS:,}")
    if flaw := step.flaw():
        raise UsageError(f"the step {text!r} is impossible: {flaw}")
    return step


def without_calls(case: Case, unwanted: Callable[[Case], object]) -> Case | None:
    """Return a program less its unwanted calls, or `None` if it has no other.

    `unwanted` is asked about each call alone, and in the scenarios that are named as its modifiers are.
    """

    def wanted(step: ProgramStep) -> bool:
        if isinstance(step, DisturbanceStep):
            return True
        call = step.call._replace(settings=case.settings)
        forms = [call]
        if step.together:
            forms.append(call._replace(scenario=step.together, times=4))
        if step.memory != "arena":
            forms.append(call._replace(scenario=step.memory))
        return not any(map(unwanted, forms))

    steps = list(filter(wanted, steps_of(case)))
    return program_case(steps, like=case) if call_steps(steps) else None


def freezes(case: Case) -> bool:
    """Return whether a case is a program that freezes a rank."""
    return "freeze" in case.program


def described(case: Case) -> list[str]:
    """Return a case's program as numbered lines, for the author of the library under test."""
    steps = steps_of(case)
    lines = [f"{number}. {_described(step)}" for number, step in enumerate(steps, 1)]
    if not any(step.long for step in call_steps(steps)):
        lines[-1] += "; then again from 1, on fresh data"
    return lines


def _described(step: ProgramStep) -> str:
    if isinstance(step, DisturbanceStep):
        return DISTURBANCE_STEPS[step.kind].words.format(step.rank)
    call = step.call
    name = " ".join(filter(None, (call.collective, call.op)))
    parts = [f"{name} of {call.elements:,} {call.dtype}"]
    if step.repeats > 1:
        parts.append(f"{step.repeats:,} times")
    if COLLECTIVES[call.collective].rooted:
        parts.append(f"root {call.root}")
    if call.placement == "inplace":
        parts.append("in place")
    if call.offset:
        parts.append(f"offset {call.offset}")
    if call.data != "exact":
        parts.append(f"{call.data} data")
    parts += [modifier.words for name, modifier in MODIFIERS.items() if name in step.modifiers]
    return ", ".join(parts)
