import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.fake_gallery import (
    DOT,
    LINE,
    PHOTO_SIZE,
    SQUARE,
    TRIANGLE,
    FakeScorer,
    create_query,
    create_query_target,
    create_rectangle,
    is_inside_box,
)
from support.synthetic import SKETCHES

from sketchpair import Sketch
from sketchpair.categories import is_mirrorable
from sketchpair.matching.config import FittingConfig
from sketchpair.matching.placement import cut_below, finish_sketch, place_in_box, place_on_shape
from sketchpair.matching.records import Orientation

CONFIG = FittingConfig()
LEFT_TRIANGLE = [(100 - x, y) for x, y in TRIANGLE]
TRAPEZOID = [(20, 0), (80, 0), (100, 100), (0, 100)]
PARALLELOGRAM = [(20, 0), (120, 0), (100, 100), (0, 100)]
HEXAGON = [(25, 0), (75, 0), (100, 50), (75, 100), (25, 100), (0, 50)]
SAMPLE_SKETCHES = st.sampled_from([*SKETCHES[::9], Sketch.from_strokes([DOT]), Sketch.from_strokes([LINE])])


def place_polyline(polyline, query, category="cat", allow_mirroring=True):
    sketch = Sketch.from_strokes([polyline], category=category)
    scorer = FakeScorer() if allow_mirroring else None
    return place_in_box([sketch], [Orientation()], create_query_target(query), scorer)[0]


def warp_square(scorer, polygon=TRAPEZOID, **config_overrides):
    target = create_query_target(create_query(polygon), **config_overrides)
    return place_on_shape([Sketch.from_strokes([SQUARE])], [Orientation()], target, scorer)[0]


def is_warped(sketch):
    """Return whether `sketch`, which was SQUARE, has been subdivided for a warp."""
    return len(sketch.points) > len(SQUARE)


# Placement in the box


@given(SAMPLE_SKETCHES, st.sampled_from([TRIANGLE, LEFT_TRIANGLE]), st.floats(0.3, 1.2))
def test_placement_stays_in_the_box_and_only_scales_each_axis(sketch, polygon, height_scale):
    query = create_query(np.multiply(polygon, (1, height_scale)))
    [placement] = place_in_box([sketch], [Orientation()], create_query_target(query), FakeScorer())
    box, placed_box = np.array(query.photo_object.box), placement.sketch.box
    assert is_inside_box(placement.sketch, box)
    assert placement.warp == 0
    unscaled = sketch.mirrored() if placement.orientation.is_mirrored else sketch
    assert np.allclose(placement.sketch.points, unscaled.stretch_to_box(placed_box).points, atol=0.01)
    extent, placed_extent = np.ptp(sketch.points, axis=0), placed_box[2:] - placed_box[:2]
    if extent.all():
        scales = placed_extent / extent
        assert scales.max() / scales.min() <= CONFIG.max_stretch + 1e-3
        assert np.isclose(placed_extent / (box[2:] - box[:2]), 1).any()


def test_sketch_is_stretched_to_fill_a_box_of_a_similar_aspect_ratio():
    query = create_query(create_rectangle(110, 100))
    assert place_polyline(SQUARE, query).sketch.box == pytest.approx(query.photo_object.box)


@pytest.mark.parametrize(
    ("category", "polygon", "allow_mirroring", "expected"),
    [
        ("cat", LEFT_TRIANGLE, True, True),
        ("cat", TRIANGLE, True, False),
        ("clock", LEFT_TRIANGLE, True, False),
        ("cat", LEFT_TRIANGLE, False, False),
    ],
)
def test_sketch_is_mirrored_only_if_that_fits_and_is_allowed(category, polygon, allow_mirroring, expected):
    placement = place_polyline(TRIANGLE, create_query(polygon), category, allow_mirroring)
    assert placement.orientation.is_mirrored is expected
    assert placement.sketch.points[1, 0] == pytest.approx(20 if expected else 121, abs=0.01)  # the apex


def test_sketch_is_not_mirrored_for_a_small_gain():
    leaning_left, leaning_right = ([(0, 100), (apex_x, 0), (100, 100), (0, 100)] for apex_x in (49, 80))
    assert not place_polyline(leaning_left, create_query(leaning_right)).orientation.is_mirrored


def test_mirroring_compares_in_pixels_of_the_original_photo():
    query = create_query(LEFT_TRIANGLE)
    photo_object = replace(query.photo_object, box=tuple(4 * value for value in query.photo_object.box))
    query = replace(query, photo=replace(query.photo, width=640, height=640), photo_object=photo_object)
    assert place_polyline(TRIANGLE, query).orientation.is_mirrored


def test_writing_dials_and_unknown_things_are_not_mirrorable():
    assert is_mirrorable("cat") and is_mirrorable("my widget")
    assert not any(map(is_mirrorable, ["clock", "Alarm_Clock", "7", "letter_b", "B", None]))


@pytest.mark.parametrize(("polyline", "expected_iou"), [(SQUARE, 1), (TRIANGLE, 0.5)])
def test_mask_iou_measures_the_area_that_the_sketch_encloses(polyline, expected_iou):
    assert place_polyline(polyline, create_query(SQUARE)).alignment.mask_iou == pytest.approx(expected_iou, abs=0.09)


def test_mask_iou_bridges_a_small_gap_in_the_outline():
    open_square = [(55, 0), (100, 0), (100, 100), (0, 100), (0, 0), (46, 0)]
    assert place_polyline(open_square, create_query(SQUARE)).alignment.mask_iou > 0.85


# Placement on the shape


@pytest.mark.parametrize("polygon", [TRAPEZOID, PARALLELOGRAM, HEXAGON], ids=["trapezoid", "parallelogram", "hexagon"])
def test_warp_improves_the_alignment(polygon):
    boxed, warped = place_polyline(SQUARE, create_query(polygon)), warp_square(FakeScorer(), polygon)
    assert warped.alignment.mask_iou > boxed.alignment.mask_iou + 0.03
    assert warped.alignment.outline_distance < boxed.alignment.outline_distance


def test_sketch_that_already_fits_hardly_moves():
    assert warp_square(FakeScorer(), SQUARE).warp < 0.02


@settings(max_examples=25)
@given(SAMPLE_SKETCHES, st.integers(0, 359), st.integers(0, 999))
def test_warped_sketch_keeps_its_strokes_near_the_box_and_inside_the_photo(sketch, degrees, seed):
    polygon = np.random.default_rng(seed).integers(-40, PHOTO_SIZE, (6, 2))  # the frame often cuts it
    target, original_points = create_query_target(create_query(polygon)), sketch.points.copy()
    [placement] = place_on_shape([sketch], [Orientation(degrees)], target, FakeScorer())
    placed, margin = finish_sketch(placement, target), CONFIG.max_overshoot * target.size
    assert is_inside_box(placed, np.concatenate([target.box[:2] - margin, target.box[2:] + margin]))
    assert is_inside_box(placed, (0, 0, PHOTO_SIZE, PHOTO_SIZE))
    assert len(placed.strokes) == len(sketch.strokes)
    assert np.array_equal(sketch.points, original_points)


@pytest.mark.parametrize(
    ("before", "after", "is_accepted"),
    [
        pytest.param(-3, -3.9, True, id="small loss"),
        pytest.param(-3, -4.1, False, id="large loss"),
        pytest.param(3, 0.1, True, id="still sufficient"),
        pytest.param(3, -0.1, False, id="no longer sufficient"),
        pytest.param(math.nan, math.nan, True, id="not scored"),
    ],
)
def test_guard_rejects_a_warp_that_makes_the_sketch_illegible(before, after, is_accepted):
    scorer = FakeScorer(lambda sketch: after if is_warped(sketch) else before)
    placement = warp_square(scorer, max_legibility_loss=1, sufficient_legibility=0)
    assert is_warped(placement.sketch) == (placement.warp > 0) == is_accepted
    assert placement.legibility == pytest.approx(after if is_accepted else before, nan_ok=True)


def test_guard_rejects_a_warp_that_changes_the_embedding_of_an_unscored_sketch():
    scorer = FakeScorer(lambda sketch: math.nan, lambda sketch: [0, 1] if is_warped(sketch) else [1, 0])
    assert warp_square(scorer).warp == 0


def test_guard_takes_the_strongest_legible_fraction_of_a_warp():
    legibilities = iter([0, -9, 0])  # with no warp, with all of it, and with half of it
    placement = warp_square(FakeScorer(lambda sketch: next(legibilities)), warp_strengths=(1, 0.5, 0.25))
    assert placement.warp == pytest.approx(warp_square(FakeScorer(), warp_strengths=(1,)).warp / 2, rel=0.05)


def test_finishing_removes_the_points_that_a_warp_did_not_need():
    placement = warp_square(FakeScorer())
    finished = finish_sketch(placement, create_query_target(create_query(TRAPEZOID)))
    assert len(finished.points) < len(placement.sketch.points)
    assert finished.box == pytest.approx(placement.sketch.box, abs=1)


# Cutting by the frame


def test_stroke_that_crosses_the_limit_is_split_on_it():
    sketch = Sketch.from_strokes([[(0, 0), (10, 20), (20, 0)], [(0, 15), (20, 15)], [(3, 4)]])
    assert cut_below(sketch, 10).as_lists() == [[[0, 5], [0, 10]], [[15, 20], [10, 0]], [[3], [4]]]


def test_sketch_that_is_wholly_below_the_limit_is_flattened_onto_it():
    assert cut_below(Sketch.from_strokes([[(0, 15), (20, 30)]]), 10).as_lists() == [[[0, 20], [10, 10]]]


@given(SAMPLE_SKETCHES, st.floats(0, 1))
def test_cut_keeps_every_point_above_the_limit_and_none_below(sketch, fraction):
    limit = float(sketch.box[1] + fraction * (sketch.box[3] - sketch.box[1]))
    points = cut_below(sketch, limit).points
    assert points[:, 1].max() <= limit + 1e-3
    assert np.array_equal(points[points[:, 1] < limit - 1e-3], sketch.points[sketch.points[:, 1] < limit - 1e-3])
