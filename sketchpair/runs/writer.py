"""Writing a run. Each shard of pairs/ is written atomically, so an interruption loses only uncommitted results."""

import os
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from copy import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..io.csv_files import write_skip_reasons
from ..io.parquet import write_table
from ..io.storage import write_file
from .diff import PairedPhoto, group_by_shard
from .directory import PAIRS_DIRECTORY, PREVIEWS_DIRECTORY, SKIPPED_FILENAME, SKIPPED_SKETCHES_FILENAME
from .jobs import ResultBatch
from .manifest import RunManifest, write_manifest
from .previews import parse_photo_name, rename_preview_line
from .run import Run
from .schema import SCHEMA

# Pending results are written as a shard when either limit is reached.
COMMIT_INTERVAL_SECONDS = 8.0
COMMIT_ROW_COUNT = 2500


class RunWriter:
    """Writes to a run whose lock the caller holds. The run is incomplete from construction until `finish`.

    Args:
        directory: The run's directory.
        images: The location of the photos.
        manifest: The manifest to store. The writer sets its `is_complete`, `images` and `relative_images`.
        obsolete_shards: Shards to delete at once.

    Attributes:
        run: The run, with the manifest that was last written.
    """

    def __init__(self, directory: Path, images: Path, manifest: RunManifest, obsolete_shards: Iterable[Path]) -> None:
        images, resolved_directory = images.resolve(), directory.resolve()
        # Windows has no relative path between drives.
        is_same_drive = images.drive == resolved_directory.drive
        relative_images = os.path.relpath(images, resolved_directory) if is_same_drive else "."
        manifest = replace(manifest, is_complete=False, images=str(images), relative_images=relative_images)
        write_manifest(directory, manifest)
        self.run = Run.open(directory)
        self._pending_batches: list[ResultBatch] = []
        self._skip_reasons: dict[str, str] = {}
        self._saved_skip_count: int | None = None
        self._last_commit_time = time.monotonic()
        # An index is never reused, so that a reader cannot mistake a new shard for the one whose rows it counted.
        self._next_shard_index = max([manifest.next_shard_index, *(int(shard.stem) + 1 for shard in self.run.shards)])
        (directory / PAIRS_DIRECTORY).mkdir(exist_ok=True)
        self._delete_stale_files(obsolete_shards)

    def update_manifest(self, **changes: Any) -> None:
        """Store new values for fields of `RunManifest`."""
        write_manifest(self.run.folder, replace(self.run.manifest, **changes))
        self.run = Run.open(self.run.folder)

    def drop_photos(self, photos: Mapping[str, PairedPhoto]) -> None:
        """Delete the rows and previews of `photos`, which is keyed by photo id."""
        for shard, photo_ids in group_by_shard(photos).items():
            table = self.run.read_shard(shard).filter(~pc.field("photo_id").isin(photo_ids))
            self.run.report.unlink(missing_ok=True)
            if len(table):
                write_table(shard, table)
                self._copy_previews(shard, shard, {name: name for name in table["photo"].to_pylist()})
            else:
                self._delete_shard(shard)

    def update_photos(self, photos: Mapping[str, PairedPhoto]) -> None:
        """Give the rows of `photos`, which is keyed by photo id, their new name and caption.

        Each changed shard gets a new index, so that its rows and its previews change together.
        """
        for shard in group_by_shard(photos):
            table, new_shard = self.run.read_shard(shard), self._allocate_shard()
            names, captions = table["photo"].to_pylist(), table["caption"].to_pylist()
            new_names = {name: name for name in names}
            for index, photo_id in enumerate(table["photo_id"].to_pylist()):
                if photo := photos.get(photo_id):
                    new_names[names[index]] = photo.name
                    names[index], captions[index] = photo.name, photo.caption
            for column, values in (("photo", names), ("caption", captions)):
                table = table.set_column(SCHEMA.get_field_index(column), column, pa.array(values, pa.string()))
            self.run.report.unlink(missing_ok=True)
            self._copy_previews(shard, new_shard, new_names)
            write_table(new_shard, table)
            self._delete_shard(shard)

    def add_batch(self, batch: ResultBatch) -> None:
        """Buffer `batch`, and commit if COMMIT_ROW_COUNT or COMMIT_INTERVAL_SECONDS is reached."""
        self._skip_reasons |= batch.skip_reasons
        if batch.paired_names:
            self._pending_batches.append(batch)
        is_full = sum(len(pending.table) for pending in self._pending_batches) >= COMMIT_ROW_COUNT
        if is_full or time.monotonic() - self._last_commit_time > COMMIT_INTERVAL_SECONDS:
            self.commit()

    def commit(self) -> None:
        """Write the buffered rows as a new shard, and update skipped.csv."""
        batches, self._pending_batches = self._pending_batches, []
        self._last_commit_time = time.monotonic()
        if batches:
            shard = self._allocate_shard()
            write_file(self.run.get_previews_path(shard), "".join(batch.previews for batch in batches))
            write_table(shard, pa.concat_tables(batch.table for batch in batches).combine_chunks())
        if len(self._skip_reasons) != self._saved_skip_count:
            write_skip_reasons(self.run.folder / SKIPPED_FILENAME, self._skip_reasons)
            self._saved_skip_count = len(self._skip_reasons)

    def finish(self, missing_paths: Iterable[str], skipped_sketches: Mapping[str, str]) -> Run:
        """Commit, mark the run complete, and return it.

        Args:
            missing_paths: For each paired photo that is inaccessible, the path that cannot be read.
            skipped_sketches: The reason for each file or sketch of the gallery that was not used, by name.
        """
        self.commit()
        if not self.run.shards:
            write_table(self._allocate_shard(), SCHEMA.empty_table())
        skipped_sketches_path = self.run.folder / SKIPPED_SKETCHES_FILENAME
        skipped_sketches_path.unlink(missing_ok=True)
        if skipped_sketches:
            write_skip_reasons(skipped_sketches_path, skipped_sketches, "sketch")
        self.update_manifest(
            is_complete=True,
            missing_counts=dict(Counter(missing_paths)),
            next_shard_index=self._next_shard_index,
            shard_row_counts={shard.name: pq.read_metadata(shard).num_rows for shard in self.run.shards},
        )
        return self.run

    def _allocate_shard(self) -> Path:
        shard = self.run.folder / PAIRS_DIRECTORY / f"{self._next_shard_index:08d}.parquet"
        self._next_shard_index += 1
        return shard

    def _copy_previews(self, source_shard: Path, target_shard: Path, new_names: Mapping[str, str]) -> None:
        """Copy the previews of the photos that `new_names` maps, under their new names."""
        source_path = self.run.get_previews_path(source_shard)
        if not source_path.exists():
            return
        lines = []
        for line in source_path.read_text().splitlines(keepends=True):
            if (name := parse_photo_name(line)) in new_names:
                lines.append(rename_preview_line(line, new_names[name]))
        write_file(self.run.get_previews_path(target_shard), "".join(lines))

    def _delete_shard(self, shard: Path) -> None:
        shard.unlink()
        self.run.get_previews_path(shard).unlink(missing_ok=True)

    def _delete_stale_files(self, obsolete_shards: Iterable[Path]) -> None:
        """Delete what an interrupted process or a faulty disk left: temporary files, shards and orphaned previews."""
        for path in [*self.run.folder.rglob(".*.partial"), *obsolete_shards]:
            path.unlink()
        used_previews = {self.run.get_previews_path(shard) for shard in self.run.shards}
        for path in set((self.run.folder / PREVIEWS_DIRECTORY).glob("*.js")) - used_previews:
            path.unlink()
