"""Exclusion files: CSVs of the photos, objects and pairs that the user keeps out of an export.

A line may match no pair because its sketch or object has since been replaced. Such lines are counted in a warning.
A line that could still refer to a pair of the run raises an error, since the export would include that pair.
"""

import re
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

from ..errors import InputWarning, InvalidInputError, format_truncated_list
from ..io.csv_files import unescape_formula
from ..io.storage import PathLike
from ..sources.photo_names import PhotoNameIndex
from ..sources.tables import PHOTO_HEADINGS, read_table

_SKETCH_ID_HEADINGS = ("sketchid sketchids sketch", "keyid drawingid")
_SPREADSHEET_DIGITS = 15  # the significant digits that a spreadsheet keeps. Quick, Draw!'s ids have 16
_SCIENTIFIC_NOTATION = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)
_ZERO_PADDED = re.compile(rf"\d{{{_SPREADSHEET_DIGITS}}}0+")
_INTEGER = re.compile(r"\d+(\.0+)?")
_ROUNDED_ADVICE = "A spreadsheet has rounded that id. Save the file from the report again, or import its ids as text."
_DEFAULT_ADVICE = "Correct it, or leave the sketch out to exclude the whole photo."


class _RowPattern(NamedTuple):
    """Values of these columns of a run, as text. An empty field matches every row."""

    photo: str
    sketch_id: str
    rank: str
    object: str


@dataclass(frozen=True)
class _Line:
    """A line of an exclusion file.

    Attributes:
        pattern: The rows that it excludes.
        location: Its file and line number, for messages.
        must_match: True if no heading identifies the sketch column, so that its cell could be a comment.
    """

    pattern: _RowPattern
    location: str
    must_match: bool


class ExclusionFilter:
    """Matches a run's rows against exclusion files, and records which lines have matched.

    Args:
        paths: The exclusion files.
        name_index: Resolves the photo names in them.

    Raises:
        InvalidInputError: If a file is empty or malformed, or names a photo that the run lacks.
    """

    def __init__(self, paths: Sequence[PathLike], name_index: PhotoNameIndex) -> None:
        self._lines_by_path = {path: list(_read_lines(path, name_index)) for path in paths}
        self._patterns = {line.pattern for lines in self._lines_by_path.values() for line in lines}
        self._matched_patterns: set[_RowPattern] = set()
        # The run's sketch ids, for the photos whose lines have an id. "" stands for all photos.
        self._photos_with_id_patterns = {pattern.photo for pattern in self._patterns if pattern.sketch_id}
        self._sketch_ids_by_photo: dict[str, set[str]] = defaultdict(set)

    def match_row(self, row: Mapping[str, Any]) -> bool:
        """Return whether a line excludes `row`, which has `photo`, `sketch_id`, `rank` and `object`."""
        if not self._patterns:
            return False
        for photo in self._photos_with_id_patterns & {row["photo"], ""}:
            self._sketch_ids_by_photo[photo].add(row["sketch_id"])
        # A pattern that matches has either the row's value or "" in each field.
        field_choices = [(str(row[name]), "") for name in _RowPattern._fields]
        matched_patterns = self._patterns.intersection(product(*field_choices))
        self._matched_patterns |= matched_patterns
        return bool(matched_patterns)

    def check_unmatched_lines(self, skipped_photos: Collection[str]) -> None:
        """Warn of the lines that matched no row. Call this after passing every row of the run to `match_row`.

        Args:
            skipped_photos: Photos without pairs, whose lines are ignored.

        Raises:
            InvalidInputError: If an unmatched line has a rounded id or a sketch column without a heading, or if no line
                of its file matched.
        """
        for path, all_lines in self._lines_by_path.items():
            lines = [line for line in all_lines if line.pattern.photo not in skipped_photos]
            unmatched_lines = [line for line in lines if line.pattern not in self._matched_patterns]
            if not unmatched_lines:
                continue
            if rounded_lines := self._find_rounded_ids(unmatched_lines):
                raise _create_unmatched_error(rounded_lines, _ROUNDED_ADVICE)
            none_matched = len(unmatched_lines) == len(lines)
            if invalid_lines := [line for line in unmatched_lines if line.must_match or none_matched]:
                may_be_rounded = _ZERO_PADDED.fullmatch(invalid_lines[0].pattern.sketch_id)
                raise _create_unmatched_error(invalid_lines, _ROUNDED_ADVICE if may_be_rounded else _DEFAULT_ADVICE)
            line_numbers = format_truncated_list(line.location.rpartition(", ")[2] for line in unmatched_lines)
            message = (
                f"{path}: rows that match no pair, since the run no longer has that sketch or object: "
                f"{len(unmatched_lines):,} of {len(all_lines):,} ({line_numbers}). The other rows are applied."
            )
            warnings.warn(message, InputWarning, stacklevel=2)

    def _find_rounded_ids(self, lines: Sequence[_Line]) -> list[_Line]:
        """Return the `lines` whose id is in scientific notation, or is a spreadsheet's form of an id of its photo."""
        values_by_photo = {
            photo: {value for sketch_id in self._sketch_ids_by_photo[photo] for value in _list_rounded_ids(sketch_id)}
            for photo in {line.pattern.photo for line in lines}
        }

        def is_rounded(pattern: _RowPattern) -> bool:
            if _INTEGER.fullmatch(pattern.sketch_id):
                return float(pattern.sketch_id) in values_by_photo[pattern.photo]
            return bool(_SCIENTIFIC_NOTATION.fullmatch(pattern.sketch_id))

        return [line for line in lines if is_rounded(line.pattern)]


def _list_rounded_ids(sketch_id: str) -> list[float]:
    """Return the numbers that a spreadsheet may save for `sketch_id`: exact, truncated and rounded."""
    if not _INTEGER.fullmatch(sketch_id):
        return []
    truncated = sketch_id[:_SPREADSHEET_DIGITS].ljust(len(sketch_id), "0")
    return [float(sketch_id), float(truncated), float(f"{float(sketch_id):.{_SPREADSHEET_DIGITS}g}")]


def _create_unmatched_error(lines: Sequence[_Line], advice: str) -> InvalidInputError:
    first_line, *other_lines = lines
    fields = ", ".join(f"{name} {value!r}" for name, value in first_line.pattern._asdict().items() if value)
    suffix = f" Nor do {format_truncated_list(line.location for line in other_lines)}." if other_lines else ""
    return InvalidInputError(f"{first_line.location} matches no pair of the run: {fields}. {advice}{suffix}")


def _read_lines(path: PathLike, name_index: PhotoNameIndex) -> Iterator[_Line]:
    table = read_table(path, PHOTO_HEADINGS, _SKETCH_ID_HEADINGS, name_index)
    photo_column, sketch_column = table.find_main_columns(PHOTO_HEADINGS, _SKETCH_ID_HEADINGS)
    rank_column, object_column = table.find_column("rank"), table.find_column("object")
    has_sketch_heading = bool(table.headings) and sketch_column is not None
    if sketch_column is None:
        sketch_column = table.find_column("id")
    if not table.rows:
        raise InvalidInputError(f"{path} has no rows, so nothing would be excluded.")
    for row in table.rows:
        sketch_id = unescape_formula(row[sketch_column])
        if sketch_id and table.has_extra_cells(row):
            raise InvalidInputError(f"{row.location} has more cells than there are headings. Give one sketch per row.")
        photo = name_index.find_photo(row[photo_column], row.location)
        if photo is None and (row[photo_column] or not sketch_id):
            raise InvalidInputError(
                f"{row.location}: the run has no photo {row[photo_column]!r}, so nothing would be excluded. "
                "Correct the row, or remove it. The columns are 'photo' and, optionally, 'sketch_id'."
            )
        rank, object_index = ("", "") if sketch_id else (row[rank_column], row[object_column])
        if not all(cell.isdecimal() for cell in (rank, object_index) if cell):
            raise InvalidInputError(
                f"{row.location}: rank and object must be integers, got {rank!r} and {object_index!r}."
            )
        pattern = _RowPattern(photo or "", sketch_id, rank, object_index)
        yield _Line(pattern, row.location, must_match=bool(sketch_id) and not has_sketch_heading)
