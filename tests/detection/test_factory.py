import pytest
from support.fake_models import FakePhotoModel
from support.scripted_scenes import Scene, SceneObject

from sketchpair.categories import UnknownCategoryError
from sketchpair.detection.factory import find_similar_categories
from sketchpair.errors import DownloadError

CLUTTERED_CAT = Scene({"cat": 0.12, "several": 0.01}, [SceneObject((10, 60, 70, 140), coco={"cat": 0.99})])


def test_a_users_photo_model_gives_the_subject_with_no_detectors(networks):
    (cat,) = networks.locate(CLUTTERED_CAT, photo_model=networks.photo_model)
    assert (cat.box, cat.is_confident) == (CLUTTERED_CAT.subject_box, True)
    assert networks.count_images() == (1, 0, 0)


def test_categories_limit_both_the_classifier_and_the_coco_detector(networks):
    objects = networks.locate(CLUTTERED_CAT, categories=["dog"], all_objects=True)
    assert [(item.category, item.is_confident) for item in objects] == [("dog", False)]


@pytest.mark.parametrize(("subject", "expected_word"), [("fox", "fox"), ("dog", "dog")])
def test_a_mapped_word_is_detected_as_its_category(networks, subject, expected_word):
    (dog,) = networks.locate(Scene({subject: 0.12}), label_map={"fox": "dog"})
    assert (dog.category, dog.is_confident, dog.name) == ("dog", True, expected_word)


def test_an_unknown_category_is_refused(networks):
    with pytest.raises(UnknownCategoryError, match="zeppelin"):
        networks.locate(Scene(), categories=["zeppelin"])


def test_similar_categories_are_sorted_by_meaning():
    similar = find_similar_categories(FakePhotoModel(), ["lynx"], ["fish", "house", "tree", "cat"], False)
    assert (similar["lynx"][0], len(similar["lynx"])) == ("cat", 3)


def test_there_are_no_similar_categories_if_the_text_encoder_is_unavailable():
    class OfflineModel(FakePhotoModel):
        def embed_phrases(self, phrases):
            raise DownloadError("offline")

    assert find_similar_categories(OfflineModel(), ["lynx"], ["cat"], False) == {}
