"""Sketch-based image retrieval from a run: each sketch should retrieve its object among the batch's.

Both sides have an adapter, and the loss is on the score of `PhotoIndex`. With the user's own gallery, the default
recipe starts from adapters that align its sketches with the objects. This method is not from the paper.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, override

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ...errors import InvalidArgumentError
from ...models.descriptors import GLOBAL_DIM, GRID_DIM, GridDescriptor
from ...models.encoders.architecture import COMPACT_BACKBONE, FROZEN_BACKBONE, TUNED_BACKBONE
from ...models.encoders.encoder import Encoder
from ...models.encoders.network import SketchNet, load_weights
from ...models.encoders.retrieval_head import HEAD_PREFIX, PHOTO_NETWORK_PREFIX
from ...runs.run import Run
from ...runs.sketch_mix import DEFAULT_MIX, SKETCH_KINDS, has_traces
from ...runtime.backend import Backend
from ...sketches.sketch import Sketch
from ..adapters import CELL_CONTRAST, TrainableAdapter, compute_hubness, compute_similarities, get_cells
from ..alignment import compute_transport_plan, fit_cell_projections
from ..data import TrainingData, TrainingInputs
from ..recipe import Recipe
from ..retrieval_backbones import BACKBONE_CLASSES, render_ink
from ..run_pairs import RunPairs
from .base import Method
from .distil import Distil

_MEAN_SAMPLE_SIZE = 256
_MEAN_INTERVAL_STEPS = 100  # how often the means are measured again, if a network under them is trained
_STEP_BANK_SIZE = 64  # the part of the query bank from which a step estimates hubness
_INFERENCE_BATCH_SIZE = 32
_MAX_ALIGNED_OBJECTS = 4000
# A negative this far below the target is dropped. Its gradient would be subnormal, which slows a CPU severalfold.
_MAX_LOGIT_GAP = 20


@dataclass(frozen=True)
class SbirData(TrainingData):
    """The sketches of `pairs`, with the `student` that training starts from, and the sample of any `sketches`."""

    pairs: RunPairs
    student: Encoder
    unpaired_sketches: Sequence[Sketch]


class Sbir(Method):
    """Trains the adapters and any photo network, with a softmax over the batch's objects. The student is frozen."""

    recipe_fields = ("lessons", "mix", "sharpness")
    default_init = "distil"
    recipes: ClassVar = {
        name: Recipe(
            replace(Distil.recipes["small"].architecture, photo_backbone=photo_backbone),
            steps=steps,
            batch_size=batch_size,
            learning_rate=learning_rate,
            weight_decay=weight_decay,
            sharpness=30.0,
            mix=mix,
        )
        for name, photo_backbone, steps, batch_size, learning_rate, weight_decay, mix in [
            ("small", FROZEN_BACKBONE, 100, 64, 3e-4, 1.0, "traced"),
            ("large", TUNED_BACKBONE, 500, 64, 1e-5, 0.05, DEFAULT_MIX),
            ("compact", COMPACT_BACKBONE, 400, 32, 2e-3, 0.2, DEFAULT_MIX),
        ]
    }

    def __init__(self, recipe: Recipe, data: SbirData) -> None:
        super().__init__(recipe, data)
        self.net.requires_grad_(False)
        self._pairs = pairs = data.pairs
        self.backbone = BACKBONE_CLASSES[recipe.architecture.photo_backbone](pairs, data.student)
        self.sketch_adapter = TrainableAdapter(self.backbone.adapter_rate, CELL_CONTRAST)
        self.photo_adapter = TrainableAdapter(self.backbone.adapter_rate)
        # Each kind of sketch has its own mean, so that the adapter need not undo what sets a kind apart from queries.
        self.kind_means = nn.Buffer(torch.zeros(len(SKETCH_KINDS), GRID_DIM + GLOBAL_DIM))
        self.bank_mean = nn.Buffer(torch.zeros(GRID_DIM + GLOBAL_DIM))
        self.photo_mean = nn.Buffer(torch.zeros(GRID_DIM + GLOBAL_DIM))
        self._mean_strength, self._bank_strength = pairs.query_bank.get_strengths()
        if not self.backbone.discounts_bank:
            self._mean_strength = self._bank_strength = 1.0
        self._kind_indices = np.array([SKETCH_KINDS.index(kind) for kind in pairs.kinds])
        self._sketch_ids = [sketch.id for sketch in [*pairs.train, *pairs.validation]]
        self._pair_keys = set(zip(self._sketch_ids, pairs.object_indices.tolist()))
        self._training_rows = np.unique(pairs.object_indices[: len(pairs.train)])
        self._bank_rows = np.arange(len(pairs.query_bank.sketches))
        self._has_trained_adapters = data.student.head is not None
        self._continue_from(data.student)

    @classmethod
    @override
    def load_data(cls, recipe: Recipe, inputs: TrainingInputs, backend: Backend) -> SbirData:
        if inputs.run is None or isinstance(inputs.sketches, TrainingData):
            raise InvalidArgumentError(
                "The sbir method trains on a run's pairs. Pass `run`, and any `sketches` as a path."
            )
        assert inputs.initial_encoder is not None
        run = Run.open(inputs.run)
        mix = DEFAULT_MIX if recipe.mix == "traced" and not has_traces(run) else recipe.mix  # `resolve_mix` then warns
        pairs = RunPairs.from_run(run, mix, recipe.lessons, inputs.min_quality, inputs.sketches)
        unpaired_sketches = pairs.query_bank.gallery_sample if inputs.sketches else ()
        return SbirData(pairs.train, pairs.validation, pairs, inputs.initial_encoder, unpaired_sketches)

    @staticmethod
    @override
    def get_source_sketches(data: TrainingData) -> Sequence[Sketch]:
        assert isinstance(data, SbirData)
        return [*data.train, *data.unpaired_sketches]

    @staticmethod
    @override
    def render_views(sketches: Sequence[Sketch], recipe: Recipe, rng: np.random.Generator) -> np.ndarray:
        if recipe.architecture.photo_backbone == TUNED_BACKBONE:
            return render_ink(sketches)[None]
        return np.zeros((0, len(sketches), 1, 1), np.uint8)  # the frozen student's descriptors are cached

    @override
    def on_step_start(self, step: int) -> None:
        is_due = step % _MEAN_INTERVAL_STEPS == 0 or step == self.recipe.steps - 1
        if step == 0 or (is_due and self.backbone.network is not None):
            self._measure_means()
        if step == 0 and self.backbone.sample_size and not self._has_trained_adapters:
            self._align_adapters()

    @override
    def forward(self, views: Sequence[Tensor], indices: Tensor) -> Tensor:
        pair_indices = indices.cpu().numpy()
        rows, targets = np.unique(self._pairs.object_indices[pair_indices], return_inverse=True)
        sketches = self.backbone.describe_sketches(pair_indices, views)
        objects, backbone_loss = self.backbone.describe_objects(rows)
        with torch.no_grad():
            bank_indices = self.backbone.bank_indices
            bank = self.backbone.describe_sketches(
                bank_indices[torch.randperm(len(bank_indices))[:_STEP_BANK_SIZE].numpy()]
            )
        scores = self._score_pairs(pair_indices, sketches, rows, objects, bank)
        logits, target_columns = self.recipe.sharpness * scores, indices.new_tensor(targets)
        is_negligible = logits < logits.gather(1, target_columns[:, None]) - _MAX_LOGIT_GAP
        losses = cross_entropy(logits.masked_fill(is_negligible, -torch.inf), target_columns, reduction="none")
        return (losses * losses.new_tensor(self._pairs.weights[pair_indices])).mean() + backbone_loss

    @override
    @torch.no_grad()
    def compute_metrics(self, net: SketchNet) -> dict[str, float]:
        pair_indices = np.arange(len(self._pairs.train), len(self._pairs.kinds))
        rows, targets = np.unique(self._pairs.object_indices[pair_indices], return_inverse=True)
        sketches, bank = (
            self._infer(self.backbone.describe_sketches, indices)
            for indices in (pair_indices, self.backbone.bank_indices)
        )
        scores = self._score_pairs(pair_indices, sketches, rows, self._infer_objects(rows), bank)
        return {"own_object_first": float(np.mean(scores.argmax(1).cpu().numpy() == targets))}  # a key in config.json

    @override
    @torch.no_grad()
    def get_extra_tensors(self) -> dict[str, Tensor]:
        queries = self._infer(self.backbone.describe_queries, self._bank_rows)
        query_mean = self._estimate_mean(queries)
        bank = GridDescriptor.from_flat(self.sketch_adapter(queries - query_mean).cpu().numpy())
        network = self.backbone.network
        return {
            **self.sketch_adapter.get_tensors(f"{HEAD_PREFIX}sketch_adapter.", query_mean),
            **self.photo_adapter.get_tensors(f"{HEAD_PREFIX}photo_adapter.", self.photo_mean),
            f"{HEAD_PREFIX}bank_grids": torch.from_numpy(bank.quantized_grid),
            f"{HEAD_PREFIX}bank_embeddings": torch.from_numpy(bank.global_embedding),
            f"{HEAD_PREFIX}bank_strength": torch.tensor([self._bank_strength]),
            f"{HEAD_PREFIX}global_scale": self._global_scale,
            **({} if network is None else network.state_dict(prefix=PHOTO_NETWORK_PREFIX)),
        }

    @override
    def describe_training(self) -> dict[str, Any]:
        pairs = self._pairs
        return {
            "photos": len({pairs.items[row].photo.name for row in self._training_rows}),
            "aligned_sketches": self.backbone.sample_size,
            "sources": sorted({sketch.source for sketch in [*pairs.train, *pairs.query_bank.sketches]}),
            "kinds": {kind: pairs.kinds[: len(pairs.train)].tolist().count(kind) for kind in SKETCH_KINDS},
            "edges": pairs.run.manifest.settings.edges,
        }

    def _continue_from(self, encoder: Encoder) -> None:
        """Take the adapters of an earlier encoder of this method, and its photo network if that is of the same kind."""
        if encoder.head:
            self.sketch_adapter.load_adapter(encoder.head.sketch_adapter)
            if encoder.head.photo_adapter:
                self.photo_adapter.load_adapter(encoder.head.photo_adapter)
        is_same_backbone = encoder.architecture.photo_backbone == self.recipe.architecture.photo_backbone
        if self.backbone.network is not None and is_same_backbone:
            load_weights(self.backbone.network, str(encoder.weights_path), PHOTO_NETWORK_PREFIX)

    def _score_pairs(
        self, pair_indices: np.ndarray, sketches: Tensor, rows: np.ndarray, objects: Tensor, bank: Tensor
    ) -> Tensor:
        """Return [B, M]: the scores of B pairs' `sketches` for the M `objects` of `rows`, from unadapted descriptors.

        A score is minus infinity where the run also pairs that sketch with that other object.
        """
        with torch.autocast(objects.device.type, enabled=False):
            sketches = self.sketch_adapter(sketches - self.kind_means[self._kind_indices[pair_indices]])
            bank = self.sketch_adapter(bank - self.bank_mean).detach()
            objects = self.photo_adapter(objects - self.photo_mean)
            scores = compute_similarities(sketches, objects, self._global_scale)
            if self._bank_strength:
                scores = scores - self._bank_strength * compute_hubness(
                    compute_similarities(bank, objects, self._global_scale)
                )
        is_other_pair = [
            [row != own_row and (self._sketch_ids[index], row) in self._pair_keys for row in rows.tolist()]
            for index, own_row in zip(pair_indices, self._pairs.object_indices[pair_indices].tolist())
        ]
        return scores.masked_fill(torch.tensor(is_other_pair, device=scores.device), -torch.inf)

    def _align_adapters(self) -> None:
        """Initialize the adapters from a transport plan between the gallery's sample and the training objects."""
        rows = np.random.default_rng(0).permutation(self._training_rows)[:_MAX_ALIGNED_OBJECTS]
        sketches = self._infer(self.backbone.describe_queries, np.arange(self.backbone.sample_size))
        sketches -= self._estimate_mean(sketches[: len(self._bank_rows)])
        objects = self.photo_adapter(self._infer_objects(rows) - self.photo_mean)
        plan = compute_transport_plan(compute_similarities(self.sketch_adapter(sketches), objects, self._global_scale))
        sketch_matrix, object_matrix = fit_cell_projections(get_cells(sketches), get_cells(objects), plan)
        self.sketch_adapter.set_cell_projection(sketch_matrix)
        self.photo_adapter.set_cell_projection(object_matrix)

    def _measure_means(self) -> None:
        rng, train_count = np.random.default_rng(0), len(self._pairs.train)
        for kind_index in np.unique(self._kind_indices):
            indices = rng.permutation(np.flatnonzero(self._kind_indices[:train_count] == kind_index))
            if len(indices):
                descriptors = self._infer(self.backbone.describe_sketches, indices[:_MEAN_SAMPLE_SIZE])
                self.kind_means[kind_index] = self._estimate_mean(descriptors)
        self.bank_mean.copy_(
            self._estimate_mean(self._infer(self.backbone.describe_sketches, self.backbone.bank_indices))
        )
        rows = rng.permutation(self._training_rows)[:_MEAN_SAMPLE_SIZE]
        self.photo_mean.copy_(self._estimate_mean(self._infer_objects(rows)))

    @property
    def _global_scale(self) -> Tensor:
        """`RetrievalHead.global_scale`: the product of the two sides' variances of the global embedding.

        Centered embeddings are normalized again, which would amplify the little that varies within one category.
        """
        means = torch.stack([self.bank_mean, self.photo_mean])[:, GRID_DIM:] / self._mean_strength
        return (1 - means.square().sum(1)).prod(0, keepdim=True)

    def _estimate_mean(self, descriptors: Tensor) -> Tensor:
        """Return what centering subtracts. The added count keeps it from erasing a single descriptor."""
        return self._mean_strength * descriptors.sum(0) / (len(descriptors) + 1)

    def _infer_objects(self, rows: np.ndarray) -> Tensor:
        return self._infer(lambda batch: self.backbone.describe_objects(batch)[0], rows)

    def _infer(self, describe: Callable[[np.ndarray], Tensor], indices: np.ndarray) -> Tensor:
        """Apply a method of the backbone to `indices` in batches, with no augmentation."""
        self.backbone.eval()
        batches = np.split(indices, range(_INFERENCE_BATCH_SIZE, len(indices), _INFERENCE_BATCH_SIZE))
        descriptors = torch.cat([describe(batch) for batch in batches])
        self.backbone.train()
        return descriptors
