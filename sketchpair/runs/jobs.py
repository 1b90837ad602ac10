"""The records that are sent to the pairing workers, and those that they return."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from ..sources.annotation import Annotation
from ..sources.source import FileFingerprint, SourcePhoto
from ..sources.stated_splits import TRAIN_SPLIT
from .object_identity import ObjectRecord
from .previews import format_preview_line
from .schema import Row, rows_to_table


@dataclass(frozen=True, slots=True)
class PairingJob:
    """One photo to pair.

    Attributes:
        photo: The undecoded photo.
        annotations: The user's labels or objects.
        split: The split from which its sketches are taken.
        excluded_sketch_ids: Sketches that it must not get.
        photo_id: Its id in the run.
        known_objects: The objects of its earlier pairings, whose ids the new ones inherit.
        rejected_object_ids: Those of them that the review has rejected.
        fingerprint: Its fingerprint, if this update has already computed it.
    """

    photo: SourcePhoto
    annotations: tuple[Annotation, ...] = ()
    split: str = TRAIN_SPLIT
    excluded_sketch_ids: tuple[str, ...] = ()
    photo_id: str = ""
    known_objects: tuple[ObjectRecord, ...] = ()
    rejected_object_ids: tuple[int, ...] = ()
    fingerprint: FileFingerprint | None = None

    def get_fingerprint(self) -> FileFingerprint:
        """Return the photo's current fingerprint. It is hashed only if `fingerprint` is None or out of date.

        Raises:
            UnreadableImageError: The photo cannot be read.
        """
        if self.fingerprint and not self.photo.has_changed(self.fingerprint):
            return self.fingerprint
        return self.photo.compute_fingerprint()


@dataclass(frozen=True)
class PhotoResult:
    """The result of one job.

    Attributes:
        name: The photo's name.
        rows: k rows for each object.
        preview: The report's preview of them.
        skip_reason: Why the photo has no rows, or None if it was paired.
    """

    name: str
    rows: list[Row] = field(default_factory=list)
    preview: dict[str, Any] = field(default_factory=dict)
    skip_reason: str | None = None


@dataclass(frozen=True)
class ResultBatch:
    """Results in their stored form. The workers serialize them, so that the run's single writer need not.

    Attributes:
        table: The rows of the paired photos.
        previews: Their lines of the previews file.
        paired_names: Their names.
        skip_reasons: The reason for each other photo, by name.
    """

    table: pa.Table
    previews: str
    paired_names: list[str]
    skip_reasons: dict[str, str]

    @classmethod
    def from_results(cls, results: Sequence[PhotoResult]) -> ResultBatch:
        """Serialize `results`, in order."""
        paired = [result for result in results if not result.skip_reason]
        return cls(
            table=rows_to_table(row for result in paired for row in result.rows),
            previews="".join(format_preview_line(result.name, result.preview) for result in paired),
            paired_names=[result.name for result in paired],
            skip_reasons={result.name: result.skip_reason for result in results if result.skip_reason},
        )

    @property
    def names(self) -> list[str]:
        """The names of all the photos, paired or skipped."""
        return [*self.paired_names, *self.skip_reasons]
