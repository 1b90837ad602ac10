from dataclasses import replace

import numpy as np
import pytest

from sketchpair import to_dataset
from sketchpair.export.masks import draw_instance_map, draw_mask
from sketchpair.export.rendering import PhotoView
from sketchpair.geometry import compute_mask_box
from sketchpair.runs.schema import table_to_rows

pytestmark = pytest.mark.filterwarnings("ignore::sketchpair.errors.InputWarning")  # of the omitted pairs

VIEW = PhotoView(np.zeros((30, 40, 3), np.uint8), scale=np.ones(2), offset=np.zeros(2))


@pytest.fixture
def row(judged_run):
    return table_to_rows(judged_run.table())[0]


@pytest.mark.parametrize("square", ["none", "photo", "subject"])
def test_a_mask_follows_the_crop_and_the_resizing(judged_run, square):
    for record in to_dataset(judged_run, with_masks=True, square=square, size=64, traced="fill"):
        assert record["mask_image"].size == record["image"].size
        assert np.allclose(compute_mask_box(np.asarray(record["mask_image"]) == 255), record["image_box"], atol=1.1)


def test_the_mask_of_a_scene_numbers_its_objects(judged_run):
    dataset = to_dataset(judged_run, with_masks=True, scenes=True, size=64, traced="fill")
    scene = next(record for record in dataset if record["photo"] == "street.png")
    assert len(scene["objects"]) == 2
    for record in scene["objects"]:
        mask = np.asarray(scene["mask_image"]) == record["object"] + 1
        assert np.allclose(compute_mask_box(mask), record["image_box"], atol=1.1)


@pytest.mark.parametrize("outline", [None, [], [[5, 5, 9, 9]]])
def test_an_object_without_a_polygon_has_its_box_as_mask(row, outline):
    mask = draw_mask(replace(row, box=[5, 10, 25, 20], outline=outline), VIEW)
    assert np.allclose(compute_mask_box(mask), [5, 10, 25, 20], atol=1)


def test_a_small_object_with_a_large_number_is_on_top_of_an_instance_map(row):
    small = replace(row, object=300, box=[10, 10, 20, 20], outline=None)
    instance_map = draw_instance_map([small, replace(row, box=[0, 0, 30, 30], outline=None)], VIEW)
    assert instance_map[15, [5, 15, 35]].tolist() == [1, 301, 0]
