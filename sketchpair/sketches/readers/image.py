"""Raster images of one sketch each: exports from a drawing program, scans, and photos of paper."""

from collections.abc import Iterator

from ...images.decode import load_photo
from ..sketch import Sketch
from ..tracing import binarize_page, trace_strokes
from .sketch_file import SketchFile

_MAX_DECODE_SIZE = 1024


def parse_file(file: SketchFile) -> Iterator[Sketch]:
    """Yield the traced sketch of `file`. Raise NotASketchError for a photo, and ValueError for a blank page."""
    strokes = trace_strokes(binarize_page(load_photo(file.path, _MAX_DECODE_SIZE).pixels))
    if not strokes:
        raise ValueError("the page is blank")
    yield Sketch.from_strokes(strokes, file.name, file.category).simplified(tolerance=1)
