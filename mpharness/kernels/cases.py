"""The cases of a kernel: their ids, the programs of their races, and the simpler cases that shrinking tries.

    kernel-bfloat16-tokens=3-hidden=2880-peaks2
    kernel-bfloat16-tokens=3-hidden=2880-exact-races:freeze1:call:tokens=64+early

After the sizes come the design of the data and its draw. A program is written as in `spec.programs`: a call's
words say how it differs from the case's own.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mpharness.kernels.problem import KernelProblem
from mpharness.kernels.sizes import Sizes
from mpharness.spec.cases import KERNEL, Case
from mpharness.spec.dtypes import dtype_named
from mpharness.spec.errors import UsageError, look_up
from mpharness.spec.programs import DISTURBANCE_STEPS, MODIFIERS, MOST_STEPS, RACES, DisturbanceStep

KERNEL_MODIFIERS = ("graph", "early", "reuse")

_ID = re.compile(
    rf"""{KERNEL}-(?P<dtype>\w+) (?P<sizes>(?:-\w+=\d{{1,18}})*) (?:-offset(?P<offset>\d))?
    -(?P<design>[a-z]+)(?P<draw>\d{{0,9}}) (?:-{RACES}:(?P<program>[\w=+:]+))?""",
    re.VERBOSE | re.ASCII,
)
_DISTURBANCE = re.compile(rf"({'|'.join(DISTURBANCE_STEPS)})(\d{{1,9}})")
_SIZE = re.compile(r"(\w+)=(\d{1,18})")


class KernelStep(NamedTuple):
    """One call in a kernel's program."""

    sizes: Sizes
    modifier: str = ""


Steps = Sequence[KernelStep | DisturbanceStep]


def kernel_case(
    problem: KernelProblem, ranks: int, dtype: str, sizes: Sizes, design: str, draw: int = 0, offset: int = 0
) -> Case:
    """Return the case of one call. Its `elements` are those of all ranks' inputs together."""
    named = tuple((name, sizes[name]) for name in problem.sizes.values)
    elements = problem.elements(sizes, ranks)
    return Case(KERNEL, None, dtype, elements, offset=offset, data=design, times=draw, sizes=named)


def race_case(problem: KernelProblem, ranks: int, dtype: str, steps: Steps, draw: int = 0) -> Case:
    """Return the case that runs these steps. It is named for its first call."""
    own = calls_in(steps)[0].sizes
    texts = []
    for step in steps:
        if isinstance(step, DisturbanceStep):
            texts.append(f"{step.kind}{step.rank}")
        else:
            words = [
                f"{name}={step.sizes[name]}" for name in problem.sizes.values if step.sizes[name] != own[name]
            ]
            texts.append("+".join(filter(None, [*words, step.modifier])) or "call")
    case = kernel_case(problem, ranks, dtype, own, problem.race_designs[0], draw)
    return case._replace(scenario=RACES, program=":".join(texts))


def calls_in(steps: Steps) -> list[KernelStep]:
    """Return the steps that are calls."""
    return [step for step in steps if isinstance(step, KernelStep)]


def shapes_of(case: Case) -> list[Sizes]:
    """Return the sizes of each call that a case makes."""
    return [step.sizes for step in calls_in(kernel_steps(case))]


def kernel_steps(case: Case) -> Steps:
    """Return the steps of a case, or raise a UsageError that says what is wrong with them."""
    texts = (case.program or "call").split(":")
    steps = [_read_step(text, dict(case.sizes)) for text in texts]
    if len(steps) > MOST_STEPS or not calls_in(steps):
        raise UsageError(f"a program makes at least one call, and has at most {MOST_STEPS} steps")
    return steps


def _read_step(text: str, sizes: dict[str, int]) -> KernelStep | DisturbanceStep:
    if disturbance := _DISTURBANCE.fullmatch(text):
        return DisturbanceStep(disturbance[1], int(disturbance[2]))
    modifier = ""
    for word in text.split("+"):
        if size := _SIZE.fullmatch(word):
            look_up("size", size[1], sizes)
            sizes[size[1]] = int(size[2])
        else:
            modifier = look_up(
                "word of a step", word, {"call": modifier, **{name: name for name in KERNEL_MODIFIERS}}
            )
    return KernelStep(sizes, modifier)


def parse_kernel_id(problem: KernelProblem, ranks: int, text: str) -> Case:
    """Return the case that an id names, or raise a UsageError that says what is wrong with the id."""
    match = _ID.fullmatch(text.strip())
    if not match:
        example = kernel_case(problem, ranks, problem.dtypes[0], problem.sizes.largest, problem.designs[0])
        raise UsageError(f"{text!r} is not the id of a kernel's case. One looks like {example.id}")
    sizes = {name: int(value) for name, value in _SIZE.findall(match["sizes"])}
    if sizes.keys() != problem.sizes.values.keys():
        raise UsageError(f"the case {text} must give just these sizes: {', '.join(problem.sizes.values)}")
    dtype, draw = dtype_named(match["dtype"]).storage, int(match["draw"] or 0)
    design = look_up("design of data", match["design"], {name: name for name in problem.designs})
    case = kernel_case(problem, ranks, dtype, sizes, design, draw, int(match["offset"] or 0))
    if not match["program"]:
        return case
    return race_case(problem, ranks, dtype, kernel_steps(case._replace(program=match["program"])), draw)


def describe_steps(case: Case) -> list[str]:
    """Return a case's program as numbered lines, for the kernel's author."""
    lines = []
    for number, step in enumerate(kernel_steps(case), 1):
        if isinstance(step, DisturbanceStep):
            lines.append(f"{number}. {DISTURBANCE_STEPS[step.kind].words.format(step.rank)}")
        else:
            modifier = f", {MODIFIERS[step.modifier].words}" if step.modifier else ""
            lines.append(f"{number}. a call with {describe_sizes(step.sizes)}{modifier}")
    return lines


def describe_sizes(sizes: Sizes) -> str:
    """Return sizes as in "tokens=3, hidden=2880"."""
    return ", ".join(f"{name}={value}" for name, value in sizes.items()) or "its only shape"


def smaller_shapes(problem: KernelProblem, sizes: Sizes) -> Iterator[Sizes]:
    """Yield the smallest shape, and those in which one size is at a boundary below its own, or just less."""
    yield problem.sizes.smallest
    for name, value in sizes.items():
        nearby = [value - (1 << power) for power in range(value.bit_length())]
        allowed = [each for each in nearby if each in problem.sizes.values[name]]
        for smaller in sorted({*problem.sizes.boundaries(name), *allowed}):
            if smaller < value:
                yield {**sizes, name: smaller}
