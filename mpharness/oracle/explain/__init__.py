"""Explains wrong values from the one tile that a check keeps. docs/reference/diagnoses.md lists them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mpharness.oracle.composites import CompositePalette
from mpharness.oracle.explain import arithmetic, composites, misplaced_data, stale_inputs, value_patterns
from mpharness.oracle.explain.bad_tile import SURE, BadTile, Explanation
from mpharness.oracle.explain.misplaced_data import OtherData
from mpharness.oracle.explain.stale_inputs import OtherInputs
from mpharness.oracle.formats import format_value, to_ordered
from mpharness.oracle.palette import Palette, right_values
from mpharness.oracle.rows import CELLS
from mpharness.oracle.tiles import UNSIGNED, Pattern, row_places
from mpharness.spec.collectives import Segment
from mpharness.spec.data import SPECIAL
from mpharness.spec.dtypes import DType
from mpharness.spec.evidence import TILE, Evidence

UNWRITTEN = "never written"
UNEXPLAINED = "unexplained values"

_CLOSE = 4.0
"""A rival within this of the best explanation is offered with it."""
_RANGES_SHOWN = 4


class OutputOfCall(NamedTuple):
    """The call that was to write a stretch."""

    palette: Palette
    call_key: int
    size: int
    cut: bool
    """Whether its inputs have a block for each rank."""
    before: OtherData | None
    """In place, the input that lay there. Otherwise the poison did."""
    other_inputs: Sequence[OtherInputs] = ()


class Diagnosis(NamedTuple):
    """The best explanation of a stretch's wrong elements."""

    cause: str
    text: str
    at: int
    """The wrong element that `text` is said of: the first, unless only later ones have an explanation."""
    seen: list[int]
    """The first wrong indices in the stretch."""


def values(dtype: DType, pattern: Pattern, key: int, evidence: Evidence) -> tuple[str, str]:
    """Return what was due in the first wrong element, which may be several ranges, and what was there."""
    if dtype.composite:
        return composites.values(dtype, pattern, key, evidence)
    index = np.array([evidence.first])
    low, high = (int(end[0]) for end in right_values(pattern, key, index))
    got = int(np.frombuffer(evidence.tile, UNSIGNED[dtype.width])[evidence.first % (TILE // dtype.width)])
    ranges = [(low, high)]
    if pattern.alternatives:
        entry = pattern.alternatives.entries[row_places(pattern, key, index)[0]]
        if entry:
            lows, slacks = pattern.alternatives.table[entry].T
            ranges += zip(
                to_ordered(dtype, lows).tolist(), to_ordered(dtype, lows + slacks).tolist(), strict=True
            )
    texts = list(dict.fromkeys(_range_text(dtype, *ends) for ends in ranges))
    due, actual = " or ".join(texts[:_RANGES_SHOWN]), format_value(dtype.name, got)
    if len(texts) > _RANGES_SHOWN:
        due += f" or {len(texts) - _RANGES_SHOWN} more"
    if due == actual:  # Two NaNs that were only moved.
        return f"{due} ({low:#x})", f"{actual} ({got:#x})"
    return due, actual


def _range_text(dtype: DType, low: int, high: int) -> str:
    first, last = format_value(dtype.name, low), format_value(dtype.name, high)
    return first if first == last else f"{first} to {last}"


def explain(
    dtype: DType,
    pattern: Pattern,
    key: int,
    segment: Segment,
    evidence: Evidence,
    other_data: Sequence[OtherData] = (),
    output: OutputOfCall | None = None,
) -> Diagnosis:
    """Explain the evidence from the check of this segment against the pattern, with this key."""
    if dtype.composite:
        return _explain_composite(dtype, pattern, key, segment, evidence, output)
    recipe = output.palette.recipe if output else None
    most = max(CELLS // recipe.size, 8) if recipe else TILE
    varied = not recipe or recipe.data != SPECIAL
    for inner in (False, True):
        tile = BadTile(dtype, pattern, key, evidence, most, varied=varied, inner=inner)
        seen, explanations = tile.indices[tile.wrong].tolist(), []
        if tile.written_late:
            return Diagnosis("written late", "was still being written when checked", evidence.first, seen)
        with np.errstate(all="ignore"):
            for some in _explanations(tile, segment, other_data, output):
                explanations += some
                if any(explanation.score > 4 * SURE and not explanation.descriptive for explanation in some):
                    break
        if explanations and (not inner or max(explanation.score for explanation in explanations) >= SURE):
            return Diagnosis(*_best(explanations), int(tile.indices[tile.first]), seen)
        if tile.count < 4:
            break
    expected, actual = values(dtype, pattern, key, evidence)
    return Diagnosis(UNEXPLAINED, f"is {actual}, not {expected}", evidence.first, seen)


def _explain_composite(
    dtype: DType,
    pattern: Pattern,
    key: int,
    segment: Segment,
    evidence: Evidence,
    output: OutputOfCall | None,
) -> Diagnosis:
    expected, actual = values(dtype, pattern, key, evidence)
    cause, text = UNEXPLAINED, f"is {actual}, not {expected}"
    if output and isinstance(output.palette, CompositePalette):
        before = output.before or OtherData(
            output.palette.poison(segment), key, UNWRITTEN, "was never written"
        )
        if found := composites.explanation(output.palette, key, segment, evidence, before):
            cause, text = found.cause, found.text
    return Diagnosis(cause, text, evidence.first, [evidence.first])


def _best(explanations: list[Explanation]) -> tuple[str, str]:
    best, *rivals = sorted(explanations, key=lambda each: (-each.score, each.descriptive))
    if best.descriptive:
        return best.cause, best.text
    close = [rival.text for rival in rivals if rival.score > best.score - _CLOSE and not rival.descriptive]
    text = ", or ".join(list(dict.fromkeys((best.text, *close)))[:3])
    return best.cause, text if best.score >= SURE else f"probably {text}"


def _explanations(
    tile: BadTile, segment: Segment, other_data: Sequence[OtherData], output: OutputOfCall | None
) -> Iterator[list[Explanation]]:
    """Yield explanations in rounds, the cheapest first. Those that look alike are in the same round."""
    recipe = output.palette.recipe if output else None
    rounds = recipe is not None and recipe.data != "exact" and recipe.dtype.kind == "float"
    blocks, unwritten = [], []
    if output:
        poison = OtherData(output.palette.poison(segment), tile.key, UNWRITTEN, "was never written")
        if output.before:
            unwritten = [*misplaced_data.among(tile, [output.before], 2)]
        else:
            unwritten = [*misplaced_data.among(tile, [poison], 1)]
            yield unwritten
        if tile.pattern.tiled:
            blocks = misplaced_data.other_blocks(
                tile.pattern, output.call_key, segment, output.size, cut=output.cut
            )

    explanations = [*unwritten, *value_patterns.constant(tile), *value_patterns.flipped(tile, rounds=rounds)]
    if output and recipe:
        ranks = np.arange(recipe.size)
        inputs = output.palette.inputs_at(tile.key, segment, ranks, tile.indices)
        scalars = output.palette.scalars(ranks)
        explanations += arithmetic.shares(tile, recipe, inputs, scalars)
        explanations += arithmetic.other_arithmetic(tile, recipe, inputs)
        explanations += value_patterns.saturated(tile)
        if recipe.dtype.kind == "float":
            explanations += value_patterns.coarse_floats(tile, recipe, inputs)
        else:
            explanations += value_patterns.coarse_integers(tile)
    yield explanations
    elsewhere = [*misplaced_data.among(tile, blocks, 3), *misplaced_data.among(tile, other_data, 3)]
    # Among calls back to back, another call's result is also a shift. Its own explanation says more.
    if not any(explanation.cause == stale_inputs.ANOTHER_CALL for explanation in elsewhere):
        elsewhere += misplaced_data.shifted(tile, segment.length)
    yield [*elsewhere, *misplaced_data.anywhere(tile)]
    if output and recipe:
        yield [*stale_inputs.mixed_in(tile, recipe, inputs, scalars, output.other_inputs)]
