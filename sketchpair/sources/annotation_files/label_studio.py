"""Corrections for Label Studio's COCO export, whose sizes and repeated images do not mean what COCO's do."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import UnreadableImageError
from ...geometry import compute_iou
from ...images.decode import read_upright_size
from ..annotation import NORMALIZED_FRAME, Annotation, has_same_aspect_ratio
from .parsing import ExcludedAnnotation, ImageAnnotations, Shape

_MIN_DUPLICATE_IOU = 0.5
_DUPLICATE_REASON = "objects that a later annotation of the same task marks again"


def is_label_studio(info: Any) -> bool:
    """Return whether a COCO file's `info` value marks it as Label Studio's export."""
    return isinstance(info, dict) and info.get("contributor") == "Label Studio"


def merge_entries(entries: Iterable[ImageAnnotations]) -> list[ImageAnnotations]:
    """Return one entry per image. The export lists an image once for each annotation of its task."""
    entries_by_name = defaultdict(list)
    for entry in entries:
        entries_by_name[entry.names[0]].append(entry)
    return [
        replace(task_entries[0], load=partial(_load_merged, task_entries), has_pre_rotation_size=True)
        for task_entries in entries_by_name.values()
    ]


def convert_to_upright(annotations: Sequence[Annotation], photo_path: Path) -> list[Annotation]:
    """Replace a `frame` that is the photo's size before EXIF rotation.

    The export states that size, but its boxes are in pixels of the upright photo, and its polygons are fractions
    of the upright photo multiplied by the stated size.

    Args:
        annotations: The objects of one photo.
        photo_path: The photo. It does not exist for a photo in a shard or a dataset, which is then assumed to have
            the size that was annotated.
    """
    try:
        upright_size = read_upright_size(photo_path)
    except UnreadableImageError:
        upright_size = None
    return [_convert_annotation(annotation, upright_size) for annotation in annotations]


def _load_merged(entries: Sequence[ImageAnnotations]) -> list[Annotation]:
    """Keep every object once. Where two entries mark the same object, the later is kept."""
    merged: list[Annotation] = []
    for entry in entries:
        later_annotations = entry.load()
        later_boxes = [np.array(annotation.box) for annotation in later_annotations if annotation.box]
        for index, earlier in enumerate(merged):
            ious = (compute_iou(np.array(earlier.box), box) for box in later_boxes)
            if earlier.box and any(iou >= _MIN_DUPLICATE_IOU for iou in ious):
                merged[index] = ExcludedAnnotation(label=earlier.label, reason=_DUPLICATE_REASON)
        merged += later_annotations
    return merged


def _convert_annotation(annotation: Annotation, upright_size: tuple[int, int] | None) -> Annotation:
    frame = annotation.frame
    if not frame or (upright_size and not _is_transposed(frame, upright_size)):
        return annotation
    if annotation.outline:
        shape = Shape.from_polygons([np.reshape(polygon, (-1, 2)) / frame for polygon in annotation.outline])
        return replace(annotation, frame=NORMALIZED_FRAME, box=shape.box, outline=shape.outline)
    return replace(annotation, frame=(frame[1], frame[0]) if upright_size else None)


def _is_transposed(frame: Sequence[float], size: Sequence[float]) -> bool:
    return has_same_aspect_ratio(frame[::-1], size) and not has_same_aspect_ratio(frame, size)
