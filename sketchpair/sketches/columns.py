"""Conversion between sketches and Arrow columns, which can be memory-mapped."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from .sketch import Sketch, split_strokes

# One row per sketch, as gallery files and caches store them. `points` is flattened to x0, y0, x1, y1 and so on, and
# `ends` is `Sketch.stroke_ends`.
SKETCH_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "category": pa.string(),
        "source": pa.string(),
        "points": pa.list_(pa.float32()),
        "ends": pa.list_(pa.int32()),
    }
)
# Quick, Draw!'s layout, one [xs, ys] per stroke, as runs and exports store strokes.
STROKES_TYPE = pa.list_(pa.list_(pa.list_(pa.float32())))


def encode_sketches(sketches: Sequence[Sketch]) -> pa.RecordBatch:
    """Return one or more `sketches` as a batch with `SKETCH_SCHEMA`."""
    rows = [
        (sketch.id, sketch.category, sketch.source, sketch.points.ravel(), sketch.stroke_ends) for sketch in sketches
    ]
    return pa.record_batch([list(column) for column in zip(*rows)], schema=SKETCH_SCHEMA)


def decode_sketches(batch: pa.RecordBatch) -> Iterator[Sketch]:
    """Yield the sketches of a batch with `SKETCH_SCHEMA`. Their arrays are views of the batch, and not validated."""
    metadata_columns = (batch[name].to_pylist() for name in ("id", "category", "source"))
    rows = zip(_split_list_column(batch["points"]), _split_list_column(batch["ends"]), *metadata_columns)
    for points, stroke_ends, sketch_id, category, source in rows:
        yield Sketch(points.reshape(-1, 2), stroke_ends, sketch_id, category, source)


def compute_extents(batch: pa.RecordBatch) -> np.ndarray:
    """Return float32 [N, 2]: the width and height of each sketch of a batch with `SKETCH_SCHEMA`."""
    offsets = batch["points"].offsets.to_numpy()
    points = batch["points"].flatten().to_numpy().reshape(-1, 2)
    starts = (offsets[:-1] - offsets[0]) // 2
    return np.maximum.reduceat(points, starts) - np.minimum.reduceat(points, starts)


def decode_strokes_column(column: pa.ListArray) -> list[Sketch]:
    """Return one sketch, with no metadata, for each value of a column of `STROKES_TYPE` that has no nulls."""
    coordinates = _split_list_column(column.flatten().flatten())
    xs, ys = coordinates[0::2], coordinates[1::2]
    stroke_offsets = (column.offsets.to_numpy() - column.offsets[0].as_py()).tolist()
    return [
        Sketch(
            np.column_stack([np.concatenate(xs[start:end]), np.concatenate(ys[start:end])]),
            np.cumsum([len(stroke_xs) for stroke_xs in xs[start:end]], dtype=np.int32),
        )
        for start, end in pairwise(stroke_offsets)
    ]


def _split_list_column(column: pa.ListArray) -> list[np.ndarray]:
    """Return each list as a NumPy view. A sliced column's offsets do not start at 0."""
    offsets = column.offsets.to_numpy()
    return split_strokes(column.flatten().to_numpy(), offsets[1:] - offsets[0])
