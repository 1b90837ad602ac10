"""The default caption: a description of an exported photo, from its objects' names and masks and from its pixels."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np

from ..categories import PERSON, is_builtin_category
from ..geometry import compute_box_areas, compute_intersection_areas, compute_mask_box
from ..images.pixels import resize_image
from ..names import find_name
from ..runs.schema import Row
from .captions import format_noun_list, format_noun_phrase, get_article, join_phrases
from .colors import COLOR_NAMES, classify_colors, describe_background, describe_object_color, is_monochrome
from .masks import draw_mask
from .rendering import ExportStyle, PhotoView
from .scenes import RowValues

NAMED_BOX_COLUMNS = ["object", "name", "box", "confident"]
_THUMBNAIL_SIZE = 96  # the photo is stretched to this square, so its size and proportions do not affect the description
_MASK_DILATION_KERNEL = np.ones((7, 7), np.uint8)  # covers what a mask misses of its object
# Fractions of the image's area.
_MIN_CLOSE_UP_AREA = 0.5  # of the mask
_MAX_SMALL_AREA = 0.04  # of the box
_MIN_OTHER_OBJECT_AREA = 0.005  # of the box
_MIN_BACKGROUND_AREA = 0.1
# Fractions of the image's side.
_MIN_CENTER_OFFSET = 0.17  # of a box that is on one side, from the image's center
_MAX_CENTER_OVERLAP = 0.1  # by which that box may pass the center
_MIN_CUT_LENGTH = 0.15  # of a mask's contact with the frame
_MIN_BORDER_WIDTH = 0.02  # of the two borders together
_MIN_VISIBLE_FRACTION = 0.6  # of another object's box
_MAX_OTHER_OBJECT_COUNT = 2
# A color before one of these would describe a person's skin, or would repeat or contradict the name.
_COLORLESS_NAME = re.compile(
    rf"\b({PERSON}|angel|arm|beard|crowd|ear|elbow|eye|face|finger|foot|goatee|hand|knee|leg|mermaid|moustache|mouth"
    rf"|nose|toe|yoga|the|golden|grey|{'|'.join(COLOR_NAMES)})s?\b",
    re.IGNORECASE,
)


class PhotoDescriber:
    """Writes captions that are true of one view of a photo.

    Args:
        view: The photo as it is exported. It may be cropped, padded, stretched or mirrored.
        row: Any row of the photo.
        named_boxes: NAMED_BOX_COLUMNS for each of the photo's objects. Only confident ones are mentioned.
    """

    def __init__(self, view: PhotoView, row: Row, named_boxes: Sequence[RowValues] = ()) -> None:
        # Only the part of the view that shows the photo is analyzed, without any padding.
        corners = np.sort(view.transform_points([0, 0, row.width, row.height]), axis=0)
        top_left, bottom_right = np.clip(np.rint(corners), 0, view.size).astype(int)
        size = np.maximum(bottom_right - top_left, 1)
        pixels = view.pixels[top_left[1] : top_left[1] + size[1], top_left[0] : top_left[0] + size[0]]
        zoom = _THUMBNAIL_SIZE / size
        thumbnail = resize_image(pixels, _THUMBNAIL_SIZE, _THUMBNAIL_SIZE)
        self._view = PhotoView(thumbnail, view.scale * zoom, (view.offset - top_left) * zoom)
        self._has_borders = bool((size / view.size).min() < 1 - _MIN_BORDER_WIDTH)
        self._is_monochrome = is_monochrome(thumbnail)
        self._color_indices = classify_colors(thumbnail)
        self._named_boxes = named_boxes
        self._descriptions: dict[tuple, str] = {}  # the pairs of an object share one

    def get_caption(self, rows: Sequence[Row], style: ExportStyle, includes_layout: bool = True) -> str:
        """Return the caption that `style` gives or else a description, such as `a photo of a brown dog on the left`.

        Args:
            rows: One row for each object that the sketch draws. A position and a size are described only for a single
                object, not for a scene.
            style: The export's style.
            includes_layout: False describes only names and colors, which stay true after a rotation or a crop.
        """
        if (caption := style.get_caption(*rows)) is not None:
            return caption
        key = (style.scenes, includes_layout, *((row.object, row.name) for row in rows))
        if key not in self._descriptions:
            self._descriptions[key] = self._compose_description(rows, style.scenes, includes_layout)
        return self._descriptions[key]

    def _compose_description(self, rows: Sequence[Row], is_scene: bool, includes_layout: bool) -> str:
        masks = [draw_mask(row, self._view) for row in rows]
        foreground = np.any(masks, axis=0)
        background = self._describe_background(foreground)
        # A gray object on a uniform background is no evidence of a black-and-white photo.
        is_black_and_white = self._is_monochrome and not (background or "").startswith("plain")
        name_counts = Counter(row.name for row in rows)
        nouns = []
        for row, mask in zip(rows, masks):
            is_distinct = name_counts[row.name] == 1 and _is_outlined(row)
            has_color = is_distinct and not is_black_and_white and _accepts_color(row.name)
            color = describe_object_color(self._color_indices, mask) if has_color else None
            nouns.append(f"{color} {row.name}" if color else row.name or "object")
        subject, adjectives, clauses = format_noun_list(nouns), ["black-and-white"] * is_black_and_white, []
        if includes_layout and not is_scene and _is_outlined(rows[0]) and foreground.any():
            box = compute_mask_box(foreground) / _THUMBNAIL_SIZE
            if position := _describe_position(box):
                subject += f" {position}"
            if foreground.mean() >= _MIN_CLOSE_UP_AREA:
                adjectives.append("close-up")
            elif _is_cut_by_frame(foreground):
                clauses.append("partly out of frame")
            elif compute_box_areas(box) <= _MAX_SMALL_AREA:
                clauses.append("small in the frame")
        if includes_layout:
            if other_phrases := self._list_other_objects(rows):
                clauses.append(f"with {join_phrases(other_phrases)}")
            if background and not is_black_and_white:
                clauses.append(f"against {format_noun_phrase(f'{background} background')}")
            if self._has_borders and background != "plain white":
                clauses.append("between white borders")
        return ", ".join([" ".join(["a", *adjectives, "photo of", subject]), *clauses])

    def _describe_background(self, foreground: np.ndarray) -> str | None:
        is_background = cv2.dilate(foreground.view(np.uint8), _MASK_DILATION_KERNEL) == 0
        if is_background.mean() < _MIN_BACKGROUND_AREA:
            return None
        return describe_background(self._view.pixels[is_background])

    def _list_other_objects(self, rows: Sequence[Row]) -> list[str]:
        """Return phrases for the largest visible objects that `rows` lack, without counts: a run may miss some."""
        frame, drawn_objects = np.array([0.0, 0, 1, 1]), {row.object for row in rows}
        areas_by_name: dict[str, float] = {}
        for other in self._named_boxes:
            if other["name"] and other["confident"] and other["object"] not in drawn_objects:
                box = np.sort(self._view.transform_points(other["box"]), axis=0).ravel() / _THUMBNAIL_SIZE
                area = float(compute_intersection_areas(box, frame))
                if area >= max(_MIN_OTHER_OBJECT_AREA, _MIN_VISIBLE_FRACTION * compute_box_areas(box)):
                    areas_by_name[other["name"]] = max(area, areas_by_name.get(other["name"], 0))
        drawn_names, phrases = {row.name for row in rows}, []
        for name in sorted(areas_by_name, key=lambda name: -areas_by_name[name]):
            if name not in drawn_names:
                phrases.append(format_noun_phrase(name))
            elif get_article(name) in ("a", "an"):
                phrases.append(f"another {name}")
        return phrases[:_MAX_OTHER_OBJECT_COUNT]


@cache
def _accepts_color(name: str | None) -> bool:
    """Return whether a color may precede `name`. A name outside the built-in vocabularies may be a person's."""
    if not name or _COLORLESS_NAME.search(name):
        return False
    entry = find_name(name)
    return entry.category != PERSON if entry else is_builtin_category(name)


def _is_outlined(row: Row) -> bool:
    """Return whether the mask of `row` is of an object, and not only its box or the whole frame."""
    return bool(row.outline) and row.located_by != "frame"


def _is_cut_by_frame(mask: np.ndarray) -> bool:
    return max(edge.mean() for edge in (mask[0], mask[-1], mask[:, 0], mask[:, -1])) >= _MIN_CUT_LENGTH


def _describe_position(box: np.ndarray) -> str:
    """Return a phrase such as `at the top left` for `box` [4], in fractions of the image, or "" near the center."""
    offsets, half_size = (box[:2] + box[2:]) / 2 - 0.5, (box[2:] - box[:2]) / 2
    is_off_center = np.abs(offsets) >= np.maximum(_MIN_CENTER_OFFSET, half_size - _MAX_CENTER_OVERLAP)
    column = ("left" if offsets[0] < 0 else "right") if is_off_center[0] else ""
    if not is_off_center[1]:
        return column and f"on the {column}"
    return f"at the {'top' if offsets[1] < 0 else 'bottom'} {column}".rstrip()
