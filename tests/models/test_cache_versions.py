"""Golden outputs for each version in a cache key, and the identifiers that runs record."""

import numpy as np
import pytest
from support.fake_models import FakePhotoModel
from support.synthetic import draw_photo

from sketchpair import Encoder, Sketch
from sketchpair.images.decode import Photo
from sketchpair.images.region import Region
from sketchpair.models.descriptor_extraction import (
    VIEW_VERSION,
    extract_object_descriptor,
    render_object_views,
    render_sketch_view,
)
from sketchpair.models.descriptors import DESCRIPTOR_VERSION, GridDescriptor
from sketchpair.models.detectors import CocoDetector, OpenVocabularyDetector
from sketchpair.models.edges import EDGE_VERSION, load_edge_detector
from sketchpair.models.encoders.encoder import BUILT_IN_ENCODERS, ENCODER_VERSION
from sketchpair.models.photo_model import SiglipPhotoModel
from sketchpair.models.pretrained import DETR_VERSION, OWL_VERSION, SIGLIP_VERSION
from sketchpair.runtime.backend import Backend

PIXELS = np.asarray(draw_photo())
SKETCH = Sketch.from_strokes(
    [np.array([[0, 40], [50, 0], [100, 40], [90, 90], [5, 80]]), np.array([[30, 50], [60, 70]])]
)
FP32 = Backend("cpu", "fp32")  # int8 results differ between CPUs


def check_golden_values(version, values, expected_version, expected_values, tolerance=1e-3):
    hint = "The output changed. If that is intended, increment the version, and update the expected values."
    actual = (version, [float(value) for value in values])
    assert actual == (expected_version, pytest.approx(expected_values, abs=tolerance)), hint


def test_descriptor_version():
    embedding = np.sin(np.arange(768, dtype=np.float32)) / 20
    tokens = np.sin(np.arange(14 * 14 * 1536) ** 1.1).astype(np.float32).reshape(14, 14, 1536)
    whole = GridDescriptor.from_tokens("sketch", embedding, tokens)
    part = GridDescriptor.from_box(embedding, tokens, np.array([10, 20, 70, 50]), (100, 80))
    values = [*whole.coarse_vector[::150], *part.coarse_vector[::150], np.abs(whole.quantized_grid).mean() / 127]
    check_golden_values(
        DESCRIPTOR_VERSION, values, 1, [-0.2161, 0.0208, 0.0009, 0.0101, -0.0124, 0.0532, 0.0163, 0.0184, 0.183]
    )


def test_view_version():
    region = Region.from_box((20, 20, 100, 90), Photo(PIXELS, 160, 120))
    detector = load_edge_detector("canny", FP32)
    descriptor = extract_object_descriptor(
        FakePhotoModel(with_tokens=True), render_object_views(PIXELS, region, detector)
    )
    ink_by_quarter = 1 - render_sketch_view(SKETCH).reshape(4, -1).mean(1) / 255
    check_golden_values(
        VIEW_VERSION,
        [*ink_by_quarter, *descriptor.coarse_vector[::100]],
        1,
        [0.027, 0.0395, 0.0325, 0.0514, -0.1081, 0.0034, -0.0579, -0.0042, 0.1077, 0.1574],
    )


def test_edge_version_of_canny():
    density_by_quarter = load_edge_detector("canny", FP32)(PIXELS[None]).reshape(4, -1).mean(1) / 255
    check_golden_values(EDGE_VERSION, density_by_quarter, 1, [0.0131, 0.0273, 0.0258, 0.0])


def test_edge_version_of_pidinet(data_directory):
    density_by_quarter = load_edge_detector("pidinet", FP32)(PIXELS[None]).reshape(4, -1).mean(1) / 255
    check_golden_values(EDGE_VERSION, density_by_quarter, 1, [0.0675, 0.0968, 0.1302, 0.0042])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "expected_values"),
    [
        ("retrieval", [0.02, -0.0547, 0.0944]),
        ("light", [0.019, 0.0077, -0.0244]),
        ("pose", [-0.016, 0.0159, -0.0158]),
        ("byol", [-0.0183, 0.0104, -0.0627]),
        ("distil", [0.0043, -0.0056, 0.1256]),
    ],
)
def test_encoder_version(name, expected_values):
    check_golden_values(ENCODER_VERSION, Encoder.from_backend(FP32, name).embed([SKETCH])[0, :3], 1, expected_values)


def test_siglip_version(data_directory):
    encodings = SiglipPhotoModel(FP32).encode_images([PIXELS])
    masks = [encodings.subject_masks.mean(), encodings.object_masks.mean()]
    values = [*encodings.embeddings[0, :2], *masks, *encodings.tokens[0, 7, 7, ::768]]
    check_golden_values(SIGLIP_VERSION, values, 1, [0.0074, -0.0143, 0.1745, 0.2146, -0.5579, 0.4555])


def test_detr_version(data_directory):
    (detections,) = CocoDetector(FP32).detect([PIXELS])
    check_golden_values(
        DETR_VERSION, [*detections.boxes.mean(0), detections.scores.max()], 1, [0.2468, 0.1783, 0.6948, 0.6954, 0.992]
    )


def test_owl_version(data_directory):
    (detections,) = OpenVocabularyDetector(FP32, {"cat": ["a cat"]}).detect([PIXELS])
    check_golden_values(
        OWL_VERSION,
        [*detections.boxes.mean(0), detections.scores[:, 0].max()],
        1,
        [0.3421, 0.3678, 0.7011, 0.6334, 0.0074],
    )


def test_the_photo_models_name_is_the_one_that_runs_record():
    assert SiglipPhotoModel(FP32).name == "google/siglip-base-patch16-224@70d9e79e35d1cf675e2b"


def test_the_encoders_fingerprints_are_the_ones_that_runs_record():
    assert {name: Encoder.load(name, "cpu").fingerprint for name in BUILT_IN_ENCODERS} == {
        "retrieval": "384c2dcf2ddc10cd0abf",
        "light": "bc557d6bf474f62df433",
        "pose": "350b4d16e40674218f78",
        "byol": "01e6891edd39268a0e04",
        "distil": "d15a84ae0b9e848c7bc7",
        "hog": "46db6ccefe45944d9785",
        "imagenet": "69b0993612b3249e966e",
    }
