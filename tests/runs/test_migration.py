"""Runs of formats 1 to 4 open and export every row, and are extended only by the algorithm that paired them."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from functools import partial
from itertools import count

import pyarrow.parquet as pq
import pytest
from PIL import Image
from support.run_state import FIXTURE_DIRECTORY, copy_fixture, get_splits
from support.runs import get_sorted_rows
from support.synthetic import draw_textured_photo, save_image

import sketchpair
from sketchpair import Run, export_run
from sketchpair.errors import RunMismatchError
from sketchpair.export.formats import FORMATS
from sketchpair.runs.manifest import ALGORITHM_VERSION, FORMAT_VERSION
from sketchpair.runs.review_store import ReviewStore
from sketchpair.runs.run import CorruptShardError
from sketchpair.runs.schema import OBJECT_COLUMNS, SCHEMA

REVIEWED_ROWS = json.loads((FIXTURE_DIRECTORY / "v3/reviewed.json").read_text())
FORMAT_4_ROWS = json.loads((FIXTURE_DIRECTORY / "v4/reviewed.json").read_text())
DECISION_COLUMNS = ("photo", "object", "category", "split", "confident")

pytestmark = pytest.mark.filterwarnings("ignore::sketchpair.errors.InputWarning")


def copy_legacy_project(version, target):
    """Copy a run with its photos. Format 2 is format 3 without the column `turned`."""
    copy_fixture("v3" if version == 2 else f"v{version}", target)
    if version == 2:
        for shard in (target / "run/pairs").iterdir():
            pq.write_table(pq.read_table(shard).drop_columns("turned"), shard)
        with closing(sqlite3.connect(target / "run/review.sqlite")) as database, database:
            database.execute("""UPDATE marks SET marks = replace(marks, '"turned": 0, ', '')""")
        manifest = json.loads((target / "run/settings.json").read_text())
        (target / "run/settings.json").write_text(json.dumps(manifest | {"format_version": 2, "began_as_format": 2}))
    return target


def read_stored_rows(directory):
    return pq.read_table(directory / "pairs").sort_by([("photo", "ascending"), ("rank", "ascending")]).to_pylist()


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def resume_run(pair, tmp_path):
    options = {"k": 2, "sketches": FIXTURE_DIRECTORY / "v1/gallery.parquet", "splits": "train=0.5,test=0.5"}
    return partial(pair, tmp_path / "old/photos", out=tmp_path / "old/run", **options)


@pytest.mark.slow
def test_format_1_keeps_every_value_and_exports_in_every_format(tmp_path):
    directory = copy_legacy_project(1, tmp_path / "old") / "run"
    stored_rows = read_stored_rows(directory)
    run = Run.open(directory)
    assert json.loads((directory / "settings.json").read_text())["format_version"] == FORMAT_VERSION
    assert pq.read_table(directory / "pairs").schema == SCHEMA
    assert get_sorted_rows(run, *stored_rows[0]) == stored_rows
    assert run.skipped == {"empty.jpg": "empty file"}
    for format_name in FORMATS:
        summary = export_run(run, tmp_path / format_name, format_name, include_unsure=True)
        assert sum(summary.pairs.values()) == len(stored_rows)


@pytest.mark.parametrize("version", [2, 3])
def test_review_is_migrated_with_its_undo_history(tmp_path, version):
    run = Run.open(copy_legacy_project(version, tmp_path / "old") / "run")
    assert get_sorted_rows(run, *REVIEWED_ROWS[0]) == REVIEWED_ROWS
    assert sum(export_run(run, tmp_path / "out").pairs.values()) == len(REVIEWED_ROWS)
    store = ReviewStore(run.folder)
    for _ in range(4):
        store.undo_step(store.read_last_step().number)
    assert len(run.table()) == 10


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_rows_and_corrections_get_the_columns_of_format_5(tmp_path, version):
    run = Run.open(copy_legacy_project(version, tmp_path / "old") / "run")
    assert run.manifest.settings.fit == "box"
    assert {(row["borrowed"], row["undetected_area"]) for row in get_sorted_rows(run)} == {(False, None)}
    corrected_rows = [
        row for review in run.read_reviews().values() for item in review.objects.values() for row in item.corrected_rows
    ]
    assert {frozenset(row) for row in corrected_rows} == ({frozenset(OBJECT_COLUMNS)} if version > 1 else set())


def test_format_4_that_an_earlier_release_left_staged_is_migrated(tmp_path):
    directory = copy_legacy_project(4, tmp_path / "old") / "run"
    (directory / ".migration").mkdir()
    (directory / "settings.json").rename(directory / ".migration/settings.json")
    shutil.copy(FIXTURE_DIRECTORY / "v3/run/settings.json", directory)
    assert get_sorted_rows(Run.open(directory), *FORMAT_4_ROWS[0]) == FORMAT_4_ROWS


@pytest.mark.parametrize("version, expected_rows", [(3, REVIEWED_ROWS), (4, FORMAT_4_ROWS)])
def test_read_only_run_opens_and_is_left_unchanged(tmp_path, version, expected_rows):
    directory = copy_legacy_project(version, tmp_path / "old") / "run"
    expected_files = read_all_files(directory)
    directory.chmod(0o555)
    assert get_sorted_rows(Run.open(directory), *expected_rows[0]) == expected_rows
    assert read_all_files(directory) == expected_files
    directory.chmod(0o755)


@pytest.mark.slow
@pytest.mark.parametrize("version, expected_rows", [(3, REVIEWED_ROWS), (4, FORMAT_4_ROWS)])
def test_migration_that_is_interrupted_at_any_write_loses_nothing(tmp_path, monkeypatch, version, expected_rows):
    original_replace = os.replace
    for allowed_count in count():
        directory = copy_legacy_project(version, tmp_path / str(allowed_count)) / "run"
        calls = iter(range(allowed_count))

        def replace_or_interrupt(source, target, calls=calls):
            if next(calls, None) is None:
                raise KeyboardInterrupt
            original_replace(source, target)

        try:
            with monkeypatch.context() as patch:
                patch.setattr(os, "replace", replace_or_interrupt)
                Run.open(directory)
            break
        except KeyboardInterrupt:
            assert get_sorted_rows(Run.open(directory), *expected_rows[0]) == expected_rows
    assert allowed_count > 5


def test_format_3_is_upgraded_with_its_annotations_splits_and_decisions(resume_run, tmp_path):
    root = copy_legacy_project(3, tmp_path / "old")
    (root / "photos/0.jpg").rename(root / "photos/0-renamed.jpg")
    save_image(Image.open(root / "photos/2.jpg"), root / "photos/copy.png")
    (root / "boxes.csv").write_text((root / "boxes.csv").read_text() + "copy.png,cat,10,10,100,100\n")
    expected_rows = get_sorted_rows(Run.open(root / "run"), *DECISION_COLUMNS)
    run = resume_run(annotations=root / "boxes.csv", upgrade=True)
    assert {tuple(row.values()) for row in get_sorted_rows(run, *DECISION_COLUMNS) if row["photo"] != "copy.png"} == {
        tuple((row | {"photo": row["photo"].replace("0.", "0-renamed.")}).values()) for row in expected_rows
    }
    assert get_splits(run)["copy.png"] == get_splits(run)["2.jpg"]


@pytest.mark.parametrize("version", [1, 2, 4])
def test_another_algorithm_version_is_extended_only_by_an_upgrade(resume_run, tmp_path, version):
    root = copy_legacy_project(version, tmp_path / "old")
    old_run = Run.open(root / "run")
    expected_rows, splits = get_sorted_rows(old_run), get_splits(old_run)
    reviewed_objects = {tuple(row.values()) for row in get_sorted_rows(old_run, *DECISION_COLUMNS)}
    assert get_sorted_rows(resume_run()) == expected_rows
    save_image(draw_textured_photo(7), root / "photos/new.png")
    (root / "more.csv").write_text("photo,class,x0,y0,x1,y1\nnew.png,cat,9,9,99,99")
    options = {"annotations": root / "more.csv"} if version > 1 else {}
    with pytest.raises(RunMismatchError, match="upgrade"):
        resume_run(**options)
    assert get_sorted_rows(Run.open(root / "run")) == expected_rows
    run = resume_run(upgrade=True, **options)
    assert set(run.table()["algorithm_version"].to_pylist()) == {ALGORITHM_VERSION}
    assert run.manifest.settings.fit == "shape"
    assert get_splits(run).items() > splits.items()
    assert {
        tuple(row.values()) for row in get_sorted_rows(run, *DECISION_COLUMNS) if row["photo"] != "new.png"
    } == reviewed_objects


def test_upgrade_keeps_the_pairs_that_it_could_not_make_again(resume_run, tmp_path):
    root = copy_legacy_project(1, tmp_path / "old")
    expected_rows = get_sorted_rows(Run.open(root / "run"))
    (root / "photos/0.png").unlink()
    (root / "photos/0.png").symlink_to("unplugged")
    with pytest.raises(RunMismatchError, match="drop_missing"):
        resume_run(upgrade=True)
    assert get_sorted_rows(Run.open(root / "run")) == expected_rows


def test_missing_shard_of_format_1_is_detected(tmp_path):
    directory = copy_legacy_project(1, tmp_path / "old") / "run"
    shutil.copy(directory / "previews/00000000.js", directory / "previews/00000001.js")
    with pytest.raises(CorruptShardError, match=r"00000001\.parquet"):
        export_run(directory, tmp_path / "out")


def test_real_runs_export_every_row(data_directory, tmp_path):
    format_1_root, format_3_root = (shutil.copytree(data_directory / name, tmp_path / name) for name in ("v1", "v3"))
    stored_rows = read_stored_rows(format_1_root / "run")
    assert get_sorted_rows(Run.open(format_1_root / "run"), *stored_rows[0]) == stored_rows
    assert len(sketchpair.to_dataset(format_1_root / "run", include_unsure=True)) == len(stored_rows)
    exported = sketchpair.to_dataset(format_3_root / "run")
    expected = json.loads((format_3_root / "exported.json").read_text())
    assert sorted(map(list, zip(exported["photo"], exported["sketch_id"]))) == expected
