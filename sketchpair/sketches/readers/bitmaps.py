"""Quick, Draw!'s .npy files: one 28 x 28 bitmap per row, with ink 255 on 0."""

from collections.abc import Iterator

import cv2
import numpy as np

from ..sketch import Sketch
from ..tracing import trace_strokes
from .sketch_file import SketchFile, SkippedSketch

_BITMAP_SHAPE = (28, 28)
_FLAT_BITMAP_SHAPE = (28 * 28,)
_TRACING_SHAPE = (112, 112)


def parse_file(file: SketchFile) -> Iterator[Sketch | SkippedSketch]:
    """Yield the traced bitmaps of `file`, and raise ValueError if it is not an array of bitmaps."""
    try:
        bitmaps = np.lib.format.open_memmap(file.path, mode="r")
    except (ValueError, TypeError, SyntaxError) as error:
        raise ValueError("the file is truncated, or is not a .npy file of bitmaps") from error
    if bitmaps.shape[1:] not in (_FLAT_BITMAP_SHAPE, _BITMAP_SHAPE) or bitmaps.dtype != np.uint8:
        raise ValueError(f"the array must hold uint8 bitmaps of 28 x 28, got {bitmaps.dtype} {list(bitmaps.shape)}")
    for sketch_number, bitmap in enumerate(bitmaps, 1):
        sketch_id = file.format_id(sketch_number)
        upsampled = cv2.resize(bitmap.reshape(_BITMAP_SHAPE), _TRACING_SHAPE, interpolation=cv2.INTER_CUBIC)
        if strokes := trace_strokes(upsampled > upsampled.max() // 2):
            yield Sketch.from_strokes(strokes, sketch_id, file.category, file.get_source()).simplified()
        else:
            yield SkippedSketch(sketch_id, "the bitmap is blank")
