import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sketchpair import metrics

SEEDS = st.integers(0, 1000)


@given(SEEDS)
def test_l2_normalize_keeps_the_direction_and_gives_unit_length(seed):
    vectors = np.random.default_rng(seed).normal(size=(3, 4, 5))
    normalized = metrics.l2_normalize(vectors)
    assert np.allclose(np.linalg.norm(normalized, axis=-1), 1)
    assert np.allclose((normalized * vectors).sum(-1), np.linalg.norm(vectors, axis=-1))


def test_l2_normalize_keeps_a_zero_vector():
    assert metrics.l2_normalize(np.zeros((1, 3))).tolist() == [[0, 0, 0]]


@given(st.lists(st.integers(0, 5), min_size=1, max_size=20), st.integers(1, 25))
def test_top_k_has_the_highest_scores_with_ties_in_index_order(scores, k):
    indices = metrics.get_top_k_indices(np.array(scores), k).tolist()
    assert [scores[index] for index in indices] == sorted(scores, reverse=True)[:k]
    assert indices == sorted(set(indices), key=lambda index: (-scores[index], index))


@given(SEEDS, st.sampled_from([7, 40, 600]))
def test_neighbors_match_a_full_sort_without_the_query(seed, count):
    vectors = np.random.default_rng(seed).normal(size=(count, 8))
    similarities = metrics.l2_normalize(vectors) @ metrics.l2_normalize(vectors).T - 9 * np.eye(count)
    actual = np.take_along_axis(similarities, metrics.find_leave_one_out_neighbors(vectors, 5), 1)
    assert np.allclose(actual, -np.sort(-similarities, 1)[:, :5], atol=1e-5)


def test_knn_takes_the_majority_and_breaks_ties_by_the_nearest():
    neighbor_labels = np.array([[2, 1, 1, 3, 4], [1, 2, 2, 1, 3], [2, 1, 1, 2, 3]])
    assert metrics.compute_knn_accuracy(np.array([1, 1, 1]), neighbor_labels) == pytest.approx(2 / 3)


def test_average_precision_is_over_the_relevant_results():
    is_relevant = np.array([[1, 0, 1, 0, 0], [0, 0, 0, 0, 0]], bool)
    assert metrics.compute_mean_average_precision(is_relevant) == pytest.approx((1 + 2 / 3) / 2 / 2)


def test_retrieval_scores_of_two_separate_clusters():
    labels = np.repeat([0, 1], 3)
    scores = metrics.compute_retrieval_scores(np.eye(2)[labels], labels, k=3)
    assert scores == pytest.approx({"knn": 1, "map": 1, "precision": 2 / 3})


@pytest.mark.parametrize(("vectors", "expected"), [([[1, 0], [5, 0]], 0), ([[2, 0], [-3, 0]], 1)])
def test_spread_depends_only_on_directions(vectors, expected):
    assert metrics.compute_embedding_spread(np.array(vectors, float)) == pytest.approx(expected)


@given(st.lists(st.booleans()))
def test_true_runs_are_maximal_and_cover_the_true_values(flags):
    runs = metrics.find_true_runs(np.array(flags, bool))
    assert [index for start, stop in runs for index in range(start, stop)] == np.flatnonzero(flags).tolist()
    assert (runs[1:, 0] > runs[:-1, 1]).all()
