"""The boxes of things that have a name and no category, on scripted scenes."""

import pytest
from support.scripted_scenes import Scene, SceneObject

from sketchpair.sources.annotation import Annotation

SUBJECT, LEFT, RIGHT, TINY = (40, 40, 160, 160), (10, 50, 90, 150), (120, 50, 190, 150), (180, 180, 196, 196)
CLUTTERED = {"several": 0.01}  # makes the single-subject probability 0
CAT = SceneObject(LEFT, {"cat": 0.12}, coco={"cat": 0.999})


def list_boxes(objects):
    return [(item.name, item.box) for item in objects]


def test_a_clear_named_subject_runs_no_detector(networks):
    assert list_boxes(networks.locate(Scene({"fox": 0.12}))) == [("fox", SUBJECT)]
    assert networks.count_images() == (1, 0, 0)


@pytest.mark.parametrize(
    ("crop_name", "score", "expected_box"),
    [
        pytest.param("fox", 0.4, LEFT, id="verified"),
        pytest.param("house", 0.4, SUBJECT, id="contradicted by the crop"),
        pytest.param("fox", 0.0, SUBJECT, id="not detected"),
    ],
)
def test_an_unclear_named_subject_gets_the_box_of_its_phrase(networks, crop_name, score, expected_box):
    scene = Scene({"fox": 0.12} | CLUTTERED, [SceneObject(LEFT, {crop_name: 0.12}, open_vocabulary={"fox": score})])
    assert list_boxes(networks.locate(scene)) == [("fox", expected_box)]


def test_a_label_without_a_category_selects_its_object(networks):
    objects = [CAT, SceneObject(RIGHT, {"fox": 0.12}, open_vocabulary={"fox": 0.4})]
    (fox,) = networks.locate(Scene({"cat": 0.12} | CLUTTERED, objects, annotations=[Annotation(label="fox")]))
    assert (fox.label, fox.box, fox.confidence, fox.is_borrowing) == ("fox", RIGHT, 1, True)


@pytest.mark.parametrize(
    ("box", "score", "crop_name", "is_found"),
    [
        pytest.param(RIGHT, 0.999, "kite", True, id="large"),
        pytest.param(TINY, 0.999, "kite", False, id="tiny"),
        pytest.param(RIGHT, 0.3, "kite", False, id="low score"),
        pytest.param(RIGHT, 0.999, "house", False, id="contradicted by the crop"),
        pytest.param(LEFT, 0.999, "kite", False, id="duplicate"),
    ],
)
def test_all_objects_has_large_things_of_a_coco_class_with_no_category(networks, box, score, crop_name, is_found):
    scene = Scene({"cat": 0.12} | CLUTTERED, [CAT, SceneObject(box, {crop_name: 0.15}, coco={"kite": score})])
    cat, *others = networks.locate(scene, all_objects=True)
    assert (cat.category, list_boxes(others)) == ("cat", [("kite", box)] if is_found else [])
    assert all(item.is_borrowing and item.is_confident for item in others)
