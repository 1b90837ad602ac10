"""An object as the target of placement, and the measurements of how well a sketch lies on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from ..sketches.raster import compute_silhouette, rasterize_sketch
from ..sketches.sketch import Sketch
from .config import FittingConfig
from .warping import Curves, OrientedPoints

_NORMAL_SPAN = 2  # grid cells before and after a point of an outline, between which its tangent is taken
_LINE_DEPTH = 5  # the side of the kernel that erodes a silhouette to where its inner lines are


@dataclass(frozen=True)
class Alignment:
    """How well a placed sketch lies on its object. Distances are fractions of the box's diagonal.

    Attributes:
        mask_iou: The IoU of the area that the sketch encloses with the mask.
        outline_distance: The mean distance between the two outlines, in both directions.
        ink_distance: The mean distance from the sketch's lines to the nearest traced line.
    """

    mask_iou: float
    outline_distance: float
    ink_distance: float


@dataclass(frozen=True)
class PlacementTarget:
    """An object to place sketches on. Coordinates are pixels of the original photo.

    Areas are compared on a square grid that is stretched over `box` and a margin.

    Attributes:
        box: float [4], the object's box.
        sketch_box: float [4], the box that a whole sketch fills. It passes the frame for a person whom the frame cuts.
        frame_size: [2], the photo's width and height.
        mask: bool, the object's mask cropped to `box`, at any size.
        traced_sketch: The object's traced sketch, or None if it has none.
        config: The sizes of the grid and of the samples.
    """

    box: np.ndarray
    sketch_box: np.ndarray
    frame_size: np.ndarray
    mask: np.ndarray
    traced_sketch: Sketch | None
    config: FittingConfig

    @property
    def is_cut_by_frame(self) -> bool:
        """Whether a whole sketch extends below the frame."""
        return bool(self.sketch_box[3] > self.box[3])

    @cached_property
    def size(self) -> np.ndarray:
        """The box's width and height, at least 1."""
        return np.maximum(self.box[2:] - self.box[:2], 1)

    @cached_property
    def diagonal(self) -> float:
        """The length of the box's diagonal."""
        return float(np.hypot(*self.size))

    @cached_property
    def curves(self) -> Curves:
        """The object's outline, and its traced lines, in the coordinates of `normalize`."""
        outline = self._sample_outline(self._grid_mask)
        return Curves(outline, self._sample_lines(self.traced_sketch, None) if self.traced_sketch else outline)

    def normalize(self, points: np.ndarray) -> np.ndarray:
        """Convert `points` [..., 2] to float32 with the box's center as the origin and its diagonal as the unit."""
        return ((points - (self.box[:2] + self.box[2:]) / 2) / self.diagonal).astype(np.float32)

    def extract_curves(self, sketches: Sequence[Sketch]) -> Curves:
        """Return the curves of a batch of placed `sketches`, in the coordinates of `normalize`."""
        silhouettes = [self._compute_silhouette(sketch) for sketch in sketches]
        outlines = [self._sample_outline(silhouette) for silhouette in silhouettes]
        lines = [self._sample_lines(sketch, silhouette) for sketch, silhouette in zip(sketches, silhouettes)]
        return Curves(_stack_points(outlines), _stack_points(lines))

    def measure_alignment(self, sketch: Sketch) -> Alignment:
        """Measure how well a placed `sketch` lies on the object."""
        silhouette = self._compute_silhouette(sketch)
        iou = int((silhouette & self._grid_mask).sum()) / max(int((silhouette | self._grid_mask).sum()), 1)
        distances = _compute_distances(self._sample_outline(silhouette), self.curves.outline)
        nearest = np.concatenate([distances.min(0), distances.min(1)])
        ink_distances = _compute_distances(self._sample_lines(sketch, None), self.curves.lines).min(1)
        return Alignment(iou, float(nearest.mean()), float(ink_distances.mean()))

    @cached_property
    def _grid_mask(self) -> np.ndarray:
        size = self.config.grid_size
        coverage = cv2.resize(255 * self.mask.view(np.uint8), (size, size), interpolation=cv2.INTER_AREA)
        mask = np.pad(coverage > coverage.max() // 2, self.config.grid_margin)
        # A silhouette includes the width of its lines. Without the same margin, a sketch would be fitted too small.
        return cv2.dilate(mask.view(np.uint8), cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))) > 0

    def _to_grid(self, points: np.ndarray) -> np.ndarray:
        return (points - self.box[:2]) * (self.config.grid_size / self.size) + self.config.grid_margin

    def _compute_silhouette(self, sketch: Sketch) -> np.ndarray:
        """Return the area that `sketch` encloses above the bottom of the frame, as bool on the grid."""
        size = len(self._grid_mask)
        image = rasterize_sketch(sketch.with_points(self._to_grid(sketch.points)), size, size, line_width=1.25)
        silhouette = compute_silhouette(image, self.config.max_gap) > 0
        silhouette[int(np.ceil(self._to_grid(self.frame_size)[1])) :] = False
        return silhouette

    def _sample_outline(self, silhouette: np.ndarray) -> OrientedPoints:
        """Return points that are evenly spaced along the outer boundaries of a bool image on the grid."""
        contours = cv2.findContours(silhouette.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
        cell_size = self.size / self.config.grid_size
        loops = [contour[:, 0] for contour in contours] or [np.zeros((1, 2))]
        points = (np.concatenate(loops) + 0.5 - self.config.grid_margin) * cell_size + self.box[:2]
        tangents = np.concatenate([np.roll(loop, -_NORMAL_SPAN, 0) - np.roll(loop, _NORMAL_SPAN, 0) for loop in loops])
        return self._sample_evenly(points, tangents * cell_size, self.config.outline_point_count)

    def _sample_lines(self, sketch: Sketch, silhouette: np.ndarray | None) -> OrientedPoints:
        """Return points that are evenly spaced along a sketch. With `silhouette`, only those well inside it match."""
        dense = sketch.subdivide_segments(self.diagonal / self.config.segments_per_diagonal)
        tangents = np.diff(dense.points, axis=0, append=dense.points[-1:])
        tangents[dense.stroke_ends - 1] = 0
        tangents[dense.points[:, 1] > self.frame_size[1]] = 0
        if silhouette is not None:
            interior = cv2.erode(silhouette.view(np.uint8), np.ones((_LINE_DEPTH, _LINE_DEPTH), np.uint8))
            columns, rows = np.clip(self._to_grid(dense.points).astype(int), 0, len(interior) - 1).T
            tangents *= interior[rows, columns, None]
        count = self.config.traced_point_count if sketch is self.traced_sketch else self.config.line_point_count
        return self._sample_evenly(dense.points, tangents, count)

    def _sample_evenly(self, points: np.ndarray, tangents: np.ndarray, count: int) -> OrientedPoints:
        """Choose `count` of `points`, with a density that is proportional to the length of their `tangents`."""
        lengths = np.hypot(tangents[:, 0], tangents[:, 1])
        cumulative = lengths.cumsum()
        indices = np.searchsorted(cumulative, (np.arange(count) + 0.5) * (cumulative[-1] / count))
        normals = tangents[indices, ::-1] * (-1, 1) / np.maximum(lengths[indices, None], 1e-9)
        return OrientedPoints(self.normalize(points[indices]), normals.astype(np.float32))


def _stack_points(batch: Sequence[OrientedPoints]) -> OrientedPoints:
    return OrientedPoints(np.stack([item.positions for item in batch]), np.stack([item.normals for item in batch]))


def _compute_distances(first: OrientedPoints, second: OrientedPoints) -> np.ndarray:
    a, b = first.positions, second.positions
    return np.hypot(a[:, :1] - b[:, 0], a[:, 1:] - b[:, 1])
