"""The labels and annotations that the user has given a run, by photo id. They apply until they are replaced."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..io.parquet import read_versioned_table, write_versioned_table
from ..io.walking import escape_filename
from ..sources.annotation import Annotation
from .directory import LABELS_FILENAME

LABELS_FORMAT_VERSION = 1
_FLOAT_LIST = pa.list_(pa.float64())
_KEY_COLUMNS = ("origin", "relative_origin", "photo_id", "photo")
_SCHEMA = pa.schema(
    dict.fromkeys(_KEY_COLUMNS, pa.string())
    | {
        "category": pa.string(),
        "box": _FLOAT_LIST,
        "outline": pa.list_(_FLOAT_LIST),
        "frame": _FLOAT_LIST,
        "label": pa.string(),
        "choices": pa.list_(pa.string()),
        "confidence": pa.float64(),
    }
)


@dataclass(frozen=True)
class LabelOrigin:
    """A source of labels: a file, the directory names, or a dataset's column.

    Attributes:
        name: A file's absolute path, or the name of one of the constants below.
        relative_path: A file's path from the photos, which identifies it after the whole project has moved.
    """

    name: str
    relative_path: str | None = None

    @classmethod
    def from_path(cls, path: Path, images: Path) -> LabelOrigin:
        """Return the origin for the file at `path`, with the photos at `images`. Both paths are absolute."""
        relative_path = os.path.relpath(path, images) if path.drive == images.drive else str(path)
        return cls(escape_filename(str(path)), escape_filename(relative_path))


DIRECTORY_ORIGIN = LabelOrigin("folders")
COLUMN_ORIGIN = LabelOrigin("column")


@dataclass(frozen=True, slots=True)
class LabelEntry:
    """What one origin states of one photo.

    Attributes:
        photo: The photo's name when it was labeled.
        annotations: Its label or its objects. Empty means that it has no object.
    """

    photo: str
    annotations: tuple[Annotation, ...]


class LabelStore:
    """Entries by origin, in ascending priority: directories, a dataset's column, and then files, latest last."""

    def __init__(self) -> None:
        self._entries: dict[LabelOrigin, dict[str, LabelEntry]] = {DIRECTORY_ORIGIN: {}, COLUMN_ORIGIN: {}}

    @classmethod
    def load(cls, directory: Path) -> LabelStore:
        """Read the labels of the run in `directory`, which must have the file.

        Raises:
            CorruptDataError: The file is damaged.
            FormatVersionError: A later release wrote it.
        """
        advice = "Restore it, or delete it and pass `labels` or `annotations` again."
        table = read_versioned_table(directory / LABELS_FILENAME, LABELS_FORMAT_VERSION, advice)
        return cls.from_rows(table.to_pylist())

    @classmethod
    def from_rows(cls, rows: Iterable[Mapping[str, Any]]) -> LabelStore:
        """Build a store from rows of the file, one per annotation. An empty annotation stands for no object."""
        store = cls()
        for (origin_name, relative_path, photo_id, photo), group in groupby(rows, itemgetter(*_KEY_COLUMNS)):
            parsed = map(_parse_annotation, group)
            annotations = tuple(annotation for annotation in parsed if annotation != Annotation())
            origin = LabelOrigin(origin_name, relative_path)
            store._entries.setdefault(origin, {})[photo_id] = LabelEntry(photo, annotations)
        return store

    def save(self, directory: Path) -> None:
        """Replace the labels of the run in `directory` atomically."""
        rows = [
            dict(zip(_KEY_COLUMNS, (origin.name, origin.relative_path, photo_id, entry.photo)))
            | {name: getattr(annotation, name) for name in _SCHEMA.names[len(_KEY_COLUMNS) :]}
            for origin, entries in self._entries.items()
            for photo_id, entry in entries.items()
            for annotation in entry.annotations or (Annotation(),)
        ]
        write_versioned_table(directory / LABELS_FILENAME, pa.Table.from_pylist(rows, _SCHEMA), LABELS_FORMAT_VERSION)

    def get_entries(self, origin: LabelOrigin) -> dict[str, LabelEntry]:
        """Return the entries of `origin`, by photo id."""
        entries: dict[str, LabelEntry] = {}
        for stored_origin in self._find_origins(origin):
            entries |= self._entries[stored_origin]
        return entries

    def replace_entries(
        self, origin: LabelOrigin, entries: Mapping[str, LabelEntry], photo_ids: Collection[str]
    ) -> None:
        """Replace the entries of one origin. A file also gets the highest priority.

        Args:
            origin: The origin that was read again.
            entries: What it states now, by photo id.
            photo_ids: The photos whose old entries are deleted. The others keep theirs, since they may return.
        """
        other_entries = _exclude_photos(self.get_entries(origin), photo_ids)
        if origin.relative_path is not None:
            for stored_origin in self._find_origins(origin):
                del self._entries[stored_origin]
        self._entries[origin] = other_entries | dict(entries)

    def remove_photos(self, photo_ids: Collection[str]) -> None:
        """Remove these photos' entries from every origin."""
        for origin, entries in self._entries.items():
            self._entries[origin] = _exclude_photos(entries, photo_ids)

    def list_files(self) -> list[LabelOrigin]:
        """Return the origins that are files, in ascending priority."""
        return [origin for origin in self._entries if origin.relative_path is not None]

    def merge_labels(self) -> dict[str, tuple[Annotation, ...]]:
        """Return one annotation for each labeled photo. Its label and its box may have different origins."""
        merged: dict[str, Annotation] = {}
        for entries in self._entries.values():
            for photo_id, entry in entries.items():
                for annotation in entry.annotations:
                    previous = merged.get(photo_id, annotation)
                    labeled = annotation if annotation.object_class else previous
                    merged[photo_id] = replace(labeled, box=annotation.box or previous.box)
        return {photo_id: (annotation,) for photo_id, annotation in merged.items()}

    def merge_annotations(self) -> dict[str, tuple[Annotation, ...]]:
        """Return each photo's objects, all from the latest file that lists the photo."""
        return {
            photo_id: entry.annotations for entries in self._entries.values() for photo_id, entry in entries.items()
        }

    def _find_origins(self, origin: LabelOrigin) -> list[LabelOrigin]:
        """Return the stored origins that have the name or the relative path of `origin`."""
        return [
            stored
            for stored in self._entries
            if stored.name == origin.name or (origin.relative_path and stored.relative_path == origin.relative_path)
        ]


def _exclude_photos(entries: Mapping[str, LabelEntry], photo_ids: Collection[str]) -> dict[str, LabelEntry]:
    return {photo_id: entry for photo_id, entry in entries.items() if photo_id not in photo_ids}


def _parse_annotation(row: Mapping[str, Any]) -> Annotation:
    return Annotation(**{field.name: _convert_lists_to_tuples(row.get(field.name)) for field in fields(Annotation)})


def _convert_lists_to_tuples(value: Any) -> Any:
    return tuple(map(_convert_lists_to_tuples, value)) if isinstance(value, list) else value
