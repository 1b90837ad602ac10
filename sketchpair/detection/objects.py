"""The result of detection: an object in a photo."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from ..categories import PERSON
from ..geometry import Box, compute_box_areas
from ..images.decode import Photo
from ..images.region import Region
from ..models.photo_model import ImageFeatures

# The origin of an object's box. With "frame", the box is the whole photo.
type LocatedBy = Literal["model", "user", "frame"]

# These two define the `confident` column of every run, so they are not fields of DetectionConfig.
MIN_CONFIDENCE = 0.5
LOW_CONFIDENCE_CAP = 0.49  # the maximum confidence of an object that a rule marks as doubtful


@dataclass(frozen=True)
class PhotoObject:
    """An object to pair with sketches.

    Attributes:
        box: x0, y0, x1, y1 in pixels of the original photo.
        region: The mask and the box in pixels of the decoded photo, which may be smaller.
        located_by: The origin of the box.
        category: A category of the gallery, or None if the object has none or is not classified.
        confidence: From 0 to 1, or None if nothing was judged.
        label: The user's own word for the object.
        is_head_only: For an animal, whether only its head is visible. None for other objects.
        features: The photo model's outputs for the photo or the crop in which it saw the object, if it did.
        name: The open vocabulary's word for the object, or the key of the label map that the photo model chose.
        similar_categories: For an object with no category, those that it borrows sketches from.
        name_embedding: From `Namer.get_name_embedding`, or None if there is no namer.
        view_scores: From `ViewClassifier.score_view`, or empty if the built-in photo model did not see the object.
        has_user_outline: Whether the mask is the user's own.
        undetected_area: The fraction of the photo that its subject covers outside the boxes of all its objects, or
            None if the subject was not segmented.
    """

    box: Box
    region: Region
    located_by: LocatedBy
    category: str | None = None
    confidence: float | None = None
    label: str | None = None
    is_head_only: bool | None = None
    features: ImageFeatures | None = None
    name: str | None = None
    similar_categories: tuple[str, ...] = ()
    name_embedding: np.ndarray | None = None
    view_scores: Mapping[str, float] = field(default_factory=dict)
    has_user_outline: bool = False
    undetected_area: float | None = None

    @property
    def is_borrowing(self) -> bool:
        """Whether it has no category, and takes its sketches from `similar_categories`."""
        return bool(self.similar_categories)

    @property
    def sketch_categories(self) -> tuple[str | None, ...]:
        """The categories to take sketches from. None is the whole gallery."""
        return self.similar_categories or (self.category,)

    @property
    def is_confident(self) -> bool:
        """Whether the confidence is at least MIN_CONFIDENCE, or is None."""
        return self.confidence is None or self.confidence >= MIN_CONFIDENCE


def expand_to_frame(photo_object: PhotoObject, photo: Photo) -> PhotoObject:
    """Return an object with the whole of its `photo` as its box and mask."""
    height, width = photo.pixels.shape[:2]
    return replace(photo_object, box=(0, 0, photo.width, photo.height), region=Region.from_size(width, height))


def get_sort_key(category: str | None, box: Box | None) -> tuple[bool, float]:
    """Return the key that sorts a photo's objects by descending area, with people last."""
    return category == PERSON, -float(compute_box_areas(np.array(box)))
