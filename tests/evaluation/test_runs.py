from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from support.review import post_decision
from support.runs import overwrite_rows
from support.synthetic import SKETCHES, draw_photo, save_image, write_ndjson

from sketchpair import Sketch, evaluate_run, render
from sketchpair.errors import InvalidArgumentError, InvalidInputError
from sketchpair.evaluation.runs import compute_silhouette_iou


def test_categories_are_scored_against_labels(pair, image_directory, tmp_path):
    (tmp_path / "labels.csv").write_text("0.png,cat\n1.png,fish\n2.png,no such thing")
    metrics = evaluate_run(pair(image_directory, out=tmp_path / "run"), labels=tmp_path / "labels.csv")
    assert (metrics["category_precision"], metrics["outside_flagged"]) == (0.5, 0)


def test_directory_labels_skip_split_directories(pair, tmp_path):
    save_image(draw_photo("cat"), tmp_path / "images/pets_train/cat/0.png")
    save_image(draw_photo("fish", 1), tmp_path / "images/pets_train/cat/1.png")
    save_image(draw_photo("house", 2), tmp_path / "images/pets_test/house/2.png")
    with pytest.warns(UserWarning):  # the stated splits are overridden
        run = pair(tmp_path / "images", out=tmp_path / "run", splits="train=1")
    assert evaluate_run(run, labels="folders")["category_precision"] == pytest.approx(2 / 3)


def test_placement_is_scored_against_masks(pair, image_directory, tmp_path):
    for path in image_directory.rglob("*.png"):
        mask = np.asarray(Image.open(path)).min(2) < 160
        save_image(Image.fromarray(mask), tmp_path / "masks" / path.relative_to(image_directory))
    metrics = evaluate_run(pair(image_directory, out=tmp_path / "run"), masks=tmp_path / "masks")
    assert metrics["box_iou"] > 0.85
    assert 0.7 < metrics["placed_box_iou"] <= 1
    assert 0.3 < metrics["silhouette_iou"] < metrics["placed_box_iou"]


@pytest.mark.parametrize("scale", [1, 10])
@pytest.mark.parametrize(
    ("stroke", "expected_iou"),
    [
        ([[2, 102, 102, 2, 2], [2, 2, 102, 102, 2]], 1),  # the mask's outline, near the border of the frame
        ([[2, 52, 52, 2, 2], [2, 2, 102, 102, 2]], 0.5),
        ([[2, 102, 102, 2, 2], [2, 2, 102, 102, 8]], 1),  # a gap of 6% is closed
        ([[2, 102, 102, 2, 2], [2, 2, 102, 102, 22]], 0),  # a gap of 20% is not
    ],
)
def test_silhouette_iou_is_that_of_the_enclosed_area(stroke, expected_iou, scale):
    mask = np.zeros((104 * scale, 150 * scale), bool)
    mask[2 * scale : 102 * scale, 2 * scale : 102 * scale] = True
    sketch = Sketch.from_strokes([np.transpose(stroke) * scale])
    assert compute_silhouette_iou(sketch, mask) == pytest.approx(expected_iou, abs=0.04)


def test_poses_are_scored_against_human_pairs(pair, tmp_path):
    for stem, sketch in zip("ab", (SKETCHES[72], SKETCHES[-1])):
        save_image(Image.fromarray(~render(sketch)), tmp_path / f"sketches/thing/{stem}-1.png")
        save_image(Image.fromarray(~render(sketch, 200, 7)), tmp_path / f"photos/thing/{stem}.png")
    run = pair(tmp_path / "photos", k=1, out=tmp_path / "run", sketches=tmp_path / "sketches", labels="folders")
    metrics = evaluate_run(run, human_pairs=True)
    assert (metrics["pose_top1"], metrics["pose_chance"]) == (1, 0.5)


def test_objects_are_scored_against_annotations(annotated_run, tmp_path):
    """The run has a cat in lone.png, and two cats, a house and a fish in street.png."""
    rows = [
        "street.png,cat,180,150,310,280",  # detected
        "street.png,cat,20,20,260,240",  # detected as a house
        "street.png,fish,330,220,395,260",  # detected
        "street.png,fish,1,1,15,15",  # too small to count towards recall
        "lone.png,cat,10,10,100,90",  # detected elsewhere
    ]
    (tmp_path / "boxes.csv").write_text("\n".join(["photo,class,x0,y0,x1,y1", *rows]))
    assert (
        evaluate_run(annotated_run, annotations=tmp_path / "boxes.csv").items()
        >= {
            "object_precision": 2 / 4,
            "objects_found": 2 / 4,
            "photos_with_object_found": 1 / 2,
            "objects_judged": 4,
            "objects_due": 4,
        }.items()
    )


def test_borrowed_sketches_claim_no_category(annotated_run, copy_run, tmp_path):
    run = copy_run(annotated_run)
    overwrite_rows(run, "lone.png", borrowed=True, name="fox")
    (tmp_path / "cat.csv").write_text("lone.png,cat")
    assert evaluate_run(run, labels=tmp_path / "cat.csv").items() >= {("category_precision", 0), ("confident_share", 0)}
    (tmp_path / "fox.csv").write_text("lone.png,fox")
    assert evaluate_run(run, labels=tmp_path / "fox.csv")["outside_flagged"] == 1
    (tmp_path / "boxes.csv").write_text("photo,class,x0,y0,x1,y1\nlone.png,cat,10,100,390,200")
    assert evaluate_run(run, annotations=tmp_path / "boxes.csv").items() >= {
        ("objects_found", 0),
        ("objects_judged", 0),
    }


def test_label_that_is_a_kind_of_a_category_has_that_category(annotated_run, tmp_path):
    (tmp_path / "labels.csv").write_text("lone.png,kitten")
    assert evaluate_run(annotated_run, labels=tmp_path / "labels.csv")["category_precision"] == 1


def test_usable_share_counts_the_photos_that_a_default_export_keeps(shared_run, copy_run, tmp_path):
    run = copy_run(shared_run)
    for name, quality in {"a/x.jpg": 0.95, "b/x.jpg": 0.1, "unsure.png": 0.9, "a/x.png": None}.items():
        overwrite_rows(run, name, quality=quality)
    post_decision(run, "b/x.jpg", objects={0: {"accepted": True}})
    post_decision(run, "train.jpg", rejected=True)
    (tmp_path / "labels.csv").write_text("a/x.jpg,house")
    photos = ["a/x.jpg", "b/x.jpg", "unsure.png", "a/x.png", "@broken.jpg"]
    metrics = evaluate_run(run, labels=tmp_path / "labels.csv", photos=photos)
    assert (metrics["usable_share"], metrics["reviewed_usable_share"]) == (2 / 5, 3 / 5)
    assert metrics["mean_quality"] == pytest.approx(0.65)


def test_large_people_are_found_by_a_figure_or_a_face(pair, annotated_run, tmp_path):
    names = {"cat": "person", "fish": "face"}
    sketches = [replace(sketch, category=names[sketch.category]) for sketch in SKETCHES if sketch.category in names]
    header = "photo,class,x0,y0,x1,y1\n"
    (tmp_path / "found.csv").write_text(header + "street,person,0,0,100,200\nstreet,face,220,20,260,60")
    gallery_path = write_ndjson(sketches, tmp_path / "people.ndjson")
    run = pair(annotated_run.images, out=tmp_path / "run", sketches=gallery_path, annotations=tmp_path / "found.csv")
    rows = [
        "street,person,0,0,110,210",  # matches the figure
        "street,person,200,0,300,200",  # contains the face
        "street,person,190,0,400,300",  # contains it too, but a face counts once
        "street,person,120,250,150,300",  # too small to count
        "lone,person,0,0,200,200",  # in a skipped photo
    ]
    (tmp_path / "true.csv").write_text(header + "\n".join(rows))
    metrics = evaluate_run(run, annotations=tmp_path / "true.csv")
    assert (metrics["large_people_found"], metrics["large_people_due"]) == (2 / 4, 4)


def test_recall_needs_a_large_enough_object(annotated_run, tmp_path):
    (tmp_path / "boxes.csv").write_text("photo,class,x0,y0,x1,y1\nlone.png,cat,1,1,15,15")
    with pytest.raises(InvalidInputError, match="2%"):
        evaluate_run(annotated_run, annotations=tmp_path / "boxes.csv")


def test_ground_truth_is_required(annotated_run):
    with pytest.raises(InvalidArgumentError):
        evaluate_run(annotated_run)
