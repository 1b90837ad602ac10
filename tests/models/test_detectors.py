"""The detectors' pre- and postprocessing, around fake networks."""

import numpy as np
import pytest

from sketchpair.models.detectors import CocoDetector, OpenVocabularyDetector
from sketchpair.models.pretrained import OWL


class FakeBackend:
    """Loads `network` for any spec, and records the shape of each batch."""

    def __init__(self, network):
        self.network = network
        self.batch_shapes = []

    def load_network(self, spec, fetch_weights):
        def run_network(batch):
            self.batch_shapes.append(batch.shape[:3])
            return self.network(batch)

        return run_network


def predict_brightness(batch):
    """Return one box per image, which overhangs the left edge, with the image's first value as its score."""
    return [np.tile([0.125, 0.5, 0.5, 0.25], (len(batch), 1, 1)), batch[:, :1, 0, :1]]


def test_detr_batches_images_by_input_size_and_keeps_their_order():
    backend = FakeBackend(predict_brightness)
    sizes = [(30, 40), (40, 30), (61, 80), (50, 50), (300, 400)]
    detections = CocoDetector(backend).detect(
        [np.full((*size, 3), index, np.uint8) for index, size in enumerate(sizes)]
    )
    assert backend.batch_shapes == [(3, 480, 640), (1, 640, 480), (1, 640, 640)]
    assert [item.scores.item() for item in detections] == [0, 1, 2, 3, 4]


def test_boxes_become_clipped_corners():
    (detections,) = CocoDetector(FakeBackend(predict_brightness)).detect([np.zeros((8, 8, 3), np.uint8)])
    assert detections.boxes.tolist() == [[0, 0.375, 0.375, 0.625]]


def test_owl_scores_each_phrase_by_its_embedding_and_the_patchs_bias():
    # The first patch has a logit of 20 - 18 for "a house". The second has a bias that would overflow exp().
    patches = np.array([[*20 * OWL.embed_phrases(["a house"])[0], -18], [*np.zeros(512), -1000]], np.float32)
    backend = FakeBackend(lambda batch: [np.zeros((len(batch), 2, 4)), np.tile(patches, (len(batch), 1, 1))])
    detector = OpenVocabularyDetector(backend, {"cat": ["a cat"], "house": ["a house"]})
    with np.errstate(over="raise"):
        detections, _ = detector.detect([np.zeros((8, 8, 3), np.uint8), np.zeros((9, 20, 3), np.uint8)])
    assert backend.batch_shapes == [(2, 576, 576)]
    assert set(detector.class_names) == {"cat", "house", ""}
    assert detector.class_names[detections.scores[0].argmax()] == "house"
    assert detections.scores.max(1) == pytest.approx([1 / (1 + np.exp(-2)), 0], abs=1e-4)
    assert detector.score_phrase(detections, "a house") == pytest.approx(detections.scores.max(1), abs=1e-4)
