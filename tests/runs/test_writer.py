import os
from pathlib import Path

import psutil
import pytest
from support.fake_models import FakePhotoModel
from support.run_state import UnusablePhotoModel, read_files
from support.runs import get_sorted_rows
from support.synthetic import draw_photo, save_image

import sketchpair
from sketchpair.errors import DownloadError


def test_no_file_is_open_when_it_is_replaced(pair, image_directory, tmp_path, monkeypatch):
    """Windows refuses to replace an open file."""
    options = {"out": tmp_path / "run", "splits": "a=0.5,b=0.5"}
    pair(image_directory, **options)
    save_image(draw_photo(seed=9), image_directory / "cat/0.png")
    directory_names, original_replace = [], os.replace

    def replace_closed_file(source, target):
        directory_names.append(Path(target).parent.name)
        assert str(target) not in {file.path for file in psutil.Process().open_files()}
        original_replace(source, target)

    monkeypatch.setattr(os, "replace", replace_closed_file)
    pair(image_directory, **options)
    assert directory_names.count("pairs") == 2


def test_failed_download_leaves_a_complete_run_unchanged(pair, image_directory, tmp_path):
    class OfflinePhotoModel(FakePhotoModel):
        def prepare(self):
            raise DownloadError("offline")

    expected_files = read_files(pair(image_directory, out=tmp_path / "run").folder)
    with pytest.raises(DownloadError):
        pair(image_directory, out=tmp_path / "run", labels="folders", photo_model=OfflinePhotoModel())
    assert read_files(tmp_path / "run") == expected_files


@pytest.mark.slow
def test_new_name_and_caption_are_written_without_pairing_again(pair, image_directory, tmp_path):
    expected_rows = get_sorted_rows(pair(image_directory, out=tmp_path / "run"), "sketch_id", "score")
    (image_directory / "cat").rename(image_directory / "cats")
    (image_directory / "cats/0.txt").write_text("my cat")
    run = pair(image_directory, out=tmp_path / "run", photo_model=UnusablePhotoModel())
    assert get_sorted_rows(run, "sketch_id", "score") == expected_rows
    assert sketchpair.to_dataset(run).filter(lambda row: row["photo"] == "cats/0.png")["text"][0] == "my cat"
    assert "my cat" not in sketchpair.to_dataset(run, caption="{stem}")["text"]
