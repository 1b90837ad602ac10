"""No photo, near-duplicate or sketch is in two splits, and none changes its split."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.fake_models import FakePhotoModel
from support.run_state import get_splits
from support.runs import get_sorted_rows
from support.synthetic import draw_textured_photo, save_image

from sketchpair import SketchpairError
from sketchpair.errors import CorruptDataError

EQUAL_SPLITS = "train=0.5,test=0.5"


@pytest.mark.slow
def test_splits_are_disjoint_and_independent_of_other_photos(pair, tmp_path):
    options = {"out": tmp_path / "run", "splits": "train=0.7,test=0.3"}
    for seed in range(12):
        save_image(draw_textured_photo(seed), tmp_path / f"photos/{seed}.png")
        save_image(draw_textured_photo(seed), tmp_path / f"photos/copies/{seed}.png")
    expected = get_sorted_rows(pair(tmp_path / "photos", **options))
    assert len(expected) == 72
    for column in ("sketch_id", "photo_sha256"):
        train, test = ({row[column] for row in expected if row["split"] == split} for split in ("train", "test"))
        assert train and test and not train & test
    save_image(draw_textured_photo(99), tmp_path / "photos/zz.png")
    assert get_sorted_rows(pair(tmp_path / "photos", **options | {"out": tmp_path / "fresh"}))[:72] == expected


def test_k_above_the_sketches_of_one_split_is_refused(pair, image_directory, tmp_path):
    with pytest.raises(SketchpairError, match=r"cat.*24.*2 splits"):
        pair(image_directory, k=13, out=tmp_path / "run", splits="train=0.7,test=0.3")


@pytest.mark.slow
def test_group_by_keeps_each_directory_and_all_duplicates_in_one_split(pair, tmp_path):
    for group in range(6):
        for name, seed in (("a", group), ("b", group + 10), ("copy", 99)):
            save_image(draw_textured_photo(seed), tmp_path / f"photos/{group}/{name}.png")
    run = pair(tmp_path / "photos", k=1, out=tmp_path / "run", splits="a=0.5,b=0.5", group_by="folder")
    rows = get_sorted_rows(run)
    assert len({(row["photo"][0], row["split"]) for row in rows}) == 6
    assert len({row["split"] for row in rows if "copy" in row["photo"]}) == 1
    assert run.skipped
    assert all(re.match(r"a copy of \d/copy\.png", reason) for reason in run.skipped.values())


@pytest.mark.slow
def test_resized_reencoded_and_adjacent_frames_share_a_split(pair, tmp_path):
    for seed in range(8):
        save_image(draw_textured_photo(seed), tmp_path / f"photos/{seed}.png")
        save_image(draw_textured_photo(seed), tmp_path / f"photos/{seed}-again.jpg", quality=70)
        save_image(draw_textured_photo(seed).resize((200, 150)), tmp_path / f"photos/{seed}-small.webp")
        for frame in range(1, 6):  # the last is a quarter of the width from the first
            save_image(draw_textured_photo(seed, shift=16 * frame), tmp_path / f"photos/{seed}-frame{frame}.jpg")
    splits = get_splits(pair(tmp_path / "photos", k=1, out=tmp_path / "run", splits=EQUAL_SPLITS))
    assert len(splits) == 64
    assert len({(name[0], split) for name, split in splits.items()}) == 8
    assert set(splits.values()) == {"train", "test"}


@pytest.mark.slow
def test_later_duplicates_get_the_split_of_an_edited_or_deleted_photo(pair, tmp_path):
    for seed in range(8):
        save_image(draw_textured_photo(seed), tmp_path / f"photos/{seed}.png")
    expected = get_splits(pair(tmp_path / "photos", k=1, out=tmp_path / "run", splits=EQUAL_SPLITS))
    for seed in range(4):
        save_image(draw_textured_photo(seed + 50), tmp_path / f"photos/{seed}.png")
        (tmp_path / f"photos/{seed + 4}.png").unlink()
    pair(tmp_path / "photos", k=1, out=tmp_path / "run", splits=EQUAL_SPLITS)
    for seed in range(8):
        save_image(draw_textured_photo(seed), tmp_path / f"photos/later/{seed}.jpg")
    splits = get_splits(pair(tmp_path / "photos", k=1, out=tmp_path / "run", splits=EQUAL_SPLITS))
    assert len(splits) == 12
    assert all(split == expected[Path(name).stem + ".png"] for name, split in splits.items())


@pytest.mark.slow
def test_split_directories_set_the_splits_unless_overridden(pair, tmp_path):
    for seed, directory in enumerate(["train/cat", "train/fish", "val/cat", "test/cat"]):
        save_image(draw_textured_photo(seed), tmp_path / f"photos/{directory}/{seed}.png")
    save_image(draw_textured_photo(3), tmp_path / "photos/train/cat/leak.jpg")
    run = pair(tmp_path / "photos", out=tmp_path / "run", labels="folders")
    rows = get_sorted_rows(run)
    assert {tuple(row["photo"].split("/")[:2]) for row in rows} == {(row["split"], row["category"]) for row in rows}
    assert len({(row["sketch_id"], row["split"]) for row in rows}) == len({row["sketch_id"] for row in rows})
    assert run.skipped == {
        "train/cat/leak.jpg": "a copy of test/cat/3.png, which is in the test split and not in train"
    }
    assert set(get_splits(pair(tmp_path / "photos", out=tmp_path / "one", splits="train=1")).values()) == {"train"}
    save_image(draw_textured_photo(9), tmp_path / "photos/loose.png")
    (tmp_path / "photos/val/cat/2.png").rename(tmp_path / "photos/test/cat/2.png")
    run = pair(tmp_path / "photos", out=tmp_path / "run")
    assert "loose.png" in run.skipped
    assert get_splits(run)["test/cat/2.png"] == "test"


def test_photo_that_duplicates_two_splits_is_skipped(pair, tmp_path):
    first, second = np.asarray(draw_textured_photo(0)), np.asarray(draw_textured_photo(1, "fish").rotate(180))
    for name, pixels in (("train/a", first), ("test/b", second)):
        save_image(Image.fromarray(pixels), tmp_path / f"photos/{name}.png")
    assert not pair(tmp_path / "photos", out=tmp_path / "run").skipped
    save_image(Image.fromarray(first // 2 + second // 2), tmp_path / "photos/train/fade.png")
    assert list(pair(tmp_path / "photos", out=tmp_path / "run").skipped) == ["train/fade.png"]


@pytest.mark.slow
def test_new_test_photo_evicts_its_training_duplicate(pair, tmp_path):
    for seed, name in enumerate(["train/a", "train/b", "test/c"]):
        save_image(draw_textured_photo(seed), tmp_path / f"photos/{name}.png")
    pair(tmp_path / "photos", out=tmp_path / "run")
    save_image(draw_textured_photo(0), tmp_path / "photos/test/a.jpg")
    for _ in range(2):
        run = pair(tmp_path / "photos", out=tmp_path / "run")
        assert list(run.skipped) == ["train/a.png"]
        assert get_splits(run) == {"test/a.jpg": "test", "test/c.png": "test", "train/b.png": "train"}
    (tmp_path / "photos/test/a.jpg").unlink()
    assert get_splits(pair(tmp_path / "photos", out=tmp_path / "run"))["train/a.png"] == "train"


def test_splits_can_change_after_an_attempt_that_paired_nothing(pair, tmp_path):
    class InterruptedPhotoModel(FakePhotoModel):
        def encode_images(self, images):
            raise KeyboardInterrupt

    for seed in range(6):
        save_image(draw_textured_photo(seed), tmp_path / f"photos/{seed}.png")
    with pytest.raises(KeyboardInterrupt):
        pair(
            tmp_path / "photos",
            out=tmp_path / "run",
            splits="train=0.01,test=0.99",
            photo_model=InterruptedPhotoModel(),
        )
    run = pair(tmp_path / "photos", out=tmp_path / "run", splits="train=0.99,test=0.01")
    assert run.summary.photos_by_split == {"test": 0, "train": 6}
    assert "No photo is in test." in run.summary.lines()


@pytest.mark.slow
def test_renamed_group_keeps_its_split_for_old_and_new_photos(pair, tmp_path):
    options = {"k": 1, "out": tmp_path / "run", "splits": EQUAL_SPLITS, "group_by": "folder"}
    for group in range(6):
        save_image(draw_textured_photo(group), tmp_path / f"photos/{group}/a.png")
    expected = get_splits(pair(tmp_path / "photos", **options))
    for group in range(6):
        (tmp_path / f"photos/{group}").rename(tmp_path / f"photos/{group}-renamed")
        save_image(draw_textured_photo(group + 10), tmp_path / f"photos/{group}-renamed/b.png")
    splits = get_splits(pair(tmp_path / "photos", **options))
    assert splits == {f"{group}-renamed/{stem}.png": expected[f"{group}/a.png"] for group in range(6) for stem in "ab"}


@pytest.mark.parametrize("pattern", ["labels.parquet", "identities.parquet", "splits/photos.parquet", "splits/*.u8"])
def test_truncated_file_is_named_and_deleting_it_repairs_the_run(pair, image_directory, tmp_path, pattern):
    options = {"out": tmp_path / "run", "splits": EQUAL_SPLITS, "labels": "folders"}
    expected = get_sorted_rows(pair(image_directory, **options))
    (path,) = (tmp_path / "run").glob(pattern)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(CorruptDataError, match=path.name):
        pair(image_directory, **options)
    if path.parent.name == "splits":
        shutil.rmtree(path.parent)
    else:
        path.unlink()
    assert get_sorted_rows(pair(image_directory, **options)) == expected
