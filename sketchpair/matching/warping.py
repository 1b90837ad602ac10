"""Estimate smooth, bounded warps that lay sketches on an object, by non-rigid point set registration.

A warp is an affine map plus a displacement field of Gaussian basis functions. Each round matches points softly, by
distance and direction, and then solves a ridge regression. The matching radius shrinks from round to round.

Coordinates have their origin at the center of the object's box, and its diagonal as their unit.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from .config import FittingConfig

_AFFINE_SIZE = 3  # the basis starts with 1, x and y
_JACOBIAN_STEP = 1e-3
_STRENGTH_GRID = np.linspace(0, 1, 11)


@dataclass(frozen=True)
class OrientedPoints:
    """Points on curves. With a leading axis on both attributes, it is a batch.

    Attributes:
        positions: float32 [P, 2].
        normals: float32 [P, 2], unit vectors. Those of an outline point outwards. A zero vector matches nothing.
    """

    positions: np.ndarray
    normals: np.ndarray


@dataclass(frozen=True)
class Curves:
    """The curves of an object, or of a batch of sketches.

    Attributes:
        outline: The boundary of the mask, or of what a sketch encloses.
        lines: The lines inside that boundary.
    """

    outline: OrientedPoints
    lines: OrientedPoints


@dataclass(frozen=True)
class WarpBasis:
    """The basis functions over one box.

    Attributes:
        spacing: [2], the distance between the centers of the Gaussians along x and y, which is also their sigma.
        grid_size: The number of centers along each axis.
    """

    spacing: np.ndarray
    grid_size: int

    @classmethod
    def from_size(cls, size: np.ndarray, config: FittingConfig) -> WarpBasis:
        """Return the basis for a box of width and height `size`. A thin box gets no finer field across it."""
        extent = np.maximum(size, config.min_field_aspect_ratio * size.max())
        return cls((extent / (config.field_grid_size - 1)).astype(np.float32), config.field_grid_size)

    def evaluate(self, points: np.ndarray) -> np.ndarray:
        """Map `points` [..., 2] to the value of each basis function, [..., 3 + grid_size ** 2]."""
        centers = np.arange(self.grid_size, dtype=np.float32) - (self.grid_size - 1) / 2
        factors = np.exp(-0.5 * ((points / self.spacing)[..., None] - centers) ** 2)
        gaussians = (factors[..., 0, :, None] * factors[..., 1, None, :]).reshape(*points.shape[:-1], -1)
        return np.concatenate([np.ones_like(points[..., :1]), points, gaussians], -1)


def estimate_warps(sketches: Curves, target: Curves, basis: WarpBasis, config: FittingConfig) -> np.ndarray:
    """Register a batch of N sketches to one object.

    Args:
        sketches: The sketches' curves, already in the object's box.
        target: The object's curves.
        basis: The basis over that box.
        config: The radii, the weights and the bounds.

    Returns:
        float32 [N, B, 2]: the weight of each basis function. A point `p` moves by `basis.evaluate(p) @ weights`.
    """
    outline_count = sketches.outline.positions.shape[1]
    positions = np.concatenate([sketches.outline.positions, sketches.lines.positions], 1)
    design = basis.evaluate(positions)
    batch_size, _, basis_size = design.shape
    outline_affinity = (0.5 + 0.5 * sketches.outline.normals @ target.outline.normals.T) ** config.direction_exponent
    line_affinity = (sketches.lines.normals @ target.lines.normals.T) ** 2
    penalty = _create_penalty_matrix(basis_size, config)

    weights = np.zeros((batch_size, basis_size, 2), np.float32)
    for radius in np.geomspace(config.initial_radius, config.final_radius, config.round_count).tolist():
        moved = positions + design @ weights
        outline_kernel = outline_affinity * _compute_kernel(moved[:, :outline_count], target.outline, radius)
        line_kernel = line_affinity * _compute_kernel(moved[:, outline_count:], target.lines, radius / 2)
        # The outlines attract each other. An inner line only seeks an edge, since most edges have no line.
        outline_matches = _normalize(outline_kernel, 2, config) + _normalize(outline_kernel, 1, config)
        line_matches = config.line_weight * _normalize(line_kernel, 2, config)
        masses = np.concatenate([outline_matches.sum(2), line_matches.sum(2)], 1)[..., None]
        pulls = np.concatenate([outline_matches @ target.outline.positions, line_matches @ target.lines.positions], 1)

        # The unknowns are the weights for x, followed by those for y.
        transposed = design.transpose(0, 2, 1) / outline_count
        system = np.tile(penalty, (batch_size, 1, 1))
        gram = transposed @ (masses * design)
        system[:, :basis_size, :basis_size] += gram
        system[:, basis_size:, basis_size:] += gram
        right_side = (transposed @ (pulls - masses * positions)).transpose(0, 2, 1).reshape(batch_size, -1, 1)
        weights = np.linalg.solve(system, right_side).reshape(batch_size, 2, basis_size).transpose(0, 2, 1)
    return weights * _find_max_strengths(weights, positions, basis, config)[:, None, None]


def _compute_kernel(positions: np.ndarray, target: OrientedPoints, radius: float) -> np.ndarray:
    """Return [N, P, Q]: a Gaussian of the distance from each of `positions` [N, P, 2] to each point of `target`."""
    squared_distances = (
        (positions**2).sum(2, keepdims=True) + (target.positions**2).sum(1) - 2 * positions @ target.positions.T
    )
    return np.exp(np.maximum(squared_distances * (-0.5 / radius**2), -30))  # the bound avoids slow subnormal numbers


def _normalize(kernel: np.ndarray, axis: int, config: FittingConfig) -> np.ndarray:
    """Normalize along `axis`. A point with nothing near it keeps almost no weight."""
    return kernel / (kernel.sum(axis, keepdims=True) + config.outlier_weight)


@cache
def _create_penalty_matrix(basis_size: int, config: FittingConfig) -> np.ndarray:
    """Return [2B, 2B], which penalizes the field, and distortion more than translation, rotation and scaling."""
    field_penalties = np.where(np.arange(basis_size) < _AFFINE_SIZE, config.similarity_penalty, config.field_penalty)
    penalty = np.diag(np.tile(field_penalties, 2))
    xx, xy, yx, yy = np.eye(2 * basis_size)[[1, 2, basis_size + 1, basis_size + 2]]
    for distortion in (xx - yy, xy + yx):
        penalty += config.distortion_penalty * np.outer(distortion, distortion)
    return penalty.astype(np.float32)


def _find_max_strengths(
    weights: np.ndarray, positions: np.ndarray, basis: WarpBasis, config: FittingConfig
) -> np.ndarray:
    """Return [N]: the largest fraction of each warp that stays within the bounds at every one of `positions`."""
    origin = basis.evaluate(positions)
    along_x, along_y = (
        (basis.evaluate(positions + _JACOBIAN_STEP * step) - origin) @ weights / _JACOBIAN_STEP for step in np.eye(2)
    )
    strengths = _STRENGTH_GRID[:, None, None]
    a, b = 1 + strengths * along_x[..., 0], strengths * along_y[..., 0]
    c, d = strengths * along_x[..., 1], 1 + strengths * along_y[..., 1]
    # The singular values of [[a, b], [c, d]]. The smaller is negative where the warp folds.
    conformal, anticonformal = np.hypot(a + d, c - b) / 2, np.hypot(a - d, c + b) / 2
    largest, smallest = conformal + anticonformal, conformal - anticonformal
    is_bounded = (
        (largest <= config.max_local_anisotropy * smallest)
        & (largest <= config.max_local_scale)
        & (smallest >= 1 / config.max_local_scale)
    ).all(2)
    return _STRENGTH_GRID[np.logical_and.accumulate(is_bounded).sum(0) - 1].astype(np.float32)
