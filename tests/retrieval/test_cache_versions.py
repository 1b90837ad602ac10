"""Golden outputs: a change to what is cached must come with a new version, or users would read stale entries."""

import numpy as np
import pytest
from support.synthetic import draw_photo, save_image

from sketchpair.retrieval import features
from sketchpair.retrieval.features import PHOTO_FEATURES_VERSION, PhotoFeatureExtractor
from sketchpair.retrieval.items import list_directory_items
from sketchpair.retrieval.photo_index import PhotoFeatureStore
from sketchpair.runtime.backend import Backend

HINT = "The cached features have changed. Increment PHOTO_FEATURES_VERSION or an upstream one, and update this test."


def test_photo_features_match_their_version(fake_models, tmp_path):
    directory = save_image(draw_photo("cat", 0), tmp_path / "photos/cat.png").parent
    store = PhotoFeatureStore(
        list_directory_items(directory), directory, PhotoFeatureExtractor(Backend("cpu"), "canny")
    )
    match, grid = store.create_match(0, 0.0), store.get_grids(np.array([0]))[0]
    assert (PHOTO_FEATURES_VERSION, match.category) == (1, "cat"), HINT
    assert match.box == pytest.approx((33, 20, 128, 78), abs=0.5), HINT
    assert store.hubness[0] == pytest.approx(0.06058, abs=2e-4), HINT
    expected_coarse_values = [-0.1080, 0.0006, -0.0565, -0.0043, 0.1096, 0.1586]
    assert store.coarse_vectors[0, ::100].tolist() == pytest.approx(expected_coarse_values, abs=1e-3), HINT
    assert grid[::2000].tolist() == pytest.approx([-108, 2, -50, 57, -77, 40, -44], abs=1), HINT


def test_new_version_changes_the_cache_key(fake_models, monkeypatch):
    initial_key = PhotoFeatureExtractor(Backend("cpu"), "canny").cache_key
    monkeypatch.setattr(features, "PHOTO_FEATURES_VERSION", PHOTO_FEATURES_VERSION + 1)
    assert PhotoFeatureExtractor(Backend("cpu"), "canny").cache_key != initial_key
