"""Locating an object in a photo, and extracting the features that an index stores of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from ..detection.factory import compute_detection_cache_key, create_locator
from ..detection.locators import AnnotationLocator, ModelLocator, create_annotated_object
from ..detection.objects import PhotoObject
from ..gallery.gallery import open_gallery
from ..images.decode import DECODE_VERSION, Photo
from ..images.region import REGION_VERSION
from ..io.storage import compute_digest, compute_file_digest
from ..models.descriptor_extraction import compute_descriptor_cache_key, extract_object_descriptor, render_object_views
from ..models.descriptors import GridDescriptor
from ..models.edges import EdgeDetector, load_edge_detector
from ..models.photo_model import SIGLIP_IMAGE_SIZE, PhotoModel
from ..runtime.backend import Backend
from ..sources.annotation import Annotation
from ..sources.source import SourcePhoto, decode_non_blank
from .items import IndexItem
from .scoring import LANDMARKS_PATH, compute_hubness

# Increment when a change to this package changes what is cached for a photo.
PHOTO_FEATURES_VERSION = 1


@dataclass(frozen=True, slots=True)
class ObjectFeatures:
    """What is cached for one item. The fields are the columns of the cache's files.

    Attributes:
        key: The item's key.
        category: The object's category, or None if it has none or that is unsure.
        box: x0, y0, x1, y1 in the photo's pixels.
        hubness: What a search subtracts from its score.
        coarse_vector: float16 [COARSE_DIM].
        quantized_grid: int8 [GRID_DIM].
    """

    key: str
    category: str | None
    box: Sequence[float]
    hubness: float
    coarse_vector: np.ndarray
    quantized_grid: np.ndarray

    @classmethod
    def from_descriptor(
        cls, key: str, category: str | None, box: Sequence[float], descriptor: GridDescriptor
    ) -> ObjectFeatures:
        """Return the features of `descriptor`, with its hubness among sketches in general."""
        coarse_vector = descriptor.coarse_vector.astype(np.float16)
        return cls(key, category, box, compute_hubness(coarse_vector), coarse_vector, descriptor.quantized_grid)


class FeatureExtractor(Protocol):
    """What fills a `PhotoFeatureStore`. After `prepare`, several threads may use it at once."""

    @property
    def cache_key(self) -> str:
        """A digest of everything, other than the item, that its features depend on."""

    def prepare(self, needs_locator: bool) -> None:
        """Download and convert the networks. `needs_locator` is whether any item has no annotation."""

    def extract_features(self, item: IndexItem) -> ObjectFeatures:
        """Return the features of `item`, or raise UnreadableImageError."""


class PhotoFeatureExtractor:
    """The default `FeatureExtractor`, which locates and describes an object with the models that `pair` uses.

    Args:
        backend: The device and precision of the networks.
        edges: The edge detector's name.
    """

    def __init__(self, backend: Backend, edges: str) -> None:
        self._backend, self._edge_detector_name = backend, edges

    @cached_property
    def cache_key(self) -> str:
        """A digest of everything, other than the photo, that its cached features depend on."""
        return compute_digest(
            [PHOTO_FEATURES_VERSION, DECODE_VERSION, REGION_VERSION],
            compute_descriptor_cache_key(self._get_model_name(), self._backend),
            compute_detection_cache_key(),
            compute_file_digest(LANDMARKS_PATH),
            self._edge_detector_name,
        )

    @property
    def model(self) -> PhotoModel:
        """The photo model. It is the locator's, so that the network is loaded once."""
        return self._locator.models.photo_model

    def prepare(self, needs_locator: bool) -> None:
        """Download and convert the networks. The detectors are needed only for photos with no annotation."""
        if needs_locator:
            self._locator.prepare()
        else:
            self.model.prepare()
        _ = self._edge_detector

    def extract_features(self, item: IndexItem) -> ObjectFeatures:
        """Return the features of `item`, or raise UnreadableImageError."""
        photo_object, descriptor = self.describe_photo(item.photo, item.annotation)
        category = photo_object.category if photo_object.is_confident else None
        return ObjectFeatures.from_descriptor(item.key, category, photo_object.box, descriptor)

    def describe_photo(self, photo: SourcePhoto, annotation: Annotation | None) -> tuple[PhotoObject, GridDescriptor]:
        """Return the object that `annotation` gives, or else the main object, with its descriptor.

        Raises:
            UnreadableImageError: The photo is unreadable or blank.
        """
        _, photo_object, views = self.render_views(photo, annotation)
        return photo_object, self._describe_views(views)

    def render_views(
        self, photo: SourcePhoto, annotation: Annotation | None
    ) -> tuple[Photo, PhotoObject, list[np.ndarray]]:
        """Return the decoded photo, the object that `describe_photo` would, and its `render_object_views`."""
        decoded_photo = decode_non_blank(photo, ModelLocator.decode_size)
        if annotation:
            photo_object = create_annotated_object(annotation, decoded_photo)
        else:
            photo_object = self._locate_main_object(decoded_photo)
        views = render_object_views(decoded_photo.pixels, photo_object.region, self._edge_detector)
        return decoded_photo, photo_object, views

    def _get_model_name(self) -> str:
        return self.model.name

    def _locate_main_object(self, photo: Photo) -> PhotoObject:
        (photo_objects,) = self._locator.locate([photo], [()])
        return photo_objects[0]

    def _describe_views(self, views: Sequence[np.ndarray]) -> GridDescriptor:
        return extract_object_descriptor(self.model, views)

    @cached_property
    def _locator(self) -> AnnotationLocator | ModelLocator:
        gallery = open_gallery()
        return create_locator(
            self._backend, gallery.object_categories, uses_quickdraw_semantics=gallery.uses_quickdraw_semantics
        )

    @cached_property
    def _edge_detector(self) -> EdgeDetector:
        return load_edge_detector(self._edge_detector_name, self._backend, SIGLIP_IMAGE_SIZE)
