"""The cache of photos' features, and the index that searches them.

Each batch of new items adds one Arrow file to the cache, and no file is ever rewritten.
"""

import math
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import cast

import numpy as np
import pyarrow as pa
from streamable import stream

from .. import progress
from ..errors import InvalidInputError, UnreadableImageError
from ..gallery.index import VectorIndex
from ..gallery.sketch_set import read_record_batches
from ..io.cache import get_or_build_entry, list_entries
from ..io.storage import compute_digest
from ..models.descriptors import COARSE_DIM, GLOBAL_DIM, GRID_DIM, GridDescriptor
from ..runtime.cpu import get_cpu_count, limit_blas_threads
from .features import FeatureExtractor, ObjectFeatures
from .items import IndexItem, warn_skipped_photos
from .scoring import whiten_query

SHORTLIST_SIZE = 300  # candidates that are reranked by their grids, beyond _CANDIDATES_PER_RESULT for each result
_CANDIDATES_PER_RESULT = 2
_SHORTLIST_GROWTH_FACTOR = 4
_RERANK_BATCH_SIZE = 64
_ROWS_PER_FILE = 128  # the most that an interruption loses
# An incremental build adds a tenth to the index at each step, and at least this many items.
_MIN_INCREMENT_SIZE = 16
_INCREMENT_DIVISOR = 10
_SCHEMA = pa.schema(
    {
        "key": pa.string(),
        "category": pa.string(),
        "box": pa.list_(pa.float32(), 4),
        "hubness": pa.float32(),
        "coarse_vector": pa.list_(pa.float16(), COARSE_DIM),
        "quantized_grid": pa.list_(pa.int8(), GRID_DIM),
    }
)


@dataclass(frozen=True)
class PhotoMatch:
    """One result of a search of photos.

    Attributes:
        photo: The photo's name.
        score: The similarity to the query. Higher is better.
        category: The category of the object that matched, or None if it has none or that is unsure.
        box: That object's x0, y0, x1, y1, in the photo's pixels.
    """

    photo: str
    score: float
    category: str | None
    box: tuple[float, ...]


class PhotoFeatureStore:
    """The features of some items, by row. The constructor extracts those that the cache lacks.

    Args:
        items: The items to load.
        location: The directory or the run that they belong to.
        extractor: Extracts the missing features.

    Attributes:
        items: The items that could be read, in their original order. A warning names the others.
        coarse_vectors: float16 [N, COARSE_DIM].
        hubness: float32 [N].
        cache_key: A digest of the items and the extractor.

    Raises:
        InvalidInputError: No item can be read.
    """

    def __init__(self, items: Sequence[IndexItem], location: Path, extractor: FeatureExtractor) -> None:
        cache_directory = get_cache_directory(location, extractor)
        files = _FeatureFiles(cache_directory)
        new_items = {item.key: item for item in items if item.key not in files.positions}
        if new_items:
            _extract_features(list(new_items.values()), extractor, cache_directory)
            files = _FeatureFiles(cache_directory)
        self.items = [item for item in items if item.key in files.positions]
        if not self.items:
            raise _create_no_photos_error(location)
        self._files, self._positions = files, [files.positions[item.key] for item in self.items]
        self.coarse_vectors = np.stack([files.coarse_vectors[batch][offset] for batch, offset in self._positions])
        self.hubness = np.array([files.hubness[batch][offset] for batch, offset in self._positions])
        self.cache_key = compute_digest(cache_directory, [item.key for item in self.items])

    def get_grids(self, rows: np.ndarray) -> np.ndarray:
        """Return the quantized grids of `rows`, int8 [len(rows), GRID_DIM]."""
        positions = (self._positions[row] for row in rows)
        return np.stack([self._files.quantized_grids[batch][offset] for batch, offset in positions])

    def get_descriptors(self, rows: np.ndarray) -> GridDescriptor:
        """Return the descriptors of `rows` as a batch."""
        return GridDescriptor.from_flat(np.hstack([self.get_grids(rows), self.coarse_vectors[rows, -GLOBAL_DIM:]]))

    def create_match(self, row: int, score: float) -> PhotoMatch:
        """Return the search result for the item at `row`."""
        item, (batch_index, offset) = self.items[row], self._positions[row]
        batch = self._files.batches[batch_index]
        # A run's category can change while the item's key stays the same.
        category = item.annotation.category if item.annotation else batch["category"][offset].as_py()
        return PhotoMatch(item.photo.name, score, category, tuple(batch["box"][offset].as_py()))


class PhotoIndex:
    """A two-stage search: a shortlist by coarse vectors, reranked by grids and corrected for hubness.

    Attributes:
        features: The items that are searched.
    """

    def __init__(self, features: PhotoFeatureStore) -> None:
        self.features = features
        self._coarse_index = VectorIndex(features.coarse_vectors, np.arange(len(features.items)), features.cache_key)

    def search(self, query: GridDescriptor, k: int) -> list[PhotoMatch]:
        """Return the `k` best photos, best first. There are fewer only if the index has no more."""
        return [self.features.create_match(row, score) for row, score in self.search_rows(query, k)]

    def search_rows(self, query: GridDescriptor, k: int) -> list[tuple[int, float]]:
        """Search as `search` does, and return the row of `features` and the score of each photo's best object."""
        query = whiten_query(query)
        shortlist_size = SHORTLIST_SIZE + _CANDIDATES_PER_RESULT * k
        while True:
            results = self._rank_photos(query, shortlist_size)
            if len(results) >= k or shortlist_size >= len(self.features.items):
                return results[:k]
            shortlist_size *= _SHORTLIST_GROWTH_FACTOR  # a few photos' objects filled the shortlist

    def _rank_photos(self, query: GridDescriptor, shortlist_size: int) -> list[tuple[int, float]]:
        features = self.features
        rows, _ = self._coarse_index.search(query.coarse_vector, shortlist_size)
        batches = np.array_split(rows, math.ceil(len(rows) / _RERANK_BATCH_SIZE))
        similarities = [
            query.compute_similarities(features.get_grids(batch), features.coarse_vectors[batch]) for batch in batches
        ]
        scores = np.concatenate(similarities) - features.hubness[rows]
        best_by_photo: dict[str, tuple[int, float]] = {}
        for index in np.lexsort((rows, -scores)):
            best_by_photo.setdefault(features.items[rows[index]].photo.name, (int(rows[index]), float(scores[index])))
        return list(best_by_photo.values())


def build_index_incrementally(
    items: Sequence[IndexItem], location: Path, extractor: FeatureExtractor, stop_event: threading.Event
) -> Iterator[tuple[int, PhotoFeatureStore]]:
    """Extract features in steps, so that a search can start before all are ready.

    Args:
        items: The items to index.
        location: The directory or the run that they belong to.
        extractor: Extracts the features that the cache lacks.
        stop_event: Ends the iteration when it is set.

    Yields:
        The number of items processed so far, readable or not, and a store of the readable ones. Those that are
        already cached come first.

    Raises:
        InvalidInputError: There are items, and none can be read.
    """
    cache_directory = get_cache_directory(location, extractor)
    cached_keys = _FeatureFiles(cache_directory).positions.keys()
    ready_items = [item for item in items if item.key in cached_keys]
    pending_items = [item for item in items if item.key not in cached_keys]
    while not stop_event.is_set():
        if ready_items:
            yield len(items) - len(pending_items), PhotoFeatureStore(ready_items, location, extractor)
        if not pending_items:
            break
        increment_size = max(_MIN_INCREMENT_SIZE, len(ready_items) // _INCREMENT_DIVISOR)
        next_items, pending_items = pending_items[:increment_size], pending_items[increment_size:]
        _extract_features(next_items, extractor, cache_directory, stop_event)
        cached_keys = _FeatureFiles(cache_directory).positions.keys()
        ready_items += (item for item in next_items if item.key in cached_keys)
    if items and not ready_items and not stop_event.is_set():
        raise _create_no_photos_error(location)


def get_cache_directory(location: Path, extractor: FeatureExtractor) -> str:
    """Return the directory, relative to the cache, for the features of the photos at `location`."""
    return f"photos/{compute_digest(str(location.resolve()), extractor.cache_key)}"


def write_features(records: Sequence[ObjectFeatures], cache_directory: str) -> None:
    """Add one file with `records` to `cache_directory`, which is from `get_cache_directory`."""
    batch = pa.record_batch([[getattr(record, name) for record in records] for name in _SCHEMA.names], schema=_SCHEMA)

    def write_batch(path: Path) -> None:
        with pa.ipc.new_file(str(path), _SCHEMA) as file:
            file.write_batch(batch)

    get_or_build_entry(f"{cache_directory}/{compute_digest(batch['key'].to_pylist())}.arrow", write_batch)


class _FeatureFiles:
    """The memory-mapped files of one cache directory. Each list has one element per record batch.

    Attributes:
        positions: The index of each key's batch, and its offset in that batch.
    """

    def __init__(self, cache_directory: str) -> None:
        paths = list_entries(cache_directory, "[!.]*.arrow")
        self.batches = [batch for path in paths for batch in read_record_batches(path)]
        self.positions = {
            key: (batch_index, offset)
            for batch_index, batch in enumerate(self.batches)
            for offset, key in enumerate(batch["key"].to_pylist())
        }
        self.coarse_vectors = self._view_matrices("coarse_vector")
        self.quantized_grids = self._view_matrices("quantized_grid")
        self.hubness = [batch["hubness"].to_numpy() for batch in self.batches]

    def _view_matrices(self, column: str) -> list[np.ndarray]:
        return [batch[column].flatten().to_numpy().reshape(len(batch), -1) for batch in self.batches]


def _extract_features(
    items: Sequence[IndexItem],
    extractor: FeatureExtractor,
    cache_directory: str,
    stop_event: threading.Event | None = None,
) -> None:
    """Add the features of the readable `items` to the cache, and warn of the others."""
    skip_reasons: dict[str, str] = {}

    def extract_item(item: IndexItem) -> ObjectFeatures | None:
        try:
            item.check_unchanged()
            return extractor.extract_features(item)
        except UnreadableImageError as error:
            skip_reasons[item.photo.name] = str(error)
            return None

    extractor.prepare(needs_locator=any(item.annotation is None for item in items))
    with progress.track_progress("Indexing photos", len(items)) as advance, limit_blas_threads():
        items_until_stop = takewhile(lambda _: not (stop_event and stop_event.is_set()), items)
        results = stream(items_until_stop).map(extract_item, concurrency=get_cpu_count()).do(lambda _: advance(1))
        for records in results.filter(bool).group(_ROWS_PER_FILE):
            write_features(cast(list[ObjectFeatures], records), cache_directory)
    warn_skipped_photos(skip_reasons)


def _create_no_photos_error(location: Path) -> InvalidInputError:
    return InvalidInputError(f"{location} has no photo that can be read.")
