"""Two corrections to the similarity of a sketch and a photo.

Both use fixed statistics of sketches, so a score depends on no other query or photo.
"""

import math
from functools import cache

import numpy as np
from safetensors.numpy import load_file

from ..io.storage import PACKAGE_DATA_DIRECTORY
from ..metrics import l2_normalize
from ..models.descriptors import GLOBAL_DIM, GLOBAL_WEIGHT, GridDescriptor

# tools/fit_landmarks.py writes it. "shorts" is the k-means centroids of sketches' coarse vectors, which are the
# landmarks, and "focus" is the whitening matrix.
LANDMARKS_PATH = PACKAGE_DATA_DIRECTORY / "recognition" / "landmarks.safetensors"
_HUBNESS_NEIGHBOR_COUNT = 15
_HUBNESS_LAYOUT_WEIGHT = 0.15

# With a query bank, hubness is this weight times the mean similarity to this fraction of the bank, the nearest.
BANK_HUBNESS_WEIGHT = 0.7
_BANK_NEIGHBOR_FRACTION = 0.1


def compute_hubness(coarse_vector: np.ndarray) -> float:
    """Return a photo's mean similarity to its nearest landmarks, which a search subtracts from its score.

    Without that, a photo that is similar to sketches of every kind would rank first for any query.

    Args:
        coarse_vector: [COARSE_DIM], from the photo's descriptor.
    """
    layout_similarity, global_similarity = (
        float(np.sort(landmarks @ vector)[-_HUBNESS_NEIGHBOR_COUNT:].mean())
        for landmarks, vector in zip(_load_landmarks(), _split_coarse_vectors(coarse_vector))
    )
    return _HUBNESS_LAYOUT_WEIGHT * layout_similarity + GLOBAL_WEIGHT * global_similarity


def compute_bank_hubness(descriptor: GridDescriptor, queries: GridDescriptor) -> float:
    """Return a photo's hubness among `queries`, the `whiten_query` of a query bank, in place of the landmarks."""
    scores = queries.compute_similarities(descriptor.quantized_grid[None], descriptor.coarse_vector[None])
    return BANK_HUBNESS_WEIGHT * float(np.sort(scores[:, 0])[-get_bank_neighbor_count(len(scores)) :].mean())


def get_bank_neighbor_count(bank_size: int) -> int:
    """Return how many of a query bank's sketches a photo's hubness averages over."""
    return math.ceil(_BANK_NEIGHBOR_FRACTION * bank_size)


def whiten_query(query: GridDescriptor) -> GridDescriptor:
    """Down-weight the directions of the global embedding in which the sketches of one category vary most."""
    return GridDescriptor(query.grid, l2_normalize(query.global_embedding @ load_whitening_matrix()))


def _split_coarse_vectors(coarse_vectors: np.ndarray) -> list[np.ndarray]:
    """Return the layout part and the global embedding, as float32."""
    return np.split(coarse_vectors.astype(np.float32), [-GLOBAL_DIM], -1)


@cache
def _load_landmarks() -> list[np.ndarray]:
    return [l2_normalize(vectors) for vectors in _split_coarse_vectors(load_file(LANDMARKS_PATH)["shorts"])]


@cache
def load_whitening_matrix() -> np.ndarray:
    """Return the matrix [GLOBAL_DIM, GLOBAL_DIM] of `whiten_query`. The result is shared: do not modify it."""
    return load_file(LANDMARKS_PATH)["focus"].astype(np.float32)
