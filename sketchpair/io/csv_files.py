"""CSV files as spreadsheets save and open them, including the lists of skipped inputs."""

import csv
import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO

from ..errors import InvalidInputError
from ..overrides import share_across_threads
from .storage import write_file

MAX_CELL_LENGTH = 32_000_000  # characters. A raw Quick, Draw! sketch is one cell
_DELIMITERS = ",;\t"
_SAMPLE_LINE_COUNT = 50  # from which the delimiter is detected
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def read_csv_rows(file: IO[str], name: str) -> Iterator[tuple[int, list[str]]]:
    """Read a table that is delimited by commas, semicolons or tabs.

    Args:
        file: A text file that was opened with `newline=""`.
        name: The file's name, for the error message.

    Yields:
        The 1-based number of a row's first line, and its stripped cells. Blank rows and Excel's `sep=` are skipped.

    Raises:
        InvalidInputError: The quoting is malformed, or a cell is longer than `MAX_CELL_LENGTH`.
    """
    with _raise_field_size_limit():
        sample_lines = list(islice(file, _SAMPLE_LINE_COUNT))
        delimiter = max(_DELIMITERS, key=lambda candidate: _score_delimiter(sample_lines, candidate))
        reader = csv.reader(chain(sample_lines, file), delimiter=delimiter, skipinitialspace=True, strict=True)
        line_number = 1
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                if any(cells) and not cells[0].lower().startswith("sep="):
                    yield line_number, cells
                line_number = reader.line_num + 1
        except csv.Error as error:
            raise InvalidInputError(
                f"{name}, line {line_number}: a quote is misplaced, or the file is truncated ({error}). "
                'A cell that starts with " ends with one, and has "" for each inside it.'
            ) from error


def write_skip_reasons(path: Path, reasons: Mapping[str, str], name_column: str = "photo") -> None:
    """Write the skipped inputs, sorted by name.

    Args:
        path: The CSV file, which is replaced atomically.
        reasons: Maps each input's name to the reason why it was skipped.
        name_column: The header of the first column. That of the second is `reason`.
    """
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow((name_column, "reason"))
    writer.writerows((escape_formula(name), escape_formula(reasons[name])) for name in sorted(reasons))
    write_file(path, buffer.getvalue())


def read_skip_reasons(path: Path) -> dict[str, str]:
    """Return the `reasons` that `write_skip_reasons` wrote, or an empty dictionary if `path` does not exist."""
    if not path.exists():
        return {}
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = islice(read_csv_rows(file, str(path)), 1, None)
        return {unescape_formula(cells[0]): unescape_formula(cells[1]) for _, cells in rows}


def escape_formula(cell: str) -> str:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return "'" + cell if cell.lstrip("'").startswith(_FORMULA_PREFIXES) else cell


def unescape_formula(cell: str) -> str:
    """Invert `escape_formula`."""
    return cell[1:] if escape_formula(cell[1:]) == cell else cell


@share_across_threads
@contextmanager
def _raise_field_size_limit() -> Iterator[None]:
    """Raise the limit on a cell's length, which `csv` has only for the whole process, while a file is being read."""
    previous_limit = csv.field_size_limit()
    csv.field_size_limit(max(previous_limit, MAX_CELL_LENGTH))
    try:
        yield
    finally:
        csv.field_size_limit(previous_limit)


def _score_delimiter(lines: list[str], delimiter: str) -> tuple[int, int]:
    """Return how many rows `delimiter` splits, and how many have as many cells as the first of those."""
    try:
        cell_counts = [len(row) for row in csv.reader(lines, delimiter=delimiter) if len(row) > 1]
    except csv.Error:
        return 0, 0
    return (len(cell_counts), cell_counts.count(cell_counts[0])) if cell_counts else (0, 0)
