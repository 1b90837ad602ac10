"""Self-supervised clustering: from a distorted sketch, predict the clusters that its nearest neighbors are in.

A short random walk on the nearest-neighbor graph mostly stays within a category, so the clusters that it visits form a
soft pseudo-label. The first graph is built from HOG and from the order of the strokes, which the network never sees.
Each later round rebuilds it with the network's features too. This method is not from the paper.

Clustering and search are in plain PyTorch, so that training does not need faiss.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import ClassVar, override

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from ...models.encoders.architecture import Architecture
from ...runtime.backend import Backend
from ...sketches.sketch import Sketch
from ..data import TrainingData, TrainingInputs
from ..distributed import has_cpu_bf16
from ..features import extract_features, fit_whitening, get_subsample_slice
from ..recipe import Recipe
from .base import Method, render_distorted_views

_PROJECTION_DIM = 256
_PROTOTYPE_INIT_DIVISOR = 28
# The graph.
_NEIGHBOR_COUNT = 12
_WALKS_PER_SKETCH = 32
_MIN_SKETCHES_PER_CLUSTER = 16  # on average
_KMEANS_ITERATIONS = 7
_KMEANS_BATCH_SIZE = 2048
_PREVIOUS_CENTROID_WEIGHT = 1e-3  # so that an empty cluster keeps its centroid
_SEARCHED_CLUSTER_COUNT = 24
# The features that the graph is built from.
_WHITENED_DIM = 128
_WHITENING_SKETCH_COUNT = 30_000
_HOG_WEIGHT, _TRAJECTORY_WEIGHT = 0.7, 0.35
_HANDCRAFTED_WEIGHT = 0.5  # relative to the learned features, after the first round
_TRAJECTORY_WINDOW_COUNT = 6
_TRAJECTORY_WINDOW_SIGMA = 0.12  # as a fraction of the pen's path

_SMALL_RECIPE = Recipe(
    Architecture(size=64, line_width=1.4, frame=48, width=40, mirror=True, whitened=128),
    steps=12_000,
    learning_rate=4e-3,
    rounds=4,
    hops=3,
    warp=2.0,
)


class Neighbours(Method):
    """Classifies each sketch by its cosine similarity to learned prototypes, against random-walk targets.

    Attributes:
        projector: Maps the encoder's features to the prototypes' space. Empty if the encoder has a linear head.
        prototypes: [clusters, D], one per cluster.
        assigned: int64 [sketches], each sketch's cluster.
        neighbours: int64 [sketches, neighbors], the nearest-neighbor graph.
    """

    recipe_fields = ("warp", "clusters", "rounds", "hops", "sharpness", "spare")
    render_views = staticmethod(render_distorted_views)
    recipes: ClassVar = {
        "small": _SMALL_RECIPE,
        "resnet18": replace(
            _SMALL_RECIPE,
            architecture=Architecture(
                "resnet18.a1_in1k",
                size=64,
                line_width=1.4,
                frame=48,
                dimensions=0,
                mirror=True,
                whitened=256,
                stage=3,
                blocks=1,
            ),
            pretrained=True,
            spare=True,
            clusters=6144,
            rounds=5,
            hops=2,
            sharpness=16.0,
            optimiser="muon",
            learning_rate=3e-3,
        ),
        "large": replace(
            _SMALL_RECIPE,
            architecture=replace(_SMALL_RECIPE.architecture, size=80, line_width=1.6, frame=64, width=48, depth=2),
            steps=10_000,
            batch_size=512,
            rounds=6,
        ),
    }

    def __init__(self, recipe: Recipe, data: TrainingData) -> None:
        super().__init__(recipe, data)
        self._sketches = data.train
        self._cluster_count = min(recipe.clusters, max(2, len(data.train) // _MIN_SKETCHES_PER_CLUSTER))
        self.projector = nn.Sequential()
        prototype_dim = self.net.feature_dim
        # Without a linear head the encoder ends at a feature map, which transfers better to new categories.
        if not recipe.architecture.dimensions:
            prototype_dim = _PROJECTION_DIM
            self.projector.append(nn.Linear(self.net.feature_dim, prototype_dim, bias=False))
            self.projector.append(nn.BatchNorm1d(prototype_dim))
        self.prototypes = nn.Parameter(torch.randn(self._cluster_count, prototype_dim) / _PROTOTYPE_INIT_DIVISOR)
        self.assigned: Tensor = nn.Buffer(torch.zeros(len(data.train), dtype=torch.long))
        self.neighbours: Tensor = nn.Buffer(torch.zeros(len(data.train), _NEIGHBOR_COUNT, dtype=torch.long))

    @classmethod
    @override
    def load_data(cls, recipe: Recipe, inputs: TrainingInputs, backend: Backend) -> TrainingData:
        return inputs.load_sketches("trainable" if recipe.spare else "known")

    @override
    def forward(self, views: Sequence[Tensor], indices: Tensor) -> Tensor:
        projections = normalize(self.projector(self.net(views[0])))
        logits = self.recipe.sharpness * projections @ normalize(self.prototypes).T
        targets = compute_walk_targets(indices, self.neighbours, self.assigned, self._cluster_count, self.recipe.hops)
        return nn.functional.cross_entropy(logits, targets)

    @override
    def on_step_start(self, step: int) -> None:
        steps_per_round = math.ceil(self.recipe.steps / self.recipe.rounds)
        if step % steps_per_round == 0:
            self._rebuild_graph(is_first_round=step == 0)

    def _rebuild_graph(self, is_first_round: bool) -> None:
        features = self._handcrafted_features
        if self.recipe.pretrained or not is_first_round:
            learned_features = _whiten_features(extract_features(self.net, self._project_images, self._sketches))
            handcrafted_weight = 1.0 if is_first_round else _HANDCRAFTED_WEIGHT
            features = normalize(torch.cat([learned_features, handcrafted_weight * features], 1))
        previous_assignments = None if is_first_round else self.assigned
        self.assigned, centroids = _run_spherical_kmeans(features, self._cluster_count, previous_assignments)
        self.neighbours = _find_nearest_neighbors(features, self.assigned, centroids)
        if torch.distributed.is_initialized():
            torch.distributed.broadcast(self.assigned, 0)
            torch.distributed.broadcast(self.neighbours, 0)

    def _project_images(self, images: Tensor) -> Tensor:
        """Apply the encoder and the projector, without the projector's batch norm, since whitening follows."""
        with torch.autocast(images.device.type, torch.bfloat16, enabled=not images.is_cuda and has_cpu_bf16()):
            return self.projector[:1](self.net.compute_joint_features(images))

    @cached_property
    def _handcrafted_features(self) -> Tensor:
        """Unit vectors [sketches, D] of HOG and pen trajectory features."""
        hog = extract_features(self.net, lambda images: self.net.hog(self.net.frame(images)), self._sketches)
        hog = _whiten_features(normalize(hog))
        trajectories = torch.from_numpy(np.stack([_describe_trajectory(sketch) for sketch in self._sketches]))
        trajectories = trajectories.to(hog.device)
        trajectories = normalize(trajectories - trajectories.mean(0))
        return normalize(torch.cat([_HOG_WEIGHT * hog, _TRAJECTORY_WEIGHT * trajectories], 1))


def compute_walk_targets(
    start_indices: Tensor, neighbors: Tensor, assignments: Tensor, cluster_count: int, hop_count: int
) -> Tensor:
    """Return [B, cluster_count]: the fraction of the hops of random walks that end in each cluster.

    Args:
        start_indices: int64 [B], the sketches that the walks start from.
        neighbors: int64 [N, k], each sketch's neighbors.
        assignments: int64 [N], each sketch's cluster.
        cluster_count: The number of clusters.
        hop_count: The length of each walk.
    """
    positions = start_indices[:, None].expand(-1, _WALKS_PER_SKETCH)
    visit_counts = torch.zeros(len(start_indices), cluster_count, device=start_indices.device)
    for _ in range(hop_count):
        positions = neighbors[positions, torch.randint_like(positions, neighbors.shape[1])]
        visit_counts.scatter_add_(1, assignments[positions], visit_counts.new_ones(positions.shape))
    return visit_counts / (_WALKS_PER_SKETCH * hop_count)


def _run_spherical_kmeans(features: Tensor, cluster_count: int, assignments: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return each row's cluster [N] and the centroids. With initial `assignments`, clusters keep their indices."""
    centroids = features[torch.randint(len(features), (cluster_count,), device=features.device)]
    for _ in range(_KMEANS_ITERATIONS):
        if assignments is not None:
            centroids = normalize((centroids * _PREVIOUS_CENTROID_WEIGHT).index_add_(0, assignments, features))
        assignments = torch.cat([(batch @ centroids.T).argmax(1) for batch in features.split(_KMEANS_BATCH_SIZE)])
    assert assignments is not None
    return assignments, centroids


def _find_nearest_neighbors(features: Tensor, assignments: Tensor, centroids: Tensor) -> Tensor:
    """Return int64 [N, neighbors]: each row's nearest other rows, searched in the clusters nearest to its cluster."""
    members_by_cluster = assignments.argsort().split(torch.bincount(assignments, minlength=len(centroids)).tolist())
    centroid_similarities = (centroids @ centroids.T).fill_diagonal_(2)  # a cluster always searches itself
    searched_clusters = centroid_similarities.topk(min(_SEARCHED_CLUSTER_COUNT, len(centroids))).indices
    neighbors = assignments.new_empty(len(features), _NEIGHBOR_COUNT)
    for members, clusters in zip(members_by_cluster, searched_clusters.tolist()):
        if len(members) == 0:
            continue
        candidates = torch.cat([members_by_cluster[cluster] for cluster in clusters])
        similarities = features[members] @ features[candidates].T
        ranking = similarities.topk(min(_NEIGHBOR_COUNT + 1, len(candidates))).indices
        # Rank 0 is the row itself. The ranks wrap around if there are too few candidates.
        neighbors[members] = candidates[ranking[:, torch.arange(1, _NEIGHBOR_COUNT + 1) % ranking.shape[1]]]
    return neighbors


def _describe_trajectory(sketch: Sketch) -> np.ndarray:
    """Return float32 [36]: the pen's position and orientation, averaged over six Gaussian windows along its path."""
    points = sketch.centred(255).subdivide_segments(4).points
    points = (points - points.mean(0)) / (points.std(0) + 8)
    displacements = np.diff(points, axis=0, append=points[-1:])
    cos, sin = (displacements / (np.linalg.norm(displacements, axis=1, keepdims=True) + 1e-6)).T
    # The angle is doubled, so that opposite directions have the same features.
    point_features = np.column_stack([points, points**2 / 2, cos**2 - sin**2, 2 * cos * sin])
    window_offsets = np.linspace(0, 1, len(points)) - np.linspace(0, 1, _TRAJECTORY_WINDOW_COUNT)[:, None]
    weights = np.exp(-0.5 * (window_offsets / _TRAJECTORY_WINDOW_SIGMA) ** 2)
    return (weights / weights.sum(1, keepdims=True) @ point_features).ravel().astype(np.float32)


def _whiten_features(features: Tensor) -> Tensor:
    sample = features[get_subsample_slice(len(features), _WHITENING_SKETCH_COUNT)]
    mean, projection = fit_whitening(sample, _WHITENED_DIM)
    return normalize((features - mean) @ projection)
