"""Scoring a run against ground truth: annotations, labels, masks, or sketches that people drew from its photos."""

import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path, PurePosixPath

import cv2
import numpy as np

from ..categories import LabelMapper, Vocabulary, get_related_categories
from ..errors import InputWarning, InvalidArgumentError, UnreadableImageError
from ..gallery.gallery import Gallery, includes_quickdraw, open_gallery
from ..geometry import compute_iou, compute_mask_box
from ..images.decode import load_photo
from ..images.discovery import find_photos
from ..io.storage import PathLike
from ..runs.run import Run
from ..runs.schema import ObjectRows, group_rows_by_object
from ..sketches.raster import compute_silhouette, rasterize_sketch
from ..sketches.sketch import Sketch
from ..sources.annotation import Annotation
from ..sources.annotation_files import AnnotationSet, read_annotations
from ..sources.label_resolver import LabelResolver
from ..sources.labels import read_labels
from .coverage import compute_coverage_metrics
from .objects import compute_detection_metrics
from .results import NoGroundTruthError, add_reviewed_prefix, is_changed_by_review

_OUT_OF_GALLERY = ""  # the ground-truth category of a photo whose label matches no category
_SILHOUETTE_SIZE = 512  # the longer side, in pixels, of the frame in which a silhouette is compared with its mask
_SILHOUETTE_LINE_WIDTH = 2
_SILHOUETTE_GAP_RATIO = 0.09  # of a sketch's longer side: gaps between its lines are closed up to this size

type _Scorer = Callable[[Iterable[ObjectRows]], dict[str, float]]
type _Samples = dict[str, list[float]]  # the values that each metric is the mean of


def evaluate_run(
    run: Run | PathLike,
    labels: PathLike | None = None,
    masks: PathLike | None = None,
    human_pairs: bool = False,
    photos: Collection[str] | None = None,
    annotations: PathLike | None = None,
) -> dict[str, float]:
    """Score a run against one or more kinds of ground truth.

    Args:
        run: A run, or its directory.
        labels: The category of each photo's main object: `"folders"` or a CSV file, as for `pair`.
        masks: A directory with a mask of each photo's main object, under the photo's relative path and stem.
        human_pairs: Whether the sketch `STEM-N` of the run's gallery was drawn from the photo `STEM`.
        photos: The names of the photos to score. The default is all.
        annotations: Every object of each photo, as for `pair`.

    Returns:
        Metrics by name, which docs/results.md defines, for the rows as `pair` wrote them. If a review has changed any
        row, the metrics of the reviewed rows follow under the same names with the prefix `reviewed_`.

    Raises:
        InvalidArgumentError: If no ground truth is given.
        InvalidInputError: If some ground truth is malformed, or applies to none of the run's photos.
    """
    run = Run.open(run).snapshot_reviews()
    if not (labels or masks or human_pairs or annotations):
        raise InvalidArgumentError("Pass `annotations`, `labels`, `masks` or `human_pairs=True` as the ground truth.")
    selected_names = None if photos is None else set(photos)
    gallery = _open_run_gallery(run)

    @cache  # a reviewed run is scored twice
    def warn_once(message: str) -> None:
        warnings.warn(message, InputWarning, stacklevel=2)

    def read_objects(reviewed: bool) -> Iterator[ObjectRows]:
        for _, table in run.tables() if reviewed else run.read_raw_tables():
            for object_rows in group_rows_by_object(table):
                if selected_names is None or object_rows.photo in selected_names:
                    yield object_rows

    scorers: list[_Scorer] = []
    if annotations:
        ground_truth = _read_ground_truth_objects(annotations, run, gallery, selected_names)
        scorers.append(partial(compute_detection_metrics, ground_truth=ground_truth, source=run.source, warn=warn_once))
    if labels:
        scorers.append(partial(_score_categories, ground_truth=_read_ground_truth_categories(labels, run, gallery)))
    if masks:
        scorers.append(partial(_score_placement, mask_directory=Path(masks), gallery=gallery, warn=warn_once))
    if human_pairs:
        scorers.append(partial(_score_poses, gallery=gallery))

    metrics: dict[str, float] = {}
    for score in scorers:
        metrics |= score(read_objects(reviewed=False))
    metrics |= compute_coverage_metrics(run, selected_names, reviewed=False)
    if is_changed_by_review(run):
        for score in scorers:
            with suppress(NoGroundTruthError):  # the review has rejected every photo that has ground truth
                metrics |= add_reviewed_prefix(score(read_objects(reviewed=True)))
        metrics |= add_reviewed_prefix(compute_coverage_metrics(run, selected_names, reviewed=True))
    return metrics


def get_photo_stem(sketch_id: str) -> str:
    """Return the stem of the photo that a sketch was drawn from: `STEM` for the id `DIRECTORY/STEM-N.png`."""
    return re.sub(r"-\d+$", "", PurePosixPath(sketch_id).stem)


def compute_silhouette_iou(sketch: Sketch, mask: np.ndarray) -> float:
    """Return the IoU of the area that `sketch` encloses with bool `mask` [H, W], in whose pixels the sketch is."""
    scale = _SILHOUETTE_SIZE / max(mask.shape)
    height, width = (max(1, round(side * scale)) for side in mask.shape)
    resized_mask = cv2.resize(mask.astype(np.float32), (width, height), interpolation=cv2.INTER_AREA) >= 0.5
    points = sketch.points * scale
    max_gap = round(_SILHOUETTE_GAP_RATIO * float(np.ptp(points, axis=0).max())) | 1  # an even kernel is off-center
    # Without a margin, the closing would also fill the gaps between the sketch and the border of the frame.
    padded_mask = np.pad(resized_mask, max_gap)
    padded_height, padded_width = padded_mask.shape
    lines = rasterize_sketch(sketch.with_points(points + max_gap), padded_width, padded_height, _SILHOUETTE_LINE_WIDTH)
    silhouette = compute_silhouette(lines, max_gap) > 0
    return np.count_nonzero(silhouette & padded_mask) / max(np.count_nonzero(silhouette | padded_mask), 1)


def _open_run_gallery(run: Run) -> Gallery:
    paths = run.manifest.sketches_path
    return open_gallery(paths, run.manifest.settings.per_category) if includes_quickdraw(paths) else open_gallery(paths)


def _create_label_mapper(run: Run, gallery: Gallery) -> LabelMapper:
    return LabelMapper(Vocabulary(gallery.object_categories), run.manifest.settings.label_map)


def _read_ground_truth_objects(
    path: PathLike, run: Run, gallery: Gallery, selected_names: Collection[str] | None
) -> AnnotationSet:
    label_mapper = _create_label_mapper(run, gallery)
    photo_names = [*run.photo_names, *run.skipped]  # a skipped photo's objects are false negatives
    annotation_set = read_annotations(path, run.images, photo_names, label_mapper, gallery.uses_quickdraw_semantics)
    if selected_names is None:
        return annotation_set
    selected = {name: items for name, items in annotation_set.annotations_by_photo.items() if name in selected_names}
    return replace(annotation_set, annotations_by_photo=selected)


def _read_ground_truth_categories(labels: PathLike, run: Run, gallery: Gallery) -> dict[str, str]:
    """Return each labeled photo's category, or `_OUT_OF_GALLERY`, by name. An `eagle` is a `bird`, as for `pair`."""
    resolver = LabelResolver(
        _create_label_mapper(run, gallery), can_borrow=True, uses_quickdraw_semantics=gallery.uses_quickdraw_semantics
    )

    def resolve_labels(locations: Mapping[str, str]) -> dict[str, Annotation]:
        return {label: Annotation(resolver.find_category(label) or _OUT_OF_GALLERY) for label in locations}

    annotations = read_labels(labels, run.photo_names, resolve_labels)
    return {name: annotation.category for name, annotation in annotations.items() if annotation.category is not None}


def _filter_main_objects(objects: Iterable[ObjectRows]) -> Iterator[ObjectRows]:
    return (object_rows for object_rows in objects if object_rows.rows[0].object == 0)


def _average_samples(samples: _Samples, empty_message: str) -> dict[str, float]:
    if not samples:
        raise NoGroundTruthError(empty_message)
    return {name: float(np.mean(values)) for name, values in samples.items()}


def _score_categories(objects: Iterable[ObjectRows], ground_truth: Mapping[str, str]) -> dict[str, float]:
    """Score the categories of the main objects. A photo that is `_OUT_OF_GALLERY` should be flagged as unsure.

    A row whose `confident` is None makes no claim, so it counts towards `category_precision` only. An object
    with borrowed sketches claims no category, so it is flagged, and wrong if its photo has a category.
    """
    samples: _Samples = defaultdict(list)
    for object_rows in _filter_main_objects(objects):
        category = ground_truth.get(object_rows.photo)
        if category is None:
            continue
        is_borrowed = object_rows.rows[0].borrowed
        is_confident = False if is_borrowed else object_rows.rows[0].confident
        if category == _OUT_OF_GALLERY:
            if is_confident is not None:
                samples["outside_flagged"].append(not is_confident)
            continue
        precision = np.mean([row.category == category and not is_borrowed for row in object_rows.rows])
        samples["category_precision"].append(precision)
        if is_confident is not None:
            samples["confident_share"].append(is_confident)
        if is_confident:
            synonym_precision = np.mean([row.category in get_related_categories(category) for row in object_rows.rows])
            samples["confident_precision"].append(precision)
            samples["confident_precision_with_synonyms"].append(synonym_precision)
    return _average_samples(samples, "None of the run's photos has a label.")


def _score_placement(
    objects: Iterable[ObjectRows], mask_directory: Path, gallery: Gallery, warn: Callable[[str], None]
) -> dict[str, float]:
    """Score the main objects' boxes and placed strokes against masks.

    The baselines are the matched sketch, and a random one of its category, stretched to the detected box.
    """
    mask_paths = {_remove_suffix(name): path for name, path in find_photos(mask_directory).items()}
    rng = np.random.default_rng(0)
    samples: _Samples = defaultdict(list)
    for object_rows in _filter_main_objects(objects):
        mask_path = mask_paths.get(_remove_suffix(object_rows.photo))
        mask = None if mask_path is None else _load_mask(mask_path, warn)
        if mask is None:
            continue
        best_row = object_rows.rows[0]
        scale = np.array(mask.shape[::-1]) / (best_row.width, best_row.height)  # from photo pixels to mask pixels
        box = np.array(best_row.box) * np.tile(scale, 2)
        mask_box = compute_mask_box(mask)
        distance_map = _compute_outline_distance_map(mask)
        samples["box_iou"].append(compute_iou(box, mask_box))
        for row in object_rows.rows:
            candidates = gallery.load_object_category(row.category) if row.category else gallery.load_all()
            placed_sketch = row.placed_strokes.with_points(row.placed_strokes.points * scale)
            random_sketch = candidates[int(rng.integers(len(candidates)))]
            samples["placed_box_iou"].append(compute_iou(placed_sketch.box, mask_box))
            samples["silhouette_iou"].append(compute_silhouette_iou(placed_sketch, mask))
            for name, sketch in (
                ("outline_distance", placed_sketch),
                ("outline_distance_unwarped", row.oriented_sketch.stretch_to_box(box)),
                ("outline_distance_random", random_sketch.stretch_to_box(box)),
            ):
                samples[name].append(_average_along_strokes(distance_map, sketch))
    message = f"{mask_directory} has no mask with the same relative path and stem as a photo of the run."
    metrics = _average_samples(samples, message)
    return metrics | {"outline_ratio": metrics["outline_distance"] / metrics["outline_distance_random"]}


def _remove_suffix(name: str) -> str:
    return str(PurePosixPath(name).with_suffix(""))


def _load_mask(path: Path, warn: Callable[[str], None]) -> np.ndarray | None:
    """Return a bool array [H, W] that is true where the image is bright, or None if it is unreadable or empty."""
    try:
        brightness = load_photo(path, background="black").pixels.max(2)
    except UnreadableImageError as error:
        warn(f"Skipped the mask {path}: {error}.")
        return None
    mask = brightness > brightness.max() / 2
    if not mask.any():
        warn(f"Skipped the mask {path}: it is empty.")
        return None
    return mask


def _compute_outline_distance_map(mask: np.ndarray) -> np.ndarray:
    """Return each pixel's distance from the outline of `mask`, as a fraction of the diagonal of its bounding box."""
    outline = mask & ~cv2.erode(mask.view(np.uint8), None, borderValue=0).view(bool)
    box = compute_mask_box(mask)
    distances = cv2.distanceTransform((~outline).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    return distances / np.hypot(*(box[2:] - box[:2]))


def _average_along_strokes(values: np.ndarray, sketch: Sketch) -> float:
    """Return the mean of `values` [H, W] at points at most one pixel apart along the strokes."""
    points = sketch.subdivide_segments(1).points.astype(int)
    x, y = np.clip(points, 0, np.array(values.shape[::-1]) - 1).T
    return float(values[y, x].mean())


def _score_poses(objects: Iterable[ObjectRows], gallery: Gallery) -> dict[str, float]:
    """Score how often the best sketch was drawn from its photo, and how often a random one of the category is."""
    stems_by_category: dict[str | None, list[str]] = defaultdict(list)
    for sketch in gallery.load_all():
        stems_by_category[sketch.category].append(get_photo_stem(sketch.id))
    sketched_stems = {stem for stems in stems_by_category.values() for stem in stems}
    samples: _Samples = defaultdict(list)
    for object_rows in _filter_main_objects(objects):
        stem = PurePosixPath(object_rows.photo).stem
        if stem in sketched_stems:
            category_stems = next(stems for stems in stems_by_category.values() if stem in stems)
            samples["pose_top1"].append(get_photo_stem(object_rows.rows[0].sketch_id) == stem)
            samples["pose_chance"].append(category_stems.count(stem) / len(category_stems))
    return _average_samples(samples, "No sketch of the run's gallery is named STEM-N after one of its photos.")
