"""Reviews, splits and stored copies stay with their photo. test_identity_model.py tests random sequences."""

import shutil

import pytest
from PIL import Image
from support.review import post_decision
from support.run_state import list_photos
from support.runs import get_sorted_rows
from support.synthetic import draw_photo, draw_textured_photo, save_image

import sketchpair


def create_dataset(paths):
    import datasets

    cells = [{"bytes": path.read_bytes(), "path": None} for path in paths]
    return datasets.Dataset.from_dict({"image": cells}).cast_column("image", datasets.Image())


def count_stored_copies(run):
    return len(list(run.folder.glob("photos/*/*")))


@pytest.mark.parametrize("rejected_stem, other_stem", [("a", "b"), ("b", "a")])
def test_identical_files_keep_separate_reviews(pair, image_directory, tmp_path, rejected_stem, other_stem):
    for stem in "ab":
        save_image(draw_textured_photo(0), image_directory / f"old/{stem}.png")
    post_decision(pair(image_directory, out=tmp_path / "run"), f"old/{rejected_stem}.png", rejected=True)
    (image_directory / "old").rename(image_directory / "new")
    assert list_photos(pair(image_directory, out=tmp_path / "run"))[-2:] == ["house/3.png", f"new/{other_stem}.png"]


@pytest.mark.slow
def test_rejection_follows_a_restored_photo_and_not_its_reused_name(pair, image_directory, tmp_path):
    def update_run():
        return pair(image_directory, out=tmp_path / "run")

    path = image_directory / "cat/0.png"
    original_content = path.read_bytes()
    post_decision(update_run(), "cat/0.png")
    save_image(draw_photo("cat", 40), path)
    post_decision(update_run(), "cat/0.png", rejected=True)
    path.write_bytes(original_content)
    assert "cat/0.png" not in list_photos(update_run())
    path.unlink()
    update_run()
    save_image(draw_photo("fish", 41), path)
    (image_directory / "restored.png").write_bytes(original_content)
    assert list_photos(update_run()) == ["cat/0.png", "cat/1.png", "fish/2.png", "house/3.png"]


def test_new_copy_of_a_photo_does_not_inherit_from_its_deleted_duplicate(pair, image_directory, tmp_path):
    shutil.copy(image_directory / "cat/0.png", image_directory / "duplicate.png")
    post_decision(pair(image_directory, out=tmp_path / "run"), "duplicate.png", rejected=True)
    (image_directory / "duplicate.png").unlink()
    pair(image_directory, out=tmp_path / "run")
    shutil.copy(image_directory / "cat/0.png", image_directory / "new.png")
    assert "new.png" in list_photos(pair(image_directory, out=tmp_path / "run"))


def test_edit_that_leaves_a_backup_keeps_its_review(pair, image_directory, tmp_path):
    path = save_image(draw_textured_photo(0), image_directory / "x.png")
    post_decision(pair(image_directory, out=tmp_path / "run"), "x.png", rejected=True)
    shutil.copy(path, image_directory / "x.png_original")
    save_image(draw_textured_photo(0).point(lambda value: value * 0.9), path)
    assert "x.png" not in list_photos(pair(image_directory, out=tmp_path / "run"))


@pytest.mark.slow
def test_dataset_rows_are_identified_by_content(pair, tmp_path):
    paths = [save_image(draw_textured_photo(seed), tmp_path / f"photos/{seed}.png") for seed in range(6)]
    options = {"out": tmp_path / "run", "splits": "train=0.5,test=0.5"}
    run = pair(create_dataset(paths), **options)
    post_decision(run, "00000004", rejected=True)
    expected = {(row["photo_id"], row["split"]) for row in get_sorted_rows(run) if row["photo"] != "00000001"}
    paths[4] = save_image(Image.open(paths[4]).resize((200, 150)), tmp_path / "photos/4.jpg", quality=70)
    reordered_dataset = create_dataset([paths[index] for index in (5, 4, 0, 3, 2)])
    run = pair(reordered_dataset, **options)
    assert not run.skipped
    assert {(row["photo_id"], row["split"]) for row in get_sorted_rows(run)} == expected
    assert (count_stored_copies(run), run.summary.retained_copy_count) == (7, 2)
    assert count_stored_copies(pair(reordered_dataset, drop_missing=True, **options)) == 5


@pytest.mark.slow
def test_shorter_list_gets_another_default_run_and_a_longer_one_resumes(pair, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images = [draw_photo("cat", seed) for seed in range(5)]
    first_run, shorter_run = pair(images[:4]), pair(images[:3])
    assert (sketchpair.Run.open(first_run.folder).summary.photo_count, count_stored_copies(first_run)) == (4, 4)
    assert len(sketchpair.to_dataset(shorter_run)) == 9
    assert pair(images[:3]).folder == shorter_run.folder != first_run.folder == pair(images).folder
