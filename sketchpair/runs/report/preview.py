"""A photo's preview: the thumbnails and sketch paths that the page shows.

A preview is a JSON object that runs store, so its keys are part of the run format. Thumbnails are base64-encoded
JPEGs, and boxes are (x0, y0, x1, y1) in the original photo's pixels.

- `photo`, `size`: the photo's thumbnail, and its original [width, height].
- The keys of the first object's preview.
- `others`: the previews of the remaining objects, if there are any.

An object's preview has these keys:

- `edges`, `box`: a thumbnail of its edge map, dark on white, and its box.
- `pairs`: for each of its rows, PAIR_COLUMNS and two SVG paths. `drawn` is the sketch in its own coordinates, and
  `placed` is the sketch in the photo's. Previews before run format 5 lack `quality`.
- `traced`: the SVG path of its traced sketch in the photo's coordinates, if it has one.
- `close`, `window`: for a small object, a close-up thumbnail and the box that it covers.
"""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...images.decode import Photo
from ...images.pixels import encode_image, fit_size, resize_image
from ...sketches.sketch import Sketch
from ..review import PhotoReview
from ..schema import Row

PAIR_COLUMNS = ("rank", "score", "quality", "sketch_id", "category", "human", "mirrored")
# The longer side of each thumbnail, in pixels. A scene is a photo with several objects.
PHOTO_THUMBNAIL_SIZE = 200
SCENE_THUMBNAIL_SIZE = 360
CLOSE_UP_THUMBNAIL_SIZE = 160
EDGE_THUMBNAIL_SIZE = 128
THUMBNAIL_JPEG_QUALITY = 70
PATH_TOLERANCE = 1.0  # in 255ths of a sketch's longer side
# cards.js duplicates CLOSE_UP_MARGIN and MAX_CLOSE_UP_FRACTION.
CLOSE_UP_MARGIN = 0.12  # around the object's box, as a fraction of its longer side
MAX_CLOSE_UP_FRACTION = 0.6  # of the photo's longer side. A larger object is clear enough in the photo's thumbnail
MIN_CLOSE_UP_HALF_SIZE = 4  # decoded pixels
_PHOTO_KEYS = ("photo", "size")


def create_preview(
    photo: Photo, edge_maps: Sequence[np.ndarray], rows_by_object: Sequence[Sequence[Row]]
) -> dict[str, Any]:
    """Create the preview of a paired photo.

    Args:
        photo: The decoded photo.
        edge_maps: For each object, uint8 [H, W] with bright edges on black.
        rows_by_object: For each object, its rows by rank. There must be at least one object, and none without rows.

    Returns:
        The preview, which the module's docstring describes.
    """
    thumbnail_size = SCENE_THUMBNAIL_SIZE if len(rows_by_object) > 1 else PHOTO_THUMBNAIL_SIZE
    photo_fields = {"photo": _encode_thumbnail(photo.pixels, thumbnail_size), "size": [photo.width, photo.height]}
    object_previews = [
        _create_object_preview(photo, edge_map, rows) for edge_map, rows in zip(edge_maps, rows_by_object)
    ]
    return join_preview(photo_fields, object_previews)


def join_preview(preview: Mapping[str, Any], object_previews: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return a preview with the `photo` and `size` of `preview`, and these objects. There must be at least one."""
    first_object, *other_objects = object_previews
    joined_preview = {key: preview[key] for key in _PHOTO_KEYS} | dict(first_object)
    if other_objects:
        joined_preview["others"] = other_objects
    return joined_preview


def split_preview(preview: Mapping[str, Any], review: PhotoReview | None = None) -> list[dict[str, Any]]:
    """Split a photo's preview into those of its objects.

    Args:
        preview: The photo's preview.
        review: The photo's review, keyed by object number. A corrected object gets the preview of its correction.

    Returns:
        The preview of each object, indexed by object number.
    """
    first_object = {key: value for key, value in preview.items() if key not in (*_PHOTO_KEYS, "others")}
    object_previews = [first_object, *preview.get("others", ())]
    object_reviews = review.objects if review else {}
    for number in range(len(object_previews)):
        if number in object_reviews and object_reviews[number].corrected_preview:
            object_previews[number] = object_reviews[number].corrected_preview
    return object_previews


def _create_object_preview(photo: Photo, edge_map: np.ndarray, rows: Sequence[Row]) -> dict[str, Any]:
    pairs = [
        row.to_dict(PAIR_COLUMNS)
        | {"drawn": row.oriented_sketch.to_svg_path(), "placed": _format_simplified_path(row.placed_strokes)}
        for row in rows
    ]
    box = rows[0].box
    edge_thumbnail = _encode_thumbnail(255 - edge_map, EDGE_THUMBNAIL_SIZE)
    preview = {"edges": edge_thumbnail, "box": box, "pairs": pairs} | _create_close_up(photo, box)
    if rows[0].traced_strokes is not None:
        preview["traced"] = _format_simplified_path(rows[0].traced_strokes)
    return preview


def _format_simplified_path(sketch: Sketch) -> str:
    """Return the SVG path of `sketch` without the points that a tile cannot show, which fitting and tracing add."""
    return sketch.simplified(PATH_TOLERANCE).stretch_to_box(sketch.box).to_svg_path()


def _create_close_up(photo: Photo, box: Sequence[float]) -> dict[str, Any]:
    """Return the keys `close` and `window` for the object in `box`, or no keys if it needs no close-up."""
    corners = np.reshape(box, (2, 2)) / photo.scale  # [[x0, y0], [x1, y1]] in decoded pixels
    height, width = photo.pixels.shape[:2]
    half_size = max((0.5 + CLOSE_UP_MARGIN) * np.ptp(corners, axis=0).max(), MIN_CLOSE_UP_HALF_SIZE)
    if 2 * half_size > MAX_CLOSE_UP_FRACTION * max(width, height):
        return {}
    square = corners.mean(0) + np.array([[-half_size], [half_size]])
    window = np.clip(np.rint(square), 0, (width, height)).astype(int)
    (x0, y0), (x1, y1) = window
    return {
        "close": _encode_thumbnail(photo.pixels[y0:y1, x0:x1], CLOSE_UP_THUMBNAIL_SIZE),
        "window": (window * photo.scale).round(1).ravel().tolist(),
    }


def _encode_thumbnail(pixels: np.ndarray, max_size: int) -> str:
    height, width = pixels.shape[:2]
    thumbnail = resize_image(pixels, *fit_size(width, height, max_size))
    return base64.b64encode(encode_image(thumbnail, ".jpg", quality=THUMBNAIL_JPEG_QUALITY)).decode()
