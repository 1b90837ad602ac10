"""A run reads one consistent state or fails, and one that an earlier release wrote needs no work."""

import json
from pathlib import Path

import pytest
from support.run_state import FIXTURE_DIRECTORY, UnusablePhotoModel, copy_fixture, read_files
from support.runs import get_sorted_rows
from support.synthetic import draw_photo, save_image

from sketchpair import Run, export_run
from sketchpair.errors import InvalidInputError
from sketchpair.export.selection import PairSelection
from sketchpair.runs import writer
from sketchpair.runs.run import CorruptShardError
from sketchpair.runs.schema import table_to_rows

FORMAT_4_ROWS = json.loads((FIXTURE_DIRECTORY / "v4/reviewed.json").read_text())


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:900])


def test_format_4_opens_with_its_review(tmp_path):
    run = Run.open(copy_fixture("v4", tmp_path / "project") / "run")
    assert get_sorted_rows(run, *FORMAT_4_ROWS[0]) == FORMAT_4_ROWS
    assert list(run.skipped) == ["broken.jpg"]


def test_format_4_resumes_without_pairing_again(pair, tmp_path):
    root = copy_fixture("v4", tmp_path / "project")
    expected_rows, expected_shards = get_sorted_rows(Run.open(root / "run")), read_files(root / "run/pairs")
    run = pair(
        root / "photos",
        k=2,
        out=root / "run",
        sketches=FIXTURE_DIRECTORY / "v1/gallery.parquet",
        splits="train=0.5,test=0.5",
        photo_model=UnusablePhotoModel(),
    )
    assert read_files(root / "run/pairs") == expected_shards
    assert get_sorted_rows(run) == expected_rows


def test_changed_photo_is_not_read(tmp_path):
    run = Run.open(copy_fixture("v4", tmp_path / "project") / "run")
    row = table_to_rows(run.table())[0]
    save_image(draw_photo(), run.images / row.photo)
    with pytest.raises(InvalidInputError, match=row.photo):
        run.read_pixels(row, 64)


@pytest.mark.parametrize("damage_file", [Path.unlink, truncate_file])
def test_damaged_shard_stops_an_export_until_pair_rebuilds_it(
    pair, image_directory, tmp_path, monkeypatch, damage_file
):
    monkeypatch.setattr(writer, "COMMIT_ROW_COUNT", 1)
    run = pair(image_directory, out=tmp_path / "run")
    expected_rows, shard = get_sorted_rows(run), run.shards[-1]
    damage_file(shard)
    with pytest.raises(CorruptShardError, match=shard.name):
        export_run(run, tmp_path / "out")
    assert get_sorted_rows(pair(image_directory, out=run.folder)) == expected_rows


def test_reader_sees_the_state_that_it_opened_or_fails(pair, image_directory, tmp_path):
    selection = PairSelection(pair(image_directory, out=tmp_path / "run"))
    save_image(draw_photo(seed=9), image_directory / "new.png")
    pair(image_directory, out=tmp_path / "run")
    assert len(list(selection)) == selection.counts.photo_count == 4
    (image_directory / "cat/0.png").unlink()
    pair(image_directory, out=tmp_path / "run")
    with pytest.raises(CorruptShardError):
        list(selection)
