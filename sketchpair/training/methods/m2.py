"""M2 (section 3.2.1 of the paper): a VAE that decodes a latent vector and a label, predicted where it is unknown."""

from collections.abc import Callable, Sequence
from typing import ClassVar, override

import torch
from torch import Tensor, nn

from ..data import UNLABELED, TrainingData
from ..recipe import Recipe
from .base import compute_masked_cross_entropy
from .vae import Vae, compute_vae_loss, create_semi_supervised_recipes


def compute_m2_loss(
    compute_generative_loss: Callable[[Tensor], Tensor], logits: Tensor, labels: Tensor, classification_weight: float
) -> Tensor:
    """Return the paper's equation 2 for labeled sketches, and an unbiased estimate of its equation 3 for the others.

    Equation 3 sums the generative loss over every class. Two sampled classes estimate that sum, each serving as the
    other's baseline in the classifier's score-function gradient. The entropy is subtracted, as in Kingma et al. 2014:
    with the paper's plus sign, the loss is not a bound on the likelihood.

    Args:
        compute_generative_loss: From class indices [B] to the VAE losses [B] when decoding with those classes.
        logits: [B, classes], from the classifier.
        labels: int64 [B], class indices or UNLABELED.
        classification_weight: The weight of the labeled sketches' cross-entropy.

    Returns:
        The losses [B].
    """
    posterior = torch.distributions.Categorical(logits=logits.float(), validate_args=False)
    is_unlabeled = labels == UNLABELED
    first_classes, second_classes = torch.where(is_unlabeled, posterior.sample((2,)), labels)
    first_loss, second_loss = compute_generative_loss(first_classes), compute_generative_loss(second_classes)
    log_probability_ratio = posterior.log_prob(first_classes) - posterior.log_prob(second_classes)
    surrogate = (first_loss - second_loss).detach() * log_probability_ratio / 2
    # `surrogate - surrogate.detach()` is 0, and contributes only its gradient.
    return (
        (first_loss + second_loss) / 2
        + is_unlabeled * (surrogate - surrogate.detach() - posterior.entropy())
        + classification_weight * compute_masked_cross_entropy(logits, labels)
    )


class M2(Vae):
    """The embedding is the latent mean, followed by the class probabilities from `net.classifier`."""

    recipe_fields = (*Vae.recipe_fields, "alpha", "labelled", "balanced")
    uses_labels = True
    recipes: ClassVar = create_semi_supervised_recipes(small_steps=800)

    def __init__(self, recipe: Recipe, data: TrainingData) -> None:
        super().__init__(recipe.apply_overrides({"classes": len(data.categories)}), data)
        self._classification_weight = recipe.alpha * len(data.train)

    @override
    def forward(self, views: Sequence[Tensor], indices: Tensor) -> Tensor:
        images = views[0]
        mean, log_variance, latent = self.sample_posterior(images)

        def compute_generative_loss(class_indices: Tensor) -> Tensor:
            decoder_input = torch.cat([latent, nn.functional.one_hot(class_indices, self.class_count)], 1)
            return compute_vae_loss(self.decoder(decoder_input), images, mean, log_variance, self.recipe)

        logits = self.net.classifier(self.net.frame(images))
        losses = compute_m2_loss(compute_generative_loss, logits, self.labels[indices], self._classification_weight)
        return self.average_losses(losses, indices)
