"""Opens the `images` argument of `pair` as a photo source, and chooses the directory of its run."""

import hashlib
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field, replace
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

from PIL import Image

from ..errors import InvalidArgumentError
from ..io.hub import parse_repository
from ..io.locks import lock_directory
from ..io.outputs import prepare_output_directory
from ..io.storage import PathLike, compute_digest
from ..runs.directory import has_manifest
from ..runs.run import Run
from ..sources.captions import load_metadata_splits, load_sidecar_captions
from ..sources.datasets import get_split_name, load_hub_dataset, read_dataset, read_dataset_dict, read_images
from ..sources.directory import DirectorySource
from ..sources.indexed import COPIES_DIRECTORY, INDEX_FILENAME, CopyStore, IndexedSource
from ..sources.records import ColumnNames, DatasetRecord, assign_record_names
from ..sources.shards import ShardSet, find_shards
from ..sources.source import Source
from ..sources.stated_splits import find_path_splits, merge_splits, normalize_split_column


@dataclass(frozen=True)
class PhotoInput:
    """The photos to pair, and what the input states about them. Mappings are by photo name.

    Attributes:
        run_directory: Where the run is written.
        source: Where the photos are read.
        paths: Each photo's POSIX path in the input, whose directories may be groups, categories or splits.
        columns: The dataset columns to read.
        splits: The splits that the input states.
        splits_with_root: The same, if the name of the input's root directory counts too.
        labels: The values of the label column, or None if none was read.
        positional_names: The names that are row numbers.
    """

    run_directory: Path
    source: Source
    paths: Mapping[str, str]
    columns: ColumnNames = field(default_factory=ColumnNames)
    splits: Mapping[str, str] = field(default_factory=dict)
    splits_with_root: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] | None = None
    positional_names: frozenset[str] = frozenset()

    @property
    def names(self) -> list[str]:
        """The photos' names, in input order."""
        return list(self.paths)


@contextmanager
def open_input(images: Any, out: PathLike | None, columns: ColumnNames) -> Iterator[PhotoInput]:
    """List the photos of `images`, and hold the lock of their run if it exists.

    Photos that cannot be read in place later are copied into the run. The copies are deleted on exit if the run does
    not refer to them by then.

    Args:
        images: Any input that `pair` accepts.
        out: The run's directory, or None for one under `runs/`.
        columns: The dataset columns that the call names. An existing run supplies the others.

    Yields:
        The photos.

    Raises:
        InvalidArgumentError: `images` has an unsupported type, or has no columns although `columns` names some.
        InvalidInputError: `images` cannot be read, or has no photos.
        RunLockedError: Another process is updating the run.
    """
    is_path = isinstance(images, str | os.PathLike)
    is_path_list = isinstance(images, list | tuple) and all(isinstance(item, str | os.PathLike) for item in images)
    shards = find_shards([images] if is_path else images) if is_path or is_path_list else None
    repository = parse_repository(images) if isinstance(images, str) and not shards else None
    with ExitStack() as stack:
        if shards:
            photos = _open_shards(shards, Path(out or _get_default_run_directory(shards.location.name)), columns, stack)
        elif repository:
            name, revision = repository
            photos = _copy_input(
                lambda column_names: _read_records(load_hub_dataset(name, revision), column_names),
                Path(out or _get_default_run_directory(name)),
                columns,
                stack,
            )
        elif is_path:
            photos = _open_directory(Path(images).expanduser(), out, columns)
        else:
            photos = _copy_input(
                lambda column_names: _read_records(images, column_names), Path(out) if out else None, columns, stack
            )
        if has_manifest(photos.run_directory):
            stack.enter_context(lock_directory(photos.run_directory))
        yield photos


def _get_default_run_directory(input_name: str) -> Path:
    """Return runs/NAME, so that two inputs do not share a run."""
    return Path("runs") / (re.sub(r"[^\w.-]+", "-", input_name).strip("-.") or "photos")


def _open_directory(directory: Path, out: PathLike | None, columns: ColumnNames) -> PhotoInput:
    if columns != ColumnNames():
        raise InvalidArgumentError(
            "`image_column`, `label_column` and `caption_column` need a dataset, but a directory of photos has no "
            "columns. Pass `labels`, and `captions` when you export."
        )
    if directory.name == COPIES_DIRECTORY and (directory.parent / INDEX_FILENAME).is_file():
        return _open_run_copies(directory, out)
    names = DirectorySource(directory).list_names()
    paths = {name: name for name in names}
    column_splits = normalize_split_column(load_metadata_splits(directory, names), str(directory))
    return PhotoInput(
        Path(out or _get_default_run_directory(directory.resolve().name)),
        DirectorySource(directory, load_sidecar_captions(directory, names)),
        paths,
        splits=merge_splits([find_path_splits(paths), column_splits]),
        splits_with_root=merge_splits([find_path_splits(paths, directory.resolve()), column_splits]),
    )


def _open_run_copies(copies_directory: Path, out: PathLike | None) -> PhotoInput:
    """Open the photos that a run copied from its dataset. By default they update that run."""
    run_directory = copies_directory.parent
    source = IndexedSource.from_run(run_directory, copies_directory)
    paths = {name: name for name in source.list_names()}
    columns = _merge_stored_columns(ColumnNames(), run_directory)
    splits = find_path_splits(paths)
    return PhotoInput(Path(out or run_directory), source, paths, columns, splits=splits, splits_with_root=splits)


def _open_shards(shards: ShardSet, run_directory: Path, columns: ColumnNames, stack: ExitStack) -> PhotoInput:
    """Read uncompressed shards in place, and copy the photos of compressed ones."""
    if not shards.is_uncompressed:
        return _copy_input(
            lambda column_names: shards.read_records(column_names, in_place=False), run_directory, columns, stack
        )
    columns = _merge_stored_columns(columns, run_directory)
    records = list(shards.read_records(columns, in_place=True))
    source = IndexedSource.from_records(records, shards.location).include_absent_photos(run_directory)
    return _create_photo_input(run_directory, source, records, columns)


def _read_records(images: Any, columns: ColumnNames) -> Iterator[DatasetRecord]:
    """Read a dataset, or images in memory."""
    if datasets := sys.modules.get("datasets"):  # it is slow to import, and already loaded if `images` is a dataset
        if isinstance(images, datasets.DatasetDict | datasets.IterableDatasetDict):
            return read_dataset_dict(images, columns)
        if isinstance(images, datasets.Dataset | datasets.IterableDataset):
            return read_dataset(images, columns, get_split_name(images))
    if columns != ColumnNames():
        raise InvalidArgumentError(
            "`image_column`, `label_column` and `caption_column` need a dataset, but a list of images has no columns. "
            "Put the images in a datasets.Dataset with their labels."
        )
    if isinstance(images, Mapping | bytes) or not isinstance(images, Iterable | Image.Image):
        raise InvalidArgumentError(
            "`images` must be a directory, tar shards, a Hub id, a dataset or a list of images, "
            f"got {type(images).__name__}"
        )
    return read_images([images] if isinstance(images, Image.Image) else images)


def _copy_input(
    read_records: Callable[[ColumnNames], Iterator[DatasetRecord]],
    run_directory: Path | None,
    columns: ColumnNames,
    stack: ExitStack,
) -> PhotoInput:
    """Copy the records into `run_directory` or, if that is None, into a directory named after their content."""
    is_default_directory = run_directory is None
    if run_directory:
        columns = _merge_stored_columns(columns, run_directory)
    # The first record is read before the directory is created, so that an invalid input leaves none behind.
    record_iterator = read_records(columns)
    first_records = list(islice(record_iterator, 1))
    records: Iterable[DatasetRecord] = chain(first_records, record_iterator)
    if not run_directory:
        content = b"".join(record.content for record in first_records if isinstance(record.content, bytes))
        run_directory = _get_default_run_directory(f"photos-{hashlib.sha256(content).hexdigest()[:8]}")
        merged_columns = _merge_stored_columns(columns, run_directory)
        if merged_columns != columns:
            columns, records = merged_columns, read_records(merged_columns)

    copy_store = _open_copy_store(run_directory, stack)
    copied_records = copy_store.add_records(records)
    # Two inputs that start with the same image are different datasets, unless the later has all of the earlier.
    if is_default_directory and not copy_store.is_subset_of(copied_records):
        run_directory = _choose_other_directory(run_directory, copied_records)
        copied_records = _open_copy_store(run_directory, stack).add_records(map(copy_store.load_record, copied_records))

    named_records, root = assign_record_names(copied_records)
    source = IndexedSource.from_records(named_records, run_directory / COPIES_DIRECTORY)
    return _create_photo_input(run_directory, source, named_records, columns, root)


def _open_copy_store(run_directory: Path, stack: ExitStack) -> CopyStore:
    prepare_output_directory(run_directory, "run")
    stack.enter_context(lock_directory(run_directory))
    copy_store = CopyStore(run_directory)
    stack.callback(copy_store.roll_back)
    return copy_store


def _choose_other_directory(run_directory: Path, records: Sequence[DatasetRecord]) -> Path:
    """Return a sibling of `run_directory` that is named after all of `records`, and holds no other photos."""
    files = sorted({str(record.content[0]) for record in records})
    candidates = (
        run_directory.with_name(f"{run_directory.name}-{compute_digest(files, attempt)[:8]}") for attempt in count()
    )
    return next(candidate for candidate in candidates if CopyStore(candidate).is_subset_of(records))


def _create_photo_input(
    run_directory: Path,
    source: Source,
    records: Sequence[DatasetRecord],
    columns: ColumnNames,
    root: Path | None = None,
) -> PhotoInput:
    paths = {record.name: record.path or record.name for record in records}
    dataset_splits = {record.name: record.split for record in records if record.split}
    column_values = {record.name: record.split_cell for record in records if record.split_cell}
    record_splits = [dataset_splits, normalize_split_column(column_values, "The dataset")]
    # A dataset's splits outrank its files' directories, since it may have been split again.
    uses_path_splits = len(set(dataset_splits.values())) < 2
    return PhotoInput(
        run_directory,
        source,
        paths,
        columns,
        splits=merge_splits([*record_splits, find_path_splits(paths) if uses_path_splits else {}]),
        splits_with_root=merge_splits([*record_splits, find_path_splits(paths, root) if uses_path_splits else {}]),
        labels={record.name: record.label for record in records if record.label} if columns.label else None,
        positional_names=frozenset(record.name for record in records if record.is_positional),
    )


def _merge_stored_columns(columns: ColumnNames, run_directory: Path) -> ColumnNames:
    """Fill the unset fields of `columns` from the run in `run_directory`, if there is one."""
    if not has_manifest(run_directory):
        return columns
    explicit_columns = {role: name for role, name in asdict(columns).items() if name}
    return replace(Run.open(run_directory).manifest.columns, **explicit_columns)
