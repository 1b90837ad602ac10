"""Runs with the user's labels or annotations."""

import json
import logging
import shutil
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import pytest
from support.fake_models import FakePhotoModel
from support.run_state import FIXTURE_DIRECTORY, copy_fixture
from support.runs import get_sorted_rows
from support.synthetic import SKETCHES, draw_boxes, draw_photo, save_image, write_ndjson

import sketchpair
from sketchpair.categories import UnknownCategoryError
from sketchpair.detection.naming import Namer
from sketchpair.errors import CorruptDataError, InvalidInputError, RunMismatchError
from sketchpair.runs.labels import LabelStore
from sketchpair.sources.annotation import Annotation

CSV_HEADER = "photo,class,x0,y0,x1,y1\n"


@pytest.fixture
def pair_scenes(pair, annotated_run, tmp_path):
    """`pair` on a copy of the photos of `annotated_run`. Its annotations are copied to `tmp_path / "boxes.csv"`."""
    shutil.copytree(annotated_run.images, tmp_path / "images")
    shutil.copy(annotated_run.images.parent / "boxes.csv", tmp_path)
    return lambda **options: pair(tmp_path / "images", out=tmp_path / "run", **options)


@pytest.fixture
def wrong_size_path(tmp_path):
    """Annotations for a 400 x 400 version of lone.png, which is 400 x 300."""
    path = tmp_path / "wrong.csv"
    path.write_text("photo,class,x0,y0,x1,y1,image_width,image_height\nlone,cat,9,9,99,99,400,400")
    return path


def list_objects(run):
    return [(row["photo"], row["category"], row["box"][0]) for row in get_sorted_rows(run) if row["rank"] == 1]


def test_directory_names_are_labels_only_on_request(pair, tmp_path):
    save_image(draw_photo("nothing"), tmp_path / "in/train/Lynx/a.png")
    save_image(draw_photo("cat"), tmp_path / "in/fish/b.png")
    unlabeled_run = pair(tmp_path / "in", k=1, out=tmp_path / "a")
    assert get_sorted_rows(unlabeled_run, "category", "confident")[0] == {"category": "cat", "confident": True}
    labeled_run = pair(tmp_path / "in", k=1, out=tmp_path / "b", labels="folders", label_map="lynx=house")
    assert get_sorted_rows(labeled_run, "category", "confident") == [
        {"category": "fish", "confident": True},
        {"category": "house", "confident": True},
    ]


def list_names(run):
    return [(row["photo"], row["name"]) for row in get_sorted_rows(run) if row["rank"] == 1]


def get_borrowed_names(run):
    return {row["name"] for row in get_sorted_rows(run) if row["borrowed"]}


def test_a_label_without_a_category_is_stored_and_names_its_object(borrowing_options, tmp_path, caplog):
    save_image(draw_photo("cat"), tmp_path / "in/fox/a.png")
    save_image(draw_photo("cat", 1), tmp_path / "in/kitten/b.png")
    with caplog.at_level(logging.INFO, "sketchpair"):
        run = sketchpair.pair(tmp_path / "in", out=tmp_path / "run", labels="folders", **borrowing_options)
    stored_labels = set(LabelStore.load(run.folder).merge_labels().values())
    assert stored_labels == {(Annotation(label="fox"),), (Annotation("cat", label="kitten"),)}
    assert list_names(run) == [("fox/a.png", "fox"), ("kitten/b.png", "kitten")]
    fox, kitten = get_sorted_rows(run)
    assert (fox["borrowed"], kitten["borrowed"], kitten["category"]) == (True, False, "cat")
    assert [message.split(": ")[-1] for message in caplog.messages if "borrow" in message] == ["fox."]
    assert sketchpair.pair(tmp_path / "in", out=run.folder, **borrowing_options).shards == run.shards


def test_a_new_photo_gets_its_directory_label_only_if_that_is_known(borrowing_options, tmp_path):
    save_image(draw_photo("cat"), tmp_path / "in/quokka plush/0.png")
    sketchpair.pair(tmp_path / "in", out=tmp_path / "run", labels="folders", **borrowing_options)
    for seed, directory_name in enumerate(["quokka plush", "unsorted", "wolf"], 1):
        save_image(draw_photo("cat", seed), tmp_path / f"in/{directory_name}/{seed}.png")
    run = sketchpair.pair(tmp_path / "in", out=tmp_path / "run", **borrowing_options)
    assert [row["label"] for row in get_sorted_rows(run)] == ["quokka plush", "quokka plush", None, "wolf"]


def test_a_label_without_a_category_overrides_an_earlier_one(borrowing_options, image_directory, tmp_path):
    (tmp_path / "labels.csv").write_text("0.png,fox")
    labels = ["folders", tmp_path / "labels.csv"]
    run = sketchpair.pair(image_directory, out=tmp_path / "run", labels=labels, **borrowing_options)
    assert list_names(run)[0] == ("cat/0.png", "fox")


def test_pair_image_accepts_a_label_without_a_category(borrowing_options):
    (row,) = sketchpair.pair_image(draw_photo("cat"), label="fox", box=(10, 20, 90, 80), **borrowing_options)
    assert (row.name, row.borrowed) == ("fox", True)


@pytest.mark.parametrize("options", [{"categories": "cat"}, {"photo_model": FakePhotoModel()}])
def test_a_label_must_be_a_category_where_nothing_can_borrow(borrowing_options, tmp_path, options):
    save_image(draw_photo("cat"), tmp_path / "in/fox/a.png")
    with pytest.raises(UnknownCategoryError, match="fox"):
        sketchpair.pair(tmp_path / "in", out=tmp_path / "run", labels="folders", **borrowing_options | options)


@pytest.mark.parametrize(("objects", "expected_names"), [("all", ["kite", "cat"]), ("main", ["kite"])])
def test_a_class_without_a_category_is_an_object_unless_it_is_a_number(
    borrowing_options, image_directory, tmp_path, objects, expected_names
):
    (tmp_path / "a.csv").write_text(CSV_HEADER + "0.png,cat,9,9,60,60\n0.png,kite,9,9,99,99\n1.png,16,9,9,99,99")
    options = borrowing_options | {"annotations": tmp_path / "a.csv", "objects": objects}
    run = sketchpair.pair(image_directory, out=tmp_path / "run", **options)
    assert list_names(run) == [("cat/0.png", name) for name in expected_names]
    assert get_borrowed_names(run) == {"kite"}
    assert run.summary.undrawn_counts == {"16": 1}
    assert sketchpair.pair(image_directory, out=run.folder, **options).shards[0] == run.shards[0]


def test_a_mouse_beside_a_keyboard_is_a_computer_mouse(borrowing_options, image_directory, tmp_path):
    (tmp_path / "a.csv").write_text(CSV_HEADER + "0.png,mouse,9,9,60,60\n1.png,keyboard,9,9,99,99")
    gallery = [replace(sketch, category="mouse") for sketch in SKETCHES[:3]]
    options = borrowing_options | {"sketches": write_ndjson(gallery, tmp_path / "mice.ndjson", with_keys=True)}
    run = sketchpair.pair(image_directory, out=tmp_path / "run", annotations=tmp_path / "a.csv", **options)
    assert get_borrowed_names(run) == {"computer mouse", "keyboard"}


def test_a_borrowing_object_keeps_its_id_when_its_box_and_its_donor_change(
    borrowing_options, image_directory, tmp_path, monkeypatch
):
    rows = []
    for box, donor in [("9,9,60,60", "cat"), ("70,50,150,110", "fish")]:
        monkeypatch.setattr(Namer, "find_similar_categories", lambda *_, donor=donor: (donor,))
        (tmp_path / "a.csv").write_text(CSV_HEADER + f"0.png,fox,{box}")
        run = sketchpair.pair(
            image_directory, out=tmp_path / "run", annotations=tmp_path / "a.csv", **borrowing_options
        )
        rows += get_sorted_rows(run, "category", "object_id")
    assert [row["category"] for row in rows] == ["cat", "fish"]
    assert rows[0]["object_id"] == rows[1]["object_id"]


def test_an_earlier_run_gains_its_classes_without_a_category_only_in_an_upgrade(borrowing_options, tmp_path):
    root = copy_fixture("v4", tmp_path / "old")
    options = borrowing_options | {"k": 2, "sketches": FIXTURE_DIRECTORY / "v1/gallery.parquet"}
    resume_run = partial(sketchpair.pair, root / "photos", out=root / "run", splits="train=0.5,test=0.5", **options)
    old_names = list_names(sketchpair.Run.open(root / "run"))
    assert list_names(resume_run()) == old_names
    run = resume_run(upgrade=True)
    assert set(list_names(run)) == {*old_names, ("1.jpg", "kite")}
    assert get_borrowed_names(run) == {"kite"}
    assert not run.summary.undrawn_counts


def test_every_box_is_an_object_with_its_own_sketches(annotated_run):
    assert list_objects(annotated_run) == [
        ("lone.png", "cat", 10),
        ("street.png", "house", 20),
        ("street.png", "cat", 180),
        ("street.png", "cat", 300),
        ("street.png", "fish", 330),
    ]
    street_rows = get_sorted_rows(annotated_run)[3:]
    assert len({row["sketch_id"] for row in street_rows}) == 12
    assert all(row["located_by"] == "user" and row["confident"] for row in street_rows)


def test_the_summary_counts_classes_without_sketches(annotated_run):
    assert annotated_run.summary.undrawn_counts == {"kite": 1}
    assert "kite 1" in " ".join(annotated_run.summary.lines())


def test_the_summary_suggests_the_nearest_category_for_a_class_without_sketches(pair, image_directory, tmp_path):
    (tmp_path / "a.csv").write_text(CSV_HEADER + "0.png,lynx,10,10,90,90\n2.png,fish,10,10,90,90")
    run = pair(image_directory, out=tmp_path / "run", annotations=tmp_path / "a.csv")
    summary = " ".join(run.summary.lines())
    assert "lynx 1 (nearest: cat)" in summary and "--label-map lynx=cat" in summary and "--sketches" in summary


def test_sketches_are_chosen_by_aspect_ratio(pair, tmp_path):
    rectangles = [[[[0, width, width, 0, 0], [0, 0, 100, 100, 0]]] for width in (30, 60, 100, 170, 330)]
    gallery_path = tmp_path / "g.ndjson"
    gallery_path.write_text("\n".join(json.dumps({"word": "cat", "drawing": strokes}) for strokes in rectangles))
    save_image(draw_boxes([("cat", (0, 0, 330, 100)), ("cat", (340, 100, 400, 300))]), tmp_path / "in/a.png")
    (tmp_path / "a.csv").write_text(CSV_HEADER + "a,cat,0,0,330,100\na,cat,340,100,400,300")
    run = pair(tmp_path / "in", k=1, out=tmp_path / "run", sketches=gallery_path, annotations=tmp_path / "a.csv")
    assert [(row["sketch_id"][-1], row["fit"] > 0.9) for row in get_sorted_rows(run)] == [("5", True), ("1", True)]


def test_a_run_keeps_its_annotations_and_pairs_only_changed_photos_again(pair_scenes, tmp_path):
    first_run = pair_scenes(annotations=tmp_path / "boxes.csv")
    first_rows = get_sorted_rows(first_run)
    save_image(draw_boxes([("cat", (9, 9, 99, 99))]), tmp_path / "images/new.png")
    resumed_run = pair_scenes()
    assert (get_sorted_rows(resumed_run), resumed_run.shards) == (first_rows, first_run.shards[:1])
    assert resumed_run.skipped == {"new.png": "it has no annotated object"}

    (tmp_path / "more.csv").write_text(CSV_HEADER + "new,kitten,9,9,99,99\nlone,fish,10,100,390,200")
    extended_run = pair_scenes(annotations=tmp_path / "more.csv")
    assert list_objects(extended_run)[:2] == [("lone.png", "fish", 10), ("new.png", "cat", 9)]
    assert get_sorted_rows(extended_run)[6:] == first_rows[3:]


def test_annotations_for_another_size_skip_a_new_photo(pair_scenes, wrong_size_path, tmp_path):
    run = pair_scenes(annotations=[tmp_path / "boxes.csv", wrong_size_path])
    assert run.skipped == {"lone.png": "its annotations are for 400 x 400 pixels, and it has 400 x 300"}


def test_annotations_for_another_size_are_rejected_for_a_paired_photo(pair_scenes, wrong_size_path, tmp_path):
    expected_rows = get_sorted_rows(pair_scenes(annotations=tmp_path / "boxes.csv"))
    with pytest.raises(InvalidInputError, match="400 x 400"):
        pair_scenes(annotations=wrong_size_path)
    assert get_sorted_rows(sketchpair.Run.open(tmp_path / "run")) == expected_rows


def test_a_lost_label_store_is_an_error_and_drops_no_rows(pair_scenes, tmp_path):
    expected_rows = get_sorted_rows(pair_scenes(annotations=tmp_path / "boxes.csv"))
    (tmp_path / "run/labels.parquet").unlink()
    with pytest.raises(CorruptDataError, match="`annotations`"):
        pair_scenes()
    assert get_sorted_rows(sketchpair.Run.open(tmp_path / "run")) == expected_rows


def test_a_run_of_detected_objects_rejects_annotations(pair_scenes, tmp_path):
    pair_scenes()
    with pytest.raises(RunMismatchError, match="annotations"):
        pair_scenes(annotations=tmp_path / "boxes.csv")


def test_objects_main_pairs_one_annotation_of_each_photo(pair_scenes, tmp_path):
    run = pair_scenes(annotations=tmp_path / "boxes.csv", objects="main")
    assert [category for _, category, _ in list_objects(run)] == ["cat", "house"]


def test_an_annotated_polygon_becomes_the_outline(pair_scenes, tmp_path):
    (tmp_path / "yolo").mkdir()
    (tmp_path / "yolo/classes.txt").write_text("cat")
    (tmp_path / "yolo/lone.txt").write_text("0 0.1 0.1 0.9 0.1 0.1 0.9")
    (outline,) = get_sorted_rows(pair_scenes(annotations=tmp_path / "yolo"))[0]["outline"]
    polygon = np.reshape(outline, (-1, 2)).astype(np.float32)
    assert cv2.contourArea(polygon) == pytest.approx(320 * 240 / 2, rel=0.02)
    assert [cv2.pointPolygonTest(polygon, point, False) for point in ((60, 50), (340, 250))] == [1, -1]


def test_object_metrics_of_an_annotated_run_equal_worked_values(annotated_run, tmp_path):
    ground_truth = [
        "street,house,20,20,260,240",  # true positive
        "street,cat,180,150,310,280",  # true positive
        "street,cat,0,250,100,300",  # false negative, and the run's other cat is a false positive
        "street,fish,335,225,390,255",  # too small to count toward recall
        "street,kite,0,0,99,99",  # not a gallery category
        "lone,fish,9,99,390,200",  # the run has a cat here
    ]
    (tmp_path / "true.csv").write_text(CSV_HEADER + "\n".join(ground_truth))
    assert (
        sketchpair.evaluate_run(annotated_run, annotations=tmp_path / "true.csv").items()
        >= {
            "object_precision": 3 / 5,
            "objects_found": 2 / 4,
            "photos_with_object_found": 1 / 2,
            "objects_judged": 5,
            "objects_due": 4,
        }.items()
    )
