"""A run whose qualities, names and traces are known constants, whatever the pipeline computes."""

from dataclasses import replace
from itertools import groupby
from operator import attrgetter

import numpy as np
import pyarrow.parquet as pq

from sketchpair import Run, Sketch
from sketchpair.runs.previews import format_preview_line
from sketchpair.runs.quality import DEFAULT_MIN_QUALITY
from sketchpair.runs.report.page import write_report
from sketchpair.runs.report.preview import create_preview
from sketchpair.runs.schema import rows_to_table, table_to_rows

from .synthetic import draw_boxes, save_image

LOW, HIGH = DEFAULT_MIN_QUALITY / 2, (1 + DEFAULT_MIN_QUALITY) / 2
UNIT_SQUARE = Sketch.from_strokes([[(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)]])
# For each object: its category, its box in a 400 x 300 photo, its qualities by rank, and other columns.
OBJECTS_BY_PHOTO = {
    "fox.png": [("cat", (20, 20, 220, 220), (LOW, HIGH, 1.0), {"name": "fox", "borrowed": True})],
    "poor.png": [("fish", (20, 60, 380, 200), (LOW / 2, LOW / 2, LOW / 2), {})],
    "street.png": [
        ("house", (0, 0, 300, 200), (LOW, LOW, LOW), {}),
        ("cat", (300, 200, 390, 290), (HIGH, HIGH, HIGH), {}),
    ],
    "unsure.png": [("house", (50, 50, 250, 250), (0.0, 0.0, 0.0), {"confident": False})],
}


def create_judged_run(pair, directory):
    """Pair OBJECTS_BY_PHOTO with k=3. Each object's outline and trace are its box."""
    lines = ["photo,class,x0,y0,x1,y1"]
    for name, objects in OBJECTS_BY_PHOTO.items():
        save_image(draw_boxes([(category, box) for category, box, *_ in objects]), directory / "images" / name)
        lines += [",".join(map(str, [name, category, *box])) for category, box, *_ in objects]
    (directory / "boxes.csv").write_text("\n".join(lines))
    run = pair(directory / "images", out=directory / "run", annotations=directory / "boxes.csv")

    def get_columns(row):
        _, box, qualities, columns = OBJECTS_BY_PHOTO[row.photo][row.object]
        trace = UNIT_SQUARE.stretch_to_box(box)
        outline = [trace.points.ravel().tolist()]
        defaults = {"confident": True, "undetected_area": None, "outline": outline, "traced_strokes": trace}
        return defaults | {"quality": qualities[row.rank - 1]} | columns

    return rewrite_rows(run, get_columns)


def rewrite_rows(run, get_columns):
    """Replace the columns that `get_columns(row)` returns in the shards, previews and report, and reopen the run."""
    for shard in run.shards:
        rows = [replace(row, **get_columns(row)) for row in table_to_rows(run.read_shard(shard))]
        pq.write_table(rows_to_table(rows), shard)
        lines = []
        for name, photo_rows in groupby(rows, attrgetter("photo")):
            rows_by_object = [list(group) for _, group in groupby(photo_rows, attrgetter("object"))]
            photo = run.get_source_photo(rows_by_object[0][0]).decode(None)
            edge_maps = [np.zeros((16, 16), np.uint8)] * len(rows_by_object)
            lines.append(format_preview_line(name, create_preview(photo, edge_maps, rows_by_object)))
        run.get_previews_path(shard).write_text("".join(lines))
    run = Run.open(run)
    write_report(run)
    return run
