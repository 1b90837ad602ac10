"""The decisions that a session saves, as later calls of `pair` and `export` apply them."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from support.commands import run_cli
from support.review import ReviewClient, post_decision, read_photo_column
from support.runs import get_sorted_rows
from support.synthetic import draw_photo, save_image

import sketchpair
from sketchpair import Run
from sketchpair.errors import CorruptDataError, FormatVersionError


@pytest.fixture
def run(pair, image_directory, tmp_path):
    """A run of `image_directory`, to which one unsure photo is added."""
    save_image(draw_photo("nothing"), image_directory / "unsure.png")
    return pair(image_directory, out=tmp_path / "run")


def test_rejected_photo_stays_rejected_when_relabeled_renamed_or_edited(pair, run, image_directory, tmp_path):
    post_decision(run, "cat/0.png", rejected=True)
    (tmp_path / "labels.csv").write_text("photo,category\ncat/0.png,house")
    run = pair(image_directory, out=run.folder, labels=tmp_path / "labels.csv")
    assert not read_photo_column(run, "cat/0.png", "rank")

    shutil.move(image_directory / "cat/0.png", image_directory / "renamed.png")
    run = pair(image_directory, out=run.folder)
    assert not read_photo_column(run, "renamed.png", "rank")

    save_image(draw_photo("cat", 50), image_directory / "renamed.png")
    run = pair(image_directory, out=run.folder)
    assert "renamed.png" in run.photo_names
    assert not read_photo_column(run, "renamed.png", "rank")

    ReviewClient(run).post("undo")
    assert read_photo_column(run, "renamed.png", "rank") == [1, 2, 3]


def test_correction_follows_a_photo_that_swaps_names(pair, run, image_directory):
    ReviewClient(run).post_correction("cat/0.png", "house")
    for old_stem, new_stem in [("0", "temporary"), ("1", "0"), ("temporary", "1")]:
        shutil.move(image_directory / f"cat/{old_stem}.png", image_directory / f"cat/{new_stem}.png")
    run = pair(image_directory, out=run.folder)
    assert [read_photo_column(run, name, "category")[0] for name in ("cat/0.png", "cat/1.png")] == ["cat", "house"]


def test_editing_a_corrected_or_accepted_photo_makes_it_unsure(pair, run, image_directory):
    client = ReviewClient(run)
    client.post_correction("cat/0.png", "house")
    client.post_review("unsure.png", objects={0: {"accepted": True}})
    assert all(row["confident"] for row in get_sorted_rows(pair(image_directory, out=run.folder)))
    save_image(draw_photo("cat", 50), image_directory / "cat/0.png")
    save_image(draw_photo("nothing", 50), image_directory / "unsure.png")
    run = pair(image_directory, out=run.folder)
    for name in ("cat/0.png", "unsure.png"):
        assert read_photo_column(run, name, "confident") == [False] * 3


@pytest.mark.parametrize("export_format", ["parquet", "webdataset", "sbir", "pix2pix", "imagefolder"])
def test_export_omits_rejected_pairs(run, tmp_path, export_format):
    client = ReviewClient(run)
    client.post_review("cat/0.png", rejected=True)
    client.post_review("cat/1.png", sketches=read_photo_column(run, "cat/1.png", "sketch_id")[:1])
    output = run_cli("export", run.folder, "--out", tmp_path / "out", "--format", export_format).output
    assert "8 pairs" in output
    assert "4 rejected" in output


def test_scene_dataset_omits_rejected_objects_and_sketches(annotated_run, copy_run):
    run = copy_run(annotated_run)
    sketch_ids = read_photo_column(run, "street.png", "sketch_id")  # three for each of four objects
    post_decision(run, "street.png", objects={0: {"rejected": True}}, sketches=[sketch_ids[3]])
    dataset = sketchpair.to_dataset(run, scenes=True, min_quality=0)  # the rejected house lowers the scenes' quality
    scenes = [row["objects"] for row in dataset if row["photo"] == "street.png"]
    assert [scene_object["sketch_id"] for scene_object in scenes[0]] == [sketch_ids[index] for index in (4, 6, 9)]
    assert {scene_object["category"] for scene in scenes for scene_object in scene} == {"cat", "fish"}
    summary = Run.open(run).summary
    assert (summary.object_count, summary.rejected_pair_count) == (4, 4)


def test_review_from_a_newer_release_raises(shared_run, copy_run):
    run = copy_run(shared_run)
    post_decision(run, "a/x.jpg", rejected=True)
    with closing(sqlite3.connect(run.folder / "review.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(FormatVersionError, match=r"review\.sqlite"):
        get_sorted_rows(run)


def test_corrupt_review_raises(shared_run, copy_run):
    run = copy_run(shared_run)
    (run.folder / "review.sqlite").write_text("not a database" * 20)
    with pytest.raises(CorruptDataError, match=r"review\.sqlite"):
        sketchpair.to_dataset(run)
