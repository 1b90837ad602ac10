import numpy as np
import pytest
from hypothesis import given
from support.sketch_files import sketch_strategy
from support.synthetic import compute_chamfer_distance

from sketchpair.sketches.sketch import Sketch


@given(sketch_strategy)
def test_subdividing_preserves_the_strokes(sketch):
    subdivided = sketch.subdivide_segments(5)
    assert len(subdivided.strokes) == len(sketch.strokes)
    for stroke in subdivided.strokes:
        assert np.linalg.norm(np.diff(stroke, axis=0), axis=1).max(initial=0) < 5.01
    assert compute_chamfer_distance(sketch, subdivided) < 0.5


@given(sketch_strategy)
def test_simplifying_preserves_the_strokes(sketch):
    assert compute_chamfer_distance(sketch, sketch.simplified()) < 2


@given(sketch_strategy)
def test_mirroring_twice_is_the_identity(sketch):
    assert np.allclose(sketch.mirrored().mirrored().points, sketch.points)


@given(sketch_strategy)
def test_mirroring_preserves_the_box(sketch):
    assert np.allclose(sketch.mirrored().box, sketch.box)


def test_rotation_is_clockwise_about_the_center_and_exact_for_quarter_turns():
    assert Sketch.from_strokes([[(0, 0), (10, 0)]]).turned(90).points.tolist() == [[5, -5], [5, 5]]


@pytest.mark.parametrize("strokes", [[], [[]], [[(0, 1, 2)]], [[(0, np.nan)]], [[(0, 1e10)]], [[("a", "b")]]])
def test_invalid_strokes_are_rejected(strokes):
    with pytest.raises(ValueError):
        Sketch.from_strokes(strokes)
