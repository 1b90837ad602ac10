import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sketchpair.errors import InvalidInputError
from sketchpair.io.csv_files import (
    escape_formula,
    read_csv_rows,
    read_skip_reasons,
    unescape_formula,
    write_skip_reasons,
)


def read_rows(text):
    return list(read_csv_rows(io.StringIO(text), "table.csv"))


@pytest.mark.parametrize("delimiter", ",;\t")
def test_rows_have_the_number_of_their_first_line(delimiter):
    text = 'sep=|\na| b \n\n"c\nd"|e\nf|g\n'.replace("|", delimiter)
    assert read_rows(text) == [(2, ["a", "b"]), (4, ["c\nd", "e"]), (6, ["f", "g"])]


def test_an_unclosed_quote_is_reported_with_its_line():
    with pytest.raises(InvalidInputError, match=r"table\.csv, line 2"):
        read_rows('a,b\nc,"d\n')


def test_a_cell_over_the_default_limit_is_read_and_the_limit_is_restored():
    limit = csv.field_size_limit()
    assert read_rows("a;" + "x" * (limit + 1)) == [(1, ["a", "x" * (limit + 1)])]
    assert csv.field_size_limit() == limit


@given(st.text("'=+-@a"))
def test_an_escaped_cell_is_never_a_formula_and_round_trips(cell):
    assert not escape_formula(cell).startswith(tuple("=+-@"))
    assert unescape_formula(escape_formula(cell)) == cell


def test_skip_reasons_round_trip_without_formulas(tmp_path):
    reasons = {"=1+1.png": "empty file", "a, b.jpg": '-"quoted"'}
    write_skip_reasons(tmp_path / "skipped.csv", reasons)
    assert "\n=" not in (tmp_path / "skipped.csv").read_text()
    assert read_skip_reasons(tmp_path / "skipped.csv") == reasons
