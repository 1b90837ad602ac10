"""Quick, Draw! in the format of Kaggle's doodle competition: CSV with a `drawing` column of JSON."""

import io
from collections.abc import Iterator

from ...io.csv_files import read_csv_rows
from ..sketch import Sketch
from . import ndjson
from .sketch_file import WEB_PAGE_REASON, SketchFile, SkippedSketch, parse_or_skip


def parse_file(file: SketchFile) -> Iterator[Sketch | SkippedSketch]:
    """Yield the sketches of `file`. A table with no `drawing` column has none: galleries often include such tables."""
    with io.TextIOWrapper(file.open_binary(), encoding="utf-8-sig", newline="") as text:
        rows = read_csv_rows(text, file.name)
        _, header = next(rows, (0, []))
        columns = [cell.lower() for cell in header]
        if columns and columns[0].startswith(("<!doctype", "<html")):
            raise ValueError(WEB_PAGE_REASON)
        if "drawing" not in columns:
            return
        for line_number, cells in rows:
            record = dict(zip(columns, cells))
            yield from parse_or_skip(file.format_id(line_number), _parse_row, record, file, line_number)


def _parse_row(record: dict[str, str], file: SketchFile, line_number: int) -> Sketch | None:
    strokes = ndjson.parse_json(record.get("drawing", ""), line_number)
    return ndjson.parse_record(record | {"drawing": strokes}, file, line_number)
