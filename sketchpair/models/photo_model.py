"""The photo model: an image and text encoder that also segments the subject of an image."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, override

import numpy as np

from ..images.pixels import resize_image
from ..io.storage import PACKAGE_DATA_DIRECTORY, compute_digest, compute_file_digest
from ..runtime.backend import Backend
from ..runtime.model_spec import ModelSpec, Network
from .pretrained import SIGLIP

SUBJECT_PROBE_PATH = PACKAGE_DATA_DIRECTORY / "recognition" / "subject.safetensors"
SEGMENTATION_HEAD_PATH = PACKAGE_DATA_DIRECTORY / "recognition" / "outliner.safetensors"
SIGLIP_IMAGE_SIZE = 224


@dataclass(frozen=True, eq=False)
class ImageEncodings:
    """A photo model's outputs for a batch of B images.

    Each mask spans its whole image, whatever the aspect ratio, and is near 1 on the object and near 0 elsewhere.

    Attributes:
        embeddings: float32 [B, D], L2-normalized.
        subject_masks: float32 [B, h, w], the soft mask of each image's subject.
        object_masks: float32 [B, h, w], the soft mask of the one object that fills the image, for images that are
            crops around a box. If None, crops use `subject_masks`.
        tokens: float32 [B, 14, 14, 1536], SigLIP's middle-layer tokens, from which objects are matched part by part.
            Any other model leaves it None.
    """

    embeddings: np.ndarray
    subject_masks: np.ndarray
    object_masks: np.ndarray | None = None
    tokens: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class ImageFeatures:
    """A photo model's outputs for one photo, or for one crop of it.

    Attributes:
        window: The encoded area, as x0, y0, x1, y1 in pixels of the decoded photo.
        embedding: float32 [D], L2-normalized.
        soft_mask: float32 [h, w] over `window`: the subject of a whole photo, or the object that fills a crop.
        tokens: float32 [14, 14, 1536] over `window`, or None if the model returns no tokens.
    """

    window: tuple[int, int, int, int]
    embedding: np.ndarray
    soft_mask: np.ndarray
    tokens: np.ndarray | None = None


class PhotoModel(Protocol):
    """What `pair(photo_model=...)` accepts. Several threads may call it at once."""

    @property
    def name(self) -> str:
        """An identifier that changes whenever the outputs do. A run records it, and resumes only with the same one."""

    def prepare(self) -> None:
        """Download and load the weights."""

    def encode_images(self, images: Sequence[np.ndarray]) -> ImageEncodings:
        """Embed and segment a batch of images. An image's outputs must not depend on the rest of the batch.

        Args:
            images: One or more uint8 RGB arrays [H, W, 3], of any sizes.

        Returns:
            The outputs, in the order of `images`.
        """

    def embed_phrases(self, phrases: Sequence[str]) -> np.ndarray:
        """Embed phrases in the same space as images.

        Args:
            phrases: N noun phrases, such as "a cat".

        Returns:
            float32 [N, D], L2-normalized.
        """


class SiglipPhotoModel(PhotoModel):
    """SigLIP, with a subject probe and a segmentation head on its tokens.

    Args:
        backend: The device and precision to run at.
        thread_count: The number of CPU threads that one call uses.
    """

    def __init__(self, backend: Backend, thread_count: int = 1) -> None:
        self._backend = backend
        self._thread_count = thread_count
        self._name = f"{SIGLIP.repository}@{compute_digest(SIGLIP.revision, compute_file_digest(SUBJECT_PROBE_PATH))}"

    @property
    @override
    def name(self) -> str:
        return self._name

    @override
    def prepare(self) -> None:
        _ = self._network

    @override
    def encode_images(self, images: Sequence[np.ndarray]) -> ImageEncodings:
        batch = np.stack([resize_image(image, SIGLIP_IMAGE_SIZE, SIGLIP_IMAGE_SIZE) for image in images])
        embeddings, subject_masks, object_masks, tokens = self._network(batch)
        return ImageEncodings(embeddings, subject_masks, object_masks, tokens)

    @override
    def embed_phrases(self, phrases: Sequence[str]) -> np.ndarray:
        return SIGLIP.embed_phrases(phrases)

    @cached_property
    def _network(self) -> Network:
        spec = ModelSpec(
            module=SIGLIP.module,
            arguments={"probe_path": str(SUBJECT_PROBE_PATH), "segmentation_head_path": str(SEGMENTATION_HEAD_PATH)},
            weights_id=compute_digest(self.name, compute_file_digest(SEGMENTATION_HEAD_PATH)),
            version=SIGLIP.version,
            input_shape=(SIGLIP_IMAGE_SIZE, SIGLIP_IMAGE_SIZE, 3),
            int8=True,
            fp32_modules=("pool", "probe"),
        )
        return self._backend.load_network(spec, self._thread_count, fetch_weights=SIGLIP.download)
