"""What `train sbir` adds to an encoder: an adapter for each side of a search, and a sample of typical queries."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from ...errors import CorruptDataError
from ...metrics import l2_normalize
from ..descriptors import GLOBAL_DIM, GRID_CHANNELS, GRID_DIM, GridDescriptor
from .architecture import Architecture

# Prefixes of the tensors in model.safetensors that are not the sketch network's.
HEAD_PREFIX = "retrieval_head."
PHOTO_NETWORK_PREFIX = "photo_network."
SKETCH_ADAPTER_PREFIX = "adapter."  # of an encoder with `Architecture.adapted`


@dataclass(frozen=True)
class Adapter:
    """Centers a descriptor, and applies a residual linear layer to each cell and another to the global embedding.

    Attributes:
        mean: [GRID_DIM + GLOBAL_DIM], laid out as `GridDescriptor.flat_vector`.
        grid_weight: [GRID_CHANNELS, GRID_CHANNELS].
        global_weight: [GLOBAL_DIM, GLOBAL_DIM].
        cell_weight: [49, 49], a further residual layer that mixes the cells, or None.
    """

    mean: np.ndarray
    grid_weight: np.ndarray
    global_weight: np.ndarray
    cell_weight: np.ndarray | None = None

    def __call__(self, descriptor: GridDescriptor) -> GridDescriptor:
        """Return the adapted descriptor, or batch of them."""
        flat_grid, embedding = np.split(descriptor.flat_vector - self.mean, [GRID_DIM], -1)
        flat_grid = flat_grid + (flat_grid.reshape(-1, GRID_CHANNELS) @ self.grid_weight).reshape(flat_grid.shape)
        if self.cell_weight is not None:
            cells = flat_grid.reshape(-1, len(self.cell_weight), GRID_CHANNELS)
            flat_grid = flat_grid + (self.cell_weight @ cells).reshape(flat_grid.shape)
        embedding = l2_normalize(embedding + embedding @ self.global_weight)
        return GridDescriptor.from_flat(np.concatenate([flat_grid, embedding], -1))


@dataclass(frozen=True)
class RetrievalHead:
    """The adapters of an encoder, with its query bank.

    Attributes:
        sketch_adapter: Applies to the descriptors of sketches.
        photo_adapter: Applies to the descriptors of objects. None if only the sketch side was trained.
        query_bank: The adapted descriptors of human sketches, from which hubness is measured. None likewise.
        bank_strength: Scales that hubness, from 0 to 1.
        global_scale: Scales the global embeddings' similarity in a search, from 0 to 1. It is low if the training
            photos are of one category, within which that similarity says little.
    """

    sketch_adapter: Adapter
    photo_adapter: Adapter | None = None
    query_bank: GridDescriptor | None = None
    bank_strength: float = 1.0
    global_scale: float = 1.0

    @classmethod
    def load(cls, weights_path: Path, architecture: Architecture) -> RetrievalHead:
        """Read the head of an encoder that has `photo_backbone` or `adapted` set.

        Raises:
            CorruptDataError: The file is unreadable, or lacks a tensor.
        """
        try:
            with safe_open(weights_path, "numpy") as file:

                def read_tensors(prefix: str, *names: str, optional_name: str | None = None) -> list[np.ndarray]:
                    if optional_name and prefix + optional_name in set(file.keys()):  # format 2 has none of these
                        names += (optional_name,)
                    return [file.get_tensor(prefix + name).astype(np.float32) for name in names]

                if not architecture.photo_backbone:
                    mean = np.zeros(GRID_DIM + GLOBAL_DIM, np.float32)
                    return cls(Adapter(mean, *read_tensors(SKETCH_ADAPTER_PREFIX, "grid", "meaning")))
                names = ("mean", "grid_weight", "global_weight")
                sketch_adapter, photo_adapter = (
                    Adapter(*read_tensors(f"{HEAD_PREFIX}{side}_adapter.", *names, optional_name="cell_weight"))
                    for side in ("sketch", "photo")
                )
                flat_bank = np.hstack(read_tensors(HEAD_PREFIX, "bank_grids", "bank_embeddings"))
                factors = [
                    tensor.item() for tensor in read_tensors(HEAD_PREFIX, "bank_strength", optional_name="global_scale")
                ]
        except (OSError, SafetensorError) as error:
            raise CorruptDataError(f"{weights_path} is damaged, or does not match its config.json.") from error
        return cls(sketch_adapter, photo_adapter, GridDescriptor.from_flat(flat_bank), *factors)
