"""The object detectors: DETR, which is accurate on COCO's classes, and OWL-ViT, which accepts any phrase."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, override

import numpy as np

from ..categories import add_distractor_prompts, load_coco_class_names
from ..images.pixels import resize_image
from ..io.storage import PACKAGE_DATA_DIRECTORY, compute_digest, compute_file_digest
from ..runtime.backend import Backend
from ..runtime.model_spec import ModelSpec, Network
from .pretrained import DETR, OWL

# The photos on which the int8 ranges of DETR's convolutions are calibrated.
CALIBRATION_PHOTO_PATHS = tuple(
    PACKAGE_DATA_DIRECTORY / "demo" / filename for filename in ("astronaut.jpg", "cat.jpg", "coffee.jpg", "horse.png")
)
DETR_IMAGE_SIZE = 640  # the longer side, in pixels
# The shorter side snaps to one of a few lengths, so that photos form batches. 1:1, 4:3, 3:2 and 16:9 are exact.
_DETR_SIDE_LENGTHS = np.array([DETR_IMAGE_SIZE, 544, 480, 427, 360, 288, 213, 160, 96])
OWL_IMAGE_SIZE = 576  # it was trained at 768, which takes twice as long and finds nearly the same objects
_CUDA_BATCH_SIZE = 8
_MAX_EXPONENT = 80  # exp() overflows float32 above 88


@dataclass(frozen=True)
class Detections:
    """A detector's raw output for one image: no threshold has been applied, so there is always a box.

    Attributes:
        boxes: [N, 4], as x0, y0, x1, y1 in fractions of the image's width and height.
        scores: [N, C] in [0, 1], with a column for each of the detector's `class_names`.
        embeddings: [N, D], which a `PhraseDetector` scores further phrases with. None for other detectors.
    """

    boxes: np.ndarray
    scores: np.ndarray
    embeddings: np.ndarray | None = None


class ObjectDetector(Protocol):
    """Proposes boxes with class scores. Several threads may call it at once."""

    @property
    def class_names(self) -> Sequence[str]:
        """The class of each column of `Detections.scores`. A name may be repeated, and may be empty."""

    def prepare(self) -> None:
        """Download and load the weights."""

    def detect(self, images: Sequence[np.ndarray]) -> list[Detections]:
        """Detect objects in a batch of images. An image's result does not depend on the rest of the batch.

        Args:
            images: One or more uint8 RGB arrays [H, W, 3], of any sizes.

        Returns:
            The detections of each image, in order.
        """


class PhraseDetector(ObjectDetector, Protocol):
    """A detector that can also score its boxes for a phrase that is not among its classes."""

    def score_phrase(self, detections: Detections, phrase: str) -> np.ndarray:
        """Return [N] in [0, 1]: the score of each of its own `detections` for `phrase`."""


class CocoDetector(ObjectDetector):
    """DETR. Its class names are COCO's, indexed by COCO id."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    @property
    @override
    def class_names(self) -> Sequence[str]:
        return load_coco_class_names()

    @override
    def prepare(self) -> None:
        _ = self._network

    @override
    def detect(self, images: Sequence[np.ndarray]) -> list[Detections]:
        indices_by_size = defaultdict[tuple[int, int], list[int]](list)
        for index, image in enumerate(images):
            indices_by_size[_get_detr_input_size(image)].append(index)
        detections = {}
        for (width, height), indices in indices_by_size.items():
            boxes, scores = self._network(np.stack([resize_image(images[index], width, height) for index in indices]))
            for index, image_boxes, image_scores in zip(indices, boxes, scores):
                detections[index] = Detections(_convert_to_corners(image_boxes), image_scores)
        return [detections[index] for index in range(len(images))]

    @cached_property
    def _network(self) -> Network:
        spec = ModelSpec(
            module=DETR.module,
            arguments={},
            weights_id=compute_digest(DETR.revision, [compute_file_digest(path) for path in CALIBRATION_PHOTO_PATHS]),
            version=DETR.version,
            input_shape=(DETR_IMAGE_SIZE * 3 // 4, DETR_IMAGE_SIZE, 3),
            dynamic_axes=(0, 1),
            calibrated_module="detr.model.backbone",
            cuda_batch_size=_CUDA_BATCH_SIZE,
        )
        return self._backend.load_network(spec, fetch_weights=DETR.download)


class OpenVocabularyDetector(PhraseDetector):
    """OWL-ViT, with a score column for each phrase.

    The categories' phrases compete with distractors: every other built-in phrase. A distractor's class name is empty.

    Args:
        backend: The device and precision to run at.
        phrases_by_category: The categories to detect, each with the phrases that describe it.
    """

    def __init__(self, backend: Backend, phrases_by_category: Mapping[str, Sequence[str]]) -> None:
        self._backend = backend
        prompts = add_distractor_prompts(phrases_by_category)
        self._phrases = [phrase for _, phrase in prompts]
        self._class_names = [category if category in phrases_by_category else "" for category, _ in prompts]

    @property
    @override
    def class_names(self) -> Sequence[str]:
        return self._class_names

    @override
    def prepare(self) -> None:
        _ = self._network

    @override
    def detect(self, images: Sequence[np.ndarray]) -> list[Detections]:
        batch = np.stack([resize_image(image, OWL_IMAGE_SIZE, OWL_IMAGE_SIZE) for image in images])
        return [
            Detections(_convert_to_corners(boxes), _score_patches(embeddings, self._phrase_matrix), embeddings)
            for boxes, embeddings in zip(*self._network(batch))
        ]

    @override
    def score_phrase(self, detections: Detections, phrase: str) -> np.ndarray:
        assert detections.embeddings is not None
        return _score_patches(detections.embeddings, _create_phrase_matrix([phrase]))[:, 0]

    @cached_property
    def _phrase_matrix(self) -> np.ndarray:
        return _create_phrase_matrix(self._phrases)

    @cached_property
    def _network(self) -> Network:
        spec = ModelSpec(
            module=OWL.module,
            arguments={},
            weights_id=OWL.revision,
            version=OWL.version,
            input_shape=(OWL_IMAGE_SIZE, OWL_IMAGE_SIZE, 3),
            int8=True,
            cuda_batch_size=_CUDA_BATCH_SIZE,
        )
        return self._backend.load_network(spec, fetch_weights=OWL.download)


def _create_phrase_matrix(phrases: Sequence[str]) -> np.ndarray:
    """Return [513, phrases]: the negated phrase embeddings, each extended by the 1 that multiplies a patch's bias."""
    return -np.pad(OWL.embed_phrases(phrases), ((0, 0), (0, 1)), constant_values=1).T


def _score_patches(patch_embeddings: np.ndarray, phrase_matrix: np.ndarray) -> np.ndarray:
    """Return OWL-ViT's scores [patches, phrases]."""
    return 1 / (1 + np.exp(np.minimum(patch_embeddings @ phrase_matrix, _MAX_EXPONENT)))


def _get_detr_input_size(image: np.ndarray) -> tuple[int, int]:
    """Return the width and height among `_DETR_SIDE_LENGTHS` that best keep the image's aspect ratio."""
    exact_size = np.array(image.shape[1::-1]) * DETR_IMAGE_SIZE / max(image.shape[:2])
    log_errors = np.abs(np.log(exact_size[:, None] / _DETR_SIDE_LENGTHS))
    width, height = _DETR_SIDE_LENGTHS[log_errors.argmin(1)].tolist()
    return width, height


def _convert_to_corners(boxes: np.ndarray) -> np.ndarray:
    """Convert boxes [N, 4] from center x, center y, width, height to x0, y0, x1, y1, clipped to [0, 1]."""
    centers, half_sizes = boxes[:, :2], boxes[:, 2:] / 2
    return np.clip(np.hstack([centers - half_sizes, centers + half_sizes]), 0, 1)
