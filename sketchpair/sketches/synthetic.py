"""Procedurally generated sketches, which replace Quick, Draw! in the offline demo. Their source is "practice"."""

from collections.abc import Callable

import numpy as np

from .augmentation import distort_sketch
from .sketch import Sketch

# Increment when `generate_synthetic_sketches` returns other strokes or metadata. The demo caches its output.
SYNTHETIC_VERSION = 1

_POINTS_PER_ARC = 24
_MAX_SEGMENT_LENGTH = 12  # in the generators' coordinates, in which a sketch is about 100 wide
_SIMPLIFICATION_TOLERANCE = 0.7

type Strokes = list[np.ndarray]


def generate_synthetic_sketches(per_category: int = 40, seed: int = 0) -> list[Sketch]:
    """Generate sketches of cats, coffee cups, clocks, houses and fish.

    Args:
        per_category: The number of sketches of each category.
        seed: The seed of the random proportions and distortions.

    Returns:
        The sketches, grouped by category in the order above, with ids such as "practice/cat/0".
    """
    rng = np.random.default_rng(seed)
    sketches = []
    for category, generate_strokes in _GENERATORS.items():
        for index in range(per_category):
            sketch = Sketch.from_strokes(generate_strokes(rng), f"practice/{category}/{index}", category, "practice")
            sketch = distort_sketch(sketch.subdivide_segments(_MAX_SEGMENT_LENGTH), rng)
            sketches.append(sketch.simplified(_SIMPLIFICATION_TOLERANCE))
    return sketches


def _create_arc(
    x: float, y: float, x_radius: float, y_radius: float, start_degrees: float = 0, end_degrees: float = 360
) -> np.ndarray:
    angles = np.radians(np.linspace(start_degrees, end_degrees, _POINTS_PER_ARC))
    return np.column_stack([x + x_radius * np.cos(angles), y + y_radius * np.sin(angles)])


def _create_polyline(*coordinates: float) -> np.ndarray:
    """Return [n, 2] from alternating x and y `coordinates`."""
    return np.reshape(coordinates, (-1, 2))


def _generate_cat(rng: np.random.Generator) -> Strokes:
    ear_height, eye_radius = rng.uniform(55, 72), rng.uniform(4, 8)
    ear = _create_polyline(-42, -22, -40, -ear_height, -14, -38)
    eye = _create_arc(-18, -8, eye_radius, eye_radius * 0.8)
    mouth = _create_polyline(0, 12, -6, 21, -14, 18)
    whiskers = [_create_polyline(-24, 12 + 5 * index, -68, 4 + 13 * index) for index in range(rng.integers(2, 4))]
    left_half = [ear, eye, mouth, *whiskers]
    right_half = [stroke * (-1, 1) for stroke in left_half]
    head, nose = _create_arc(0, 0, 50, 40), _create_polyline(-5, 5, 5, 5, 0, 12, -5, 5)
    return [head, nose, *left_half, *right_half]


def _generate_cup(rng: np.random.Generator) -> Strokes:
    depth, rim_radius = rng.uniform(45, 75), rng.uniform(8, 20)
    rim = _create_arc(0, 0, 40, rim_radius)
    bowl = _create_arc(0, 0, 40, depth, 0, 180)
    handle = _create_arc(38, depth / 2.4, 22, depth / 4, -90, 115)
    saucer = _create_arc(0, depth - 8, 66, rim_radius + 4, -55, 235)
    return [rim, bowl, handle, saucer] if rng.random() < 0.6 else [rim, bowl, handle]


def _generate_clock(rng: np.random.Generator) -> Strokes:
    hands = [
        np.vstack([(0, 0), _create_arc(0, 0, length, length)[rng.integers(_POINTS_PER_ARC)]]) for length in (24, 36)
    ]
    tick_angles = np.radians(range(0, 360, rng.choice([30, 90])))
    ticks = [np.array([[np.cos(angle), np.sin(angle)]]) * [[42], [48]] for angle in tick_angles]
    return [_create_arc(0, 0, 50, 50), *hands, *ticks]


def _generate_house(rng: np.random.Generator) -> Strokes:
    half_width, roof_height, door_x = rng.uniform(35, 55), rng.uniform(25, 50), rng.uniform(-20, 5)
    walls = _create_polyline(-half_width, 0, -half_width, 60, half_width, 60, half_width, 0)
    roof = _create_polyline(-half_width, 0, 0, -roof_height, half_width, 0, -half_width, 0)
    door = _create_polyline(door_x, 60, door_x, 28, door_x + 18, 28, door_x + 18, 60)
    return [walls, roof, door]


def _generate_fish(rng: np.random.Generator) -> Strokes:
    body_radius, tail_radius = rng.uniform(18, 32), rng.uniform(14, 28)
    body = _create_arc(0, 0, 48, body_radius)
    tail = _create_polyline(48, 0, 76, -tail_radius, 76, tail_radius, 48, 0)
    eye = _create_arc(-28, -5, 3, 3)
    return [body, tail, eye]


_GENERATORS: dict[str, Callable[[np.random.Generator], Strokes]] = {
    "cat": _generate_cat,
    "coffee cup": _generate_cup,
    "clock": _generate_clock,
    "house": _generate_house,
    "fish": _generate_fish,
}
