"""The items of a photo index: each photo of a directory, or each object of a run."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from ..errors import InputWarning, UnreadableImageError, format_truncated_list
from ..io.storage import compute_digest
from ..runs.run import Run
from ..runs.schema import FINGERPRINT_COLUMNS, Row, check_photo_unchanged, select_best_rows
from ..sources.annotation import Annotation
from ..sources.directory import DirectorySource
from ..sources.source import FileFingerprint, SourcePhoto

_COLUMNS = [
    "photo",
    "object",
    "box",
    "outline",
    "category",
    "borrowed",
    "confident",
    "located_by",
    *FINGERPRINT_COLUMNS,
]
_MAX_LISTED_PHOTOS = 20


@dataclass(frozen=True, slots=True)
class IndexItem:
    """One object to index.

    Attributes:
        key: Its key in the cache, which changes whenever its features would.
        photo: Its undecoded photo.
        annotation: Its category, box and outline in a run, or None to locate the photo's main object.
        fingerprint: The fingerprint of the photo that the run paired, or None outside a run.
    """

    key: str
    photo: SourcePhoto
    annotation: Annotation | None = None
    fingerprint: FileFingerprint | None = None

    @classmethod
    def from_row(cls, run: Run, row: Row) -> IndexItem:
        """Return the item for the object of `row`."""
        return _create_run_item(run, row.to_dict(_COLUMNS))

    def check_unchanged(self) -> None:
        """Raise UnreadableImageError if the photo is not the one that the run paired."""
        if self.fingerprint:
            check_photo_unchanged(self.photo, self.fingerprint)


def list_directory_items(directory: Path) -> list[IndexItem]:
    """Return an item for each photo under `directory`, keyed by its name, size and modification time.

    Raises:
        InvalidInputError: `directory` is missing or has no photos.
    """
    source, items = DirectorySource(directory), []
    for name in source.list_names():
        photo = source.get_photo(name)
        path = Path(photo.path)
        status = path.stat() if path.exists() else None
        items.append(IndexItem(compute_digest(name, status and (status.st_size, status.st_mtime_ns)), photo))
    return items


def list_run_items(run: Run, reviewed: bool = True) -> list[IndexItem]:
    """Return an item for each object of a run.

    Args:
        run: The run to read.
        reviewed: Whether to apply the review, rather than take the objects as `pair` wrote them.

    Warns:
        InputWarning: Photos were deleted or replaced after they were paired. They are omitted even if they are cached.
    """
    items, skip_reasons = [], {}
    for _, table in run.tables(_COLUMNS) if reviewed else run.read_raw_tables(_COLUMNS):
        shard_items = (_create_run_item(run, values) for values in select_best_rows(table).to_pylist())
        for name, group in groupby(shard_items, lambda item: item.photo.name):
            photo_items = list(group)
            try:
                photo_items[0].check_unchanged()
            except UnreadableImageError as error:
                skip_reasons[name] = str(error)
            else:
                items += photo_items
    warn_skipped_photos(skip_reasons)
    return items


def warn_skipped_photos(skip_reasons: Mapping[str, str]) -> None:
    """Warn of the photos that a search omits, if there are any. `skip_reasons` is keyed by photo name."""
    if skip_reasons:
        descriptions = (f"{name} ({reason})" for name, reason in sorted(skip_reasons.items()))
        message = f"Skipped photos: {format_truncated_list(descriptions, _MAX_LISTED_PHOTOS)}."
        warnings.warn(message, InputWarning, stacklevel=2)


def _create_run_item(run: Run, values: Mapping[str, Any]) -> IndexItem:
    """Create an item from the _COLUMNS of an object's best row."""
    outline = values["outline"] and tuple(tuple(polygon) for polygon in values["outline"])
    category = None if values["borrowed"] or values["confident"] is False else values["category"]
    # With `match="edges"` the box is the whole frame, so the main object has yet to be located.
    is_located = values["located_by"] != "frame"
    return IndexItem(
        key=compute_digest(values["photo_sha256"], values["box"], outline),
        photo=run.source.get_photo(values["photo"]),
        annotation=Annotation(category, tuple(values["box"]), outline) if is_located else None,
        fingerprint=FileFingerprint(*(values[name] for name in FINGERPRINT_COLUMNS)),
    )
