import cv2
import numpy as np
import pytest
from support.fake_gallery import PHOTO_SIZE, SketchSpec, create_box_mask, create_mask_query, match_query

from sketchpair.matching.config import FittingConfig
from sketchpair.matching.people import draw_stick_figure, estimate_hidden_height, extend_stick_figure

CONFIG = FittingConfig()
HEAD_CENTER, HEAD_RADIUS = (70, 32), 12
# A head, a torso, arms and legs, in one stroke.
STICK_FIGURE = [
    (20, 20), (10, 20), (10, 0), (30, 0), (30, 20), (20, 20), (20, 35), (0, 55), (20, 35), (40, 55), (20, 35), (20, 70),
    (5, 120), (20, 70), (35, 120),
]  # fmt: skip


def draw_person(torso_box):
    """Return the mask of a head on a rectangular torso."""
    return cv2.circle(create_box_mask(torso_box).view(np.uint8), HEAD_CENTER, HEAD_RADIUS, 1, cv2.FILLED) > 0


def create_person_query(torso_box):
    return create_mask_query(draw_person(torso_box), category="person")


def test_head_of_the_stick_figure_is_on_the_head_and_the_rest_is_thin():
    region = create_person_query((55, 43, 105, 150)).photo_object.region
    figure = draw_stick_figure(region.cropped_mask)
    thick_rows, thick_columns = np.nonzero(cv2.erode(figure, np.ones((9, 9), np.uint8)))
    scale = len(region.cropped_mask) / len(figure)
    thick_points = np.column_stack([thick_columns, thick_rows]) * scale + region.box[:2]
    assert thick_points.mean(0) == pytest.approx(HEAD_CENTER, abs=4)
    assert figure[len(figure) // 2].any()


@pytest.mark.parametrize(
    ("torso_box", "is_cut"),
    [
        pytest.param((40, 43, 110, PHOTO_SIZE), True, id="wide, on the frame"),
        pytest.param((40, 43, 110, 140), False, id="above the frame"),
        pytest.param((60, 43, 80, PHOTO_SIZE), False, id="standing on the frame"),
    ],
)
def test_only_a_person_who_is_too_short_at_the_frame_has_a_hidden_height(torso_box, is_cut):
    query = create_person_query(torso_box)
    assert (estimate_hidden_height(query.photo, query.photo_object, CONFIG) > 0) is is_cut


def test_hidden_height_is_bounded():
    query = create_mask_query(create_box_mask((0, 150, PHOTO_SIZE, PHOTO_SIZE)), category="person")
    hidden_height = estimate_hidden_height(query.photo, query.photo_object, CONFIG)
    assert 1 / (1 + hidden_height) == pytest.approx(CONFIG.min_visible_fraction)


def test_extended_figure_has_two_legs_below_the_original():
    figure = draw_stick_figure(create_person_query((40, 43, 110, PHOTO_SIZE)).photo_object.region.cropped_mask)
    extended = extend_stick_figure(figure, 1.0)
    assert len(extended) == 2 * len(figure)
    assert np.array_equal(extended[: len(figure) - 2], figure[:-2])
    assert cv2.connectedComponents(extended[-3:])[0] == 3  # including the background


@pytest.mark.parametrize(("bottom", "is_cut"), [(PHOTO_SIZE, True), (140, False)])
def test_placed_figure_has_its_head_on_the_head_and_is_cut_by_the_frame(create_matcher, bottom, is_cut):
    matcher = create_matcher([SketchSpec("figure", polyline=STICK_FIGURE)], category="yoga", warps=True)
    [match] = match_query(matcher, create_person_query((40, 43, 100, bottom))).matches
    placed = match.placement.sketch
    assert placed.box[1] == pytest.approx(HEAD_CENTER[1] - HEAD_RADIUS, abs=8)
    assert placed.points[placed.points[:, 1].argmin(), 0] == pytest.approx(HEAD_CENTER[0], abs=2 * HEAD_RADIUS)
    assert (placed.box[3] == PHOTO_SIZE, len(placed.strokes) > 1) == (is_cut, is_cut)
