"""Photo-level labels, from directory names or a CSV file, and the label map that assigns labels to categories."""

import logging
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from ..categories import normalize_label
from ..errors import InvalidInputError, format_truncated_list
from ..geometry import Box
from ..io.directory_layout import find_category_directories
from ..io.storage import PathLike
from .annotation import Annotation
from .photo_names import PhotoNameIndex
from .stated_splits import normalize_split_column, normalize_split_directories
from .tables import (
    CATEGORY_HEADINGS,
    PHOTO_HEADINGS,
    Table,
    TableRow,
    find_box_columns,
    read_table,
    warn_unmatched_rows,
)

logger = logging.getLogger(__name__)

DIRECTORY_LABELS = "folders"  # the value of `labels` that takes them from directory names
DIRECTORY_LABELS_LOCATION = f"`labels={DIRECTORY_LABELS!r}`"
_MAP_KEY_HEADINGS = ("word from label source",)
_MAP_VALUE_HEADINGS = ("category to target",)

# Given the location of each label's first use, returns each label's annotation. See `LabelResolver.resolve_labels`.
type ResolveLabels = Callable[[Mapping[str, str]], Mapping[str, Annotation]]


@dataclass(frozen=True, slots=True)
class _LabelRow:
    """A label, a box or both for one photo, before the label is resolved."""

    location: str
    photo_name: str
    label: str | None
    box: Box | None = None


def read_labels(
    labels: PathLike, photo_names: Collection[str], resolve_labels: ResolveLabels, *, warn: bool = True
) -> dict[str, Annotation]:
    """Read at most one label and one box for each photo.

    Args:
        labels: `DIRECTORY_LABELS`, or a CSV file.
        photo_names: The photos' POSIX paths.
        resolve_labels: Converts labels to annotations.
        warn: Whether to report unmatched rows and the number of labeled photos.

    Returns:
        The annotation of each labeled photo, by name.

    Raises:
        InvalidInputError: If the file is malformed, no photo is labeled, or a photo has two labels or boxes.
    """
    if labels == DIRECTORY_LABELS:
        directory_labels = read_directory_labels({name: name for name in photo_names})
        rows = [_LabelRow(DIRECTORY_LABELS_LOCATION, name, label) for name, label in directory_labels.items()]
    else:
        rows = _read_label_rows(labels, photo_names, warn)
    annotations_by_label = resolve_labels({row.label: row.location for row in reversed(rows) if row.label})
    annotations: dict[str, Annotation] = {}
    for row in rows:
        annotation = replace(annotations_by_label[row.label] if row.label else Annotation(), box=row.box)
        previous = annotations.setdefault(row.photo_name, annotation)
        previous_class, object_class = previous.object_class, annotation.object_class
        if normalize_label(previous_class or "") != normalize_label(object_class or ""):
            raise InvalidInputError(
                f"{row.location}: {row.photo_name} is labelled both {previous_class} and {object_class}."
            )
        if previous.box != annotation.box:
            raise InvalidInputError(
                f"{row.location}: {row.photo_name} has a second box. Keep one box per photo, or use `annotations`."
            )
    return annotations


def read_directory_labels(paths: Mapping[str, str], allow_empty: bool = False) -> dict[str, str]:
    """Label each photo with its outermost directory that is not a split, as `train` and `cars_test` are.

    Args:
        paths: The POSIX path of each photo, by name.
        allow_empty: Whether it is acceptable that no photo is in such a directory.

    Returns:
        The label of each photo that has one, by name.

    Raises:
        InvalidInputError: If no photo has one, unless `allow_empty` is true.
    """
    normalized_paths = normalize_split_directories(paths)
    labels_by_path = find_category_directories(normalized_paths.values())
    labels = {name: labels_by_path[path] for name, path in normalized_paths.items() if path in labels_by_path}
    if not labels and not allow_empty:
        raise InvalidInputError(
            f"{DIRECTORY_LABELS_LOCATION} needs the photos in subdirectories that are named after their categories."
        )
    return labels


def read_split_column(path: Path, photo_names: Collection[str]) -> dict[str, str]:
    """Read the `split` column of a CSV file of labels or annotations.

    Returns:
        The normalized split of each photo that has one, by name. Empty for any other kind of file.

    Raises:
        InvalidInputError: If the file is malformed.
    """
    if not (path.is_file() and path.suffix.lower() in (".csv", ".tsv")):
        return {}
    name_index = PhotoNameIndex(photo_names)
    table = read_table(path, PHOTO_HEADINGS, CATEGORY_HEADINGS, name_index)
    split_column = table.find_column("split")
    if split_column is None:
        return {}
    photo_column, _ = table.find_main_columns(PHOTO_HEADINGS, CATEGORY_HEADINGS)
    cells = {name_index.find_photo(row[photo_column], row.location): row[split_column] for row in table.rows}
    return normalize_split_column({name: cell for name, cell in cells.items() if name and cell}, str(path))


def read_label_map(label_map: PathLike | Mapping[str, str]) -> dict[str, str]:
    """Parse the `label_map` parameter.

    Args:
        label_map: A mapping, a string such as `fox=dog,wolf=dog`, or a CSV file of two columns.

    Returns:
        The category of each label. The categories are not checked against a gallery.

    Raises:
        InvalidInputError: If the file is missing or malformed, or a label has two categories.
    """
    if isinstance(label_map, Mapping):
        return dict(label_map)
    if "=" in str(label_map) and not Path(label_map).is_file():
        entries = [[cell.strip() for cell in entry.split("=", 1)] for entry in str(label_map).split(",")]
        table = Table(Path(label_map), [], [TableRow("`label_map`", cells) for cells in entries])
    else:
        table = read_table(label_map, _MAP_KEY_HEADINGS, _MAP_VALUE_HEADINGS)
    label_column, category_column = table.find_main_columns(_MAP_KEY_HEADINGS, _MAP_VALUE_HEADINGS)
    categories: dict[str, str] = {}
    for row in table.rows:
        label, category = row[label_column], row[category_column]
        if label and categories.setdefault(label, category) != category:
            raise InvalidInputError(f"{row.location}: {label} is mapped to both {categories[label]} and {category}.")
    return categories


def _read_label_rows(path: PathLike, photo_names: Collection[str], warn: bool) -> list[_LabelRow]:
    name_index = PhotoNameIndex(photo_names)
    table = read_table(path, PHOTO_HEADINGS, CATEGORY_HEADINGS, name_index)
    photo_column, label_column = table.find_main_columns(PHOTO_HEADINGS, CATEGORY_HEADINGS)
    box_columns = find_box_columns(table)
    if label_column is None and box_columns is None:
        if len(table.headings) != 2 or table.find_column("split") is not None:
            raise InvalidInputError(
                f"{path} needs a column with the heading 'category', got {format_truncated_list(table.headings)}."
            )
        label_column = 1 - photo_column
    label_rows, unmatched_names = [], []
    for row in table.rows:
        label = row[label_column] or None
        box = box_columns.parse_box(row) if box_columns else None
        photo_name = name_index.find_photo(row[photo_column], row.location)
        if photo_name is None:
            unmatched_names.append(row[photo_column])
        elif label or box:
            label_rows.append(_LabelRow(row.location, photo_name, label, box))
    if not label_rows:
        raise InvalidInputError(f"{path} labels none of the photos. It needs two columns: photo and category.")
    if warn:
        warn_unmatched_rows(path, unmatched_names, "the input")
        labeled_count = len({row.photo_name for row in label_rows})
        if labeled_count < len(photo_names):
            logger.info(f"{path} labels {labeled_count:,} of {len(photo_names):,} photos.")
    return label_rows
