"""Rasterizing sketches. Images are uint8 with ink 255 on a background of 0, so that zero padding is blank."""

import math
from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from .sketch import MARGIN_FRACTION, Sketch, split_strokes

# Increment when a change to this module, or to a geometric method of `Sketch`, changes any pixel. It is part of the
# cache key of everything that is computed from rasterized sketches.
RASTER_VERSION = 1

INK_THRESHOLD = 64  # an anti-aliased pixel above this value counts as ink

_SUBPIXEL_BITS = 4  # OpenCV takes fixed-point coordinates, here in sixteenths of a pixel
_SUPERSAMPLED_SIZE = 192  # smaller images are supersampled to at least this size,
_MAX_SUPERSAMPLING = 4  # but by no more than this factor
_OUTLINE_MAX_GAP = 5  # pixels
_CONTACT_SHEET_LINE_WIDTHS_PER_CELL = 80


def rasterize_sketch(sketch: Sketch, width: int, height: int, line_width: float) -> np.ndarray:
    """Draw a sketch at its own coordinates. Pixel (0, 0) covers 0 to 1 on both axes.

    Args:
        sketch: The sketch, in pixels of the output.
        width: The output's width.
        height: The output's height.
        line_width: The stroke width in pixels.

    Returns:
        uint8 [height, width], anti-aliased, with ink 255 on 0.
    """
    # OpenCV supports only integer thicknesses and its anti-aliasing is slow, so small images are drawn larger without
    # it and then averaged down.
    scale = min(_MAX_SUPERSAMPLING, math.ceil(_SUPERSAMPLED_SIZE / max(width, height)))
    thickness = max(1, round(line_width * scale) - 1)  # OpenCV's lines are one pixel wider than their thickness
    canvas = np.zeros((height * scale, width * scale), np.uint8)
    fixed_points = ((sketch.points * scale - 0.5) * (1 << _SUBPIXEL_BITS)).astype(np.int32)
    strokes = [
        stroke if len(stroke) > 1 else stroke.repeat(2, 0) for stroke in split_strokes(fixed_points, sketch.stroke_ends)
    ]
    if scale == 1:
        cv2.polylines(canvas, strokes, False, 255, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)
    if scale > 1 or thickness == 1:  # an anti-aliased line of thickness 1 draws nothing for a dot
        cv2.polylines(canvas, strokes, False, 255, thickness, cv2.LINE_8, _SUBPIXEL_BITS)
    return canvas if scale == 1 else cv2.resize(canvas, (width, height), interpolation=cv2.INTER_AREA)


def render(sketch: Sketch, size: int = 256, line_width: float = 3.0) -> np.ndarray:
    """Draw a sketch centered on a square, inside a margin.

    Args:
        sketch: The sketch, at any position and scale.
        size: The output's width and height.
        line_width: The stroke width in pixels.

    Returns:
        uint8 [size, size] with ink 255 on 0.
    """
    return rasterize_sketch(sketch.centred(size, MARGIN_FRACTION), size, size, line_width)


def render_batch(sketches: Iterable[Sketch], size: int, line_width: float) -> np.ndarray:
    """Apply `render` to each of N `sketches`, and return uint8 [N, size, size]."""
    return np.stack([render(sketch, size, line_width) for sketch in sketches])


def render_contact_sheet(rows: Sequence[Sequence[Sketch]], size: int = 128) -> np.ndarray:
    """Render sketches in a grid.

    Args:
        rows: The sketches of each row. Shorter rows are padded on the right.
        size: The width and height of one cell in pixels.

    Returns:
        uint8 [row count * size, column count * size] with ink 255 on 0.
    """
    line_width = size / _CONTACT_SHEET_LINE_WIDTHS_PER_CELL
    sheet = np.zeros((len(rows) * size, max(map(len, rows)) * size), np.uint8)
    for row_pixels, sketches in zip(np.split(sheet, len(rows)), rows):
        row_pixels[:, : len(sketches) * size] = np.hstack([render(sketch, size, line_width) for sketch in sketches])
    return sheet


def compute_silhouette(image: np.ndarray, max_gap: int) -> np.ndarray:
    """Fill everything that the lines of an image enclose.

    Args:
        image: uint8 [H, W] with ink 255 on 0.
        max_gap: Gaps between lines of up to this many pixels are closed first.

    Returns:
        uint8 [H, W], 255 inside and 0 outside.
    """
    closed = cv2.morphologyEx(image, cv2.MORPH_CLOSE, np.ones((max_gap, max_gap), np.uint8))
    contours = cv2.findContours((closed > INK_THRESHOLD).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    return cv2.drawContours(np.zeros_like(image), contours, -1, 255, cv2.FILLED)


def emphasize_outline(image: np.ndarray, inner_intensity: float) -> np.ndarray:
    """Draw the border of an image's silhouette at full intensity, over its dimmed lines.

    Args:
        image: uint8 [H, W] with ink 255 on 0.
        inner_intensity: The factor in [0, 1] that the image's lines are multiplied by.

    Returns:
        uint8 [H, W] with ink 255 on 0.
    """
    silhouette = compute_silhouette(image, _OUTLINE_MAX_GAP)
    border = cv2.morphologyEx(silhouette, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return np.maximum(border, cv2.convertScaleAbs(image, alpha=inner_intensity))


def center_image(image: np.ndarray, size: int) -> np.ndarray:
    """Scale and pad an image, such as an edge map, to the layout that `render` gives a sketch.

    Args:
        image: [H, W] with a background of 0.
        size: The output's width and height.

    Returns:
        [size, size] of the same dtype.
    """
    scale = size * (1 - 2 * MARGIN_FRACTION) / max(image.shape)
    height, width = (max(1, round(length * scale)) for length in image.shape)
    canvas = np.zeros((size, size), image.dtype)
    top, left = (size - height) // 2, (size - width) // 2
    canvas[top : top + height, left : left + width] = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
    return canvas
