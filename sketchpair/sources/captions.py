"""Captions: from a CSV file, or stored with the photos in imagefolder metadata files and sidecar files."""

import json
import os
import posixpath
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..categories import normalize_label
from ..errors import InputWarning, InvalidInputError, format_truncated_list
from ..images.discovery import IMAGE_SUFFIXES
from ..io.storage import PathLike
from ..io.walking import escape_filename, unescape_filename
from .photo_names import PhotoNameIndex, normalize_name
from .records import parse_caption
from .tables import PHOTO_HEADINGS, read_table, warn_unmatched_rows

CAPTION_HEADINGS = ("caption captions", "text prompt", "description alt alttext sentence")
METADATA_FILENAMES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
MAX_SIDECAR_BYTES = 1_000_000
# Normalized column names of metadata files, in descending priority. The imagefolder loader's names come first.
_PHOTO_COLUMNS = ("filename", "imagefilename", "filenames", "imagefilenames", *" ".join(PHOTO_HEADINGS).split())
_CAPTION_COLUMNS = (*" ".join(CAPTION_HEADINGS).split(), "txt")
_SPLIT_COLUMNS = ("split",)
# In descending priority. Where kohya's tools write both `.caption` and `.txt`, the latter holds tags.
_SIDECAR_SUFFIXES = (".caption", ".txt", ".json")
_NON_CAPTION_FILENAME = re.compile(r"(classes|labels|readme.*|licen[cs]e|copyright)\.txt")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_BOX_COORDINATE_COUNT = 4

# Locations by the reason that they are not used, which completes "ignored caption entries that ...".
type _UnusedEntries = dict[str, list[str]]


@dataclass(frozen=True)
class _Directory:
    """A directory that has photos at any depth below it.

    Attributes:
        path: The directory.
        photo_names: The name of each of those photos, by its path relative to `path`.
        filenames: The directory's own entries, except hidden ones.
    """

    path: Path
    photo_names: Mapping[str, str]
    filenames: Sequence[str]


@dataclass(frozen=True, slots=True)
class _Entry:
    """A row of a metadata file, or a sidecar file. `photo_name` is None if it matches no photo."""

    location: str
    photo_name: str | None
    caption: Any
    split: Any = None


def read_captions(path: PathLike, name_index: PhotoNameIndex) -> dict[str, str]:
    """Read a CSV file of photos and captions, and warn of the rows that are not used.

    Args:
        path: The file.
        name_index: The photos of the run.

    Returns:
        The caption of each photo that has one, by name.

    Raises:
        InvalidInputError: If the file is malformed, captions no photo, or gives one photo two captions.
    """
    table = read_table(path, PHOTO_HEADINGS, CAPTION_HEADINGS, name_index)
    photo_column, caption_column = table.find_main_columns(PHOTO_HEADINGS, CAPTION_HEADINGS)
    if caption_column is None:
        raise InvalidInputError(
            f"{path} needs a column with the heading 'caption', got {format_truncated_list(table.headings)}."
        )
    captions: dict[str, str] = {}
    unmatched_names, empty_rows = [], []
    for row in table.rows:
        if table.has_extra_cells(row):
            raise InvalidInputError(
                f"{row.location} has more cells than there are headings. Quote a caption that has commas, "
                "and use the headings 'photo' and 'caption'."
            )
        photo_name = name_index.find_photo(row[photo_column], row.location)
        caption = row[caption_column]
        if photo_name is None:
            unmatched_names.append(row[photo_column])
        elif not caption:
            empty_rows.append((row.location, photo_name))
        elif captions.setdefault(photo_name, caption) != caption:
            raise InvalidInputError(f"{row.location}: {photo_name} has another caption above. Keep one.")
    if not captions:
        raise InvalidInputError(f"{path} has a caption for none of the run's photos.")
    if ignored_rows := [f"{location} ({name})" for location, name in empty_rows if name in captions]:
        message = f"Ignored empty rows of photos that another row captions: {format_truncated_list(ignored_rows)}."
        warnings.warn(message, InputWarning, stacklevel=2)
    warn_unmatched_rows(path, unmatched_names, "the run")
    return captions


def load_sidecar_captions(root: Path, photo_names: Sequence[str]) -> dict[str, str]:
    """Load the captions that are stored with the photos, and warn of those that cannot be used.

    In descending priority: a row of a metadata file, the nearest file first; `STEM.caption`; `STEM.txt`; and the
    `caption` key of `STEM.json`. A text file of coordinates, such as a YOLO label file, is not a caption.

    Args:
        root: The photo directory, or a single photo.
        photo_names: POSIX paths relative to `root`, or the filename if `root` is a file.

    Returns:
        The caption of each photo that has one, by name.
    """
    captions: dict[str, str] = {}
    unused: _UnusedEntries = defaultdict(list)
    is_single_photo = root.is_file()
    for directory in _list_directories(root, photo_names):
        for entry in [*_read_metadata_captions(directory, unused), *_read_sidecar_files(directory, unused)]:
            if entry.photo_name is None:
                if not is_single_photo:
                    unused["match no photo"].append(entry.location)
            elif captions.setdefault(entry.photo_name, entry.caption) != entry.caption:
                unused["are for a photo that already has a caption"].append(entry.location)
    for reason, locations in unused.items():
        examples = format_truncated_list(locations, 3)
        message = f"{root}: ignored caption entries that {reason}: {len(locations):,} ({examples})."
        warnings.warn(message, InputWarning, stacklevel=2)
    return captions


def load_metadata_splits(root: Path, photo_names: Sequence[str]) -> dict[str, str]:
    """Load the `split` column of the metadata files. Only `load_sidecar_captions` warns of unreadable files.

    Args:
        root: The photo directory, or a single photo.
        photo_names: POSIX paths relative to `root`, or the filename if `root` is a file.

    Returns:
        The value, stripped but not normalized, of each photo that has one, by name.

    Raises:
        InvalidInputError: If two rows give one photo different splits.
    """
    splits: dict[str, str] = {}
    for directory in _list_directories(root, photo_names):
        for entry in _read_metadata(directory, unused=defaultdict(list)):
            split = "" if entry.split is None else str(entry.split).strip()
            if not (entry.photo_name and split):
                continue
            previous_split = splits.setdefault(entry.photo_name, split)
            if previous_split.casefold() != split.casefold():
                raise InvalidInputError(
                    f"{entry.location}: {entry.photo_name} has split {split!r}, and {previous_split!r} in another row."
                )
    return splits


def is_caption(text: str) -> bool:
    """Return False for coordinates (YOLO, KITTI, DOTA), a class index and a list of image paths."""
    tokens = text.replace(",", " ").split()
    number_count = sum(bool(_NUMBER.fullmatch(token)) for token in tokens)
    if number_count == len(tokens) or (number_count >= _BOX_COORDINATE_COUNT and number_count > len(tokens) / 2):
        return False
    return not all(posixpath.splitext(token)[1].lower() in IMAGE_SUFFIXES for token in tokens)


def _list_directories(root: Path, photo_names: Sequence[str]) -> Iterator[_Directory]:
    """Yield each directory that has a photo at any depth below it, the deepest first."""
    base = root.parent if root.is_file() else root
    names_by_prefix: dict[str, dict[str, str]] = defaultdict(dict)
    for name in photo_names:
        for start in (0, *(match.end() for match in re.finditer("/", name))):
            names_by_prefix[name[:start]][name[start:]] = name
    for prefix in sorted(names_by_prefix, key=lambda prefix: -prefix.count("/")):
        path = base / prefix if (base / prefix).exists() else base / unescape_filename(prefix)
        try:
            filenames = sorted(os.listdir(path))  # noqa: PTH208
        except OSError:  # its photos are reported when they fail to open
            continue
        yield _Directory(path, names_by_prefix[prefix], [name for name in filenames if not name.startswith(".")])


# Metadata files


def _read_metadata_captions(directory: _Directory, unused: _UnusedEntries) -> Iterator[_Entry]:
    for entry in _read_metadata(directory, unused):
        if caption := parse_caption(entry.caption):
            yield replace(entry, caption=caption)
        elif entry.caption and not isinstance(entry.caption, str):
            unused["are not text"].append(entry.location)


def _read_metadata(directory: _Directory, unused: _UnusedEntries) -> Iterator[_Entry]:
    """Yield an entry for each photo that the directory's metadata files give a caption or a split."""
    for path in (directory.path / name for name in directory.filenames if name.lower() in METADATA_FILENAMES):
        try:
            rows = list(_read_metadata_rows(path, unused))
        except (OSError, UnicodeDecodeError, pa.ArrowException, InvalidInputError) as error:
            cause = "not UTF-8" if isinstance(error, UnicodeDecodeError) else " ".join(str(error).split())
            unused["are in a metadata file that cannot be read"].append(f"{path}: {cause}")
            continue
        entries = []  # location, path as written, caption and split
        for location, row in rows:
            cells = {normalize_label(column): value for column, value in row.items()}
            caption = _get_first_value(cells, _CAPTION_COLUMNS)
            split = _get_first_value(cells, _SPLIT_COLUMNS)
            if caption is None and split is None:
                continue
            photo_cell = _get_first_value(cells, _PHOTO_COLUMNS)
            if photo_cell is None:
                unused["have no file_name"].append(location)
                continue
            for query in photo_cell if isinstance(photo_cell, list) else [photo_cell]:
                entries.append((location, str(query), caption, split))
        matches = _match_photos([query for _, query, _, _ in entries], directory.photo_names)
        for location, query, caption, split in entries:
            yield _Entry(location, matches.get(query), caption, split)


def _get_first_value(cells: Mapping[str, Any], columns: Sequence[str]) -> Any:
    return next((cells[column] for column in columns if cells.get(column) not in (None, "")), None)


def _read_metadata_rows(path: Path, unused: _UnusedEntries) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yield the location and the cells, by column name, of each row."""
    if path.suffix.lower() == ".parquet":
        known_columns = {*_PHOTO_COLUMNS, *_CAPTION_COLUMNS, *_SPLIT_COLUMNS}
        with pq.ParquetFile(path) as file:
            columns = [name for name in file.schema_arrow.names if normalize_label(name) in known_columns]
            rows = file.read(columns).to_pylist()
        yield from ((f"{path}, row {row_number}", row) for row_number, row in enumerate(rows, 1))
    elif path.suffix.lower() == ".csv":
        # Any one of these marks the heading row, so that rows with no known photo column are counted.
        value_headings = (*CAPTION_HEADINGS, *_SPLIT_COLUMNS)
        table = read_table(path, value_headings, value_headings)
        for row in table.rows if table.headings else ():
            if table.has_extra_cells(row):
                unused["have more cells than headings, as unquoted commas give"].append(row.location)
            else:
                yield row.location, dict(zip(table.headings, row.cells))
    else:
        with path.open(encoding="utf-8-sig") as lines:
            for line_number, line in enumerate(lines, 1):
                if (cells := _parse_json_object(line)) is not None:
                    yield f"{path}, line {line_number}", cells
                elif line.strip():
                    unused["are not JSON objects"].append(f"{path}, line {line_number}")


def _parse_json_object(text: str) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), dict):
            return value
    return None


def _match_photos(queries: Sequence[str], names_by_path: Mapping[str, str]) -> dict[str, str]:
    """Map the paths in a metadata file to photo names.

    Partial paths and stems are tried only if no query is the relative path of a photo. Otherwise the row of a deleted
    `1.jpg` would match `other/1.jpg`.
    """
    names_by_normalized_path = {normalize_name(path): name for path, name in names_by_path.items()}
    matches = {}
    for query in queries:
        path = posixpath.normpath(query.replace("\\", "/"))
        name = names_by_path.get(query) or names_by_path.get(path) or names_by_normalized_path.get(normalize_name(path))
        if name:
            matches[query] = name
    if queries and not matches:
        name_index = PhotoNameIndex(names_by_path)
        for query in queries:
            paths = name_index.find_photos(query)
            if len(paths) == 1:  # an ambiguous query counts as unmatched
                matches[query] = names_by_path[paths[0]]
    return matches


# Sidecar files


def _read_sidecar_files(directory: _Directory, unused: _UnusedEntries) -> list[_Entry]:
    """Return an entry for each sidecar file and each of its photos, in descending priority."""
    sidecars = [
        (escape_filename(filename[: -len(suffix)]), directory.path / filename)
        for suffix in _SIDECAR_SUFFIXES
        for filename in directory.filenames
        if filename.lower().endswith(suffix) and not _NON_CAPTION_FILENAME.fullmatch(filename.lower())
    ]
    if not sidecars:
        return []
    names_by_stem, names_by_normalized_stem = defaultdict(list), defaultdict(list)
    for relative_path, name in directory.photo_names.items():
        for stem in {relative_path, posixpath.splitext(relative_path)[0]}:  # x.jpg.txt or x.txt
            names_by_stem[stem].append(name)
            names_by_normalized_stem[normalize_name(stem)].append(name)
    entries: list[_Entry] = []
    captioned_names: set[str] = set()
    orphan_paths = []
    for stem, path in sidecars:
        names = names_by_stem.get(stem) or names_by_normalized_stem.get(normalize_name(stem))
        if not names:
            if not _is_json(path):
                orphan_paths.append(path)
            continue
        if _is_json(path) and captioned_names.issuperset(names):
            continue
        if caption := _read_sidecar(path, unused):
            entries += [_Entry(str(path), name, caption) for name in names]
            captioned_names.update(names)
    if entries:  # otherwise the directory's text files are not captions
        for path in orphan_paths:
            if caption := _read_sidecar(path, unused=defaultdict(list)):
                entries.append(_Entry(str(path), None, caption))
    return entries


def _is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def _read_sidecar(path: Path, unused: _UnusedEntries) -> str | None:
    """Return the file's caption, if it has one. A JSON file may hold anything, so its failures are not counted."""
    try:
        if not path.is_file():
            return None
        if path.stat().st_size > MAX_SIDECAR_BYTES:
            reason = f"are over {MAX_SIDECAR_BYTES:,} bytes"
        else:
            text = path.read_text(encoding="utf-8-sig").strip()
            if _is_json(path):
                return parse_caption((_parse_json_object(text) or {}).get("caption"))
            if "\0" not in text:
                return text if is_caption(text) else None
            reason = "are not UTF-8 text"
    except UnicodeDecodeError:
        reason = "are not UTF-8 text"
    except OSError as error:
        reason = f"cannot be read ({error.strerror})"
    if not _is_json(path):
        unused[reason].append(str(path))
    return None
