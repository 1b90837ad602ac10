"""`pair` on a new run, and `pair_image`."""

import os
import shutil
from functools import partial
from xml.etree import ElementTree

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image
from support.commands import run_python
from support.fake_models import install_fake_models
from support.runs import get_sorted_rows
from support.synthetic import COLORS, SKETCHES, compute_chamfer_distance, draw_photo, save_image, write_ndjson

import sketchpair
from sketchpair import Sketch, read_sketches, render
from sketchpair.errors import InvalidArgumentError, UnreadableImageError
from sketchpair.geometry import compute_iou, compute_mask_box
from sketchpair.pairing.components import PipelineComponents
from sketchpair.pairing.demo import DEMO_PHOTO_DIRECTORY

PASTED_FISH_BOX = (300, 200, 440, 290)


@pytest.fixture
def pair_image(pair):
    return partial(sketchpair.pair_image, **pair.keywords)


def get_categories(run):
    return [(row["category"], row["confident"]) for row in get_sorted_rows(run)]


def test_each_photo_gets_its_category_its_box_and_ranked_distinct_sketches(pair, image_directory, tmp_path):
    run = pair(image_directory, out=tmp_path / "run")
    assert pq.read_table(run.folder / "pairs").num_rows == 12
    rows = get_sorted_rows(run)
    for photo_rows in zip(rows[0::3], rows[1::3], rows[2::3]):
        name = photo_rows[0]["photo"]
        assert [row["rank"] for row in photo_rows] == [1, 2, 3]
        assert photo_rows[0]["score"] >= photo_rows[1]["score"] >= photo_rows[2]["score"]
        assert len({row["sketch_id"] for row in photo_rows}) == 3
        assert {(row["category"], row["confident"], row["split"]) for row in photo_rows} == {
            (name.split("/")[0], True, "train")
        }
        expected_box = compute_mask_box(np.asarray(Image.open(image_directory / name)).min(2) < 160)
        assert compute_iou(np.array(photo_rows[0]["box"]), expected_box) > 0.85


@pytest.fixture
def pair_demo_photos(gallery_path, tmp_path, monkeypatch):
    """`pair` with the default models faked, on the demo's photos and on a copy of the cat with a fish pasted in."""
    install_fake_models(monkeypatch)
    photo_directory = shutil.copytree(DEMO_PHOTO_DIRECTORY, tmp_path / "in")
    composite = Image.open(photo_directory / "cat.jpg")
    composite.paste(COLORS["fish"], PASTED_FISH_BOX)
    composite.save(photo_directory / "two.png")
    options = {"sketches": gallery_path, "edges": "canny", "device": "cpu"}
    return partial(sketchpair.pair, photo_directory, 2, tmp_path / "run", **options)


@pytest.mark.parametrize("objects", ["main", "all"])
def test_the_default_unlabeled_path_detects_matches_and_places(pair_demo_photos, objects):
    run = pair_demo_photos(objects=objects)
    assert (run.manifest.encoder_name, run.skipped) == ("distil", {})
    rows = get_sorted_rows(run)
    # To the fake networks a reddish photo is a cat, a blue patch is a fish, and the black horse has no category.
    expected_objects = [
        ("astronaut.jpg", "cat", True, (0, 0, 512, 512)),
        ("cat.jpg", "cat", True, (0, 0, 451, 300)),
        ("coffee.jpg", "cat", True, (0, 0, 600, 400)),
        ("horse.png", "cat", False, (62, 14, 435, 312)),
        ("two.png", "cat", True, (0, 0, 451, 300)),
    ]
    if objects == "all":
        # The fake COCO detector confirms none of the cats, so they are unsure, and follow the confident fish.
        expected_objects = [(photo, category, False, box) for photo, category, _, box in expected_objects]
        expected_objects.insert(-1, ("two.png", "fish", True, PASTED_FISH_BOX))
    for best, second, (photo, category, is_confident, box) in zip(rows[::2], rows[1::2], expected_objects, strict=True):
        assert (best["photo"], best["category"], best["confident"]) == (photo, category, is_confident)
        assert (best["located_by"], best["label"]) == ("model", None)
        assert compute_iou(np.array(best["box"]), np.array(box)) > 0.9
        assert best["score"] >= second["score"] and best["sketch_id"] != second["sketch_id"]
        assert compute_iou(np.array(Sketch.from_row(best, placed=True).box), np.array(box)) > 0.6


def test_categories_limit_the_choice_and_label_map_adds_labels(pair, image_directory, tmp_path):
    run = pair(image_directory, k=1, out=tmp_path / "run", categories="lynx,fish", label_map={"lynx": "clock"})
    *expected_photos, (_, house_is_confident) = get_categories(run)
    assert expected_photos == [("clock", True), ("clock", True), ("fish", True)]
    assert not house_is_confident


def test_unreadable_photos_are_listed_and_do_not_affect_the_others(pair, image_directory, tmp_path):
    expected_rows = get_sorted_rows(pair(image_directory, out=tmp_path / "clean"))
    jpeg_bytes = save_image(draw_photo(), tmp_path / "whole.jpg").read_bytes()
    (image_directory / "cat/00.jpg").touch()
    (image_directory / "cat/01.jpg").write_text("<!doctype html>")
    (image_directory / "cat/02.jpg").write_bytes(jpeg_bytes[:1200])
    save_image(Image.new("RGB", (99, 99), "red"), image_directory / "cat/03.png")
    save_image(draw_photo().resize((8, 8)), image_directory / "cat/04.png")
    (image_directory / "cat/05.jpg").symlink_to("gone.jpg")
    run = pair(image_directory, out=image_directory / "run")
    expected_reasons = ["empty", "web page", "cut off", "blank", "too small", "cannot be read"]
    for expected_reason, reason in zip(expected_reasons, run.skipped.values(), strict=True):
        assert expected_reason in reason
    assert get_sorted_rows(run) == expected_rows


def test_unreadable_sketches_are_listed_and_the_rest_are_used(pair, image_directory, tmp_path):
    path = write_ndjson(SKETCHES[:6], tmp_path / "gallery/cat.ndjson")
    path.write_text('{"drawing": []}\n{"draw\n' + path.read_text())
    save_image(Image.new("RGB", (99, 99), "white"), tmp_path / "gallery/cat/blank.png")
    (tmp_path / "gallery/cat/link.svg").symlink_to("gone")
    for _ in range(2):  # the second call reads the gallery from the cache
        run = pair(image_directory, out=tmp_path / "run", sketches=tmp_path / "gallery")
        assert set(run.skipped_sketches) == {"cat.ndjson:1", "cat.ndjson:2", "cat/blank.png", "cat/link.svg"}
    assert {row["pool"] for row in get_sorted_rows(run)} == {6}
    assert "cat/blank.png" in " ".join(run.summary.lines())


@pytest.mark.slow
def test_match_edges_searches_every_category_without_a_photo_model(pair, image_directory, tmp_path):
    rows = get_sorted_rows(pair(image_directory, k=40, out=tmp_path / "run", match="edges", photo_model=object()))
    assert all(row["box"] == [0, 0, 160, 120] and row["confident"] is None for row in rows)
    assert len({row["category"] for row in rows[:40]}) > 1


def test_a_gallery_without_categories_is_searched_by_shape(pair, tmp_path):
    for name, sketch in {"cat.png": SKETCHES[0], "house.png": SKETCHES[72], "fish.png": SKETCHES[-1]}.items():
        save_image(Image.fromarray(~render(sketch)), tmp_path / "gallery" / name)
        save_image(Image.fromarray(np.dstack([~render(sketch, 200, 7)] * 3)), tmp_path / "in" / name)
    rows = get_sorted_rows(pair(tmp_path / "in", k=1, out=tmp_path / "run", sketches=tmp_path / "gallery"))
    assert [(row["sketch_id"], row["category"]) for row in rows] == [
        (name, None) for name in ("cat.png", "fish.png", "house.png")
    ]


def test_the_summary_names_a_category_whose_sketches_repeat(pair, tmp_path):
    for index in range(8):
        save_image(draw_photo("cat"), tmp_path / f"in/{index}.png")
    assert "repeat often in cat" in " ".join(pair(tmp_path / "in", out=tmp_path / "run").summary.lines())


def test_a_non_utf8_filename_is_paired_and_exported(pair, tmp_path):
    save_image(draw_photo(), tmp_path / "in" / os.fsdecode(b"caf\xe9.png"))
    assert sketchpair.export_run(pair(tmp_path / "in", out=tmp_path / "run"), tmp_path / "out").photos == 1


@pytest.mark.slow
def test_pairing_on_a_cpu_does_not_import_torch(image_directory, gallery_path, tmp_path):
    script = (
        "import sys, sketchpair; from support.fake_models import FakePhotoModel;"
        "sketchpair.pair(sys.argv[1], 3, sys.argv[2], sketches=sys.argv[3], edges='canny', device='cpu',"
        " photo_model=FakePhotoModel());"
        "print('torch' in sys.modules)"
    )
    assert run_python("-c", script, image_directory, tmp_path / "run", gallery_path).strip() == "False"


def test_pair_image_gives_the_rows_of_a_run_for_every_input_type(pair, pair_image, image_directory, tmp_path):
    expected_rows = get_sorted_rows(pair(image_directory, out=tmp_path / "run"), "sketch_id", "box")[:3]
    path = image_directory / "cat/0.png"
    for image in (path, path.read_bytes(), Image.open(path), np.asarray(Image.open(path))):
        assert [row.to_dict(["sketch_id", "box"]) for row in pair_image(image)] == expected_rows


def test_pair_image_loads_its_models_once(pair_image, monkeypatch):
    pair_image(draw_photo())
    monkeypatch.setattr(PipelineComponents, "load_models", lambda *_: pytest.fail("the models were loaded again"))
    assert pair_image(draw_photo("fish"))


def test_pair_image_writes_no_files(pair_image, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pair_image(draw_photo())
    assert not list(tmp_path.iterdir())


def test_pair_image_uses_label_and_box(pair_image):
    row = pair_image(draw_photo("cat"), label="Fish", box=(10, 20, 90, 80))[0]
    assert (row.category, row.box) == ("fish", [10, 20, 90, 80])


def test_pair_image_keeps_a_mapped_label_as_the_name(pair_image):
    (row,) = pair_image(draw_photo("cat"), k=1, label="lynx", label_map="lynx=cat")
    assert (row.name, row.category) == ("lynx", "cat")


def test_pair_image_rejects_a_blank_photo(pair_image):
    with pytest.raises(UnreadableImageError, match="blank"):
        pair_image(Image.new("RGB", (99, 99)))


@pytest.mark.parametrize(
    "box", [(0.1, 0.1, 1.02, 0.9), (90, 90, 20, 20), (0, 0, float("nan"), 90), (0, 0, None, 90), (1, 2, 3), "1299", 7]
)
def test_pair_image_rejects_a_box_that_is_not_corners_in_pixels(pair_image, box):
    with pytest.raises(InvalidArgumentError, match="`box`"):
        pair_image(draw_photo("cat"), label="cat", box=box)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
def test_pair_image_works_in_a_multiprocess_dataset_map(pair_image):
    import datasets

    photos = datasets.Dataset.from_dict({"image": [draw_photo("cat"), draw_photo("fish")]})
    expected_ids = [pair_image(image)[0].sketch_id for image in photos["image"]]
    mapped = photos.map(lambda row: {"id": pair_image(row["image"])[0].sketch_id}, num_proc=2, new_fingerprint="a")
    assert list(mapped["id"]) == expected_ids


@pytest.mark.slow
def test_sketch_from_row_accepts_dataset_table_and_pandas_rows(shared_run):
    dataset_row = sketchpair.to_dataset(shared_run, split="train")[0]
    sketch = Sketch.from_row(dataset_row)
    assert sketch.id == dataset_row["sketch_id"]
    assert [stroke.T.tolist() for stroke in sketch.strokes] == dataset_row["strokes"]
    table = shared_run.table()
    assert Sketch.from_row(table.to_pandas().iloc[0]).as_lists() == Sketch.from_row(table.to_pylist()[0]).as_lists()


def test_a_rows_sketch_round_trips_through_svg_png_and_stroke3(shared_run, tmp_path):
    sketch = Sketch.from_row(shared_run.table().to_pylist()[0])
    (tmp_path / "a.svg").write_text(sketch.to_svg())
    sketch.to_pil().save(tmp_path / "a.png")
    np.savez(tmp_path / "a.npz", train=sketch.to_stroke3()[None])
    for filename in ("a.svg", "a.png", "a.npz"):
        assert compute_chamfer_distance(next(iter(read_sketches(tmp_path / filename))), sketch) < 2, filename
    assert ElementTree.fromstring(sketch._repr_svg_()).tag.endswith("svg")


def test_a_placed_sketch_is_rendered_at_its_position_in_the_photo(shared_run):
    row = shared_run.table().to_pylist()[0]
    sketch = Sketch.from_row(row, placed=True)
    image = sketch.to_pil(frame=(row["width"], row["height"]), line_width=1)
    ink_coordinates = np.argwhere(np.asarray(image) < 128)
    assert np.allclose(ink_coordinates.min(0)[::-1], sketch.points.min(0), atol=2)


def test_an_incomplete_photo_model_is_rejected_before_the_run_is_created(pair, image_directory, tmp_path):
    class IncompleteModel:
        name = "incomplete"

    with pytest.raises(InvalidArgumentError, match="encode_images"):
        pair(image_directory, out=tmp_path / "run", photo_model=IncompleteModel())
    assert not (tmp_path / "run").exists()
