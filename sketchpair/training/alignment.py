"""Aligning unpaired sketches with objects: optimal transport, and then canonical correlation analysis (CCA).

Pairing gives each object its best sketches, so a few generic sketches go to many objects and most go to none. A
transport plan uses every sketch and every object equally, and so shows how people's drawings differ from the photos.
"""

import torch
from torch import Tensor

_TEMPERATURE = 0.015  # the entropic regularization, in units of the search's score
_SINKHORN_ITERATIONS = 10
_MIN_PROBABILITY = 1e-9  # smaller ones are raised to this, since products of subnormal floats are slow on a CPU

_RIDGE = 1.0  # added to each covariance, as a multiple of its mean eigenvalue
# The identity is added to the cross-covariance, as this multiple of its mean diagonal entry. The multiple grows by 1 at
# this many sketches or objects, and quadratically below that, where a fit to the plan makes a search worse.
_IDENTITY_PRIOR, _SMALL_SAMPLE_SIZE = 0.3, 60
_CORRELATION_EXPONENT = 0.1  # each canonical direction is scaled by this power of its correlation


def compute_transport_plan(scores: Tensor) -> Tensor:
    """Assign N sketches to M objects softly, by Sinkhorn's algorithm.

    Args:
        scores: [N, M], the similarity of each sketch to each object.

    Returns:
        [N, M], positive. Each row sums to 1, and each column to about N / M.
    """
    logits = scores / _TEMPERATURE
    for _ in range(_SINKHORN_ITERATIONS):
        logits -= logits.logsumexp(0, keepdim=True)
        logits -= logits.logsumexp(1, keepdim=True)
    return logits.exp_().clamp_(min=_MIN_PROBABILITY)


def fit_cell_projections(sketch_grids: Tensor, object_grids: Tensor, plan: Tensor) -> tuple[Tensor, Tensor]:
    """Fit a regularized CCA between the cells of sketches and the same cells of their objects.

    Args:
        sketch_grids: [N, cells, C], centered.
        object_grids: [M, cells, C], centered.
        plan: [N, M], from `compute_transport_plan`.

    Returns:
        The matrices [C, C] by which the cells of sketches, and of objects, are multiplied. Their columns are in
        descending order of correlation, and each matrix has the Frobenius norm of the identity.
    """
    identity = torch.eye(sketch_grids.shape[-1], device=plan.device)
    assigned_grids = (plan.T @ sketch_grids.flatten(1)).view_as(object_grids)
    cross_covariance = assigned_grids.flatten(0, 1).T @ object_grids.flatten(0, 1)
    prior_weight = _IDENTITY_PRIOR + (_SMALL_SAMPLE_SIZE / min(plan.shape)) ** 2
    cross_covariance += prior_weight * cross_covariance.diagonal().mean().abs() * identity
    sketch_whitening, object_whitening = map(_fit_whitening, (sketch_grids, object_grids))
    left, correlations, right = torch.linalg.svd(sketch_whitening @ cross_covariance @ object_whitening)
    scales = correlations**_CORRELATION_EXPONENT
    sketch_matrix, object_matrix = (
        matrix * (identity.norm() / matrix.norm())
        for matrix in (sketch_whitening @ left * scales, object_whitening @ right.T * scales)
    )
    return sketch_matrix, object_matrix


def _fit_whitening(grids: Tensor) -> Tensor:
    """Return the inverse square root of the cells' covariance, after _RIDGE, up to a factor."""
    cells = grids.flatten(0, 1)
    eigenvalues, eigenvectors = torch.linalg.eigh(cells.T @ cells)
    return eigenvectors * (eigenvalues / eigenvalues.mean() + _RIDGE).rsqrt() @ eigenvectors.T
