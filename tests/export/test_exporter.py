import shutil

import datasets
import pytest
from support.commands import run_cli
from support.synthetic import draw_photo, save_image

from sketchpair import export_run, to_dataset
from sketchpair.errors import InvalidArgumentError, InvalidInputError, OutputExistsError
from sketchpair.export.formats.parquet import ParquetWriter
from sketchpair.export.manifest import read_manifest
from sketchpair_hub import publish

pytestmark = pytest.mark.filterwarnings("ignore::sketchpair.errors.InputWarning")  # of the omitted pairs


def test_to_dataset_applies_the_style_options(shared_run, tmp_path):
    (tmp_path / "captions.csv").write_text("file;caption\nturned.jpg;a red {thing}")
    dataset = to_dataset(
        shared_run,
        split="all",
        include_unsure=True,
        size=80,
        ink="black",
        caption="{stem}: {category}",
        captions=tmp_path / "captions.csv",
    )
    assert isinstance(dataset, datasets.Dataset)
    assert len(dataset) == 30
    assert {"a red {thing}", "train: cat"} <= set(dataset["text"])
    assert dataset[0]["image"].size == dataset[0]["conditioning_image"].size == (80, 60)
    assert dataset[0]["conditioning_image"].getpixel((0, 0)) == 255


@pytest.mark.parametrize(
    ("options", "parameter"),
    [
        ({"format": "csv"}, "format"),
        ({"format": "pix2pix", "with_edges": True}, "with_edges"),
        ({"format": "pix2pix", "with_masks": True}, "with_masks"),
        *(({"line_width": value}, "line_width") for value in ("8-2", "wide", "nan", (0, 2), (1, 2, 3), ())),
        ({"size": 8}, "size"),
        ({"line_width": 300}, "line_width"),
        ({"ink": "red"}, "ink"),
        ({"square": "center"}, "square"),
        ({"scenes": True, "placed": False}, "placed"),
    ],
)
def test_invalid_options_are_rejected(shared_run, tmp_path, options, parameter):
    with pytest.raises(InvalidArgumentError, match=f"`{parameter}"):
        export_run(shared_run, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_failed_export_leaves_the_previous_one_and_no_partial_directory(shared_run, tmp_path, monkeypatch):
    result = run_cli("export", shared_run.folder, "--out", tmp_path / "out", "--format", "sbir")
    assert "Left out 1 unsure" in result.output
    monkeypatch.setattr(ParquetWriter, "finish", lambda *_: 1 / 0)
    for name in ("out", "new"):
        with pytest.raises(ZeroDivisionError):
            export_run(shared_run, tmp_path / name)
    assert list(tmp_path.iterdir()) == [tmp_path / "out"]
    assert read_manifest(tmp_path / "out").format == "sbir"


def test_an_export_replaces_the_previous_one_entirely(shared_run, tmp_path):
    export_run(shared_run, tmp_path / "out", "sbir")
    export_run(shared_run, tmp_path / "out", "parquet")
    assert not (tmp_path / "out/photo").exists()


def test_a_directory_with_other_files_is_not_replaced(shared_run, tmp_path):
    export_run(shared_run, tmp_path / "out")
    (tmp_path / "out/data/mine.txt").touch()
    with pytest.raises(OutputExistsError, match=r"data/mine\.txt"):
        export_run(shared_run, tmp_path / "out")
    with pytest.raises(OutputExistsError):
        export_run(shared_run, shared_run.images)


def test_an_edited_card_is_not_overwritten_and_is_published(shared_run, tmp_path):
    export_run(shared_run, tmp_path / "out")
    (tmp_path / "out/README.md").write_text("An edited card")
    with pytest.raises(OutputExistsError, match=r"README\.md"):
        export_run(shared_run, tmp_path / "out")
    publish(tmp_path / "out", "me/pairs", dry_run=tmp_path / "upload")
    assert (tmp_path / "upload/README.md").read_text() == "An edited card"


@pytest.mark.slow
def test_edge_maps_have_a_size_limit(pair, tmp_path):
    save_image(draw_photo().resize((4800, 3600)), tmp_path / "in/large.jpg")
    run = pair(tmp_path / "in", k=1, out=tmp_path / "run")
    with pytest.raises(InvalidArgumentError, match=r"large\.jpg"):
        export_run(run, tmp_path / "out", with_edges=True, size=0)
    assert export_run(run, tmp_path / "out", with_edges=True).photos == 1


def test_a_modified_photo_is_not_exported_with_its_stale_sketches(shared_run, tmp_path):
    image_directory = shutil.copytree(shared_run.images, tmp_path / "copy")
    save_image(draw_photo("fish", 50), image_directory / "a/x.png")
    with pytest.raises(InvalidInputError, match=r"x\.png"):
        export_run(shared_run, tmp_path / "out", images=image_directory)


def test_the_size_error_of_the_command_names_a_value_that_the_flag_accepts(shared_run, tmp_path):
    output = run_cli("export", shared_run.folder, "--out", tmp_path / "out", "--size", "8").output
    assert "--size" in output
    assert "or native" in output


@pytest.mark.parametrize(("options", "expected"), [([], True), (["--square", "photo"], False), (["--centred"], False)])
def test_the_command_reports_ink_that_a_center_crop_would_cut(judged_run, tmp_path, options, expected):
    result = run_cli("export", judged_run.folder, "--out", tmp_path / "out", "--size", 32, *options)
    assert (result.exit_code, "--square photo" in result.output) == (0, expected)


def test_the_command_reports_a_single_split_that_is_not_train(judged_run, tmp_path):
    result = run_cli("export", judged_run.folder, "--out", tmp_path / "out", "--size", 32, "--splits", "val=1")
    assert "--splits train=1" in result.output
