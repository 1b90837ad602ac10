"""The descriptor space that sketches and photos share, derived from SigLIP's middle layers.

Each domain (sketch, photo or edge map) has its own mean subtracted, and the channels are reduced by a partly whitened
PCA. The means and the projection are fixed in advance, so a similarity depends only on its sketch and its photo.
"""

from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Literal

import numpy as np
from safetensors.numpy import load_file

from ..io.storage import PACKAGE_DATA_DIRECTORY
from ..metrics import l2_normalize
from ..sketches.sketch import MARGIN_FRACTION

type Domain = Literal["sketch", "photo", "edges"]

# Increment when a change to this module changes a descriptor, its `coarse_vector` or its `quantized_grid`.
DESCRIPTOR_VERSION = 1

PROJECTION_PATH = PACKAGE_DATA_DIRECTORY / "recognition" / "space.safetensors"
DOMAINS = ("sketch", "photo", "edges")  # the order of the stored means

GRID_SIZE = 7
GRID_CHANNELS = 256
GRID_DIM = GRID_SIZE**2 * GRID_CHANNELS
GLOBAL_DIM = 128
_COARSE_CHANNELS = 96
COARSE_DIM = 4 * _COARSE_CHANNELS + GLOBAL_DIM

GLOBAL_WEIGHT = 0.22  # of the global embeddings' similarity, relative to the grids'
NEIGHBOR_WEIGHT = 0.85  # of a match between adjacent cells, relative to one between cells at the same position

# [4, 49]: the 2 x 2 lowest-frequency basis functions of the grid's discrete cosine transform.
_DCT_BASIS_1D = l2_normalize(np.cos(np.pi * np.outer([0, 1], np.arange(GRID_SIZE) + 0.5) / GRID_SIZE))
_DCT_BASIS = np.kron(_DCT_BASIS_1D, _DCT_BASIS_1D).astype(np.float32)


@dataclass(frozen=True)
class GridDescriptor:
    """Describes a sketch or an object. With a leading axis on both attributes, it is a batch of descriptors.

    Attributes:
        grid: float32 [GRID_SIZE, GRID_SIZE, GRID_CHANNELS], the local features, L2-normalized as a whole.
        global_embedding: float32 [GLOBAL_DIM], the features of the whole image, L2-normalized.
    """

    grid: np.ndarray
    global_embedding: np.ndarray

    @classmethod
    def from_tokens(cls, domain: Domain, embedding: np.ndarray, tokens: np.ndarray) -> GridDescriptor:
        """Describe a square view that `descriptor_extraction` rendered, or a batch of them.

        Args:
            domain: What the view shows.
            embedding: SigLIP's embedding [..., 768].
            tokens: SigLIP's tokens [..., 14, 14, 1536].

        Returns:
            The descriptor, with the same leading axes.
        """
        projection = load_projection()
        cells = pool_tokens(tokens) @ projection.grid_axes - projection.grid_means[DOMAINS.index(domain)]
        flat_grid = cells.reshape(*cells.shape[:-2], -1)
        return cls(_normalize_grid(flat_grid), _project_embedding(embedding, domain))

    @classmethod
    def from_box(
        cls, embedding: np.ndarray, tokens: np.ndarray, box: np.ndarray, image_size: tuple[int, int]
    ) -> GridDescriptor:
        """Describe the square around a box by resampling the tokens of the whole image, with no further inference.

        Args:
            embedding: SigLIP's embedding [768] of the image, which is a photo or a crop of one.
            tokens: SigLIP's tokens [14, 14, 1536] of the image.
            box: x0, y0, x1, y1 in pixels of the image. The square adds the margin that a rendered sketch has.
            image_size: The image's width and height in pixels.

        Returns:
            The descriptor. Cells that lie outside the image are zero.
        """
        projection = load_projection()
        radius = (box[2:] - box[:2]).max() / (1 - 2 * MARGIN_FRACTION) / 2
        center = (box[:2] + box[2:]) / 2
        column_weights, row_weights = (
            _compute_overlap_weights((position - radius) / length, (position + radius) / length, len(tokens))
            for position, length in zip(center, image_size)
        )
        cells = _resample_grid(tokens, row_weights, column_weights) @ projection.grid_axes
        # Each stored mean covers 2 x 2 tokens, so the weights are summed in pairs.
        means = _resample_grid(
            projection.grid_means[DOMAINS.index("photo")].reshape(GRID_SIZE, GRID_SIZE, -1),
            row_weights.reshape(GRID_SIZE, -1, 2).sum(2),
            column_weights.reshape(GRID_SIZE, -1, 2).sum(2),
        )
        return cls(_normalize_grid((cells - means).ravel()), _project_embedding(embedding, "photo"))

    @classmethod
    def from_flat(cls, flat_vector: np.ndarray) -> GridDescriptor:
        """Return the descriptor whose `flat_vector` is given, in any float type. The grid is normalized again."""
        flat_vector = flat_vector.astype(np.float32, copy=False)
        return cls(_normalize_grid(flat_vector[..., :-GLOBAL_DIM]), flat_vector[..., -GLOBAL_DIM:])

    @property
    def flat_vector(self) -> np.ndarray:
        """[..., GRID_DIM + GLOBAL_DIM]: the flattened grid, followed by the global embedding."""
        return np.concatenate([self._flat_grid, self.global_embedding], -1)

    @property
    def coarse_vector(self) -> np.ndarray:
        """[..., COARSE_DIM]: the grid's low frequencies, followed by the global embedding.

        Dot products of coarse vectors rank roughly as `compute_similarities` does, so they serve for shortlisting.
        """
        cells = self._flat_grid.reshape(*self._batch_shape, GRID_SIZE**2, -1)
        coefficients = (_DCT_BASIS @ cells[..., :_COARSE_CHANNELS]).reshape(*self._batch_shape, -1)
        return np.concatenate([l2_normalize(coefficients), self.global_embedding], -1)

    @property
    def quantized_grid(self) -> np.ndarray:
        """int8 [..., GRID_DIM]: the flattened grid, scaled so that its largest magnitude is 127."""
        flat_grid = self._flat_grid
        scale = 127 / np.maximum(np.abs(flat_grid).max(-1, keepdims=True), 1e-9)
        return np.rint(flat_grid * scale).astype(np.int8)

    def __getitem__(self, index: int) -> GridDescriptor:
        return GridDescriptor(self.grid[index], self.global_embedding[index])

    def fuse_edges(self, edge_descriptor: GridDescriptor) -> GridDescriptor:
        """Return this photo descriptor with its grid averaged with that of the same object's edge map."""
        return GridDescriptor(_normalize_grid(self._flat_grid + edge_descriptor._flat_grid), self.global_embedding)

    def compute_similarities(self, quantized_grids: np.ndarray, coarse_vectors: np.ndarray) -> np.ndarray:
        """Compare this descriptor, or each of this batch, with N others.

        People draw parts slightly out of position, so each cell takes its best match in a 3 x 3 neighborhood.

        Args:
            quantized_grids: The others' `quantized_grid`, int8 [N, GRID_DIM].
            coarse_vectors: The others' `coarse_vector`, [N, COARSE_DIM].

        Returns:
            float32 [..., N]: the grids' similarity plus GLOBAL_WEIGHT times the global embeddings' cosine.
        """
        count = len(quantized_grids)
        other_cells = quantized_grids.reshape(-1, GRID_CHANNELS).astype(np.float32)
        other_grids = other_cells.reshape(count, -1)
        norms = np.sqrt(np.einsum("nd,nd->n", other_grids, other_grids))
        cell_products = other_cells @ self.grid.reshape(-1, GRID_CHANNELS).T
        cell_products = cell_products.reshape(count, GRID_SIZE**2, -1, GRID_SIZE**2)
        neighbor_indices, neighbor_weights = get_neighborhoods()
        neighbor_products = cell_products[:, neighbor_indices, :, np.arange(GRID_SIZE**2)[:, None]]  # [49, 9, N, B]
        grid_similarities = (neighbor_products * neighbor_weights[:, None, None]).max(1).sum(0).T / np.maximum(norms, 1)
        global_similarities = self.global_embedding @ coarse_vectors[:, -GLOBAL_DIM:].astype(np.float32).T
        return grid_similarities.reshape(global_similarities.shape) + GLOBAL_WEIGHT * global_similarities

    @property
    def _batch_shape(self) -> tuple[int, ...]:
        return self.global_embedding.shape[:-1]

    @property
    def _flat_grid(self) -> np.ndarray:
        return self.grid.reshape(*self._batch_shape, -1)


@dataclass(frozen=True)
class Projection:
    """The tensors of PROJECTION_PATH, under their stored names. tools/fit_descriptor_projection.py writes them.

    Attributes:
        grid_axes: [1536, GRID_CHANNELS], which projects a token.
        grid_means: [domains, 49, GRID_CHANNELS], each cell's mean after that projection.
        axes: [768, GLOBAL_DIM], which projects an embedding.
        means: [domains, 768], the mean embedding before that projection.
    """

    grid_axes: np.ndarray
    grid_means: np.ndarray
    axes: np.ndarray
    means: np.ndarray


def pool_tokens(tokens: np.ndarray) -> np.ndarray:
    """Average each 2 x 2 block of tokens [..., 14, 14, D], and return the cells [..., 49, D]."""
    row_sums = tokens[..., ::2, :, :] + tokens[..., 1::2, :, :]
    return ((row_sums[..., ::2, :] + row_sums[..., 1::2, :]) / 4).reshape(*tokens.shape[:-3], GRID_SIZE**2, -1)


def project_phrase_embedding(embedding: np.ndarray) -> np.ndarray:
    """Map SigLIP's embedding [768] of a phrase to a unit vector [GLOBAL_DIM].

    Its dot product with a sketch's `global_embedding` increases with SigLIP's similarity of the sketch to the phrase.
    """
    axes = load_projection().axes  # they are orthogonal, so this divisor gives the pseudo-inverse
    return l2_normalize(embedding @ axes / (axes**2).sum(0))


@cache
def load_projection() -> Projection:
    """Return the shipped projection. The result is shared: do not modify it."""
    return Projection(**{name: tensor.astype(np.float32) for name, tensor in load_file(PROJECTION_PATH).items()})


def _project_embedding(embedding: np.ndarray, domain: Domain) -> np.ndarray:
    projection = load_projection()
    return l2_normalize((embedding - projection.means[DOMAINS.index(domain)]) @ projection.axes)


def _normalize_grid(flat_grid: np.ndarray) -> np.ndarray:
    return l2_normalize(flat_grid).reshape(*flat_grid.shape[:-1], GRID_SIZE, GRID_SIZE, GRID_CHANNELS)


def _resample_grid(grid: np.ndarray, row_weights: np.ndarray, column_weights: np.ndarray) -> np.ndarray:
    """Resample [H, W, D] to [49, D], first with `row_weights` [7, H] and then with `column_weights` [7, W]."""
    rows = (row_weights @ grid.reshape(len(grid), -1)).reshape(GRID_SIZE, *grid.shape[1:])
    return (column_weights @ rows).reshape(GRID_SIZE**2, -1)


def _compute_overlap_weights(start: float, stop: float, token_count: int) -> np.ndarray:
    """Return [GRID_SIZE, token_count]: the fraction of each cell that each token covers, along one axis.

    The cells span `start` to `stop`, and the tokens span 0 to 1.
    """
    cell_edges = np.linspace(start, stop, GRID_SIZE + 1)[:, None]
    token_edges = np.linspace(0, 1, token_count + 1)
    overlaps = np.minimum(cell_edges[1:], token_edges[1:]) - np.maximum(cell_edges[:-1], token_edges[:-1])
    return (np.maximum(overlaps, 0) * GRID_SIZE / (stop - start)).astype(np.float32)


@cache
def get_neighborhoods() -> tuple[np.ndarray, np.ndarray]:
    """Return the indices [49, 9] of each cell's 3 x 3 neighbors, and the weights [9] of a match with each."""
    offsets = np.array(list(product((-1, 0, 1), repeat=2)))
    cell_indices = np.arange(GRID_SIZE**2)[:, None]
    neighbor_rows = np.clip(cell_indices // GRID_SIZE + offsets[:, 0], 0, GRID_SIZE - 1)
    neighbor_columns = np.clip(cell_indices % GRID_SIZE + offsets[:, 1], 0, GRID_SIZE - 1)
    return neighbor_rows * GRID_SIZE + neighbor_columns, np.where(offsets.any(1), NEIGHBOR_WEIGHT, 1).astype(np.float32)
