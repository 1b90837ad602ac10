"""The semi-supervised VAE (section 3.2.2 of the paper): a VAE whose latent mean also feeds a linear classifier."""

from collections.abc import Sequence
from typing import ClassVar, override

from torch import Tensor, nn

from ..data import UNLABELED, TrainingData
from ..recipe import Recipe
from .base import compute_masked_cross_entropy
from .vae import Vae, compute_vae_loss, create_semi_supervised_recipes


def compute_ssvae_loss(vae_losses: Tensor, logits: Tensor, labels: Tensor, alpha: float) -> Tensor:
    """Return the mean of `vae_losses`, plus `alpha` times the mean cross-entropy of the labeled sketches."""
    labeled_count = (labels != UNLABELED).sum().clamp(min=1)
    classification_loss = compute_masked_cross_entropy(logits, labels).sum() / labeled_count
    return vae_losses.mean() + alpha * classification_loss


class SemiSupervisedVae(Vae):
    """The embedding is the latent mean. The classifier is discarded after training."""

    recipe_fields = (*Vae.recipe_fields, "alpha", "labelled", "balanced")
    uses_labels = True
    recipes: ClassVar = create_semi_supervised_recipes(small_steps=1200)

    def __init__(self, recipe: Recipe, data: TrainingData) -> None:
        super().__init__(recipe, data)
        self.classifier = nn.Linear(self.net.feature_dim, self.class_count)

    @override
    def forward(self, views: Sequence[Tensor], indices: Tensor) -> Tensor:
        mean, log_variance, latent = self.sample_posterior(views[0])
        vae_losses = compute_vae_loss(self.decoder(latent), views[0], mean, log_variance, self.recipe)
        vae_loss = self.average_losses(vae_losses, indices)
        return compute_ssvae_loss(vae_loss, self.classifier(mean), self.labels[indices], self.recipe.alpha)
