"""Contrastive learning of pose: match a simulated edge map to the clean sketch that it was made from.

The two views keep the sketch's geometry and differ in style. Neither is mirrored or rotated far from the other, and a
batch holds mirror images as hard negatives, so the embedding is sensitive to facing and tilt. It trains on no photo.
This method is not from the paper.
"""

from collections.abc import Sequence
from typing import ClassVar, override

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from ...models.encoders.architecture import Architecture
from ...sketches.augmentation import distort_sketch, skip_strokes
from ...sketches.sketch import Sketch
from ..augmentation import simulate_edge_map
from ..recipe import Recipe
from .base import Method, render_images

_TEMPERATURE = 0.1
_LARGE_ROTATION_PROBABILITY = 0.3
_MIRROR_INTERVAL = 4  # one sketch in this many is replaced by the mirror image of its predecessor


def compute_contrastive_loss(first: Tensor, second: Tensor, temperature: float = _TEMPERATURE) -> Tensor:
    """Return the symmetric InfoNCE loss of two [B, D], whose rows with the same index are the positive pairs."""
    logits = normalize(first) @ normalize(second).T / temperature
    targets = torch.arange(len(first), device=first.device)
    return (cross_entropy(logits, targets) + cross_entropy(logits.T, targets)) / 2


class Pose(Method):
    """One network embeds both views: the simulated edge map and the sketch."""

    recipe_fields = ("warp",)
    recipes: ClassVar = {
        "small": Recipe(
            Architecture(size=64, line_width=1.5, inner_ink=0.6, frame=48, dimensions=128, hog=1.5, whitened=256),
            steps=1200,
            warp=2.0,
        ),
    }

    @staticmethod
    @override
    def render_views(sketches: Sequence[Sketch], recipe: Recipe, rng: np.random.Generator) -> np.ndarray:
        # Quick, Draw!'s sketches are upright and objects in photos are not, so each sketch first gets a random pose.
        posed_sketches = []
        for sketch in sketches:
            max_degrees = 90 if rng.random() < _LARGE_ROTATION_PROBABILITY else 20
            posed_sketches.append(distort_sketch(sketch, rng, strength=2, max_degrees=max_degrees))
        for index in range(1, len(posed_sketches), _MIRROR_INTERVAL):
            posed_sketches[index] = posed_sketches[index - 1].mirrored()

        edge_maps = []
        for sketch, clutter in zip(posed_sketches, posed_sketches[2:] + posed_sketches[:2]):
            distorted = skip_strokes(distort_sketch(sketch, rng, strength=1, max_degrees=4), rng, fraction=0.15)
            edge_maps.append(simulate_edge_map(distorted, clutter, recipe.architecture.size, rng))
        clean_sketches = [
            skip_strokes(distort_sketch(sketch, rng, strength=recipe.warp, max_degrees=8), rng, fraction=0.1)
            for sketch in posed_sketches
        ]
        return np.stack([np.stack(edge_maps), render_images(clean_sketches, recipe)])

    @override
    def forward(self, views: Sequence[Tensor], indices: Tensor) -> Tensor:
        edge_features, sketch_features = self.net(torch.cat(list(views))).chunk(2)
        return compute_contrastive_loss(edge_features, sketch_features)
