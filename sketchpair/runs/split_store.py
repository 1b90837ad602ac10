"""The split of each version of each photo, with a descriptor that assigns its near-duplicates the same split."""

import tempfile
import uuid
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import CorruptDataError, UnreadableImageError
from ..images.near_duplicates import DESCRIPTOR_SIZE
from ..io.parquet import read_versioned_table, write_versioned_table
from ..io.storage import write_atomically
from ..sources.source import SourcePhoto
from .duplicate_groups import compute_descriptors, resolve_splits
from .splits import choose_split

SPLITS_FORMAT_VERSION = 1  # increment with any change to the descriptor
ENTRIES_FILENAME = "photos.parquet"
DESCRIPTORS_FILENAME = "thumbnails.u8"
_PENDING_KEY = b"pending_descriptors"

type PhotoVersion = tuple[str, str | None]  # a photo id and a SHA-256


@dataclass(frozen=True, slots=True)
class SplitEntry:
    """One version of a photo. The fields are the columns of the stored table.

    Attributes:
        photo_id: The photo's id in the run.
        photo: Its name.
        sha256: The hash of this version, or None if it is unknown.
        split: Its split, or None until that is assigned.
    """

    photo_id: str
    photo: str
    sha256: str | None
    split: str | None


class SplitStore:
    """The entries of the directory `splits/`. Changes stay in memory and in a temporary file until `save`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._entries: list[SplitEntry] = []
        self._descriptors: list[np.ndarray] = []
        self._is_modified = True

    @classmethod
    def load(cls, directory: Path) -> SplitStore:
        """Return the stored entries, or an empty store if there are none.

        Raises:
            CorruptDataError: A file is damaged.
            FormatVersionError: A later release wrote it.
        """
        store = cls(directory)
        if not (directory / ENTRIES_FILENAME).exists():
            return store
        advice = (
            f"Restore it, or delete {directory} to rebuild it from the pairs, which forgets deleted photos' splits."
        )
        table = read_versioned_table(directory / ENTRIES_FILENAME, SPLITS_FORMAT_VERSION, advice)
        _commit_descriptors(directory)
        path = directory / DESCRIPTORS_FILENAME
        if not path.is_file() or path.stat().st_size != len(table) * DESCRIPTOR_SIZE:
            raise CorruptDataError(f"{path} is damaged. {advice}")
        store._entries = [SplitEntry(*values) for values in zip(*table.to_pydict().values())]
        store._descriptors, store._is_modified = list(_map_descriptors(path, len(table))), False
        return store

    def get_splits(self) -> dict[str, str]:
        """Return each photo's split by id."""
        return {entry.photo_id: entry.split for entry in self._entries if entry.split}

    def get_versions(self) -> set[PhotoVersion]:
        """Return the photo id and the SHA-256 of each entry."""
        return {(entry.photo_id, entry.sha256) for entry in self._entries}

    def remove_photos(self, photo_ids: Collection[str]) -> None:
        """Forget these photos' splits, so that they no longer constrain their near-duplicates."""
        self._select_rows([row for row, entry in enumerate(self._entries) if entry.photo_id not in photo_ids])

    def add_photos(
        self,
        fixed_photos: Sequence[tuple[SplitEntry, SourcePhoto]],
        new_photos: Sequence[tuple[SplitEntry, SourcePhoto]],
        fractions: Mapping[str, float],
        evict_training: bool,
    ) -> dict[PhotoVersion, str]:
        """Add photos so that no new one has a near-duplicate in another split.

        Args:
            fixed_photos: Photos that keep their entry's split without any comparison.
            new_photos: Photos that get their entry's split or, if that is None, their near-duplicates' or a seeded one.
            fractions: The expected fraction of photos in each split.
            evict_training: Whether a stored training photo is removed if it has a new near-duplicate in another split.

        Returns:
            The skip reason for each version that is unreadable or excluded, by photo id and SHA-256.
        """
        if not (fixed_photos or new_photos):
            return {}
        skip_reasons: dict[PhotoVersion, str] = {}
        was_modified, previous_entries = self._is_modified, list(self._entries)
        with tempfile.TemporaryFile(dir=self._directory.parent) as file:
            file.writelines(self._descriptors)
            self._append_descriptors(file, fixed_photos, skip_reasons)
            first_new_index = len(self._entries)
            self._append_descriptors(file, new_photos, skip_reasons)
            file.flush()
            descriptors = _map_descriptors(file, len(self._entries))
        self._descriptors, entries = list(descriptors), self._entries
        names, splits = [entry.photo for entry in entries], [entry.split for entry in entries]
        resolution = resolve_splits(descriptors, names, splits, first_new_index, evict_training)
        # A group with no required split takes the one that its lowest hash selects.
        group_splits: dict[int, str] = {}
        for row in sorted(resolution.splits, key=lambda row: entries[row].sha256 or ""):
            seeded_split = choose_split(entries[row].sha256 or "", fractions)
            group_split = group_splits.setdefault(resolution.groups[row], seeded_split)
            entries[row] = replace(entries[row], split=resolution.splits[row] or group_split)
        for row, duplicate_row in resolution.conflicts.items():
            entry, duplicate = entries[row], entries[duplicate_row]
            conflict = f"not in {entry.split}" if entry.split else "of a photo in another"
            skip_reasons[entry.photo_id, entry.sha256] = (
                f"a copy of {duplicate.photo}, which is in the {duplicate.split} split and {conflict}"
            )
        self._select_rows([row for row in range(len(entries)) if row not in resolution.conflicts])
        self._is_modified = was_modified or self._entries != previous_entries
        return skip_reasons

    def rename_photos(self, names: Mapping[str, str]) -> None:
        """Give the entries their photos' current `names`, by id."""
        self._entries = [replace(entry, photo=names.get(entry.photo_id, entry.photo)) for entry in self._entries]

    def save(self) -> None:
        """Write any changes. The store cannot be used afterwards."""
        if self._is_modified:
            # Consuming the list releases the memory map, which Windows requires before its file is replaced.
            self._descriptors.reverse()
            descriptors = (self._descriptors.pop() for _ in self._entries)
            save_split_entries(self._directory, self._entries, descriptors)

    def _select_rows(self, rows: Sequence[int]) -> None:
        self._is_modified |= len(rows) < len(self._entries)
        self._entries = [self._entries[row] for row in rows]
        self._descriptors = [self._descriptors[row] for row in rows]

    def _append_descriptors(
        self,
        file: IO[bytes],
        photos: Sequence[tuple[SplitEntry, SourcePhoto]],
        skip_reasons: dict[PhotoVersion, str],
    ) -> None:
        """Add each readable photo's entry and write its descriptor to `file`. Add the others to `skip_reasons`."""
        with closing(compute_descriptors([photo for _, photo in photos])) as descriptors:
            for (entry, _), descriptor in zip(photos, descriptors, strict=True):
                if isinstance(descriptor, UnreadableImageError):
                    skip_reasons[entry.photo_id, entry.sha256] = str(descriptor)
                else:
                    self._entries.append(entry)
                    file.write(descriptor.tobytes())


def save_split_entries(directory: Path, entries: Sequence[SplitEntry], descriptors: Iterable[np.ndarray]) -> None:
    """Write the descriptors to a pending file, and then the table that names it, so that the two always agree.

    Args:
        directory: The run's `splits/`.
        entries: The rows of the table.
        descriptors: uint8 [DESCRIPTOR_SIZE] for each entry, in order.
    """
    path = directory / f"{uuid.uuid4().hex}.pending"
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.writelines(descriptor.tobytes() for descriptor in descriptors)
    columns = {
        field.name: pa.array([getattr(entry, field.name) for entry in entries], pa.string())
        for field in fields(SplitEntry)
    }
    write_versioned_table(
        directory / ENTRIES_FILENAME, pa.table(columns, metadata={_PENDING_KEY: path.name}), SPLITS_FORMAT_VERSION
    )
    _commit_descriptors(directory)


def _commit_descriptors(directory: Path) -> None:
    """Rename the pending file that the table names, and delete any other."""
    committed_name = pq.read_schema(directory / ENTRIES_FILENAME).metadata[_PENDING_KEY].decode()
    for path in list(directory.glob("*.pending")):
        if path.name == committed_name:
            path.replace(directory / DESCRIPTORS_FILENAME)
        else:
            path.unlink()


def _map_descriptors(file: Path | IO[bytes], row_count: int) -> np.ndarray:
    shape = (row_count, DESCRIPTOR_SIZE)
    return np.asarray(np.memmap(file, np.uint8, "r", shape=shape)) if row_count else np.empty(shape, np.uint8)
