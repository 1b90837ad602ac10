"""A call that would lose finished work is refused, and changes nothing."""

import json
import shutil

import pytest
from support.run_state import read_files
from support.synthetic import draw_photo, save_image

from sketchpair.errors import InvalidArgumentError, InvalidInputError, RunMismatchError


@pytest.mark.parametrize("directory_name", ["other", "images"])
def test_other_photos_are_refused_after_the_originals_move(pair, image_directory, tmp_path, directory_name):
    expected_files = read_files(pair(image_directory, out=tmp_path / "run").folder)
    moved_directory = image_directory.rename(tmp_path / "moved")
    for name in ("cat/new.png", "fish/new.png", "house/new.png"):
        save_image(draw_photo(seed=9), tmp_path / directory_name / name)
    with pytest.raises(RunMismatchError, match="`out`"):
        pair(tmp_path / directory_name, out=tmp_path / "run")
    assert read_files(tmp_path / "run") == expected_files
    shutil.rmtree(tmp_path / directory_name)
    assert pair(moved_directory, out=tmp_path / "run").images == moved_directory


def test_box_fit_is_refused_with_edge_matching(pair, image_directory, tmp_path):
    with pytest.raises(InvalidArgumentError, match="`fit='box'`"):
        pair(image_directory, out=tmp_path / "run", match="edges", fit="box")


def test_edge_matching_run_resumes_whatever_fit_it_stores(pair, image_directory, tmp_path):
    run = pair(image_directory, out=tmp_path / "run", match="edges")
    path = run.folder / "settings.json"
    values = json.loads(path.read_text())
    values["settings"]["fit"] = "box"
    path.write_text(json.dumps(values))
    assert pair(image_directory, out=run.folder, match="edges").table().equals(run.table())


def test_each_changed_setting_is_named(pair, image_directory, tmp_path):
    expected_files = read_files(pair(image_directory, out=tmp_path / "run").folder)
    with pytest.raises(RunMismatchError, match=r"`k`.*3.*2.*`categories`.*cat,fish.*`splits`.*a=0\.5"):
        pair(image_directory, out=tmp_path / "run", k=2, categories="fish,cat", splits="a=0.5,b=0.5")
    assert read_files(tmp_path / "run") == expected_files


def test_box_outside_a_paired_photo_is_refused(pair, image_directory, tmp_path):
    expected_files = read_files(pair(image_directory, out=tmp_path / "run").folder)
    (tmp_path / "labels.csv").write_text("photo,x0,y0,x1,y1\n1.png,0,0,640,480")
    with pytest.raises(InvalidInputError, match=r"1\.png"):
        pair(image_directory, out=tmp_path / "run", labels=tmp_path / "labels.csv")
    assert read_files(tmp_path / "run") == expected_files
