import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.fake_gallery import SQUARE, create_descriptor, create_rectangle

from sketchpair import Sketch
from sketchpair.matching.config import RankingConfig
from sketchpair.matching.records import Orientation
from sketchpair.matching.views import ObjectImages, list_rotations, undo_orientation

CONFIG = RankingConfig(min_rotated_elongation=2, min_rotation_degrees=20)
L_SHAPE = [(0, 0), (40, 0), (40, 120), (100, 120), (100, 160), (0, 160)]  # it has no symmetry


def fill_polygon(polygon, orientation):
    """Return the uint8 mask of `polygon` in `orientation`, cropped to its box."""
    points = orientation.apply(Sketch.from_strokes([polygon])).points
    vertices = np.rint(points - points.min(0)).astype(np.int32)
    return cv2.fillPoly(np.zeros(vertices.max(0)[::-1] + 1, np.uint8), [vertices], 255)


@given(st.integers(0, 359), st.booleans())
def test_undo_orientation_inverts_apply(degrees, is_mirrored):
    orientation, expected = Orientation(degrees, is_mirrored), fill_polygon(L_SHAPE, Orientation())
    mask = fill_polygon(L_SHAPE, orientation)
    images = undo_orientation(ObjectImages(mask, mask, None), orientation)
    assert np.divide(*images.mask.shape) == pytest.approx(np.divide(*expected.shape), rel=0.06)
    for image in (images.mask, images.edge_map):
        assert ((cv2.resize(image, expected.shape[::-1]) > 127) == (expected > 0)).mean() > 0.94


@pytest.mark.parametrize(
    ("orientation", "cell"),
    [
        (Orientation(0, True), (1, 4)),
        (Orientation(90), (2, 5)),
        (Orientation(180), (5, 4)),
        (Orientation(90, True), (2, 1)),
    ],
)
def test_cells_of_the_descriptor_move_with_the_images(orientation, cell):
    """`cell` is where `orientation` moves the cell in row 1 and column 2."""
    mask = fill_polygon(SQUARE, Orientation())
    grid = undo_orientation(ObjectImages(mask, mask, create_descriptor({(*cell, 0): 1})), orientation).descriptor.grid
    assert grid[1, 2, 0] > 0.95


@pytest.mark.parametrize(
    ("size", "degrees", "quarter_turns_only", "expected"),
    [
        pytest.param((100, 70), 30, False, [0], id="compact"),
        pytest.param((200, 30), 30, False, [0, 30, 120, 210, 300], id="diagonal"),
        pytest.param((200, 30), 10, False, [0, 100, 190, 280], id="almost level"),
        pytest.param((200, 30), 30, True, [0, 90, 180, 270], id="quarter turns"),
    ],
)
def test_rotations_lay_a_sketch_along_an_elongated_mask(size, degrees, quarter_turns_only, expected):
    mask = fill_polygon(create_rectangle(*size), Orientation(degrees)) > 0
    assert list_rotations(mask, CONFIG, quarter_turns_only=quarter_turns_only) == pytest.approx(expected, abs=1)
