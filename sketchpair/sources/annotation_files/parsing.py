"""The records that every annotation reader returns, and the parsers of numbers and shapes that the readers share."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from ...errors import InvalidInputError
from ...geometry import Box
from ..annotation import Annotation, ImageSize, Outline

MAX_FILE_BYTES = 2_000_000_000
_MAX_MAGNITUDE = 1e7  # of any coordinate, size or id
_MAX_SCORE = 1.001  # allows for rounding in half precision


@dataclass(frozen=True)
class ImageAnnotations:
    """An annotation file's entry for one image.

    Attributes:
        location: The file, and the image's id in it, for messages.
        names: The paths by which the file refers to the image, the most reliable first.
        load: Parses the objects, which have a `label` and no category yet. It is called only if the photo is present.
        has_pre_rotation_size: Whether the stated size may be the one before EXIF rotation, as in Label Studio's export.
            Such objects need `label_studio.convert_to_upright`.
    """

    location: str
    names: Sequence[str]
    load: Callable[[], list[Annotation]]
    has_pre_rotation_size: bool = False


@dataclass(frozen=True)
class ParsedAnnotations:
    """What a reader returns.

    Attributes:
        entries: One for each image. It may be iterable only once.
        class_names: The classes that the files declare, whether or not they use them.
        numbering_hint: A sentence to add to the error for classes that are only numbers.
    """

    entries: Iterable[ImageAnnotations]
    class_names: Collection[str] = ()
    numbering_hint: str = ""


@dataclass(frozen=True, slots=True)
class ExcludedAnnotation(Annotation):
    """An annotation that is only counted in a warning, and is not returned as an object.

    Attributes:
        reason: A plural noun phrase, such as "crowds".
    """

    reason: str = ""


class Shape(NamedTuple):
    """The geometry of one object.

    Attributes:
        box: x0, y0, x1, y1.
        outline: Its polygons, unless it is only an axis-aligned box.
    """

    box: Box
    outline: Outline | None = None

    @classmethod
    def from_polygons(cls, polygons: Sequence[np.ndarray]) -> Shape:
        """Return `polygons`, each an array [N, 2] of x and y, with their bounding box."""
        points = np.concatenate(polygons)
        box = (*points.min(0).tolist(), *points.max(0).tolist())
        return cls(box, tuple(tuple(polygon.ravel().tolist()) for polygon in polygons))

    @classmethod
    def from_rotated_box(cls, box: np.ndarray, degrees: float, frame: ImageSize | None) -> Shape:
        """Return `box` rotated clockwise about its center, and clipped to `frame`. CVAT stores rotated boxes so."""
        if degrees % 180 == 0:
            return cls(tuple(box.tolist()))
        center, size = (box[:2] + box[2:]) / 2, box[2:] - box[:2]
        corners = cv2.boxPoints((tuple(center), tuple(size), degrees))
        return cls.from_polygons([np.clip(corners.astype(np.float64), 0, frame)])


def read_file_bytes(path: Path) -> bytes:
    """Return the content of `path`, or raise InvalidInputError if it has over `MAX_FILE_BYTES`."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InvalidInputError(f"{path} is over {MAX_FILE_BYTES // 10**9} GB. Split it, and pass each part.")
    return path.read_bytes()


def parse_numbers(values: Any) -> np.ndarray:
    """Return numbers or numeric strings as a float64 array. Raise ValueError or TypeError unless all are finite."""
    array = np.array(values, np.float64)
    if not (np.abs(array) < _MAX_MAGNITUDE).all():
        raise ValueError("a number is missing or out of range")
    return array


def parse_pixel_box(values: Any) -> np.ndarray:
    """Return a box's four values as a float64 array [4]. Raise ValueError or TypeError unless they are in pixels."""
    box = parse_numbers(values)
    if box.shape != (4,):
        raise ValueError(f"a box must be 4 numbers, got shape {box.shape}")
    if 0 < box.max() <= 1 and (box % 1).any():
        raise ValueError(f"a box must be in pixels, not fractions of the image size, got {box.tolist()}")
    return box


def parse_score(value: Any) -> float:
    """Return a detector's score. Raise ValueError or TypeError unless it is a number from 0 to 1."""
    score = float(parse_numbers(value))
    if not 0 <= score <= _MAX_SCORE:
        raise ValueError(f"a score must be from 0 to 1, got {score:g} (divide percentages by 100)")
    return score


def parse_image_size(width: Any, height: Any) -> ImageSize | None:
    """Return a stated image size, or None if it is unknown, for which tools write zero or nothing."""
    size = parse_numbers([width or 0, height or 0])
    return (float(size[0]), float(size[1])) if size.min() > 1 else None
