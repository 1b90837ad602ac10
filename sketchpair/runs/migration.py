"""Converting a run of formats 1 to 4 to the current one. No other module knows the earlier formats.

Format 1 had one object per photo, format 2 did not rotate sketches, format 3 identified a photo by its name, and
format 4 neither borrowed nor deformed sketches. The converted files are staged beside the old ones, and the staged
settings.json commits the conversion, so an interruption at any point loses nothing.
"""

import atexit
import json
import os
import shutil
import sqlite3
import stat
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from copy import replace
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .. import progress
from ..categories import get_object_name
from ..errors import RunLockedError
from ..images.near_duplicates import convert_thumbnail
from ..io.locks import lock_directory
from ..io.parquet import write_table
from ..io.storage import read_versioned_json
from ..sketches.provenance import infer_source
from ..sources.annotation import Annotation, compute_annotations_digest
from ..sources.source import FileFingerprint
from .directory import (
    LABELS_FILENAME,
    MANIFEST_FILENAME,
    PAIRS_DIRECTORY,
    PREVIEWS_DIRECTORY,
    REGISTRY_FILENAME,
    REVIEW_FILENAME,
    SPLITS_DIRECTORY,
    has_manifest,
    list_shards,
)
from .labels import COLUMN_ORIGIN, DIRECTORY_ORIGIN, LabelOrigin, LabelStore
from .manifest import FORMAT_VERSION, RunManifest, parse_manifest, read_format_version, write_manifest
from .object_identity import ObjectRecord, assign_object_ids
from .registry import PhotoRecord, create_photo_id, save_registry
from .review import ObjectReview, PhotoReview
from .review_store import ReviewStep, ReviewStore, connect_database
from .schema import (
    FINGERPRINT_COLUMNS,
    IS_FIRST_ROW_OF_PHOTO,
    OBJECT_COLUMNS,
    SCHEMA,
    PairedObject,
    list_paired_objects,
)
from .split_store import DESCRIPTORS_FILENAME, ENTRIES_FILENAME, SplitEntry, save_split_entries

_STAGING_DIRECTORY = ".migration"
_THUMBNAIL_SHAPE = (64, 64)  # earlier formats stored a grayscale thumbnail in place of each descriptor
_UNKNOWN_FILE_SIZE = -1
# The values of the keys that some earlier format lacked.
_MANIFEST_DEFAULTS: dict[str, Any] = {
    "encoder_path": None,
    "terms": {},
    "columns": {},
    "undrawn": {},
    "nearest": {},
    "missing": {},
    "retained_copies": 0,
    "next_shard": 0,
    "shards": {},
}
_SETTINGS_DEFAULTS = {"objects": "main", "annotated": False, "split_folders": False, "fit": "box"}
_OBJECT_COLUMN_DEFAULTS = {"borrowed": False}


def migrate_run(directory: Path, for_writing: bool) -> Path:
    """Convert a run to the current format.

    Args:
        directory: The run's directory.
        for_writing: Whether the caller will update the run. The superuser can write to a directory that has no write
            permission, and does so only if this is set.

    Returns:
        The directory that has the run's state in the current format. That is `directory`, unless it is read-only or
        locked: it is then left unchanged, and a temporary directory is returned.

    Raises:
        RunLockedError: `directory` is partly migrated, and this process cannot finish the migration.
        CorruptDataError: Its manifest or its review is damaged.
    """
    subdirectories = [path for path in (directory / PAIRS_DIRECTORY, directory / SPLITS_DIRECTORY) if path.is_dir()]
    if all(_is_writable(path, for_writing) for path in (directory, *subdirectories)):
        with suppress(RunLockedError), lock_directory(directory):
            _migrate_in_place(directory)
            return directory
    if has_manifest(directory / _STAGING_DIRECTORY):
        raise RunLockedError(f"{directory} is being migrated. Open it again, with write access, when that has ended.")
    paths = [path for path in (directory / MANIFEST_FILENAME, directory / REVIEW_FILENAME) if path.exists()]
    return _migrate_to_temporary_directory(directory.resolve(), tuple(path.stat().st_mtime_ns for path in paths))


def _is_writable(directory: Path, ignore_mode: bool) -> bool:
    return os.access(directory, os.W_OK) and (ignore_mode or bool(directory.stat().st_mode & stat.S_IWUSR))


def _migrate_in_place(directory: Path) -> None:
    staging_directory = directory / _STAGING_DIRECTORY
    staged_manifest = staging_directory / MANIFEST_FILENAME
    # No pass is needed if another process migrated the run before this one had the lock. Two are needed if an earlier
    # release was interrupted, and left files of its own format staged.
    while read_format_version(directory) < FORMAT_VERSION:
        if not staged_manifest.exists():
            shutil.rmtree(staging_directory, ignore_errors=True)
            _convert_run(directory, staging_directory)
        for path in [path for path in staging_directory.rglob("*") if path.is_file() and path != staged_manifest]:
            path.replace(directory / path.relative_to(staging_directory))
        staged_manifest.replace(directory / MANIFEST_FILENAME)
        shutil.rmtree(staging_directory)


@cache
def _migrate_to_temporary_directory(directory: Path, modification_times: tuple[int, ...]) -> Path:
    """Convert the run once per process. `modification_times` is only part of the cache key."""
    target_directory = Path(tempfile.mkdtemp(prefix="sketchpair-run-"))
    owner_process_id = os.getpid()

    @atexit.register
    def delete_directory() -> None:
        if os.getpid() == owner_process_id:  # a forked child inherits this handler
            shutil.rmtree(target_directory, ignore_errors=True)

    _convert_run(directory, target_directory)
    return target_directory


def _convert_run(source_directory: Path, target_directory: Path) -> None:
    """Write the current form of the run's files to `target_directory`, the manifest last."""
    manifest = _read_legacy_manifest(source_directory / MANIFEST_FILENAME)
    target_directory.mkdir(exist_ok=True)
    if read_format_version(source_directory) < 4:
        _NameKeyedRunConverter(source_directory, target_directory, manifest).convert_run()
        return
    for filename, table in _read_shards(source_directory):
        columns = dict(zip(table.column_names, table.columns))
        write_table(target_directory / PAIRS_DIRECTORY / filename, _create_table(columns, len(table)))
    if ReviewStore(source_directory).exists:
        _convert_format_4_review(source_directory / REVIEW_FILENAME, target_directory / REVIEW_FILENAME)
    for filename in (REGISTRY_FILENAME, LABELS_FILENAME):
        with suppress(FileNotFoundError):
            shutil.copyfile(source_directory / filename, target_directory / filename)
    write_manifest(target_directory, manifest)


def _read_shards(directory: Path) -> Iterator[tuple[str, pa.Table]]:
    """Yield the filename and the table of each readable shard. The others are left for `pair` to rebuild."""
    shards = list_shards(directory)
    with progress.track_progress("Migrating the run", len(shards)) as advance:
        for shard in shards:
            advance(1)
            if (table := _read_table(shard)) is not None:
                yield shard.name, table


def _create_table(columns: Mapping[str, Any], row_count: int) -> pa.Table:
    """Return a table with SCHEMA. A column that `columns` lacks has its default, or else is null."""
    defaults = {name: [_OBJECT_COLUMN_DEFAULTS.get(name)] * row_count for name in SCHEMA.names if name not in columns}
    return pa.table({**columns, **defaults}, SCHEMA)


def _convert_format_4_review(source_path: Path, target_path: Path) -> None:
    """Copy a review database, and add the new columns to the corrected rows of every step."""
    with connect_database(source_path) as source, closing(sqlite3.connect(target_path)) as target, target:
        source.backup(target)
        if not target.execute("PRAGMA user_version").fetchone()[0]:  # it has no tables yet
            return
        for row_id, text in target.execute("SELECT rowid, marks FROM marks").fetchall():
            values = json.loads(text)
            for object_values in values["objects"]:
                object_values["rows"] = [_OBJECT_COLUMN_DEFAULTS | row for row in object_values["rows"]]
            target.execute("UPDATE marks SET marks = ? WHERE rowid = ?", [json.dumps(values), row_id])


@dataclass(frozen=True)
class _LegacyReview:
    """A row of the table `marks` in formats 2 and 3. `values` is its parsed JSON."""

    photo_name: str
    sha256: str
    step_number: int
    values: dict[str, Any]


class _NameKeyedRunConverter:
    """Converts a run of format 1, 2 or 3, whose files refer to a photo by its name. `manifest` is already converted."""

    def __init__(self, source_directory: Path, target_directory: Path, manifest: RunManifest) -> None:
        self._source_directory, self._target_directory = source_directory, target_directory
        self._manifest = manifest
        self._records: dict[str, PhotoRecord] = {}  # by photo id
        self._ids_by_name: dict[str, str] = {}
        self._labels_by_name: dict[str, str] = {}  # from the column `label`

    def convert_run(self) -> None:
        has_review = ReviewStore(self._source_directory).exists
        steps, reviews = _read_legacy_history(self._source_directory / REVIEW_FILENAME) if has_review else ([], [])
        row_counts, reviewed_objects = self._convert_shards({review.photo_name for review in reviews})
        if has_review:
            self._convert_history(steps, reviews, reviewed_objects)
        self._convert_splits()
        self._convert_labels()
        save_registry(self._target_directory, self._records.values())
        self._write_manifest(row_counts)

    def _write_manifest(self, row_counts: dict[str, int]) -> None:
        manifest = self._manifest
        if not manifest.shard_row_counts:
            # Without stored row counts, only its previews show that a shard is missing or corrupt.
            previews = (self._source_directory / PREVIEWS_DIRECTORY).glob("*.js")
            expected_counts = {f"{path.stem}.parquet": 0 for path in previews} | row_counts
            manifest = replace(manifest, shard_row_counts=dict(sorted(expected_counts.items())))
        write_manifest(self._target_directory, manifest)

    def _convert_shards(self, reviewed_names: Collection[str]) -> tuple[dict[str, int], dict[str, list[PairedObject]]]:
        """Return each readable shard's row count, and the objects of each of `reviewed_names`."""
        row_counts, reviewed_objects = {}, defaultdict(list)
        for filename, stored_table in _read_shards(self._source_directory):
            table = self._convert_rows(stored_table)
            write_table(self._target_directory / PAIRS_DIRECTORY / filename, table)
            row_counts[filename] = len(table)
            self._register_photos(table)
            for paired_object in list_paired_objects(table):
                if paired_object.photo in reviewed_names:
                    reviewed_objects[paired_object.photo].append(paired_object)
        return row_counts, reviewed_objects

    def _register_photos(self, table: pa.Table) -> None:
        first_rows = table.filter(IS_FIRST_ROW_OF_PHOTO).select(["photo_id", "photo", "label", *FINGERPRINT_COLUMNS])
        for photo_id, name, label, *fingerprint in zip(*first_rows.to_pydict().values()):
            self._records[photo_id] = PhotoRecord(photo_id, name, FileFingerprint(*fingerprint))
            self._ids_by_name[name] = photo_id
            if label:
                self._labels_by_name[name] = label

    def _convert_rows(self, table: pa.Table) -> pa.Table:
        """Return `table` with SCHEMA. A column that cannot be derived from the old ones is null."""
        columns, row_count = dict(zip(table.column_names, table.columns)), len(table)
        matches_edges = self._manifest.settings.match == "edges"
        labels, categories = table["label"].to_pylist(), table["category"].to_pylist()
        if "object" not in columns:  # format 1
            columns["object"] = [0] * row_count
            columns["located_by"] = ["frame" if matches_edges else "model"] * row_count
            columns["annotations_digest"] = [
                label and compute_annotations_digest([Annotation(label)]) for label in labels
            ]
            if self._manifest.sketches_path:  # format 1 took any file in a Quick, Draw! format for Quick, Draw!
                sources, sketch_ids = table["source"].to_pylist(), table["sketch_id"].to_pylist()
                columns["source"] = [
                    infer_source(sketch_id, category) if source == "quickdraw" else source
                    for source, sketch_id, category in zip(sources, sketch_ids, categories)
                ]
        columns.setdefault("turned", [0] * row_count)
        columns["name"] = [get_object_name(label, category) for label, category in zip(labels, categories)]
        columns["algorithm_version"] = [self._manifest.algorithm_version] * row_count
        photos = list(zip(table["photo"].to_pylist(), table["photo_sha256"].to_pylist()))
        photo_ids = {photo: create_photo_id(*photo) for photo in set(photos)}
        columns["photo_id"] = [photo_ids[photo] for photo in photos]
        columns["object_id"] = columns["object"]
        if matches_edges:
            del columns["confident"]
        return _create_table(columns, row_count)

    def _get_or_create_photo_id(self, name: str, sha256: str | None = None) -> str:
        """Return the id for `name`. A photo without rows gets a record, so that it is recognized if it returns."""
        if name not in self._ids_by_name:
            self._ids_by_name[name] = photo_id = create_photo_id(name, sha256)
            fingerprint = FileFingerprint(sha256, _UNKNOWN_FILE_SIZE, None) if sha256 else None
            self._records[photo_id] = PhotoRecord(photo_id, name, fingerprint)
        return self._ids_by_name[name]

    def _convert_history(
        self,
        steps: Sequence[ReviewStep],
        reviews: Sequence[_LegacyReview],
        objects_by_name: Mapping[str, Sequence[PairedObject]],
    ) -> None:
        """Key the review by photo id.

        A rename or an edit copied a photo's history to its new name and hash, and left the old rows behind.
        """
        paired_names, paired_hashes = set(self._ids_by_name), {record.sha256 for record in self._records.values()}
        converted_reviews = []
        for review in reviews:
            name, sha256 = review.photo_name, review.sha256
            if name not in self._ids_by_name and sha256 in paired_hashes:  # left behind by a rename
                continue
            record = self._records[self._get_or_create_photo_id(name, sha256)]
            if sha256 == record.sha256:
                photo_review = self._convert_review(review, objects_by_name.get(name, ()))
                converted_reviews.append((record.photo_id, review.step_number, photo_review))
            elif sha256 not in (*record.earlier_hashes, *paired_hashes):  # left behind by an edit
                record = replace(record, earlier_hashes=(*record.earlier_hashes, sha256))
            self._records[record.photo_id] = replace(record, is_deleted=name not in paired_names)
        ReviewStore(self._target_directory).import_history(steps, converted_reviews)

    def _convert_review(self, review: _LegacyReview, paired_objects: Sequence[PairedObject]) -> PhotoReview:
        object_reviews: dict[int, ObjectReview] = {}
        for key, values in review.values["objects"].items():
            object_id = _find_reviewed_object(int(key), values, paired_objects, object_reviews)
            if object_id is not None:
                object_reviews[object_id] = ObjectReview(
                    object_id,
                    values["category"],
                    is_rejected=values["rejected"],
                    is_accepted=values["accepted"],
                    is_expired=values["lapsed"],
                    corrected_rows=[self._convert_corrected_row(row) for row in values["rows"]],
                    corrected_preview=values["preview"],
                )
        return PhotoReview(
            is_rejected=review.values["rejected"],
            is_checked=review.values["checked"],
            rejected_sketch_ids=review.values["sketches"],
            objects=object_reviews,
            sha256=review.sha256,
        )

    def _convert_corrected_row(self, row: Mapping[str, Any]) -> dict[str, Any]:
        name = get_object_name(row["label"], row["category"])
        defaults = {"turned": 0, "name": name, "algorithm_version": self._manifest.algorithm_version}
        return dict.fromkeys(OBJECT_COLUMNS) | _OBJECT_COLUMN_DEFAULTS | defaults | dict(row)

    def _convert_splits(self) -> None:
        """Convert each thumbnail to a descriptor.

        Its hash is left unknown, so that `pair` computes a full descriptor for each photo that still exists.
        """
        directory = self._source_directory / SPLITS_DIRECTORY
        if not directory.is_dir():
            return
        table, thumbnails_path = _read_table(directory / ENTRIES_FILENAME), directory / DESCRIPTORS_FILENAME
        rows = table.to_pylist() if table and thumbnails_path.exists() else []
        shape = (len(rows), *_THUMBNAIL_SHAPE)
        is_complete = bool(rows) and thumbnails_path.stat().st_size >= np.prod(shape)
        thumbnails = np.memmap(thumbnails_path, np.uint8, "r", shape=shape) if is_complete else ()
        assigned_rows = {index: rows[index] for index in range(len(thumbnails)) if rows[index]["split"]}
        entries = [
            SplitEntry(self._get_or_create_photo_id(row["photo"], row["sha256"]), row["photo"], None, row["split"])
            for row in assigned_rows.values()
        ]
        descriptors = (convert_thumbnail(thumbnails[index]) for index in assigned_rows)
        save_split_entries(self._target_directory / SPLITS_DIRECTORY, entries, descriptors)

    def _convert_labels(self) -> None:
        """Key the labels by photo id. A corrupt file is left for `pair` to report, since readers do not need it."""
        path = self._source_directory / LABELS_FILENAME
        if path.exists():
            if (table := _read_table(path)) is None:
                return
            rows = table.to_pylist()
        elif self._manifest.settings.annotated:
            return
        else:
            rows = [{"origin": "", "photo": name, "category": label} for name, label in self._labels_by_name.items()]
        for row in rows:
            if row["origin"] not in ("", DIRECTORY_ORIGIN.name):
                origin = LabelOrigin.from_path(Path(row["origin"]), Path(self._manifest.images))
            else:
                origin = COLUMN_ORIGIN if self._manifest.columns.label else DIRECTORY_ORIGIN
            photo_id = self._get_or_create_photo_id(row["photo"])
            row.update(origin=origin.name, relative_origin=origin.relative_path, photo_id=photo_id)
        LabelStore.from_rows(rows).save(self._target_directory)


def _read_legacy_manifest(path: Path) -> RunManifest:
    """Read a manifest of an earlier format as one of the current format."""
    values = read_versioned_json(path, FORMAT_VERSION)
    if values["format_version"] < 4:
        values = _MANIFEST_DEFAULTS | values
        # Each of these formats had one algorithm. A run that was resumed by a later release counts as its oldest.
        values["algorithm_version"] = values.pop("began_as_format", values["format_version"])
    values["format_version"] = FORMAT_VERSION
    if isinstance(values.get("settings"), dict):  # otherwise `parse_manifest` reports it
        values["settings"] = _SETTINGS_DEFAULTS | values["settings"]
    manifest = parse_manifest(values, path)
    # Format 1 stored settings that had no effect, and that are now refused.
    settings = manifest.settings
    if len(settings.splits) == 1:
        settings = replace(settings, group_by=None)
    if settings.match == "edges" and not settings.categories:
        settings = replace(settings, label_map={})
    return replace(manifest, settings=settings)


def _read_legacy_history(path: Path) -> tuple[list[ReviewStep], list[_LegacyReview]]:
    """Return the steps of a review database, and the reviews with the latest first."""
    with connect_database(path) as database:
        steps = [ReviewStep(*row) for row in database.execute("SELECT step, what FROM steps")]
        rows = database.execute("SELECT photo, sha256, step, marks FROM marks ORDER BY step DESC")
        return steps, [_LegacyReview(name, sha256, step, json.loads(text)) for name, sha256, step, text in rows]


def _find_reviewed_object(
    object_index: int, values: Mapping[str, Any], paired_objects: Sequence[PairedObject], used_ids: Collection[int]
) -> int | None:
    """Return the id of the object that an old review refers to, or None if the photo no longer has that object.

    Args:
        object_index: The object's index when it was reviewed.
        values: The stored review. It identifies its object by `category`, by `place`, which is a normalized box, and
            by `alone`, which is whether the photo had no other object.
        paired_objects: The photo's objects, or none if it has no rows.
        used_ids: The objects that already have a review.
    """
    if not paired_objects:
        return object_index
    is_single = values["alone"] and len(paired_objects) == 1
    # The object that still has the same index wins a tie.
    candidates = [
        replace(ObjectRecord.from_paired_object(paired_object), is_present=is_single)
        for paired_object in sorted(paired_objects, key=lambda paired_object: paired_object.object != object_index)
        if paired_object.object_id not in used_ids
    ]
    (object_id,) = assign_object_ids(candidates, (), [values["category"]], [values["place"]], is_annotated=False)
    return object_id if any(record.object_id == object_id for record in candidates) else None


def _read_table(path: Path) -> pa.Table | None:
    """Read a Parquet file, or return None if it is missing or corrupt."""
    try:
        return pq.read_table(pa.BufferReader(path.read_bytes()))
    except (pa.ArrowInvalid, OSError) as error:
        if isinstance(error, OSError) and error.errno and not isinstance(error, FileNotFoundError):
            raise
        return None
