import re
from dataclasses import fields, replace

import cv2
import numpy as np
import pytest
from support.commands import REPOSITORY_ROOT
from support.runs import get_sorted_rows

from sketchpair import Sketch
from sketchpair.runs.schema import IS_FIRST_ROW_OF_PHOTO, SCHEMA, Row, rows_to_table, table_to_rows


def test_rows_survive_a_round_trip(shared_run):
    table = shared_run.table()
    assert rows_to_table(table_to_rows(table)).equals(table)
    assert [field.name for field in fields(Row)] == table.column_names


def test_docs_define_every_column():
    docs_table = (REPOSITORY_ROOT / "docs/formats.md").read_text().partition("| Column |")[2].partition("\n\n")[0]
    first_cells = [line.split("|")[1] for line in docs_table.splitlines()[2:]]
    documented_names = [name for cell in first_cells for name in re.findall(r"`(\w+)`", cell)]
    assert sorted(documented_names) == sorted(SCHEMA.names)


def test_outline_column_covers_the_object(shared_run):
    for row in table_to_rows(shared_run.table().filter(IS_FIRST_ROW_OF_PHOTO)):
        polygons = [np.reshape(polygon, (-1, 2)).astype(np.int32) for polygon in row.outline]
        mask = cv2.fillPoly(np.zeros((row.height, row.width), np.uint8), polygons, 1) > 0
        expected_mask = shared_run.read_pixels(row, 0).min(2) < 160
        assert (mask & expected_mask).sum() / (mask | expected_mask).sum() > 0.85


def test_name_column_has_the_users_label(pair, image_directory, tmp_path):
    (tmp_path / "labels.csv").write_text("photo,category\n2.png,Koi_carp\n3.png,HOUSE")
    options = {"label_map": "koi carp=fish,lynx=clock", "categories": "lynx,fish,house"}
    run = pair(image_directory, k=1, out=tmp_path / "run", labels=tmp_path / "labels.csv", **options)
    assert [(row["name"], row["category"]) for row in get_sorted_rows(run)[1:]] == [
        ("lynx", "clock"),
        ("Koi carp", "fish"),
        ("house", "house"),
    ]


@pytest.mark.parametrize(
    ("algorithm_version", "mirrored", "expected_slope"), [(4, True, 1), (4, False, -1), (3, True, -1)]
)
def test_oriented_sketch_is_mirrored_from_algorithm_version_4(shared_run, algorithm_version, mirrored, expected_slope):
    (row,) = table_to_rows(shared_run.table()[:1])
    line = Sketch.from_strokes([[(0, 0), (100, 0)]])
    row = replace(row, strokes=line, turned=315, mirrored=mirrored, algorithm_version=algorithm_version)
    ((dx, dy),) = np.diff(row.oriented_sketch.points, axis=0)
    assert dy / dx == pytest.approx(expected_slope)
