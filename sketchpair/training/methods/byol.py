"""sketch-BYOL (section 3.1.2 of the paper): predict a momentum network's projection of another view."""

from collections.abc import Sequence
from copy import deepcopy
from typing import ClassVar, cast, override

import numpy as np
import torch
from torch import Tensor, nn

from ...models.encoders.architecture import Architecture
from ...models.encoders.backbones import ResNet, ResNetTop
from ...models.encoders.network import SketchNet
from ...sketches.sketch import Sketch
from ...sketches.transforms import LineSkipMode, SketchTransforms
from ..data import TrainingData
from ..recipe import Recipe
from .base import PAPER_RESNET, Method, render_images


def compute_byol_loss(predictions: Tensor, targets: Tensor) -> Tensor:
    """Return the mean squared distance between the L2-normalized rows of two [B, D]. `targets` get no gradient."""
    return (2 - 2 * nn.functional.cosine_similarity(predictions, targets.detach())).mean()


class Byol(Method):
    """BYOL with the paper's sketch augmentations.

    Attributes:
        projector: With `net`, the online network.
        predictor: Maps the online projection of one view to the target projection of the other.
        target: An exponential moving average of the online network.
    """

    recipe_fields = ("transforms", "lines", "momentum", "hidden", "projection")
    recipes: ClassVar = {
        "small": Recipe(Architecture(dimensions=0, whitened=256), steps=1200, weight_decay=0.01),
        "resnet18": Recipe(
            Architecture("resnet18.a1_in1k", size=64, line_width=1.4, dimensions=0, whitened=256, stage=3),
            pretrained=True,
            steps=6000,
            learning_rate=1e-3,
            weight_decay=0.01,
            lines="ink",
            hidden=1024,
            projection=256,
        ),
        "paper": Recipe(
            PAPER_RESNET,
            pretrained=True,
            steps=25_000,
            batch_size=256,
            learning_rate=3e-4,
            schedule="constant",
            weight_decay=0.0,
            hidden=4096,
            projection=256,
        ),
    }

    def __init__(self, recipe: Recipe, data: TrainingData) -> None:
        super().__init__(recipe, data)
        self.transforms = _create_transforms(recipe)
        self.projector = _build_projector(self.net, recipe)
        self.predictor = _build_mlp(recipe.projection, recipe)
        self.target = deepcopy(nn.Sequential(self.net, self.projector)).requires_grad_(False)

    @staticmethod
    @override
    def render_views(sketches: Sequence[Sketch], recipe: Recipe, rng: np.random.Generator) -> np.ndarray:
        # Only line skip needs the strokes. `forward` applies the other transforms, on the device.
        line_skip = _create_transforms(recipe).line_skip
        views = [render_images([line_skip.on_strokes(sketch, rng) for sketch in sketches], recipe) for _ in range(2)]
        return np.stack(views)

    @override
    def forward(self, views: Sequence[Tensor], indices: Tensor) -> Tensor:
        images = self.transforms(torch.cat(list(views)))
        predictions = self.predictor(self.projector(self.net(images)))
        other_view_targets = self.target(images).roll(len(indices), 0)
        return 2 * compute_byol_loss(predictions, other_view_targets)  # the sum over both directions

    @override
    def on_initial_weights_loaded(self) -> None:
        super().on_initial_weights_loaded()
        self.target[0].load_state_dict(self.net.state_dict())

    @override
    def on_step_start(self, step: int) -> None:
        online_parameters = [*self.net.parameters(), *self.projector.parameters()]
        for target_parameter, online_parameter in zip(self.target.parameters(), online_parameters, strict=True):
            target_parameter.lerp_(online_parameter, 1 - self.recipe.momentum)


def _create_transforms(recipe: Recipe) -> SketchTransforms:
    return SketchTransforms(recipe.transforms.replace(",", " ").split(), cast(LineSkipMode, recipe.lines), paper=0)


def _build_projector(net: SketchNet, recipe: Recipe) -> nn.Module:
    """Return an MLP, preceded by the remaining ResNet stages if the encoder ends at an earlier feature map.

    The loss then always applies to a ResNet's pooled vector, as in the paper.
    """
    architecture = recipe.architecture
    if not (architecture.stage and isinstance(net.backbone, ResNet)) or architecture.dimensions:
        return _build_mlp(net.feature_dim, recipe)
    remaining_stages = ResNetTop(
        architecture.backbone,
        recipe.pretrained,
        net.backbone.feature_map_shape,
        architecture.stage,
        architecture.blocks,
    )
    return nn.Sequential(remaining_stages, _build_mlp(remaining_stages.feature_dim, recipe))


def _build_mlp(input_dim: int, recipe: Recipe) -> nn.Module:
    return nn.Sequential(
        nn.Linear(input_dim, recipe.hidden),
        nn.BatchNorm1d(recipe.hidden),
        nn.ReLU(),
        nn.Linear(recipe.hidden, recipe.projection),
    )
