"""Reading a run."""

import errno
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..errors import CorruptDataError, FileSystemError, InvalidInputError, RunMismatchError, UnreadableImageError
from ..io.csv_files import read_skip_reasons
from ..io.storage import PathLike
from ..sources.directory import DirectorySource
from ..sources.indexed import COPIES_DIRECTORY, INDEX_FILENAME, IndexedSource
from ..sources.source import Source, SourcePhoto
from .directory import (
    MANIFEST_FILENAME,
    PAIRS_DIRECTORY,
    PREVIEWS_DIRECTORY,
    REPORT_FILENAME,
    SKIPPED_FILENAME,
    SKIPPED_SKETCHES_FILENAME,
    has_manifest,
    list_shards,
)
from .manifest import FORMAT_VERSION, RunManifest, read_format_version, read_manifest
from .migration import migrate_run
from .review import FLAG_COLUMNS, PhotoReview, apply_reviews
from .review_store import ReviewStore
from .schema import PAIRED_OBJECT_COLUMNS, SCHEMA, Row, check_photo_unchanged
from .summary import SUMMARY_COLUMNS, RunSummary


class CorruptShardError(CorruptDataError):
    """A shard is missing, unreadable, or has another row count than the manifest records."""

    @classmethod
    def from_path(cls, shard: Path) -> CorruptShardError:
        """Return the error for `shard`, with the advice to resume the run."""
        return cls(
            f"{shard} is missing or damaged, or `sketchpair pair` is changing it. "
            "Run the same `sketchpair pair` command to rebuild it."
        )


@dataclass(frozen=True)
class Run:
    """A run on disk. Create one with `Run.open`.

    Attributes:
        folder: The run's directory.
        images: The current location of the photos.
        manifest: The content of settings.json when the run was opened.
        state_directory: Where the pairs and the review are read. It is `folder`, except for a read-only run of an
            earlier format, which is migrated to a temporary directory.
    """

    folder: Path
    images: Path
    manifest: RunManifest
    state_directory: Path = field(repr=False)
    _review_snapshot: Mapping[str, PhotoReview] | None = field(default=None, repr=False)

    @classmethod
    def open(cls, folder: PathLike | Run, images: PathLike | None = None, *, for_writing: bool = False) -> Run:
        """Open a run, and migrate it if it has an earlier format.

        Args:
            folder: The run's directory, or a run to open again.
            images: The location of the photos. The default is their stored absolute path or, if that does not exist,
                their stored path relative to the run.
            for_writing: Whether the caller will update the run. See `migrate_run`.

        Raises:
            InvalidInputError: `folder` is not a run.
            CorruptDataError: Its manifest is malformed.
            FormatVersionError: A later release wrote it.
        """
        if isinstance(folder, Run):
            return cls.open(folder.folder, images or folder.images, for_writing=for_writing)
        directory = state_directory = Path(folder)
        if not has_manifest(directory):
            raise InvalidInputError(
                f"{directory} is not a run: it has no {MANIFEST_FILENAME}. Create one with `sketchpair pair`."
            )
        if read_format_version(directory) < FORMAT_VERSION:
            state_directory = migrate_run(directory, for_writing)
        manifest = read_manifest(state_directory)
        location = Path(images) if images else _find_images(directory, manifest)
        return cls(directory, location.resolve(), manifest, state_directory)

    @property
    def report(self) -> Path:
        """The path of report.html."""
        return self.folder / REPORT_FILENAME

    @property
    def shards(self) -> list[Path]:
        """The shards that exist now, oldest first."""
        return list_shards(self.state_directory)

    @property
    def photo_names(self) -> list[str]:
        """The names of the paired photos, including those that the review has rejected."""
        return [name for _, table in self.read_raw_tables(["photo"]) for name in table["photo"].unique().to_pylist()]

    @property
    def skipped(self) -> dict[str, str]:
        """The reason why each skipped photo has no pairs, by name."""
        return read_skip_reasons(self.folder / SKIPPED_FILENAME)

    @property
    def skipped_sketches(self) -> dict[str, str]:
        """The reason why each skipped file or sketch of the gallery was not used, by name."""
        return read_skip_reasons(self.folder / SKIPPED_SKETCHES_FILENAME)

    @cached_property
    def source(self) -> Source:
        """The source from which the photos are read."""
        if (self.folder / INDEX_FILENAME).exists():
            return IndexedSource.from_run(self.folder, self.images)
        return DirectorySource(self.images)

    @cached_property
    def summary(self) -> RunSummary:
        """The counts of the run as reviewed."""
        tables = (table for _, table in self.read_flagged_tables(SUMMARY_COLUMNS))
        return RunSummary.from_tables(tables, self.manifest, len(self.skipped), list(self.skipped_sketches))

    def table(self, columns: Sequence[str] | None = None) -> pa.Table:
        """Read all the rows into memory, with the review applied. `tables` reads a shard at a time.

        Args:
            columns: The columns to read. The default is all of them.
        """
        empty_table = SCHEMA.empty_table().select(columns or SCHEMA.names)
        return pa.concat_tables([empty_table, *(table for _, table in self.tables(empty_table.column_names))])

    def tables(self, columns: Sequence[str] | None = None) -> Iterator[tuple[Path, pa.Table]]:
        """Read the rows one shard at a time, with the review applied.

        Args:
            columns: The columns to read. The default is all.

        Yields:
            Each shard's path and table. A photo's rows are consecutive, ordered by object and then by rank.

        Raises:
            CorruptDataError: A shard or the review is damaged, or `pair` has changed a shard since the run was opened.
        """
        for shard, table in self.read_flagged_tables(columns):
            if pc.any(table["rejected"]).as_py():
                table = table.filter(pc.invert(table["rejected"]))
            yield shard, table.drop_columns(FLAG_COLUMNS)

    def read_flagged_tables(self, columns: Sequence[str] | None = None) -> Iterator[tuple[Path, pa.Table]]:
        """Read `columns` as `tables` does, but keep rejected rows, and add the boolean FLAG_COLUMNS."""
        columns = list(columns or SCHEMA.names)
        reviews = {photo_id: review for photo_id, review in self.read_reviews().items() if review.changes_rows}
        required_columns = list(dict.fromkeys([*columns, *PAIRED_OBJECT_COLUMNS])) if reviews else columns
        for shard, table in self.read_raw_tables(required_columns):
            if reviews:
                table = apply_reviews(table, reviews)
            else:
                for name in FLAG_COLUMNS:
                    table = table.append_column(name, pa.repeat(False, len(table)))
            yield shard, table.select([*columns, *FLAG_COLUMNS])

    def read_raw_tables(self, columns: Sequence[str] | None = None) -> Iterator[tuple[Path, pa.Table]]:
        """Read `columns` as `tables` does, but without the review.

        A complete run yields exactly the rows that it had when it was opened, or raises CorruptShardError.
        """
        for filename, row_count in self._expected_row_counts.items():
            shard = self.state_directory / PAIRS_DIRECTORY / filename
            table = self.read_shard(shard, columns)
            if row_count not in (None, len(table)):
                raise CorruptShardError.from_path(shard)
            yield shard, table

    def read_shard(self, shard: Path, columns: Sequence[str] | None = None) -> pa.Table:
        """Read `columns`, or all, of the file `shard`, without the review.

        Raises:
            CorruptShardError: The file is missing or is not valid Parquet.
        """
        try:
            # The file must be closed on return, since Windows cannot replace one that is open.
            with shard.open("rb") as file, pq.ParquetFile(file, pre_buffer=False) as parquet_file:
                return parquet_file.read(columns, use_threads=False)
        except (pa.ArrowInvalid, OSError) as error:
            if isinstance(error, OSError) and error.errno not in (None, errno.ENOENT):
                raise
            raise CorruptShardError.from_path(shard) from error

    def read_reviews(self) -> Mapping[str, PhotoReview]:
        """Return the current review of each reviewed photo, by photo id."""
        if self._review_snapshot is not None:
            return self._review_snapshot
        return ReviewStore(self.state_directory).read_reviews()

    def snapshot_reviews(self) -> Run:
        """Return a copy with a snapshot of the review, so that repeated reads return the same rows."""
        return replace(self, _review_snapshot=self.read_reviews())

    def get_source_photo(self, row: Row) -> SourcePhoto:
        """Return the photo that `row` was made from, undecoded.

        Raises:
            InvalidInputError: The photo is unreadable, or has changed since it was paired.
        """
        with self._convert_image_errors(row.photo):
            photo = self.source.get_photo(row.photo)
            check_photo_unchanged(photo, row.fingerprint)
            return photo

    def read_pixels(self, row: Row, max_size: int) -> np.ndarray:
        """Decode the photo that `row` was made from.

        Args:
            row: A row of this run.
            max_size: The maximum width and height in pixels, or 0 for the original size.

        Returns:
            uint8 RGB [H, W, 3].

        Raises:
            InvalidInputError: The photo is unreadable, or has changed since it was paired.
        """
        with self._convert_image_errors(row.photo):
            return self.get_source_photo(row).decode(max_size or None).pixels

    def get_previews_path(self, shard: Path) -> Path:
        """Return the file that holds the previews of the photos in `shard`."""
        return self.folder / PREVIEWS_DIRECTORY / f"{shard.stem}.js"

    def has_images_location(self, images: Path) -> bool:
        """Return whether `images` is the stored location of the photos, absolute or relative to the run."""
        return images.resolve() in (Path(self.manifest.images), (self.folder / self.manifest.relative_images).resolve())

    def check_writable(self) -> None:
        """Raise FileSystemError if the run could be migrated only to a temporary directory."""
        if self.state_directory != self.folder:
            raise FileSystemError(f"{self.folder} is read-only, or another process is using it. Use a copy of it.")

    def check_complete(self) -> None:
        """Raise RunMismatchError if `pair` is still writing the run, or was interrupted."""
        if not self.manifest.is_complete:
            raise RunMismatchError(
                f"{self.folder} is unfinished. Wait for `sketchpair pair`, or run the same command to finish it."
            )

    @cached_property
    def _expected_row_counts(self) -> Mapping[str, int | None]:
        """The row count of each shard by filename, or None where the run is incomplete."""
        if self.manifest.is_complete:
            return self.manifest.shard_row_counts
        return dict.fromkeys(shard.name for shard in self.shards)

    @contextmanager
    def _convert_image_errors(self, photo_name: str) -> Iterator[None]:
        try:
            yield
        except UnreadableImageError as error:
            raise InvalidInputError(
                f"{self.images / photo_name} {error}. Pair the photos again, with `drop_missing=True` if its "
                "directory was deleted, or pass their new location as `images`."
            ) from error


def _find_images(directory: Path, manifest: RunManifest) -> Path:
    candidates = [Path(manifest.images), directory / manifest.relative_images]
    if manifest.relative_images == COPIES_DIRECTORY:  # a copied run must read its own copies of the photos
        candidates.reverse()
    return next((path for path in candidates if path.exists()), candidates[0])
