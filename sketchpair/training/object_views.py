"""The cache of images on which a photo network trains."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from streamable import stream

from .. import progress
from ..images.pixels import resize_image
from ..io.cache import get_or_build_entry, map_array
from ..io.storage import compute_digest
from ..models.descriptors import GLOBAL_DIM, GRID_DIM, GridDescriptor
from ..models.photo_model import SIGLIP_IMAGE_SIZE
from ..retrieval.features import PhotoFeatureExtractor
from ..retrieval.items import IndexItem
from ..runtime.cpu import get_cpu_count, limit_blas_threads

# Increment when a change to this module changes a record.
OBJECT_VIEWS_VERSION = 1

MASK_SIZE = 56
_ROWS_PER_FILE = 64
_IMAGE_SHAPE = (SIGLIP_IMAGE_SIZE, SIGLIP_IMAGE_SIZE, 3)
_RECORD_DTYPE = np.dtype(
    [
        ("crop", np.uint8, _IMAGE_SHAPE),
        ("edges", np.uint8, _IMAGE_SHAPE[:2]),  # black on white
        ("photo", np.uint8, _IMAGE_SHAPE),  # the whole photo, stretched
        ("mask", np.uint8, (MASK_SIZE, MASK_SIZE)),  # 255 on the object, over the whole photo
        ("teacher", np.float16, GRID_DIM + GLOBAL_DIM),  # SigLIP's flat descriptor of the crop
    ]
)


class ObjectViewCache:
    """The views of some objects, memory-mapped at 380 kB each. The constructor renders those that the cache lacks.

    Args:
        items: The objects, whose photos must be readable.
        extractor: Renders their views.
    """

    def __init__(self, items: Sequence[IndexItem], extractor: PhotoFeatureExtractor) -> None:
        def render_record(item: IndexItem) -> np.ndarray:
            photo, photo_object, (crop, edges) = extractor.render_views(item.photo, item.annotation)
            encodings = extractor.model.encode_images([crop])
            assert encodings.tokens is not None
            teacher = GridDescriptor.from_tokens("photo", encodings.embeddings[0], encodings.tokens[0]).flat_vector
            mask = resize_image(255 * photo_object.region.mask.view(np.uint8), MASK_SIZE, MASK_SIZE)
            stretched = resize_image(photo.pixels, SIGLIP_IMAGE_SIZE, SIGLIP_IMAGE_SIZE)
            return np.array((crop, edges[..., 0], stretched, mask, teacher), _RECORD_DTYPE)

        def get_or_build_file(chunk: list[IndexItem]) -> Path:
            def write_records(path: Path) -> None:
                extractor.prepare(needs_locator=any(item.annotation is None for item in chunk))
                np.stack(list(stream(chunk).map(render_record, concurrency=get_cpu_count()))).tofile(path)

            key = compute_digest(OBJECT_VIEWS_VERSION, extractor.cache_key, [item.key for item in chunk])
            return get_or_build_entry(f"views/{key}.u8", write_records)

        self._records: list[np.void] = []
        with progress.track_progress("Rendering objects", len(items)) as advance, limit_blas_threads():
            for chunk in stream(items).group(_ROWS_PER_FILE):
                self._records.extend(map_array(get_or_build_file(chunk), _RECORD_DTYPE))
                advance(len(chunk))

    def get_field(self, name: str, rows: Sequence[int]) -> np.ndarray:
        """Return one field of _RECORD_DTYPE for each of `rows`, stacked."""
        return np.stack([self._records[row][name] for row in rows])
