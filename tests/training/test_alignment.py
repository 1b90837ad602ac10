"""Optimal transport between unpaired sketches and objects, and the CCA that is fitted to it."""

import pytest
import torch
from torch.nn.functional import normalize

from sketchpair.training.alignment import compute_transport_plan, fit_cell_projections


def compute_cosines(sketch_grids, object_grids):
    return normalize(sketch_grids.flatten(1)) @ normalize(object_grids.flatten(1)).T


def compute_recall_at_1(scores):
    return (scores.argmax(1) == torch.arange(len(scores))).float().mean().item()


def create_grids(count, generator):
    """Return paired grids that share 8 channels. The other 8 are stronger, and independent between the two sides."""
    shared, sketch_noise, object_noise = torch.randn(3, count, 9, 8, generator=generator)
    return torch.cat([shared, 1.5 * sketch_noise], 2), torch.cat([shared, 1.5 * object_noise], 2)


@pytest.mark.parametrize("shape", [(1, 1), (40, 7), (7, 40), (200, 50)])
def test_a_plan_uses_every_sketch_and_every_object_equally(shape):
    plan = compute_transport_plan(0.05 * torch.rand(shape, generator=torch.Generator().manual_seed(0)))
    assert plan.sum(1).tolist() == pytest.approx([1] * shape[0], abs=1e-4)
    assert plan.sum(0).tolist() == pytest.approx([shape[0] / shape[1]] * shape[1], rel=0.01)


def test_a_plan_ignores_an_object_that_is_similar_to_every_sketch():
    scores = 0.1 * torch.eye(5)
    scores[:, 0] += 0.5
    assert compute_recall_at_1(scores) == pytest.approx(0.2)
    assert compute_recall_at_1(compute_transport_plan(scores)) == 1


@pytest.mark.parametrize("seed", range(3))
def test_projections_from_unpaired_grids_improve_retrieval_of_other_grids(seed):
    generator = torch.Generator().manual_seed(seed)
    sketches, objects = create_grids(200, generator)
    objects = objects[torch.randperm(len(objects), generator=generator)]
    plan = compute_transport_plan(compute_cosines(sketches, objects))
    sketch_matrix, object_matrix = fit_cell_projections(sketches, objects, plan)
    queries, targets = create_grids(500, generator)
    initial_recall = compute_recall_at_1(compute_cosines(queries, targets))
    assert compute_recall_at_1(compute_cosines(queries @ sketch_matrix, targets @ object_matrix)) > initial_recall + 0.1


def test_projections_from_a_few_grids_leave_the_scores_nearly_unchanged():
    sketches, objects, queries, targets = torch.randn(4, 8, 49, 16, generator=torch.Generator().manual_seed(0))
    plan = compute_transport_plan(compute_cosines(sketches, objects))
    sketch_matrix, object_matrix = fit_cell_projections(sketches, objects, plan)
    scores = compute_cosines(queries @ sketch_matrix, targets @ object_matrix)
    assert torch.corrcoef(torch.stack([scores.ravel(), compute_cosines(queries, targets).ravel()]))[0, 1] > 0.95


def test_projections_are_finite_with_fewer_cells_than_channels():
    sketches, objects = torch.randn(2, 1, 3, 16, generator=torch.Generator().manual_seed(0))
    for matrix in fit_cell_projections(sketches, objects, torch.ones(1, 1)):
        assert matrix.norm().item() == pytest.approx(4)
