import numpy as np
import pytest
from support.scripted_scenes import CATEGORIES, Scene, SceneObject, ScriptedDetector, create_photo

from sketchpair.detection.config import DetectionConfig
from sketchpair.detection.proposals import Candidate, Proposals
from sketchpair.detection.vision_models import Detectors

CONFIG = DetectionConfig()
BOX = (50, 20, 150, 180)


def create_proposals(*objects):
    """Return the proposals of a scene after both detectors have run."""
    scenes, images = [Scene(objects=list(objects))], [create_photo(0).pixels]
    coco = ScriptedDetector(scenes, ["cat", "person", "table", "kite"], "coco")
    open_vocabulary = ScriptedDetector(scenes, [*CATEGORIES, ""], "open_vocabulary")
    proposals = Proposals(Detectors(coco, [("cat",), ("person",), ("table",), ()], open_vocabulary), CONFIG)
    (proposals.coco_detections,) = coco.detect(images)
    (proposals.open_vocabulary_detections,) = open_vocabulary.detect(images)
    return proposals


def list_categories(*objects):
    """Return the category of each candidate, except those of partial people."""
    candidates = create_proposals(*objects).list_all_candidates()
    return [candidate.categories[0] for candidate in candidates if not candidate.is_partial]


def test_coco_candidates_come_first_and_each_detectors_are_sorted_by_score():
    categories = list_categories(
        SceneObject(BOX, open_vocabulary={"house": 0.21}),
        SceneObject(BOX, open_vocabulary={"lion": 0.9}),
        SceneObject(BOX, coco={"table": 0.51}),
        SceneObject(BOX, coco={"cat": 0.7}),
    )
    assert categories == ["cat", "table", "lion", "house"]


@pytest.mark.parametrize(
    "scene_object",
    [
        pytest.param(SceneObject(BOX, coco={"cat": 0.49}), id="low COCO score"),
        pytest.param(SceneObject(BOX, coco={"kite": 0.99}), id="class with no category"),
        pytest.param(SceneObject((0, 0, 24, 24), coco={"cat": 0.99}), id="small"),
        pytest.param(SceneObject((0, 0, 200, 190), coco={"table": 0.99}), id="table top"),
        pytest.param(SceneObject(BOX, open_vocabulary={"house": 0.19}), id="low open-vocabulary score"),
        pytest.param(SceneObject(BOX, open_vocabulary={"house": 0.5, "": 0.6}), id="distractor"),
        pytest.param(SceneObject(BOX, open_vocabulary={"cat": 0.9}), id="COCO category"),
        pytest.param(SceneObject(BOX, open_vocabulary={"t-shirt": 0.9}), id="clothing"),
    ],
)
def test_a_detection_is_not_a_candidate(scene_object):
    assert list_categories(scene_object) == []


@pytest.mark.parametrize(
    ("face_box", "face_score", "expected_category"),
    [
        pytest.param((70, 20, 130, 90), 0.1, "face", id="portrait"),
        pytest.param((70, 20, 130, 80), 0.1, "person", id="small face"),
        pytest.param((70, 20, 130, 90), 0.07, "person", id="low score"),
        pytest.param((120, 20, 180, 90), 0.1, "person", id="another person's face"),
    ],
)
def test_a_person_becomes_a_face_only_in_a_portrait(face_box, face_score, expected_category):
    face = SceneObject(face_box, open_vocabulary={"face": face_score})
    assert list_categories(SceneObject(BOX, coco={"person": 0.99}), face) == [expected_category]


@pytest.mark.parametrize(
    ("box", "agreement_score", "is_candidate"),
    [
        pytest.param((50, 20, 150, 200), 0, True, id="bottom"),
        pytest.param((50, 1, 150, 180), 0.5, False, id="top"),
        pytest.param((1, 20, 150, 180), 0.09, False, id="left"),
        pytest.param((50, 20, 200, 180), 0.09, False, id="right"),
        pytest.param((1, 20, 150, 180), 0.11, True, id="left, confirmed"),
    ],
)
def test_a_truncated_person_with_no_face_may_be_only_limbs(box, agreement_score, is_candidate):
    person = SceneObject(box, coco={"person": 0.99}, open_vocabulary={"person": agreement_score})
    assert list_categories(person) == (["person"] if is_candidate else [])


@pytest.mark.parametrize(("box", "expected"), [((50, 0, 150, 180), [True]), ((50, 0, 75, 40), [])])
def test_a_truncated_person_with_no_face_is_a_partial_candidate_if_large(box, expected):
    candidates = create_proposals(SceneObject(box, coco={"person": 0.99})).list_all_candidates()
    assert [candidate.is_partial for candidate in candidates] == expected


def test_a_category_search_returns_distinct_boxes_near_the_best_score():
    boxes = [(0, 0, 50, 50), (2, 2, 50, 50), (100, 0, 150, 50), (0, 100, 50, 150)]
    objects = [
        SceneObject(box, open_vocabulary={"house": score}) for box, score in zip(boxes, (0.04, 0.035, 0.03, 0.01))
    ]
    candidates = create_proposals(*objects).list_category_candidates("house")
    assert [candidate.score for candidate in candidates] == [0.04, 0.03]


def test_agreement_and_top_class_consider_only_overlapping_boxes():
    proposals = create_proposals(
        SceneObject(BOX, open_vocabulary={"cat": 0.2, "lion": 0.3}),
        SceneObject((50, 20, 150, 120), open_vocabulary={"cat": 0.25, "dog": 0.6}),  # IoU 0.625
        SceneObject((50, 20, 150, 60), open_vocabulary={"cat": 0.9}),  # IoU 0.25
    )
    assert proposals.get_agreement_score(np.array(BOX) / 200, ["cat"]) == 0.25
    assert proposals.get_top_class(np.array(BOX) / 200) == "lion"


def test_a_box_with_only_low_scores_has_no_top_class():
    assert create_proposals(SceneObject(BOX, open_vocabulary={"lion": 0.09})).get_top_class(np.array(BOX) / 200) is None


@pytest.mark.parametrize(
    ("category", "score", "box", "is_duplicate"),
    [
        pytest.param("cup", 0.9, (0.3, 0, 1.3, 1), True, id="IoU 0.54"),
        pytest.param("cup", 0.9, (0.4, 0, 1.4, 1), False, id="IoU 0.43"),
        pytest.param("mug", 0.9, (0, 0, 0.3, 0.3), True, id="contained, related"),
        pytest.param("cup", 0.99, (0, 0, 0.6, 1), False, id="contained, certain"),
        pytest.param("cup", 0.99, (0, 0, 0.7, 1), True, id="IoU 0.7, certain"),
        pytest.param("cat", 0.9, (0, 0, 0.7, 1), False, id="IoU 0.7, unrelated"),
        pytest.param("cat", 0.9, (0, 0, 0.8, 1), True, id="IoU 0.8, unrelated"),
    ],
)
def test_duplicates_depend_on_overlap_category_and_score(category, score, box, is_duplicate):
    candidate = Candidate(np.array(box), (category,), score, is_coco=True)
    assert candidate.is_duplicate_of(np.array([0, 0, 1, 1]), "cup", CONFIG) == is_duplicate
