"""Quick, Draw!'s ndjson files, simplified or raw. Only the `drawing` key is required."""

import io
import json
from collections.abc import Iterator, Mapping
from itertools import accumulate, chain
from typing import Any

import numpy as np

from ..sketch import QUICKDRAW_SIZE, Sketch, validate_points
from .sketch_file import WEB_PAGE_REASON, SketchFile, SkippedSketch, parse_or_skip

MAX_LINE_LENGTH = 32_000_000
# A sketch with no timestamps whose largest coordinate is from this value to QUICKDRAW_SIZE is already simplified.
_MIN_SIMPLIFIED_SIZE = 250


def parse_file(file: SketchFile) -> Iterator[Sketch | SkippedSketch]:
    """Yield the sketches of `file`, and raise ValueError at a line that shows it to be in another format."""
    with io.TextIOWrapper(file.open_binary(), encoding="utf-8-sig") as text:
        lines = iter(lambda: text.readline(MAX_LINE_LENGTH), "")
        for line_number, line in enumerate(lines, 1):
            if len(line) >= MAX_LINE_LENGTH or line.lstrip().startswith("<"):
                parse_json(line, line_number)  # outside `parse_or_skip`, so that its error ends the file
            if line.strip():
                yield from parse_or_skip(file.format_id(line_number), parse_line, line, file, line_number)


def parse_line(line: str | bytes, file: SketchFile, line_number: int) -> Sketch | None:
    """Decode one line as JSON, and apply `parse_record`."""
    return parse_record(parse_json(line, line_number), file, line_number)


def parse_json(text: str | bytes, line_number: int) -> Any:
    """Decode `text`, or raise ValueError with the likely cause and `line_number`."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        if len(text) >= MAX_LINE_LENGTH:
            raise ValueError(f"line {line_number} is longer than {MAX_LINE_LENGTH:,} characters") from error
        if text.lstrip()[:1] in ("<", b"<"):
            raise ValueError(WEB_PAGE_REASON) from error
        raise ValueError(f"line {line_number} is truncated, or is not JSON") from error


def parse_record(record: Mapping[str, Any], file: SketchFile, line_number: int) -> Sketch | None:
    """Convert one Quick, Draw! record.

    Args:
        record: Has `drawing`, one [xs, ys] or [xs, ys, times] per stroke, and optionally `key_id`, `word` and
            `recognized`.
        file: The file that the record is from.
        line_number: The record's line, starting at 1.

    Returns:
        The simplified sketch, or None if `file.only_recognized` omits it.

    Raises:
        ValueError: The record is malformed.
    """
    try:
        sketch_id = str(record.get("key_id") or file.format_id(line_number))
        category = str(record.get("word") or "").strip() or file.category
        source = file.get_source(sketch_id, category)
        if not file.is_included(source, is_recognized=str(record.get("recognized")).lower() != "false"):
            return None
        strokes = [stroke for stroke in record["drawing"] if len(stroke[0])]
        if any(len(stroke[0]) != len(stroke[1]) for stroke in strokes):
            raise ValueError("a stroke has different numbers of x and y coordinates")
        points = np.array([list(chain.from_iterable(stroke[axis] for stroke in strokes)) for axis in (0, 1)]).T
        stroke_ends = np.array(list(accumulate(len(stroke[0]) for stroke in strokes)), np.int32)
        sketch = Sketch(validate_points(points), stroke_ends, sketch_id, category, source)
    except (KeyError, TypeError, IndexError, AttributeError) as error:
        raise ValueError(f'line {line_number} has no "drawing" that is a list of [xs, ys] strokes') from error
    except ValueError as error:
        raise ValueError(f"line {line_number}: {error}") from error
    has_timestamps = len(strokes[0]) != 2
    is_simplified = not has_timestamps and points.min() >= 0 and _MIN_SIMPLIFIED_SIZE <= points.max() <= QUICKDRAW_SIZE
    return sketch if is_simplified else sketch.simplified()
