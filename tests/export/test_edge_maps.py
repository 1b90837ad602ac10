import numpy as np
import pytest
from PIL import Image
from support.commands import run_cli
from support.synthetic import draw_photo, save_image

from sketchpair import write_edges
from sketchpair.errors import InvalidArgumentError, OutputExistsError


@pytest.fixture
def photo_directory(tmp_path):
    for name in ("x.jpg", "x.png", "a/y.jpg"):
        save_image(draw_photo(), tmp_path / name)
    return tmp_path


def test_photos_with_the_same_stem_get_distinct_maps_and_a_rerun_ignores_the_output(photo_directory):
    output_directory = photo_directory / "out"
    for _ in range(2):
        assert run_cli("edges", photo_directory, "--out", output_directory, "--edges", "canny").exit_code == 0
    assert sorted(path.name for path in output_directory.rglob("*.png")) == ["x.jpg.png", "x.png.png", "y.png"]


def test_a_native_size_map_has_the_shape_of_its_photo_and_white_edges(photo_directory):
    run_cli("edges", photo_directory, "--out", photo_directory / "out", "--edges", "canny", "--size", "native")
    edge_map = np.asarray(Image.open(photo_directory / "out/a/y.png"))
    assert edge_map.shape == (120, 160)
    assert 0.005 < (edge_map == 255).mean() < 0.1


def test_an_unreadable_photo_is_listed_as_skipped(photo_directory):
    (photo_directory / "broken.jpg").write_text("<html>")
    summary = write_edges(photo_directory, photo_directory / "out", "canny", size=64)
    assert (len(summary.written), list(summary.skipped)) == (3, ["broken.jpg"])
    assert "broken.jpg" in (photo_directory / "out/skipped.csv").read_text()


def test_the_output_cannot_overwrite_the_photos(photo_directory):
    with pytest.raises(OutputExistsError):
        write_edges(photo_directory, photo_directory, "canny")


def test_an_out_of_range_size_is_rejected(photo_directory):
    with pytest.raises(InvalidArgumentError, match="4001"):
        write_edges(photo_directory, photo_directory / "out", "canny", size=4001)


def test_the_size_error_of_the_command_names_a_value_that_the_flag_accepts(photo_directory):
    output = run_cli("edges", photo_directory, "--out", photo_directory / "out", "--size", "8").output
    assert "--size" in output
    assert "or native" in output
