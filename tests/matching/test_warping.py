import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.fake_gallery import create_query, create_query_target
from support.synthetic import SKETCHES

from sketchpair.matching.placement import fit_to_box
from sketchpair.matching.warping import WarpBasis, estimate_warps

STEP = 1e-3  # of the finite differences, in diagonals


def register_sketches(sketches, seed, **config_overrides):
    """Register `sketches` to a random polygon. Return the target, the basis, the sketches' curves and their warps."""
    polygon = np.random.default_rng(seed).integers(120, size=(5, 2))
    target = create_query_target(create_query(polygon), **config_overrides)
    curves = target.extract_curves([fit_to_box(sketch, target.box, target.config.max_stretch) for sketch in sketches])
    basis = WarpBasis.from_size(target.size / target.diagonal, target.config)
    return target, basis, curves, estimate_warps(curves, target.curves, basis, target.config)


def compute_jacobians(basis, weights, positions):
    """Return the Jacobian [P, 2, 2] of a warp at each of `positions` [P, 2]."""
    differences = [basis.evaluate(positions + step) - basis.evaluate(positions - step) for step in STEP * np.eye(2)]
    return np.eye(2) + np.stack([difference @ weights / (2 * STEP) for difference in differences], -1)


@settings(max_examples=20)
@given(st.sampled_from(SKETCHES), st.integers(0, 999), st.sampled_from([{}, {"field_penalty": 1e-4}]))
def test_warp_is_bounded_on_the_outline_and_never_folds_the_sketch(sketch, seed, config_overrides):
    """With a low penalty, only the bounds restrain the field."""
    target, basis, curves, [weights] = register_sketches([sketch], seed, **config_overrides)
    config, tolerance = target.config, 1.05
    largest, smallest = np.linalg.svdvals(compute_jacobians(basis, weights, curves.outline.positions[0])).T
    assert (largest / smallest).max() <= tolerance * config.max_local_anisotropy
    assert max(largest.max(), 1 / smallest.min()) <= tolerance * config.max_local_scale
    points = target.normalize(fit_to_box(sketch, target.box, config.max_stretch).subdivide_segments(2).points)
    assert np.linalg.det(compute_jacobians(basis, weights, points)).min() > 0


def test_warp_of_a_sketch_does_not_depend_on_its_batch():
    sketches = SKETCHES[::30]
    for sketch, weights in zip(sketches, register_sketches(sketches, 0)[-1], strict=True):
        assert register_sketches([sketch], 0)[-1][0] == pytest.approx(weights, abs=1e-4)
