"""CSV files as users write them: detecting the heading row, finding columns by heading, and parsing boxes.

A heading group is a string of space-separated synonyms, in the form that `normalize_label` returns. Functions take
several groups in descending priority.
"""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..categories import normalize_label
from ..errors import InputWarning, InvalidInputError, format_truncated_list
from ..geometry import Box
from ..images.discovery import IMAGE_SUFFIXES
from ..io.csv_files import read_csv_rows
from ..io.storage import PathLike
from .annotation import check_pixel_box
from .photo_names import PhotoNameIndex

PHOTO_HEADINGS = (
    "photo image img picture file filename path filepath imagepath imgpath photopath imagename imgname photoname "
    "imagefile imagefilename relativepath",
    "name imageid photoid stem",
)
CATEGORY_HEADINGS = ("category label class classname labelname categoryname", "labels categories classes tag")
BOX_ADVICE = "Write a box as four columns with the headings x0, y0, x1, y1, in pixels of the upright photo."

_MAX_HEADING_SEARCH_ROWS = 20
# A line inside a quoted cell that starts with a photo's filename, which indicates an unclosed quote.
_EMBEDDED_ROW = re.compile(
    rf"[\r\n][^,;\t\r\n]+({'|'.join(map(re.escape, sorted(IMAGE_SUFFIXES)))}) *[,;\t]", re.IGNORECASE
)

# The four headings of a box, in column order.
_XYXY_LAYOUTS = ("x0 y0 x1 y1", "xmin ymin xmax ymax", "x1 y1 x2 y2", "left top right bottom", "xtl ytl xbr ybr")
_XYWH_LAYOUTS = (
    "x y w h",
    "x y width height",
    "left top width height",
    "xmin ymin width height",
    "bboxx bboxy bboxwidth bboxheight",
)
_BOX_HEADING = re.compile(r"b?box(es)?|boundingbox|(b?box)?([xy](\d|min|max|cent(er|re)|c)?|c[xy])|left|top")
_NUMERIC_CELL = re.compile(r"-?[\d.,]+")
_COORDINATE = re.compile(r"-?\d{1,9}([.,]\d*)?([eE][+-]?0?\d)?")
_AMBIGUOUS_COORDINATE = re.compile(r"[1-9]\d?,\d{3}")  # 10,5 has a decimal comma, but 1,234 may be over a thousand


@dataclass(frozen=True)
class TableRow:
    """One row of a table. Indexing it by None, or past its last cell, gives an empty string.

    Attributes:
        location: The file and line, for messages.
        cells: The values, from left to right.
    """

    location: str
    cells: list[str]

    def __getitem__(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""


@dataclass(frozen=True)
class Table:
    """A CSV file, without the columns that are entirely empty.

    Attributes:
        path: The file.
        headings: The cells of the heading row, or an empty list if there is none.
        rows: The rows below the headings.
    """

    path: Path
    headings: list[str]
    rows: list[TableRow]

    def find_column(self, *heading_groups: str) -> int | None:
        """Return the index of the column whose heading is in the first group that matches any, or None.

        Raises:
            InvalidInputError: If that group matches several columns.
        """
        for group in heading_groups:
            columns = [
                column for column, heading in enumerate(self.headings) if _normalize_heading(heading) in group.split()
            ]
            if len(columns) > 1:
                headings = format_truncated_list(self.headings[column] for column in columns)
                raise InvalidInputError(f"{self.path}: these headings are synonyms, so keep only one: {headings}.")
            if columns:
                return columns[0]
        return None

    def find_main_columns(self, key_headings: Sequence[str], value_headings: Sequence[str]) -> tuple[int, int | None]:
        """Return the indices of the key column and the value column: the first two if there are no headings.

        If no heading is in `key_headings`, the key is the first other column that has a heading.

        Raises:
            InvalidInputError: If a column is ambiguous.
        """
        if not self.headings:
            return 0, 1
        key_column = self.find_column(*key_headings)
        value_column = self.find_column(*value_headings)
        if key_column is None:
            candidates = (column for column, heading in enumerate(self.headings) if heading and column != value_column)
            key_column = next(candidates, len(self.headings))
        return key_column, value_column

    def has_extra_cells(self, row: TableRow) -> bool:
        """Return whether `row` has a value beyond the last heading or, with no headings, beyond the second column."""
        column_count = max((column + 1 for column, heading in enumerate(self.headings) if heading), default=2)
        return any(row.cells[column_count:])


def read_table(
    path: PathLike,
    key_headings: Sequence[str],
    value_headings: Sequence[str],
    name_index: PhotoNameIndex | None = None,
) -> Table:
    """Read a CSV file, and detect its heading row. Rows above the headings, such as a title, are dropped.

    Args:
        path: A UTF-8 file with any common delimiter.
        key_headings: The heading groups of the key column, which is usually the photo.
        value_headings: The heading groups of the value column.
        name_index: The photos that rows refer to. With it, a row above the first photo needs only one of the two
            headings to be the heading row.

    Raises:
        InvalidInputError: If the file is missing, is not UTF-8 or has an unclosed quote.
    """
    path = Path(path)
    rows = _read_rows(path)
    heading_index = _find_heading_row(rows, key_headings, value_headings, name_index)
    rows = rows[heading_index or 0 :]
    used_columns = sorted({column for row in rows for column, cell in enumerate(row.cells) if cell})
    rows = [TableRow(row.location, [row[column] for column in used_columns]) for row in rows]
    if heading_index is None:
        return Table(path, [], rows)
    return Table(path, rows[0].cells, rows[1:])


def warn_unmatched_rows(path: PathLike, unmatched_names: Sequence[str], collection: str) -> None:
    """Warn if rows of the file `path` have `unmatched_names`, which are no photos of `collection`, as "the run"."""
    if unmatched_names:
        examples = format_truncated_list(map(repr, unmatched_names))
        message = f"{path}: rows that match no photo of {collection}: {len(unmatched_names):,} ({examples})."
        warnings.warn(message, InputWarning, stacklevel=2)


def _read_rows(path: Path) -> list[TableRow]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = [TableRow(f"{path}, line {line}", cells) for line, cells in read_csv_rows(file, str(path))]
    except UnicodeDecodeError as error:
        raise InvalidInputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
    except FileNotFoundError as error:
        raise InvalidInputError(f"{path} does not exist.") from error
    for row in rows:
        if any(map(_EMBEDDED_ROW.search, row.cells)):
            raise InvalidInputError(f"{row.location}: a quote opens here and encloses the rows below it. Close it.")
    return rows


def _find_heading_row(
    rows: Sequence[TableRow],
    key_headings: Sequence[str],
    value_headings: Sequence[str],
    name_index: PhotoNameIndex | None,
) -> int | None:
    key_words = set(" ".join(key_headings).split())
    value_words = set(" ".join(value_headings).split())
    heading_index = None
    for index, row in enumerate(rows[:_MAX_HEADING_SEARCH_ROWS]):
        words = set(map(_normalize_heading, row.cells))
        if words & key_words and words & value_words:
            return index
        if name_index is None:
            continue
        has_heading = bool(words & (key_words | value_words))
        # A heading such as `x` may also be a photo's stem, but it is never a whole filename.
        if any(cell in name_index for cell in row.cells if "." in cell or not has_heading):
            break
        is_title = _count_values(row) == 1 and index + 1 < len(rows) and _count_values(rows[index + 1]) > 1
        if has_heading and not is_title:
            heading_index = index
    return heading_index


def _normalize_heading(heading: str) -> str:
    return normalize_label(heading).strip("#:")


def _count_values(row: TableRow) -> int:
    return sum(map(bool, row.cells))


@dataclass(frozen=True)
class BoxColumns:
    """The four columns of a table that hold a box.

    Attributes:
        indices: The columns of x0, y0, x1 and y1, or of x0, y0, width and height.
        is_xywh: Whether the last two are the width and the height.
    """

    indices: Sequence[int | None]
    is_xywh: bool

    def parse_box(self, row: TableRow) -> Box | None:
        """Return the box of `row` as x0, y0, x1, y1 in pixels, or None if its four cells are empty.

        Raises:
            InvalidInputError: If a cell is not a number, or the box is not valid.
        """
        cells = [row[column] for column in self.indices]
        if not any(cells):
            return None
        for cell in cells:
            if not _COORDINATE.fullmatch(cell) or _AMBIGUOUS_COORDINATE.fullmatch(cell):
                raise InvalidInputError(f"{row.location}: {cell!r} is not a plain number. {BOX_ADVICE}")
        x0, y0, x1, y1 = (float(cell.replace(",", ".")) for cell in cells)
        box = (x0, y0, x0 + x1, y0 + y1) if self.is_xywh else (x0, y0, x1, y1)
        check_pixel_box(box, row.location, BOX_ADVICE)
        return box


def find_box_columns(table: Table) -> BoxColumns | None:
    """Return the box columns of `table`, or None if it has no boxes.

    Raises:
        InvalidInputError: If it appears to have boxes, but its headings do not show their format.
    """
    for layout in (*_XYXY_LAYOUTS, *_XYWH_LAYOUTS):
        indices = [table.find_column(heading) for heading in layout.split()]
        if None not in indices:
            return BoxColumns(indices, is_xywh=layout in _XYWH_LAYOUTS)
    if box_headings := [heading for heading in table.headings if _BOX_HEADING.fullmatch(normalize_label(heading))]:
        raise InvalidInputError(f"{table.path}: the box format of {', '.join(box_headings)} is ambiguous. {BOX_ADVICE}")
    if not table.headings:
        for row in table.rows:
            if sum(bool(_NUMERIC_CELL.fullmatch(cell)) for cell in row.cells[1:]) >= 4:
                raise InvalidInputError(f"{row.location}: these numbers have no headings. {BOX_ADVICE}")
    return None
