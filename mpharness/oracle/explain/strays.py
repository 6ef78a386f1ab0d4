"""Stories in which the values are right for some other place or time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mpharness.oracle.explain.scene import Scene, Story, likeliest
from mpharness.oracle.formats import to_ordered
from mpharness.oracle.recipe import Indices
from mpharness.oracle.tiles import ROW, Bits, Pattern, block_key, position, rotation, scramble, tile_start
from mpharness.spec.collectives import REDUCED, Segment
from mpharness.spec.evidence import TILE

_PEERS = 16
"""A tile shows 12 bits of its key, so only the ranks this near are worth telling apart."""
_SHIFTS = np.array([way * step for step in (3, 5, 6, 7, *(1 << n for n in range(31))) for way in (1, -1)])


class Suspect(NamedTuple):
    """Other data that the wrong elements may be."""

    pattern: Pattern
    key: int
    cause: str
    text: str


def _ranges(scene: Scene, pattern: Pattern, places: Indices) -> tuple[Bits, Bits]:
    """What these elements of a pattern's row allow, as the scene compares them."""
    low = pattern.row.view(scene.got.dtype).take(places, mode="clip")
    if pattern.slack is None:
        return to_ordered(scene.dtype, low), np.zeros_like(low)
    return low, pattern.slack.view(low.dtype).take(places, mode="clip")


def among(scene: Scene, suspects: Sequence[Suspect], cost: float) -> Iterator[Story]:
    """Each is compared at the same distance from its own start."""
    width, own = scene.dtype.width, (scene.dtype.width, scene.dtype.kind == "float")
    lines, comparable = [], []
    for suspect in suspects:
        pattern = suspect.pattern
        if not len(pattern.row) % width and (
            pattern.slack is None or (pattern.width, pattern.floating) == own
        ):
            start = tile_start(pattern, suspect.key, scene.tile) // width
            lines.append(_ranges(scene, pattern, start + scene.kept))
            comparable.append(suspect)
    if lines:
        low, slack = np.array(lines).swapaxes(0, 1)
        for at, score in likeliest(scene.weigh(low, slack), cost):
            yield Story(comparable[at].cause, comparable[at].text, score)


def other_blocks(pattern: Pattern, call_key: int, segment: Segment, size: int, *, cut: bool) -> list[Suspect]:
    """The same call's data from other ranks, and if the inputs are `cut` into blocks, for other ranks."""

    def near(rank: int) -> set[int]:
        return {peer % size for peer in (~rank, *range(rank - _PEERS, rank + _PEERS + 1))} - {rank}

    _, _, source, block = segment
    others = [
        (block, peer, "another rank's data", f"holds rank {peer}'s data in place of rank {source}'s")
        for peer in (() if source == REDUCED else near(source))
    ]
    others += [
        (peer, source, "another block's data", f"holds the block for rank {peer}, not that for rank {block}")
        for peer in (near(block) if cut else ())
    ]
    return [Suspect(pattern, block_key(call_key, b, s), cause, text) for b, s, cause, text in others]


def shifted(scene: Scene, length: int) -> Iterator[Story]:
    pattern, width = scene.pattern, scene.dtype.width
    sources = scene.indices[scene.first] + _SHIFTS
    shifts = _SHIFTS[(sources >= 0) & (sources < length)]
    if not shifts.size:
        return
    places = np.maximum(scene.indices + shifts[:, None], 0)
    if pattern.tiled:
        tiles, within = np.divmod(places, TILE // width)
        starts = position(scramble(tiles.view(np.uint64)), scene.key).view(np.int64) * TILE
        places = (starts + rotation(scene.key)) // width + within
    for at, score in likeliest(scene.weigh(*_ranges(scene, pattern, places)), 4):
        source = scene.indices[scene.first] + shifts[at]
        yield Story("shifted", f"holds what belongs at [{source}], shifted by {-shifts[at]:+}", score)


def anywhere(scene: Scene) -> Iterator[Story]:
    """Under whatever key, a tile starts at a multiple of 16 bytes of its row."""
    if scene.pattern.tiled:
        starts = np.arange(0, ROW, 16) // scene.dtype.width
        everywhere = len(starts)
        for element in np.flatnonzero(scene.wrong)[:3]:
            low, slack = _ranges(scene, scene.pattern, starts + scene.kept[element])
            starts = starts[scene.places[element] - low <= slack]
        if starts.size:
            scores = scene.weigh(*_ranges(scene, scene.pattern, starts[:64, None] + scene.kept))
            for _, score in likeliest(scores.max(keepdims=True), 4 + np.log2(everywhere)):
                text = "holds data that is left from an earlier call or meant for another place"
                yield Story("data of another call or place", text, score)
