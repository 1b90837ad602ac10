"""The placement step of matching: orient sketches, scale them to the object's box, and warp them onto its shape."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..categories import is_mirrorable
from ..geometry import Box
from ..images.decode import Photo
from ..metrics import find_true_runs
from ..sketches.sketch import MIN_EXTENT, Sketch
from .config import FittingConfig
from .legibility import LegibilityScorer
from .records import Orientation, Placement, QueryFeatures
from .target import PlacementTarget
from .warping import WarpBasis, estimate_warps


@dataclass(frozen=True)
class _Fit:
    """A sketch in the photo's pixels, before the frame cuts it."""

    sketch: Sketch
    warp: float = 0.0
    legibility: float = np.nan


def create_target(photo: Photo, box: Box, features: QueryFeatures, config: FittingConfig) -> PlacementTarget:
    """Create the placement target of the object in `box`, which is its stick figure if `features` has one."""
    sketch_box = np.array(box, float)
    sketch_box[3] += features.hidden_height * (box[3] - box[1])
    frame_size = np.array([photo.width, photo.height])
    if features.stick_figure is None:
        mask, traced_sketch = features.region.cropped_mask, features.traced_sketch
    else:
        mask, traced_sketch = features.stick_figure > 0, None
    return PlacementTarget(np.array(box, float), sketch_box, frame_size, mask, traced_sketch, config)


def place_in_box(
    sketches: Sequence[Sketch],
    orientations: Sequence[Orientation],
    target: PlacementTarget,
    scorer: LegibilityScorer | None,
) -> list[Placement]:
    """Place sketches with no warp.

    Args:
        sketches: The sketches, at any position and scale.
        orientations: The rotation of each.
        target: The object.
        scorer: Scores the placed sketches. With it, a sketch is also mirrored if its category permits that, and it
            then follows the object's outline clearly better.

    Returns:
        One placement per sketch.
    """
    config, placements = target.config, []
    for sketch, orientation in zip(sketches, orientations):
        placed = fit_to_box(orientation.apply(sketch), target.box, config.max_stretch)
        alignment = target.measure_alignment(placed)
        if scorer and is_mirrorable(sketch.category):
            mirrored_alignment = target.measure_alignment(placed.mirrored())
            if mirrored_alignment.outline_distance < config.max_mirror_distance_ratio * alignment.outline_distance:
                placed, alignment = placed.mirrored(), mirrored_alignment
                orientation = Orientation(orientation.degrees, is_mirrored=True)
        placements.append((placed, orientation, alignment))
    placed_sketches = [placed for placed, _, _ in placements]
    legibilities = (
        scorer.score_sketches(placed_sketches).legibilities.tolist() if scorer else [np.nan] * len(placements)
    )
    return [
        Placement(placed, orientation, 0.0, alignment, legibility)
        for (placed, orientation, alignment), legibility in zip(placements, legibilities)
    ]


def place_on_shape(
    sketches: Sequence[Sketch], orientations: Sequence[Orientation], target: PlacementTarget, scorer: LegibilityScorer
) -> list[Placement]:
    """Place sketches in the box, and warp each towards the object's shape as far as it stays legible.

    Args:
        sketches: The sketches, at any position and scale.
        orientations: The rotation and mirroring of each.
        target: The object.
        scorer: The guard.

    Returns:
        One placement per sketch, inside the photo.
    """
    config = target.config
    boxed = [_fit_to_target(orientation.apply(sketch), target) for sketch, orientation in zip(sketches, orientations)]
    basis = WarpBasis.from_size(target.size / target.diagonal, config)
    warps = estimate_warps(target.extract_curves(boxed), target.curves, basis, config)
    dense = [sketch.subdivide_segments(target.diagonal / config.segments_per_diagonal) for sketch in boxed]
    displacements = [basis.evaluate(target.normalize(sketch.points)) @ warp for sketch, warp in zip(dense, warps)]

    before = scorer.score_sketches(boxed)
    min_legibilities = np.minimum(before.legibilities - config.max_legibility_loss, config.sufficient_legibility)
    fits = [_Fit(sketch, legibility=legibility) for sketch, legibility in zip(boxed, before.legibilities.tolist())]
    pending = np.flatnonzero(warps.any((1, 2)))
    for strength in config.warp_strengths:
        if not len(pending):
            break
        warped = [_displace(dense[index], strength * displacements[index], target) for index in pending]
        after = scorer.score_sketches([fit.sketch for fit in warped])
        is_similar = (after.embeddings * before.embeddings[pending]).sum(1) >= config.min_embedding_similarity
        is_legible = is_similar & ~(after.legibilities < min_legibilities[pending])  # NaN passes
        for pending_index in np.flatnonzero(is_legible):
            fit = warped[pending_index]
            fits[pending[pending_index]] = _Fit(fit.sketch, fit.warp, float(after.legibilities[pending_index]))
        pending = pending[~is_legible]

    return [
        Placement(fit.sketch, orientation, fit.warp, target.measure_alignment(fit.sketch), fit.legibility)
        for fit, orientation in zip(fits, orientations)
    ]


def finish_sketch(placement: Placement, target: PlacementTarget) -> Sketch:
    """Return a placed sketch as it is stored: cut by the frame, and without the points that its warp did not need."""
    sketch = placement.sketch
    if target.is_cut_by_frame:
        sketch = cut_below(sketch, float(target.frame_size[1]))
    return (
        sketch.simplify_strokes(target.config.simplification_tolerance * target.diagonal) if placement.warp else sketch
    )


def fit_to_box(sketch: Sketch, box: np.ndarray, max_stretch: float) -> Sketch:
    """Scale a sketch to be as large as a box allows, and center it there.

    Args:
        sketch: The sketch, at any position and scale.
        box: x0, y0, x1, y1.
        max_stretch: The maximum ratio between the scales of the two axes.

    Returns:
        The sketch in the box's coordinates.
    """
    extent = np.maximum(np.ptp(sketch.points, axis=0), MIN_EXTENT)
    scales = (box[2:] - box[:2]) / extent
    half_extent = extent * np.minimum(scales, max_stretch * scales.min()) / 2
    center = (box[:2] + box[2:]) / 2
    return sketch.stretch_to_box(np.concatenate([center - half_extent, center + half_extent]))


def cut_below(sketch: Sketch, limit: float) -> Sketch:
    """Remove what lies below y = `limit`. Strokes that cross it end on it. If nothing is above it, flatten onto it."""
    pieces = []
    for stroke in sketch.strokes:
        is_below = stroke[:, 1] > limit
        crossings = np.flatnonzero(is_below[:-1] != is_below[1:])
        starts, offsets = stroke[crossings], stroke[crossings + 1] - stroke[crossings]
        crossing_points = starts + offsets * (limit - starts[:, 1:]) / offsets[:, 1:]
        points = np.insert(stroke, crossings + 1, crossing_points, 0)
        pieces += [points[start:stop] for start, stop in find_true_runs(~np.insert(is_below, crossings + 1, False))]
    cut = sketch.with_strokes(pieces) if pieces else sketch
    return cut.with_points(np.minimum(cut.points, (np.inf, limit)))


def _fit_to_target(sketch: Sketch, target: PlacementTarget) -> Sketch:
    """Fit a sketch to `target.sketch_box`. One that the frame will cut starts at the top of the box."""
    placed = fit_to_box(sketch, target.sketch_box, target.config.max_stretch)
    if target.is_cut_by_frame:
        return placed.with_points(placed.points - (0, placed.box[1] - target.box[1]))
    return placed


def _displace(sketch: Sketch, displacements: np.ndarray, target: PlacementTarget) -> _Fit:
    """Move each point by its displacement in diagonals, and keep it near the box and inside the photo."""
    margin = target.config.max_overshoot * target.size
    upper_bound = np.minimum(target.box[2:] + margin, target.frame_size)
    if target.is_cut_by_frame:
        upper_bound[1] = np.inf  # `finish_sketch` cuts it instead
    points = np.clip(
        sketch.points + displacements * target.diagonal, np.maximum(target.box[:2] - margin, 0), upper_bound
    )
    return _Fit(sketch.with_points(points), float(np.hypot(*(points - sketch.points).T).mean()) / target.diagonal)
