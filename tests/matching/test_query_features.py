from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.fake_gallery import TRIANGLE, create_box_mask, create_mask_query, create_query

from sketchpair.geometry import compute_mask_box
from sketchpair.images.region import Region
from sketchpair.matching.config import TracingConfig
from sketchpair.matching.query_features import extract_box_descriptor, trace_object
from sketchpair.models.photo_model import ImageFeatures


@given(st.integers(0, 6), st.integers(0, 6), st.integers(1, 4), st.integers(1, 4), st.integers(0, 99))
def test_descriptor_cells_come_from_the_tokens_under_the_box(column, row, width, height, window_offset):
    """The square around the box is half as wide as the 280 px window, so its cells are 7 x 7 of the 14 x 14 tokens."""
    tokens = np.zeros((14, 14, 1536), np.float32)
    tokens[3 + row, 4 + column] = np.random.default_rng(0).normal(0, 1e4, 1536)
    x0, y0 = window_offset, 2 * window_offset
    half_size = 61.6 * np.array([width, height]) / max(width, height)
    box = np.tile([x0 + 150, y0 + 130], 2) + np.concatenate([-half_size, half_size])
    features = ImageFeatures((x0, y0, x0 + 280, y0 + 280), np.ones(768), np.ones((1, 1)), tokens)
    photo_object = replace(create_query().photo_object, region=Region(np.ones((1, 1), bool), box), features=features)
    assert np.linalg.norm(extract_box_descriptor(photo_object).grid[row, column]) > 0.99


@pytest.mark.parametrize("features", [None, ImageFeatures((0, 0, 9, 9), np.ones(3), np.ones((1, 1)))])
def test_object_without_tokens_has_no_descriptor(features):
    assert extract_box_descriptor(replace(create_query().photo_object, features=features)) is None


def trace_rectangle(query, edge_box):
    """Trace the object of `query`, with an edge map that has only the boundary of `edge_box`, in decoded pixels."""
    x0, y0, x1, y1 = edge_box
    edges = cv2.rectangle(np.zeros(query.photo.pixels.shape[:2], np.uint8), (x0, y0), (x1 - 1, y1 - 1), 255)
    return trace_object(query, edges[query.photo_object.region.context_window].copy(), TracingConfig())


def test_edges_outside_the_mask_are_dropped():
    edge_map = trace_object(create_query(TRIANGLE), np.full((32, 32), 255, np.uint8), TracingConfig()).edge_map
    assert (edge_map[50, 20], edge_map[0, -1]) == (255, 0)


@pytest.mark.parametrize(
    ("has_user_outline", "expected_box"), [(False, (23, 23, 217, 217)), (True, (20, 20, 220, 220))]
)
def test_only_a_mask_that_is_not_the_users_snaps_to_edges(has_user_outline, expected_box):
    query = create_mask_query(create_box_mask((20, 20, 220, 220), (240, 240)), has_user_outline=has_user_outline)
    region = trace_rectangle(query, (23, 23, 217, 217)).region
    assert compute_mask_box(region.mask) == pytest.approx(expected_box, abs=0 if has_user_outline else 1)
    assert region.box.tolist() == [20, 20, 220, 220]


def test_traced_sketch_is_in_pixels_of_the_original_photo():
    query = create_mask_query(create_box_mask((20, 30, 120, 90)))
    query = replace(query, photo=replace(query.photo, width=640, height=640))
    assert trace_rectangle(query, (20, 30, 120, 90)).traced_sketch.box == pytest.approx((80, 120, 480, 360), abs=4)
