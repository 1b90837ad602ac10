import numpy as np
import pytest
from support.synthetic import SKETCHES

from sketchpair.categories import load_category_names
from sketchpair.training import data
from sketchpair.training.data import UNLABELED, TrainingData, TrainingInputs
from sketchpair.training.methods.neighbours import Neighbours
from sketchpair.training.recipe import Recipe


def test_the_labeled_fraction_is_sampled_from_each_category():
    labels = TrainingData(SKETCHES[::2], []).sample_labels(0.25, seed=0)
    assert (labels == UNLABELED).sum() == 45
    assert np.bincount(labels[labels != UNLABELED]).tolist() == [3, 3, 3, 3, 3]


@pytest.mark.parametrize(("spare", "expected_count"), [(False, 128), (True, 217)])
def test_neighbours_never_loads_an_unknown_category(monkeypatch, spare, expected_count):
    monkeypatch.setattr(data, "load_protocol_splits", lambda categories, *splits: (categories, categories))
    categories = Neighbours.load_data(Recipe(spare=spare), TrainingInputs(None, None), backend=None).train
    assert len(categories) == expected_count
    allowed_categories = set(load_category_names()) - set(load_category_names("unknown"))
    assert set(load_category_names("known")) <= set(categories) <= allowed_categories
