"""An object's mask in an exported photo, as polygons and as an image."""

from collections.abc import Sequence

import numpy as np

from ..geometry import compute_box_areas, rasterize_polygons
from ..runs.schema import Row
from .rendering import PhotoView


def get_mask_polygons(row: Row, view: PhotoView) -> list[np.ndarray]:
    """Return the polygons [N, 2] of the object's `outline` in pixels of `view`, or its box if it has none."""
    x0, y0, x1, y1 = row.box
    polygons = [polygon for polygon in row.outline or () if len(polygon) >= 6]  # three vertices
    return [view.transform_points(polygon) for polygon in polygons or [[x0, y0, x1, y0, x1, y1, x0, y1]]]


def draw_mask(row: Row, view: PhotoView) -> np.ndarray:
    """Return the object's mask as bool [H, W], the size of `view`."""
    return rasterize_polygons(get_mask_polygons(row, view), view.pixels.shape[:2])


def draw_instance_map(rows: Sequence[Row], view: PhotoView) -> np.ndarray:
    """Return an image [H, W] that is `object` + 1 on the mask of each of `rows`, and otherwise 0.

    Where masks overlap, the object with the smaller box is on top. The type is uint8, or uint16 if a value needs it.
    """
    instance_map = np.zeros(view.pixels.shape[:2], np.min_scalar_type(max(row.object for row in rows) + 1))
    for row in sorted(rows, key=lambda row: -compute_box_areas(np.array(row.box))):
        instance_map[draw_mask(row, view)] = row.object + 1
    return instance_map
