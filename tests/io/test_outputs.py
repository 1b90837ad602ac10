"""No output option overwrites an input, or a file that is not a previous output of the same command."""

import shutil
from pathlib import Path

import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from support.commands import run_cli
from support.synthetic import SKETCHES, draw_photo, save_image, write_ndjson

from sketchpair import render
from sketchpair.evaluation import figures

pytestmark = pytest.mark.slow

# A command line, and the file that it writes.
COMMANDS = [
    ("search q.png --sketches g.ndjson --encoder hog --picture out.png", "out.png"),
    ("embed g.ndjson --encoder hog --out out.npz", "out.npz"),
    ("evaluate hog --sketches g.ndjson --json out.json", "out.json"),
    ("evaluate hog --sketches g.ndjson --figures out", "out/tsne-own.png"),
    ("edges photos --edges canny --out out", "out/a.png"),
    ("publish g.ndjson --repo me/gallery --dry-run out", "out/preview.png"),
]


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("_plot_tsne", "_plot_retrieval_grid"):  # the real plots take seconds
        monkeypatch.setattr(figures, name, lambda embeddings, _: figures._create_figure(embeddings, 1, 1))
    save_image(Image.fromarray(~render(SKETCHES[0])), tmp_path / "q.png")
    save_image(draw_photo(), tmp_path / "photos/a.png")
    write_ndjson(SKETCHES[18:30], tmp_path / "g.ndjson")


def assert_refused(command, path):
    content = Path(path).read_bytes()
    assert run_cli(*command.split()).exit_code == 1
    assert Path(path).read_bytes() == content


@pytest.mark.parametrize(("command", "output"), COMMANDS)
def test_only_a_previous_output_is_replaced(command, output):
    assert [run_cli(*command.split()).exit_code for _ in range(2)] == [0, 0]
    shutil.copy("photos/a.png", output)
    assert_refused(command, output)


def test_a_previous_output_that_is_now_an_input_is_kept():
    for command, _ in (COMMANDS[0], COMMANDS[4]):
        run_cli(*command.split())
    Path("link.png").symlink_to("out.png")
    assert_refused("search link.png --sketches g.ndjson --encoder hog --picture out.png", "out.png")
    assert_refused("edges out --edges canny --out out", "out/a.png")
    run_cli("publish", "g.ndjson", "--repo", "me/gallery", "--dry-run", "upload")
    assert_refused("publish upload/sketches.parquet --repo me/other --dry-run upload", "upload/README.md")


def test_an_edited_png_is_kept_even_with_its_metadata():
    run_cli(*COMMANDS[0][0].split())
    with Image.open("out.png") as image:
        metadata, edited = PngInfo(), image.rotate(180)
        metadata.add_text("sketchpair", image.info["sketchpair"])
    edited.save("out.png", pnginfo=metadata)
    assert_refused(*COMMANDS[0])


def test_the_results_of_a_run_replace_only_results(pair, image_directory):
    pair(image_directory, out="run")
    Path("results.json").touch()
    command = "evaluate run --labels folders --json"
    assert [run_cli(*command.split(), "results.json").exit_code for _ in range(2)] == [0, 0]
    assert_refused(f"{command} run/settings.json", "run/settings.json")
