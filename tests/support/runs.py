"""Reading a run for comparison, and editing its rows."""

import pyarrow as pa
import pyarrow.parquet as pq


def get_sorted_rows(run, *columns):
    """Return the run's rows as dictionaries, by photo, object and rank. `columns` defaults to all."""
    table = run.table().sort_by([(name, "ascending") for name in ("photo", "object", "rank")])
    return (table.select(columns) if columns else table).to_pylist()


def overwrite_rows(run, photo, object_number=0, **values):
    """Set columns in the stored rows of one object, as if `pair` had written `values`."""
    for path in run.shards:
        table = pq.read_table(path)
        rows = [
            row | values if (row["photo"], row["object"]) == (photo, object_number) else row
            for row in table.to_pylist()
        ]
        pq.write_table(pa.Table.from_pylist(rows, table.schema), path)
