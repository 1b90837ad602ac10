import numpy as np
import pytest
from support.fake_models import FakePhotoModel, install_fake_models
from support.synthetic import SKETCHES, draw_boxes

from sketchpair.geometry import compute_mask_box
from sketchpair.images.decode import Photo
from sketchpair.images.region import Region
from sketchpair.models import descriptor_extraction
from sketchpair.models.descriptor_extraction import (
    TeacherFeatureCache,
    extract_sketch_descriptors,
    render_object_views,
    render_sketch_view,
)
from sketchpair.models.edges import load_edge_detector
from sketchpair.runtime.backend import Backend


def get_ink_extent(view):
    x0, y0, x1, y1 = compute_mask_box(view.min(2) < 128)
    return max(x1 - x0, y1 - y0)


def test_a_sketch_an_object_and_its_edges_are_rendered_at_the_same_scale():
    box = (250, 100, 330, 160)
    photo = Photo(np.asarray(draw_boxes([("cat", box)])), 400, 300)
    views = render_object_views(photo.pixels, Region.from_box(box, photo), load_edge_detector("canny", Backend("cpu")))
    expected_extent = get_ink_extent(render_sketch_view(SKETCHES[0]))
    assert [get_ink_extent(view) for view in views] == pytest.approx([expected_extent] * 2, abs=6)


def test_teacher_features_are_computed_once_and_indexed_across_files(monkeypatch, tmp_path):
    install_fake_models(monkeypatch)
    monkeypatch.setenv("SKETCHPAIR_CACHE", str(tmp_path))
    monkeypatch.setattr(descriptor_extraction, "_ROWS_PER_FILE", 2)
    expected = extract_sketch_descriptors(FakePhotoModel(with_tokens=True), [SKETCHES[4], SKETCHES[1]])
    TeacherFeatureCache(SKETCHES[:5], Backend("cpu"))
    monkeypatch.delattr(FakePhotoModel, "encode_images")
    cached = TeacherFeatureCache(SKETCHES[:5], Backend("cpu"))[[4, 1]]
    assert np.allclose(cached.flat_vector, expected.flat_vector, atol=1e-3)
