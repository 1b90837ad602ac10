"""Normalization, top-k selection and retrieval metrics, as pure functions on arrays."""

import numpy as np

_MIN_NORM = 1e-12
_QUERY_BATCH_SIZE = 512  # bounds the memory of the similarity matrix


def l2_normalize(vectors: np.ndarray) -> np.ndarray:
    """Scale float `vectors` [..., D] to unit length along the last axis. A zero vector stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), _MIN_NORM)


def get_top_k_indices(scores: np.ndarray, k: int) -> np.ndarray:
    """Select the highest scores along the last axis.

    Args:
        scores: [..., N].
        k: How many to select, at least 1.

    Returns:
        Indices [..., min(k, N)], by descending score. Selected scores that are equal are in index order.
    """
    k = min(k, scores.shape[-1])
    indices = np.sort(np.argpartition(scores, -k, axis=-1)[..., -k:], axis=-1)
    order = np.argsort(-np.take_along_axis(scores, indices, -1), axis=-1, kind="stable")
    return np.take_along_axis(indices, order, -1)


def find_leave_one_out_neighbors(vectors: np.ndarray, k: int) -> np.ndarray:
    """Find each vector's nearest neighbors among the others, by cosine similarity.

    Args:
        vectors: [N, D], with N at least 2.
        k: The number of neighbors.

    Returns:
        Indices [N, min(k, N - 1)], nearest first.
    """
    vectors = l2_normalize(vectors.astype(np.float32))
    neighbor_batches = []
    for start in range(0, len(vectors), _QUERY_BATCH_SIZE):
        similarities = vectors[start : start + _QUERY_BATCH_SIZE] @ vectors.T
        np.fill_diagonal(similarities[:, start:], -np.inf)
        neighbor_batches.append(get_top_k_indices(similarities, min(k, len(vectors) - 1)))
    return np.concatenate(neighbor_batches)


def compute_knn_accuracy(labels: np.ndarray, neighbor_labels: np.ndarray) -> float:
    """Return the accuracy of a majority vote among neighbors. The nearest neighbor breaks a tie.

    Args:
        labels: The true label [N] of each query.
        neighbor_labels: The labels [N, k] of its neighbors, nearest first.
    """
    vote_counts = (neighbor_labels[:, :, None] == neighbor_labels[:, None, :]).sum(2)
    predictions = neighbor_labels[np.arange(len(labels)), vote_counts.argmax(1)]
    return float((predictions == labels).mean())


def compute_mean_average_precision(is_relevant: np.ndarray) -> float:
    """Return mAP at k. A query's precision is averaged over its relevant results, and is 0 if it has none.

    Args:
        is_relevant: bool [N, k], for each query's results in rank order.
    """
    precisions = is_relevant.cumsum(1) / np.arange(1, is_relevant.shape[1] + 1)
    return float(((precisions * is_relevant).sum(1) / np.maximum(is_relevant.sum(1), 1)).mean())


def compute_retrieval_scores(vectors: np.ndarray, labels: np.ndarray, k: int = 5) -> dict[str, float]:
    """Evaluate leave-one-out retrieval, in which each item queries all the others.

    Args:
        vectors: Embeddings [N, D].
        labels: Their labels [N]. A result is relevant if it has the query's label.
        k: The number of results per query.

    Returns:
        kNN accuracy as "knn", mAP as "map" and precision as "precision", all at `k` and in [0, 1].
    """
    neighbor_labels = labels[find_leave_one_out_neighbors(vectors, k)]
    is_relevant = neighbor_labels == labels[:, None]
    return {
        "knn": compute_knn_accuracy(labels, neighbor_labels),
        "map": compute_mean_average_precision(is_relevant),
        "precision": float(is_relevant.mean()),
    }


def compute_embedding_spread(vectors: np.ndarray) -> float:
    """Return the RMS distance of L2-normalized `vectors` [N, D] from their mean: 0 if they have collapsed."""
    return float(np.sqrt(l2_normalize(vectors).var(0).sum()))


def find_true_runs(flags: np.ndarray) -> np.ndarray:
    """Return the start and the exclusive stop [R, 2] of each run of consecutive True values in bool `flags` [N]."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
