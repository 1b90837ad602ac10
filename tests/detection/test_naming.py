"""Names from the open vocabulary, and the categories that they borrow from, on scripted scenes."""

import pytest
from support.scripted_scenes import PHOTO_SIZE, Scene, ScriptedPhotoModel

from sketchpair.categories import get_prompts
from sketchpair.detection.config import DetectionConfig
from sketchpair.detection.naming import Namer
from sketchpair.names import find_name
from sketchpair.sources.annotation import Annotation

FOX_DONORS = find_name("fox").similar_categories


def create_namer(*categories):
    return Namer(ScriptedPhotoModel(), {category: get_prompts(category) for category in categories}, DetectionConfig())


def test_a_thing_with_no_category_gets_a_name_and_similar_categories(networks):
    (fox,) = networks.locate(Scene({"fox": 0.12, "dog": 0.08}))
    assert (fox.category, fox.name, fox.is_confident, fox.is_borrowing) == (None, "fox", True, True)
    assert fox.sketch_categories[:2] == FOX_DONORS[:2]
    assert fox.name_embedding is not None


def test_a_category_wins_a_near_tie_with_a_name(networks):
    (dog,) = networks.locate(Scene({"fox": 0.1201, "dog": 0.12}))
    assert (dog.category, dog.is_borrowing) == ("dog", False)


@pytest.mark.parametrize(("similarity", "expected_name"), [(0.15, "kitten"), (0.1201, "cat")])
def test_a_kind_keeps_its_category_and_is_named_only_if_it_is_clear(networks, similarity, expected_name):
    (cat,) = networks.locate(Scene({"kitten": similarity, "cat": 0.12}))
    assert (cat.category, cat.name, cat.is_borrowing) == ("cat", expected_name, False)


def test_a_custom_category_does_not_lose_to_a_name(networks):
    assert networks.locate(Scene({"fox": 0.15, "widget": 0.12}))[0].category == "widget"


@pytest.mark.parametrize("option", ["categories", "photo_model"])
def test_nothing_borrows_with_categories_or_a_custom_photo_model(networks, option):
    value = {"categories": ["cat", "dog"], "photo_model": networks.photo_model}[option]
    (dog,) = networks.locate(Scene({"fox": 0.12, "dog": 0.08}), **{option: value})
    assert (dog.category, dog.name, dog.is_borrowing) == ("dog", None, False)


def test_a_place_is_the_whole_frame(networks):
    (kitchen,) = networks.locate(Scene({"kitchen": 0.15}))
    assert (kitchen.name, kitchen.box, kitchen.is_confident) == ("kitchen", (0, 0, PHOTO_SIZE, PHOTO_SIZE), True)


@pytest.mark.parametrize(("name", "expected"), [("fox", True), ("kite", None)])
def test_only_a_named_animal_can_be_a_head_close_up(networks, name, expected):
    assert networks.locate(Scene({name: 0.12, "heads": 0.01}))[0].is_head_only is expected


@pytest.mark.parametrize("box", [None, (20, 20, 120, 120)])
@pytest.mark.parametrize(("label", "seen_name"), [("foxes", "house"), ("crane (toy)", "fox"), ("quokka plush", "fox")])
def test_a_label_decides_what_is_borrowed_unless_the_vocabulary_lacks_it(networks, label, seen_name, box):
    (fox,) = networks.locate(Scene({seen_name: 0.12}, annotations=[Annotation(label=label, box=box)]))
    assert (fox.category, fox.label, fox.confidence) == (None, label, 1)
    assert fox.similar_categories[:2] == FOX_DONORS[:2]


def test_similar_categories_are_those_that_the_gallery_has():
    assert create_namer("house", "cat").find_similar_categories(find_name("fox")) == ("cat",)


@pytest.mark.parametrize(("categories", "expected"), [(["widget"], ("widget",)), ([], ())])
def test_a_name_borrows_from_some_category_if_the_gallery_has_any(categories, expected):
    assert create_namer(*categories).find_similar_categories(find_name("fox")) == expected


def test_a_gallerys_category_replaces_the_name_that_it_spells():
    assert create_namer("Fox").get_category(find_name("fox")) == "Fox"
