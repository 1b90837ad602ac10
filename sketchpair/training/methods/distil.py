"""Knowledge distillation: a small student learns SigLIP's descriptors of sketches, which are comparable with photos'.

It trains on no photo and no label. This method is not from the paper.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, override

import numpy as np
import torch
from torch import Tensor

from ...images.pixels import resize_image
from ...models.descriptor_extraction import TeacherFeatureCache
from ...models.descriptors import GLOBAL_DIM
from ...models.encoders.architecture import Architecture
from ...models.encoders.network import SketchNet
from ...runtime.backend import Backend
from ...sketches.augmentation import distort_sketch
from ...sketches.raster import render
from ...sketches.sketch import Sketch
from ..augmentation import generate_augmented_sketches, simulate_edge_map
from ..data import TrainingData, TrainingInputs
from ..features import extract_features, get_subsample_slice
from ..recipe import Recipe
from .base import Method

_GLOBAL_LOSS_WEIGHT = 0.25  # relative to the grid's
_EDGE_MAP_PROBABILITY = 0.2
_MIN_EDGE_MAP_SIZE, _MAX_EDGE_MAP_SIZE = 56, 96
_LINE_WIDTH_FACTORS = (0.7, 1, 1, 1, 1.4)  # sampled uniformly
_MAX_AUGMENTED_VALIDATION_SKETCHES = 256
_VALIDATION_SKETCH_COUNT = 1500


@dataclass(frozen=True)
class DistillationData(TrainingData):
    """Augmented sketches, with the teacher's descriptors as targets.

    Attributes:
        train_targets: The teacher's descriptors of `train`.
        augmented_validation: Augmented held-out sketches, on which the student is compared with the teacher.
        validation_targets: The teacher's descriptors of `augmented_validation`.
        source_sketches: The sketches that `train` is derived from.
    """

    train_targets: TeacherFeatureCache
    augmented_validation: Sequence[Sketch]
    validation_targets: TeacherFeatureCache
    source_sketches: Sequence[Sketch]


class Distil(Method):
    """Maximizes the cosine similarity between the student's and the teacher's grids and global embeddings."""

    recipe_fields = ("lessons", "warp")
    recipes: ClassVar = {
        "small": Recipe(
            Architecture("resnet18.a1_in1k", size=112, line_width=1.4, dimensions=0, attention=4),
            pretrained=True,
            steps=8000,
            batch_size=64,
            optimiser="muon",
            learning_rate=3e-3,
            warp=0.3,
        ),
    }

    def __init__(self, recipe: Recipe, data: DistillationData) -> None:
        super().__init__(recipe, data)
        self._data = data

    @classmethod
    @override
    def load_data(cls, recipe: Recipe, inputs: TrainingInputs, backend: Backend) -> DistillationData:
        source = inputs.load_sketches("categories")
        train = generate_augmented_sketches(source.train, recipe.lessons, recipe.seed)
        augmented_count = min(_MAX_AUGMENTED_VALIDATION_SKETCHES, len(source.validation), recipe.lessons)
        augmented_validation = generate_augmented_sketches(source.validation, augmented_count, recipe.seed)
        return DistillationData(
            train=train,
            validation=source.validation[get_subsample_slice(len(source.validation), _VALIDATION_SKETCH_COUNT)],
            train_targets=TeacherFeatureCache(train, backend),
            augmented_validation=augmented_validation,
            validation_targets=TeacherFeatureCache(augmented_validation, backend),
            source_sketches=source.train,
        )

    @staticmethod
    @override
    def get_source_sketches(data: TrainingData) -> Sequence[Sketch]:
        assert isinstance(data, DistillationData)
        return data.source_sketches

    @staticmethod
    @override
    def render_views(sketches: Sequence[Sketch], recipe: Recipe, rng: np.random.Generator) -> np.ndarray:
        size, line_width = recipe.architecture.size, recipe.architecture.line_width
        images = []
        for sketch, clutter in zip(sketches, reversed(sketches)):
            distorted = distort_sketch(sketch, rng, strength=recipe.warp, max_degrees=5 * recipe.warp)
            if rng.random() < _EDGE_MAP_PROBABILITY:
                edge_map_size = int(rng.integers(_MIN_EDGE_MAP_SIZE, _MAX_EDGE_MAP_SIZE + 1))
                images.append(resize_image(simulate_edge_map(distorted, clutter, edge_map_size, rng), size, size))
            else:
                images.append(render(distorted, size, rng.choice(_LINE_WIDTH_FACTORS) * line_width))
        return np.stack(images)[None]

    @override
    def forward(self, views: Sequence[Tensor], indices: Tensor) -> Tensor:
        targets = torch.from_numpy(self._data.train_targets[indices.tolist()].flat_vector).to(indices.device)
        return compute_distillation_loss(self.net.compute_descriptors(views[0]), targets)

    @override
    def compute_metrics(self, net: SketchNet) -> dict[str, float]:
        sketches = self._data.augmented_validation
        targets = torch.from_numpy(self._data.validation_targets[range(len(sketches))].flat_vector)
        descriptors = extract_features(net, net.compute_descriptors, sketches).cpu()
        grid_cosine, global_cosine = _compute_mean_cosines(descriptors, targets)
        return {"grid_cosine": float(grid_cosine), "meaning_cosine": float(global_cosine)}  # keys in config.json


def compute_distillation_loss(descriptors: Tensor, targets: Tensor) -> Tensor:
    """Return the cosine distance between a student's and a teacher's batch of flat descriptors."""
    grid_cosine, global_cosine = _compute_mean_cosines(descriptors, targets)
    return 1 - grid_cosine + _GLOBAL_LOSS_WEIGHT * (1 - global_cosine)


def _compute_mean_cosines(descriptors: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean cosines of the grids and of the global embeddings, for two batches of flat descriptors."""
    products = descriptors * targets
    return products[:, :-GLOBAL_DIM].sum(1).mean(), products[:, -GLOBAL_DIM:].sum(1).mean()
