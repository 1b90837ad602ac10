"""One annotated object, and converting its coordinates to the pixels of its photo."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from ..errors import InvalidInputError, SketchpairError, UnreadableImageError
from ..geometry import Box
from ..images.decode import Photo
from ..io.storage import compute_digest

type Outline = tuple[tuple[float, ...], ...]  # polygons, each x, y, x, y...
type ImageSize = tuple[float, float]  # width, height

NORMALIZED_FRAME = (1.0, 1.0)  # the frame of coordinates that are fractions of the photo's width and height
MAX_OBJECTS_PER_PHOTO = 500
# How far a box may extend past an edge, as a fraction of the photo's size. If the file states the photo's size, an
# overshoot is less likely to mean that the box was drawn on a larger copy.
_MAX_OVERSHOOT = 0.15
_MAX_OVERSHOOT_WITH_FRAME = 0.5
_ALLOWED_OVERSHOOT_PIXELS = 32  # whatever the photo's size
_MAX_LOG_ASPECT_RATIO_DIFFERENCE = 0.015
_MAX_NORMALIZED_COORDINATE = 2  # fractions may be slightly over 1
# For each EXIF orientation that swaps width and height: whether x, and whether y, are flipped after the transpose.
_FLIPS_BY_ORIENTATION = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}


@dataclass(frozen=True, slots=True)
class Annotation:
    """What the user states about one object. The locator fills in what is None. The field names are stored in runs.

    Attributes:
        category: The gallery category to take sketches from. An object with a `label` and no category borrows them.
        box: x0, y0, x1, y1.
        outline: The object's mask as polygons.
        frame: The size of the image that `box` and `outline` are in. None means pixels of the upright photo.
        label: The user's name for the object, such as the class name in an annotation file.
        choices: The candidate categories, if several match `label`.
        confidence: A detector's score, from 0 to 1.
    """

    category: str | None = None
    box: Box | None = None
    outline: Outline | None = None
    frame: ImageSize | None = None
    label: str | None = None
    choices: tuple[str, ...] | None = None
    confidence: float | None = None

    @property
    def object_class(self) -> str | None:
        """The category or, without one, the label. None means that the photo model must name the object."""
        return self.category or self.label

    def to_photo_pixels(self, photo: Photo) -> Annotation:
        """Return a copy in pixels of the upright `photo`, with its box clipped to the photo.

        Raises:
            UnreadableImageError: If the frame or the box shows that the annotation is for another image.
        """
        if self.box is None:
            return self
        corners = self._transform_points(self.box, photo)
        max_overshoot = _MAX_OVERSHOOT_WITH_FRAME if self.frame else _MAX_OVERSHOOT
        box = _clip_box((*corners.min(0), *corners.max(0)), photo.width, photo.height, max_overshoot)
        outline = self.outline and tuple(
            tuple(self._transform_points(polygon, photo).ravel().tolist()) for polygon in self.outline
        )
        return replace(self, box=box, outline=outline, frame=None)

    def _transform_points(self, coordinates: Sequence[float], photo: Photo) -> np.ndarray:
        """Convert x, y, x, y... in `frame` to points [N, 2] in pixels of the upright `photo`."""
        points = np.reshape(coordinates, (-1, 2))
        size = (photo.width, photo.height)
        if self.frame is None or self.frame == size:
            return points
        if self.frame == NORMALIZED_FRAME or has_same_aspect_ratio(self.frame, size):
            return points / self.frame * size
        if photo.orientation in _FLIPS_BY_ORIENTATION and has_same_aspect_ratio(self.frame[::-1], size):
            fractions = (points / self.frame)[:, ::-1]
            return np.where(_FLIPS_BY_ORIENTATION[photo.orientation], 1 - fractions, fractions) * size
        raise UnreadableImageError(
            f"its annotations are for {self.frame[0]:g} x {self.frame[1]:g} pixels, and it has {size[0]} x {size[1]}"
        )


def project_annotations(annotations: Sequence[Annotation], photo: Photo) -> list[Annotation]:
    """Return `annotations` in pixels of the upright `photo`.

    Raises:
        UnreadableImageError: If there are over `MAX_OBJECTS_PER_PHOTO`, or one is for another image.
    """
    if len(annotations) > MAX_OBJECTS_PER_PHOTO:
        raise UnreadableImageError(
            f"it has {len(annotations):,} annotated objects, and the limit is {MAX_OBJECTS_PER_PHOTO}"
        )
    return [annotation.to_photo_pixels(photo) for annotation in annotations]


def compute_annotations_digest(annotations: Sequence[Annotation]) -> str | None:
    """Return a digest of one photo's annotations, or None if it has none.

    Runs store it. Fields that are None are omitted, so that adding a field to `Annotation` changes no digest.
    """
    names = [field.name for field in fields(Annotation)]
    values = [
        {name: value for name in names if (value := getattr(annotation, name)) is not None}
        for annotation in annotations
    ]
    return compute_digest(values) if values else None


def check_pixel_box(
    box: Box, location: str, advice: str, error_type: type[SketchpairError] = InvalidInputError
) -> None:
    """Check that `box` is finite corners x0, y0, x1, y1 in pixels, with a positive area.

    Args:
        box: The box to check.
        location: The parameter, or the file and line, that starts the error message.
        advice: The sentence that ends it.
        error_type: The exception class to raise if the check fails.
    """
    x0, y0, x1, y1 = box
    if not all(map(math.isfinite, box)):
        requirement = "must be finite"
    elif max(box) < _MAX_NORMALIZED_COORDINATE:
        requirement = "must be in pixels, not fractions of the image size"
    elif x1 <= x0 or y1 <= y0:
        requirement = "must have x1 > x0 and y1 > y0"
    else:
        return
    raise error_type(f"{location}: the box {requirement}, got ({x0:g}, {y0:g}, {x1:g}, {y1:g}). {advice}")


def has_same_aspect_ratio(first_size: Sequence[float], second_size: Sequence[float]) -> bool:
    """Return whether two sizes, each a width and a height, have the same aspect ratio up to rounding."""
    log_ratio = np.log(first_size[0] / first_size[1] * second_size[1] / second_size[0])
    return bool(abs(log_ratio) < _MAX_LOG_ASPECT_RATIO_DIFFERENCE)


def _clip_box(box: Sequence[float], width: int, height: int, max_overshoot: float) -> Box:
    """Clip `box` to the photo. Raise UnreadableImageError if it is outside, or overshoots by over `max_overshoot`."""
    limits = np.tile([width, height], 2)
    clipped = np.clip(box, 0, limits)
    tolerance = np.maximum(max_overshoot * limits, _ALLOWED_OVERSHOOT_PIXELS)
    if (np.abs(clipped - box) > tolerance).any() or (clipped[2:] <= clipped[:2]).any():
        corners = ", ".join(f"{value:g}" for value in box)
        raise UnreadableImageError(f"its box ({corners}) does not lie inside its {width} x {height} pixels")
    return tuple(clipped.astype(float).tolist())
