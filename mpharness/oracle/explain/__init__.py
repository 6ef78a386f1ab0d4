"""What wrong values are, told from the one tile that a check keeps. docs/diagnosis.md lists the stories."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mpharness.oracle.explain import arithmetic, looks, strays
from mpharness.oracle.explain.scene import SURE, Scene, Story
from mpharness.oracle.explain.strays import Suspect
from mpharness.oracle.formats import format_value
from mpharness.oracle.palette import Palette, right_values
from mpharness.oracle.rows import CELLS
from mpharness.oracle.tiles import UNSIGNED, Pattern
from mpharness.spec.collectives import Segment
from mpharness.spec.data import FILE, ORDINARY
from mpharness.spec.dtypes import DType
from mpharness.spec.evidence import TILE, Evidence

UNWRITTEN = "never written"
UNEXPLAINED = "unexplained values"

_CLOSE = 4.0
"""A rival within this of the best story is told with it."""


class Output(NamedTuple):
    """The call that was to write a stretch."""

    palette: Palette
    call_key: int
    size: int
    cut: bool
    """Its inputs have a block for each rank."""
    before: Suspect | None
    """In place, the input that lay there. Otherwise the poison did."""


class Explanation(NamedTuple):
    cause: str
    text: str
    at: int
    """The wrong element that `text` is said of: the first, unless only later ones have a story."""
    seen: list[int]
    """The first wrong indices in the stretch."""


def values(dtype: DType, pattern: Pattern, key: int, evidence: Evidence) -> tuple[str, str]:
    """What was due in the first wrong element, which may be a range, and what was there."""
    ends = right_values(pattern, key, np.array([evidence.first]))
    got = np.frombuffer(evidence.tile, UNSIGNED[dtype.width])[evidence.first % (TILE // dtype.width)]
    low, high, actual = (format_value(dtype.name, int(bits)) for bits in (ends[0][0], ends[1][0], got))
    if low == high == actual:  # Two NaNs that were only moved.
        return f"{low} ({ends[0][0]:#x})", f"{actual} ({got:#x})"
    return low if low == high else f"{low} to {high}", actual


def explain(
    dtype: DType,
    pattern: Pattern,
    key: int,
    segment: Segment,
    evidence: Evidence,
    suspects: Sequence[Suspect] = (),
    output: Output | None = None,
) -> Explanation:
    """`evidence` is from the check of this segment against the pattern, with this key."""
    recipe = output.palette.recipe if output else None
    most = max(CELLS // recipe.size, 8) if recipe else TILE
    varied = not recipe or recipe.data in (*ORDINARY, FILE)
    for inner in (False, True):
        scene = Scene(dtype, pattern, key, evidence, most, varied=varied, inner=inner)
        seen, stories = scene.indices[scene.wrong].tolist(), []
        if scene.settled:
            return Explanation("written late", "was still being written when checked", evidence.first, seen)
        with np.errstate(all="ignore"):
            for some in _stories(scene, segment, suspects, output):
                stories += some
                if any(story.score > 4 * SURE and not story.plain for story in some):
                    break
        if stories and (not inner or max(story.score for story in stories) >= SURE):
            return Explanation(*_told(stories), int(scene.indices[scene.first]), seen)
        if scene.count < 4:
            break
    expected, actual = values(dtype, pattern, key, evidence)
    return Explanation(UNEXPLAINED, f"is {actual}, not {expected}", evidence.first, seen)


def _told(stories: list[Story]) -> tuple[str, str]:
    best, *rivals = sorted(stories, key=lambda story: (-story.score, story.plain))
    if best.plain:
        return best.cause, best.text
    close = [story.text for story in rivals if story.score > best.score - _CLOSE and not story.plain]
    text = ", or ".join(list(dict.fromkeys((best.text, *close)))[:3])
    return best.cause, text if best.score >= SURE else f"probably {text}"


def _stories(
    scene: Scene, segment: Segment, suspects: Sequence[Suspect], output: Output | None
) -> Iterator[list[Story]]:
    """In rounds, the cheapest first. Stories that may be taken for each other are in the same round."""
    recipe = output.palette.recipe if output else None
    rounds = recipe is not None and recipe.data != "exact" and recipe.dtype.kind == "float"
    blocks, unwritten = [], []
    if output:
        poison = Suspect(output.palette.poison(segment), scene.key, UNWRITTEN, "was never written")
        unwritten = [*strays.among(scene, [output.before or poison], 2 if output.before else 1)]
        if not output.before:
            yield unwritten
        if scene.pattern.tiled:
            blocks = strays.other_blocks(scene.pattern, output.call_key, segment, output.size, cut=output.cut)

    stories = [*unwritten, *looks.constant(scene), *looks.flipped(scene, rounds=rounds)]
    if output and recipe:
        ranks = np.arange(recipe.size)
        inputs = output.palette.inputs_at(scene.key, segment, ranks, scene.indices)
        stories += arithmetic.shares(scene, recipe, inputs, output.palette.scalars(ranks))
        stories += arithmetic.other_arithmetic(scene, recipe, inputs)
        stories += looks.saturated(scene)
        floating = recipe.dtype.kind == "float"
        stories += looks.coarse_floats(scene, recipe, inputs) if floating else looks.coarse_integers(scene)
    yield stories
    yield [
        *strays.among(scene, blocks, 3),
        *strays.among(scene, suspects, 3),
        *strays.shifted(scene, segment.length),
        *strays.anywhere(scene),
    ]
