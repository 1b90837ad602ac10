"""What every reader has in common."""

import json
import os
import shutil
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support.sketch_files import CAT, CAT_FILENAMES, NON_IMAGE_FILENAMES, write_cat_file
from support.synthetic import SKETCHES, compute_chamfer_distance, save_image, write_ndjson

from sketchpair import Encoder, read_sketches, render
from sketchpair.errors import InputWarning, InvalidInputError
from sketchpair.io.storage import PACKAGE_DATA_DIRECTORY
from sketchpair.sketches.readers import find_sketch_files, read_file
from sketchpair.sketches.readers.sketch_file import WEB_PAGE_REASON

pytestmark = pytest.mark.filterwarnings("ignore::sketchpair.errors.InputWarning")

CORRUPTIBLE_FILENAMES = [*NON_IMAGE_FILENAMES, "cat/scan.JPG", "cat/black.png"]
# An edit is a relative position in the file, a number of bytes to delete there, and the bytes to insert.
edit_strategy = st.tuples(
    st.floats(0, 1), st.integers(0, 3), st.binary(max_size=3) | st.sampled_from([b"]", b"-", b"e99", b'"', b","])
)
json_strategy = st.recursive(
    st.none() | st.floats() | st.integers() | st.text(max_size=2), lambda items: st.lists(items, max_size=3)
)


def assert_valid_or_rejected(path):
    with suppress(InvalidInputError):
        for sketch in read_sketches(path):
            assert np.isfinite(sketch.points).all()
            assert sketch.stroke_ends[-1] == len(sketch.points)
            assert render(sketch, 32).any()


def copy_demo_photos(directory, *filenames):
    for filename in filenames:
        shutil.copy(PACKAGE_DATA_DIRECTORY / "demo" / filename, directory)


@pytest.mark.parametrize("filename", CAT_FILENAMES)
def test_every_format_gives_the_same_sketch(tmp_path, filename):
    write_cat_file(tmp_path, filename)
    (tmp_path / "._resource_fork.png").write_bytes(b"\0\5")
    [sketch] = read_sketches(tmp_path)
    assert sketch.category == "cat"
    assert compute_chamfer_distance(sketch, CAT) < (6 if filename.endswith(".npy") else 1.5)
    assert "/" not in filename or sketch.id == filename


@pytest.mark.slow
def test_raw_and_simplified_copies_have_similar_embeddings(tmp_path):
    paths = [write_cat_file(tmp_path, filename) for filename in ("cat.ndjson", "full_raw_cat.ndjson")]
    simplified, raw = Encoder.load().embed([next(read_sketches(path)) for path in paths])
    assert simplified @ raw > 0.97


def test_single_point_is_a_visible_sketch(tmp_path):
    (tmp_path / "dot.ndjson").write_text('{"drawing": [[[3], [4]]]}')
    [dot] = read_sketches(tmp_path)
    assert render(dot, 64)[32, 32]


@pytest.mark.parametrize("filename", CORRUPTIBLE_FILENAMES)
def test_truncated_file_is_rejected_by_name(tmp_path, filename):
    path = write_cat_file(tmp_path, filename)
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(InvalidInputError, match=path.name.removesuffix(".gz")):
        list(read_sketches(tmp_path))


@pytest.mark.parametrize("filename", CORRUPTIBLE_FILENAMES)
def test_web_page_is_recognized_under_any_suffix(tmp_path, filename):
    write_cat_file(tmp_path, filename).write_text("<!DOCTYPE html><html><body>Not found<br></body></html>" * 9)
    [file] = find_sketch_files(tmp_path)
    assert [skipped.reason for skipped in read_file(file)] == [WEB_PAGE_REASON]


def test_blank_page_is_rejected_by_name(tmp_path):
    save_image(Image.new("RGB", (99, 99), "ivory"), tmp_path / "blank.png")
    with pytest.raises(InvalidInputError, match=r"blank\.png"):
        list(read_sketches(tmp_path))


def test_directory_of_mostly_photos_is_rejected(tmp_path):
    copy_demo_photos(tmp_path, "cat.jpg", "coffee.jpg")
    write_ndjson(SKETCHES[:1], tmp_path / "a.ndjson")
    with pytest.raises(InvalidInputError, match="--photos"):
        list(read_sketches(tmp_path))


def test_photos_among_sketches_are_skipped_with_a_warning(tmp_path):
    copy_demo_photos(tmp_path, "cat.jpg", "coffee.jpg")
    write_ndjson(SKETCHES[:5], tmp_path / "a.ndjson")
    with pytest.warns(InputWarning, match=r"cat\.jpg"):
        assert len(list(read_sketches(tmp_path))) == 5


@pytest.mark.parametrize(
    "filename",
    [pytest.param(name, marks=[pytest.mark.slow] if name.endswith(".svg") else []) for name in NON_IMAGE_FILENAMES],
)
@settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 60)))
@given(edits=st.lists(edit_strategy, min_size=1, max_size=4))
def test_fuzzed_file_is_valid_or_rejected(tmp_path, filename, edits):
    path = write_cat_file(tmp_path, filename)
    content = bytearray(path.read_bytes())
    for position, deleted_count, inserted_bytes in edits:
        start = int(position * len(content))
        content[start : start + deleted_count] = inserted_bytes
    path.write_bytes(content)
    assert_valid_or_rejected(path)


@pytest.mark.slow
@given(json_strategy)
def test_any_json_is_valid_or_rejected(tmp_path, strokes):
    (tmp_path / "a.ndjson").write_text(json.dumps({"drawing": strokes}))
    assert_valid_or_rejected(tmp_path / "a.ndjson")


def test_real_svg_files_are_read(data_directory):
    assert len(list(read_sketches(data_directory / "sketch-formats/svg"))) == 15


def test_real_raw_files_are_simplified(data_directory):
    sketches = list(read_sketches(data_directory / "sketch-formats/raw"))
    assert {sketch.category for sketch in sketches} == {"cat", "bicycle", "The Eiffel Tower"}
    assert all(250 < sketch.points.max() < 255.1 for sketch in sketches)
