"""One version of a run under review: reading its rows and previews, and saving its decisions."""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import replace
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import CorruptDataError, InvalidArgumentError, InvalidInputError, SketchpairError, format_truncated_list
from ..io.storage import compute_digest
from ..runs.directory import PAIRS_DIRECTORY
from ..runs.previews import read_previews
from ..runs.quality import get_best_quality
from ..runs.report.page import LIST_COLUMNS, PhotoListItem, list_photos, read_reviews_by_name
from ..runs.report.preview import join_preview, split_preview
from ..runs.review import FLAG_COLUMNS, ObjectReview, PhotoReview, apply_reviews
from ..runs.review_store import ReviewStep, ReviewStore, StaleVersionError
from ..runs.run import Run
from ..runs.schema import Row, list_paired_objects, table_to_rows
from .corrector import Correction, Corrector, ModelOptions

MAX_CACHED_SHARDS = 4


class ObjectChange(msgspec.Struct, frozen=True):
    """The flags that the page sets on one object.

    Attributes:
        rejected: Whether the object is rejected.
        accepted: Whether an unsure object is accepted.
    """

    rejected: bool = False
    accepted: bool = False


class PhotoChange(msgspec.Struct, frozen=True, rename="camel"):
    """The new review of one photo, as the page sends it. It leaves the corrections as they are.

    Attributes:
        rejected: Whether the whole photo is rejected.
        checked: Whether the whole photo is checked.
        rejected_sketch_ids: All the sketches that are rejected for it.
        objects: The flags by object number. An object that is absent has neither flag.
    """

    rejected: bool
    checked: bool
    rejected_sketch_ids: list[str]
    objects: dict[int, ObjectChange]


@dataclass(frozen=True)
class ReviewUpdate:
    """The result of loading, saving or undoing decisions.

    Attributes:
        reviews: The current review of each affected photo, by name. Their `objects` are keyed by number.
        last_step: The step that an undo would delete.
    """

    reviews: Mapping[str, PhotoReview]
    last_step: ReviewStep

    def to_json(self) -> dict[str, Any]:
        """Return the ReviewUpdate of decisions.js. It omits the previews and most columns of corrections."""
        return {
            "reviews": [(name, _serialize_photo_review(review)) for name, review in self.reviews.items()],
            "lastStep": self.last_step.number,
            "lastDescription": self.last_step.description,
        }


class ReviewSession:
    """A run under review. It is valid until `pair` changes the run, and is thread-safe.

    Photos are identified by name, and objects by number. An unknown one raises InvalidArgumentError.

    Args:
        run: A complete run.
        options: The locations of its gallery and models, for corrections.

    Attributes:
        run: The run.
        run_version: A digest of its manifest, which changes when `pair` changes the run.
        photos: Its photos before the review, sorted by name.
        corrector: The matcher of its corrections.

    Raises:
        RunMismatchError: The run is incomplete.
    """

    def __init__(self, run: Run, options: ModelOptions) -> None:
        run.check_complete()
        self.run = run
        self.run_version = compute_digest(run.manifest.to_json())
        self.corrector = Corrector(run, options)
        self._store = ReviewStore(run.state_directory)
        self._lock = threading.RLock()
        self._photos_by_name: dict[str, PhotoListItem] = {}
        self._ids_by_name: dict[str, str] = {}
        self._sha256_by_name: dict[str, str] = {}
        for shard_path, table in run.read_raw_tables([*LIST_COLUMNS, "photo_id", "photo_sha256"]):
            self._photos_by_name |= {photo.name: photo for photo in list_photos(table, shard_path.stem)}
            names = table["photo"].to_pylist()
            self._ids_by_name.update(zip(names, table["photo_id"].to_pylist()))
            self._sha256_by_name.update(zip(names, table["photo_sha256"].to_pylist()))
        self._names_by_id = {photo_id: name for name, photo_id in self._ids_by_name.items()}
        self.photos = sorted(self._photos_by_name.values())
        self._read_shard = lru_cache(MAX_CACHED_SHARDS)(run.read_shard)

    def is_stale(self) -> bool:
        """Return whether `pair` has changed the run since this session was created."""
        return Run.open(self.run).manifest != self.run.manifest

    def read_last_step(self) -> ReviewStep:
        """Return the step that an undo would delete."""
        return self._store.read_last_step()

    def read_all_reviews(self) -> ReviewUpdate:
        """Return the review of every photo that has one."""
        with self._lock:
            # This is read first, so that a decision that is saved meanwhile makes the page stale.
            last_step = self.read_last_step()
            return ReviewUpdate(read_reviews_by_name(self.run), last_step)

    def read_preview(self, name: str) -> dict[str, Any]:
        """Return the preview of the photo `name`, with its corrections. Rejected objects and sketches stay in it.

        Raises:
            CorruptDataError: The run has lost the preview.
        """
        path = self.run.get_previews_path(self.run.folder / PAIRS_DIRECTORY / self._get_shard_filename(name))
        preview = read_previews(path, {name}).get(name)
        if not preview:
            raise CorruptDataError(f"{path} has no preview of {name}.")
        return join_preview(preview, split_preview(preview, self._read_reviews([name])[name]))

    def read_first_row(self, name: str) -> Row:
        """Return the best row of the first object of the photo `name`, before the review."""
        return _get_best_row(self._read_rows(name), 0)

    def save_decision(
        self,
        last_step_number: int,
        description: str,
        changes: Mapping[str, PhotoChange],
        corrections: Sequence[Correction] = (),
    ) -> ReviewUpdate:
        """Save `changes` and then `corrections` as one undo step. If an exception is raised, nothing is saved.

        Args:
            last_step_number: The last step that the page knows of.
            description: The text that Undo shows.
            changes: The new reviews, by photo name.
            corrections: The objects to match again.

        Returns:
            The new reviews of the affected photos.

        Raises:
            StaleVersionError: The last step is not `last_step_number`, or `pair` has changed the run.
            SketchpairError: A change or a correction is invalid, or the run is read-only.
        """
        self.validate_corrections(corrections)
        corrected_names = [correction.photo for correction in corrections]
        reviews = self._read_reviews([*changes, *corrected_names])
        for name, review in reviews.items():
            if name in changes:
                reviews[name] = self._apply_change(name, review, changes[name])
        reviews = self._apply_corrections(reviews, corrections)
        with self._lock:
            self.run.check_writable()
            if self.is_stale():
                raise StaleVersionError
            reviews_by_id = {self._ids_by_name[name]: review for name, review in reviews.items()}
            self._store.add_step(last_step_number, description, reviews_by_id)
            update = ReviewUpdate(reviews, self.read_last_step())
        self.corrector.discard_results(corrected_names)
        return update

    def undo_decision(self, last_step_number: int) -> ReviewUpdate:
        """Delete the last step, and return the restored reviews of its photos.

        Raises:
            StaleVersionError: The last step is not `last_step_number`.
            FileSystemError: The run is read-only.
        """
        with self._lock:
            self.run.check_writable()
            photo_ids = self._store.undo_step(last_step_number)
            names = [self._names_by_id[photo_id] for photo_id in photo_ids if photo_id in self._names_by_id]
            return ReviewUpdate(self._read_reviews(names), self.read_last_step())

    def validate_corrections(self, corrections: Sequence[Correction]) -> None:
        """Check the labels of `corrections`, without loading a model.

        Raises:
            SketchpairError: For the first label that is invalid, or if the run cannot be corrected.
        """
        for correction in corrections:
            if correction.category:
                with _add_error_location(correction):
                    self.corrector.get_label_resolver().resolve_label(correction.category)

    def prepare_corrections(self, corrections: Sequence[Correction]) -> None:
        """Match and cache the sketches for `corrections`, so that `save_decision` then takes no time.

        This saves nothing. It may load models and download a category.

        Raises:
            SketchpairError: A correction is invalid.
        """
        self._apply_corrections(self._read_reviews(correction.photo for correction in corrections), corrections)

    def _apply_change(self, name: str, review: PhotoReview, change: PhotoChange) -> PhotoReview:
        rejected_sketch_ids = list(dict.fromkeys(change.rejected_sketch_ids))
        new_ids = set(rejected_sketch_ids) - set(review.rejected_sketch_ids)
        if new_ids:
            unknown_ids = new_ids - set(self._read_corrected_rows(name, review)["sketch_id"].to_pylist())
            if unknown_ids:
                raise InvalidArgumentError(f"{name} has no sketch {format_truncated_list(sorted(unknown_ids))}.")
        object_reviews = {}
        for number in {*review.objects, *change.objects}:
            flags = change.objects.get(number, ObjectChange())
            object_review = self._get_object_review(name, review, number)
            object_reviews[number] = replace(object_review, is_rejected=flags.rejected, is_accepted=flags.accepted)
        return replace(
            review,
            is_rejected=change.rejected,
            is_checked=change.checked,
            rejected_sketch_ids=rejected_sketch_ids,
            objects=object_reviews,
        )

    def _apply_corrections(
        self, reviews: Mapping[str, PhotoReview], corrections: Sequence[Correction]
    ) -> dict[str, PhotoReview]:
        corrected_reviews = dict(reviews)
        for correction in corrections:
            name = correction.photo
            with _add_error_location(correction):
                corrected_reviews[name] = self._apply_correction(corrected_reviews[name], correction)
        return corrected_reviews

    def _apply_correction(self, review: PhotoReview, correction: Correction) -> PhotoReview:
        name, number = correction.photo, correction.object
        object_review = self._get_object_review(name, review, number)
        table = self._read_corrected_rows(name, review)
        other_objects = table.filter(pc.field("object") != number)
        excluded_sketch_ids = [*other_objects["sketch_id"].to_pylist(), *review.rejected_sketch_ids]
        rows, preview = self.corrector.match_object(_get_best_row(table, number), correction, excluded_sketch_ids)
        object_review = replace(
            object_review, corrected_rows=rows, corrected_preview=preview, is_accepted=False, is_expired=False
        )
        is_checked = review.is_checked or len(self._get_photo(name).objects) == 1
        return replace(review, is_checked=is_checked, objects=review.objects | {number: object_review})

    def _get_object_review(self, name: str, review: PhotoReview, number: int) -> ObjectReview:
        """Return the review of object `number` in `review`, or an empty one if it has none."""
        if number in review.objects:
            return review.objects[number]
        objects = list_paired_objects(self._read_rows(name))
        if not 0 <= number < len(objects):
            raise InvalidArgumentError(f"{name} has no object {number}.")
        return ObjectReview.from_object(objects[number])

    def _read_reviews(self, names: Iterable[str]) -> dict[str, PhotoReview]:
        """Return a review for each of `names`, which may be empty. Their `objects` are keyed by number."""
        sorted_names = sorted(dict.fromkeys(names), key=self._get_shard_filename)  # so that each shard is read once
        reviews_by_id = self._store.read_reviews([self._ids_by_name[name] for name in sorted_names])
        reviews = {}
        for name in sorted_names:
            stored_review = reviews_by_id.get(self._ids_by_name[name], PhotoReview())
            review = stored_review.resolve_for_version(self._sha256_by_name[name])
            if review.objects:
                review = review.resolve_for_objects(list_paired_objects(self._read_rows(name)))
            reviews[name] = review
        return reviews

    def _read_corrected_rows(self, name: str, review: PhotoReview) -> pa.Table:
        """Return the photo's rows with the corrections of `review`. Rejected rows are included."""
        return apply_reviews(self._read_rows(name), {self._ids_by_name[name]: review}).drop_columns(FLAG_COLUMNS)

    def _read_rows(self, name: str) -> pa.Table:
        """Return the photo's rows before the review."""
        table = self._read_shard(self.run.state_directory / PAIRS_DIRECTORY / self._get_shard_filename(name))
        start = pc.index(table["photo"], name).as_py()
        if start < 0:  # `pair` has rewritten the shard
            raise StaleVersionError
        row_count = pc.sum(pc.equal(table["photo"], name)).as_py()
        return table.slice(start, row_count)

    def _get_shard_filename(self, name: str) -> str:
        return f"{self._get_photo(name).preview_stem}.parquet"

    def _get_photo(self, name: str) -> PhotoListItem:
        if name not in self._photos_by_name:
            raise InvalidArgumentError(f"The run has no photo {name!r}.")
        return self._photos_by_name[name]


@contextmanager
def _add_error_location(correction: Correction) -> Iterator[None]:
    """If `correction` comes from a CSV file, convert its error to an InvalidInputError that names the line."""
    try:
        yield
    except SketchpairError as error:
        if correction.location is None or isinstance(error, StaleVersionError):
            raise
        raise InvalidInputError(f"{correction.location}: {error}") from error


def _get_best_row(photo_rows: pa.Table, object_number: int) -> Row:
    (row,) = table_to_rows(photo_rows.filter(pc.field("object") == object_number)[:1])
    return row


def _serialize_photo_review(review: PhotoReview) -> dict[str, Any]:
    return {
        "rejected": review.is_rejected,
        "checked": review.is_checked,
        "rejectedSketchIds": review.rejected_sketch_ids,
        "objects": {number: _serialize_object_review(value) for number, value in review.objects.items()},
    }


def _serialize_object_review(review: ObjectReview) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "rejected": review.is_rejected,
        "accepted": review.is_accepted,
        "expired": review.is_expired,
    }
    if rows := review.corrected_rows:
        columns = ("category", "name", "borrowed", "box", "confident", "score")
        best_row_fields = {column: rows[0].get(column) for column in columns}
        best_row_fields["quality"] = get_best_quality(row.get("quality") for row in rows)
        fields["correction"] = best_row_fields | {"sketchIds": [row["sketch_id"] for row in rows]}
    return fields
