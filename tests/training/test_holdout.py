"""Validation holds no copy of training data."""

import numpy as np
import pytest
from support.synthetic import write_ndjson

from sketchpair import Sketch
from sketchpair.errors import InputWarning, InvalidInputError
from sketchpair.training.data import TrainingData
from sketchpair.training.holdout import select_validation_groups


def get_categories(sketches):
    return {sketch.category for sketch in sketches}


def make_sketches(seeds, scale=1):
    """Return one random stroke per seed, in a category of its own."""
    strokes = {seed: np.random.default_rng(seed).uniform(0, 100, (8, 2)) * scale for seed in seeds}
    return [Sketch.from_strokes([strokes[seed]], category=f"c{seed}") for seed in seeds]


def test_no_copy_of_a_validation_sketch_is_trained_on(tmp_path):
    sketches = [sketch for scale in (1, 2, 2.5) for sketch in make_sketches(range(30), scale)]
    with pytest.warns(InputWarning, match="copies"):
        data = TrainingData.load(write_ndjson(sketches, tmp_path / "sketches.ndjson"))
    assert len(data.validation) == len(get_categories(data.validation)) == 9
    assert len(data.train) == 63
    assert not get_categories(data.train) & get_categories(data.validation)


def test_split_directories_determine_the_splits(tmp_path):
    for split, seeds in {"train": range(14), "val": range(12, 16), "test": [0, 20]}.items():
        write_ndjson(make_sketches(seeds), tmp_path / split / "sketches.ndjson")
    with pytest.warns(InputWarning, match="not used"):
        data = TrainingData.load(tmp_path)
    assert get_categories(data.train) == {f"c{seed}" for seed in range(1, 12)}
    assert get_categories(data.validation) == {f"c{seed}" for seed in range(12, 16)}


def test_copies_of_a_single_sketch_are_rejected(tmp_path):
    with pytest.raises(InvalidInputError):
        TrainingData.load(write_ndjson(make_sketches([0] * 12), tmp_path / "sketches.ndjson"))


def test_a_large_group_stays_in_training_unless_no_other_can_be_held_out():
    assert select_validation_groups([list(range(8)), [8], [9]], group_count=2, item_count=10) == [[8], [9]]
    assert select_validation_groups([list(range(6)), [6, 7, 8, 9]], group_count=2, item_count=10) == [[6, 7, 8, 9]]
