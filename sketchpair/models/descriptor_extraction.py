"""Extract grid descriptors of sketches and objects with SigLIP.

A sketch and an object are each rendered as a view: a centered square with the same margin, so that their tokens align.
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d
from streamable import stream

from .. import progress
from ..images.pixels import resize_image
from ..images.region import Region
from ..io.cache import get_or_build_entry, map_array
from ..io.storage import compute_digest, compute_file_digest, hash_to_fraction
from ..runtime.backend import Backend
from ..runtime.cpu import get_cpu_count, limit_blas_threads
from ..runtime.model_spec import EXPORTER_VERSION
from ..sketches.raster import RASTER_VERSION, rasterize_sketch
from ..sketches.sketch import MARGIN_FRACTION, Sketch
from .descriptors import DESCRIPTOR_VERSION, PROJECTION_PATH, GridDescriptor
from .edges import EDGE_VERSION, EdgeDetector
from .factory import create_photo_model
from .photo_model import SIGLIP_IMAGE_SIZE, ImageEncodings
from .pretrained import SIGLIP

# Increment when a change to this module changes a view, or how views become a descriptor.
VIEW_VERSION = 1

_SMOOTHING_SKETCH_SIZE = 255
_SMOOTHING_SIGMA = 3  # along the strokes, in pixels of a sketch of that size
_SUPERSAMPLING = 3
_LINE_WIDTH = 2.5  # in pixels of the view
_ANTIALIASING_SIGMA = 0.45  # in pixels of the view

# An object's edges fade out around its mask, which is blurred and amplified so that edges on its border stay.
_MASK_BLUR_SIZE = 21
_MASK_GAIN = 3
# Edges are scaled so that this percentile is full ink, unless it is below the minimum.
_FULL_INK_PERCENTILE = 99.5
_MIN_FULL_INK_LEVEL = 32

_ROWS_PER_FILE = 256
_CUDA_BATCH_SIZE = 64


class ViewModel(Protocol):
    """The part of a `PhotoModel` that describes views: SigLIP, as published or fine-tuned."""

    @property
    def name(self) -> str:
        """An identifier that changes whenever the outputs do."""

    def encode_images(self, images: Sequence[np.ndarray]) -> ImageEncodings:
        """Return the embeddings and the tokens of uint8 RGB images."""


def render_sketch_view(sketch: Sketch) -> np.ndarray:
    """Return a sketch as uint8 RGB [224, 224, 3], black on white.

    The strokes are smoothed, because SigLIP treats the stair steps of a traced line as part of the sketch.
    """
    dense_sketch = sketch.centred(_SMOOTHING_SKETCH_SIZE).subdivide_segments(1)
    smooth_sketch = dense_sketch.with_strokes(
        gaussian_filter1d(stroke, _SMOOTHING_SIGMA, axis=0, mode="nearest") for stroke in dense_sketch.strokes
    )
    size = _SUPERSAMPLING * SIGLIP_IMAGE_SIZE
    ink = rasterize_sketch(smooth_sketch.centred(size, MARGIN_FRACTION), size, size, _LINE_WIDTH * _SUPERSAMPLING)
    return _convert_to_black_on_white(resize_image(ink, SIGLIP_IMAGE_SIZE, SIGLIP_IMAGE_SIZE))


def render_object_views(pixels: np.ndarray, region: Region, edge_detector: EdgeDetector) -> list[np.ndarray]:
    """Render the two views of an object.

    Args:
        pixels: The decoded photo, uint8 RGB [H, W, 3].
        region: The object's mask and box in `pixels`.
        edge_detector: A detector that accepts squares of SIGLIP_IMAGE_SIZE.

    Returns:
        The square crop around the object, and the object's edges in black on white. Each is uint8 RGB [224, 224, 3].
    """
    crop = _crop_square(pixels, region.box)
    blurred_mask = cv2.blur(region.mask.astype(np.float32), (_MASK_BLUR_SIZE, _MASK_BLUR_SIZE))
    edge_weights = np.minimum(_MASK_GAIN * _crop_square(blurred_mask, region.box), 1)
    edge_map = edge_detector(crop[None])[0] * edge_weights
    full_ink_level = max(float(np.percentile(edge_map, _FULL_INK_PERCENTILE)), _MIN_FULL_INK_LEVEL)
    return [crop, _convert_to_black_on_white(cv2.convertScaleAbs(edge_map, alpha=255 / full_ink_level))]


def extract_sketch_descriptors(photo_model: ViewModel, sketches: Sequence[Sketch]) -> GridDescriptor:
    """Return a batch with the descriptor of each sketch. `photo_model` must return tokens."""
    embeddings, tokens = _encode_views(photo_model, [render_sketch_view(sketch) for sketch in sketches])
    return GridDescriptor.from_tokens("sketch", embeddings, tokens)


def extract_object_descriptor(photo_model: ViewModel, views: Sequence[np.ndarray]) -> GridDescriptor:
    """Return the descriptor of an object's crop fused with that of its edges, from `render_object_views`."""
    embeddings, tokens = _encode_views(photo_model, views)
    crop_descriptor = GridDescriptor.from_tokens("photo", embeddings[0], tokens[0])
    return crop_descriptor.fuse_edges(GridDescriptor.from_tokens("edges", embeddings[1], tokens[1]))


def compute_descriptor_cache_key(model_name: str, backend: Backend) -> str:
    """Return a digest of the code, the weights and the backend that this module's descriptors depend on."""
    versions = [VIEW_VERSION, DESCRIPTOR_VERSION, RASTER_VERSION, EDGE_VERSION, EXPORTER_VERSION, SIGLIP.version]
    projection_digest = compute_file_digest(PROJECTION_PATH)
    return compute_digest(model_name, backend.precision, backend.uses_cuda, versions, projection_digest)


def compute_strokes_digest(sketches: Sequence[Sketch]) -> str:
    """Return a digest of the sketches' geometry and order. Their ids and categories do not affect it."""
    return compute_digest(
        [hash_to_fraction(sketch.points.tobytes() + sketch.stroke_ends.tobytes()) for sketch in sketches]
    )


class DescriptorCache:
    """The descriptors of many sketches, memory-mapped at 25 kB each. The constructor computes those not yet cached.

    Indexing with a sequence of row indices returns a batch of descriptors.

    Args:
        sketches: The sketches, one per row.
        cache_key: A digest of what `describe` depends on.
        describe: Returns the descriptors of a batch. Several threads call it at once.
        batch_size: The most sketches to pass to it.
    """

    def __init__(
        self,
        sketches: Sequence[Sketch],
        cache_key: str,
        describe: Callable[[Sequence[Sketch]], GridDescriptor],
        batch_size: int,
    ) -> None:
        def get_or_build_file(chunk: list[Sketch]) -> Path:
            def write_descriptors(path: Path) -> None:
                batches = stream(chunk).group(batch_size)
                vectors = [describe(batch).flat_vector for batch in batches]
                path.write_bytes(np.concatenate(vectors).astype(np.float16).tobytes())

            return get_or_build_entry(f"taught/{cache_key}/{compute_strokes_digest(chunk)}.f16", write_descriptors)

        chunks = list(stream(sketches).group(_ROWS_PER_FILE))
        self._arrays: list[np.ndarray] = []
        with progress.track_progress("Describing sketches", len(sketches)) as advance, limit_blas_threads():
            for chunk, path in zip(chunks, stream(chunks).map(get_or_build_file, concurrency=get_cpu_count())):
                self._arrays.append(map_array(path, np.float16).reshape(len(chunk), -1))
                advance(len(chunk))

    def __getitem__(self, rows: Sequence[int]) -> GridDescriptor:
        vectors = [self._arrays[row // _ROWS_PER_FILE][row % _ROWS_PER_FILE] for row in rows]
        return GridDescriptor.from_flat(np.stack(vectors))


class TeacherFeatureCache(DescriptorCache):
    """SigLIP's descriptors of many sketches: the targets of distillation, and the queries of an evaluation.

    Args:
        sketches: The sketches, one per row.
        backend: The device and precision to run SigLIP at.
        view_model: A fine-tuned SigLIP on that backend. The default is the published one.
    """

    def __init__(self, sketches: Sequence[Sketch], backend: Backend, view_model: ViewModel | None = None) -> None:
        model = view_model or create_photo_model(backend)
        batch_size = _CUDA_BATCH_SIZE if backend.uses_cuda else 1
        cache_key = compute_descriptor_cache_key(model.name, backend)
        super().__init__(sketches, cache_key, partial(extract_sketch_descriptors, model), batch_size)


def _encode_views(photo_model: ViewModel, views: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the embeddings and the tokens of `views`."""
    encodings = photo_model.encode_images(views)
    assert encodings.tokens is not None, f"descriptors need tokens, and {photo_model.name} returned none"
    return encodings.embeddings, encodings.tokens


def _crop_square(image: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Resample the square around `box` to the size of a view, repeating the image's border where it overhangs."""
    scale = SIGLIP_IMAGE_SIZE * (1 - 2 * MARGIN_FRACTION) / (box[2:] - box[:2]).max()
    translation = SIGLIP_IMAGE_SIZE / 2 - scale * (box[:2] + box[2:]) / 2
    if scale < 1:
        image = cv2.GaussianBlur(image, (0, 0), _ANTIALIASING_SIGMA / scale)
    matrix = np.column_stack([scale * np.eye(2), translation])
    return cv2.warpAffine(image, matrix, (SIGLIP_IMAGE_SIZE, SIGLIP_IMAGE_SIZE), borderMode=cv2.BORDER_REPLICATE)


def _convert_to_black_on_white(ink: np.ndarray) -> np.ndarray:
    """Convert uint8 [H, W] with ink 255 to RGB with ink 0."""
    return cv2.cvtColor(~ink, cv2.COLOR_GRAY2RGB)
