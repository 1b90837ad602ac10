"""The networks and classifiers that one locator uses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..categories import PERSON, is_in_group
from ..errors import UnreadableImageError
from ..images.region import Region
from ..models.detectors import ObjectDetector, PhraseDetector
from ..models.photo_model import ImageFeatures, PhotoModel
from .classifiers import (
    BackgroundClassifier,
    HeadClassifier,
    SingleSubjectClassifier,
    ViewClassifier,
    ZeroShotClassifier,
)
from .config import DetectionConfig
from .naming import Namer


@dataclass(frozen=True)
class Detectors:
    """Both object detectors.

    Attributes:
        coco: The detector of COCO's classes.
        coco_categories: For each of `coco.class_names`, the categories that it maps to: none, one or several.
        open_vocabulary: The detector of any phrase. Its class names are categories.
    """

    coco: ObjectDetector
    coco_categories: Sequence[tuple[str, ...]]
    open_vocabulary: PhraseDetector

    def is_coco_category(self, category: str) -> bool:
        """Return whether the COCO detector has a class for `category`."""
        return any(category in categories for categories in self.coco_categories)


@dataclass(frozen=True)
class VisionModels:
    """A photo model, the classifiers on its embeddings, and optionally the detectors.

    The classifiers are built on first use, because embedding a user's own words runs the text encoder.

    Attributes:
        photo_model: Encodes photos, crops and phrases.
        phrases_by_category: The categories to choose from, each with its phrases. If empty, objects get no category.
        detectors: None if only the photo model runs.
        mapped_words_by_phrase: For each phrase that a key of the label map contributed, that key.
        config: The thresholds and weights.
        is_builtin: Whether `photo_model` is SigLIP.
        uses_open_vocabulary: Whether an object may have a name that is none of the categories.
    """

    photo_model: PhotoModel
    phrases_by_category: Mapping[str, Sequence[str]]
    detectors: Detectors | None = None
    mapped_words_by_phrase: Mapping[str, str] = field(default_factory=dict)
    config: DetectionConfig = field(default_factory=DetectionConfig)
    is_builtin: bool = False
    uses_open_vocabulary: bool = False

    @cached_property
    def namer(self) -> Namer | None:
        """The classifier of the open vocabulary, or None if every object must have one of the categories."""
        return Namer(self.photo_model, self.phrases_by_category, self.config) if self.uses_open_vocabulary else None

    @cached_property
    def view_classifier(self) -> ViewClassifier | None:
        """The classifier of views, or None for a custom photo model, whose similarities have another scale."""
        return ViewClassifier(self.photo_model) if self.is_builtin else None

    @cached_property
    def category_classifier(self) -> ZeroShotClassifier:
        """The classifier of categories. It leaves people to the detectors: any photo with one would be `person`."""
        phrases_by_category = dict(self.phrases_by_category)
        if self.detectors and len(phrases_by_category) > 1:
            phrases_by_category.pop(PERSON, None)
        return ZeroShotClassifier(self.photo_model, phrases_by_category, self.config)

    @cached_property
    def background_classifier(self) -> BackgroundClassifier:
        """The classifier of images with no object."""
        return BackgroundClassifier(self.photo_model, self.config)

    @cached_property
    def single_subject_classifier(self) -> SingleSubjectClassifier:
        """The classifier of photos with one clear subject."""
        return SingleSubjectClassifier(self.photo_model, self.config)

    @cached_property
    def head_classifier(self) -> HeadClassifier:
        """The classifier of close-ups of heads."""
        return HeadClassifier(self.photo_model, self.config)

    def encode_photos(self, images: Sequence[np.ndarray]) -> list[ImageFeatures]:
        """Encode whole photos in one batch.

        Args:
            images: Decoded photos, uint8 RGB [H, W, 3]. There may be none.

        Returns:
            Each photo's features, whose soft mask is of its subject.

        Raises:
            UnreadableImageError: The photo model returned a non-finite value for one of them.
        """
        return self._encode(images, [(0, 0)] * len(images), are_crops=False)

    def encode_crops(self, crops: Sequence[tuple[np.ndarray, Region]]) -> list[ImageFeatures]:
        """Encode the context windows of regions in one batch.

        Args:
            crops: Pairs of a decoded photo, uint8 RGB [H, W, 3], and a region in it. There may be none.

        Returns:
            Each crop's features, whose soft mask is of the object that fills the region's box.

        Raises:
            UnreadableImageError: The photo model returned a non-finite value for one of them.
        """
        images, origins = [], []
        for pixels, region in crops:
            rows, columns = region.context_window
            images.append(pixels[rows, columns])
            origins.append((columns.start, rows.start))
        return self._encode(images, origins, are_crops=True)

    def classify_framing(self, embedding: np.ndarray, category: str | None, region: Region) -> bool | None:
        """Return `PhotoObject.is_head_only`: whether an animal shows only its head, and None for other categories."""
        if not is_in_group(category, "with_heads"):
            return None
        return self.head_classifier.is_head_only(embedding, region)

    def find_mapped_word(self, embedding: np.ndarray, category: str) -> str | None:
        """Return the label map's word for an object of `category`, if that describes it better than the category."""
        if self.mapped_words_by_phrase.keys().isdisjoint(self.phrases_by_category.get(category, ())):
            return None
        classification = self.category_classifier.classify(embedding, [category])
        return self.mapped_words_by_phrase.get(classification.phrase) if classification.category == category else None

    def _encode(
        self, images: Sequence[np.ndarray], origins: Sequence[tuple[int, int]], are_crops: bool
    ) -> list[ImageFeatures]:
        """`origins` has the x and y of each image's top left corner in its photo."""
        if not images:
            return []
        encodings = self.photo_model.encode_images(images)
        soft_masks = encodings.subject_masks
        if are_crops and encodings.object_masks is not None:
            soft_masks = encodings.object_masks
        if not (np.isfinite(encodings.embeddings).all() and np.isfinite(soft_masks).all()):
            raise UnreadableImageError("the photo model returned non-finite values for it")
        features = []
        for index, (image, (x, y)) in enumerate(zip(images, origins)):
            window = (x, y, x + image.shape[1], y + image.shape[0])
            tokens = None if encodings.tokens is None else encodings.tokens[index]
            features.append(ImageFeatures(window, encodings.embeddings[index], soft_masks[index], tokens))
        return features
