"""The base class of the training methods, and the views and losses that several of them use."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from ...errors import InvalidInputError
from ...models.encoders.architecture import Architecture
from ...models.encoders.network import SketchNet
from ...runtime.backend import Backend
from ...sketches.augmentation import distort_sketch, skip_strokes
from ...sketches.raster import render_batch
from ...sketches.sketch import Sketch
from ..data import UNLABELED, TrainingData, TrainingInputs
from ..recipe import Recipe

# The network that sketch-BYOL and the supervised baseline share in the paper.
PAPER_RESNET = Architecture("resnet50.a1_in1k", size=224, line_width=3.0, dimensions=0)


class Method(nn.Module):
    """A training objective: a module whose `forward` returns the loss of a batch.

    The names of submodules, parameters and persistent buffers are keys in checkpoints, so they cannot change.

    Args:
        recipe: The hyperparameters.
        data: The result of `load_data`.

    Attributes:
        recipes: The method's recipes by name. "small" is the default.
        recipe_fields: The fields of `Recipe` that it reads, besides those that every method does.
        uses_labels: Whether it trains on the sketches' categories.
        default_init: The encoder that it fine-tunes, unless the user names another.
        net: The network that is saved as the encoder. Other submodules serve only in training.
        is_fine_tuning: Whether `net` started from a trained encoder.
        batch_strata: Arrays of sketch indices, each of which fills an equal part of a batch. Empty for no strata.
        class_count: If `uses_labels`, the number of categories.
        labels: If `uses_labels`, int64 [sketches]: each training sketch's class index, or UNLABELED.

    Raises:
        InvalidInputError: If the method uses labels, and the sketches have fewer than two categories.
    """

    recipes: ClassVar[dict[str, Recipe]]
    recipe_fields: ClassVar[tuple[str, ...]] = ()
    uses_labels: ClassVar[bool] = False
    default_init: ClassVar[str | None] = None

    def __init__(self, recipe: Recipe, data: TrainingData) -> None:
        super().__init__()
        self.recipe = recipe
        self.is_fine_tuning = False
        self.batch_strata: list[np.ndarray] = []
        self.net = SketchNet(recipe.architecture, recipe.pretrained)
        if self.uses_labels:
            self.class_count = len(data.categories)
            if self.class_count < 2:
                raise InvalidInputError(
                    f"This method needs `sketches` of at least two categories, got {self.class_count}."
                )
            labels = data.sample_labels(recipe.labelled, recipe.seed)
            self.labels = nn.Buffer(torch.from_numpy(labels), persistent=False)
            is_labeled = labels != UNLABELED
            if recipe.balanced and not is_labeled.all():
                self.batch_strata = [np.flatnonzero(is_labeled), np.flatnonzero(~is_labeled)]

    @classmethod
    def load_data(cls, recipe: Recipe, inputs: TrainingInputs, backend: Backend) -> TrainingData:
        """Return the data to train on. `backend` runs any pretrained model that its preparation needs."""
        return inputs.load_sketches()

    @staticmethod
    def get_source_sketches(data: TrainingData) -> Sequence[Sketch]:
        """Return the training sketches before any augmentation, whose rounding can differ between machines."""
        return data.train

    @staticmethod
    def render_views(sketches: Sequence[Sketch], recipe: Recipe, rng: np.random.Generator) -> np.ndarray:
        """Return a batch's images as uint8 [views, B, S, S] with ink 255. By default there is one, unaugmented view.

        This is static because it runs in the loader's worker processes.
        """
        return render_images(sketches, recipe)[None]

    def forward(self, views: Sequence[Tensor], indices: Tensor) -> Tensor:
        """Return the scalar loss of a batch.

        Args:
            views: For each view, float [B, 1, S, S] with ink 1.
            indices: int64 [B], the sketches' indices in the training set.
        """
        raise NotImplementedError

    def average_losses(self, losses: Tensor, indices: Tensor) -> Tensor:
        """Estimate the training set's mean loss from a batch's `losses` [B], reweighting any `batch_strata`."""
        if not self.batch_strata:
            return losses.mean()
        labeled_fraction = len(self.batch_strata[0]) / len(self.labels)
        is_labeled = self.labels[indices] != UNLABELED
        return labeled_fraction * losses[is_labeled].mean() + (1 - labeled_fraction) * losses[~is_labeled].mean()

    def on_initial_weights_loaded(self) -> None:
        """React to `net` having received the weights of a trained encoder."""
        self.is_fine_tuning = True

    def on_step_start(self, step: int) -> None:
        """Update any state before `step`, which counts from 0. Gradients are disabled."""

    def compute_metrics(self, net: SketchNet) -> dict[str, float]:
        """Return method-specific validation metrics of `net`, which is `self.net` or a recalibrated copy."""
        return {}

    def get_extra_tensors(self) -> dict[str, Tensor]:
        """Return what the encoder's weights file holds besides `net`."""
        return {}

    def describe_training(self) -> dict[str, Any]:
        """Return method-specific entries of the training record in config.json."""
        return {}


def render_images(sketches: Sequence[Sketch], recipe: Recipe) -> np.ndarray:
    """Return uint8 [B, S, S] with ink 255, at the size and line width of the recipe's architecture."""
    return render_batch(sketches, recipe.architecture.size, recipe.architecture.line_width)


def render_distorted_views(sketches: Sequence[Sketch], recipe: Recipe, rng: np.random.Generator) -> np.ndarray:
    """A `Method.render_views` with one view: distorted by `recipe.warp`, with stroke dropout and a random flip."""
    distorted_sketches = []
    for sketch in sketches:
        distorted = distort_sketch(sketch, rng, strength=recipe.warp, max_degrees=10 * recipe.warp)
        distorted_sketches.append(skip_strokes(distorted, rng, fraction=0.05))
    images = render_images(distorted_sketches, recipe)
    is_flipped = rng.random(len(sketches)) < 0.5
    images[is_flipped] = images[is_flipped, :, ::-1]
    return images[None]


def compute_masked_cross_entropy(logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
    """Return the cross-entropy [B] of `logits` [B, classes], with label `smoothing`, and 0 where UNLABELED."""
    return nn.functional.cross_entropy(
        logits, labels, ignore_index=UNLABELED, reduction="none", label_smoothing=smoothing
    )
