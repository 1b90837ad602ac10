"""The variational autoencoder (section 3.1.1 of the paper), and the decoders that mirror each backbone."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import ClassVar, override

import torch
from torch import Tensor, nn

from ...models.encoders.architecture import Architecture
from ..data import TrainingData
from ..recipe import Recipe
from .base import Method

_MIN_LOG_VARIANCE, _MAX_LOG_VARIANCE = -20, 8


def create_autoencoder_recipes(paper_backbone: str, small_steps: int, reduction: str) -> dict[str, Recipe]:
    """Return a `small` recipe of `small_steps` steps and a `paper` recipe on `paper_backbone`, with `reduction`."""
    small_architecture = Architecture(dimensions=32, batch_norm=False)
    paper_architecture = Architecture(paper_backbone, size=256, line_width=3.0, dimensions=32, batch_norm=False)
    return {
        "small": Recipe(small_architecture, steps=small_steps, reduction=reduction),
        "paper": Recipe(
            paper_architecture,
            steps=30_000,
            learning_rate=3e-4,
            schedule="constant",
            weight_decay=0.0,
            reduction=reduction,
        ),
    }


def create_semi_supervised_recipes(small_steps: int) -> dict[str, Recipe]:
    """Return `small`, `paper` and `long` recipes for an autoencoder that sees half of the labels."""
    recipes = create_autoencoder_recipes("alexnet", small_steps, "mean")
    recipes["long"] = replace(recipes["small"], steps=4000, balanced=True)
    return {name: replace(recipe, labelled=0.5) for name, recipe in recipes.items()}


def compute_vae_loss(logits: Tensor, images: Tensor, mean: Tensor, log_variance: Tensor, recipe: Recipe) -> Tensor:
    """Return the paper's equation 1: the reconstruction loss plus `beta` times the KL divergence from the prior.

    Args:
        logits: [B, 1, S, S], the decoder's logits of ink.
        images: [B, 1, S, S], the inputs, with ink 1.
        mean: [B, D], of the posterior.
        log_variance: [B, D], of the posterior.
        recipe: Gives `beta` and `reduction`.

    Returns:
        The losses [B].
    """
    reduce = torch.mean if recipe.reduction == "mean" else torch.sum
    reconstruction_loss = nn.functional.binary_cross_entropy_with_logits(logits, images, reduction="none")
    kl_divergence = 0.5 * (mean**2 + log_variance.exp() - 1 - log_variance)
    return reduce(reconstruction_loss.flatten(1), 1) + recipe.beta * reduce(kl_divergence, 1)


class Vae(Method):
    """A beta-VAE. The embedding is the posterior's mean, which `net.head` predicts.

    Attributes:
        log_variance: Predicts the posterior's log variance from the backbone's features.
        decoder: From a latent vector to logits of ink, [B, 1, S, S].
    """

    recipe_fields: ClassVar[tuple[str, ...]] = ("beta", "reduction")
    recipes: ClassVar = create_autoencoder_recipes("resnet50.a1_in1k", small_steps=1000, reduction="sum")

    def __init__(self, recipe: Recipe, data: TrainingData) -> None:
        super().__init__(recipe, data)
        self.log_variance = nn.Linear(self.net.backbone.feature_dim, self.net.feature_dim)
        self.decoder = _build_decoder(recipe.architecture, self.net.feature_dim + recipe.architecture.classes)

    def sample_posterior(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the posterior's mean, log variance and a sample, each float32 [B, D], for `images` [B, 1, S, S]."""
        features = self.net.backbone(self.net.frame(images))
        mean = self.net.head(features).float()
        log_variance = self.log_variance(features).float().clamp(_MIN_LOG_VARIANCE, _MAX_LOG_VARIANCE)
        return mean, log_variance, mean + (log_variance / 2).exp() * torch.randn_like(mean)

    @override
    def forward(self, views: Sequence[Tensor], indices: Tensor) -> Tensor:
        mean, log_variance, latent = self.sample_posterior(views[0])
        return compute_vae_loss(self.decoder(latent), views[0], mean, log_variance, self.recipe).mean()


def _build_decoder(architecture: Architecture, latent_dim: int) -> nn.Module:
    if architecture.backbone == "alexnet":
        channels, upscale_factor, layers = 256, 32, _build_alexnet_decoder_layers()
    elif architecture.backbone.startswith("resnet"):
        channels, upscale_factor, layers = 2048, 32, _build_resnet50_decoder_layers()
    else:
        channels, upscale_factor, layers = architecture.width * 3, 16, _build_convnet_decoder_layers(architecture.width)
    map_size = math.ceil(architecture.size / upscale_factor)
    excess = map_size * upscale_factor - architecture.size
    return nn.Sequential(
        nn.Linear(latent_dim, channels * map_size * map_size),
        nn.Unflatten(1, (channels, map_size, map_size)),
        nn.ReLU(),
        *layers,
        nn.ZeroPad2d((0, -excess, 0, -excess)),  # negative padding crops
    )


def _build_convnet_decoder_layers(width: int) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for in_channels, out_channels in pairwise((width * 3, width * 2, width)):
        layers += [
            nn.ConvTranspose2d(in_channels, out_channels, 4, stride=2, padding=1, bias=False),
            nn.BatchNorm2d(out_channels),
            nn.ReLU(),
        ]
    return [*layers, nn.Conv2d(width, 16, 3, padding=1), nn.PixelShuffle(4)]


def _build_alexnet_decoder_layers() -> list[nn.Module]:
    layers: list[nn.Module] = []
    for in_channels, out_channels, kernel_size, scale_factor in (
        (256, 256, 3, 2),
        (256, 384, 3, 1),
        (384, 192, 3, 1),
        (192, 64, 5, 2),
    ):
        layers += [
            nn.Upsample(scale_factor=scale_factor),
            nn.Conv2d(in_channels, out_channels, kernel_size, padding="same"),
            nn.ReLU(),
        ]
    return [*layers, nn.Upsample(scale_factor=2), nn.ConvTranspose2d(64, 1, 11, stride=4, padding=4, output_padding=1)]


def _build_resnet50_decoder_layers() -> list[nn.Module]:
    from torchvision.models.resnet import Bottleneck

    layers: list[nn.Module] = []
    for (in_channels, out_channels), block_count in zip(pairwise((2048, 1024, 512, 256, 64)), (3, 6, 4, 3)):
        layers += [Bottleneck(in_channels, in_channels // Bottleneck.expansion) for _ in range(block_count - 1)]
        shortcut = nn.Sequential(nn.Conv2d(in_channels, out_channels, 1, bias=False), nn.BatchNorm2d(out_channels))
        layers += [
            Bottleneck(in_channels, out_channels // Bottleneck.expansion, downsample=shortcut),
            nn.Upsample(scale_factor=2),
        ]
    return [*layers, nn.ConvTranspose2d(64, 1, 7, stride=2, padding=3, output_padding=1)]
