"""Keeping an object's id when its photo is paired again, although the objects are renumbered, moved or relabeled."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from ..geometry import compute_ious
from .schema import PairedObject

MIN_SAME_OBJECT_IOU = 0.5
MIN_SAME_BOX_IOU = 0.99  # an unchanged box outranks an equal category


@dataclass(frozen=True, slots=True)
class ObjectRecord:
    """An object as it was last paired.

    Attributes:
        object_id: Unique in its photo, and never reused.
        category: The category of its best sketch, or its name if its sketches are borrowed.
        box: x0, y0, x1, y1 as fractions of the photo's size.
        is_present: Whether the photo's latest pairing had it.
    """

    object_id: int
    category: str | None
    box: list[float]
    is_present: bool = True

    @classmethod
    def from_paired_object(cls, paired_object: PairedObject) -> ObjectRecord:
        """Return the record of an object that has rows."""
        box = normalize_box(paired_object.box, paired_object.width, paired_object.height)
        return cls(paired_object.object_id, paired_object.object_class, box)


def normalize_box(box: Sequence[float], width: int, height: int) -> list[float]:
    """Convert x0, y0, x1, y1 from pixels to fractions of the photo's `width` and `height`."""
    return np.divide(box, (width, height) * 2).tolist()


def merge_objects(
    known_objects: Sequence[ObjectRecord], latest_objects: Sequence[ObjectRecord]
) -> tuple[ObjectRecord, ...]:
    """Return `latest_objects`, followed by the other `known_objects` marked as absent."""
    latest_ids = {record.object_id for record in latest_objects}
    absent_objects = (record for record in known_objects if record.object_id not in latest_ids)
    return (*latest_objects, *(replace(record, is_present=False) for record in absent_objects))


def assign_object_ids(
    known_objects: Sequence[ObjectRecord],
    rejected_ids: Collection[int],
    categories: Sequence[str | None],
    boxes: Sequence[Sequence[float]],
    is_annotated: bool,
) -> list[int]:
    """Match a photo's new objects one to one with its known ones, and give the others unused ids.

    Args:
        known_objects: The objects of earlier pairings.
        rejected_ids: Of identical known objects, these match last: the duplicate that a user rejected is the one
            that they delete.
        categories: The category of each new object, or its name if its sketches are borrowed.
        boxes: The normalized box of each new object.
        is_annotated: Whether the user drew the boxes. Their single object is then replaced by one that differs
            in both category and position. A model's single object is the subject, wherever it is found.

    Returns:
        The id of each new object.
    """
    if not known_objects:
        return list(range(len(boxes)))
    present_count = sum(record.is_present for record in known_objects)
    is_single = len(boxes) == present_count == 1
    has_fewer_objects = len(boxes) < present_count
    candidates = []
    for record in known_objects:
        for index, iou in enumerate(compute_ious(np.array(boxes), np.array(record.box)).tolist()):
            is_same_category = record.category == categories[index]
            is_subject = is_single and record.is_present and (is_same_category or not is_annotated)
            if iou >= MIN_SAME_OBJECT_IOU or is_subject:
                is_likely_deleted = has_fewer_objects and record.object_id in rejected_ids
                priority = (iou >= MIN_SAME_BOX_IOU, is_same_category, record.is_present, iou, not is_likely_deleted)
                candidates.append((priority, index, record.object_id))
    object_ids: dict[int, int] = {}
    matched_ids = set()
    for _, index, object_id in sorted(candidates, key=lambda candidate: candidate[0], reverse=True):
        if index not in object_ids and object_id not in matched_ids:
            object_ids[index] = object_id
            matched_ids.add(object_id)
    unused_ids = count(max(record.object_id for record in known_objects) + 1)
    return [object_ids[index] if index in object_ids else next(unused_ids) for index in range(len(boxes))]
