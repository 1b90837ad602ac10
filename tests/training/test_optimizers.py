import pytest
import torch

from sketchpair.training.optimizers import compute_learning_rate, orthogonalize_matrix
from sketchpair.training.recipe import Recipe


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_orthogonalization_equalizes_singular_values_and_keeps_the_direction(shape):
    torch.manual_seed(0)
    gradient = torch.randn(shape) * torch.logspace(0, 1, shape[1])
    update = orthogonalize_matrix(gradient)
    assert ((torch.linalg.svdvals(update) - 1).abs() < 0.35).all()
    assert (update * gradient).sum() > 0


def test_orthogonalization_does_not_amplify_rounding_noise_in_a_low_rank_matrix():
    torch.manual_seed(0)
    singular_values = torch.linalg.svdvals(orthogonalize_matrix(torch.randn(64, 2) @ torch.randn(2, 300)))
    assert ((singular_values[:2] - 1).abs() < 0.35).all()
    assert singular_values[2] < 0.01


def test_the_triangle_schedule_peaks_after_a_tenth_of_the_steps():
    recipe = Recipe(steps=1000, learning_rate=1.0)
    rates = [compute_learning_rate(recipe, step) for step in (0, 50, 100, 550, 999)]
    assert rates == pytest.approx([0, 0.5, 1, 0.5, 0], abs=0.01)
