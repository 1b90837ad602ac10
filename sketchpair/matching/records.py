"""The inputs and outputs of a matcher, and the records that its steps exchange."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from ..detection.objects import PhotoObject
from ..images.decode import Photo
from ..images.region import Region
from ..models.descriptors import GridDescriptor
from ..sketches.sketch import Sketch
from .target import Alignment


@dataclass(frozen=True)
class Query:
    """An object to find sketches for.

    Attributes:
        photo: The decoded photo.
        photo_object: The object in it.
        split: The photo's split, which the sketches must share.
        excluded_ids: The ids of sketches that no object of this photo may get.
    """

    photo: Photo
    photo_object: PhotoObject
    split: str
    excluded_ids: Collection[str] = ()


@dataclass(frozen=True)
class Orientation:
    """How a sketch is turned before it is scaled to its object.

    Attributes:
        degrees: The clockwise rotation, in [0, 360).
        is_mirrored: Whether it is then flipped horizontally.
    """

    degrees: int = 0
    is_mirrored: bool = False

    @property
    def angle(self) -> int:
        """The size of the rotation in either direction, from 0 to 180 degrees."""
        return min(self.degrees, 360 - self.degrees)

    def apply(self, sketch: Sketch) -> Sketch:
        """Return `sketch` in this orientation."""
        rotated = sketch.turned(self.degrees)
        return rotated.mirrored() if self.is_mirrored else rotated


@dataclass(frozen=True)
class Placement:
    """A sketch that was placed on an object.

    Attributes:
        sketch: The placed sketch, in pixels of the original photo.
        orientation: The rotation and mirroring that were applied first.
        warp: The mean distance that fitting then moved its points, as a fraction of the box's diagonal.
        alignment: How well it lies on the object.
        legibility: That of the placed sketch, as in `Legibility.scores`, or NaN if it was not scored.
    """

    sketch: Sketch
    orientation: Orientation
    warp: float
    alignment: Alignment
    legibility: float


@dataclass(frozen=True)
class Match:
    """A sketch that was retrieved for a query, and placed on its object.

    Attributes:
        sketch: The sketch, in the gallery's coordinates.
        score: Higher is better.
        placement: The placed sketch.
        quality_features: The inputs of the quality model, or None if the pair is not judged.
        quality: The probability that the pair is worth training on, or None likewise.
    """

    sketch: Sketch
    score: float
    placement: Placement
    quality_features: dict[str, float] | None = None
    quality: float | None = None


@dataclass(frozen=True)
class Ranking:
    """The result for one query.

    Attributes:
        matches: k matches, best first.
        pool_size: The number of sketches that they were chosen from, over all splits.
        features: What was computed from the photo.
        framing_matches: False if the object is a close-up of a head, and at least one match is not a head.
    """

    matches: list[Match]
    pool_size: int
    features: QueryFeatures
    framing_matches: bool = True


@dataclass(frozen=True)
class QueryView:
    """An object's features for one orientation of the sketches.

    Attributes:
        orientation: That of the sketches.
        edge_embedding: float32 [D], the embedding of the edge map.
        aspect_ratio: The width of the object's box divided by its height.
        silhouette: The mask, in the format of `downsample_silhouette`.
        descriptor: The grid descriptor, or None if the object is not matched by parts.
    """

    orientation: Orientation
    edge_embedding: np.ndarray
    aspect_ratio: float
    silhouette: np.ndarray
    descriptor: GridDescriptor | None

    @cached_property
    def coarse_vector(self) -> np.ndarray | None:
        """That of `descriptor`, if there is one."""
        return None if self.descriptor is None else self.descriptor.coarse_vector


@dataclass(frozen=True)
class QueryFeatures:
    """What is computed from a query's photo before any sketch is retrieved.

    Attributes:
        edge_map: uint8 [H, W] with edges 255 on 0, cropped to the object's box.
        region: The object's region, with its sharpened mask.
        views: One for each orientation to try. The first is upright and not mirrored.
        traced_sketch: The object's traced sketch in pixels of the original photo, or None for a whole frame.
        stick_figure: From `draw_stick_figure`, for a person who is fitted with stick figures.
        hidden_height: From `estimate_hidden_height`, for a person who is fitted by shape.
    """

    edge_map: np.ndarray
    region: Region
    views: list[QueryView]
    traced_sketch: Sketch | None = None
    stick_figure: np.ndarray | None = None
    hidden_height: float = 0.0


@dataclass(frozen=True)
class Candidates:
    """N scored sketches, as parallel arrays. A sketch appears once for each view for which it was retrieved.

    Attributes:
        rows: int [N], rows of the pool's sketch set.
        view_indices: int [N], into `QueryFeatures.views`.
        scores: float [N]. Higher is better.
        framing_matches: bool [N], false for a head if the object is a whole animal, and the reverse.
        edge_similarities: float [N], the cosine of the sketch's embedding with that of the object's edges.
        part_similarities: float [N], the cosine of their grid descriptors. NaN until the candidates are reranked.
    """

    rows: np.ndarray
    view_indices: np.ndarray
    scores: np.ndarray
    framing_matches: np.ndarray
    edge_similarities: np.ndarray
    part_similarities: np.ndarray

    @classmethod
    def from_groups(cls, groups: Sequence[Candidates]) -> Candidates:
        """Concatenate `groups`, in order."""
        return cls(*(np.concatenate([getattr(group, field.name) for group in groups]) for field in fields(cls)))

    def __getitem__(self, indices: np.ndarray) -> Candidates:
        return Candidates(*(getattr(self, field.name)[indices] for field in fields(self)))
