"""The differentiable counterparts of a search's `Adapter` and of its score."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from ..models.descriptors import GLOBAL_DIM, GLOBAL_WEIGHT, GRID_CHANNELS, GRID_DIM, GRID_SIZE, get_neighborhoods
from ..models.encoders.retrieval_head import Adapter
from ..retrieval.scoring import BANK_HUBNESS_WEIGHT, get_bank_neighbor_count, load_whitening_matrix

_CHUNK_SIZE = 256  # the most sketches, and the most objects, that are compared at once

# The sketch side's `Adapter.cell_weight` subtracts parts of the horizontally opposite cell and of the mean cell.
# What a cell shares with those says which thing is drawn, and the rest says where its parts are.
_OPPOSITE_CELL_WEIGHT, _MEAN_CELL_WEIGHT = 0.2, 0.3
_OPPOSITE_CELLS = torch.eye(GRID_SIZE**2).unflatten(1, (GRID_SIZE, GRID_SIZE)).flip(2).flatten(1)
CELL_CONTRAST = -_OPPOSITE_CELL_WEIGHT * _OPPOSITE_CELLS - _MEAN_CELL_WEIGHT / GRID_SIZE**2


class TrainableAdapter(nn.Module):
    """The differentiable `Adapter`, whose weights start at zero.

    Args:
        rate: Scales the parameters, and so their learning rate.
        cell_weight: As in `Adapter`. It is not trained.
    """

    def __init__(self, rate: float, cell_weight: Tensor | None = None) -> None:
        super().__init__()
        self.rate = rate
        self.grid_weight = nn.Parameter(torch.zeros(GRID_CHANNELS, GRID_CHANNELS))
        self.global_weight = nn.Parameter(torch.zeros(GLOBAL_DIM, GLOBAL_DIM))
        self.cell_weight = None if cell_weight is None else nn.Buffer(cell_weight.clone(), persistent=False)

    def forward(self, centered_descriptors: Tensor) -> Tensor:
        """Adapt flat descriptors [B, D] from which their mean has been subtracted."""
        grids, embeddings = centered_descriptors.split([GRID_DIM, GLOBAL_DIM], 1)
        grids = grids + (grids.reshape(-1, GRID_CHANNELS) @ (self.rate * self.grid_weight)).view_as(grids)
        if self.cell_weight is not None:
            grids = grids + (self.cell_weight @ get_cells(grids)).flatten(1)
        embeddings = embeddings + embeddings @ (self.rate * self.global_weight)
        return torch.cat([normalize(grids), normalize(embeddings)], 1)

    @torch.no_grad()
    def load_adapter(self, adapter: Adapter) -> None:
        """Take the weights of a saved adapter."""
        for name, parameter in self.named_parameters():
            parameter.copy_(torch.from_numpy(getattr(adapter, name)) / self.rate)

    @torch.no_grad()
    def set_cell_projection(self, matrix: Tensor) -> None:
        """Make the layer multiply each cell by `matrix` [GRID_CHANNELS, GRID_CHANNELS], its residual path included."""
        self.grid_weight.copy_((matrix - torch.eye(GRID_CHANNELS, device=matrix.device)) / self.rate)

    def get_tensors(self, prefix: str, mean: Tensor) -> dict[str, Tensor]:
        """Return the tensors that `RetrievalHead.load` reads."""
        weights = {name: self.rate * parameter.detach() for name, parameter in self.named_parameters()}
        return {
            prefix + name: tensor for name, tensor in (weights | dict(self.named_buffers()) | {"mean": mean}).items()
        }


def get_cells(descriptors: Tensor) -> Tensor:
    """Return a view [B, cells, GRID_CHANNELS] of the grids of flat `descriptors` [B, D]."""
    return descriptors[:, :GRID_DIM].unflatten(1, (-1, GRID_CHANNELS))


def compute_similarities(sketches: Tensor, objects: Tensor, global_scale: Tensor | float) -> Tensor:
    """The differentiable `GridDescriptor.compute_similarities` after `whiten_query`.

    Args:
        sketches: [B, D], adapted flat descriptors.
        objects: [M, D], likewise.
        global_scale: `RetrievalHead.global_scale`.

    Returns:
        [B, M].
    """
    neighbor_indices, neighbor_weights = (torch.tensor(array, device=objects.device) for array in get_neighborhoods())
    query_cells = get_cells(sketches).transpose(0, 1)
    columns = []
    for cells in get_cells(objects).split(_CHUNK_SIZE):
        neighbors = (cells.transpose(0, 1)[neighbor_indices] * neighbor_weights[:, None, None]).flatten(1, 2)
        products = (chunk @ neighbors.mT for chunk in query_cells.split(_CHUNK_SIZE, 1))  # [49, B, 9 * M]
        columns.append(torch.cat([chunk.unflatten(2, (-1, len(cells))).max(2).values.sum(0) for chunk in products]))
    query_embeddings = normalize(sketches[:, GRID_DIM:] @ objects.new_tensor(load_whitening_matrix()))
    return torch.cat(columns, 1) + GLOBAL_WEIGHT * global_scale * query_embeddings @ objects[:, GRID_DIM:].T


def compute_hubness(bank_similarities: Tensor) -> Tensor:
    """The differentiable `compute_bank_hubness` [M], from the similarities [L, M] of a query bank to the objects."""
    neighbor_count = get_bank_neighbor_count(len(bank_similarities))
    return BANK_HUBNESS_WEIGHT * bank_similarities.topk(neighbor_count, 0).values.mean(0)
