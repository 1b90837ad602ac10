"""The samples of a dataset, a list of images or a tar shard, in one form, and their names in a run."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import takewhile
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from ..errors import InvalidArgumentError, InvalidInputError, format_truncated_list
from ..io.walking import escape_filename

_DEFAULT_CAPTION_COLUMNS = ("caption", "text", "txt", "prompt")  # in descending priority
_MAX_LISTED_COLUMNS = 20


class ByteRange(NamedTuple):
    """The position of an encoded photo in a file.

    Attributes:
        file: The file's POSIX path, relative to the source's location.
        offset: The photo's first byte.
        size: Its length in bytes.
    """

    file: str
    offset: int
    size: int


@dataclass(frozen=True, slots=True)
class DatasetRecord:
    """One photo of a dataset.

    Attributes:
        name: Its name in the run. With a `row_number`, only a prefix until `assign_record_names` completes it.
        content: The encoded photo, or its position in a file.
        label: Its value in the label column.
        caption: Its value in the caption column.
        row_number: Its index in a dataset or a list. None in a shard.
        path: The path that the dataset gives its file.
        split: The split of the dataset that it came from.
        split_cell: Its value in a column named `split`.
        is_positional: Whether `name` depends on `row_number`.
    """

    name: str
    content: bytes | ByteRange
    label: str | None = None
    caption: str | None = None
    row_number: int | None = None
    path: str | None = None
    split: str | None = None
    split_cell: str | None = None
    is_positional: bool = False


@dataclass(frozen=True)
class ColumnNames:
    """The dataset columns that the user chose. The field names are stored in runs.

    In WebDataset shards a column is an extension, or a key of the `json` member.

    Attributes:
        image: The column of photos, or None to detect it.
        label: The column of labels, or None to read no labels.
        caption: The column of captions, or None to detect it.
    """

    image: str | None = None
    label: str | None = None
    caption: str | None = None

    def check_exist(self, available_columns: Collection[str]) -> None:
        """Raise InvalidArgumentError if a chosen column is not in `available_columns`."""
        for role, column in asdict(self).items():
            if column and column not in available_columns:
                raise InvalidArgumentError(
                    f"`{role}_column`: there is no column {column!r}. "
                    f"The columns are {format_truncated_list(available_columns, _MAX_LISTED_COLUMNS)}."
                )

    def select_caption_column(self, available_columns: Collection[str]) -> str | None:
        """Return the chosen caption column, or else the first conventional one in `available_columns`."""
        return self.caption or next((name for name in _DEFAULT_CAPTION_COLUMNS if name in available_columns), None)


def parse_caption(value: Any) -> str | None:
    """Return a cell as a caption, or None if it is empty or not text. Of a list, as COCO has, the first item counts."""
    if isinstance(value, list):
        value = next(iter(value), None)
    return (value.strip() or None) if isinstance(value, str) else None


def parse_label(value: Any, location: str, class_names: Sequence[str] = ()) -> str | None:
    """Return a cell as a label, or None if the photo is unlabeled.

    Args:
        value: A string, a class index, None, or a list of at most one of these.
        location: The row or member, for the error message.
        class_names: The name of each class index. Without them, the index itself is the label.

    Raises:
        InvalidInputError: If `value` has another type.
    """
    if isinstance(value, list) and len(value) < 2:
        value = next(iter(value), None)
    if not isinstance(value, str | int | None):
        raise InvalidInputError(f"`label_column` must hold one string or integer, but {location} has {value!r:.60}.")
    if isinstance(value, int):
        if value < 0:  # `datasets` uses -1 for no label
            return None
        return class_names[value] if class_names else str(value)
    return (value or "").strip() or None


def assign_record_names(records: Sequence[DatasetRecord]) -> tuple[list[DatasetRecord], Path | None]:
    """Give each record a unique name, and make its `path` relative to the directory that all of them share.

    A record's new name is its `name`, which is a prefix, followed by the first of these that is unique: its filename,
    its relative path, or its row number with its filename. A record with no `row_number` keeps its name.

    Returns:
        The records, and their common directory if it exists locally.
    """
    path_parts = [_split_path(record.path) for record in records]
    root_parts = _find_common_directory(path_parts)
    paths = [escape_filename("/".join(parts[len(root_parts) :])) for parts in path_parts]
    filenames = [path.rpartition("/")[2] for path in paths]
    filename_counts = Counter(record.name + filename for record, filename in zip(records, filenames))
    path_counts = Counter(record.name + path for record, path in zip(records, paths))
    named_records = []
    used_names = set(filename_counts)
    for record, path, filename in zip(records, paths, filenames):
        prefix = record.name
        if record.row_number is None:
            named_records.append(record)
        elif path and path_counts[prefix + path] == 1:
            name = filename if filename_counts[prefix + filename] == 1 else path
            named_records.append(replace(record, name=prefix + name, path=path))
        else:
            name = f"{record.row_number:08d}_{filename}".rstrip("_")
            while prefix + name in used_names:
                name = f"{record.row_number:08d}_{name}"
            used_names.add(prefix + name)
            named_records.append(replace(record, name=prefix + name, path=path or name, is_positional=True))
    root = Path("/".join(root_parts))
    return named_records, root.resolve() if root_parts and root.is_dir() else None


def _split_path(path: str | None) -> list[str]:
    """Return the parts of `path`. `datasets` writes a member of an archive as `zip://MEMBER::ARCHIVE`."""
    inner_path = (path or "").partition("::")[0].rpartition("://")[2]
    return PureWindowsPath(inner_path).as_posix().split("/") if inner_path else []


def _find_common_directory(path_parts: Sequence[Sequence[str]]) -> list[str]:
    """Return the parts of the deepest directory that contains every non-empty path."""
    directories = {tuple(parts[:-1]) for parts in path_parts if parts}
    common_levels = takewhile(lambda names: len(set(names)) == 1, zip(*directories))
    return [names[0] for names in common_levels]
