"""Pools: the distinct, legible sketches of a category, divided among the splits and indexed."""

import math
import threading
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cachetools
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..categories import PERSON
from ..errors import InvalidArgumentError
from ..gallery.features import SketchFeatureStore, load_silhouettes
from ..gallery.gallery import Gallery
from ..gallery.index import VectorIndex, preload_faiss
from ..gallery.legibility import LEGIBILITY_ENCODER, LegibilityScores, load_legibility_scores
from ..gallery.sketch_set import SketchSet
from ..gallery.splits import assign_sketch_splits
from ..metrics import get_top_k_indices
from ..models.encoders.encoder import Encoder
from ..sketches.sketch import Sketch
from .config import RankingConfig

MAX_OPEN_POOLS = 128


@dataclass(frozen=True)
class PoolSettings:
    """The settings of a run that determine its pools.

    Attributes:
        k: The number of matches for each object, and so the minimum number of sketches in each split.
        splits: The relative size of each split.
        keep_fraction: The fraction of the sketches to keep, most legible first. With 1, legibility is not computed.
    """

    k: int
    splits: Mapping[str, float]
    keep_fraction: float


@dataclass(frozen=True)
class Legibility:
    """The legibility and framing of N sketches, by row.

    A sketch with no head score, because it is custom or not of an animal, suits both framings. One whose head score
    is between the two thresholds suits neither.

    Attributes:
        scores: float [N]. About 0 for a sketch that is barely recognized, and NaN for one that cannot be scored.
        suits_head: bool [N], whether the sketch can match a close-up of a head.
        suits_body: bool [N], whether the sketch can match a whole animal.
    """

    scores: np.ndarray
    suits_head: np.ndarray
    suits_body: np.ndarray


class SketchPool:
    """The sketches of one set that objects can be matched with. Rows index the whole set, not only the pool.

    Args:
        sketches: The set of N sketches.
        settings: The run's settings.
        config: The weights and thresholds.
        edge_encoder: Embeds both sketches and edge maps.
        legibility_encoder: The encoder that `LEGIBILITY_ENCODER` names.
        part_encoder: Computes the sketches' grid descriptors, or is None if there is no matching by parts.
        is_person_pool: Whether to keep the sketches that look like people, and give them the category `person`.

    Attributes:
        size: The number of sketches in the pool, over all splits.
        legibility: That of all N sketches, or None if the pool is not filtered.
        embeddings: float16 [N, D] from `edge_encoder`.
        centroid: float32 [D], the mean embedding of a sample of the pool.
        edge_indexes: For each split, an index over its rows of `embeddings`.
        feature_store: The grid descriptors of the pool's sketches, or None without a `part_encoder`.
        part_indexes: For each split with over `config.candidate_count` sketches, an index over its coarse vectors.
            Its results are indices into `feature_store`.

    Raises:
        InvalidArgumentError: A split has fewer than `settings.k` sketches.
    """

    def __init__(
        self,
        sketches: SketchSet,
        settings: PoolSettings,
        config: RankingConfig,
        *,
        edge_encoder: Encoder,
        legibility_encoder: Encoder,
        part_encoder: Encoder | None,
        is_person_pool: bool,
    ) -> None:
        self._sketches = sketches
        self._is_person_pool = is_person_pool
        rows_by_split = _assign_splits(sketches, settings)

        self.legibility: Legibility | None = None
        keep_fraction = settings.keep_fraction * config.person_keep_factor if is_person_pool else settings.keep_fraction
        if keep_fraction < 1:
            self.legibility = self._load_legibility(legibility_encoder, config)
            min_count = max(settings.k, math.ceil(config.min_pool_size / len(rows_by_split)))
            rows_by_split = {
                split: filter_legible_rows(rows, self.legibility, keep_fraction, min_count)
                for split, rows in rows_by_split.items()
            }
        pool_rows = np.sort(np.concatenate(list(rows_by_split.values())))
        self.size = len(pool_rows)
        scores = np.empty(0) if self.legibility is None else self.legibility.scores[pool_rows]
        self._median_legibility = 0.0 if np.isnan(scores).all() else float(np.nanmedian(scores))

        self.embeddings = sketches.load_embeddings(edge_encoder)
        sample_step = math.ceil(self.size / config.centroid_sample_size)
        self.centroid = self.embeddings[pool_rows[::sample_step]].mean(0, dtype=np.float32)
        embeddings_key, on_cuda = sketches.get_embeddings_key(edge_encoder), edge_encoder.backend.uses_cuda
        self.edge_indexes = {
            split: VectorIndex(self.embeddings, rows, embeddings_key, on_cuda) for split, rows in rows_by_split.items()
        }

        self.feature_store: SketchFeatureStore | None = None
        self.part_indexes: dict[str, VectorIndex] = {}
        if part_encoder is not None:
            self.feature_store = store = SketchFeatureStore(sketches, pool_rows, part_encoder)
            self.part_indexes = {
                split: VectorIndex(store.coarse_vectors, store.get_indices(rows), store.cache_key, on_cuda)
                for split, rows in rows_by_split.items()
                if len(rows) > config.candidate_count
            }

    @property
    def aspect_ratios(self) -> np.ndarray:
        """See `SketchSet.aspect_ratios`."""
        return self._sketches.aspect_ratios

    @cached_property
    def silhouettes(self) -> np.ndarray:
        """See `load_silhouettes`. They are loaded on first use, because `EdgeMapMatcher` does not need them."""
        return load_silhouettes(self._sketches)

    @cached_property
    def has_quickdraw_sketches(self) -> bool:
        """Whether any sketch of the set is from Quick, Draw!"""
        return any(pc.any(pc.equal(batch["source"], "quickdraw")).as_py() for batch in self._sketches.batches)

    def get_sketch(self, row: int) -> Sketch:
        """Return the sketch at `row`. In a pool of people, its category is `person` instead of `yoga`."""
        sketch = self._sketches[row]
        return replace(sketch, category=PERSON) if self._is_person_pool else sketch

    def fill_unscored(self, legibilities: np.ndarray) -> np.ndarray:
        """Replace NaN by the pool's median legibility, so that a custom sketch neither gains nor loses."""
        return np.nan_to_num(legibilities, nan=self._median_legibility)

    def find_allowed_indices(self, rows: np.ndarray, excluded_ids: Collection[str]) -> np.ndarray:
        """Return the indices into `rows` of the sketches whose id is not in `excluded_ids`."""
        if not excluded_ids:
            return np.arange(len(rows))
        is_excluded = pc.is_in(self._sketches.id_column.take(rows), pa.array(list(excluded_ids)))
        return np.flatnonzero(pc.invert(is_excluded))

    def _load_legibility(self, encoder: Encoder, config: RankingConfig) -> Legibility:
        raw_scores = load_legibility_scores(self._sketches, encoder)
        if self._is_person_pool:
            return compute_person_legibility(raw_scores, self.silhouettes, config)
        return compute_legibility(raw_scores, config)


class SketchPoolCache:
    """A thread-safe LRU cache of a gallery's pools, each of which is built when it is first needed.

    Args:
        gallery: The gallery.
        categories: The categories that the whole-gallery pool is restricted to. If it is empty, that pool has all.
        settings: The run's settings.
        config: The weights and thresholds, which a matcher also takes from here.
        edge_encoder: Embeds both sketches and edge maps.
        part_encoder: Computes the sketches' grid descriptors, or is None if there is no matching by parts.
    """

    def __init__(
        self,
        gallery: Gallery,
        categories: Sequence[str],
        settings: PoolSettings,
        config: RankingConfig,
        edge_encoder: Encoder,
        part_encoder: Encoder | None = None,
    ) -> None:
        self.gallery = gallery
        self.settings = settings
        self.config = config
        self.edge_encoder = edge_encoder
        self.part_encoder = part_encoder
        self._categories = categories
        self.legibility_encoder = Encoder.from_backend(edge_encoder.backend, LEGIBILITY_ENCODER)
        # With a condition, threads that need the same pool wait for the one that builds it, and others continue.
        memoize = cachetools.cached(cachetools.LRUCache(MAX_OPEN_POOLS), condition=threading.Condition())
        self._get_or_build_pool = memoize(self._build_pool)

    def get_pool(self, category: str | None) -> SketchPool:
        """Return a category's pool.

        Args:
            category: One of the gallery's `object_categories`, or None for the whole gallery.

        Returns:
            The pool, which is built if it is not in the cache.

        Raises:
            InvalidArgumentError: A split has fewer than `settings.k` sketches.
            DownloadError: The sketches could not be downloaded.
        """
        return self._get_or_build_pool(category)

    def prepare(self, categories: Collection[str | None]) -> None:
        """Build the pools of `categories`, so that the errors of `get_pool` are raised before any photo is paired.

        If they would not all fit in the cache, their sketches are only downloaded and counted.
        """
        preload_faiss()
        for category in categories:
            if len(categories) <= MAX_OPEN_POOLS:
                self.get_pool(category)
            else:
                _find_distinct_rows(self._load_sketches(category), self.settings)

    def _build_pool(self, category: str | None) -> SketchPool:
        return SketchPool(
            self._load_sketches(category),
            self.settings,
            self.config,
            edge_encoder=self.edge_encoder,
            legibility_encoder=self.legibility_encoder,
            part_encoder=self.part_encoder,
            is_person_pool=category == PERSON and self.gallery.uses_yoga_for_person,
        )

    def _load_sketches(self, category: str | None) -> SketchSet:
        return self.gallery.load_object_category(category) if category else self._all_sketches

    @cached_property
    def _all_sketches(self) -> SketchSet:
        return self.gallery.load_all(self._categories)


def compute_legibility(raw_scores: LegibilityScores, config: RankingConfig) -> Legibility:
    """Combine `raw_scores` into the legibility of each sketch as its own category."""
    margin = np.minimum(raw_scores.margin, config.max_legibility_margin)
    log_probability = np.log(raw_scores.probability + config.legibility_probability_floor)
    return _create_legibility(margin + log_probability, raw_scores.head, config)


def compute_person_legibility(
    raw_scores: LegibilityScores, silhouettes: np.ndarray, config: RankingConfig
) -> Legibility:
    """Compute the legibility of each sketch as a person, whatever its category.

    Args:
        raw_scores: The scores of N sketches.
        silhouettes: Their silhouettes, from `load_silhouettes`.
        config: The weights and thresholds.

    Returns:
        The legibility, which is highest for a plain stick figure.
    """
    lower_halves = silhouettes[:, silhouettes.shape[1] // 2 :]
    fill_penalty = config.person_fill_weight * lower_halves.mean(1) / 255
    scores = np.minimum(raw_scores.person - config.person_score_offset, config.max_person_legibility)
    return _create_legibility(scores - fill_penalty, raw_scores.head, config)


def filter_legible_rows(rows: np.ndarray, legibility: Legibility, keep_fraction: float, min_count: int) -> np.ndarray:
    """Keep the most legible sketches, and every sketch that cannot be scored.

    The best `keep_fraction` of the heads and of the whole animals are kept too, or the rarer framing would be lost.

    Args:
        rows: The rows to filter.
        legibility: That of the whole sketch set.
        keep_fraction: The fraction of the scored sketches to keep, in (0, 1].
        min_count: The minimum number of rows to keep.

    Returns:
        A sorted subset of `rows`.
    """
    selections = [_select_most_legible(rows, legibility, keep_fraction, min_count)]
    for suits_framing in (legibility.suits_head, legibility.suits_body):
        framing_rows = rows[suits_framing[rows]]
        if 0 < len(framing_rows) < len(rows):
            selections.append(_select_most_legible(framing_rows, legibility, keep_fraction, min_count=0))
    return np.unique(np.concatenate(selections))


def _assign_splits(sketches: SketchSet, settings: PoolSettings) -> dict[str, np.ndarray]:
    """Return the distinct rows in each split, and raise InvalidArgumentError if a split has fewer than k."""
    distinct_rows = _find_distinct_rows(sketches, settings)
    rows_by_split = assign_sketch_splits(sketches, distinct_rows, settings.splits, settings.k)
    for split, rows in rows_by_split.items():
        if len(rows) < settings.k:
            raise InvalidArgumentError(
                f"Too few sketches: {sketches.name} has {len(rows)} in the {split} split, and `k={settings.k}` needs "
                f"{settings.k}. Near-duplicates share a split, and a sketch never changes its split. Lower `k`, or "
                "add sketches."
            )
    return rows_by_split


def _find_distinct_rows(sketches: SketchSet, settings: PoolSettings) -> np.ndarray:
    """Return the first row of each group of identical sketches, and raise InvalidArgumentError if there are too few."""
    rows = np.sort(np.unique(sketches.content_hashes, return_index=True)[1])
    split_count = len(settings.splits)
    if len(rows) < settings.k * split_count:
        split_clause = f" in each of {split_count} splits" if split_count > 1 else ""
        raise InvalidArgumentError(
            f"Too few sketches: {sketches.name} has {len(rows)} distinct, and `k={settings.k}` needs {settings.k}"
            f"{split_clause}. Lower `k`, or add sketches."
        )
    return rows


def _create_legibility(scores: np.ndarray, head_scores: np.ndarray, config: RankingConfig) -> Legibility:
    has_no_head_score = np.isnan(head_scores)
    return Legibility(
        scores,
        suits_head=has_no_head_score | (head_scores >= config.min_head_score),
        suits_body=has_no_head_score | (head_scores <= config.max_body_score),
    )


def _select_most_legible(rows: np.ndarray, legibility: Legibility, keep_fraction: float, min_count: int) -> np.ndarray:
    scores = legibility.scores[rows]
    unscored_count = int(np.isnan(scores).sum())
    keep_count = max(min_count, unscored_count + math.ceil(keep_fraction * (len(rows) - unscored_count)))
    return rows[get_top_k_indices(np.nan_to_num(scores, nan=np.inf), keep_count)]
