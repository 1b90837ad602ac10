"""Arithmetic on boxes, masks and polygons.

A box is x0, y0, x1, y1 along the last axis, with y pointing down. The pixel in row i and column j covers the box
(j, i, j + 1, i + 1), so x1 and y1 are exclusive.
"""

import math
from collections.abc import Iterable

import cv2
import numpy as np

type Box = tuple[float, float, float, float]

_MIN_UNION_AREA = 1e-300  # gives two empty boxes an IoU of 0
_SUBPIXEL_BITS = 4  # of the fixed-point vertices that OpenCV takes


def compute_box_areas(boxes: np.ndarray) -> np.ndarray:
    """Return the areas [...] of `boxes` [..., 4]. The area is 0 if x1 < x0 or y1 < y0."""
    return np.maximum(boxes[..., 2:] - boxes[..., :2], 0).prod(-1)


def compute_intersection_areas(boxes: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Return the areas [...] of the intersections of `boxes` [..., 4] with `box` [4]."""
    top_left = np.maximum(boxes[..., :2], box[:2])
    bottom_right = np.minimum(boxes[..., 2:], box[2:])
    return compute_box_areas(np.concatenate([top_left, bottom_right], -1))


def compute_ious(boxes: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Return the intersection over union [...] of each of `boxes` [..., 4] with `box` [4]."""
    intersections = compute_intersection_areas(boxes, box)
    unions = compute_box_areas(boxes) + compute_box_areas(box) - intersections
    return intersections / np.maximum(unions, _MIN_UNION_AREA)


def compute_iou(first: np.ndarray, second: np.ndarray) -> float:
    """Return the intersection over union of two boxes [4]."""
    return float(compute_ious(first, second))


def compute_mask_box(mask: np.ndarray) -> np.ndarray:
    """Return the float64 bounding box [4] of bool `mask` [H, W], which must have a True pixel."""
    columns, rows = np.flatnonzero(mask.any(0)), np.flatnonzero(mask.any(1))
    return np.array([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1], np.float64)


def get_center_square(box: np.ndarray) -> np.ndarray:
    """Return the largest square [4] at the center of the integer `box` [4], with its offset rounded down."""
    size = box[2:] - box[:2]
    origin = box[:2] + (size - size.min()) // 2
    return np.concatenate([origin, origin + size.min()])


def rasterize_polygons(polygons: Iterable[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Fill the union of polygons.

    Args:
        polygons: The x and y [N, 2] of each polygon's vertices, in pixels.
        shape: The mask's height and width.

    Returns:
        A bool mask [H, W].
    """
    mask = np.zeros(shape, np.uint8)
    for polygon in polygons:  # one per call, since OpenCV's even-odd rule would leave overlaps empty
        vertices = np.rint(2**_SUBPIXEL_BITS * (polygon - 0.5)).astype(np.int32)  # its pixel centers are integers
        cv2.fillPoly(mask, [vertices], 1, shift=_SUBPIXEL_BITS)
    return mask.view(bool)


def resample_polyline(points: np.ndarray, spacing: float) -> np.ndarray:
    """Return two or more evenly spaced points along `points` [N, 2], about `spacing` apart, including both ends."""
    distances = np.concatenate([[0], np.hypot(*np.diff(points, axis=0).T).cumsum()])
    samples = np.linspace(0, distances[-1], max(round(distances[-1] / spacing), 1) + 1)
    return np.column_stack([np.interp(samples, distances, coordinates) for coordinates in points.T])


def smooth_polyline(points: np.ndarray, sigma: float, *, is_closed: bool) -> np.ndarray:
    """Return `points` [N, 2] after a Gaussian filter of `sigma` points. The ends of an open line do not move."""
    radius = math.ceil(3 * sigma)
    kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    pad_width = ((radius, radius), (0, 0))
    padded = (
        np.pad(points, pad_width, "wrap") if is_closed else np.pad(points, pad_width, "reflect", reflect_type="odd")
    )
    return np.column_stack([np.convolve(coordinates, kernel / kernel.sum(), "valid") for coordinates in padded.T])
