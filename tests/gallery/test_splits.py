import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support.synthetic import save_image, write_ndjson

from sketchpair import Sketch, render
from sketchpair.gallery.gallery import open_gallery
from sketchpair.gallery.splits import assign_sketch_splits, rebalance_splits

SPLITS = {"test": 0.2, "train": 0.8}


def get_splits_by_id(gallery, min_count=1):
    sketches = gallery.load_category("cat")
    rows_by_split = assign_sketch_splits(sketches, np.arange(len(sketches)), SPLITS, min_count)
    return {sketches[row].id: split for split, rows in rows_by_split.items() for row in rows}


def generate_scribbles(count):
    polylines = np.random.default_rng(0).integers(256, size=(count, 6, 2))
    return [Sketch.from_strokes([polyline], category="cat") for polyline in polylines]


@given(st.integers(1, 9), st.lists(st.integers(0, 2), min_size=27, max_size=60))
def test_rebalancing_fills_every_split_with_the_fewest_moves(min_count, split_indices):
    rebalanced = rebalance_splits(np.array(split_indices), np.ones(len(split_indices), bool), 3, min_count)
    deficits = np.maximum(min_count - np.bincount(split_indices, minlength=3), 0)
    assert np.bincount(rebalanced, minlength=3).min() >= min_count
    assert (rebalanced != split_indices).sum() == deficits.sum()


def test_raising_per_category_changes_no_split(tmp_path, monkeypatch):
    write_ndjson(generate_scribbles(300), tmp_path / "quickdraw/cat.ndjson")
    monkeypatch.setenv("SKETCHPAIR_DATA", str(tmp_path))
    small, medium, large = (get_splits_by_id(open_gallery(None, count), min_count=5) for count in (10, 60, 300))
    assert small.items() <= medium.items() <= large.items()
    assert 50 < list(large.values()).count("test") < 85


def test_adding_to_a_custom_gallery_changes_no_split(tmp_path):
    sketches = generate_scribbles(120)
    write_ndjson(sketches[:60], tmp_path / "b.ndjson")
    initial_splits = get_splits_by_id(open_gallery(tmp_path))
    write_ndjson(sketches[60:], tmp_path / "a.ndjson")
    assert initial_splits.items() < get_splits_by_id(open_gallery(tmp_path)).items()


@pytest.mark.slow
def test_near_duplicates_share_a_split(tmp_path):
    for index, sketch in enumerate(generate_scribbles(20)):
        write_ndjson([sketch, sketch.with_points(sketch.points * 1.7 + 9)], tmp_path / f"cat/{index}.ndjson")
        for suffix, size in (("png", 300), ("jpg", 420)):
            save_image(Image.fromarray(~render(sketch, size)), tmp_path / f"cat/{index}.{suffix}")
    splits_by_id = get_splits_by_id(open_gallery(tmp_path))
    assert len(splits_by_id) >= 76
    assert len({(sketch_id.split(".")[0], split) for sketch_id, split in splits_by_id.items()}) == 20
    assert set(splits_by_id.values()) == set(SPLITS)


def test_split_directories_are_splits_and_not_categories(tmp_path):
    expected = {}
    for index, sketch in enumerate(generate_scribbles(8)):
        split = ("train", "test")[index % 2]
        expected[f"{split}/cat/{index}.png"] = split
        save_image(Image.fromarray(~render(sketch)), tmp_path / f"{split}/cat/{index}.png")
    gallery = open_gallery(tmp_path)
    assert gallery.categories == ("cat",)
    assert get_splits_by_id(gallery) == expected
