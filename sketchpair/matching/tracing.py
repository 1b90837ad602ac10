"""Trace a vector sketch from an object's own edges and outline.

A skeleton of the edge map breaks at every junction. Instead a pen follows each ridge of the map with momentum, so it
crosses junctions and short gaps, and stops where it meets a line that is already drawn.
"""

import cv2
import numpy as np

from ..geometry import smooth_polyline
from ..metrics import find_true_runs
from .config import TracingConfig
from .outline import ObjectCanvas

_DIRECTION_COUNT = 48
_ANGLES = np.arange(_DIRECTION_COUNT) * 2 * np.pi / _DIRECTION_COUNT
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_TURNS = np.arange(-6, 7)  # the changes of direction in one step, up to 45 degrees
_LOOKAHEAD_DISTANCES = np.array([2, 4, 6])  # pixels
_SPOT_DIRECTION_COUNT = 8
_PADDING = 12  # pixels, more than a step and its lookahead
_STRENGTH_PERCENTILE = 98  # of the edges on the object, which becomes 1
_TYPICAL_PERCENTILE = 60  # of the gradients on the object
_MIN_GRADIENT = 0.02  # limits how much the noise of a flat object is amplified
_DETAIL_EXPONENT = 1.5  # suppresses faint gradients
_MIN_PEAK_STRENGTH = 0.25  # limits how much a map without edges is amplified


def trace_strokes(
    canvas: ObjectCanvas, outlines: list[np.ndarray], config: TracingConfig, *, has_face: bool, detail: float
) -> list[np.ndarray]:
    """Trace an object: its outline first, and then its strongest inner lines.

    Args:
        canvas: The object's edges and mask.
        outlines: Its boundaries, from `extract_outlines`.
        config: The thresholds, and the limits on the amount of ink.
        has_face: Whether to add small dark spots, such as eyes, which an edge detector ignores.
        detail: The fraction of `config.max_inner_length` to use.

    Returns:
        One or more strokes [n, 2], in pixels of the canvas.
    """
    strokes = [stroke for outline in outlines for stroke in _split_outline(outline, canvas, config)]
    spots = _trace_spots(canvas, config) if has_face else []
    strokes += _trace_inner_lines(canvas, strokes + spots, detail * config.max_inner_length, config) + spots
    return strokes or [np.concatenate([outlines[0], outlines[0][:1]])]


def _split_outline(outline: np.ndarray, canvas: ObjectCanvas, config: TracingConfig) -> list[np.ndarray]:
    """Return the parts of a closed curve to draw: not along the frame, nor where a long stretch has no edge."""
    strengths = canvas.sample_edges(outline[None])[0]
    is_gap = canvas.is_on_border(outline, config.border_tolerance)
    is_gap |= canvas.is_on_border(outline, config.snap_radius) & (strengths < config.min_border_outline_strength)
    is_faint = strengths < config.min_outline_strength
    for start, stop in find_true_runs(is_faint):
        is_gap[start:stop] |= (stop - start) * config.point_spacing > config.max_faint_outline_length
    if not is_gap.any():
        return [np.concatenate([outline, outline[:1]])]
    first_gap = int(is_gap.argmax())
    points, is_gap = np.roll(outline, -first_gap, 0), np.roll(is_gap, -first_gap)
    runs = find_true_runs(~is_gap)
    return [points[start:stop] for start, stop in runs if (stop - start) * config.point_spacing >= config.min_length]


def _trace_inner_lines(
    canvas: ObjectCanvas, drawn_strokes: list[np.ndarray], max_length: float, config: TracingConfig
) -> list[np.ndarray]:
    """Follow ridges from the strongest down, and return the most salient lines that fit the limits."""
    strengths = np.pad(_compute_ridge_strengths(canvas, config), _PADDING)
    tracer = _RidgeTracer(strengths, config)
    for stroke in drawn_strokes:
        tracer.mark_drawn(stroke + _PADDING)

    # A line that runs close beside the outline is usually the same edge again.
    is_clear = cv2.distanceTransform(1 - tracer.drawn, cv2.DIST_L2, 3) > config.outline_clearance

    lines = []
    for seed in _find_ridge_points(strengths, config.min_seed_strength):
        if tracer.drawn[seed[1], seed[0]]:
            continue
        points = smooth_polyline(tracer.follow_ridge(seed), config.line_smoothing, is_closed=False)
        columns, rows = np.rint(points).astype(int).T
        is_new = is_clear[rows, columns] & (tracer.drawn[rows, columns] == 0)
        tracer.mark_drawn(points)
        length = config.point_spacing * float(is_new.sum())
        salience = length * float(strengths[rows, columns].mean()) ** 2 / (1 + _measure_waviness(points, config))
        if length >= config.min_length and salience >= config.min_salience:
            lines.append((salience, length, points - _PADDING))

    lines.sort(key=lambda line: -line[0])
    strokes, remaining_length = [], max_length
    for _, length, points in lines[: config.max_inner_stroke_count]:
        if remaining_length > 0:
            strokes.append(points)
        remaining_length -= length
    return strokes


def _measure_waviness(points: np.ndarray, config: TracingConfig) -> float:
    """Return how much a line [n, 2] bends back and forth, as a texture's lines do. It is 0 for any convex line."""
    steps = np.diff(points, axis=0)
    turns = np.diff(np.unwrap(np.arctan2(steps[:, 1], steps[:, 0])))
    return config.waviness_weight * float(np.abs(turns).sum() - abs(turns.sum())) / len(points)


def _compute_ridge_strengths(canvas: ObjectCanvas, config: TracingConfig) -> np.ndarray:
    """Return the edges on the object, with faint ones boosted and broad ones thinned, so that the strongest are 1."""
    is_near_object = _dilate_mask(canvas, config.mask_margin)
    boosted = cv2.GaussianBlur(canvas.edges, (0, 0), 1) ** config.edge_gamma
    ridges = boosted - config.background_weight * cv2.GaussianBlur(boosted, (0, 0), config.background_sigma)
    peak = max(float(np.percentile(ridges[is_near_object], _STRENGTH_PERCENTILE)), _MIN_PEAK_STRENGTH)
    # On a plain background every edge is the object's, including thin legs and masts that its mask lacks.
    background = canvas.brightness[~is_near_object]
    is_plain = len(background) and background.std() < config.max_plain_background_deviation
    is_traced = is_near_object | (canvas.edges > config.min_unmasked_strength) if is_plain else is_near_object
    inset = round(config.border_tolerance) + 1  # the detector sees the border of its input as an edge
    is_traced[:inset] = is_traced[-inset:] = is_traced[:, :inset] = is_traced[:, -inset:] = False
    contours = np.maximum(ridges, 0) / np.float32(peak)
    return (
        (1 - config.gradient_weight) * contours + config.gradient_weight * _compute_details(canvas, config)
    ) * is_traced


def _compute_details(canvas: ObjectCanvas, config: TracingConfig) -> np.ndarray:
    """Return the photo's own gradients on the object, where they stand out from their surroundings.

    The detector's edges are broad, and ignore the eyes, mouths and windows by which a thing is recognized. Gradients
    have those, and also fur and grass, so they count fully only where the detector responds a little.
    """
    brightness = cv2.GaussianBlur(np.sqrt(canvas.brightness), (0, 0), config.gradient_sigma)  # the root lifts shadows
    gradients = cv2.magnitude(cv2.Sobel(brightness, cv2.CV_32F, 1, 0), cv2.Sobel(brightness, cv2.CV_32F, 0, 1))
    typical_gradient = max(float(np.percentile(gradients[canvas.mask], _TYPICAL_PERCENTILE)), _MIN_GRADIENT)
    contrasts = gradients / (cv2.GaussianBlur(gradients, (0, 0), config.gradient_context_sigma) + typical_gradient)
    peak = max(float(np.percentile(contrasts[canvas.mask], _STRENGTH_PERCENTILE)), 1.0)
    support = np.minimum(config.min_gradient_support + config.gradient_support_gain * canvas.edges, 1)
    return (
        config.gradient_gain
        * np.minimum(contrasts / peak, 1) ** _DETAIL_EXPONENT
        * support
        * _dilate_mask(canvas, config.mask_margin)
    )


def _dilate_mask(canvas: ObjectCanvas, radius: int) -> np.ndarray:
    return cv2.dilate(canvas.mask.view(np.uint8), np.ones((2 * radius + 1,) * 2, np.uint8)) > 0


def _trace_spots(canvas: ObjectCanvas, config: TracingConfig) -> list[np.ndarray]:
    """Return small circles on the clearest dark spots of an object, or none if it has spots all over."""
    contrasts = np.zeros((len(config.spot_radii), *canvas.mask.shape), np.float32)
    for contrast, radius in zip(contrasts, config.spot_radii):
        blurred = cv2.GaussianBlur(canvas.brightness, (0, 0), radius / 2)
        # A spot is darker than its surroundings in every direction, whereas a line or an edge is not.
        reach = round(config.spot_surround_ratio * radius)
        padded, (height, width) = np.pad(blurred, reach, "edge"), blurred.shape
        offsets = reach + np.rint(reach * _DIRECTIONS[:: _DIRECTION_COUNT // _SPOT_DIRECTION_COUNT]).astype(int)
        surround = np.minimum.reduce([padded[y : y + height, x : x + width] for x, y in offsets])
        contrast[:] = (surround - blurred) / (surround + config.spot_brightness_offset)
    depth = 2 * config.line_separation + 1
    best = contrasts.max(0) * cv2.erode(canvas.mask.view(np.uint8), np.ones((depth, depth), np.uint8))
    spots: list[tuple[np.ndarray, float]] = []
    for center in _find_ridge_points(best, config.min_spot_contrast)[: 4 * config.max_spot_count]:
        if all(np.hypot(*(center - other)) > 3 * other_radius for other, other_radius in spots):
            spots.append((center, config.spot_radii[contrasts[:, center[1], center[0]].argmax()]))
    if len(spots) > config.max_spot_count:
        return []
    circle = _DIRECTIONS[np.arange(0, _DIRECTION_COUNT + 1, 4) % _DIRECTION_COUNT]
    return [center + radius * circle for center, radius in spots]


def _find_ridge_points(strengths: np.ndarray, min_strength: float) -> np.ndarray:
    """Return the x and y [N, 2] of the local maxima of `strengths`, strongest first."""
    is_peak = (strengths >= cv2.dilate(strengths, np.ones((3, 3), np.uint8))) & (strengths >= min_strength)
    rows, columns = np.nonzero(is_peak)
    return np.column_stack([columns, rows])[np.argsort(-strengths[rows, columns], kind="stable")]


class _RidgeTracer:
    """Follows the ridges of `strengths`, float32 [H, W] with `_PADDING` of zeros, and records where it has drawn."""

    def __init__(self, strengths: np.ndarray, config: TracingConfig) -> None:
        self._config = config
        self._strengths = strengths.ravel()
        self.drawn = np.zeros(strengths.shape, np.uint8)
        self._height, self._width = strengths.shape
        offsets = np.rint(_DIRECTIONS[:, None] * _LOOKAHEAD_DISTANCES[:, None]).astype(int)
        self._offsets = offsets[..., 1] * self._width + offsets[..., 0]  # [directions, distances], into the flat map
        self._turn_offsets = self._offsets[(np.arange(_DIRECTION_COUNT)[:, None] + _TURNS) % _DIRECTION_COUNT]
        self._turn_factors = (1 - config.turn_penalty * (_TURNS / _TURNS.max()) ** 2) / len(_LOOKAHEAD_DISTANCES)
        self._steps = (config.point_spacing * _DIRECTIONS).tolist()

    def mark_drawn(self, points: np.ndarray) -> None:
        """Record a line [n, 2], so that no other runs beside it."""
        pixels = np.rint(np.concatenate([points, points[-1:]])).astype(np.int32)
        cv2.polylines(self.drawn, [pixels], False, 1, 2 * self._config.line_separation)

    def follow_ridge(self, seed: np.ndarray) -> np.ndarray:
        """Return the line [n, 2] through `seed`, followed in both directions."""
        ahead = self._strengths[seed[1] * self._width + seed[0] + self._offsets].sum(1)
        direction = int((ahead + np.roll(ahead, _DIRECTION_COUNT // 2)).argmax())
        visits: dict[tuple[int, int], int] = {}
        forward = self._follow(seed, direction, visits, 1)
        backward = self._follow(seed, (direction + _DIRECTION_COUNT // 2) % _DIRECTION_COUNT, visits, -1)
        return np.array([*backward[::-1], seed.tolist(), *forward], np.float32)

    def _follow(
        self, seed: np.ndarray, direction: int, visits: dict[tuple[int, int], int], sign: int
    ) -> list[tuple[float, float]]:
        """Step from `seed` until the ridge fades, or meets another line or itself.

        `visits` has the step at which the line first entered each cell of a coarse grid, negated by `sign` for the
        backward half.
        """
        config = self._config
        x, y = seed.tolist()
        points: list[tuple[float, float]] = []
        faint_count = overlap_count = 0
        while faint_count <= config.max_gap_steps and overlap_count <= config.max_overlap_steps:
            position = round(y) * self._width + round(x)
            scores = self._strengths[position + self._turn_offsets[direction]].sum(1) * self._turn_factors
            direction = (direction + int(_TURNS[scores.argmax()])) % _DIRECTION_COUNT
            x, y = x + self._steps[direction][0], y + self._steps[direction][1]
            if not (_PADDING <= x < self._width - _PADDING and _PADDING <= y < self._height - _PADDING):
                break
            points.append((x, y))
            is_faint = self._strengths[round(y) * self._width + round(x)] < config.min_line_strength
            faint_count = faint_count + 1 if is_faint else 0
            overlap_count = overlap_count + 1 if self.drawn[round(y), round(x)] else 0
            step, cell = sign * len(points), (int(x // config.line_separation), int(y // config.line_separation))
            if abs(step - visits.setdefault(cell, step)) > config.min_loop_steps:
                break
        # A line ends on the one that it meets, which is about two steps into that line's band.
        return points[: len(points) - max(faint_count, overlap_count - 2, 0)]
