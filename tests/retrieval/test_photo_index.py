"""Ranking, on generated features."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sketchpair.metrics import l2_normalize
from sketchpair.models.descriptors import (
    GLOBAL_DIM,
    GLOBAL_WEIGHT,
    GRID_CHANNELS,
    GRID_SIZE,
    NEIGHBOR_WEIGHT,
    GridDescriptor,
)
from sketchpair.retrieval import photo_index
from sketchpair.retrieval.features import ObjectFeatures, PhotoFeatureExtractor
from sketchpair.retrieval.items import IndexItem, list_directory_items
from sketchpair.retrieval.photo_index import (
    PhotoFeatureStore,
    PhotoIndex,
    build_index_incrementally,
    get_cache_directory,
    write_features,
)
from sketchpair.runtime.backend import Backend
from sketchpair.sources.directory import FilePhoto

CELLS = st.tuples(st.integers(0, GRID_SIZE - 1), st.integers(0, GRID_SIZE - 1))


def create_descriptor(cell):
    """Return a descriptor whose grid is zero outside `cell`."""
    grid = np.zeros((GRID_SIZE, GRID_SIZE, GRID_CHANNELS), np.float32)
    grid[cell][3] = 1
    return GridDescriptor(grid, l2_normalize(np.ones(GLOBAL_DIM, np.float32)))


def create_index(location, objects):
    """Index each (photo name, cell, hubness) of `objects`. An object's category is its row, as a string."""
    extractor, items, records = SimpleNamespace(cache_key="generated"), [], []
    for row, (name, cell, hubness) in enumerate(objects):
        key, descriptor = str(row), create_descriptor(cell)
        coarse_vector = descriptor.coarse_vector.astype(np.float16)
        items.append(IndexItem(key, FilePhoto(name, name)))
        records.append(ObjectFeatures(key, key, (0, 0, 1, 1), hubness, coarse_vector, descriptor.quantized_grid))
    write_features(records, get_cache_directory(location, extractor))
    return PhotoIndex(PhotoFeatureStore(items, location, extractor))


@given(CELLS, CELLS)
def test_part_matches_fully_in_its_cell_less_in_a_neighbor_and_not_beyond(query_cell, photo_cell):
    photo = create_descriptor(photo_cell)
    [score] = create_descriptor(query_cell).compute_similarities(photo.quantized_grid[None], photo.coarse_vector[None])
    distance = np.abs(np.subtract(query_cell, photo_cell)).max()
    assert score == pytest.approx({0: 1, 1: NEIGHBOR_WEIGHT}.get(distance, 0) + GLOBAL_WEIGHT, abs=1e-4)


def test_photos_are_ranked_by_their_best_object(fake_models, tmp_path):
    index = create_index(tmp_path, [("a", (6, 6), 0), ("b", (0, 1), 0), ("a", (0, 0), 0), ("c", (4, 4), 0)])
    matches = index.search(create_descriptor((0, 0)), 9)
    assert [(match.photo, match.category) for match in matches] == [("a", "2"), ("b", "1"), ("c", "3")]


def test_hubness_is_subtracted_from_the_score(fake_models, tmp_path):
    index = create_index(tmp_path, [("hub", (0, 0), 0.25), ("other", (0, 0), 0)])
    first, second = index.search(create_descriptor((0, 0)), 2)
    assert first.photo == "other"
    assert first.score - second.score == pytest.approx(0.25, abs=1e-5)


def test_shortlist_grows_when_one_photo_fills_it(fake_models, tmp_path, monkeypatch):
    monkeypatch.setattr(photo_index, "SHORTLIST_SIZE", 1)
    index = create_index(tmp_path, [("crowd", (0, 0), 0)] * 8 + [("other", (6, 6), 0)])
    assert [match.photo for match in index.search(create_descriptor((0, 0)), 2)] == ["crowd", "other"]


def test_incremental_build_starts_with_the_cached_items(fake_models, image_directory):
    items, extractor = list_directory_items(image_directory), PhotoFeatureExtractor(Backend("cpu"), "canny")
    PhotoFeatureStore(items[-1:], image_directory, extractor)
    steps = build_index_incrementally(items, image_directory, extractor, threading.Event())
    assert [(count, store.items) for count, store in steps] == [(1, items[-1:]), (4, items[-1:] + items[:-1])]
