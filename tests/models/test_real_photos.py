"""Pairing with the real photo model and detectors, which are a 1.6 GB download."""

import shutil

import numpy as np
from PIL import Image, ImageDraw
from support.runs import get_sorted_rows
from support.synthetic import SKETCHES, save_image, write_ndjson

import sketchpair
from sketchpair.categories import get_related_categories
from sketchpair.gallery.gallery import open_gallery
from sketchpair.gallery.legibility import LEGIBILITY_ENCODER, load_legibility_scores
from sketchpair.geometry import compute_iou
from sketchpair.pairing.demo import DEMO_PHOTO_DIRECTORY


def test_the_demo_is_confident_and_a_photos_pairs_do_not_depend_on_the_others(data_directory, tmp_path):
    rows = get_sorted_rows(sketchpair.demo(tmp_path / "demo"))
    categories = {(row["photo"], row["object"]): row["category"] for row in rows}
    assert (categories["cat.jpg", 0], categories["astronaut.jpg", 0]) == ("cat", "person")
    assert categories["coffee.jpg", 0] in get_related_categories("cup")
    assert all(row["human"] for row in rows)
    assert all(row["confident"] and row["quality"] > 0.5 for row in rows if (row["object"], row["rank"]) == (0, 1))
    cat_rows = get_sorted_rows(sketchpair.pair(DEMO_PHOTO_DIRECTORY / "cat.jpg", out=tmp_path / "alone"))
    assert cat_rows == [row for row in rows if row["photo"] == "cat.jpg"]


def test_a_label_moves_the_box_to_its_object_or_has_low_confidence(data_directory, tmp_path):
    (tmp_path / "labels.csv").write_text("coffee.jpg,spoon\ncat.jpg,umbrella\nastronaut.jpg,face\nhorse.png,horse")
    run = sketchpair.pair(DEMO_PHOTO_DIRECTORY, 1, tmp_path / "run", labels=tmp_path / "labels.csv", per_category=40)
    astronaut, cat, coffee, horse = get_sorted_rows(run)
    assert [row["confident"] for row in (astronaut, cat, coffee, horse)] == [True, False, True, True]
    assert compute_iou(np.array(coffee["box"]), np.array([325, 65, 425, 330])) > 0.7
    assert compute_iou(np.array(astronaut["box"]), np.array([175, 65, 275, 180])) > 0.4


def test_a_close_up_gets_head_sketches_and_a_whole_animal_gets_bodies(data_directory, tmp_path):
    sketches = open_gallery().load_category("cat")
    head_scores = load_legibility_scores(sketches, sketchpair.Encoder.load(LEGIBILITY_ENCODER)).head

    def get_matched_head_scores(photo_path):
        rows = get_sorted_rows(sketchpair.pair(photo_path, out=tmp_path / photo_path.stem))
        return head_scores[[sketches.ids.index(row["sketch_id"]) for row in rows]]

    assert get_matched_head_scores(DEMO_PHOTO_DIRECTORY / "cat.jpg").min() > 1.5
    assert get_matched_head_scores(min((data_directory / "subjects/photos/cat").iterdir())).max() < 1.5


def test_walls_gradients_and_text_are_never_confident(data_directory, pair, tmp_path):
    rng, ramp = np.random.default_rng(0), np.linspace(-1, 1, 400)[:, None, None]
    for index, slope in enumerate((15, 20, 25, 90)):
        pixels = slope * ramp + rng.integers(90, 160, 3) + rng.normal(0, 4, (400, 500, 1))
        save_image(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), tmp_path / f"in/{index}.jpg")
    for text in ("cat", "HOUSE", "Fish for sale", "Coffee cup"):
        image = Image.new("RGB", (500, 400), "white")
        ImageDraw.Draw(image).text((250, 200), text, "black", font_size=64, anchor="mm")
        save_image(image, tmp_path / f"in/{text}.png")
    shutil.copy(DEMO_PHOTO_DIRECTORY / "cat.jpg", tmp_path / "in/real.jpg")
    for gallery_path in (
        write_ndjson(SKETCHES, tmp_path / "categorized.ndjson", with_keys=True),
        write_ndjson(SKETCHES, tmp_path / "uncategorized.ndjson", with_words=False),
    ):
        run = pair(tmp_path / "in", k=1, out=tmp_path / gallery_path.stem, sketches=gallery_path, photo_model=None)
        rows = get_sorted_rows(run)
        assert (len(rows), [row["photo"] for row in rows if row["confident"]]) == (9, ["real.jpg"])
