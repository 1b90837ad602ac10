"""Comparing a run with the photos that its source has now. Nothing here writes."""

import base64
import posixpath
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
from streamable import stream

from .. import progress
from ..errors import UnreadableImageError
from ..images.decode import load_photo
from ..images.image_file import InMemoryFile
from ..runtime.cpu import get_cpu_count
from ..sources.source import FileFingerprint, Source
from .object_identity import ObjectRecord
from .photo_identity import PhotoMatcher
from .previews import read_previews
from .registry import PhotoRecord, create_photo_id, load_registry
from .run import CorruptShardError, Run
from .schema import FINGERPRINT_COLUMNS, IS_FIRST_ROW_OF_PHOTO, list_paired_objects

_PHOTO_COLUMNS = ["photo_id", "photo", "split", "annotations_digest", "caption", *FINGERPRINT_COLUMNS]
_FINGERPRINT_BATCH_SIZE = 64


@dataclass(frozen=True, slots=True)
class PairedPhoto:
    """What a run's rows record of one photo.

    Attributes:
        shard: The shard that has its rows.
        name: Its name in the source.
        split: Its split.
        annotations_digest: The digest of the labels or annotations that it was paired with.
        caption: The caption that the source gave it.
        fingerprint: The hash, size and modification time of the version that was paired.
    """

    shard: Path
    name: str
    split: str
    annotations_digest: str | None
    caption: str | None
    fingerprint: FileFingerprint


@dataclass(frozen=True)
class RunDiff:
    """The comparison of a run with its source. Mappings are keyed by photo id unless stated.

    Attributes:
        records: The registry, updated to the source.
        photo_ids: The id of each photo that the source lists, by name.
        paired: The photos that have rows.
        obsolete_shards: Shards that are corrupt, or that an interrupted rewrite has superseded.
        inaccessible: For each known photo that cannot be read but may still exist, the path that is unavailable.
        new_fingerprints: The fingerprints that this comparison computed, rather than took from the registry.
    """

    records: dict[str, PhotoRecord]
    photo_ids: dict[str, str]
    paired: dict[str, PairedPhoto]
    obsolete_shards: list[Path]
    inaccessible: dict[str, str]
    new_fingerprints: dict[str, FileFingerprint]

    @property
    def deleted_ids(self) -> set[str]:
        """The paired photos that are absent from a readable directory."""
        return {photo_id for photo_id in self.paired if self.records[photo_id].is_deleted}

    @property
    def modified_ids(self) -> set[str]:
        """The paired photos whose content is not what their rows were made from."""
        return {
            photo_id
            for photo_id, photo in self.paired.items()
            if photo.fingerprint.sha256 != self.records[photo_id].sha256
        }


def compute_diff(run: Run | None, source: Source, names: Sequence[str], positional_names: Collection[str]) -> RunDiff:
    """Identify each photo of `source` as a known or a new one, and find the known ones that are absent.

    Args:
        run: The run to update, or None for a new one.
        source: Where the photos are read.
        names: The photos that `source` lists.
        positional_names: Those of `names` that are row numbers.

    Raises:
        CorruptDataError: The run's registry or review is damaged.
    """
    paired, obsolete_shards = _load_paired_photos(run) if run else ({}, [])
    records = {photo_id: PhotoRecord(photo_id, photo.name, photo.fingerprint) for photo_id, photo in paired.items()}
    records |= load_registry(run.folder) if run else {}
    known_fingerprints = {record.name: record.fingerprint for record in records.values() if not record.is_deleted}
    fingerprints = _read_fingerprints(source, names, known_fingerprints)
    hashes = {name: fingerprint.sha256 if fingerprint else None for name, fingerprint in fingerprints.items()}

    photo_ids: dict[str, str] = {}
    if run:
        rejected_ids = {photo_id for photo_id, review in run.read_reviews().items() if review.is_rejected}
        matcher = PhotoMatcher(records.values(), source, hashes, positional_names, rejected_ids)
        photo_ids = matcher.match_photos(partial(_load_previews, run, paired))
    matched_ids = set(photo_ids.values())
    inaccessible = _find_inaccessible_photos(source, records.values(), matched_ids, fingerprints)
    for photo_id in records.keys() - matched_ids - inaccessible.keys():
        records[photo_id] = replace(records[photo_id], is_deleted=True)

    new_fingerprints = {}
    for name, fingerprint in fingerprints.items():
        if name not in photo_ids:
            photo_ids[name] = photo_id = create_photo_id(name, hashes[name], records)
            records[photo_id] = PhotoRecord(photo_id, name, fingerprint)
        elif fingerprint:
            records[photo_ids[name]] = _update_record(records[photo_ids[name]], name, fingerprint)
        elif photo_ids[name] in paired:
            inaccessible[photo_ids[name]] = name
        if fingerprint and fingerprint != known_fingerprints.get(name):
            new_fingerprints[photo_ids[name]] = fingerprint
    ordered_ids = {name: photo_ids[name] for name in names}
    return RunDiff(records, ordered_ids, paired, obsolete_shards, inaccessible, new_fingerprints)


def load_objects(run: Run, photos: Mapping[str, PairedPhoto]) -> dict[str, list[ObjectRecord]]:
    """Return the objects that the rows of `photos` have. Both mappings are keyed by photo id."""
    objects = defaultdict(list)
    for shard, photo_ids in group_by_shard(photos).items():
        table = run.read_shard(shard).filter(pc.field("photo_id").isin(photo_ids))
        for paired_object in list_paired_objects(table):
            objects[paired_object.photo_id].append(ObjectRecord.from_paired_object(paired_object))
    return objects


def group_by_shard(photos: Mapping[str, PairedPhoto]) -> dict[Path, list[str]]:
    """Return the keys of `photos` that each shard has."""
    photo_ids = defaultdict(list)
    for photo_id, photo in photos.items():
        photo_ids[photo.shard].append(photo_id)
    return photo_ids


def _load_paired_photos(run: Run) -> tuple[dict[str, PairedPhoto], list[Path]]:
    """Return the photos that have rows, and the obsolete shards. Of two shards with one photo, the later is valid."""
    paired: dict[str, PairedPhoto] = {}
    obsolete_shards = []
    for shard in reversed(run.shards):
        try:
            # Reading every column detects corruption anywhere in the file.
            table = run.read_shard(shard).filter(IS_FIRST_ROW_OF_PHOTO).select(_PHOTO_COLUMNS)
        except CorruptShardError:
            obsolete_shards.append(shard)
            continue
        photos = {
            photo_id: PairedPhoto(shard, name, split, annotations_digest, caption, FileFingerprint(*fingerprint))
            for photo_id, name, split, annotations_digest, caption, *fingerprint in zip(*table.to_pydict().values())
        }
        if any(photo_id in paired for photo_id in photos):
            obsolete_shards.append(shard)
        else:
            paired |= photos
    return paired, obsolete_shards


def _read_fingerprints(
    source: Source, names: Sequence[str], known_fingerprints: Mapping[str, FileFingerprint | None]
) -> dict[str, FileFingerprint | None]:
    """Return each photo's fingerprint, or None if it is unreadable. A file of known size and mtime is not hashed."""

    def read_fingerprint(name: str) -> FileFingerprint | None:
        photo, fingerprint = source.get_photo(name), known_fingerprints.get(name)
        try:
            return fingerprint if fingerprint and not photo.has_changed(fingerprint) else photo.compute_fingerprint()
        except UnreadableImageError:
            return None

    def read_batch(batch_names: list[str]) -> dict[str, FileFingerprint | None]:
        return {name: read_fingerprint(name) for name in batch_names}

    fingerprints: dict[str, FileFingerprint | None] = {}
    with progress.track_progress("Checking the photos", len(names)) as advance:
        for batch in stream(names).group(_FINGERPRINT_BATCH_SIZE).map(read_batch, concurrency=get_cpu_count()):
            fingerprints |= batch
            advance(len(batch))
    return fingerprints


def _load_previews(
    run: Run, paired: Mapping[str, PairedPhoto], photo_ids: Collection[str]
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the id and the RGB preview of each of `photo_ids` that has one."""
    photos = {photo_id: paired[photo_id] for photo_id in photo_ids if photo_id in paired}
    for shard, shard_photo_ids in group_by_shard(photos).items():
        ids_by_name = {paired[photo_id].name: photo_id for photo_id in shard_photo_ids}
        for name, preview in read_previews(run.get_previews_path(shard), ids_by_name).items():
            try:
                yield ids_by_name[name], load_photo(InMemoryFile(base64.b64decode(preview["photo"]))).pixels
            except UnreadableImageError:  # the preview of a very narrow photo is under the minimum size
                continue


def _find_inaccessible_photos(
    source: Source, records: Collection[PhotoRecord], matched_ids: Collection[str], names: Collection[str]
) -> dict[str, str]:
    """Return the unavailable path of each absent photo that may still exist, by photo id.

    A directory most of whose photos were found elsewhere has been renamed, so its other photos count as deleted.
    """
    absent_records = [record for record in records if not record.is_deleted and record.name not in names]
    moved_majority: Counter[str] = Counter()  # by directory: the photos that moved, less those that did not
    for record in absent_records:
        moved_majority[posixpath.dirname(record.name)] += 1 if record.photo_id in matched_ids else -1
    unmatched_ids = {
        record.name: record.photo_id
        for record in absent_records
        if record.photo_id not in matched_ids and moved_majority[posixpath.dirname(record.name)] <= 0
    }
    return {unmatched_ids[name]: path for name, path in source.find_inaccessible_photos(sorted(unmatched_ids)).items()}


def _update_record(record: PhotoRecord, name: str, fingerprint: FileFingerprint) -> PhotoRecord:
    if (record.name, record.fingerprint, record.is_deleted) == (name, fingerprint, False):
        return record
    hashes = (*record.earlier_hashes, record.sha256)
    earlier_hashes = tuple(sha256 for sha256 in hashes if sha256 and sha256 != fingerprint.sha256)
    return replace(record, name=name, fingerprint=fingerprint, earlier_hashes=earlier_hashes, is_deleted=False)
