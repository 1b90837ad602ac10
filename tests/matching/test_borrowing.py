from dataclasses import replace

import numpy as np
import pytest
from support.fake_gallery import create_query

from sketchpair.categories import load_category_names
from sketchpair.gallery.features import downsample_silhouette
from sketchpair.matching.borrowing import choose_sketch_categories
from sketchpair.matching.config import RankingConfig
from sketchpair.matching.records import Orientation, QueryView

FOX = create_query(category=None, similar_categories=("dog", "cat"), name_embedding=np.zeros(768)).photo_object


def choose_categories(available_categories, photo_object=FOX, aspect_ratio=1.0):
    silhouette = downsample_silhouette(np.full((100, round(100 * aspect_ratio)), 255, np.uint8))
    view = QueryView(Orientation(), np.zeros(1), aspect_ratio, silhouette, None)
    return choose_sketch_categories(photo_object, view, available_categories, RankingConfig())


@pytest.mark.parametrize(("aspect_ratio", "expected_category"), [(1, "square"), (5, "canoe")])
def test_the_available_category_with_the_objects_shape_is_added(aspect_ratio, expected_category):
    assert choose_categories(["canoe", "square"], aspect_ratio=aspect_ratio) == ("dog", "cat", expected_category)


@pytest.mark.parametrize(
    "available_categories",
    [[], ["cat"], ["widget"], ["clock"]],
    ids=["custom gallery", "already chosen", "no prototypes", "not mirrorable"],
)
def test_no_unsuitable_category_is_added(available_categories):
    assert choose_categories(available_categories) == ("dog", "cat")


def test_an_object_with_a_category_keeps_only_that():
    cat = replace(FOX, category="cat", similar_categories=())
    assert choose_categories(load_category_names(), cat) == ("cat",)
