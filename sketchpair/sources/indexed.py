"""Photos that a run locates through its own index: byte ranges of tar shards, or copies stored in the run."""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, override

import pyarrow as pa

from .. import progress
from ..errors import InvalidInputError, UnreadableImageError
from ..images.decode import Photo, load_photo
from ..images.image_file import InMemoryFile
from ..io.parquet import read_versioned_table, write_versioned_table
from ..io.storage import write_file
from .records import ByteRange, DatasetRecord
from .source import FileFingerprint, Source, convert_read_errors

FORMAT_VERSION = 1
INDEX_FILENAME = "photos.parquet"
COPIES_DIRECTORY = "photos"
_INDEX_SCHEMA = pa.schema(
    {"photo": pa.string(), "file": pa.string(), "offset": pa.int64(), "size": pa.int64(), "caption": pa.string()},
)


class BlobLocation(NamedTuple):
    """A row of the index, without the photo's name.

    Attributes:
        file: The shard or copy that contains the photo, relative to the source's location.
        offset: The photo's first byte in `file`.
        size: Its length in bytes.
        caption: Its caption, if it has one.
    """

    file: str
    offset: int
    size: int
    caption: str | None


@dataclass(frozen=True, slots=True)
class BlobPhoto:
    """A `SourcePhoto` that is a byte range of a file, or bytes in memory.

    Attributes:
        name: The photo's name in its source.
        blob: The path of the file that contains the photo, or the encoded photo itself.
        offset: The photo's first byte in the file.
        size: Its length in bytes, or -1 for the rest of the file.
        caption: Its caption, if it has one.
    """

    name: str
    blob: str | bytes
    offset: int = 0
    size: int = -1
    caption: str | None = None

    def decode(self, max_size: int | None) -> Photo:
        """Decode the bytes, to at most `max_size` pixels in width and height."""
        content, _ = self._read_content_and_mtime()
        return load_photo(InMemoryFile(content, Path(self.name).suffix), max_size)

    def compute_fingerprint(self) -> FileFingerprint:
        """Hash the bytes."""
        content, mtime = self._read_content_and_mtime()
        return FileFingerprint(hashlib.sha256(content).hexdigest(), len(content), mtime)

    def has_changed(self, fingerprint: FileFingerprint) -> bool:
        """Return whether the bytes differ, without hashing them if the file's name or mtime shows that they do not."""
        if isinstance(self.blob, str):
            path = Path(self.blob)
            with convert_read_errors():
                mtime = path.stat().st_mtime_ns
            # A copy is named by its digest, with no suffix. Its mtime proves nothing, since copies may share one.
            is_same_copy = path.name == fingerprint.sha256
            is_same_shard = path.suffix and (mtime, self.size) == (fingerprint.mtime, fingerprint.size)
            if is_same_copy or is_same_shard:
                return False
        return self.compute_fingerprint().sha256 != fingerprint.sha256

    def _read_content_and_mtime(self) -> tuple[bytes, int | None]:
        if isinstance(self.blob, bytes):
            return self.blob, None
        path = Path(self.blob)
        with convert_read_errors(), path.open("rb") as file:
            file.seek(self.offset)
            return file.read(self.size), path.stat().st_mtime_ns


class IndexedSource(Source):
    """Photos that are byte ranges of the files in a directory.

    Args:
        location: The directory of the shards, or of a run's copies.
        index: Where each photo is, by name.
        absent_index: The same for photos in shards that were omitted from this call. They keep their pairs, as the
            photos of a missing directory do.
    """

    def __init__(
        self,
        location: Path,
        index: Mapping[str, BlobLocation],
        absent_index: Mapping[str, BlobLocation] | None = None,
    ) -> None:
        self._location = location
        self._index = index
        self._absent_index = absent_index or {}

    @classmethod
    def from_run(cls, run_directory: Path, location: Path) -> IndexedSource:
        """Load the index that is saved in `run_directory`, whose files are relative to `location`."""
        return cls(location, _read_index(run_directory))

    @classmethod
    def from_records(cls, records: Iterable[DatasetRecord], location: Path) -> IndexedSource:
        """Index `records`, whose content is a `ByteRange` of a file in `location`.

        Raises:
            InvalidInputError: If there are none.
        """
        index = {
            record.name: BlobLocation(*record.content, record.caption)
            for record in records
            if isinstance(record.content, ByteRange)
        }
        if not index:
            raise InvalidInputError("The dataset has no photos.")
        return cls(location, index)

    def include_absent_photos(self, run_directory: Path) -> IndexedSource:
        """Return a copy that also has the run's photos from shards that this source omits."""
        files = {blob.file for blob in self._index.values()}
        absent_index = {
            name: blob
            for name, blob in _read_index(run_directory).items()
            if blob.file not in files and name not in self._index
        }
        return IndexedSource(self.location, self._index, absent_index)

    def save(self, run_directory: Path) -> None:
        """Write the index, including the absent photos, to `run_directory`."""
        index = {**self._absent_index, **self._index}
        location_columns = [list(column) for column in zip(*index.values())]
        table = pa.table([list(index), *location_columns], schema=_INDEX_SCHEMA)
        write_versioned_table(run_directory / INDEX_FILENAME, table, FORMAT_VERSION)

    @property
    @override
    def location(self) -> Path:
        return self._location

    @override
    def list_names(self) -> list[str]:
        return list(self._index)

    @override
    def get_photo(self, name: str) -> BlobPhoto:
        blob = self._index.get(name) or self._absent_index.get(name)
        if blob is None:
            raise UnreadableImageError(
                f"{name} is not in the run's {INDEX_FILENAME}. Run the same `sketchpair pair` command."
            )
        if Path(blob.file).is_absolute() or ".." in Path(blob.file).parts:
            raise InvalidInputError(f"{blob.file} is outside {self.location}.")
        return BlobPhoto(name, str((self.location / blob.file).absolute()), blob.offset, blob.size, blob.caption)

    @override
    def find_inaccessible_photos(self, missing_names: Collection[str]) -> dict[str, str]:
        return {name: self._absent_index[name].file for name in missing_names if name in self._absent_index}


class CopyStore:
    """A run's copies of photos that cannot be read in place, named by their SHA-256.

    It may hold a user's only copy of a photo, so files are deleted only on request.

    Args:
        run_directory: The directory of the run.
    """

    def __init__(self, run_directory: Path) -> None:
        self._run_directory = run_directory
        self._directory = run_directory / COPIES_DIRECTORY
        self._created_files: set[str] = set()

    def add_records(self, records: Iterable[DatasetRecord]) -> list[DatasetRecord]:
        """Copy the bytes of `records`, and return the records with a `ByteRange` as their content."""
        copied_records = []
        with progress.track_progress("Reading the dataset") as advance:
            for record in records:
                assert isinstance(record.content, bytes)
                copied_records.append(replace(record, content=self._write_copy(record.content)))
                advance(1)
        return copied_records

    def load_record(self, record: DatasetRecord) -> DatasetRecord:
        """Return a result of `add_records` with its bytes as its content again."""
        assert isinstance(record.content, ByteRange)
        return replace(record, content=(self._directory / record.content.file).read_bytes())

    def is_subset_of(self, records: Iterable[DatasetRecord]) -> bool:
        """Return whether every photo of the run is among `records`, which are results of `add_records`."""
        files = {record.content.file for record in records if isinstance(record.content, ByteRange)}
        return self._list_indexed_files() <= files

    def list_unused(self) -> set[str]:
        """Return the relative paths of the copies whose photos were removed from the dataset, or replaced."""
        files = {f"{path.parent.name}/{path.name}" for path in self._directory.glob("*/[!.]*")}
        return files - self._list_indexed_files()

    def delete_unused(self) -> None:
        """Delete the copies that `list_unused` returns."""
        for file in self.list_unused():
            (self._directory / file).unlink()

    def roll_back(self) -> None:
        """Delete the copies that this instance created, unless the run has indexed them."""
        if not self._created_files:
            return
        for file in self._created_files - self._list_indexed_files():
            (self._directory / file).unlink(missing_ok=True)

    def _list_indexed_files(self) -> set[str]:
        return {blob.file for blob in _read_index(self._run_directory).values()}

    def _write_copy(self, content: bytes) -> ByteRange:
        sha256 = hashlib.sha256(content).hexdigest()
        file = f"{sha256[:2]}/{sha256}"
        path = self._directory / file
        if not path.exists():
            self._created_files.add(file)
        if not (path.exists() and path.stat().st_size == len(content)):
            write_file(path, content)
        return ByteRange(file, 0, len(content))


def _read_index(run_directory: Path) -> dict[str, BlobLocation]:
    path = run_directory / INDEX_FILENAME
    if not path.exists():
        return {}
    table = read_versioned_table(path, FORMAT_VERSION, "Delete it, and pair the same photos again.")
    return {name: BlobLocation(*values) for name, *values in zip(*table.to_pydict().values())}
