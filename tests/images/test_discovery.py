import os

import pytest

from sketchpair.errors import InputWarning, InvalidInputError
from sketchpair.images.discovery import find_photos

pytestmark = pytest.mark.filterwarnings("error")


def create_files(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_recycle_bins_and_snapshots_are_excluded(tmp_path):
    directories = ["#recycle", "a/#snapshot/GMT-1", "@Recycle", "@Recently-Snapshot", "~snapshot", "RECYCLER"]
    expected = ["#1/a.jpg", "recycle/a.jpg", "snapshot/a.jpg"]
    create_files(tmp_path, [*expected, *(f"{directory}/a.jpg" for directory in directories)])
    assert list(find_photos(tmp_path)) == expected


def test_hidden_files_system_files_and_pipes_are_excluded(tmp_path):
    create_files(tmp_path, ["z/a.JPEG", "._a.jpg", "__MACOSX/a.jpg", ".DS_Store", "Thumbs.db", "notes.txt"])
    os.mkfifo(tmp_path / "pipe.jpg")
    assert list(find_photos(tmp_path)) == ["z/a.JPEG"]


def test_links_are_followed_once_and_never_to_an_ancestor(tmp_path):
    create_files(tmp_path, ["in/z/a.JPEG", "elsewhere/b.png", "beside.png"])
    root = tmp_path / "in"
    targets = {"z/loop": root, "alias": root / "z", "out": tmp_path / "elsewhere", "up": tmp_path}
    for name, target in targets.items():
        (root / name).symlink_to(target)
    assert list(find_photos(root)) == ["out/b.png", "z/a.JPEG"]


def test_a_single_file_is_found_by_its_name(tmp_path):
    create_files(tmp_path, ["z/a.JPEG"])
    assert list(find_photos(tmp_path / "z/a.JPEG")) == ["a.JPEG"]


def test_archives_and_videos_are_counted_and_sidecars_are_not(tmp_path):
    create_files(tmp_path, ["a.jpg", "a.txt", "a.xmp", "metadata.parquet", "b.mov", "c.tar"])
    with pytest.warns(InputWarning, match=r": 2 \(b.mov, c.tar\)"):
        assert list(find_photos(tmp_path)) == ["a.jpg"]


@pytest.mark.parametrize("name", ["empty", "absent"])
def test_a_directory_without_photos_is_rejected(tmp_path, name):
    (tmp_path / "empty").mkdir()
    with pytest.raises(InvalidInputError, match=name):
        find_photos(tmp_path / name)
