"""Matchers, which run the steps of matching on a batch of photos."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from typing import override

import numpy as np

from ..categories import PERSON, is_mirrorable
from ..images.pixels import resize_image
from ..models.edges import EdgeDetector, load_edge_detector
from .borrowing import choose_sketch_categories
from .legibility import LegibilityScorer
from .people import draw_stick_figure, estimate_hidden_height, extend_stick_figure, outline_stick_figure
from .placement import create_target, finish_sketch, place_in_box, place_on_shape
from .pool import SketchPool, SketchPoolCache
from .quality import compute_quality_features, predict_quality
from .query_features import compute_views, detect_window_edges, extract_box_descriptor, trace_object
from .ranking import (
    RetrievalRequest,
    keep_best_views,
    rerank_by_parts,
    retrieve_by_edges,
    retrieve_candidates,
    score_candidates,
    select_diverse_top_k,
)
from .records import Candidates, Match, Orientation, Placement, Query, QueryFeatures, Ranking
from .views import ObjectImages, list_rotations


@dataclass(frozen=True)
class _RankingTask:
    """One object to rank sketches for. `excluded_ids` includes the matches of the photo's earlier objects."""

    query: Query
    features: QueryFeatures
    pools: list[SketchPool]
    excluded_ids: frozenset[str]

    def create_requests(self) -> list[RetrievalRequest]:
        """Return one request for each pool and view, by pool."""
        split, views = self.query.split, self.features.views
        return [RetrievalRequest(pool, split, view, self.excluded_ids) for pool in self.pools for view in views]


class Matcher(ABC):
    """Finds k sketches for each object and places them on it. Several threads may use one matcher at once.

    Args:
        pools: The sketches, with the encoders, the settings and the `RankingConfig`.
        edge_detector_name: One of `EDGE_DETECTOR_NAMES`.
        warps: Whether to warp sketches onto their objects' shapes, which only `RerankingMatcher` can.
    """

    def __init__(self, pools: SketchPoolCache, edge_detector_name: str, warps: bool = True) -> None:
        self._warps = warps
        self.pools = pools
        self._config = pools.config
        self._k = pools.settings.k
        self._edge_detector_name = edge_detector_name

    def prepare(self, categories: Collection[str]) -> None:
        """Download and load the networks, and the pools that objects of `categories` will need.

        Args:
            categories: The categories that objects are known to have.

        Raises:
            InvalidArgumentError: A pool has too few sketches.
            DownloadError: Sketches or weights could not be downloaded.
        """
        self.pools.prepare(self._get_pool_categories(categories))
        _ = self._edge_detector
        self.pools.edge_encoder.prepare()

    def match_photos(self, queries_by_photo: Sequence[Sequence[Query]]) -> list[list[Ranking | None]]:
        """Match the objects of a batch of photos. A photo's result does not depend on the other photos.

        Args:
            queries_by_photo: Each photo's objects. No two of a photo get the same sketch, and earlier ones have
                priority.

        Returns:
            For each photo, one item per query: its ranking, or None if fewer than k sketches were left for it.

        Raises:
            InvalidArgumentError: A pool has too few sketches.
            DownloadError: Sketches or weights could not be downloaded.
        """
        all_queries = list(chain.from_iterable(queries_by_photo))
        all_features = iter(self._extract_features(all_queries) if all_queries else ())
        features_by_photo = [list(islice(all_features, len(queries))) for queries in queries_by_photo]
        excluded_ids_by_photo = [
            {sketch_id for query in queries for sketch_id in query.excluded_ids} for queries in queries_by_photo
        ]
        rankings_by_photo: list[list[Ranking | None]] = [[] for _ in queries_by_photo]

        # An object's candidates depend on the matches of its photo's earlier objects. So the first objects of all
        # photos form one batch, the second objects form the next, and so on.
        for object_index in range(max(map(len, queries_by_photo), default=0)):
            tasks: dict[int, _RankingTask] = {}
            for photo_index, queries in enumerate(queries_by_photo):
                if object_index < len(queries):
                    query, features = queries[object_index], features_by_photo[photo_index][object_index]
                    excluded_ids = frozenset(excluded_ids_by_photo[photo_index])
                    tasks[photo_index] = _RankingTask(query, features, self._get_pools(query, features), excluded_ids)
            for photo_index, ranking in zip(tasks, self._rank_batch(list(tasks.values()))):
                rankings_by_photo[photo_index].append(ranking)
                if ranking is not None:
                    excluded_ids_by_photo[photo_index].update(match.sketch.id for match in ranking.matches)
        return rankings_by_photo

    def _get_pools(self, query: Query, features: QueryFeatures) -> list[SketchPool]:
        """Return the pools that an object takes its sketches from."""
        gallery = self.pools.gallery
        available_categories = gallery.categories if gallery.uses_quickdraw_semantics else ()
        categories = choose_sketch_categories(query.photo_object, features.views[0], available_categories, self._config)
        return [self.pools.get_pool(category) for category in categories]

    @property
    @abstractmethod
    def _edge_size(self) -> int:
        """The size of the squares that the edge detector takes."""

    @abstractmethod
    def _get_pool_categories(self, object_categories: Collection[str]) -> Collection[str | None]:
        """Return the pools that objects of these categories need. None is the whole gallery."""

    @abstractmethod
    def _extract_features(self, queries: Sequence[Query]) -> list[QueryFeatures]:
        """Return the features of one or more queries."""

    @abstractmethod
    def _rank_batch(self, tasks: Sequence[_RankingTask]) -> list[Ranking | None]:
        """Choose and place k sketches for each task. None means that fewer than k are left."""

    @cached_property
    def _edge_detector(self) -> EdgeDetector:
        return load_edge_detector(self._edge_detector_name, self.pools.edge_encoder.backend, self._edge_size)


class RerankingMatcher(Matcher):
    """The default matcher. It retrieves from the object's category by edges and parts, fits, and ranks."""

    @property
    @override
    def _edge_size(self) -> int:
        return self._config.object_edge_size

    @override
    def _get_pool_categories(self, object_categories: Collection[str]) -> Collection[str | None]:
        return object_categories if self.pools.gallery.categories else [None]

    @override
    def _extract_features(self, queries: Sequence[Query]) -> list[QueryFeatures]:
        window_edges = detect_window_edges(queries, self._edge_detector, self._edge_size)
        traced = [trace_object(query, edges, self._config.tracing) for query, edges in zip(queries, window_edges)]
        traced = [self._add_figure(query, features) for query, features in zip(queries, traced)]
        objects = [self._create_images(query, features) for query, features in zip(queries, traced)]
        orientations = [self._list_orientations(query, features) for query, features in zip(queries, traced)]
        views = compute_views(objects, orientations, self.pools.edge_encoder)
        return [replace(features, views=object_views) for features, object_views in zip(traced, views)]

    @override
    def _rank_batch(self, tasks: Sequence[_RankingTask]) -> list[Ranking | None]:
        config = self._config
        requests = [request for task in tasks for request in task.create_requests()]
        count = config.candidate_count + config.extra_candidates_per_match * self._k
        retrieved_rows = iter(retrieve_candidates(requests, count))
        rankings = []
        for task in tasks:
            view_count = len(task.features.views)
            shortlists = [
                self._select_candidates(task, pool, list(islice(retrieved_rows, view_count))) for pool in task.pools
            ]
            rankings.append(self._fit_and_rank(task, shortlists))
        return rankings

    def _add_figure(self, query: Query, features: QueryFeatures) -> QueryFeatures:
        """Return a person's features with the height below the frame, and a stick figure if no sketch has a body."""
        if not (self._warps and query.photo_object.category == PERSON):
            return features
        gallery = self.pools.gallery
        has_only_stick_figures = gallery.uses_yoga_for_person and PERSON not in gallery.categories
        return replace(
            features,
            stick_figure=draw_stick_figure(features.region.cropped_mask) if has_only_stick_figures else None,
            hidden_height=estimate_hidden_height(query.photo, query.photo_object, self._config.fitting),
        )

    def _create_images(self, query: Query, features: QueryFeatures) -> ObjectImages:
        """Return what sketches are compared with."""
        if features.stick_figure is not None:
            figure = extend_stick_figure(features.stick_figure, features.hidden_height)
            return ObjectImages(figure, outline_stick_figure(figure), None)
        part_encoder = self.pools.part_encoder
        descriptor = extract_box_descriptor(query.photo_object) if part_encoder else None
        if part_encoder and descriptor:
            descriptor = part_encoder.adapt_photo(descriptor)
        return ObjectImages(255 * features.region.cropped_mask.view(np.uint8), features.edge_map, descriptor)

    def _list_orientations(self, query: Query, features: QueryFeatures) -> list[Orientation]:
        """Return the orientations to try. A wholly custom gallery is not rotated: it may show these very photos."""
        rotations = [0]
        if self.pools.gallery.uses_quickdraw_semantics and query.photo_object.category != PERSON:
            rotations = list_rotations(features.region.cropped_mask, self._config, quarter_turns_only=not self._warps)
        orientations = [Orientation(degrees) for degrees in rotations]
        if self._warps and all(map(is_mirrorable, query.photo_object.sketch_categories)):
            orientations += [Orientation(-degrees % 360, is_mirrored=True) for degrees in rotations]
        return orientations

    def _select_candidates(self, task: _RankingTask, pool: SketchPool, rows_by_view: list[np.ndarray]) -> Candidates:
        """Return the distinct sketches of one pool that are worth placing, each in its best view."""
        config, views = self._config, task.features.views
        candidates = Candidates.from_groups(
            [
                score_candidates(pool, rows, task.query.photo_object, views, view_index, config)
                for view_index, rows in enumerate(rows_by_view)
            ]
        )
        if not len(candidates.rows):
            return candidates
        candidates = keep_best_views(rerank_by_parts(pool.feature_store, candidates, views, self._k, config))
        return candidates[
            select_diverse_top_k(candidates.scores, pool.embeddings[candidates.rows], self._placed_count, config)
        ]

    def _fit_and_rank(self, task: _RankingTask, shortlists: list[Candidates]) -> Ranking | None:
        """Place the best candidates of all pools, and choose k by their scores once they are placed."""
        config, features = self._config, task.features
        photo_object = task.query.photo_object
        pools = [pool for pool, shortlist in zip(task.pools, shortlists) for _ in shortlist.rows]
        if len(pools) < self._k:
            return None
        candidates = Candidates.from_groups(shortlists)
        embeddings = np.stack([pool.embeddings[row] for pool, row in zip(pools, candidates.rows)])
        indices = select_diverse_top_k(candidates.scores, embeddings, self._placed_count, config)
        candidates, embeddings, pools = candidates[indices], embeddings[indices], [pools[index] for index in indices]

        sketches = [pool.get_sketch(row) for pool, row in zip(pools, candidates.rows.tolist())]
        orientations = [features.views[index].orientation for index in candidates.view_indices]
        target = create_target(task.query.photo, photo_object.box, features, config.fitting)
        place_sketches = place_on_shape if self._warps else place_in_box
        placements = place_sketches(
            sketches, orientations, target, LegibilityScorer(self.pools.legibility_encoder, config)
        )
        scores = candidates.scores
        if self._warps:
            scores = scores + [
                self._score_placement(placement, pool, photo_object.is_borrowing)
                for placement, pool in zip(placements, pools)
            ]

        matches, selected = [], select_diverse_top_k(scores, embeddings, self._k, config)
        for index in selected.tolist():
            placement = placements[index]
            quality_features = compute_quality_features(
                photo_object, features, target, pools[index], candidates[np.array([index])], placement
            )
            placement = replace(placement, sketch=finish_sketch(placement, target))
            quality = predict_quality(quality_features)
            matches.append(Match(sketches[index], float(scores[index]), placement, quality_features, quality))
        framing_matches = not photo_object.is_head_only or bool(candidates.framing_matches[selected].all())
        return Ranking(matches, sum(pool.size for pool in task.pools), features, framing_matches)

    def _score_placement(self, placement: Placement, pool: SketchPool, is_borrowed: bool) -> float:
        """Return what a fitted sketch adds to its score."""
        config, alignment = self._config, placement.alignment
        legibility = 0.0 if is_borrowed else float(pool.fill_unscored(np.array(placement.legibility)))
        return (
            config.fitted_iou_weight * alignment.mask_iou
            - config.fitted_outline_weight * alignment.outline_distance
            + config.fitted_legibility_weight * legibility
        )

    @property
    def _placed_count(self) -> int:
        """The number of candidates to place. Without a warp, placing them does not change their order."""
        return max(self._k, self._config.fitted_count) if self._warps else self._k


class EdgeMapMatcher(Matcher):
    """The paper's matcher: the nearest neighbors of the whole photo's edge map in the whole gallery, not reranked."""

    @property
    @override
    def _edge_size(self) -> int:
        return self._config.frame_edge_size

    @override
    def _get_pool_categories(self, object_categories: Collection[str]) -> Collection[str | None]:
        return [None]

    @override
    def _extract_features(self, queries: Sequence[Query]) -> list[QueryFeatures]:
        regions = [query.photo_object.region for query in queries]
        objects = [
            ObjectImages(255 * region.mask.view(np.uint8), resize_image(edges, *region.mask.shape[::-1]), None)
            for region, edges in zip(regions, detect_window_edges(queries, self._edge_detector, self._edge_size))
        ]
        views = compute_views(objects, [[Orientation()]] * len(queries), self.pools.edge_encoder)
        return [QueryFeatures(images.edge_map, region, view) for images, region, view in zip(objects, regions, views)]

    @override
    def _rank_batch(self, tasks: Sequence[_RankingTask]) -> list[Ranking | None]:
        requests = [request for task in tasks for request in task.create_requests()]  # one per task
        return [
            self._place_neighbors(task, rows, scores) if len(rows) == self._k else None
            for task, (rows, scores) in zip(tasks, retrieve_by_edges(requests, self._k))
        ]

    def _place_neighbors(self, task: _RankingTask, rows: np.ndarray, scores: np.ndarray) -> Ranking:
        (pool,), query = task.pools, task.query
        sketches = [pool.get_sketch(row) for row in rows.tolist()]
        target = create_target(query.photo, query.photo_object.box, task.features, self._config.fitting)
        placements = place_in_box(sketches, [Orientation()] * len(sketches), target, scorer=None)
        return Ranking(list(map(Match, sketches, scores.tolist(), placements)), pool.size, task.features)
