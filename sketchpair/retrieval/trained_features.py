"""The photo side of the encoders from `train sbir`, and the choice of features for any encoder."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import override

import numpy as np

from ..detection.config import DetectionConfig
from ..detection.masks import extract_region
from ..detection.objects import PhotoObject
from ..images.decode import Photo
from ..images.pixels import resize_image
from ..io.storage import compute_digest
from ..models.descriptor_extraction import extract_object_descriptor
from ..models.descriptors import GridDescriptor
from ..models.encoders.architecture import COMPACT_BACKBONE, TUNED_BACKBONE
from ..models.encoders.encoder import Encoder
from ..models.photo_model import SIGLIP_IMAGE_SIZE, ImageEncodings
from ..runtime.backend import Backend
from ..runtime.model_spec import Network
from .features import ObjectFeatures, PhotoFeatureExtractor
from .items import IndexItem
from .photo_index import PhotoFeatureStore
from .scoring import compute_bank_hubness, whiten_query

# Increment when a change to this package changes what `_AdapterExtractor` returns.
ADAPTED_FEATURES_VERSION = 1


def load_features(
    items: Sequence[IndexItem], location: Path, backend: Backend, edges: str, encoder: Encoder | None
) -> PhotoFeatureStore:
    """Return the features with which `encoder` searches `items`, and extract those that are not cached.

    Args:
        items: The items to load.
        location: The directory or the run that they belong to.
        backend: The device and precision of the networks.
        edges: The edge detector's name.
        encoder: The encoder of the queries, or None for SigLIP.

    Raises:
        InvalidInputError: No item can be read.
    """
    extractor = PhotoFeatureExtractor(backend, edges)
    if not (encoder and encoder.architecture.photo_backbone):
        return PhotoFeatureStore(items, location, extractor)
    if extractor_class := _EXTRACTOR_CLASSES.get(encoder.architecture.photo_backbone):
        extractor = extractor_class(backend, edges, encoder)
    features = PhotoFeatureStore(items, location, extractor)
    return PhotoFeatureStore(features.items, location, _AdapterExtractor(features, extractor.cache_key, encoder))


def render_student_input(edge_view: np.ndarray, size: int) -> np.ndarray:
    """Convert an edge view, gray [H, W] in black on white, to a student's input: uint8 [size, size] with ink 255."""
    return resize_image(~edge_view, size, size)


class TunedViewModel:
    """The fine-tuned SigLIP of `encoder`, as a `ViewModel` that uses `thread_count` CPU threads per call."""

    def __init__(self, encoder: Encoder, thread_count: int = 1) -> None:
        self._encoder, self._thread_count = encoder, thread_count

    @property
    def name(self) -> str:
        """A digest of the weights and the backend."""
        return self._encoder.cache_key

    @cached_property
    def network(self) -> Network:
        """The network, which is loaded on first use."""
        return self._encoder.load_photo_network(self._thread_count)

    def encode_images(self, images: Sequence[np.ndarray]) -> ImageEncodings:
        """Return the embeddings and the tokens of views. It has no mask heads, so the masks are empty."""
        embeddings, tokens = self.network(np.stack(images))
        return ImageEncodings(embeddings, np.empty((len(images), 0, 0)), tokens=tokens)


class _TrainedExtractor(PhotoFeatureExtractor):
    """The base of the extractors for an `encoder` that has its own photo network."""

    def __init__(self, backend: Backend, edges: str, encoder: Encoder) -> None:
        super().__init__(backend, edges)
        self._encoder = encoder

    @override
    def _get_model_name(self) -> str:
        return self._encoder.cache_key


class _TunedExtractor(_TrainedExtractor):
    """Locates objects as `pair` does, and describes them with the fine-tuned SigLIP."""

    @override
    def prepare(self, needs_locator: bool) -> None:
        if needs_locator:
            super().prepare(needs_locator)
        _ = self._view_model.network, self._edge_detector

    @override
    def _describe_views(self, views: Sequence[np.ndarray]) -> GridDescriptor:
        return extract_object_descriptor(self._view_model, views)

    @cached_property
    def _view_model(self) -> TunedViewModel:
        return TunedViewModel(self._encoder)


class _CompactExtractor(_TrainedExtractor):
    """Locates and describes objects with the compact network, and their edges with the student. It loads no SigLIP."""

    @override
    def prepare(self, needs_locator: bool) -> None:
        self._encoder.prepare()
        _ = self._network, self._edge_detector

    @override
    def _locate_main_object(self, photo: Photo) -> PhotoObject:
        (soft_mask,), _ = self._network(resize_image(photo.pixels, SIGLIP_IMAGE_SIZE, SIGLIP_IMAGE_SIZE)[None])
        height, width = photo.pixels.shape[:2]
        region = extract_region(soft_mask, width, height, DetectionConfig())
        box = np.minimum(region.box.reshape(2, 2) * photo.scale, (photo.width, photo.height))
        return PhotoObject(tuple(box.ravel().tolist()), region, "model")

    @override
    def _describe_views(self, views: Sequence[np.ndarray]) -> GridDescriptor:
        crop_view, edge_view = views
        _, (flat_vector,) = self._network(crop_view[None])
        edge_map = render_student_input(edge_view[..., 0], self._encoder.architecture.size)
        return GridDescriptor.from_flat(flat_vector).fuse_edges(self._encoder.describe_images(edge_map[None])[0])

    @cached_property
    def _network(self) -> Network:
        return self._encoder.load_photo_network()


class _AdapterExtractor:
    """Applies the photo adapter of `encoder` to stored `features`, whose extractor has `source_key`."""

    def __init__(self, features: PhotoFeatureStore, source_key: str, encoder: Encoder) -> None:
        assert encoder.head and encoder.head.query_bank
        self._features, self._encoder, self._head = features, encoder, encoder.head
        self._queries = whiten_query(encoder.head.query_bank)
        self._rows = {item.key: row for row, item in enumerate(features.items)}
        self.cache_key = compute_digest("adapted", ADAPTED_FEATURES_VERSION, source_key, encoder.cache_key)

    def prepare(self, needs_locator: bool) -> None:
        pass

    def extract_features(self, item: IndexItem) -> ObjectFeatures:
        head, row = self._head, self._rows[item.key]
        descriptor = self._encoder.adapt_photo(self._features.get_descriptors(np.array([row]))[0])
        descriptor = replace(descriptor, global_embedding=head.global_scale * descriptor.global_embedding)
        hubness = head.bank_strength and head.bank_strength * compute_bank_hubness(descriptor, self._queries)
        match, coarse_vector = self._features.create_match(row, 0), descriptor.coarse_vector.astype(np.float16)
        return ObjectFeatures(item.key, match.category, match.box, hubness, coarse_vector, descriptor.quantized_grid)


_EXTRACTOR_CLASSES = {TUNED_BACKBONE: _TunedExtractor, COMPACT_BACKBONE: _CompactExtractor}
