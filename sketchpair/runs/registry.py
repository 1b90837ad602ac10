"""The identity of every photo that a run has seen. Rows, labels, splits and reviews refer to its ids."""

from collections.abc import Container, Iterable
from dataclasses import astuple, dataclass
from itertools import count
from pathlib import Path

import pyarrow as pa

from ..io.parquet import read_versioned_table, write_versioned_table
from ..io.storage import compute_digest
from ..sources.source import FileFingerprint
from .directory import REGISTRY_FILENAME
from .object_identity import ObjectRecord

REGISTRY_FORMAT_VERSION = 1
_READ_BATCH_SIZE = 10_000
_OBJECT_TYPE = pa.struct(
    {"object_id": pa.int32(), "category": pa.string(), "box": pa.list_(pa.float64()), "is_present": pa.bool_()}
)
# The columns are the fields of PhotoRecord, in order. `fingerprint` is stored as "stamp".
_SCHEMA = pa.schema(
    {
        "photo_id": pa.string(),
        "name": pa.string(),
        "stamp": pa.struct({"sha256": pa.string(), "size": pa.int64(), "mtime": pa.int64()}),
        "earlier_hashes": pa.list_(pa.string()),
        "is_deleted": pa.bool_(),
        "objects": pa.list_(_OBJECT_TYPE),
    }
)


@dataclass(frozen=True, slots=True)
class PhotoRecord:
    """One photo, through all its renames and edits.

    Attributes:
        photo_id: Assigned once, by `create_photo_id`.
        name: Its latest name in the source.
        fingerprint: The hash, size and modification time of its latest content, or None if it has never been readable.
        earlier_hashes: The SHA-256 of each earlier version.
        is_deleted: Whether it was absent from a readable directory at the last update.
        objects: The objects of its earlier pairings. Empty until its rows are first replaced.
    """

    photo_id: str
    name: str
    fingerprint: FileFingerprint | None
    earlier_hashes: tuple[str, ...] = ()
    is_deleted: bool = False
    objects: tuple[ObjectRecord, ...] = ()

    @property
    def sha256(self) -> str | None:
        """The hash of its latest content, or None if it has never been readable."""
        return self.fingerprint.sha256 if self.fingerprint else None


def create_photo_id(name: str, sha256: str | None, used_ids: Container[str] = ()) -> str:
    """Return an id that is not in `used_ids`. It is deterministic, so that equal inputs give equal runs."""
    candidates = (compute_digest(name, sha256, attempt) for attempt in count())
    return next(photo_id for photo_id in candidates if photo_id not in used_ids)


def load_registry(directory: Path) -> dict[str, PhotoRecord]:
    """Return the records of the run in `directory` by photo id, or none if it has no registry.

    Raises:
        CorruptDataError: The file is damaged.
        FormatVersionError: A later release wrote it.
    """
    path = directory / REGISTRY_FILENAME
    if not path.exists():
        return {}
    advice = "Restore it, or delete it to rebuild it from the pairs, which forgets the photos that have none."
    records = {}
    for batch in read_versioned_table(path, REGISTRY_FORMAT_VERSION, advice).to_batches(_READ_BATCH_SIZE):
        for photo_id, name, fingerprint, earlier_hashes, is_deleted, objects in zip(*batch.to_pydict().values()):
            records[photo_id] = PhotoRecord(
                photo_id,
                name,
                FileFingerprint(**fingerprint) if fingerprint else None,
                tuple(earlier_hashes),
                is_deleted,
                tuple(ObjectRecord(**values) for values in objects),
            )
    return records


def save_registry(directory: Path, records: Iterable[PhotoRecord]) -> None:
    """Replace the registry of the run in `directory` atomically."""
    rows = pa.array(map(astuple, records), pa.struct(_SCHEMA))
    write_versioned_table(directory / REGISTRY_FILENAME, pa.Table.from_struct_array(rows), REGISTRY_FORMAT_VERSION)
