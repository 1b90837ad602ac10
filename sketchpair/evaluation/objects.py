"""The precision and recall of the objects that a run detected, against ground-truth annotations."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache

import numpy as np

from ..categories import PERSON
from ..errors import InvalidInputError, UnreadableImageError
from ..geometry import compute_box_areas, compute_intersection_areas, compute_iou
from ..images.decode import MIN_SIZE
from ..runs.schema import ObjectRows, Row
from ..sources.annotation import Annotation
from ..sources.annotation_files import AnnotationSet
from ..sources.source import Source

MIN_AREA_RATIO = 0.02  # of its photo, for a ground-truth object to count towards recall
MIN_IOU = 0.5  # between a true positive's box and its ground-truth box
MIN_LARGE_PERSON_AREA_RATIO = 0.1  # of the photo, for a person's box to count towards `large_people_found`
MIN_FACE_CONTAINMENT = 0.9  # the fraction of a face's box that must be inside its person's box
_FACE = "face"  # the category of a portrait


def compute_detection_metrics(
    objects: Iterable[ObjectRows], ground_truth: AnnotationSet, source: Source, warn: Callable[[str], None]
) -> dict[str, float]:
    """Score a run's confident detections.

    Precision and recall ignore people on both sides, objects with borrowed sketches, and detections of categories that
    match no class of `ground_truth`. A detection of an object under `MIN_AREA_RATIO` is a true positive, but missing
    that object does not lower recall.

    Args:
        objects: The rows of each detected object.
        ground_truth: The annotations. Only the photos that they list are scored.
        source: The run's photos, whose sizes and orientations are needed.
        warn: Called with a message for each photo that cannot be scored.

    Returns:
        `object_precision` among the `objects_judged` detections, if there are any; `objects_found`, the recall among
        the `objects_due` ground-truth objects; and `photos_with_object_found`, the fraction of the photos with such
        objects in which one was detected. If there are large people, `large_people_found` is the recall among those
        `large_people_due`.

    Raises:
        InvalidInputError: If no ground-truth object or person counts towards recall.
    """

    @cache
    def get_matching_categories(label: str | None) -> set[str]:
        return set(ground_truth.class_mapper.get_matching_categories(label or ""))

    def get_correct_categories(label: str | None) -> set[str]:
        return get_matching_categories(label) - {PERSON}

    scored_categories = {category for name in ground_truth.class_names for category in get_correct_categories(name)}
    detections_by_photo: dict[str, list[Row]] = {name: [] for name in ground_truth.annotations_by_photo}
    for object_rows in objects:
        row = object_rows.rows[0]
        if row.photo in detections_by_photo and row.confident is not False and not row.borrowed:
            detections_by_photo[row.photo].append(row)

    counts = Counter[str]()
    for name, rows in detections_by_photo.items():
        try:
            photo = source.get_photo(name).decode(MIN_SIZE)
            annotations = [
                annotation.to_photo_pixels(photo)
                for annotation in ground_truth.annotations_by_photo[name]
                if get_matching_categories(annotation.label)
            ]
        except UnreadableImageError as error:
            warn(f"Skipped {name}: {error}.")
            continue
        photo_area = photo.width * photo.height
        people = [annotation for annotation in annotations if PERSON in get_matching_categories(annotation.label)]
        large_people = _find_large_targets(people, MIN_LARGE_PERSON_AREA_RATIO * photo_area)
        counts["large_people"] += len(large_people)
        counts["recalled_people"] += len(large_people & _match_people(rows, people))

        detections = [row for row in rows if row.category in scored_categories]
        targets = [annotation for annotation in annotations if get_correct_categories(annotation.label)]
        matched = _match_detections(detections, targets, get_correct_categories)
        large = _find_large_targets(targets, MIN_AREA_RATIO * photo_area)
        counts["detections"] += len(detections)
        counts["true_positives"] += len(matched)
        counts["large_targets"] += len(large)
        counts["recalled_targets"] += len(large & matched)
        counts["photos_with_target"] += bool(large)
        counts["recalled_photos"] += bool(large & matched)
    return _compute_ratios(counts)


def _compute_ratios(counts: Counter[str]) -> dict[str, float]:
    if not (counts["large_targets"] or counts["large_people"]):
        raise InvalidInputError(
            "Cannot compute recall: no ground-truth object has a gallery category and an area of at least "
            f"{MIN_AREA_RATIO:.0%} of its image."
        )
    metrics: dict[str, float] = {}
    if counts["detections"]:
        metrics["object_precision"] = counts["true_positives"] / counts["detections"]
    if counts["large_targets"]:
        metrics["objects_found"] = counts["recalled_targets"] / counts["large_targets"]
        metrics["photos_with_object_found"] = counts["recalled_photos"] / counts["photos_with_target"]
    metrics |= {"objects_judged": counts["detections"], "objects_due": counts["large_targets"]}
    if counts["large_people"]:
        metrics["large_people_found"] = counts["recalled_people"] / counts["large_people"]
        metrics["large_people_due"] = counts["large_people"]
    return metrics


def _find_large_targets(targets: Sequence[Annotation], min_area: float) -> set[int]:
    return {index for index, target in enumerate(targets) if compute_box_areas(np.array(target.box)) >= min_area}


def _match_people(detections: Sequence[Row], people: Sequence[Annotation]) -> set[int]:
    """Return the indices of the `people` who match a `person` detection, or whose box contains a `face` detection.

    A face counts for one person: the smallest unmatched one who contains it.
    """
    matched = _match_detections(detections, people, lambda _: {PERSON})
    boxes = np.reshape([person.box or () for person in people], (-1, 4))
    for face_box in (np.array(detection.box) for detection in detections if detection.category == _FACE):
        min_intersection = MIN_FACE_CONTAINMENT * compute_box_areas(face_box)
        containing = set(np.flatnonzero(compute_intersection_areas(boxes, face_box) >= min_intersection).tolist())
        if unmatched := sorted(containing - matched):
            matched.add(min(unmatched, key=lambda index: float(compute_box_areas(boxes[index]))))
    return matched


def _match_detections(
    detections: Sequence[Row],
    targets: Sequence[Annotation],
    get_correct_categories: Callable[[str | None], Collection[str]],
) -> set[int]:
    """Match detections to `targets` one to one, greedily by IoU, and return the indices of the matched targets."""
    candidates = [
        (compute_iou(np.array(detection.box), np.array(target.box)), detection_index, target_index)
        for detection_index, detection in enumerate(detections)
        for target_index, target in enumerate(targets)
        if detection.category in get_correct_categories(target.label)
    ]
    matched_detections, matched_targets = set(), set()
    for iou, detection_index, target_index in sorted(candidates, reverse=True):
        if iou >= MIN_IOU and detection_index not in matched_detections and target_index not in matched_targets:
            matched_detections.add(detection_index)
            matched_targets.add(target_index)
    return matched_targets
