"""Random augmentations of strokes, which are applied before rasterization."""

from dataclasses import replace

import numpy as np

from .sketch import MIN_EXTENT, Sketch

# The scales of the distortions of `distort_sketch` at a strength of 1, for a sketch of size 1.
_BEND_SCALE = 0.03
_BEND_FREQUENCY = 3
_BEND_PHASE_SCALE = 3
_STROKE_SHIFT_SCALE = 0.008
_LINEAR_SCALE = 0.07
_GLOBAL_NOISE_ROWS = 8  # rows of noise that precede those of the strokes

_INK_SEGMENTS_PER_EXTENT = 64


def distort_sketch(sketch: Sketch, rng: np.random.Generator, strength: float = 1.0, max_degrees: float = 10) -> Sketch:
    """Apply a random shear, stretch, sinusoidal bend and rotation, and shift each stroke independently.

    Args:
        sketch: The sketch, at any position and scale.
        rng: The source of randomness.
        strength: Multiplies every distortion but the rotation.
        max_degrees: The rotation is uniform in [-max_degrees, max_degrees].

    Returns:
        A sketch of size about 1, centered near the origin.
    """
    points = sketch.centred(1).points - 0.5
    noise = rng.standard_normal((_GLOBAL_NOISE_ROWS + len(sketch.stroke_ends), 2), np.float32)
    frequencies, phases, amplitudes, linear_map = noise[0:2], noise[2], noise[3:5], noise[5:7]
    stroke_shifts = np.repeat(noise[_GLOBAL_NOISE_ROWS:], sketch.stroke_lengths, axis=0)
    bend = np.sin(points @ (_BEND_FREQUENCY * frequencies) + _BEND_PHASE_SCALE * phases) @ amplitudes
    displacement = _BEND_SCALE * bend + _STROKE_SHIFT_SCALE * stroke_shifts + _LINEAR_SCALE * points @ linear_map
    points = points + strength * displacement
    angle = np.radians(max_degrees) * rng.uniform(-1, 1)
    cos, sin = np.cos(angle), np.sin(angle)
    return sketch.with_points(points @ np.array([[cos, sin], [-sin, cos]], np.float32))


def skip_strokes(sketch: Sketch, rng: np.random.Generator, fraction: float) -> Sketch:
    """Delete each stroke with probability `fraction`. If that would delete all of them, delete none."""
    keep_mask = rng.random(len(sketch.stroke_ends)) >= fraction
    if keep_mask.all() or not keep_mask.any():
        return sketch
    lengths = sketch.stroke_lengths
    points = sketch.points[keep_mask.repeat(lengths)]
    return replace(sketch, points=points, stroke_ends=lengths[keep_mask].cumsum(dtype=np.int32))


def skip_segments(sketch: Sketch, rng: np.random.Generator, fraction: float) -> Sketch:
    """Delete each segment between consecutive points with probability `fraction`, which splits its stroke."""
    new_ends = np.flatnonzero(rng.random(len(sketch.points)) < fraction) + 1
    return replace(sketch, stroke_ends=np.union1d(sketch.stroke_ends, new_ends).astype(np.int32))


def skip_ink(sketch: Sketch, rng: np.random.Generator, fraction: float) -> Sketch:
    """Delete one contiguous `fraction` of the pen's path: several short strokes, or part of a long one."""
    extent = max(float(np.ptp(sketch.points, axis=0).max()), MIN_EXTENT)
    dense_sketch = sketch.subdivide_segments(extent / _INK_SEGMENTS_PER_EXTENT)
    point_count = len(dense_sketch.points)
    deleted_count = min(round(fraction * point_count), point_count - 1)
    # The deleted range starts at a random point, and wraps around at the end of the path.
    keep_mask = (np.arange(point_count) - rng.integers(point_count)) % point_count >= deleted_count
    pen_lifts = np.union1d(dense_sketch.stroke_ends - 1, np.flatnonzero(~keep_mask))
    stroke_ends = np.setdiff1d(keep_mask.cumsum()[pen_lifts], [0]).astype(np.int32)
    return replace(dense_sketch, points=dense_sketch.points[keep_mask], stroke_ends=stroke_ends)
