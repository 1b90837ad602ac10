"""YOLO: one text file for each photo, and the class lists that name its class indices.

A row is a box, a polygon, an oriented box or a pose, with or without a detector's score and a track id. Coordinates
are fractions of the photo's width and height, and a box is its center x and y, width and height.
"""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice
from pathlib import Path

import numpy as np
import yaml

from ...errors import InvalidInputError
from ...io.directory_layout import parse_split_name
from ..annotation import NORMALIZED_FRAME, Annotation
from .parsing import ImageAnnotations, ParsedAnnotations, Shape, parse_numbers, parse_score, read_file_bytes

YAML_SUFFIXES = (".yaml", ".yml")
_CLASS_LIST_PATTERNS = ("*.yaml", "*.yml", "*.names", "classes.txt", "labels.txt")
_MAX_CLASS_LIST_LEVELS = 2  # directories above the annotation directory that are searched for a class list
_NON_LABEL_STEM = re.compile(
    r"classes|labels|train|val|valid|validation|test|default|readme.*|licen[cs]e", re.IGNORECASE
)
_LABEL_ROW = re.compile(rb"(\xef\xbb\xbf)?\s*\d[\d.eE+]*([ \t]+[-+]?[\d.][\d.eE+-]*){4}")
_SNIFF_BYTES = 1024

_BOX_VALUE_COUNT = 4
_MAX_OVERSHOOT = 0.5  # how far a coordinate may be outside [0, 1]
_MAX_CENTER_OFFSET = 0.501  # of a corner of a box that is inside the image, allowing for rounding
_VISIBLE = 2  # the highest visibility flag of a keypoint
_COCO_POSE_VALUE_COUNT = 51  # x, y and confidence of 17 keypoints, as Ultralytics' pose models predict them
_KEYPOINT_MARGIN = 0.05  # how far a keypoint may be outside its box
_MIN_MEAN_POSE_STEP = 0.1  # between every second value. In a polygon those are the x of adjacent points, and close


@dataclass(frozen=True)
class _ClassList:
    """The class names and the keypoint shape that apply to a directory of label files.

    Attributes:
        path: The file that states them.
        names: Class names by index, as a label file writes it.
        keypoint_value_count: The number of keypoint values in a row, or 0 if it is not stated.
    """

    path: Path | None = None
    names: dict[str, str] = field(default_factory=dict)
    keypoint_value_count: int = 0


def read_yolo(root: Path, files: Sequence[tuple[str, Path]]) -> ParsedAnnotations:
    """Read YOLO label files.

    Args:
        root: The annotation directory.
        files: The name of each label file, relative to `root`, and its path.

    Raises:
        InvalidInputError: If a class list cannot be read, or two in one directory differ.
    """
    class_lists = _load_class_lists(root, dict.fromkeys(path.parent for _, path in files))
    any_list_path = next((class_list.path for class_list in class_lists.values() if class_list.names), None)
    entries = []
    for name, path in files:
        load = partial(_load_objects, path, class_lists[path.parent], any_list_path)
        entries.append(ImageAnnotations(str(path), [name.rpartition(".")[0]], load))
    class_names = {name for class_list in class_lists.values() for name in class_list.names.values()}
    return ParsedAnnotations(entries, class_names)


def is_label_file(path: Path) -> bool:
    """Return whether `path` is a photo's label file. `test.txt` may be one, or a list of images."""
    return path.suffix.lower() == ".txt" and (not _NON_LABEL_STEM.fullmatch(path.stem) or has_labels(path))


def has_labels(path: Path) -> bool:
    """Return whether the file starts with a class index and four more numbers."""
    try:
        with path.open("rb") as file:
            return bool(_LABEL_ROW.match(file.read(_SNIFF_BYTES)))
    except OSError:
        return False


def _read_text(path: Path) -> str:
    try:
        return read_file_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidInputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


# Label files


def _load_objects(path: Path, class_list: _ClassList, any_list_path: Path | None) -> list[Annotation]:
    lines = _read_text(path).splitlines()
    rows = {line_number: line.split() for line_number, line in enumerate(lines, 1) if line.strip()}
    if rows and any_list_path and not class_list.names:
        raise InvalidInputError(
            f"{path.parent} has no classes.txt or data.yaml, and {any_list_path} is for another directory. "
            "Add one, or move that file to a directory above both."
        )
    # A score and a track id of 0 or 1 look like a polygon's last point. An id in the file that is too large to be a
    # coordinate or a visibility flag shows what they are.
    has_scored_tracks = any(
        len(tokens) % 2 == 1 and tokens[-1].isdecimal() and float(tokens[-1]) > _VISIBLE for tokens in rows.values()
    )
    annotations = []
    for line_number, tokens in rows.items():
        try:
            annotations.append(_parse_row(tokens, class_list, has_scored_tracks))
        except ValueError as error:
            raise InvalidInputError(f"{path}, line {line_number} is not a YOLO label: {error}.") from error
    return annotations


def _parse_row(tokens: Sequence[str], class_list: _ClassList, has_scored_tracks: bool) -> Annotation:
    """Parse a class index, a box with optional keypoints or a polygon, an optional score and an optional track id."""
    row = parse_numbers(tokens)
    class_index, values = f"{row[0]:g}", row[1:]
    if len(values) < _BOX_VALUE_COUNT or not class_index.isdigit():
        raise ValueError("it must be a class index and at least four more numbers")
    if class_list.names and class_index not in class_list.names:
        raise ValueError(
            f"it has class {class_index}, and only {len(class_list.names)} classes are named in {class_list.path}"
        )
    keypoint_value_count = class_list.keypoint_value_count or _count_keypoint_values(values)
    values = np.delete(values, slice(_BOX_VALUE_COUNT, _BOX_VALUE_COUNT + keypoint_value_count))
    if _ends_with_track_id(values, tokens[-1], has_scored_tracks):
        values = values[:-1]
    score = None
    if len(values) % 2 == 1:
        values, score = values[:-1], parse_score(values[-1])
    if np.abs(values - 0.5).max() > 0.5 + _MAX_OVERSHOOT:
        raise ValueError("its coordinates must be fractions of the image size, from 0 to 1")
    if len(values) == _BOX_VALUE_COUNT:
        shape = Shape(tuple(np.clip(_convert_to_corners(values), 0, 1).tolist()))
    else:
        shape = Shape.from_polygons([np.clip(values.reshape(-1, 2), 0, 1)])
    label = class_list.names.get(class_index, class_index)
    return Annotation(box=shape.box, outline=shape.outline, frame=NORMALIZED_FRAME, label=label, confidence=score)


def _ends_with_track_id(values: np.ndarray, last_token: str, has_scored_tracks: bool) -> bool:
    """A last value of 1 that could be a track id or a score is left as a score, which keeps the object too."""
    if len(values) == _BOX_VALUE_COUNT or not values[-1].is_integer():
        return False
    if values[-1] not in (0, 1):
        return True
    if len(values) % 2 == 1:
        return last_token == "0"  # a score of zero has decimals
    # Six values are either a triangle, or a box, a score and a track id.
    starts_with_box = len(values) == _BOX_VALUE_COUNT + 2 and _has_area(values) and _is_inside_image(values)
    return has_scored_tracks or starts_with_box


def _count_keypoint_values(values: np.ndarray) -> int:
    """Return how many values after the box are keypoints, for a dataset that states no `kpt_shape`.

    Annotation tools write x, y and a visibility of 0, 1 or 2. No polygon has a coordinate of 2.
    """
    remainder = values[_BOX_VALUE_COUNT:]
    keypoints = remainder[: len(remainder) // 3 * 3].reshape(-1, 3)
    visibility = keypoints[:, 2]
    has_visibility_flags = len(keypoints) > 0 and np.isin(visibility, (0, 1, _VISIBLE)).all()
    are_all_unlabeled = not keypoints.any() and _has_area(values)
    if has_visibility_flags and ((visibility == _VISIBLE).any() or are_all_unlabeled):
        return keypoints.size
    return _COCO_POSE_VALUE_COUNT if _is_coco_pose(values) else 0


def _is_coco_pose(values: np.ndarray) -> bool:
    """Detect a predicted pose. In a polygon as long, two of every three values would not lie in the leading box."""
    trailing_count = len(values) - _BOX_VALUE_COUNT - _COCO_POSE_VALUE_COUNT
    if not 0 <= trailing_count <= 2:  # a score and a track id
        return False
    pose = values[_BOX_VALUE_COUNT : _BOX_VALUE_COUNT + _COCO_POSE_VALUE_COUNT]
    points = pose.reshape(-1, 3)[:, :2]
    box = _convert_to_corners(values)
    is_in_box = ((points >= box[:2] - _KEYPOINT_MARGIN) & (points <= box[2:] + _KEYPOINT_MARGIN)).all(1)
    is_undetected = ~points.any(1)
    mean_step = np.abs(np.diff(pose[:-1:2])).mean()
    return bool((is_in_box | is_undetected).all() and _is_inside_image(values) and mean_step > _MIN_MEAN_POSE_STEP)


def _convert_to_corners(values: np.ndarray) -> np.ndarray:
    """Return x0, y0, x1, y1 of the box that `values` starts with."""
    center, size = values[:2], values[2:4]
    return np.concatenate([center - size / 2, center + size / 2])


def _has_area(values: np.ndarray) -> bool:
    """Return whether the box that `values` starts with has a non-zero width and height."""
    return bool(values[2:4].all())


def _is_inside_image(values: np.ndarray) -> bool:
    """Return whether the box that `values` starts with is inside the image."""
    return bool(np.abs(_convert_to_corners(values) - 0.5).max() < _MAX_CENTER_OFFSET)


# Class lists


def _load_class_lists(root: Path, directories: Collection[Path]) -> dict[Path, _ClassList]:
    """Return the nearest class list of each directory: in it, or above it up to two directories over `root`.

    A split's directory that has none shares another split's. Any other directory without one gets an empty list.
    """
    top_directory = root.absolute() if root.is_dir() else root.absolute().parent
    load_class_list = cache(_load_directory_class_list)
    class_lists = {}
    for directory in directories:
        ancestors = (directory.absolute(), *directory.absolute().parents)
        search_path = [path for path in ancestors if path.is_relative_to(top_directory)]
        search_path += islice(top_directory.parents, _MAX_CLASS_LIST_LEVELS)
        class_lists[directory] = next(filter(None, map(load_class_list, search_path)), _ClassList())
    for directory in [directory for directory in directories if not class_lists[directory].names]:
        siblings = [
            class_list
            for path, class_list in class_lists.items()
            if class_list.names and _remove_split_parts(path) == _remove_split_parts(directory)
        ]
        if siblings and all(sibling.names == siblings[0].names for sibling in siblings):
            class_lists[directory] = siblings[0]
    return class_lists


def _remove_split_parts(directory: Path) -> list[str]:
    return [part for part in directory.parts if not parse_split_name(part)]


def _load_directory_class_list(directory: Path) -> _ClassList | None:
    paths = [path for pattern in _CLASS_LIST_PATTERNS for path in sorted(directory.glob(pattern))]
    candidates = (_load_class_list_file(path) for path in paths if not path.name.startswith("."))
    class_lists = [class_list for class_list in candidates if class_list and class_list.names]
    if not class_lists:
        return None
    first, *others = class_lists
    for other in others:
        if other.names != first.names:
            raise InvalidInputError(f"{first.path} and {other.path} name the classes differently. Keep one of them.")
    return first


def _load_class_list_file(path: Path) -> _ClassList | None:
    """Return None if the file turns out not to be a class list."""
    if has_labels(path):  # the labels of a photo named labels.jpg
        return None
    text = _read_text(path)
    if path.suffix not in YAML_SUFFIXES:
        return _ClassList(path, {str(index): line.strip() for index, line in enumerate(text.strip().splitlines())})
    try:
        config = yaml.safe_load(text)
    except yaml.YAMLError as error:
        if "names" not in text:
            return None
        raise InvalidInputError(f"{path} is not YAML: {' '.join(str(error).split())}.") from error
    names = config.get("names") if isinstance(config, dict) else None
    if not isinstance(names, list | dict):
        return None
    shape = config.get("kpt_shape") or [0]
    if not (isinstance(shape, list) and all(isinstance(size, int) and size >= 0 for size in shape)):
        raise InvalidInputError(f"{path}: kpt_shape must be a list of integers such as [17, 3], got {shape!r}.")
    indexed_names = names.items() if isinstance(names, dict) else enumerate(names)
    return _ClassList(path, {str(index): str(name) for index, name in indexed_names}, math.prod(shape))
