"""The `Sketch` record: pen strokes, with their geometric operations and conversions."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import cv2
import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_POINTS = 1_000_000
MAX_COORDINATE = 1e9
MIN_EXTENT = 1e-6  # replaces the zero width or height of a dot or a straight line in a division
MARGIN_FRACTION = 0.06  # of the image size, left blank on each side of a rendered sketch
QUICKDRAW_SIZE = 255  # Quick, Draw!'s simplified coordinates are in [0, 255]

# The author: a Quick, Draw! player, whoever made the user's files, or `sketchpair.sketches.synthetic`.
type SketchSource = Literal["quickdraw", "custom", "practice"]


@dataclass(frozen=True, eq=False, slots=True)
class Sketch:
    """A sequence of pen strokes. Geometric methods return a new sketch with the same metadata.

    Attributes:
        points: float32 [N, 2], the points of all strokes in order. x increases to the right and y downwards.
        stroke_ends: int32 [S], the exclusive end index of each stroke in `points`.
        id: The identifier within its gallery.
        category: What the sketch shows, or None if that is unknown.
        source: Who drew it.
    """

    points: np.ndarray
    stroke_ends: np.ndarray
    id: str = ""
    category: str | None = None
    source: SketchSource = "custom"

    @classmethod
    def from_strokes(
        cls,
        strokes: Iterable[ArrayLike],
        id: str = "",
        category: str | None = None,
        source: SketchSource = "custom",
    ) -> Sketch:
        """Create a sketch from its strokes.

        Args:
            strokes: One [n, 2] array of x and y per stroke. Empty strokes are dropped.
            id: The identifier within its gallery.
            category: What the sketch shows.
            source: Who drew it.

        Returns:
            The sketch.

        Raises:
            ValueError: There are no points, or they fail `validate_points`.
        """
        arrays = [array for array in map(np.asarray, strokes) if array.size]
        if not arrays:
            raise ValueError("the sketch has no strokes")
        stroke_ends = np.cumsum([len(array) for array in arrays], dtype=np.int32)
        return cls(validate_points(np.concatenate(arrays)), stroke_ends, id, category, source)

    @classmethod
    def from_row(cls, row: Any, placed: bool = False) -> Sketch:
        """Create a sketch from a row of a run, of an export or of `pair_image`.

        Args:
            row: A mapping, or an object with the columns as attributes.
            placed: Read `placed_strokes`, which are in the photo's pixels, instead of `strokes`.

        Returns:
            The sketch, with the row's sketch id, category and source.
        """
        columns = ("placed_strokes" if placed else "strokes", "sketch_id", "category", "source")
        strokes, *metadata = (row[column] if hasattr(row, "keys") else getattr(row, column) for column in columns)
        if isinstance(strokes, Sketch):
            return cls(strokes.points, strokes.stroke_ends, *metadata)
        return cls.from_strokes((np.column_stack(list(stroke)) for stroke in strokes), *metadata)

    @property
    def strokes(self) -> list[np.ndarray]:
        """One float32 [n, 2] view of `points` per stroke."""
        return split_strokes(self.points, self.stroke_ends)

    @property
    def stroke_lengths(self) -> np.ndarray:
        """The number of points in each stroke."""
        return np.diff(self.stroke_ends, prepend=0)

    @property
    def box(self) -> np.ndarray:
        """The bounding box, as x0, y0, x1, y1."""
        return np.concatenate([self.points.min(0), self.points.max(0)])

    def to_svg(self, size: int = 256, line_width: float = 3.0, frame: tuple[int, int] | None = None) -> str:
        """Return an SVG document, black on white.

        Args:
            size: The width and height in pixels of the square that the sketch is centered on.
            line_width: The stroke width in pixels.
            frame: A width and height to use instead of `size`. The strokes then keep their coordinates.
        """
        sketch, width, height = self._layout_canvas(size, frame)
        style = f'stroke="black" stroke-width="{line_width:g}" stroke-linecap="round" stroke-linejoin="round"'
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">'
            f'<rect width="{width}" height="{height}" fill="white"/>'
            f'<path d="{sketch.to_svg_path(1)}" fill="none" {style}/></svg>'
        )

    def to_svg_path(self, decimals: int = 0) -> str:
        """Return the `d` attribute of an SVG path, with coordinates rounded to `decimals`."""
        # Each stroke ends in a zero-length line, "h0", so that a stroke of one point is visible.
        template = "".join("M" + "%g %g " * (length - 1) + "%g %gh0" for length in self.stroke_lengths.tolist())
        return template % tuple(self.points.astype(np.float64).round(decimals).ravel().tolist())

    # The annotation is quoted because inspect.signature would otherwise evaluate a name that is not imported.
    def to_pil(self, size: int = 256, line_width: float = 3.0, frame: tuple[int, int] | None = None) -> "Image":  # noqa: UP037
        """Return a grayscale image, black on white. `size`, `line_width` and `frame` are as for `to_svg`."""
        from PIL.Image import fromarray

        from .raster import rasterize_sketch  # that module imports this one

        sketch, width, height = self._layout_canvas(size, frame)
        return fromarray(~rasterize_sketch(sketch, width, height, line_width))

    def to_stroke3(self) -> np.ndarray:
        """Return sketch-rnn's float32 [N, 3]: dx, dy, and 1 at a stroke's end. The first offset is from (0, 0)."""
        is_pen_lifted = np.zeros(len(self.points), np.float32)
        is_pen_lifted[self.stroke_ends - 1] = 1
        offsets = np.diff(self.points, axis=0, prepend=np.zeros((1, 2), np.float32))
        return np.column_stack([offsets, is_pen_lifted])

    def as_lists(self, decimals: int = 1) -> list[list[list[float]]]:
        """Return Quick, Draw!'s layout, one [xs, ys] per stroke, with coordinates rounded to `decimals`."""
        xs, ys = self.points.astype(np.float64).round(decimals).T.tolist()
        ends = self.stroke_ends.tolist()
        return [[xs[start:end], ys[start:end]] for start, end in zip([0, *ends], ends)]

    def with_points(self, points: np.ndarray) -> Sketch:
        """Return a copy with other `points`, which must have the same shape. They are not validated."""
        return Sketch(points.astype(np.float32, copy=False), self.stroke_ends, self.id, self.category, self.source)

    def with_strokes(self, strokes: Iterable[ArrayLike]) -> Sketch:
        """Return a copy with other `strokes`, which are validated as by `from_strokes`."""
        return Sketch.from_strokes(strokes, self.id, self.category, self.source)

    def centred(self, size: float, margin: float = 0.0) -> Sketch:
        """Scale uniformly and center on a square of `size`, leaving the fraction `margin` blank on each side."""
        minimum, maximum = self.points.min(0), self.points.max(0)
        scale = size * (1 - 2 * margin) / max(float((maximum - minimum).max()), MIN_EXTENT)
        return self.with_points((self.points - (minimum + maximum) / 2) * scale + size / 2)

    def stretch_to_box(self, box: ArrayLike) -> Sketch:
        """Scale each axis to fill `box` (x0, y0, x1, y1). An axis with no extent is centered in it."""
        source, target = self.box, np.asarray(box, np.float32)
        scale = (target[2:] - target[:2]) / np.maximum(source[2:] - source[:2], MIN_EXTENT)
        return self.with_points((self.points - (source[:2] + source[2:]) / 2) * scale + (target[:2] + target[2:]) / 2)

    def mirrored(self) -> Sketch:
        """Flip horizontally within the bounding box."""
        x0, _, x1, _ = self.box
        return self.with_points(self.points * (-1, 1) + (x0 + x1, 0))

    def turned(self, degrees: int) -> Sketch:
        """Rotate clockwise by `degrees` about the center of the bounding box."""
        if not degrees % 360:
            return self
        center, angle = self.box.reshape(2, 2).mean(0), np.radians(degrees)
        cos, sin = np.round([np.cos(angle), np.sin(angle)], 12)  # so that axis-aligned lines stay exactly aligned
        return self.with_points((self.points - center) @ np.array([[cos, sin], [-sin, cos]]) + center)

    def simplified(self, tolerance: float = 2.0) -> Sketch:
        """Simplify as Google does: align to the top left of a 255 px square, then apply Ramer-Douglas-Peucker.

        Args:
            tolerance: The maximum distance in pixels between a removed point and the simplified stroke.
        """
        points = self.centred(QUICKDRAW_SIZE).points
        return self.with_points(points - points.min(0)).simplify_strokes(tolerance)

    def simplify_strokes(self, tolerance: float) -> Sketch:
        """Apply Ramer-Douglas-Peucker with `tolerance` to each stroke, at the sketch's own position and scale."""
        return self.with_strokes(_simplify_stroke(stroke, tolerance) for stroke in self.strokes)

    def subdivide_segments(self, max_length: float) -> Sketch:
        """Insert points so that no segment is longer than `max_length`, which lets a warp bend straight lines."""
        offsets = np.diff(self.points, axis=0, append=self.points[-1:])
        offsets[self.stroke_ends - 1] = 0
        piece_counts = np.maximum(np.ceil(np.hypot(offsets[:, 0], offsets[:, 1]) / max_length), 1).astype(np.int32)
        segment_ends = piece_counts.cumsum(dtype=np.int32)
        # For each output point: the segment that it lies on, and how far along that segment.
        segments = np.repeat(np.arange(len(piece_counts)), piece_counts)
        fractions = (np.arange(segment_ends[-1]) - (segment_ends - piece_counts)[segments]) / piece_counts[segments]
        points = self.points[segments] + offsets[segments] * fractions[:, None].astype(np.float32)
        return replace(self, points=points, stroke_ends=segment_ends[self.stroke_ends - 1])

    def _layout_canvas(self, size: int, frame: tuple[int, int] | None) -> tuple[Sketch, int, int]:
        """Return the sketch in canvas coordinates, and the canvas's width and height."""
        if frame:
            return self, int(frame[0]), int(frame[1])
        return self.centred(size, MARGIN_FRACTION), size, size

    def _repr_svg_(self) -> str:
        """Display the sketch in a notebook."""
        return self.to_svg(size=160, line_width=2)


def split_strokes(points: np.ndarray, stroke_ends: np.ndarray) -> list[np.ndarray]:
    """Return one view of `points` per stroke."""
    ends = stroke_ends.tolist()
    return [points[start:end] for start, end in zip([0, *ends], ends)]


def validate_points(points: np.ndarray) -> np.ndarray:
    """Check the points of a sketch from an untrusted source.

    Args:
        points: [N, 2] of any real dtype.

    Returns:
        The points as contiguous float32.

    Raises:
        ValueError: The shape, dtype or number of points is invalid, or a coordinate is NaN or too large.
    """
    if points.ndim != 2 or points.shape[1] != 2 or points.dtype.kind not in "iuf":
        raise ValueError(f"points must be numbers of shape [N, 2], got {points.dtype} of shape {list(points.shape)}")
    if not 0 < len(points) <= MAX_POINTS:
        raise ValueError(f"a sketch must have 1 to {MAX_POINTS:,} points, got {len(points):,}")
    magnitude = np.abs(points, dtype=np.float64).max()
    if not magnitude <= MAX_COORDINATE:  # negated, so that NaN fails too
        raise ValueError(f"coordinates must have a magnitude of at most {MAX_COORDINATE:g}, got {magnitude:g}")
    return np.ascontiguousarray(points, np.float32)


def _simplify_stroke(stroke: np.ndarray, tolerance: float) -> np.ndarray:
    if len(stroke) < 3:
        return stroke
    simplified = cv2.approxPolyDP(stroke, tolerance, closed=False)[:, 0]
    # OpenCV drops the last point of a stroke that ends where it began.
    if (stroke[0] == stroke[-1]).all() and (simplified[0] != simplified[-1]).any():
        simplified = np.concatenate([simplified, simplified[:1]])
    return simplified
