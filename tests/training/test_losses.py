"""Each method's loss, against values that are worked out by hand."""

import math

import pytest
import torch
from torch import tensor

from sketchpair.training.data import UNLABELED
from sketchpair.training.methods.base import compute_masked_cross_entropy
from sketchpair.training.methods.byol import compute_byol_loss
from sketchpair.training.methods.m2 import compute_m2_loss
from sketchpair.training.methods.neighbours import compute_walk_targets
from sketchpair.training.methods.pose import compute_contrastive_loss
from sketchpair.training.methods.ssvae import compute_ssvae_loss
from sketchpair.training.methods.vae import compute_vae_loss
from sketchpair.training.recipe import Recipe

LN2 = math.log(2)


def test_byol_loss_is_the_mean_squared_distance_of_unit_vectors():
    loss = compute_byol_loss(tensor([[3.0, 4.0], [1, 0]]), tensor([[2.0, 0], [-5, 0]]))
    assert loss.item() == pytest.approx((0.8 + 4) / 2)


@pytest.mark.parametrize(
    ("reduction", "expected"),
    [("sum", 4 * LN2 + 0.1 * (2 + (1 - LN2) / 2)), ("mean", LN2 + 0.05 * (2 + (1 - LN2) / 2))],
)
def test_vae_loss_adds_reconstruction_and_weighted_divergence(reduction, expected):
    loss = compute_vae_loss(
        logits=torch.zeros(1, 1, 2, 2),
        images=torch.ones(1, 1, 2, 2),
        mean=tensor([[2.0, 0]]),
        log_variance=tensor([[0, LN2]]),
        recipe=Recipe(reduction=reduction),
    )
    assert loss.item() == pytest.approx(expected)


def test_cross_entropy_is_zero_for_unlabeled_sketches():
    losses = compute_masked_cross_entropy(tensor([[math.log(3), 0], [9, 0]]), tensor([1, UNLABELED]))
    assert losses.tolist() == pytest.approx([2 * LN2, 0])


def test_label_smoothing_spreads_a_fraction_of_each_label_and_skips_unlabeled_sketches():
    losses = compute_masked_cross_entropy(tensor([[0.8, 0.2]] * 2).log(), tensor([0, UNLABELED]), smoothing=0.1)
    assert losses.tolist() == pytest.approx([-(0.95 * math.log(0.8) + 0.05 * math.log(0.2)), 0])


def test_ssvae_loss_averages_cross_entropy_over_labeled_sketches_only():
    loss = compute_ssvae_loss(tensor([1.0, 3.0]), tensor([[math.log(3), 0], [9, 0]]), tensor([1, UNLABELED]), alpha=0.1)
    assert loss.item() == pytest.approx(2 + 0.2 * LN2)


def test_m2_loss_of_a_labeled_sketch_uses_its_class():
    class_losses = tensor([5.0, 7.0])
    loss = compute_m2_loss(lambda classes: class_losses[classes], torch.zeros(1, 2), tensor([1]), 10)
    assert loss.item() == pytest.approx(7 + 10 * LN2)


def test_m2_loss_of_unlabeled_sketches_estimates_the_exact_sum_and_its_gradients():
    torch.manual_seed(0)
    sample_count = 200_000
    logits, class_losses = tensor([0.5, -1, 1.0], requires_grad=True), tensor([1.0, 4, 2], requires_grad=True)
    exact_loss = (logits.softmax(0) * (class_losses + logits.log_softmax(0))).sum()
    labels = torch.full((sample_count,), UNLABELED)
    estimate = compute_m2_loss(lambda classes: class_losses[classes], logits.expand(sample_count, 3), labels, 10).mean()
    assert estimate.item() == pytest.approx(exact_loss.item(), abs=0.01)
    actual_gradients = torch.autograd.grad(estimate, (logits, class_losses))
    expected_gradients = torch.autograd.grad(exact_loss, (logits, class_losses))
    torch.testing.assert_close(actual_gradients, expected_gradients, atol=0.01, rtol=0)


def test_contrastive_loss_normalizes_and_applies_the_temperature():
    loss = compute_contrastive_loss(torch.eye(2), 3 * torch.eye(2), temperature=0.5)
    assert loss.item() == pytest.approx(math.log(1 + math.exp(-2)))


def test_walk_targets_count_every_hop():
    ring_graph, assignments = tensor([[1], [2], [3], [0]]), tensor([0, 1, 1, 2])
    targets = compute_walk_targets(tensor([0]), ring_graph, assignments, cluster_count=3, hop_count=3)
    assert targets[0].tolist() == pytest.approx([0, 2 / 3, 1 / 3])
