"""Fake networks that recognize the colored shapes of `support.synthetic`, and need no weights.

Importing this module also replaces the quality model with `predict_passing_quality`, and makes pairing cheaper with
`create_coarse_pools`. A fixture could not do that in a worker process, which imports this module to unpickle a
`FakePhotoModel`. The `data_directory` fixture restores both.
"""

from dataclasses import replace

import cv2
import numpy as np

from sketchpair.categories import get_prompts, load_coco_class_names
from sketchpair.matching import matcher
from sketchpair.matching.pool import SketchPoolCache
from sketchpair.matching.quality import predict_quality
from sketchpair.models import factory
from sketchpair.models.detectors import Detections
from sketchpair.models.photo_model import ImageEncodings
from sketchpair.pairing import components
from support.synthetic import COLORS

MIN_FAKE_QUALITY = 0.9
# Each phrase's weights on the RGB channels. Every other phrase has a zero embedding.
_WEIGHTS_BY_PHRASE = {
    "a cat": (1, 0, 0),
    "a house": (0, 1, 0),
    "a fish": (0, 0, 1),
    "a lynx": (1, 0, 0),
    "a fox": (0, 0, -0.6),  # it beats "a cat" on yellow, and not on orange
}


def predict_passing_quality(features):
    """Map the shipped model's quality to [MIN_FAKE_QUALITY, 1], so that the default `min_quality` drops no row."""
    return MIN_FAKE_QUALITY + (1 - MIN_FAKE_QUALITY) * predict_quality(features)


def create_coarse_pools(gallery, categories, settings, config, **encoders):
    """Fit fewer candidates and trace at a lower resolution, which are most of the time that a fake model leaves."""
    config = replace(config, fitted_count=3, tracing=replace(config.tracing, canvas_size=128))
    return SketchPoolCache(gallery, categories, settings, config, **encoders)


matcher.predict_quality = predict_passing_quality
components.SketchPoolCache = create_coarse_pools


class FakePhotoModel:
    """A photo model whose subject is every pixel that is not white, and whose category is the subject's color.

    Args:
        with_tokens: If False, it acts as a user's own model: 3-dimensional embeddings and no tokens. If True, it acts
            as SigLIP: it adds tokens, and pads embeddings to 768 dimensions with values that no phrase responds to.
    """

    name = "colours"
    with_tokens = False

    def __init__(self, with_tokens=False):
        self.with_tokens = with_tokens

    def prepare(self):
        pass

    def encode_images(self, images):
        colors, soft_masks = [], []
        for image in images:
            mask = image.min(2) < 160
            colors.append(np.median(image[mask], 0) if mask.any() else np.zeros(3))
            soft_masks.append(cv2.resize(mask.astype(np.float32), (56, 56), interpolation=cv2.INTER_AREA))
        embeddings = ((colors - np.mean(colors, 1, keepdims=True)) / 400).astype(np.float32)
        if not self.with_tokens:
            return ImageEncodings(embeddings, np.stack(soft_masks))
        grids = [cv2.resize(image, (14, 14), interpolation=cv2.INTER_AREA) / 255 for image in images]
        padding = np.tile(np.mean(grids, (1, 2)), 255).astype(np.float32)
        tokens = np.tile(np.array(grids, np.float32), 512)
        return ImageEncodings(np.hstack([embeddings, padding]), np.stack(soft_masks), tokens=tokens)

    def embed_phrases(self, phrases):
        embeddings = np.zeros((len(phrases), 768 if self.with_tokens else 3), np.float32)
        for index, phrase in enumerate(phrases):
            embeddings[index, :3] = _WEIGHTS_BY_PHRASE.get(phrase, 0)
        return embeddings


class FakeDetector:
    """Detects each connected patch of a category's color, with `score` for that category and 0 for the others."""

    def __init__(self, class_names, score=0.999):
        self.class_names = list(class_names)
        self.score = score
        self.image_count = 0

    def prepare(self):
        pass

    def detect(self, images):
        self.image_count += len(images)
        return [self._detect_patches(image) for image in images]

    def score_phrase(self, detections, phrase):
        return detections.embeddings @ [get_prompts(name) == [phrase] for name in COLORS]

    def _detect_patches(self, image):
        # A real detector always returns boxes, so the first one is there with a score of 0.
        boxes, scores = [np.array([0, 0, 0.1, 0.1])], [np.zeros(len(self.class_names))]
        embeddings = [np.zeros(len(COLORS))]  # each box's score for each key of COLORS
        for category, color in COLORS.items():
            mask = np.abs(image - np.array(color)).max(2) < 25
            for x, y, width, height, _ in cv2.connectedComponentsWithStats(mask.view(np.uint8))[2][1:]:
                boxes.append(np.array([x, y, x + width, y + height]) / np.tile(image.shape[1::-1], 2))
                scores.append(self.score * np.equal(self.class_names, category))
                embeddings.append(self.score * np.equal(list(COLORS), category))
        return Detections(np.array(boxes), np.array(scores), np.array(embeddings))


def install_fake_models(monkeypatch):
    """Replace SigLIP and both detectors in this process. Return a list to which each new detector is appended."""
    detectors = []

    def create_detector(class_names, score):
        detectors.append(FakeDetector(class_names, score))
        return detectors[-1]

    monkeypatch.setattr(factory, "SiglipPhotoModel", lambda *_: FakePhotoModel(with_tokens=True))
    monkeypatch.setattr(factory, "CocoDetector", lambda _: create_detector(load_coco_class_names(), 0.999))
    monkeypatch.setattr(factory, "OpenVocabularyDetector", lambda _, categories: create_detector(categories, 0.6))
    return detectors
