import pytest
from support.scripted_scenes import Scene, SceneObject

from sketchpair.sources.annotation import Annotation

BOX, LARGE_BOX, SUBJECT_BOX = (20, 20, 100, 120), (10, 10, 150, 170), (40, 40, 160, 160)
SMALL_BOX = (20, 20, 50, 70)


@pytest.fixture
def verify(networks):
    """A function that returns the object that a lone candidate in scenery becomes, or None."""

    def verify_candidate(*arguments, **scores):
        scene = Scene({"beach": 0.12, "several": 0.01}, [SceneObject(*arguments, **scores)])
        objects = networks.locate(scene, all_objects=True)
        return next((item for item in objects if item.category != "beach"), None)

    return verify_candidate


def test_a_coco_candidates_confidence_rises_with_each_kind_of_evidence(verify):
    def get_confidence(score=0.95, agreement_score=0.2, similarity=0.1):
        similarities = {"dog": similarity, "house": 0.1}
        return verify(BOX, similarities, coco={"dog": score}, open_vocabulary={"dog": agreement_score}).confidence

    assert get_confidence(score=0.99) > get_confidence()
    assert get_confidence(agreement_score=0.5) > get_confidence()
    assert get_confidence(similarity=0.11) > get_confidence()


def test_a_contradicting_crop_counts_more_for_a_large_object_and_less_for_furniture(verify):
    def get_confidence(box, class_name):
        return verify(box, {"house": 0.02}, coco={class_name: 0.999}).confidence

    assert get_confidence(LARGE_BOX, "dog") < get_confidence(BOX, "dog") < get_confidence(BOX, "dining table")


@pytest.mark.parametrize(
    ("crop_class", "detector_class", "is_vetoed"), [("lion", "lion", True), ("fox", "", True), ("lion", "house", False)]
)
def test_a_coco_candidate_is_vetoed_if_the_crop_and_the_other_detector_agree(
    verify, crop_class, detector_class, is_vetoed
):
    similarities = {"cat": 0.1, crop_class: 0.12}
    cat = verify(BOX, similarities, coco={"cat": 0.999}, open_vocabulary={detector_class: 0.15})
    assert (cat is None) == is_vetoed


def test_the_crop_chooses_among_the_categories_of_a_coco_class(verify):
    assert verify(BOX, {"canoe": 0.12, "sailboat": 0.1}, coco={"boat": 0.99}).category == "canoe"


def test_an_open_vocabulary_candidates_confidence_rises_with_its_score_and_its_margin(verify):
    def get_confidence(score=0.4, competitor_similarity=0.11):
        return verify(BOX, {"house": 0.12, "dog": competitor_similarity}, open_vocabulary={"house": score}).confidence

    assert get_confidence(score=0.6) > get_confidence()
    assert get_confidence(competitor_similarity=0.1) > get_confidence()


def test_an_open_vocabulary_candidate_needs_a_crop_that_is_confident_by_itself(verify):
    assert verify(BOX, {"house": 0.04}, open_vocabulary={"house": 0.9}) is None


@pytest.mark.parametrize(
    ("box", "score", "similarities", "is_accepted"),
    [
        (SMALL_BOX, 0.995, {}, True),
        (SMALL_BOX, 0.92, {}, False),
        (LARGE_BOX, 0.92, {}, True),
        (SMALL_BOX, 0.999, {"hand": 0.1}, False),
        (LARGE_BOX, 0.98, {"hand": 0.1}, False),
    ],
)
def test_a_person_needs_more_than_a_body_part_and_a_higher_score_if_small(
    verify, box, score, similarities, is_accepted
):
    assert (verify(box, similarities, coco={"person": score}) is not None) == is_accepted


def test_a_candidate_whose_crop_is_background_is_rejected(verify):
    assert verify(BOX, {"dog": 0.12, "surfaces": 0.09}, coco={"dog": 0.999}) is None


@pytest.mark.parametrize(("group", "expected"), [("heads", True), ("bodies", False)])
def test_an_animals_crop_decides_whether_it_is_a_head_close_up(verify, group, expected):
    assert verify(BOX, {"dog": 0.12, group: 0.01}, coco={"dog": 0.999}).is_head_only is expected


def test_the_mask_comes_from_the_crop(verify):
    mask = verify(BOX, {"dog": 0.12}, coco={"dog": 0.999}).region.cropped_mask
    assert not mask[0, 0]
    assert mask[-1, -1]


@pytest.mark.parametrize(("box", "expected_image_count"), [(SUBJECT_BOX, 1), (BOX, 2)])
def test_a_candidate_on_a_single_subject_reuses_the_whole_photos_features(networks, box, expected_image_count):
    (cat,) = networks.locate(Scene({"cat": 0.06}, [SceneObject(box, {"cat": 0.12}, coco={"cat": 0.99})]))
    assert cat.box == box
    assert networks.count_images() == (expected_image_count, 1, 0)


def test_a_box_of_one_pixel_is_rejected_without_a_crop(networks):
    sliver = SceneObject((20, 20, 21, 120), {"cat": 0.12}, coco={"cat": 0.99})
    (cat,) = networks.locate(Scene({"several": 0.01}, [sliver], annotations=[Annotation("cat")]))
    assert not cat.is_confident
    assert networks.photo_model.batch_sizes == [1]
