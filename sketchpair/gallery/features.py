"""Cached features that ranking compares with an object: each sketch's silhouette, and its grid descriptor."""

from functools import partial
from pathlib import Path

import cv2
import numpy as np

from .. import progress
from ..io.cache import get_or_build_entry, map_array
from ..io.storage import compute_digest
from ..models.descriptors import COARSE_DIM, DESCRIPTOR_VERSION, GLOBAL_DIM, GRID_DIM
from ..models.encoders.encoder import Encoder
from ..sketches.raster import RASTER_VERSION, compute_silhouette, rasterize_sketch
from ..sketches.sketch import Sketch
from .index import compute_array_digest
from .sketch_set import SketchSet

# Increment when `load_silhouettes` returns other values for the same rasterizer.
SILHOUETTE_VERSION = 1
# Increment when `SketchFeatureStore` stores the same descriptors differently, or `compute_gram_matrix` changes.
FEATURE_STORE_VERSION = 1

SILHOUETTE_GRID_SIZE = 12
MAX_GRAM_MATRIX_ROWS = 1500  # a larger store caches no Gram matrix, whose size is quadratic

# How a sketch is rasterized for its silhouette, in pixels.
_SILHOUETTE_BOX_SIZE = 192
_SILHOUETTE_PADDING = 16
_SILHOUETTE_LINE_WIDTH = 5
_SILHOUETTE_MAX_GAP = 17

_COARSE_VECTORS_FILENAME = "coarse_vectors.f32"
_GRIDS_FILENAME = "grids.i8"


def load_silhouettes(sketches: SketchSet) -> np.ndarray:
    """Load the silhouette of each sketch, stretched to a square. They are computed on first use.

    Args:
        sketches: N sketches.

    Returns:
        Memory-mapped uint8 [N, SILHOUETTE_GRID_SIZE ** 2], in the format of `downsample_silhouette`.
    """

    def write_silhouettes(output_path: Path) -> None:
        with output_path.open("wb") as file:
            file.writelines(compute_sketch_silhouette(sketch).tobytes() for sketch in sketches)

    cache_key = compute_digest(SILHOUETTE_VERSION, RASTER_VERSION, sketches.cache_key)
    path = get_or_build_entry(f"shapes/{cache_key}.u8", write_silhouettes)
    return map_array(path, np.uint8).reshape(len(sketches), -1)


def compute_sketch_silhouette(sketch: Sketch) -> np.ndarray:
    """Return what `sketch` encloses once it is stretched to a square, in the format of `downsample_silhouette`."""
    start, end = _SILHOUETTE_PADDING, _SILHOUETTE_PADDING + _SILHOUETTE_BOX_SIZE
    canvas_size = end + _SILHOUETTE_PADDING
    stretched = sketch.stretch_to_box([start, start, end, end])
    image = rasterize_sketch(stretched, canvas_size, canvas_size, _SILHOUETTE_LINE_WIDTH)
    return downsample_silhouette(compute_silhouette(image, _SILHOUETTE_MAX_GAP)[start:end, start:end])


def downsample_silhouette(silhouette: np.ndarray) -> np.ndarray:
    """Reduce a silhouette to a coarse grid.

    Args:
        silhouette: uint8 [H, W], 255 inside and 0 outside, cropped to its bounding box.

    Returns:
        uint8 [SILHOUETTE_GRID_SIZE ** 2]: the coverage of each cell from 0 to 255, in row-major order.
    """
    grid_shape = (SILHOUETTE_GRID_SIZE, SILHOUETTE_GRID_SIZE)
    return cv2.resize(silhouette, grid_shape, interpolation=cv2.INTER_AREA).ravel()


class SketchFeatureStore:
    """The grid descriptors of some sketches of a set, computed on first use and cached at 15 to 21 kB each.

    Args:
        sketches: The set.
        rows: The sorted rows of the M sketches to describe.
        encoder: An encoder that produces grid descriptors.

    Attributes:
        rows: As above. `get_indices` converts them to indices into the following arrays.
        cache_key: Identifies the content.
        coarse_vectors: Memory-mapped float32 [M, COARSE_DIM], each `GridDescriptor.coarse_vector`.
        quantized_grids: Memory-mapped int8 [M, GRID_DIM], each `GridDescriptor.quantized_grid`.
    """

    def __init__(self, sketches: SketchSet, rows: np.ndarray, encoder: Encoder) -> None:
        self.rows = rows
        self.cache_key = compute_digest(
            FEATURE_STORE_VERSION, DESCRIPTOR_VERSION, sketches.cache_key, encoder.cache_key, compute_array_digest(rows)
        )
        entry_name = f"described/{self.cache_key}"
        directory = get_or_build_entry(entry_name, partial(self._write_descriptors, sketches, encoder))
        self.coarse_vectors = map_array(directory / _COARSE_VECTORS_FILENAME, np.float32).reshape(-1, COARSE_DIM)
        self.quantized_grids = map_array(directory / _GRIDS_FILENAME, np.int8).reshape(-1, GRID_DIM)
        self._gram_matrix = None
        if len(rows) <= MAX_GRAM_MATRIX_ROWS:
            path = get_or_build_entry(f"{entry_name}.f32", self._write_gram_matrix)
            self._gram_matrix = map_array(path, np.float32).reshape(len(rows), -1)

    def get_indices(self, rows: np.ndarray) -> np.ndarray:
        """Return the index in this store of each of `rows`, all of which it must contain."""
        return np.searchsorted(self.rows, rows)

    def get_global_embeddings(self, rows: np.ndarray) -> np.ndarray:
        """Return float32 [N, GLOBAL_DIM]: the `GridDescriptor.global_embedding` of each of `rows`."""
        return self.coarse_vectors[self.get_indices(rows), -GLOBAL_DIM:]

    def get_gram_matrix(self, indices: np.ndarray) -> np.ndarray:
        """Return `compute_gram_matrix(quantized_grids[indices])`, from the cache if the store is small enough."""
        if self._gram_matrix is None:
            return compute_gram_matrix(self.quantized_grids[indices])
        return self._gram_matrix[indices][:, indices]

    def _write_descriptors(self, sketches: SketchSet, encoder: Encoder, output_directory: Path) -> None:
        output_directory.mkdir()
        row_set = set(self.rows.tolist())
        selected_sketches = (sketch for row, sketch in enumerate(sketches) if row in row_set)
        with (
            (output_directory / _COARSE_VECTORS_FILENAME).open("wb") as coarse_vectors_file,
            (output_directory / _GRIDS_FILENAME).open("wb") as grids_file,
            progress.track_progress(f"Describing {sketches.name}", len(self.rows)) as advance,
        ):
            for descriptors in encoder.iter_descriptors(selected_sketches):
                coarse_vectors_file.write(descriptors.coarse_vector.astype(np.float32).tobytes())
                grids_file.write(descriptors.quantized_grid.tobytes())
                advance(len(descriptors.grid))

    def _write_gram_matrix(self, output_path: Path) -> None:
        output_path.write_bytes(compute_gram_matrix(self.quantized_grids).tobytes())


def compute_gram_matrix(quantized_grids: np.ndarray) -> np.ndarray:
    """Return float32 [N, N]: the inner products of all pairs of int8 `quantized_grids` [N, GRID_DIM]."""
    grids = quantized_grids.astype(np.float32)
    return grids @ grids.T
