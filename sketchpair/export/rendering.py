"""Rendering sketches to match an exported photo: its crop and scale, the drawing style, and multi-object scenes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ..errors import InvalidArgumentError
from ..geometry import compute_box_areas, compute_intersection_areas
from ..images.pixels import resize_image
from ..io.storage import hash_to_fraction
from ..runs.schema import Row
from ..sketches.raster import compute_silhouette, rasterize_sketch
from ..sketches.sketch import MARGIN_FRACTION, MIN_EXTENT, Sketch
from . import SQUARE_MODES
from .captions import format_caption, validate_template
from .traced_rows import TRACED_SOURCE

MIN_EXPORT_SIZE, MAX_EXPORT_SIZE = 16, 16384
MAX_LINE_WIDTH = 200
_CROP_MARGIN_FRACTION = 0.08  # of the object's longer side, on every side of a square crop
_PEN_MARGIN_FRACTION = 0.01  # the same for a crop that needs padding: room for the width of the outermost lines
_BOX_TOLERANCE_PIXELS = 0.01  # by which rounding can make a box that spans the photo exceed it
_NATIVE_CANVAS_SIZE = 256  # of a square canvas, if the photo keeps its native size
# The default line width is a 140th of the canvas, and at least 3 px. That would fill in a small sketch, so it is also
# at most a 20th of the sketch.
_CANVAS_SIZE_PER_LINE_WIDTH = 140
_MIN_DEFAULT_LINE_WIDTH = 3.0
_SKETCH_SIZE_PER_LINE_WIDTH = 20
# A scene's occlusion.
_MAX_GAP_FRACTION = 0.09  # of a sketch's longer side: the widest gap between strokes that its silhouette closes
_MIN_GAP_PIXELS = 3
_MIN_CONTAINED_FRACTION = 0.85  # of a box's area, above which it counts as inside another box
_MIN_MASK_MARGIN_FRACTION = 0.15  # of two silhouettes' overlap, by which one mask must exceed the other to be nearer

type LineWidth = float | tuple[float, float] | str


def parse_line_width(line_width: LineWidth) -> tuple[float, float]:
    """Return the minimum and the maximum in pixels of a width, a pair of widths, or a string such as "3" or "2-8".

    Raises:
        InvalidArgumentError: If `line_width` is malformed, descending or outside (0, MAX_LINE_WIDTH].
    """
    message = (
        f"`line_width` must be a width or an ascending range such as 2-8, in (0, {MAX_LINE_WIDTH}], got {line_width!r}."
    )
    try:
        values = line_width.split("-") if isinstance(line_width, str) else np.ravel(line_width).tolist()
        minimum, maximum = map(float, values * 2 if len(values) == 1 else values)
    except ValueError, TypeError:
        raise InvalidArgumentError(message) from None
    if not 0 < minimum <= maximum <= MAX_LINE_WIDTH:
        raise InvalidArgumentError(message)
    return minimum, maximum


def get_width_quantile(*rows: Row) -> float:
    """Return the position in [0, 1) within a range of line widths for the image that draws `rows`, from their hash."""
    return hash_to_fraction(repr([(row.photo_sha256, row.object, row.rank) for row in rows]).encode())


@dataclass(frozen=True)
class PhotoView:
    """A resized and possibly cropped photo, with the mapping `point * scale + offset` from the original's pixels.

    Attributes:
        pixels: uint8 [H, W, 3], RGB.
        scale: float [2], for x and y.
        offset: float [2], in pixels of the view.
    """

    pixels: np.ndarray
    scale: np.ndarray
    offset: np.ndarray

    @classmethod
    def from_photo(cls, pixels: np.ndarray, row: Row) -> PhotoView:
        """Return the view whose `pixels` are the whole photo of `row`, at any size."""
        height, width = pixels.shape[:2]
        return cls(pixels, np.divide((width, height), (row.width, row.height)), np.zeros(2))

    @property
    def size(self) -> tuple[int, int]:
        """Width and height."""
        return self.pixels.shape[1], self.pixels.shape[0]

    def transform_points(self, points: ArrayLike) -> np.ndarray:
        """Map x, y coordinates of the original photo, flat or [N, 2], to float [N, 2] in the view."""
        return np.reshape(points, (-1, 2)) * self.scale + self.offset

    def transform_box(self, box: Sequence[float]) -> list[float]:
        """Map x0, y0, x1, y1 of the original photo to the view, rounded to two decimals."""
        return self.transform_points(box).ravel().round(2).tolist()

    def flip(self) -> PhotoView:
        """Return the view mirrored left to right. Its x scale is negative, so a transformed box has x0 > x1."""
        return PhotoView(cv2.flip(self.pixels, 1), self.scale * (-1, 1), self.offset * (-1, 1) + (self.size[0], 0))

    def crop_square(self, box: Sequence[float], size: int, keeps_context: bool = False) -> PhotoView:
        """Return a square view around `box`, padded with white only if the box cannot fit otherwise.

        Args:
            box: x0, y0, x1, y1 in pixels of the original photo.
            size: The side of the result in pixels, or 0 not to resize the crop.
            keeps_context: Whether the square is as large as the photo allows, and as near its center as the box allows.
                Otherwise it is tight around the box.
        """
        top_left, bottom_right = self.transform_points(box)
        box_size, view_size = (bottom_right - top_left).max(), np.array(self.size)
        size_with_margin = box_size * (1 + 2 * _CROP_MARGIN_FRACTION)
        if box_size > view_size.min() + _BOX_TOLERANCE_PIXELS:
            crop_size = min(int(np.ceil(box_size * (1 + 2 * _PEN_MARGIN_FRACTION))) + 1, int(view_size.max()))
        elif keeps_context:
            crop_size = int(view_size.min())
        else:
            crop_size = min(int(np.ceil(max(size_with_margin, box_size + 1))), int(view_size.min()))
        origin = (top_left + bottom_right - crop_size) / 2  # centered on the box
        if keeps_context:
            # The crop moves towards the center of the view, as far as leaves the box its margin.
            max_shift = np.maximum(
                (crop_size - (bottom_right - top_left)) / 2 - _CROP_MARGIN_FRACTION * box_size - 1, 0
            )
            origin += np.clip((view_size - crop_size) / 2 - origin, -max_shift, max_shift)
        # On each axis, the crop is kept inside the view or, if it is larger, centered on the view.
        clipped_origin = np.clip(np.rint(origin), 0, np.maximum(view_size - crop_size, 0))
        origin = np.where(crop_size <= view_size, clipped_origin, (view_size - crop_size) // 2)
        translation = np.array([[1, 0, -origin[0]], [0, 1, -origin[1]]], np.float64)
        crop = cv2.warpAffine(
            self.pixels, translation, (crop_size, crop_size), flags=cv2.INTER_NEAREST, borderValue=(255, 255, 255)
        )
        output_size = size or crop_size
        zoom = output_size / crop_size
        return PhotoView(resize_image(crop, output_size, output_size), self.scale * zoom, (self.offset - origin) * zoom)


@dataclass(frozen=True)
class ExportStyle:
    """How pairs are rendered and captioned.

    Attributes:
        size: The maximum of the photo's longer side in pixels, or 0 for its native size.
        placed: Whether a sketch lies on its object. Otherwise it is centered on its canvas.
        ink: The color of the strokes, "white" or "black". The background is the other.
        square_canvas: Whether a centered sketch gets a square canvas, instead of one with the photo's shape.
        square: Crops the photo and the sketch to a square that holds the object and its ink: "photo" for the largest,
            and "subject" for a tight one. None does not crop.
        scenes: Whether all objects of a photo are drawn in one image.
        line_width: In pixels, or a range as `parse_line_width` takes it. None scales it with the canvas and the sketch.
        caption: A template for `captions.format_caption`, which overrides the captions that the run stores.
        captions: Captions by photo name, which override the template too.

    Raises:
        InvalidArgumentError: If a field is out of range, or `scenes` is set without `placed`.
    """

    size: int = 512
    placed: bool = True
    ink: str = "white"
    square_canvas: bool = False
    square: str | None = None
    scenes: bool = False
    line_width: LineWidth | None = None
    caption: str | None = None
    captions: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.ink not in ("white", "black"):
            raise InvalidArgumentError(f"`ink` must be 'white' or 'black', got {self.ink!r}.")
        if self.size != 0 and not MIN_EXPORT_SIZE <= self.size <= MAX_EXPORT_SIZE:
            raise InvalidArgumentError(
                f"`size` must be in [{MIN_EXPORT_SIZE}, {MAX_EXPORT_SIZE}] or native (0 in Python), got {self.size}."
            )
        if self.line_width is not None:
            parse_line_width(self.line_width)
        if self.square not in (None, "photo", "subject"):
            raise InvalidArgumentError(f"`square` must be one of {', '.join(SQUARE_MODES)}, got {self.square!r}.")
        if self.scenes and not self.placed:
            raise InvalidArgumentError("`scenes=True` places each sketch on its object, so it needs `placed=True`.")
        validate_template(self.caption or "")

    def get_caption(self, *rows: Row) -> str | None:
        """Return the user's caption, filled template or stored caption, if any. `rows` has one row per object."""
        if user_caption := self.captions.get(rows[0].photo):
            return user_caption
        if self.caption is not None:
            return format_caption(self.caption, rows, self.scenes)
        return rows[0].caption or None

    def get_canvas_size(self, view: PhotoView) -> tuple[int, int]:
        """Return the width and height of the sketch images that accompany `view`."""
        if self.square_canvas and not self.placed:
            size = self.size or _NATIVE_CANVAS_SIZE
            return size, size
        return view.size

    def position_sketch(self, row: Row, view: PhotoView, kind: str | None = None) -> Sketch:
        """Return the sketch of `row` in pixels of its canvas: on its object in `view`, or centered.

        Args:
            row: A pair.
            view: The view of its photo. A placed sketch is stretched with it, and a centered one is not.
            kind: "human" for the drawing in its own proportions, or else `placed_strokes`. The default is
                `get_sketch_kind(row)`.
        """
        is_drawn_as_is = (kind or self.get_sketch_kind(row)) == "human"
        sketch = row.oriented_sketch if is_drawn_as_is else row.placed_strokes
        if self.placed:
            sketch = _scale_into_box(sketch, row.box) if is_drawn_as_is else sketch
            return sketch.with_points(view.transform_points(sketch.points))
        width, height = self.get_canvas_size(view)
        size = min(width, height)
        sketch = sketch.centred(size, MARGIN_FRACTION)
        return sketch.with_points(sketch.points + np.array([width - size, height - size]) / 2)

    def get_sketch_kind(self, row: Row) -> str:
        """Return the one of `sketch_mix.SKETCH_KINDS` that this style draws for `row`."""
        return "traced" if row.source == TRACED_SOURCE else "fitted" if self.placed else "human"

    def draw_sketch(self, sketch: Sketch, view: PhotoView, width_quantile: float = 0.5) -> np.ndarray:
        """Rasterize a result of `position_sketch` as uint8 [H, W], with ink 255 whatever `ink` is."""
        width, height = self.get_canvas_size(view)
        return rasterize_sketch(sketch, width, height, self.get_line_width(sketch, max(width, height), width_quantile))

    def get_line_width(self, sketch: Sketch, canvas_size: int, width_quantile: float) -> float:
        """Return a line width in pixels.

        Args:
            sketch: A positioned sketch.
            canvas_size: The longer side of its canvas.
            width_quantile: In [0, 1]. It selects from a range of widths, of which a small sketch uses the lower part.
        """
        legible_width = _get_longer_side(sketch) / _SKETCH_SIZE_PER_LINE_WIDTH
        if self.line_width is not None:
            minimum, maximum = parse_line_width(self.line_width)
            return minimum + width_quantile * (float(np.clip(legible_width, minimum, maximum)) - minimum)
        max_width = max(_MIN_DEFAULT_LINE_WIDTH, canvas_size / _CANVAS_SIZE_PER_LINE_WIDTH)
        return float(np.clip(legible_width, 1, max_width))


@dataclass(frozen=True)
class _SceneLayer:
    """One object of a scene. Coordinates are pixels of the view, and the three images cover `window`.

    Attributes:
        window: int [4], x0, y0, x1, y1.
        box: float [4], the object's box.
        ink: uint8, the sketch, with ink 255.
        silhouette: bool, the area in which the sketch hides farther ones.
        mask: bool, the object's mask in the photo.
    """

    window: np.ndarray
    box: np.ndarray
    ink: np.ndarray
    silhouette: np.ndarray
    mask: np.ndarray

    def get_slices(self, region: np.ndarray) -> tuple[slice, slice]:
        """Return the row and column slices of this layer's images for `region`, an int box inside `window`."""
        x0, y0, x1, y1 = region - np.tile(self.window[:2], 2)
        return slice(y0, y1), slice(x0, x1)


def draw_scene(rows: Sequence[Row], view: PhotoView, style: ExportStyle) -> np.ndarray:
    """Draw several objects' sketches in one image, in which nearer ones hide the lines behind them.

    Args:
        rows: One row per object, all of one photo.
        view: The view of that photo to align with.
        style: A style whose `placed` is True.

    Returns:
        uint8 [H, W], the size of `view`, with ink 255.
    """
    width_quantile = get_width_quantile(*rows)
    layers = [_draw_layer(row, view, style, width_quantile) for row in rows]
    for first, second in combinations(layers, 2):
        top_left = np.maximum(first.window[:2], second.window[:2])
        bottom_right = np.minimum(first.window[2:], second.window[2:])
        if (bottom_right > top_left).all():
            overlap = np.concatenate([top_left, bottom_right])
            near, far = (first, second) if _is_nearer(first, second, overlap) else (second, first)
            is_hidden = near.silhouette[near.get_slices(overlap)]
            far.ink[far.get_slices(overlap)][is_hidden] = 0
    canvas = np.zeros(view.pixels.shape[:2], np.uint8)
    for layer in layers:
        x0, y0, x1, y1 = layer.window
        np.maximum(canvas[y0:y1, x0:x1], layer.ink, out=canvas[y0:y1, x0:x1])
    return canvas


def _draw_layer(row: Row, view: PhotoView, style: ExportStyle, width_quantile: float) -> _SceneLayer:
    sketch, box = style.position_sketch(row, view), view.transform_points(row.box).ravel()
    line_width = style.get_line_width(sketch, max(view.size), width_quantile)
    max_gap = max(_MIN_GAP_PIXELS, round(_MAX_GAP_FRACTION * _get_longer_side(sketch)))
    dilation_size = 2 * round(line_width) + 1
    padding = max_gap + dilation_size
    corners = np.concatenate([box, sketch.box]).reshape(-1, 2)  # a fitted sketch may exceed its object's box
    top_left = np.clip(np.floor(corners.min(0)).astype(int) - padding, 0, np.subtract(view.size, 1))
    bottom_right = np.clip(np.ceil(corners.max(0)).astype(int) + padding, top_left + 1, view.size)
    width, height = (bottom_right - top_left).tolist()
    ink = rasterize_sketch(sketch.with_points(sketch.points - top_left), width, height, line_width)
    mask = np.zeros_like(ink)
    for polygon in row.outline or ():
        cv2.fillPoly(mask, [np.rint(view.transform_points(polygon) - top_left).astype(np.int32)], 1)
    # A trace follows its mask, and its strokes are open where the frame or another object cuts it.
    uses_mask = row.source == TRACED_SOURCE and mask.any()
    silhouette = np.maximum(mask, ink) if uses_mask else compute_silhouette(ink, max_gap)
    # With the dilation, hidden lines stop slightly short of the nearer sketch, as they do when people draw.
    silhouette = cv2.dilate(silhouette, np.ones((dilation_size, dilation_size), np.uint8))
    return _SceneLayer(np.concatenate([top_left, bottom_right]), box, ink, silhouette > 0, mask > 0)


def _is_nearer(first: _SceneLayer, second: _SceneLayer, overlap: np.ndarray) -> bool:
    """Return whether `first` is in front of `second`. `overlap` is the intersection of their windows."""
    # An object that is visible inside another's box is in front of it.
    first_area, second_area = compute_box_areas(first.box), compute_box_areas(second.box)
    if compute_intersection_areas(first.box, second.box) > _MIN_CONTAINED_FRACTION * min(first_area, second_area):
        return bool(first_area <= second_area)
    # Otherwise the masks show which object is visible where both silhouettes are.
    first_slices, second_slices = first.get_slices(overlap), second.get_slices(overlap)
    in_both = first.silhouette[first_slices] & second.silhouette[second_slices]
    mask_margin = int(first.mask[first_slices][in_both].sum()) - int(second.mask[second_slices][in_both].sum())
    if abs(mask_margin) > _MIN_MASK_MARGIN_FRACTION * in_both.sum():
        return mask_margin > 0
    # Otherwise the object that ends lower in the image is nearer.
    return bool(first.box[3] >= second.box[3])


def _scale_into_box(sketch: Sketch, box: Sequence[float]) -> Sketch:
    """Return `sketch` scaled uniformly to the largest size that `box` holds, at its center."""
    top_left, bottom_right = np.reshape(box, (2, 2))
    size = np.maximum(sketch.box[2:] - sketch.box[:2], MIN_EXTENT)
    half_size, center = size * ((bottom_right - top_left) / size).min() / 2, (top_left + bottom_right) / 2
    return sketch.stretch_to_box([*(center - half_size), *(center + half_size)])


def _get_longer_side(sketch: Sketch) -> float:
    return float((sketch.box[2:] - sketch.box[:2]).max())
