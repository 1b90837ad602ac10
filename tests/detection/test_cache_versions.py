"""Golden outputs of the default config. They also pin the value of each weight of the fused confidence."""

import pytest
from support.scripted_scenes import generate_scenes

from sketchpair.detection import factory
from sketchpair.detection.factory import DETECTION_VERSION
from sketchpair.io.storage import compute_digest

HINT = "The located objects changed. If that is intended, increment DETECTION_VERSION and update these values."


@pytest.mark.parametrize(
    ("all_objects", "expected_digest", "expected_confidence_sum", "expected_mask_area"),
    [(False, "9228b2413a78d3f87fe9", 64.6401, 1102603), (True, "ad986183db929b4fc08b", 104.5639, 1331772)],
    ids=["main", "all"],
)
def test_detection_version(networks, all_objects, expected_digest, expected_confidence_sum, expected_mask_area):
    located = networks.locate_batch(generate_scenes(100), all_objects=all_objects)
    objects = [item for photo_objects in located for item in photo_objects]
    digest = compute_digest([(item.category, item.name, item.is_confident, item.is_head_only) for item in objects])
    confidence_sum = round(sum(item.confidence for item in objects), 4)
    mask_area = sum(int(item.region.mask.sum()) for item in objects)
    assert (DETECTION_VERSION, digest, confidence_sum, mask_area) == (
        2,
        expected_digest,
        pytest.approx(expected_confidence_sum, abs=1e-3),
        pytest.approx(expected_mask_area, rel=1e-3),
    ), f"{HINT} They are now {digest!r}, {confidence_sum}, {mask_area}."


@pytest.mark.parametrize(
    "filename",
    ["categories.txt", "coco-names.tsv", "meanings.toml", "names.toml", "classes.toml", "outliner.safetensors"],
)
def test_cache_key_depends_on_each_data_file(monkeypatch, filename):
    monkeypatch.setattr(factory, "compute_file_digest", lambda path: "original")
    original_key = factory.compute_detection_cache_key()
    monkeypatch.setattr(factory, "compute_file_digest", lambda path: "edited" if path.name == filename else "original")
    assert factory.compute_detection_cache_key() != original_key
