"""The ranking steps of matching, in the order in which a matcher runs them.

1. `retrieve_candidates` searches the pools for a batch of objects. Searches of the same index are joined, so that a GPU
   runs them as one matrix product.
2. `score_candidates` computes the cheap terms of the score for every candidate.
3. `rerank_by_parts` adds the expensive term for a shortlist.
4. `keep_best_views` and `select_diverse_top_k` choose candidates that score well and differ from each other.

`RankingConfig` describes each term.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from ..detection.objects import PhotoObject
from ..gallery.features import SketchFeatureStore
from ..gallery.index import SearchResult, VectorIndex
from ..metrics import get_top_k_indices, l2_normalize
from ..models.descriptors import GridDescriptor, project_phrase_embedding
from .config import RankingConfig
from .pool import SketchPool
from .records import Candidates, QueryView

_GRID_CHUNK_SIZE = 8  # grids that are converted to float32 at once, so that they stay in the CPU's cache


@dataclass(frozen=True)
class RetrievalRequest:
    """A request for the candidates of one view of one object.

    Attributes:
        pool: The pool to search.
        split: The split to search within it.
        view: The object's features.
        excluded_ids: The ids of sketches that must not be returned.
    """

    pool: SketchPool
    split: str
    view: QueryView
    excluded_ids: Collection[str]


@dataclass(frozen=True)
class _IndexQuery:
    index: VectorIndex
    vector: np.ndarray
    k: int


def retrieve_candidates(requests: Sequence[RetrievalRequest], count: int) -> list[np.ndarray]:
    """Retrieve the sketches that are nearest to each view by its edges, and those that are nearest by its parts.

    Args:
        requests: The batch.
        count: The number of neighbors to take from each index. A split with no more sketches is not searched, and
            all of them are candidates.

    Returns:
        For each request, the distinct rows of its candidates.
    """
    rows_by_request: dict[int, np.ndarray] = {}
    edge_requests: dict[int, RetrievalRequest] = {}
    part_queries: dict[int, _IndexQuery] = {}
    for request_index, request in enumerate(requests):
        split_rows = request.pool.edge_indexes[request.split].rows
        if len(split_rows) <= count:
            rows_by_request[request_index] = _remove_excluded_rows(request, split_rows)
            continue
        edge_requests[request_index] = request
        part_index = request.pool.part_indexes.get(request.split)
        if part_index is not None and request.view.coarse_vector is not None:
            part_queries[request_index] = _IndexQuery(part_index, request.view.coarse_vector, count)

    edge_results = retrieve_by_edges(list(edge_requests.values()), count)
    for request_index, result in zip(edge_requests, edge_results):
        rows_by_request[request_index] = result.rows

    part_results = _search_indexes(list(part_queries.values()))
    for request_index, result in zip(part_queries, part_results):
        request = requests[request_index]
        assert request.pool.feature_store is not None  # a pool has part indexes only if it has a store
        part_rows = _remove_excluded_rows(request, request.pool.feature_store.rows[result.rows])
        rows_by_request[request_index] = np.union1d(rows_by_request[request_index], part_rows)
    return [rows_by_request[request_index] for request_index in range(len(requests))]


def retrieve_by_edges(requests: Sequence[RetrievalRequest], count: int) -> list[SearchResult]:
    """Retrieve the sketches whose embeddings are nearest to each view's edge embedding.

    Args:
        requests: The batch.
        count: The number of neighbors to return, if the split has as many that are not excluded.

    Returns:
        For each request, the rows and their cosine similarities, best first.
    """
    queries = []
    for request in requests:
        index = request.pool.edge_indexes[request.split]
        queries.append(_IndexQuery(index, request.view.edge_embedding, count + len(request.excluded_ids)))
    results = []
    for request, (rows, scores) in zip(requests, _search_indexes(queries)):
        allowed_indices = request.pool.find_allowed_indices(rows, request.excluded_ids)[:count]
        results.append(SearchResult(rows[allowed_indices], scores[allowed_indices]))
    return results


def score_candidates(
    pool: SketchPool,
    rows: np.ndarray,
    photo_object: PhotoObject,
    views: Sequence[QueryView],
    view_index: int,
    config: RankingConfig,
) -> Candidates:
    """Score sketches by edges, hubness, orientation, aspect ratio, silhouette, legibility and framing.

    Args:
        pool: One of the object's pools.
        rows: The rows that were retrieved for the view.
        photo_object: The object.
        views: Its features for each orientation of the sketches.
        view_index: The view to score.
        config: The weights.

    Returns:
        The candidates, in the order of `rows`.
    """
    view, embeddings = views[view_index], pool.embeddings[rows].astype(np.float32)
    edge_similarities = embeddings @ view.edge_embedding
    scores = edge_similarities - config.hubness_weight * (embeddings @ pool.centroid)
    scores -= config.rotation_penalty * math.sqrt(view.orientation.angle / 90)
    if view.orientation.is_mirrored:
        scores -= config.mirror_penalty if pool.has_quickdraw_sketches else config.custom_mirror_penalty
    aspect_ratio_penalties = compute_aspect_ratio_penalty(pool.aspect_ratios[rows], view.aspect_ratio, config)
    scores -= config.aspect_ratio_weight * aspect_ratio_penalties
    scores += config.silhouette_weight * compute_soft_ious(pool.silhouettes[rows], view.silhouette)

    framing_matches = np.ones(len(rows), bool)
    if pool.legibility is not None:
        if not photo_object.is_borrowing:  # the more clearly a sketch is a cat, the less it passes for a fox
            scores += config.legibility_weight * pool.fill_unscored(pool.legibility.scores[rows])
        if photo_object.is_head_only:
            framing_matches = pool.legibility.suits_head[rows]
            scores -= config.head_mismatch_penalty * ~framing_matches
        elif photo_object.is_head_only is not None:
            framing_matches = pool.legibility.suits_body[rows]
            scores -= config.body_mismatch_penalty * ~framing_matches
    if photo_object.is_borrowing:
        scores += config.name_weight * np.nan_to_num(compute_name_similarities(pool, rows, photo_object))
    view_indices, part_similarities = np.full(len(rows), view_index), np.full(len(rows), np.nan)
    return Candidates(rows, view_indices, scores, framing_matches, edge_similarities, part_similarities)


def compute_name_similarities(pool: SketchPool, rows: np.ndarray, photo_object: PhotoObject) -> np.ndarray:
    """Return [N]: how much each sketch of `rows` reads as the object's name, or NaN if that cannot be scored."""
    if pool.feature_store is None or photo_object.name_embedding is None:
        return np.full(len(rows), np.nan)
    return pool.feature_store.get_global_embeddings(rows) @ project_phrase_embedding(photo_object.name_embedding)


def compute_aspect_ratio_penalty(aspect_ratios: np.ndarray, box_ratio: float, config: RankingConfig) -> np.ndarray:
    """Measure how badly sketches would fill a box.

    Args:
        aspect_ratios: [N], each sketch's width divided by its height.
        box_ratio: The same for the box.
        config: Provides `fitting.max_stretch` and `stretch_cost`.

    Returns:
        [N]: 0 for the box's aspect ratio, and increasing equally for wider and for taller sketches.
    """
    log_mismatch = np.abs(np.log(aspect_ratios / box_ratio))
    log_stretch = np.minimum(log_mismatch, np.log(config.fitting.max_stretch))
    return config.stretch_cost * log_stretch + log_mismatch - log_stretch


def rerank_by_parts(
    store: SketchFeatureStore | None, candidates: Candidates, views: Sequence[QueryView], k: int, config: RankingConfig
) -> Candidates:
    """Shortlist the best sketches, and add the similarity of their parts to their scores.

    Args:
        store: The grid descriptors of the pool's sketches.
        candidates: The scored candidates of all views.
        views: The object's views.
        k: The number of matches that will be selected.
        config: The weights and the shortlist's size.

    Returns:
        The shortlisted sketches' candidates with their new scores, or `candidates` if the pool or the object has no
        grid descriptors.
    """
    descriptors = [view.descriptor for view in views if view.descriptor is not None]
    if store is None or not descriptors:
        return candidates
    rows, sketch_indices = np.unique(candidates.rows, return_inverse=True)
    coarse_vectors = store.coarse_vectors[store.get_indices(rows)]
    coarse_similarities = coarse_vectors @ np.stack([descriptor.coarse_vector for descriptor in descriptors], 1)
    coarse_terms = config.coarse_similarity_weight * coarse_similarities[sketch_indices, candidates.view_indices]
    best_scores = np.full(len(rows), -np.inf)
    np.maximum.at(best_scores, sketch_indices, candidates.scores + coarse_terms)
    shortlist_size = max(config.shortlist_size, config.min_shortlist_per_match * k)
    shortlisted_rows = np.sort(rows[get_top_k_indices(best_scores, shortlist_size)])

    store_indices = store.get_indices(shortlisted_rows)
    weights, similarities = solve_ridge_weights(
        descriptors,
        store.quantized_grids[store_indices],
        store.get_global_embeddings(shortlisted_rows),
        store.get_gram_matrix(store_indices),
        config,
    )
    shortlist = candidates[np.isin(candidates.rows, shortlisted_rows)]
    entries = np.searchsorted(shortlisted_rows, shortlist.rows), shortlist.view_indices
    # A regression's weights hardly depend on how well its whole view matches, which decides among a sketch's views.
    view_terms = config.view_parts_weight * (similarities - similarities.max(1, keepdims=True))
    scores = shortlist.scores + (config.parts_weight * weights + view_terms)[entries]
    return replace(shortlist, scores=scores, part_similarities=similarities[entries])


def solve_ridge_weights(
    descriptors: Sequence[GridDescriptor],
    quantized_grids: np.ndarray,
    global_embeddings: np.ndarray,
    gram_matrix: np.ndarray,
    config: RankingConfig,
) -> tuple[np.ndarray, np.ndarray]:
    """Fit each of an object's V descriptors as a weighted sum of N sketches' descriptors, by ridge regression.

    This solves `(I + K / ridge_regularization) w = s`, where K [N, N] is the similarity between sketches and s [N] is
    their similarity to the object. Ranking by s alone would give every shoe the most typical sketch of a shoe. In w,
    the credit for what the sketches have in common is divided among them, and each keeps that for its own details.

    Args:
        descriptors: The object's descriptor in each view.
        quantized_grids: int8 [N, GRID_DIM], the sketches' grids.
        global_embeddings: float32 [N, GLOBAL_DIM], the sketches' global embeddings.
        gram_matrix: float32 [N, N], `compute_gram_matrix(quantized_grids)`.
        config: Provides `global_embedding_weight` and `ridge_regularization`.

    Returns:
        The weights w, and the cosine similarities of the grids. Both are float32 [N, V].
    """
    sketch_count = len(quantized_grids)
    norms = np.maximum(np.sqrt(gram_matrix.diagonal()), 1)
    global_kernel = global_embeddings @ global_embeddings.T
    kernel = gram_matrix / np.outer(norms, norms) + config.global_embedding_weight * global_kernel

    object_grids = l2_normalize(np.stack([descriptor.grid.ravel() for descriptor in descriptors])).T
    chunks = (quantized_grids[start : start + _GRID_CHUNK_SIZE] for start in range(0, sketch_count, _GRID_CHUNK_SIZE))
    grid_similarities = np.concatenate([chunk.astype(np.float32) @ object_grids for chunk in chunks]) / norms[:, None]
    global_similarities = global_embeddings @ descriptors[0].global_embedding
    similarities = grid_similarities + config.global_embedding_weight * global_similarities[:, None]

    system = np.eye(sketch_count, dtype=np.float32) + kernel / config.ridge_regularization
    _, weights = cv2.solve(system, similarities.astype(system.dtype), flags=cv2.DECOMP_CHOLESKY)
    return weights, grid_similarities


def select_diverse_top_k(scores: np.ndarray, embeddings: np.ndarray, k: int, config: RankingConfig) -> np.ndarray:
    """Select greedily by score, passing over near-duplicates of selected sketches while there are others.

    Args:
        scores: float [N], for N distinct sketches.
        embeddings: [N, D], their unit vectors.
        k: The number to select, if there are as many.
        config: Provides `near_duplicate_similarity` and `near_duplicate_penalty`.

    Returns:
        The selected indices, in descending order of score.
    """
    embeddings, priorities = embeddings.astype(np.float32), scores.astype(np.float64)
    selected_indices = []
    for _ in range(min(k, len(scores))):
        best_index = int(priorities.argmax())
        selected_indices.append(best_index)
        similarities = embeddings @ embeddings[best_index]
        priorities[similarities > config.near_duplicate_similarity] -= config.near_duplicate_penalty
        priorities[best_index] = -np.inf
    return np.array(sorted(selected_indices, key=lambda index: -scores[index]), int)


def keep_best_views(candidates: Candidates) -> Candidates:
    """Keep each sketch once, in the view in which it scores best."""
    order = np.argsort(-candidates.scores, kind="stable")
    return candidates[order[np.unique(candidates.rows[order], return_index=True)[1]]]


def _search_indexes(queries: Sequence[_IndexQuery]) -> list[SearchResult]:
    """Return each query's result, from one batched search for each distinct index and k."""
    batches: dict[tuple[VectorIndex, int], list[int]] = defaultdict(list)
    for query_index, query in enumerate(queries):
        batches[query.index, query.k].append(query_index)
    results: dict[int, SearchResult] = {}
    for (index, k), query_indices in batches.items():
        vectors = np.stack([queries[query_index].vector for query_index in query_indices])
        results.update(zip(query_indices, index.search_batch(vectors, k)))
    return [results[query_index] for query_index in range(len(queries))]


def _remove_excluded_rows(request: RetrievalRequest, rows: np.ndarray) -> np.ndarray:
    return rows[request.pool.find_allowed_indices(rows, request.excluded_ids)]


def compute_soft_ious(silhouettes: np.ndarray, silhouette: np.ndarray) -> np.ndarray:
    """Return [...]: the IoU of each of uint8 `silhouettes` [..., cells] with `silhouette` [cells]."""
    intersections = np.minimum(silhouettes, silhouette).sum(-1, np.uint16)
    unions = np.maximum(silhouettes, silhouette).sum(-1, np.uint16)
    return intersections / np.maximum(unions, 1)
