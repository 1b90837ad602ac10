"""The optimizers and the learning rate schedule.

Muon (Jordan et al. 2024) converges further than AdamW in the few steps that a CPU can afford.
"""

from functools import reduce
from typing import override

import torch
from torch import Tensor, nn

from .recipe import Recipe

_WARMUP_FRACTION = 0.1
_MUON_MOMENTUM = 0.9
_ADAMW_UPDATE_RMS = 0.2  # typical. Muon's updates are scaled to it, so that one learning rate serves both
_MIN_MUON_CHANNELS = 4
# a, b and c of the quintic `a x + b x^3 + c x^5`, whose iteration takes every singular value to about 1.
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_ITERATIONS = 5


def create_optimizer(model: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    """Return the recipe's optimizer for the trainable parameters of `model`. The caller sets the learning rate."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if recipe.optimiser == "muon":
        return Muon(parameters, recipe.weight_decay)
    return torch.optim.AdamW(parameters, weight_decay=recipe.weight_decay, fused=True)


def compute_learning_rate(recipe: Recipe, step: int) -> float:
    """Return the learning rate of the recipe's schedule for `step`, which counts from 0."""
    if recipe.schedule == "constant":
        return recipe.learning_rate
    completed_fraction = (step + 0.5) / recipe.steps
    warmup_factor = completed_fraction / _WARMUP_FRACTION
    decay_factor = (1 - completed_fraction) / (1 - _WARMUP_FRACTION)
    return recipe.learning_rate * min(warmup_factor, decay_factor)


class Muon(torch.optim.AdamW):
    """Updates matrices and convolution kernels with their orthogonalized momentum, and other parameters with AdamW.

    `torch.optim.Muon` does not accept convolution kernels.

    Args:
        parameters: All trainable parameters.
        weight_decay: Decoupled weight decay, for all of them.
    """

    def __init__(self, parameters: list[nn.Parameter], weight_decay: float) -> None:
        matrices = [parameter for parameter in parameters if _is_matrix(parameter)]
        other_parameters = [parameter for parameter in parameters if not _is_matrix(parameter)]
        super().__init__([{"params": matrices}, {"params": other_parameters}], weight_decay=weight_decay)

    @override
    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        for matrix in group["params"]:
            if matrix.grad is None:
                continue
            state = self.state[matrix]
            if not state:
                state.update(step=torch.tensor(0.0), momentum=torch.zeros_like(matrix))
            momentum = state["momentum"].lerp_(matrix.grad, 1 - _MUON_MOMENTUM)
            nesterov_update = matrix.grad.lerp(momentum, _MUON_MOMENTUM).flatten(1)
            update_scale = _ADAMW_UPDATE_RMS * max(nesterov_update.shape) ** 0.5
            matrix.mul_(1 - group["lr"] * group["weight_decay"])
            matrix.add_(orthogonalize_matrix(nesterov_update).reshape(matrix.shape), alpha=-group["lr"] * update_scale)
            matrix.grad = None  # so that AdamW skips it
        super().step()


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Return roughly the nearest matrix with orthonormal rows or columns, by Newton-Schulz iteration.

    It iterates on the small Gram matrix, so that the long dimension is multiplied twice and not ten times. That squares
    the singular values, so `matrix` must be fp32.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T).T
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    normalized = matrix / (matrix.norm() + 1e-12)
    gram = normalized @ normalized.T
    factors: list[Tensor] = []
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        if factors:
            gram = factors[-1] @ gram @ factors[-1]
        factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal().add_(a)  # a I + b G + c G^2
        factors.append(factor)
    return reduce(torch.matmul, [*reversed(factors), normalized])


def _is_matrix(parameter: Tensor) -> bool:
    """Return False for vectors, and for layers with as few input or output channels as an image."""
    return parameter.ndim > 1 and min(parameter.shape[:2]) >= _MIN_MUON_CHANNELS
