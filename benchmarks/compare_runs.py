"""Check that two runs of the same photos have the same pairs.

Usage: python benchmarks/compare_runs.py EXPECTED ACTUAL

It compares every column exactly, and exits with status 1 on a difference.
"""

import argparse
import sys
from collections import Counter

from sketchpair import Run

KEY_COLUMNS = ("photo", "object", "rank")


def read_rows(run: Run) -> dict[tuple, dict]:
    rows = run.table().to_pylist()
    return {tuple(row[column] for column in KEY_COLUMNS): row for row in rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("expected", type=Run.open)
    parser.add_argument("actual", type=Run.open)
    args = parser.parse_args()
    expected_rows, actual_rows = read_rows(args.expected), read_rows(args.actual)
    difference_counts = Counter(
        column
        for key in expected_rows.keys() & actual_rows.keys()
        for column, value in expected_rows[key].items()
        if actual_rows[key][column] != value
    )
    difference_counts["rows in one run only"] = len(expected_rows.keys() ^ actual_rows.keys())
    difference_counts["skipped photos"] = len(args.expected.skipped.items() ^ args.actual.skipped.items())
    print(f"{len(expected_rows):,} rows; differences: {dict(+difference_counts) or 'none'}")
    sys.exit(1 if difference_counts.total() else 0)


if __name__ == "__main__":
    main()
