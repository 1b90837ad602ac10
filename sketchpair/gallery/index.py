"""Nearest-neighbor search by inner product: exact for few vectors or on a GPU, and approximate otherwise."""

import hashlib
import logging
import math
import sys
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..io.cache import get_or_build_entry
from ..io.storage import compute_digest
from ..metrics import get_top_k_indices

logger = logging.getLogger(__name__)

# Increment when `_write_compressed_index` builds another index, or a search would return other rows.
INDEX_VERSION = 1

MAX_EXACT_ROWS = 30_000
MAX_GPU_ROWS = 2_000_000  # a gigabyte in each process
# On macOS, faiss and torch each bring an OpenMP runtime and crash when they share a process
# (pytorch/pytorch#149201). The caller may have loaded torch, so faiss is never imported there.
USE_FAISS = sys.platform != "darwin"

# How many more than k candidates are rescored: to absorb rounding, and to absorb quantization.
_EXACT_EXTRA_CANDIDATES = 8
_APPROXIMATE_EXTRA_CANDIDATES = 500
_SCANNED_CODE_COUNT = 200_000  # for each query of a compressed index
_MIN_PROBE_COUNT = 32
_TRAINING_ROWS_PER_LIST = 50
_CHUNK_SIZE = 32_768  # vectors that are read into memory at once


class SearchResult(NamedTuple):
    """The nearest neighbors of one query.

    Attributes:
        rows: [k] rows of the index's vectors, best first.
        scores: float32 [k], their inner products with the query.
    """

    rows: np.ndarray
    scores: np.ndarray


class VectorIndex:
    """An index over some rows of a matrix. Several threads may search it at once.

    faiss or a GPU only proposes candidates. They are rescored on the CPU one query at a time, because a matrix product
    rounds differently for different batch sizes, and a result must not depend on its batch.

    Args:
        vectors: [N, D], which may be memory-mapped.
        rows: The sorted rows of `vectors` to search.
        cache_key: Identifies the content of `vectors`.
        on_cuda: Whether a large index may use the GPU.
    """

    def __init__(self, vectors: np.ndarray, rows: np.ndarray, cache_key: str, on_cuda: bool = False) -> None:
        self.vectors = vectors
        self.rows = rows
        self._is_large = len(rows) > MAX_EXACT_ROWS
        self._torch_index: TorchIndex | None = None
        self._faiss_index: Any = None
        if on_cuda and self._is_large and len(rows) <= MAX_GPU_ROWS:
            self._torch_index = TorchIndex(self._iterate_chunks(rows), "cuda")
        elif USE_FAISS:
            self._faiss_index = self._load_compressed_index(cache_key) if self._is_large else self._build_flat_index()

    def search(self, query: np.ndarray, k: int) -> SearchResult:
        """Return the `k` nearest neighbors of `query` [D], or all rows if there are fewer."""
        return self.search_batch(query[None], k)[0]

    def search_batch(self, queries: np.ndarray, k: int) -> list[SearchResult]:
        """Return the result of `search` for each of `queries` [B, D]."""
        queries = queries.astype(np.float32)
        results = []
        for query, rows in zip(queries, self._find_candidate_rows(queries, k)):
            scores = np.concatenate([np.einsum("nd,d->n", chunk, query) for chunk in self._iterate_chunks(rows)])
            best_indices = get_top_k_indices(scores, k)
            results.append(SearchResult(rows[best_indices], scores[best_indices]))
        return results

    def _find_candidate_rows(self, queries: np.ndarray, k: int) -> list[np.ndarray]:
        """Return the sorted rows to rescore for each query: a shortlist if one can be had, or else all rows."""
        if k >= len(self.rows) or (self._torch_index is None and self._faiss_index is None):
            return [self.rows] * len(queries)
        if self._torch_index is not None:
            neighbors = self._torch_index.search(queries, k + _APPROXIMATE_EXTRA_CANDIDATES)
        else:
            neighbors = self._search_faiss(queries, k)
        candidate_rows = []
        for padded_indices in neighbors:
            indices = padded_indices[padded_indices >= 0]  # faiss pads with -1
            candidate_rows.append(self.rows[np.sort(indices)] if len(indices) >= k else self.rows)
        return candidate_rows

    def _search_faiss(self, queries: np.ndarray, k: int) -> np.ndarray:
        """Return more than `k` indices into `rows` for each query."""
        import faiss

        thread_count = faiss.omp_get_max_threads()
        faiss.omp_set_num_threads(1)  # callers already keep every core busy with other queries
        try:
            if not self._is_large:
                return self._faiss_index.search(queries, k + _EXACT_EXTRA_CANDIDATES)[1]
            # Quantized scores often tie, so queries run separately in case the batch affects which candidates remain.
            count = k + _APPROXIMATE_EXTRA_CANDIDATES
            return np.concatenate([self._faiss_index.search(query[None], count)[1] for query in queries])
        finally:
            faiss.omp_set_num_threads(thread_count)

    def _build_flat_index(self) -> Any:
        import faiss

        faiss_index = faiss.IndexFlatIP(self.vectors.shape[1])
        self._add_vectors(faiss_index)
        return faiss_index

    def _load_compressed_index(self, vectors_key: str) -> Any:
        import faiss

        cache_key = compute_digest(INDEX_VERSION, vectors_key, compute_array_digest(self.rows))
        path = get_or_build_entry(f"indexes/{cache_key}.faiss", self._write_compressed_index)
        faiss_index = faiss.read_index(str(path))
        faiss_index.nprobe = max(_MIN_PROBE_COUNT, faiss_index.nlist * _SCANNED_CODE_COUNT // len(self.rows))
        return faiss_index

    def _write_compressed_index(self, output_path: Path) -> None:
        """Write an inverted file of about sqrt(N) lists, with a 4-bit product quantization code per two dimensions."""
        import faiss

        logger.info("Indexing %s sketches. This happens once.", f"{len(self.rows):,}")
        dimension = self.vectors.shape[1]
        list_count = 2 ** round(math.log2(len(self.rows)) / 2)
        code_count = dimension if dimension % 2 else dimension // 2
        faiss_index = faiss.index_factory(dimension, f"IVF{list_count},PQ{code_count}x4fs", faiss.METRIC_INNER_PRODUCT)
        faiss_index.cp.min_points_per_centroid = 1
        training_count = min(len(self.rows), _TRAINING_ROWS_PER_LIST * list_count)
        training_rows = np.random.default_rng(0).choice(self.rows, training_count, replace=False)
        faiss_index.train(self.vectors[np.sort(training_rows)].astype(np.float32))
        self._add_vectors(faiss_index)
        with output_path.open("wb") as file:  # through Python, so that a full disk raises OSError
            faiss.write_index(faiss_index, faiss.PyCallbackIOWriter(file.write))

    def _add_vectors(self, faiss_index: Any) -> None:
        for chunk in self._iterate_chunks(self.rows):
            faiss_index.add(chunk.astype(np.float32))

    def _iterate_chunks(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        return (self.vectors[rows[start : start + _CHUNK_SIZE]] for start in range(0, len(rows), _CHUNK_SIZE))


class TorchIndex:
    """Exhaustive search in float16. It is a matrix product and a top-k, so it needs no GPU build of faiss.

    Args:
        chunks: The vectors, as [n, D] arrays.
        device: The torch device to keep them on.
    """

    def __init__(self, chunks: Iterable[np.ndarray], device: str) -> None:
        import torch

        self._vectors = torch.cat([torch.tensor(chunk, dtype=torch.float16, device=device) for chunk in chunks])

    def search(self, queries: np.ndarray, k: int) -> np.ndarray:
        """Return [B, k]: the unsorted indices of the vectors with the largest inner products with `queries` [B, D]."""
        products = self._vectors.new_tensor(queries) @ self._vectors.T
        return products.topk(min(k, len(self._vectors)), sorted=False).indices.cpu().numpy()


def preload_faiss() -> None:
    """Import faiss now. It maps hundreds of megabytes, which under a memory limit must precede decoding photos."""
    if USE_FAISS:
        import_module("faiss")


def compute_array_digest(array: np.ndarray) -> str:
    """Return the SHA-256 of the bytes of `array`, for a cache key."""
    return hashlib.sha256(array.tobytes()).hexdigest()
