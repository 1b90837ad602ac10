"""Turning each object's `traced_strokes` into a row of its own, which exports treat like any other pair."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..io.storage import compute_digest
from ..runs.schema import get_object_classes

TRACED_SOURCE = "traced"
# What `insert_traced_rows` reads, besides the review's flags.
TRACING_COLUMNS = [
    "photo",
    "photo_id",
    "object",
    "object_id",
    "category",
    "name",
    "borrowed",
    "confident",
    "traced_strokes",
]
# The columns that describe a gallery's sketch and its placement.
_CONSTANT_VALUES = {
    "source": TRACED_SOURCE,
    "human": False,
    "borrowed": False,
    "quality": None,
    "score": None,
    "fit": None,
    "turned": 0,
    "mirrored": False,
    "warp": 0,
    "pool": 0,
}


def is_traced(row: Mapping[str, Any]) -> bool:
    """Return whether `row`, which has `source`, was made by `insert_traced_rows`."""
    return row["source"] == TRACED_SOURCE


def insert_traced_rows(table: pa.Table, rank: int) -> pa.Table:
    """Insert a traced row after the rows of each object that has `traced_strokes`.

    Args:
        table: A result of `Run.read_flagged_tables`, with at least TRACING_COLUMNS.
        rank: The rank of the new rows, which must exceed every other.

    Returns:
        The same columns. A traced row is `rejected` only if its object or photo is.
    """
    keys = list(zip(table["photo"].to_pylist(), table["object"].to_pylist()))
    has_strokes = pc.greater(pc.list_value_length(table["traced_strokes"]), 0).to_pylist()
    row_order: list[int] = []
    best_row_indices: list[int] = []
    for _, group in groupby(range(len(table)), keys.__getitem__):
        indices = list(group)
        row_order += indices
        if has_strokes[indices[0]]:
            row_order.append(len(table) + len(best_row_indices))
            best_row_indices.append(indices[0])
    if not best_row_indices:
        return table
    traced_table = _convert_to_traced_rows(table.take(best_row_indices), rank)
    return pa.concat_tables([table, traced_table]).take(row_order)


def _convert_to_traced_rows(best_rows: pa.Table, rank: int) -> pa.Table:
    # An unsure object's trace is still a sketch of it, but its name may be wrong.
    is_named = best_rows["confident"].fill_null(True)
    object_keys = zip(best_rows["photo_id"].to_pylist(), best_rows["object_id"].to_pylist())
    new_columns = {
        **{name: [value] * len(best_rows) for name, value in (_CONSTANT_VALUES | {"rank": rank}).items()},
        "sketch_id": [f"{TRACED_SOURCE}-{compute_digest(*key)}" for key in object_keys],
        "category": pc.if_else(is_named, get_object_classes(best_rows), None),
        "name": pc.if_else(is_named, best_rows["name"], None),
        "strokes": best_rows["traced_strokes"],
        "placed_strokes": best_rows["traced_strokes"],
        "rejected": best_rows["object_rejected"],
    }
    return pa.table(
        [new_columns.get(name, best_rows[name]) for name in best_rows.column_names], schema=best_rows.schema
    )
