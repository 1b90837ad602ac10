"""Measuring sketch-based image retrieval: how well human sketches retrieve their photos."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from .. import progress
from ..categories import normalize_label
from ..errors import InputWarning
from ..io.storage import PathLike
from ..metrics import compute_mean_average_precision
from ..retrieval.photo_search import PhotoSearcher
from ..retrieval.queries import QueryEncoder
from ..runs.run import Run
from ..runtime.cpu import limit_blas_threads
from ..sketches.readers import read_sketches
from ..sketches.sketch import Sketch
from .results import (
    REVIEWED_PREFIX,
    NoGroundTruthError,
    add_reviewed_prefix,
    format_markdown_table,
    is_changed_by_review,
)
from .runs import get_photo_stem

RANKING_LENGTH = 1000  # photos retrieved for each sketch, which is the cutoff of mAP
METRIC_TITLES = {"recall_at_1": "Recall@1", "recall_at_10": "Recall@10", "category_at_1": "Category@1", "map": "mAP"}


def evaluate_search(
    photos: PathLike | Run,
    sketches: PathLike,
    encoders: Sequence[PathLike | None] = (None,),
    edges: str | None = None,
    device: str = "auto",
) -> list[dict[str, Any]]:
    """Measure how well sketches retrieve photos. `SearchGroundTruth` says which photos are relevant.

    Args:
        photos: A directory of photos, or a run.
        sketches: A file or directory of query sketches.
        encoders: The encoders to compare, by name or directory. None is the default of `search`.
        edges: The edge detector. The default is the run's, or `"pidinet"`.
        device: `"auto"`, `"cpu"` or `"cuda"`.

    Returns:
        One record for each encoder, whose metrics docs/search.md defines. A run is searched as `pair` wrote it. If a
        review has changed it, the record also has the metrics of the reviewed run, with the prefix `reviewed_`.

    Raises:
        InvalidInputError: If no sketch has a photo or a category among `photos`.
    """
    query_encoders = [QueryEncoder(encoder, device) for encoder in encoders]
    queries = list(read_sketches(sketches))

    def open_searcher(reviewed: bool) -> PhotoSearcher:
        # Building the ground truth raises if it is empty, before any photo is indexed.
        return PhotoSearcher(
            photos,
            edges,
            device,
            next(iter(encoders), None),
            validate_names=lambda names: SearchGroundTruth(names, queries),
            reviewed=reviewed,
        )

    searcher = open_searcher(reviewed=False)
    results: list[dict[str, Any]] = [
        {"encoder": str(encoder or "default")} | metrics
        for encoder, metrics in zip(encoders, _evaluate_encoders(searcher, query_encoders, queries))
    ]
    if results and (ignored_count := len(queries) - results[0]["sketches"]):
        message = f"Left out {ignored_count:,} sketches that have neither a photo nor a category among the photos."
        warnings.warn(message, InputWarning, stacklevel=2)
    if searcher.run and is_changed_by_review(searcher.run):
        with suppress(NoGroundTruthError):  # the review has rejected every relevant photo
            reviewed_metrics = _evaluate_encoders(open_searcher(reviewed=True), query_encoders, queries)
            for result, metrics in zip(results, reviewed_metrics):
                result |= add_reviewed_prefix(metrics)
    return results


def format_search_results(results: Sequence[dict[str, Any]]) -> str:
    """Return the records of `evaluate_search` as a Markdown table, with separate rows for the reviewed run."""
    rows = []
    for result in results:
        for prefix, row_suffix in (("", ""), (REVIEWED_PREFIX, " (reviewed)")):
            if f"{prefix}photos" in result:
                counts = [f"{result[prefix + name]:,}" for name in ("sketches", "photos")]
                values = (result[prefix + name] for name in METRIC_TITLES)
                metrics = ["-" if value is None else f"{value:.3f}" for value in values]
                rows.append([result["encoder"] + row_suffix, *counts, *metrics])
    return format_markdown_table(["Encoder", "Sketches", "Photos", *METRIC_TITLES.values()], rows)


class SearchGroundTruth:
    """Which photos are relevant to each sketch.

    The sketch `STEM` or `STEM-N` was drawn from the photo `STEM`, and a photo's category is its directory's name.

    Args:
        photo_names: The POSIX paths of the photos that are searched.
        sketches: The queries.

    Attributes:
        sketches: The queries that have a source photo or a category among the photos.

    Raises:
        NoGroundTruthError: If none has.
    """

    def __init__(self, photo_names: Sequence[str], sketches: Sequence[Sketch]) -> None:
        self._photo_categories = {name: normalize_label(PurePosixPath(name).parent.name) for name in photo_names}
        self._categories = set(self._photo_categories.values()) - {""}
        self._photos_by_stem = defaultdict(list)
        for name in self._photo_categories:
            self._photos_by_stem[PurePosixPath(name).stem].append(name)
        self.sketches = [
            sketch for sketch in sketches if self._find_source_photos(sketch) or self._get_category(sketch)
        ]
        if not self.sketches:
            raise NoGroundTruthError(
                "No sketch has a ground-truth photo. Name each sketch STEM or STEM-N after the photo STEM that it "
                "was drawn from, or put sketches and photos in directories that are named by category."
            )

    def compute_metrics(self, rankings: Sequence[Sequence[str]]) -> dict[str, Any]:
        """Score retrieval results.

        Recall counts a sketch's source photo. mAP counts the photos of its category or, without one, its source photo.

        Args:
            rankings: For each of `self.sketches`, the names of the retrieved photos, best first.

        Returns:
            The numbers of `sketches` and `photos`, and each metric of `METRIC_TITLES`. A metric is None if no sketch
            has the ground truth for it.
        """
        samples: dict[str, list[float]] = {name: [] for name in METRIC_TITLES}
        for sketch, ranking in zip(self.sketches, rankings, strict=True):
            source_photos = self._find_source_photos(sketch)
            is_relevant = np.array([name in source_photos for name in ranking])
            if source_photos:
                samples["recall_at_1"].append(is_relevant[0])
                samples["recall_at_10"].append(float(is_relevant[:10].any()))
            if category := self._get_category(sketch):
                is_relevant = np.array([self._photo_categories[name] == category for name in ranking])
                samples["category_at_1"].append(is_relevant[0])
            samples["map"].append(compute_mean_average_precision(is_relevant[None]))
        metrics = {name: float(np.mean(values)) if values else None for name, values in samples.items()}
        return {"sketches": len(self.sketches), "photos": len(self._photo_categories)} | metrics

    def _find_source_photos(self, sketch: Sketch) -> list[str]:
        """If several directories have a photo with the sketch's stem, only that of its category counts."""
        stem = PurePosixPath(sketch.id).stem
        names = self._photos_by_stem.get(stem) or self._photos_by_stem.get(get_photo_stem(sketch.id), [])
        category = self._get_category(sketch)
        return [name for name in names if not category or self._photo_categories[name] == category]

    def _get_category(self, sketch: Sketch) -> str | None:
        """Return the sketch's normalized category, if any photo has it."""
        category = normalize_label(sketch.category or "")
        return category if category in self._categories else None


def _evaluate_encoders(
    searcher: PhotoSearcher, query_encoders: Sequence[QueryEncoder], queries: Sequence[Sketch]
) -> list[dict[str, Any]]:
    """Return the metrics of each of `query_encoders`, the first of which is that of `searcher`."""
    results: list[dict[str, Any]] = []
    for query_encoder in query_encoders:
        index = searcher.load_index(query_encoder) if results else searcher.index
        assert index, "SearchGroundTruth raises first if there are no photos"
        photo_names = [item.photo.name for item in index.features.items]
        ground_truth = SearchGroundTruth(photo_names, queries)
        descriptors = query_encoder.describe_sketches(ground_truth.sketches)
        rankings = []
        with progress.track_progress("Searching", len(ground_truth.sketches)) as advance, limit_blas_threads():
            for descriptor in descriptors:
                rankings.append([photo_names[row] for row, _ in index.search_rows(descriptor, RANKING_LENGTH)])
                advance(1)
        results.append(ground_truth.compute_metrics(rankings))
    return results
