import numpy as np
import pytest
from support.scripted_scenes import PHOTO_SIZE, create_photo, create_soft_mask

from sketchpair.detection.config import DetectionConfig
from sketchpair.detection.masks import extract_region, refine_region
from sketchpair.images.region import Region

CONFIG = DetectionConfig()


def extract_box(soft_mask):
    return extract_region(soft_mask, PHOTO_SIZE, PHOTO_SIZE, CONFIG).box.tolist()


@pytest.mark.parametrize("value", [1.0, 0.1])
def test_a_region_covers_the_peak_however_faint_it_is(value):
    assert extract_box(create_soft_mask((40, 60, 120, 160), value)) == pytest.approx([40, 60, 120, 160], abs=2)


@pytest.mark.parametrize(("second_box", "expected_x1"), [((120, 20, 180, 80), 180), ((150, 20, 180, 50), 100)])
def test_a_second_component_is_kept_only_if_its_weight_is_comparable(second_box, expected_x1):
    soft_mask = create_soft_mask((20, 20, 100, 100)) + create_soft_mask(second_box)
    assert extract_box(soft_mask)[2] == pytest.approx(expected_x1, abs=2)


def test_a_constant_mask_covers_the_whole_image():
    assert extract_box(np.zeros((8, 8), np.float32)) == [0, 0, PHOTO_SIZE, PHOTO_SIZE]


def test_refining_keeps_the_box_and_cuts_the_mask():
    region = Region.from_box((50, 50, 150, 150), create_photo(0))
    refined = refine_region(region, create_soft_mask((0, 0, 100, 200)), CONFIG)
    assert refined.box.tolist() == [50, 50, 150, 150]
    assert refined.mask.sum() == pytest.approx(region.mask.sum() / 2, rel=0.05)


def test_a_mask_that_spans_little_of_the_box_is_ignored():
    region = Region.from_box((50, 50, 150, 150), create_photo(0))
    assert refine_region(region, create_soft_mask((80, 80, 120, 120)), CONFIG) is region
