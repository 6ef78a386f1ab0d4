"""`flags` data holds what protocols use as sentinels, and still tells right from wrong."""

import numpy as np
import pytest

from mpharness.oracle.palette import MovedPalette
from mpharness.spec.collectives import REDUCED, Segment
from mpharness.spec.dtypes import DTYPES
from tests.oracle.reference import COMMON_OPS, filled, palette_of, ring, wrong_in

KEY, LENGTH = 0xC0FFEE1234567891, 2048
OUTPUT = Segment(0, LENGTH, REDUCED, 0)


@pytest.mark.parametrize("name", ["int8", "uint32", "int64", "float8_e5m2", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("size", [2, 5])
def test_a_right_result_passes_and_one_stale_input_shows(name, size):
    for op in COMMON_OPS:
        palette = palette_of(name, op, "flags", size)
        inputs, scalars = filled(palette, size, KEY, LENGTH), palette.scalars(np.arange(size))
        assert (palette.undetectable, palette.profiled, palette.usual(OUTPUT)) == (None, False, None)
        assert not wrong_in(palette.expected(OUTPUT), KEY, ring(name, op, inputs, scalars)).any(), op
        inputs[1] = filled(palette, size, KEY * 7 % 2**64, LENGTH)[1]
        assert wrong_in(palette.expected(OUTPUT), KEY, ring(name, op, inputs, scalars)).mean() > 0.1, op


@pytest.mark.parametrize("name", ["int8", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("moved", [False, True])
def test_every_rank_sends_sentinels_alone_and_in_whole_words(name, moved):
    width = DTYPES[name].width
    palette = MovedPalette(width, 0, "flags") if moved else palette_of(name, "sum", "flags", 3)
    for row in filled(palette, 3, KEY, 8 * LENGTH // width):
        for size in (width, 4, 8):
            assert set(row.view(f"u{size}").tolist()) >= {0, 1 << 8 * size - 1, 256**size - 1}
        assert set(row.tolist()) >= {1, 2, (1 << 8 * width - 1) + 1}
        assert (row.view(np.uint8).reshape(-1, 16) == 0xFF).all(1).any()
