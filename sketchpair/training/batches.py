"""Sampling each step's batch deterministically, and loading batches in worker processes."""

import pickle
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from multiprocessing.context import SpawnContext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cloudpickle
import numpy as np
from loky.backend.process import LokyProcess
from torch.utils.data import DataLoader, Dataset

from ..sketches.sketch import Sketch
from .recipe import Recipe


@dataclass(frozen=True)
class BatchDataset(Dataset):
    """Item `step` is that step's batch: uint8 views [views, B, S, S], and int [B] indices into `sketches`.

    A batch depends only on the seed, the step and the rank, so a resumed run sees the same batches.

    Attributes:
        sketches: The training set.
        render_views: The method's `render_views`.
        recipe: Gives the seed and the batch size.
        rank: This process's index.
        process_count: The number of processes, which share each epoch.
        strata: Disjoint arrays of indices into `sketches`, each of which fills an equal part of every batch. If
            empty, batches are sampled from all sketches.
    """

    sketches: Sequence[Sketch]
    render_views: Callable[[Sequence[Sketch], Recipe, np.random.Generator], np.ndarray]
    recipe: Recipe
    rank: int = 0
    process_count: int = 1
    strata: Sequence[np.ndarray] = ()

    def __getitem__(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        strata: Sequence[np.ndarray | range] = self.strata or [range(len(self.sketches))]
        batch_index = step * self.process_count + self.rank
        sample_counts = [len(part) for part in np.array_split(range(self.recipe.batch_size), len(strata))]
        indices = []
        for stratum, sample_count in zip(strata, sample_counts):
            # The stratum is read as an endless sequence of epochs, each a new permutation.
            for position in range(batch_index * sample_count, (batch_index + 1) * sample_count):
                epoch, offset = divmod(position, len(stratum))
                indices.append(stratum[_get_permutation(self.recipe.seed, epoch, len(stratum))[offset]])
        rng = np.random.default_rng([self.recipe.seed, step, self.rank])
        return self.render_views([self.sketches[index] for index in indices], self.recipe, rng), np.array(indices)


@lru_cache(4)  # a batch may span two epochs of two strata
def _get_permutation(seed: int, epoch: int, length: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(length)


def load_batches(batches: Dataset, steps: range, worker_count: int, pin_memory: bool) -> Generator[Any]:
    """Yield `batches[step]` as tensors for each of `steps`.

    Args:
        batches: A dataset whose items are whole batches.
        steps: The indices of the batches.
        worker_count: The number of worker processes, or 0 to load in this process. Workers do not import `__main__`,
            so the caller's script needs no guard.
        pin_memory: Whether the tensors are in pinned memory, for transfer to a GPU.
    """
    if not worker_count:
        yield from DataLoader(batches, batch_size=None, sampler=steps, pin_memory=pin_memory)
        return
    with TemporaryDirectory(prefix="sketchpair-") as directory:
        path = Path(directory) / "batches.pickle"
        path.write_bytes(cloudpickle.dumps(batches))
        yield from DataLoader(
            _PickledDataset(path),
            batch_size=None,
            sampler=steps,
            num_workers=worker_count,
            pin_memory=pin_memory,
            multiprocessing_context=_WorkerContext(),
        )


class _WorkerContext(SpawnContext):
    """`spawn` and `forkserver` import `__main__`, and `fork` is unsafe with threads. loky's processes do neither.

    The queues remain those of multiprocessing, through which torch passes tensors in shared memory.
    """

    Process = LokyProcess


class _PickledDataset(Dataset):
    """A dataset that each worker loads from a file.

    The parent blocks until a worker has read its arguments, so passing a large dataset would serialize the starts.
    """

    def __init__(self, path: Path) -> None:
        self._path = path

    def __getitem__(self, index: int) -> Any:
        return self._dataset[index]

    @cached_property
    def _dataset(self) -> Dataset:
        return pickle.loads(self._path.read_bytes())
