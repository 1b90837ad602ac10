"""The decisions of a review, and how they change a run's rows.

The records are stored as JSON in review.sqlite. A field's `name` is its key there, where the two differ.
"""

from collections.abc import Iterator, Mapping, Sequence
from copy import replace
from itertools import groupby
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from .schema import PairedObject, list_paired_objects

FLAG_COLUMNS = ["rejected", "object_rejected", "approved"]  # those that `apply_reviews` adds


class ObjectReview(msgspec.Struct, frozen=True):
    """The decisions on one object. With no flag and no correction, it records only that the object was checked.

    Attributes:
        object_id: The object's id in its photo.
        category: The `object_class` that `pair` had given the object when it was reviewed.
        is_rejected: Whether all its rows are rejected.
        is_accepted: Whether it counts as confident, whatever its rows record.
        is_expired: Whether it had a correction that no longer applies, which makes it unsure.
        corrected_rows: The OBJECT_COLUMNS of the rows that replace its own, or none if it has no correction.
        corrected_preview: The preview of those rows.
    """

    object_id: int
    category: str | None
    is_rejected: bool = msgspec.field(default=False, name="rejected")
    is_accepted: bool = msgspec.field(default=False, name="accepted")
    is_expired: bool = msgspec.field(default=False, name="lapsed")
    corrected_rows: list[dict[str, Any]] = msgspec.field(default_factory=list, name="rows")
    corrected_preview: dict[str, Any] = msgspec.field(default_factory=dict, name="preview")

    @classmethod
    def from_object(cls, paired_object: PairedObject) -> ObjectReview:
        """Return a review of `paired_object` with no decisions."""
        return cls(paired_object.object_id, paired_object.object_class)

    @property
    def is_approved(self) -> bool:
        """Whether the object was accepted or corrected, which exempts its pairs from `min_quality`."""
        return self.is_accepted or bool(self.corrected_rows)

    @property
    def confident(self) -> bool | None:
        """The value that overrides the rows' `confident`, or None to keep theirs."""
        if self.is_accepted:
            return True
        return False if self.is_expired else None

    def expire(self) -> ObjectReview | None:
        """Discard the acceptance and the correction, and keep the rejection. Return None if nothing remains."""
        is_expired = self.is_expired or bool(self.corrected_rows)
        if not (self.is_rejected or is_expired):
            return None
        return replace(self, is_accepted=False, is_expired=is_expired, corrected_rows=[], corrected_preview={})

    def revalidate(self, paired_object: PairedObject) -> ObjectReview | None:
        """Return the decisions that still apply to `paired_object`, which `pair` may have made again, or None.

        A correction expires if the split or the algorithm version has changed. An acceptance expires if the category
        has changed or, for an object with borrowed sketches, the name.
        """
        if self.corrected_rows:
            row = self.corrected_rows[0]
            is_valid = all(row[name] == getattr(paired_object, name) for name in ("split", "algorithm_version"))
        else:
            is_valid = self.category == paired_object.object_class
        review = self if is_valid else self.expire()
        return replace(review, category=paired_object.object_class) if review else None


class PhotoReview(msgspec.Struct, frozen=True):
    """The decisions on one photo.

    Attributes:
        is_rejected: Whether the whole photo is rejected.
        is_checked: Whether someone has inspected it.
        rejected_sketch_ids: The sketches that are rejected for it.
        objects: The reviews of its objects. The keys are object ids as stored, and values of the column `object`
            after `resolve_for_objects`.
        sha256: The hash of the version that was reviewed.
    """

    is_rejected: bool = msgspec.field(default=False, name="rejected")
    is_checked: bool = msgspec.field(default=False, name="checked")
    rejected_sketch_ids: list[str] = msgspec.field(default_factory=list, name="sketches")
    objects: dict[int, ObjectReview] = msgspec.field(default_factory=dict)
    sha256: str | None = None

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> PhotoReview:
        """Parse the result of `to_json`, and key the objects by id."""
        objects = {review["object_id"]: review for review in values["objects"]}
        return msgspec.convert({**values, "objects": objects}, cls)

    def to_json(self) -> dict[str, Any]:
        """Return the stored form, in which `objects` is a list."""
        return _get_stored_fields(self) | {"objects": [_get_stored_fields(review) for review in self.objects.values()]}

    @property
    def changes_rows(self) -> bool:
        """Whether `apply_reviews` may alter the photo's rows."""
        return bool(self.is_rejected or self.rejected_sketch_ids or self.objects)

    def resolve_for_version(self, sha256: str | None) -> PhotoReview:
        """Return the decisions that apply to the version with the hash `sha256`. Only rejections survive an edit."""
        if sha256 == self.sha256:
            return self
        objects = {key: expired for key, review in self.objects.items() if (expired := review.expire())}
        return replace(self, is_checked=False, objects=objects, sha256=sha256)

    def resolve_for_objects(self, paired_objects: Sequence[PairedObject]) -> PhotoReview:
        """Return the decisions that apply to the photo's current objects, keyed by the column `object`."""
        photo_review = self.resolve_for_version(paired_objects[0].photo_sha256)
        reviews_by_id = {review.object_id: review for review in photo_review.objects.values()}
        objects = {}
        for paired_object in paired_objects:
            stored_review = reviews_by_id.get(paired_object.object_id)
            if stored_review and (review := stored_review.revalidate(paired_object)):
                objects[paired_object.object] = review
        return replace(photo_review, objects=objects)


_EMPTY_REVIEW = PhotoReview()


def apply_reviews(table: pa.Table, reviews: Mapping[str, PhotoReview]) -> pa.Table:
    """Substitute the corrected rows, override `confident` and `confidence`, and flag rejected and approved rows.

    Args:
        table: Whole photos' rows as `pair` wrote them, with at least PAIRED_OBJECT_COLUMNS.
        reviews: By photo id.

    Returns:
        The same columns, and the boolean FLAG_COLUMNS. `object_rejected` is set if the row's object or photo is
        rejected, and `rejected` also if only its sketch is.
    """
    # Corrected rows are appended after the table's own, and `row_order` then puts them where they belong.
    sketch_ids = table["sketch_id"].to_pylist()
    appended_rows: list[dict[str, Any]] = []
    row_order: list[int] = []
    rejected_flags: list[bool] = []
    object_rejected_flags: list[bool] = []
    approved_flags: list[bool] = []
    confident_overrides: list[bool | None] = []
    for indices, photo_review, object_review in _group_rows_by_review(table, reviews):
        if object_review and object_review.corrected_rows:
            original_row = table.slice(indices[0], 1).to_pylist()[0]
            appended_rows += (original_row | row for row in object_review.corrected_rows)
            indices = range(len(sketch_ids), len(sketch_ids) + len(object_review.corrected_rows))
            sketch_ids += (row["sketch_id"] for row in object_review.corrected_rows)
        is_rejected = photo_review.is_rejected or bool(object_review and object_review.is_rejected)
        row_order += indices
        rejected_flags += (is_rejected or sketch_ids[index] in photo_review.rejected_sketch_ids for index in indices)
        object_rejected_flags += [is_rejected] * len(indices)
        approved_flags += [bool(object_review and object_review.is_approved)] * len(indices)
        confident_overrides += [object_review.confident if object_review else None] * len(indices)
    if appended_rows:
        table = pa.concat_tables([table, pa.Table.from_pylist(appended_rows, table.schema)]).take(row_order)
    overrides = pa.array(confident_overrides, pa.bool_())
    for name in {"confident", "confidence"} & set(table.column_names):
        column = pc.coalesce(overrides.cast(table[name].type), table[name])
        table = table.set_column(table.column_names.index(name), name, column)
    table = table.append_column("rejected", pa.array(rejected_flags, pa.bool_()))
    table = table.append_column("object_rejected", pa.array(object_rejected_flags, pa.bool_()))
    return table.append_column("approved", pa.array(approved_flags, pa.bool_()))


def _get_stored_fields(record: msgspec.Struct) -> dict[str, Any]:
    """Return the fields under their stored names. `msgspec.to_builtins` would refuse the NumPy floats in a row."""
    return dict(zip(record.__struct_encode_fields__, msgspec.structs.astuple(record)))


def _group_rows_by_review(
    table: pa.Table, reviews: Mapping[str, PhotoReview]
) -> Iterator[tuple[range, PhotoReview, ObjectReview | None]]:
    """Yield the row indices of each photo, or of each of its objects if any has a review, with their reviews."""
    for photo_id, photo_indices in _find_equal_ranges(table["photo_id"]):
        photo_review = reviews.get(photo_id, _EMPTY_REVIEW)
        if not photo_review.objects:
            yield photo_indices, photo_review, None
            continue
        rows = table.slice(photo_indices.start, len(photo_indices))
        object_reviews = photo_review.resolve_for_objects(list_paired_objects(rows)).objects
        for object_index, object_indices in _find_equal_ranges(rows["object"], photo_indices.start):
            yield object_indices, photo_review, object_reviews.get(object_index)


def _find_equal_ranges(column: pa.ChunkedArray, offset: int = 0) -> Iterator[tuple[Any, range]]:
    """Yield the value and the indices, counted from `offset`, of each sequence of equal values."""
    for value, group in groupby(column.to_pylist()):
        length = len(list(group))
        yield value, range(offset, offset + length)
        offset += length
