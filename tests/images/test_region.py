import numpy as np

from sketchpair.geometry import compute_mask_box
from sketchpair.images.decode import Photo
from sketchpair.images.region import Region

HALF_SIZE_PHOTO = Photo(np.zeros((50, 100, 3), np.uint8), width=200, height=100)


def test_a_box_covers_every_decoded_pixel_that_it_touches():
    region = Region.from_box((21, 11, 61, 120), HALF_SIZE_PHOTO)
    assert region.box.tolist() == compute_mask_box(region.mask).tolist() == [10, 5, 31, 50]


def test_polygons_outside_the_mask_leave_the_region_unchanged():
    region = Region.from_box((0, 0, 40, 40), HALF_SIZE_PHOTO)
    assert region.clip_to_polygons([np.array([[60, 10], [90, 10], [90, 40]])]) is region


def test_edges_far_from_the_mask_are_removed():
    triangle = np.array([[0, 0], [100, 0], [0, 50]])
    region = Region.from_size(100, 50).clip_to_polygons([triangle])
    edges = region.extract_edges(np.full((32, 32), 100, np.uint8))
    assert (edges.shape, edges[10, 10], edges[45, 90]) == ((50, 100), 255, 0)
