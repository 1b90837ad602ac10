"""The supervised baseline: train a linear classifier of categories, and keep the features that it receives."""

from collections.abc import Sequence
from typing import ClassVar, override

from torch import Tensor, nn

from ...models.encoders.architecture import Architecture
from ..data import TrainingData
from ..recipe import Recipe
from .base import PAPER_RESNET, Method, compute_masked_cross_entropy, render_distorted_views


class Supervised(Method):
    """Cross-entropy on distorted sketches. The classifier is discarded after training."""

    recipe_fields = ("labelled", "warp", "smoothing")
    uses_labels = True
    render_views = staticmethod(render_distorted_views)
    recipes: ClassVar = {
        "small": Recipe(Architecture(size=64, line_width=1.4, frame=48, mirror=True), steps=7000, learning_rate=4e-3),
        "resnet18": Recipe(
            Architecture("resnet18.a1_in1k", size=80, line_width=1.7, frame=64, stage=3),
            pretrained=True,
            steps=12_000,
            learning_rate=3e-3,
            smoothing=0.1,
        ),
        "thin": Recipe(
            Architecture(
                "resnet18.a1_in1k", size=64, line_width=1.4, frame=48, mirror=True, whitened=128, stage=3, blocks=1
            ),
            pretrained=True,
            steps=12_000,
            optimiser="muon",
            learning_rate=3e-3,
            smoothing=0.1,
        ),
        "paper": Recipe(
            PAPER_RESNET,
            pretrained=True,
            steps=15_000,
            batch_size=256,
            learning_rate=1e-3,
        ),
    }

    def __init__(self, recipe: Recipe, data: TrainingData) -> None:
        super().__init__(recipe, data)
        self.classifier = nn.Linear(self.net.feature_dim, self.class_count)

    @override
    def forward(self, views: Sequence[Tensor], indices: Tensor) -> Tensor:
        logits = self.classifier(self.net(views[0]))
        return compute_masked_cross_entropy(logits, self.labels[indices], self.recipe.smoothing).mean()
