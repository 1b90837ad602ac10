"""Sharpen an object's mask by moving its boundary onto the nearest edges.

The photo model's masks have 56 cells a side, so their boundaries are rounded and a few pixels off.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from ..geometry import resample_polyline, smooth_polyline
from ..images.pixels import resize_image
from ..images.region import Region
from .config import TracingConfig


@dataclass(frozen=True)
class ObjectCanvas:
    """An object's context window, scaled so that its box has the same size for every object.

    Attributes:
        edges: float32 [H, W], the edge strength from 0 to 1.
        mask: bool [H, W].
        brightness: float32 [H, W], the photo's gray level from 0 to 1.
        origin: [2], the window's top left corner in decoded pixels of the photo.
        scale: [2], canvas pixels per decoded pixel.
    """

    edges: np.ndarray
    mask: np.ndarray
    brightness: np.ndarray
    origin: np.ndarray
    scale: np.ndarray

    @classmethod
    def from_region(
        cls, region: Region, pixels: np.ndarray, edge_map: np.ndarray, config: TracingConfig
    ) -> ObjectCanvas:
        """Create the canvas of `region` in a photo's `pixels`, with the uint8 `edge_map` of its context window."""
        rows, columns = region.context_window
        window_mask = region.mask[rows, columns]
        window_size = np.array(window_mask.shape[::-1])
        zoom = config.canvas_size / (region.box[2:] - region.box[:2]).max()
        width, height = np.maximum(np.rint(window_size * zoom), 2).astype(int).tolist()
        coverage = resize_image(255 * window_mask.view(np.uint8), width, height)
        edges = resize_image(edge_map, width, height).astype(np.float32) / 255
        gray = resize_image(cv2.cvtColor(pixels[rows, columns], cv2.COLOR_RGB2GRAY), width, height)
        origin = np.array([columns.start, rows.start])
        return cls(
            edges, coverage > coverage.max() // 2, gray.astype(np.float32) / 255, origin, (width, height) / window_size
        )

    def to_photo(self, points: np.ndarray) -> np.ndarray:
        """Convert x, y pixel indices of the canvas [N, 2] to decoded pixels of the photo."""
        return (points + 0.5) / self.scale + self.origin

    def sample_edges(self, points: np.ndarray) -> np.ndarray:
        """Return the interpolated edge strength at `points` [A, B, 2], which is 0 outside the canvas."""
        return cv2.remap(self.edges, points.astype(np.float32), None, cv2.INTER_LINEAR)

    def is_on_border(self, points: np.ndarray, tolerance: float) -> np.ndarray:
        """Return which of `points` [N, 2] are within `tolerance` of the border, where the frame cuts the object."""
        return ((points <= tolerance) | (points >= np.array(self.mask.shape[::-1]) - 1 - tolerance)).any(1)


def extract_outlines(canvas: ObjectCanvas, config: TracingConfig, *, snap: bool) -> list[np.ndarray]:
    """Return the boundaries of a canvas's mask and of its holes, except tiny ones.

    Args:
        canvas: The object.
        config: The search radius and the penalties.
        snap: Whether to move the boundaries onto edges.

    Returns:
        Closed curves [N, 2] in pixels of the canvas, longest first.
    """
    contours = cv2.findContours(canvas.mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    outlines: list[np.ndarray] = []
    for contour in sorted(contours, key=len, reverse=True):
        if outlines and cv2.contourArea(contour) < config.min_outline_area:
            continue
        closed = np.concatenate([contour[:, 0], contour[:1, 0]]).astype(np.float32)
        points = resample_polyline(closed, config.point_spacing)[:-1]
        outlines.append(_snap_to_edges(points, canvas, config) if snap else points)
    return outlines


def create_region(outlines: list[np.ndarray], canvas: ObjectCanvas, region: Region) -> Region:
    """Return `region` with the mask that `outlines` enclose within its box, or unchanged if they enclose nothing."""
    subpixel_bits = 3
    polygons = [np.rint((canvas.to_photo(points) - 0.5) * 2**subpixel_bits).astype(np.int32) for points in outlines]
    filled = cv2.fillPoly(np.zeros(region.mask.shape, np.uint8), polygons, 1, shift=subpixel_bits)
    x0, y0, x1, y1 = region.box.tolist()
    mask = np.zeros_like(region.mask)
    mask[y0:y1, x0:x1] = filled[y0:y1, x0:x1]
    return Region(mask, region.box) if mask.any() else region


def _snap_to_edges(points: np.ndarray, canvas: ObjectCanvas, config: TracingConfig) -> np.ndarray:
    """Move each point of a closed curve along its normal, by the smoothest offsets that follow strong edges."""
    smoothed = smooth_polyline(points, config.normal_smoothing, is_closed=True)
    tangents = np.roll(smoothed, -1, 0) - np.roll(smoothed, 1, 0)
    normals = tangents[:, ::-1] * (-1, 1) / np.maximum(np.hypot(*tangents.T), 1e-6)[:, None]  # they point outwards
    offsets = np.arange(-config.snap_radius, config.snap_radius + 1, dtype=np.float32)
    positions = smoothed[:, None] + offsets[:, None] * normals[:, None]
    rewards = canvas.sample_edges(positions) - config.snap_distance_penalty * (offsets / config.snap_radius) ** 2

    # A thin part, such as a leg, must not collapse: neither side may cross its middle.
    depths = cv2.distanceTransform(canvas.mask.view(np.uint8), cv2.DIST_L2, 3)
    inward_depths = cv2.remap(depths, positions.astype(np.float32), None, cv2.INTER_LINEAR)
    rewards[:, offsets < 0] -= (inward_depths < -offsets * config.min_snap_depth_ratio - 1)[:, offsets < 0]
    is_cut = canvas.is_on_border(points, config.border_tolerance)
    rewards[is_cut] = -np.abs(offsets)

    path = _find_best_path(rewards, config.snap_step_penalty * (offsets[:, None] - offsets) ** 2)
    snapped = np.where(is_cut[:, None], points, positions[np.arange(len(points)), path])
    return smooth_polyline(snapped, config.outline_smoothing, is_closed=True)


def _find_best_path(rewards: np.ndarray, transition_costs: np.ndarray) -> np.ndarray:
    """Return the state at each of T steps that maximizes `rewards` [T, S] minus `transition_costs` [S, S] (Viterbi)."""
    totals = np.empty_like(rewards)
    totals[0] = rewards[0]
    for step in range(1, len(rewards)):
        totals[step] = (totals[step - 1] - transition_costs).max(1) + rewards[step]
    path = [int(totals[-1].argmax())]
    for step_totals in totals[-2::-1]:
        path.append(int((step_totals - transition_costs[path[-1]]).argmax()))
    return np.array(path[::-1])
