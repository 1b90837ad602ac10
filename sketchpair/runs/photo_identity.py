"""Deciding which known photo each file of a source is, after renames, edits, duplication and reordering."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from operator import attrgetter

import numpy as np
from streamable import stream

from ..errors import UnreadableImageError
from ..images import near_duplicates
from ..images.pixels import resize_image
from ..runtime.cpu import get_cpu_count
from ..sources.source import Source
from .registry import PhotoRecord

THUMBNAIL_SIZE = 24
# The largest difference of any 8-bit value between two thumbnails of one photo. Re-encoding or halving everyday
# photos gives up to 27, and two different ones give 90 or more.
MAX_REENCODING_ERROR = 28
_DECODE_SIZE = 200
_NEIGHBOR_COUNT = 4
_GRID_SIZE = 3  # thumbnails are indexed by the mean colors of a grid with this many rows and columns

# Yields the id and the stored RGB preview of each of these photos that has one.
type PreviewLoader = Callable[[Collection[str]], Iterable[tuple[str, np.ndarray]]]


class PhotoMatcher:
    """Matches files to records one to one, by the strongest evidence first.

    Args:
        records: The registry.
        source: Where the files are read.
        hashes: The SHA-256 of each file by name, or None if it is unreadable.
        positional_names: Names that are row numbers, and so are no evidence of identity.
        rejected_ids: Of identical records, these match last: the duplicate that a user rejected is the one that
            they delete.
    """

    def __init__(
        self,
        records: Iterable[PhotoRecord],
        source: Source,
        hashes: Mapping[str, str | None],
        positional_names: Collection[str],
        rejected_ids: Collection[str],
    ) -> None:
        self._source, self._hashes = source, hashes
        self._positional_names, self._rejected_ids = positional_names, rejected_ids
        self._unmatched_records = {record.photo_id: record for record in sorted(records, key=attrgetter("name"))}
        self._unmatched_names = dict.fromkeys(sorted(hashes))
        self._known_names = {record.name for record in self._get_records()}
        self._photo_ids: dict[str, str] = {}

    def match_photos(self, load_previews: PreviewLoader) -> dict[str, str]:
        """Return the id of each file that is a known photo, by name."""
        # Unreadable files, which have only their names, and then unchanged ones.
        unreadable_names = {name for name, sha256 in self._hashes.items() if sha256 is None}
        self._match_by_name(lambda name: name if name in unreadable_names else None)
        self._match_by_hash(_get_full_name)
        self._match_edits_with_backups()
        # Files that were moved, renamed, or both.
        get_name_part: Callable[[str], str] | None
        for get_name_part in (posixpath.basename, posixpath.dirname, None):
            self._match_by_hash(get_name_part)
        # Restored versions, and restored photos.
        for get_name_part in (_get_full_name, None):
            for is_deleted in (False, True):
                self._match_by_hash(get_name_part, is_deleted, include_earlier_hashes=True)
        self._match_by_pixels(load_previews)
        # Edited files, perhaps saved in another format.
        self._match_by_name(_get_full_name)
        self._match_by_name(lambda name: posixpath.splitext(name)[0])
        return self._photo_ids

    def _get_records(self, is_deleted: bool = False) -> list[PhotoRecord]:
        return [record for record in self._unmatched_records.values() if record.is_deleted == is_deleted]

    def _list_distinct_names(self) -> list[str]:
        """Return the unmatched names, less the copies of matched files: those are new photos."""
        matched_hashes = {self._hashes[name] for name in self._photo_ids}
        return [name for name in self._unmatched_names if self._hashes[name] not in matched_hashes]

    def _add_match(self, name: str, photo_id: str) -> None:
        self._photo_ids[name] = photo_id
        del self._unmatched_names[name], self._unmatched_records[photo_id]

    def _match_by_hash(
        self, get_name_part: Callable[[str], str] | None, is_deleted: bool = False, include_earlier_hashes: bool = False
    ) -> None:
        """Match files and records that have equal content and, if `get_name_part` is given, an equal part of a name."""
        is_weak_evidence = include_earlier_hashes and not get_name_part
        names = [
            ((self._hashes[name], get_name_part and get_name_part(name)), name)
            for name in (self._list_distinct_names() if is_weak_evidence else self._unmatched_names)
            if self._hashes[name] and not (get_name_part and name in self._positional_names)
        ]
        records = [
            ((sha256, get_name_part and get_name_part(record.name)), record)
            for record in self._get_records(is_deleted)
            for sha256 in (record.sha256, *(record.earlier_hashes if include_earlier_hashes else ()))
        ]
        self._match_equal_keys(names, records)

    def _match_by_name(self, get_key: Callable[[str], str | None]) -> None:
        names = [name for name in self._unmatched_names if name not in self._positional_names]
        self._match_equal_keys(
            [(key, name) for name in names if (key := get_key(name))],
            [(get_key(record.name), record) for record in self._get_records()],
        )

    def _match_equal_keys(
        self, names: Iterable[tuple[Hashable, str]], records: Iterable[tuple[Hashable, PhotoRecord]]
    ) -> None:
        names_by_key, records_by_key = defaultdict(list), defaultdict(list)
        for key, name in names:
            names_by_key[key].append(name)
        for key, record in records:
            records_by_key[key].append(record)
        for key, key_names in names_by_key.items():
            candidates = [record for record in records_by_key[key] if record.photo_id in self._unmatched_records]
            selected = sorted(candidates, key=self._get_match_priority)[: len(key_names)]
            for name, record in zip(key_names, sorted(selected, key=attrgetter("name"))):
                self._add_match(name, record.photo_id)

    def _get_match_priority(self, record: PhotoRecord) -> tuple[bool, bool]:
        """Order identical records by how likely each is to be the one that a file continues, likeliest first."""
        may_be_edited = record.name in self._unmatched_names and record.name not in self._positional_names
        return may_be_edited, record.photo_id in self._rejected_ids

    def _match_edits_with_backups(self) -> None:
        """Match edited files whose originals an editor saved under new names, so that no backup takes the identity."""
        new_names = {self._hashes[name]: name for name in self._unmatched_names if name not in self._known_names}
        records = self._get_records()
        known_hashes = {record.sha256 for record in records}
        for record in records:
            backup_name = new_names.get(record.sha256)
            if backup_name and self._hashes.get(record.name) not in known_hashes and self._is_edit(record, backup_name):
                self._add_match(record.name, record.photo_id)

    def _is_edit(self, record: PhotoRecord, backup_name: str) -> bool:
        """Return whether the file with the name of `record` is an edit of `backup_name`, which has its content."""
        if record.name not in self._unmatched_names or record.name in self._positional_names:
            return False
        images = [self._read_pixels(name, near_duplicates.DECODE_SIZE) for name in (record.name, backup_name)]
        descriptors = [near_duplicates.compute_descriptor(image) for image in images if image is not None]
        return len(descriptors) == 2 and near_duplicates.are_near_duplicates(*descriptors)

    def _match_by_pixels(self, load_previews: PreviewLoader) -> None:
        """Match re-encoded or resized files. Among several identical images, only an equal name decides."""
        if not (names := self._list_distinct_names()):
            return
        previews = load_previews({record.photo_id for record in self._get_records()})
        thumbnails = {photo_id: _create_thumbnail(pixels) for photo_id, pixels in previews}
        if not thumbnails:
            return
        from scipy.spatial import KDTree

        photo_ids = list(thumbnails)
        tree = KDTree(_pool_thumbnails(list(thumbnails.values())))

        def find_candidates(name: str) -> list[str]:
            if (pixels := self._read_pixels(name, _DECODE_SIZE)) is None:
                return []
            thumbnail = _create_thumbnail(pixels)
            query = _pool_thumbnails([thumbnail])[0]
            _, indices = tree.query(query, k=_NEIGHBOR_COUNT, p=np.inf, distance_upper_bound=MAX_REENCODING_ERROR)
            neighbor_ids = (photo_ids[index] for index in indices if index < len(photo_ids))
            return [
                photo_id
                for photo_id in neighbor_ids
                if np.abs(thumbnails[photo_id] - thumbnail).max() <= MAX_REENCODING_ERROR
            ]

        candidates = dict(zip(names, stream(names).map(find_candidates, concurrency=get_cpu_count())))
        names_by_id = defaultdict(list)
        for name, candidate_ids in candidates.items():
            for photo_id in candidate_ids:
                names_by_id[photo_id].append(name)
        for photo_id, matching_names in names_by_id.items():
            record, name = self._unmatched_records[photo_id], matching_names[0]
            if record.name in matching_names and record.name in self._unmatched_names:
                self._add_match(record.name, photo_id)
            elif len(matching_names) == len(candidates[name]) == 1 and name in self._unmatched_names:
                is_edit = not candidates.get(record.name) and self._is_edit(record, name)
                self._add_match(record.name if is_edit else name, photo_id)

    def _read_pixels(self, name: str, max_size: int) -> np.ndarray | None:
        try:
            return self._source.get_photo(name).decode(max_size).pixels
        except UnreadableImageError:
            return None


def _get_full_name(name: str) -> str:
    return name


def _create_thumbnail(pixels: np.ndarray) -> np.ndarray:
    return resize_image(pixels, THUMBNAIL_SIZE, THUMBNAIL_SIZE).astype(np.int16)


def _pool_thumbnails(thumbnails: Sequence[np.ndarray]) -> np.ndarray:
    """Return [N, 27]: the mean color of each cell of the grid, which is few enough dimensions for a k-d tree."""
    cell_size = THUMBNAIL_SIZE // _GRID_SIZE
    cells = np.reshape(thumbnails, (len(thumbnails), _GRID_SIZE, cell_size, _GRID_SIZE, cell_size, -1))
    return cells.mean((2, 4)).reshape(len(thumbnails), -1)
