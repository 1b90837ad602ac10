"""A photo loses its pairs only when it is known to be deleted, or when the user asks."""

import errno
import os
from pathlib import Path

import pytest
from support.run_state import list_photos
from support.runs import get_sorted_rows
from support.synthetic import draw_photo, save_image

from sketchpair.runs.jobs import PairingJob
from sketchpair.sources.directory import FilePhoto


def deny_listing(monkeypatch, directory):
    """Simulate a missing permission, since a real one does not restrict the superuser."""

    def wrap_function(list_directory):
        def list_unless_denied(path):
            if Path(path) == directory:
                raise PermissionError(errno.EACCES, "Permission denied")
            return list_directory(path)

        return list_unless_denied

    for name in ("scandir", "listdir"):
        monkeypatch.setattr(os, name, wrap_function(getattr(os, name)))


@pytest.mark.parametrize("cause", ["broken link", "missing directory", "empty mount point", "permission"])
def test_inaccessible_directory_keeps_its_pairs_until_they_are_dropped(
    pair, image_directory, tmp_path, monkeypatch, cause
):
    cat_directory = image_directory / "cat"
    if cause == "broken link":
        cat_directory.rename(tmp_path / "drive")
        cat_directory.symlink_to(tmp_path / "drive")
    expected_rows = get_sorted_rows(pair(image_directory, out=tmp_path / "run", labels="folders"))
    if cause == "permission":
        deny_listing(monkeypatch, cat_directory)
    else:
        cat_directory.resolve().rename(tmp_path / "unmounted")
    if cause == "empty mount point":
        cat_directory.mkdir()
    run = pair(image_directory, out=tmp_path / "run", labels="folders")
    assert get_sorted_rows(run) == expected_rows
    assert run.summary.missing_counts == {"cat/": 2}
    assert any("cat/" in line and "--drop-missing" in line for line in run.summary.lines())
    assert len(list_photos(pair(image_directory, out=tmp_path / "run", drop_missing=True))) == 2


def test_renamed_directory_is_not_reported_missing(pair, image_directory, tmp_path):
    pair(image_directory, out=tmp_path / "run")
    (image_directory / "cat").rename(image_directory / "cats")
    run = pair(image_directory, out=tmp_path / "run")
    assert list_photos(run) == ["cats/0.png", "cats/1.png", "fish/2.png", "house/3.png"]
    assert not run.summary.missing_counts


def test_new_photo_is_hashed_once(pair, image_directory, tmp_path, monkeypatch):
    hashed_names, compute_fingerprint = [], FilePhoto.compute_fingerprint

    def record_name(photo):
        hashed_names.append(photo.name)
        return compute_fingerprint(photo)

    monkeypatch.setattr(FilePhoto, "compute_fingerprint", record_name)
    run = pair(image_directory, out=tmp_path / "run")
    assert sorted(hashed_names) == list_photos(run)


def test_photo_that_changes_after_the_diff_is_hashed_again(tmp_path):
    photo = FilePhoto("a.png", str(save_image(draw_photo(seed=0), tmp_path / "a.png")))
    job = PairingJob(photo, fingerprint=photo.compute_fingerprint())
    save_image(draw_photo(seed=1), tmp_path / "a.png")
    assert job.get_fingerprint() == photo.compute_fingerprint() != job.fingerprint
