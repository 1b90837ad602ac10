"""Near-duplicates form one group, and no group spans two splits."""

from unittest.mock import Mock

import numpy as np
import pytest
from PIL import ImageOps
from support.synthetic import draw_textured_photo, save_image

from sketchpair.errors import UnreadableImageError
from sketchpair.images.near_duplicates import DESCRIPTOR_SIZE, compute_descriptor
from sketchpair.runs import duplicate_groups
from sketchpair.runs.duplicate_groups import compute_descriptors, group_near_duplicates, resolve_splits
from sketchpair.sources.directory import FilePhoto


def describe_photos(seeds):
    return np.stack([compute_descriptor(np.asarray(draw_textured_photo(seed))) for seed in seeds])


def resolve_photo_splits(seeds, splits, first_new_index=0, evict_training=False):
    descriptors = describe_photos(seeds)
    descriptors.flags.writeable = False
    names = [f"{row}.png" for row in range(len(seeds))]
    return resolve_splits(descriptors, names, splits, first_new_index, evict_training)


def test_descriptors_are_in_order_with_an_error_for_each_unusable_photo(tmp_path):
    paths = [save_image(draw_textured_photo(seed), tmp_path / f"{seed}.png") for seed in range(4)]
    photos = [FilePhoto(path.name, str(path)) for path in paths]
    fingerprints = [photo.compute_fingerprint() for photo in photos]
    paths[1].unlink()
    paths[2].write_bytes(paths[3].read_bytes())
    results = list(compute_descriptors(photos))
    assert [isinstance(result, UnreadableImageError) for result in results] == [False, True, False, False]
    assert np.array_equal(results[2], results[3]) and not np.array_equal(results[0], results[3])
    results = list(compute_descriptors(photos, fingerprints))
    assert [isinstance(result, UnreadableImageError) for result in results] == [False, True, True, False]


def test_group_is_labeled_with_its_first_row():
    assert group_near_duplicates(describe_photos([0, 1, 0, 2, 1]), list("edcba")).tolist() == [0, 1, 0, 3, 1]
    assert group_near_duplicates(np.empty((0, DESCRIPTOR_SIZE), np.uint8), []).tolist() == []


def test_free_row_takes_the_split_of_its_duplicate():
    resolution = resolve_photo_splits([0, 0, 1, 1, 2, 2, 3], ["test", None, None, "train", None, None, None], 1)
    assert resolution.splits == {1: "test", 2: "train", 3: "train", 4: None, 5: None, 6: None}
    assert resolution.groups[4] == resolution.groups[5] != resolution.groups[6]
    assert not resolution.conflicts


@pytest.mark.parametrize("splits", [["train", "test"], ["test", "train"]])
def test_training_row_of_two_new_duplicates_is_excluded(splits):
    assert resolve_photo_splits([0, 0], splits).conflicts == {splits.index("train"): splits.index("test")}


def test_old_training_rows_are_evicted_only_on_request():
    seeds, splits = [0, 0, 1, 0], ["train", "train", "train", "test"]
    assert list(resolve_photo_splits(seeds, splits, 3).conflicts) == [3]
    resolution = resolve_photo_splits(seeds, splits, 3, evict_training=True)
    assert (resolution.conflicts, resolution.splits) == ({0: 3, 1: 3}, {3: "test"})


def test_excluded_row_evicts_nothing():
    assert resolve_photo_splits([0, 0, 0], ["train", "val", "test"], 2, evict_training=True).conflicts == {2: 1}


def test_free_row_that_duplicates_two_splits_is_excluded():
    assert list(resolve_photo_splits([0, 0, 0], ["train", "test", None], 2).conflicts) == [2]


@pytest.mark.parametrize("is_partitioned", [False, True])
@pytest.mark.slow
def test_burst_cannot_hide_frames_of_another_split(monkeypatch, is_partitioned):
    if is_partitioned:
        monkeypatch.setattr(duplicate_groups, "MAX_EXHAUSTIVE_SIGNATURES", 0)
        monkeypatch.setattr(duplicate_groups, "MAX_EXHAUSTIVE_QUERIES", 0)
    rng, pixels = np.random.default_rng(0), np.asarray(draw_textured_photo(0).reduce(3)) * 0.9
    lighting = [np.linspace(0, 12, pixels.shape[1])[:, None]] * 3 + [0] * 97
    frames = [(pixels + light + rng.uniform(0, 4, pixels.shape)).astype(np.uint8) for light in lighting]
    descriptors, names = np.stack(list(map(compute_descriptor, frames))), list(map(str, rng.permutation(100)))
    compare = Mock(wraps=duplicate_groups.are_near_duplicates)
    monkeypatch.setattr(duplicate_groups, "are_near_duplicates", compare)
    resolution = resolve_splits(descriptors, names, ["test"] * 3 + ["train"] * 97, 0, evict_training=False)
    assert set(resolution.conflicts) == set(range(3, 100))
    assert not group_near_duplicates(descriptors, names).any()
    assert compare.call_count < 3 * len(frames)
    eviction = resolve_splits(descriptors[::-1], names, ["train"] * 97 + ["test"] * 3, 97, evict_training=True)
    assert set(eviction.conflicts) == set(range(97))


@pytest.mark.slow
def test_mirrored_and_cropped_copies_are_shortlisted_without_a_hint_from_their_names():
    originals = [draw_textured_photo(seed) for seed in range(6)]
    copies = [ImageOps.mirror(image) for image in originals] + [ImageOps.fit(image, (200, 200)) for image in originals]
    descriptors = np.stack([compute_descriptor(np.asarray(image)) for image in originals + copies])
    assert group_near_duplicates(descriptors, list(map(str, range(18)))).tolist() == list(range(6)) * 3
