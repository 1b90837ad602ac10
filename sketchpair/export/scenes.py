"""Composing a photo's selected rows into scenes, and estimating the quality of each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from ..geometry import compute_box_areas
from .traced_rows import is_traced

SCENE_INPUT_COLUMNS = ["box", "outline", "width", "height", "undetected_area"]  # besides those that select pairs
TRACED_QUALITY = 0.8  # what a traced object counts as in its scene, since traces are not judged
# A scene's subject mask also covers the furniture and walls around its objects, up to this multiple of their area.
_BACKGROUND_AREA_RATIO = 2.0

type RowValues = Mapping[str, Any]


@dataclass(frozen=True)
class Scene:
    """One image of several objects of a photo.

    Attributes:
        rank: From 1. A scene of traces alone has the rank of traced rows.
        rows: One row for each object that it draws.
        quality: The area-weighted mean over all that the photo shows, in which what is not drawn counts as 0. None if
            the photo's pairs have no quality.
    """

    rank: int
    rows: Sequence[RowValues]
    quality: float | None

    @property
    def is_approved(self) -> bool:
        """Whether the review has accepted or corrected every object that the scene draws."""
        return all(row["approved"] for row in self.rows)


def compose_scenes(
    photo_rows: Sequence[RowValues], selected_rows_by_object: Sequence[Sequence[RowValues]], adds_traced_scene: bool
) -> list[Scene]:
    """Return the scenes of one photo, by rank.

    The nth scene draws each object with its nth selected sketch from the gallery. An object with fewer cycles through
    them, and one with none is drawn with its trace.

    Args:
        photo_rows: All the photo's rows, including those that are omitted.
        selected_rows_by_object: For each object that has selected rows, those rows by rank.
        adds_traced_scene: Whether to add a scene of traces alone even if there are other scenes.
    """
    traced_rows = [row for rows in selected_rows_by_object for row in rows if is_traced(row)]
    gallery_rows_by_object = [[row for row in rows if not is_traced(row)] for rows in selected_rows_by_object]
    choices_by_object = [
        gallery_rows or rows for gallery_rows, rows in zip(gallery_rows_by_object, selected_rows_by_object)
    ]
    rows_by_rank = {
        index + 1: [choices[index % len(choices)] for choices in choices_by_object]
        for index in range(max(map(len, gallery_rows_by_object), default=0))
    }
    if traced_rows and (adds_traced_scene or not rows_by_rank):
        rows_by_rank[traced_rows[0]["rank"]] = traced_rows
    if all(row["quality"] is None for row in photo_rows):
        return [Scene(rank, rows, None) for rank, rows in rows_by_rank.items()]
    rows_by_object = {row["object"]: row for row in photo_rows}
    areas = {number: _compute_area_fraction(row) for number, row in rows_by_object.items()}
    object_area = sum(areas.values())
    total_area = object_area + max((photo_rows[0]["undetected_area"] or 0) - _BACKGROUND_AREA_RATIO * object_area, 0)
    return [
        Scene(rank, rows, sum(areas[row["object"]] * _get_object_quality(row) for row in rows) / total_area)
        for rank, rows in rows_by_rank.items()
    ]


def _get_object_quality(row: RowValues) -> float:
    if is_traced(row):
        return TRACED_QUALITY
    return 1.0 if row["approved"] or row["quality"] is None else row["quality"]


def _compute_area_fraction(row: RowValues) -> float:
    """Return the positive fraction of the photo inside the object's outline or, if that is empty, inside its box."""
    polygons = [np.array(polygon, np.float32).reshape(-1, 2) for polygon in row["outline"] or () if polygon]
    area = sum(map(cv2.contourArea, polygons)) or float(compute_box_areas(np.array(row["box"])))
    return max(area, 1) / (row["width"] * row["height"])
