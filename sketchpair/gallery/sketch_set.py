"""A sequence of sketches in memory-mapped Arrow files, with cached embeddings."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from .. import progress
from ..io.cache import get_or_build_entry, map_array
from ..io.storage import compute_digest, hash_to_fraction
from ..models.encoders.encoder import Encoder
from ..sketches.columns import SKETCH_SCHEMA, compute_extents, decode_sketches, encode_sketches
from ..sketches.sketch import MIN_EXTENT, Sketch

# Increment when `write_record_batches` writes other columns, hashes or row order.
SKETCH_STORE_VERSION = 1
# Increment when `load_embeddings` stores the encoder's output differently. `Encoder.cache_key` covers that output.
EMBEDDING_STORE_VERSION = 1

MAX_ASPECT_RATIO = 100  # so that the ratio of a straight line is finite

_HASH_COLUMN = "hash_fraction"
_MAX_BATCH_SIZE = 4096
_FLUSH_INTERVAL = 200_000  # sketches. It bounds the memory that a gallery of many small categories needs


class SketchSet:
    """An indexed sequence of sketches: one category, or a whole gallery. A sketch's index is called its row.

    Args:
        cache_key: Identifies the content.
        name: For progress bars and error messages.
        batches: The sketches, from `read_record_batches`.
        subsets: For a whole gallery, the categories that it concatenates.
        is_append_only: Whether the same set in a larger gallery starts with these sketches.
        parts: For a merged category, the sets that it concatenates. See `merge_sketch_sets`.
        gallery_index: Which of several combined galleries the sketches are from, if it has no `subsets` or `parts`.
    """

    def __init__(
        self,
        cache_key: str,
        name: str,
        batches: Sequence[pa.RecordBatch],
        subsets: Sequence[SketchSet] = (),
        is_append_only: bool = False,
        *,
        parts: Sequence[SketchSet] = (),
        gallery_index: int = 0,
    ) -> None:
        self.cache_key = cache_key
        self.name = name
        self.batches = batches
        self.subsets = subsets
        self.is_append_only = is_append_only
        self.parts = parts
        self.gallery_index = gallery_index
        self._batch_starts = np.cumsum([0, *map(len, batches)])

    def __len__(self) -> int:
        return int(self._batch_starts[-1])

    def __iter__(self) -> Iterator[Sketch]:
        for batch in self.batches:
            yield from decode_sketches(batch)

    def __getitem__(self, row: int) -> Sketch:
        batch_index = int(np.searchsorted(self._batch_starts, row, side="right")) - 1
        return next(decode_sketches(self.batches[batch_index].slice(row - self._batch_starts[batch_index], 1)))

    @property
    def ids(self) -> list[str]:
        """Each sketch's id."""
        return self.id_column.to_pylist()

    @cached_property
    def id_column(self) -> pa.ChunkedArray:
        """Each sketch's id, without copying."""
        return pa.chunked_array([batch["id"] for batch in self.batches], pa.string())

    @cached_property
    def content_hashes(self) -> np.ndarray:
        """float64 [N]: a hash of each sketch's points, uniform in [0, 1)."""
        return np.concatenate([np.empty(0), *(batch[_HASH_COLUMN].to_numpy() for batch in self.batches)])

    @cached_property
    def aspect_ratios(self) -> np.ndarray:
        """float64 [N]: each sketch's width divided by its height, within a factor of `MAX_ASPECT_RATIO` of 1."""
        extents = np.concatenate([np.empty((0, 2)), *map(compute_extents, self.batches)])
        extents = np.maximum(extents, extents.max(1, keepdims=True) / MAX_ASPECT_RATIO + MIN_EXTENT)
        return extents[:, 0] / extents[:, 1]

    def list_leaf_sets(self) -> list[SketchSet]:
        """Return the sets with no `subsets` or `parts` that this one concatenates, in order. It may be the only one."""
        return [leaf for child in self.subsets or self.parts for leaf in child.list_leaf_sets()] or [self]

    def get_embeddings_key(self, encoder: Encoder) -> str:
        """Return the cache key of `load_embeddings(encoder)`, for the keys of what is computed from them."""
        return compute_digest(self.cache_key, encoder.cache_key, EMBEDDING_STORE_VERSION)

    def load_embeddings(self, encoder: Encoder) -> np.ndarray:
        """Return float16 [N, D] unit vectors from `encoder`, computed on first use and memory-mapped."""

        def write_embeddings(output_path: Path) -> None:
            with (
                output_path.open("wb") as file,
                progress.track_progress(f"Embedding {self.name}", len(self)) as advance,
            ):
                for embeddings in encoder.iter_embeddings(self):
                    file.write(embeddings.astype(np.float16).tobytes())
                    advance(len(embeddings))

        path = get_or_build_entry(f"embeddings/{self.get_embeddings_key(encoder)}.f16", write_embeddings)
        return map_array(path, np.float16).reshape(len(self), -1)


def merge_sketch_sets(parts: Sequence[SketchSet], name: str) -> SketchSet:
    """Concatenate sets of one kind of thing into a set called `name`. A single set is returned as it is."""
    if len(parts) == 1:
        return parts[0]
    batches = [batch for part in parts for batch in part.batches]
    return SketchSet(compute_digest("merged", [part.cache_key for part in parts]), name, batches, parts=parts)


def write_record_batches(sketches: Iterable[Sketch], path: Path) -> None:
    """Write `sketches` and their content hashes to an Arrow file in which each batch has one category."""
    buffers: dict[str | None, list[Sketch]] = defaultdict(list)
    schema = SKETCH_SCHEMA.append(pa.field(_HASH_COLUMN, pa.float64()))
    with pa.ipc.new_file(str(path), schema) as writer:

        def flush_categories(categories: list[str | None]) -> None:
            for category in categories:
                batch = buffers.pop(category)
                hashes = pa.array([hash_to_fraction(sketch.points.tobytes()) for sketch in batch])
                writer.write_batch(encode_sketches(batch).append_column(_HASH_COLUMN, hashes))

        for sketch_count, sketch in enumerate(sketches, 1):
            buffers[sketch.category].append(sketch)
            if len(buffers[sketch.category]) == _MAX_BATCH_SIZE:
                flush_categories([sketch.category])
            if sketch_count % _FLUSH_INTERVAL == 0:
                flush_categories(list(buffers))
        flush_categories(list(buffers))


def read_record_batches(path: Path) -> list[pa.RecordBatch]:
    """Return the batches of the Arrow file at `path`, memory-mapped."""
    reader = pa.ipc.open_file(pa.memory_map(str(path)))
    return [reader.get_batch(index) for index in range(reader.num_record_batches)]
