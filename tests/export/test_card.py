"""The dataset card's credits and licenses."""

import json
import re
import shutil

import pyarrow.parquet as pq
import pytest
from support.commands import REPOSITORY_ROOT
from support.runs import get_sorted_rows
from support.synthetic import SKETCHES, write_ndjson

from sketchpair import export_run, read_sketches
from sketchpair.errors import InvalidArgumentError
from sketchpair.export.card import escape_markdown
from sketchpair_hub import publish


def export_and_read_card(run, directory, **options):
    export_run(run, directory, **options)
    return (directory / "README.md").read_text()


@pytest.mark.slow
def test_quickdraw_sketches_are_credited_with_the_license_and_the_changes(pair, image_directory, tmp_path):
    gallery_path = write_ndjson(SKETCHES, tmp_path / "a.ndjson", with_keys=True)
    run = pair(image_directory, out=tmp_path / "run", sketches=gallery_path)
    card = export_and_read_card(run, tmp_path / "out", format="coco")
    for text in (card, (tmp_path / "out/annotations/train.json").read_text(), run.report.read_text()):
        assert all(phrase in text for phrase in ("Quick, Draw!", "creativecommons.org/licenses/by/4.0", "were changed"))
    assert {row["pool"] for row in get_sorted_rows(run)} == {10}
    with pytest.raises(InvalidArgumentError, match="`licence`"):
        export_run(run, tmp_path / "out", licence="MIT")


def test_custom_sketches_are_neither_credited_to_google_nor_filtered(pair, image_directory, tmp_path):
    records = [
        {"word": sketch.category, "key_id": index + 1, "recognized": False, "drawing": sketch.as_lists()}
        for index, sketch in enumerate(SKETCHES)
    ]
    (tmp_path / "a.ndjson").write_text("\n".join(map(json.dumps, records)))
    run = pair(image_directory, out=tmp_path / "run", sketches=tmp_path / "a.ndjson")
    assert {(row["source"], row["pool"]) for row in get_sorted_rows(run)} == {("custom", 24)}
    assert not re.search("Google|CC BY", export_and_read_card(run, tmp_path / "out") + run.report.read_text())


def test_attribution_persists_across_updates_is_escaped_and_can_be_overridden(pair, image_directory, tmp_path):
    pair(image_directory, out=tmp_path / "run", credit="<b>Class 4</b>", licence="CC0 1.0")
    run = pair(image_directory, out=tmp_path / "run")
    card = export_and_read_card(run, tmp_path / "out")
    assert "Class 4" in card
    assert "Licence: CC0 1.0." in card
    assert "<b>Class" not in card + run.report.read_text()
    assert "Licence: MIT." in export_and_read_card(run, tmp_path / "out", licence="MIT")


def test_markdown_syntax_is_escaped():
    assert not set(escape_markdown("<b>[x](http://a) | *y*")) & set("<>[]|*:")


def test_a_published_gallery_carries_its_attribution(pair, image_directory, gallery_path, tmp_path):
    publish(gallery_path, "me/gallery", dry_run=tmp_path / "upload", credit="Class 4")
    run = pair(image_directory, out=tmp_path / "run", sketches=tmp_path / "upload/sketches.parquet")
    assert "Credit: Class 4. No licence was stated." in export_and_read_card(run, tmp_path / "out")


def test_the_quickdraw_source_that_format_1_inferred_from_the_file_format_is_not_trusted(tmp_path):
    fixture_directory = shutil.copytree(REPOSITORY_ROOT / "tests/fixtures/v1", tmp_path / "v1")
    for path in (fixture_directory / "gallery.parquet", fixture_directory / "run/pairs/00000000.parquet"):
        table = pq.read_table(path)
        sources = [["quickdraw"] * len(table)]
        pq.write_table(table.set_column(table.column_names.index("source"), "source", sources), path)
    assert "Google" not in export_and_read_card(fixture_directory / "run", tmp_path / "out")
    assert {sketch.source for sketch in read_sketches(fixture_directory / "gallery.parquet")} == {"custom"}


def test_real_quickdraw_files_are_recognized_by_their_keys(data_directory):
    sketches = [
        *read_sketches(data_directory / "sketch-formats/simplified/cat.ndjson"),
        *read_sketches(data_directory / "sketch-formats/raw"),
    ]
    assert {sketch.source for sketch in sketches} == {"quickdraw"}
