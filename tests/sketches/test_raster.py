import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.sketch_files import sketch_strategy

from sketchpair.sketches.raster import rasterize_sketch, render
from sketchpair.sketches.sketch import Sketch


@given(sketch_strategy, st.sampled_from([0.25, 4]), st.integers(-500, 500))
def test_rendering_is_invariant_to_translation_and_scale(sketch, scale, offset):
    expected = render(sketch, 64, 1.5).astype(int)
    actual = render(sketch.with_points(sketch.points * scale + offset), 64, 1.5)
    assert expected.any()
    assert np.abs(actual - expected).mean() < 0.5


@pytest.mark.parametrize(("size", "line_width"), [(64, 1.5), (256, 3), (512, 9)])
def test_line_has_the_requested_width_and_position(size, line_width):
    line = Sketch.from_strokes([[(0, 20.5), (size, 20.5)]])
    coverage = rasterize_sketch(line, size, size, line_width)[:, size // 2] / 255
    assert coverage.sum() == pytest.approx(line_width, abs=1.5 if size > 64 else 0.5)
    assert (coverage * np.arange(size)).sum() / coverage.sum() == pytest.approx(20, abs=0.3)
