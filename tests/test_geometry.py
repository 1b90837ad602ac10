import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sketchpair import geometry

SHAPE = (26, 30)
POLYLINES = st.lists(st.tuples(st.integers(0, 50), st.integers(0, 50)), min_size=1, max_size=12).map(
    lambda points: np.array(points, float)
)


@st.composite
def generate_boxes(draw):
    x, y = draw(st.integers(0, 12)), draw(st.integers(0, 12))
    return np.array([x, y, x + draw(st.integers(1, 13)), y + draw(st.integers(1, 13))])


def draw_mask(box):
    mask = np.zeros(SHAPE, bool)
    mask[box[1] : box[3], box[0] : box[2]] = True
    return mask


@given(generate_boxes(), generate_boxes())
def test_mask_box_bounds_the_true_pixels(first, second):
    expected = [*np.minimum(first, second)[:2], *np.maximum(first, second)[2:]]
    assert geometry.compute_mask_box(draw_mask(first) | draw_mask(second)).tolist() == expected


@given(st.lists(generate_boxes(), min_size=1, max_size=4), generate_boxes())
def test_areas_and_ious_equal_pixel_counts(boxes, box):
    masks, boxes = np.array([draw_mask(other) for other in boxes]), np.array(boxes)
    intersections, unions = (masks & draw_mask(box)).sum((1, 2)), (masks | draw_mask(box)).sum((1, 2))
    assert geometry.compute_box_areas(boxes).tolist() == masks.sum((1, 2)).tolist()
    assert geometry.compute_intersection_areas(boxes, box).tolist() == intersections.tolist()
    assert geometry.compute_ious(boxes, box) == pytest.approx(intersections / unions)
    assert geometry.compute_iou(box, boxes[0]) == pytest.approx(intersections[0] / unions[0])


@pytest.mark.parametrize("box", [[3, 3, 3, 3], [5, 5, 2, 2]])
def test_empty_and_inverted_boxes_have_an_iou_of_zero(box):
    assert geometry.compute_iou(np.array(box), np.array(box)) == 0


@given(generate_boxes())
def test_the_center_square_is_the_largest_and_has_equal_margins(box):
    square = geometry.get_center_square(box)
    assert (square[2:] - square[:2] == min(box[2:] - box[:2])).all()
    assert set((box[2:] - square[2:]) - (square[:2] - box[:2])) <= {0, 1}


@given(st.lists(generate_boxes(), min_size=1, max_size=3))
def test_overlapping_polygons_fill_their_union(boxes):
    corner_centers = [(box + np.array([0.5, 0.5, -0.5, -0.5]))[[[0, 1], [2, 1], [2, 3], [0, 3]]] for box in boxes]
    expected = np.any([draw_mask(box) for box in boxes], 0)
    assert np.array_equal(geometry.rasterize_polygons(corner_centers, SHAPE), expected)


def test_resampled_points_are_evenly_spaced_along_the_polyline():
    resampled = geometry.resample_polyline(np.array([(0, 0), (1, 0), (1, 0), (4, 0), (4, 4)]), 2.1)
    assert resampled.tolist() == [[0, 0], [2, 0], [4, 0], [4, 2], [4, 4]]


@given(POLYLINES, st.floats(0.5, 100))
def test_resampling_keeps_both_ends_and_leaves_no_long_step(points, spacing):
    resampled = geometry.resample_polyline(points, spacing)
    assert len(resampled) >= 2
    assert np.allclose(resampled[[0, -1]], points[[0, -1]])
    assert np.hypot(*np.diff(resampled, axis=0).T).max() <= 1.5 * spacing + 1e-9


@given(POLYLINES, st.floats(0.3, 4))
def test_smoothing_an_open_polyline_keeps_its_ends(points, sigma):
    smoothed = geometry.smooth_polyline(points, sigma, is_closed=False)
    assert smoothed.shape == points.shape
    assert np.allclose(smoothed[[0, -1]], points[[0, -1]])


@given(POLYLINES, st.floats(0.3, 4), st.integers(0, 11))
def test_smoothing_a_closed_polyline_does_not_depend_on_its_first_point(points, sigma, shift):
    smoothed = geometry.smooth_polyline(points, sigma, is_closed=True)
    assert np.allclose(
        geometry.smooth_polyline(np.roll(points, shift, 0), sigma, is_closed=True), np.roll(smoothed, shift, 0)
    )
    assert np.allclose(smoothed.mean(0), points.mean(0))


def test_smoothing_flattens_a_zigzag():
    zigzag = np.column_stack([np.arange(21), np.arange(21) % 2]).astype(float)
    assert geometry.smooth_polyline(zigzag, 2, is_closed=False)[7:14, 1] == pytest.approx(0.5, abs=0.01)
