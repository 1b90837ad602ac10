"""Augmentations that narrow two domain gaps: from Quick, Draw! to other people's sketches, and to photos' edge maps.

The order of the random draws is part of the result: changing it changes what a seed trains.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d

from ..geometry import compute_mask_box
from ..sketches.augmentation import distort_sketch, skip_strokes
from ..sketches.raster import center_image, compute_silhouette, rasterize_sketch
from ..sketches.sketch import Sketch

# Augmented sketches.
_FRAME_SIZE = 255  # the lengths in `_augment_sketch` and `_jitter_strokes` are relative to this
_MILD_DISTORTION_PROBABILITY = 0.3
_LARGE_ROTATION_PROBABILITY = 0.2  # of a strong distortion
_MIRROR_PROBABILITY = 0.5
_OVERLAY_PROBABILITY = 0.2
_JITTER_PROBABILITY = 0.6
_RETRACED_SKETCH_PROBABILITY = 0.15  # that a jittered sketch has strokes that are drawn twice
_RETRACED_STROKE_PROBABILITY = 0.4  # for each stroke of such a sketch
# Simulated edge maps.
_OUTLINE_PROBABILITY = 0.8
_MASK_LEAK_PROBABILITY = 0.4  # that the mask includes a disk of background
_MASK_THRESHOLD = 0.05
_MIN_EDGE_FRACTION = 0.3  # of the strongest edge, for a pixel to be inside the final crop
_PEAK_INTENSITY = 280  # above 255, so that the strongest edges saturate


def generate_augmented_sketches(sketches: Sequence[Sketch], count: int, seed: int) -> list[Sketch]:
    """Return `count` random variations of `sketches`, in diverse poses and drawing styles.

    Sketches with more points are sampled more often, since they give a richer training signal. With the same `seed`,
    a larger `count` extends the result of a smaller one.
    """
    augmented_sketches = []
    for index in range(count):
        rng = np.random.default_rng([seed, index])
        *candidates, overlay = [sketches[sample] for sample in rng.integers(len(sketches), size=rng.integers(2, 6))]
        most_detailed = max(candidates, key=lambda sketch: len(sketch.points))
        augmented_sketches.append(_augment_sketch(most_detailed, overlay, rng))
    return augmented_sketches


def _augment_sketch(sketch: Sketch, overlay: Sketch, rng: np.random.Generator) -> Sketch:
    """Vary the pose, aspect ratio and detail of `sketch`. A small copy of `overlay` may be added as inner detail.

    Quick, Draw!'s players draw things upright, compact and in few strokes. People who draw from a photo do not.
    """
    if rng.random() < _MILD_DISTORTION_PROBABILITY:
        sketch = distort_sketch(skip_strokes(sketch, rng, fraction=0.05), rng, strength=1, max_degrees=6)
    else:
        max_degrees = 90 if rng.random() < _LARGE_ROTATION_PROBABILITY else 25
        sketch = distort_sketch(sketch, rng, strength=2.5, max_degrees=max_degrees)
        horizontal_scale = np.exp(rng.normal(0.1, 0.25))
        sketch = sketch.with_points(sketch.points * (horizontal_scale, 1))
    if rng.random() < _MIRROR_PROBABILITY:
        sketch = sketch.mirrored()
    sketch = sketch.centred(_FRAME_SIZE)
    if rng.random() < _OVERLAY_PROBABILITY:
        overlay_size = rng.uniform(40, 130)
        overlay_center = sketch.points[rng.integers(len(sketch.points), size=3)].mean(0)
        overlay = distort_sketch(overlay, rng, strength=2, max_degrees=180)
        overlay = overlay.with_points(overlay.points * overlay_size + overlay_center)
        sketch = sketch.with_strokes([*sketch.strokes, *overlay.strokes])
    return _jitter_strokes(sketch, rng) if rng.random() < _JITTER_PROBABILITY else sketch


def _jitter_strokes(sketch: Sketch, rng: np.random.Generator) -> Sketch:
    """Add low-frequency noise to the strokes, round their corners, and sometimes duplicate them with an offset."""
    smoothing_sigma = rng.uniform(0.3, 2)
    noise_std = rng.exponential(2.5)
    retrace_probability = _RETRACED_STROKE_PROBABILITY if rng.random() < _RETRACED_SKETCH_PROBABILITY else 0
    strokes = sketch.subdivide_segments(4).strokes
    retraced_strokes = [stroke + rng.normal(0, 3, 2) for stroke in strokes if rng.random() < retrace_probability]
    jittered_strokes = []
    for stroke in [*strokes, *retraced_strokes]:
        noise = gaussian_filter1d(rng.normal(0, noise_std, stroke.shape), 3, axis=0)
        jittered_strokes.append(gaussian_filter1d(stroke + noise, smoothing_sigma, axis=0, mode="nearest"))
    return sketch.with_strokes(jittered_strokes)


def simulate_edge_map(sketch: Sketch, clutter: Sketch, size: int, rng: np.random.Generator) -> np.ndarray:
    """Render `sketch` like the edge map of a photo's subject: a strong outline, uneven inner lines and clutter.

    Args:
        sketch: The subject.
        clutter: Another sketch, whose lines simulate texture and background.
        size: The side of the result in pixels.
        rng: The source of randomness.

    Returns:
        uint8 [size, size], with edges bright on 0, cropped to the edges and centered.
    """
    lines = rasterize_sketch(sketch.centred(size, 0.12), size, size, rng.uniform(1.2, 2.2))
    silhouette = compute_silhouette(lines, int(rng.choice([3, 5, 7])))
    outline = cv2.morphologyEx(silhouette, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8))
    clutter = clutter.centred(size * rng.uniform(0.6, 1.5))
    clutter = clutter.with_points(clutter.points + size * rng.uniform(-0.3, 0.3, 2))

    # A predicted mask includes some background, and misses some of the subject.
    mask = cv2.blur(silhouette, (9, 9)) / 255 + 0.25 * _generate_smooth_noise(size, rng) - 0.15 > _MASK_THRESHOLD
    if rng.random() < _MASK_LEAK_PROBABILITY:
        center = rng.integers(size, size=2).tolist()
        mask |= cv2.circle(np.zeros_like(silhouette), center, size // 4, 1, cv2.FILLED) > 0

    outline_gain = np.clip(0.4 + _generate_smooth_noise(size, rng), 0, 1)
    outline_layer = outline * outline_gain * (rng.random() < _OUTLINE_PROBABILITY)
    line_layer = lines * np.clip(rng.uniform(0, 0.7) + 0.7 * _generate_smooth_noise(size, rng), 0, 1)
    clutter_lines = rasterize_sketch(clutter, size, size, 1.6)
    clutter_layer = clutter_lines * mask * _generate_smooth_noise(size, rng) * rng.uniform(0.2, 1.3)
    noise_layer = mask * _generate_smooth_noise(size, rng) * rng.uniform(0, 50)
    edges = np.maximum.reduce([outline_layer, line_layer, clutter_layer, noise_layer])
    edges = cv2.GaussianBlur(edges, (0, 0), rng.uniform(0.5, 1.0))

    x0, y0, x1, y1 = compute_mask_box(edges >= _MIN_EDGE_FRACTION * edges.max()).astype(int)
    return center_image(cv2.convertScaleAbs(edges[y0:y1, x0:x1], alpha=_PEAK_INTENSITY / max(edges.max(), 1)), size)


def _generate_smooth_noise(size: int, rng: np.random.Generator) -> np.ndarray:
    """Return float32 [size, size] in [0, 1], interpolated from a 5 x 5 grid."""
    return cv2.resize(rng.random((5, 5), np.float32), (size, size))
