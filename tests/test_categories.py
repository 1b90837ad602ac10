from importlib import resources

import numpy as np
import pytest
from support.annotation_files import create_label_mapper

from sketchpair import categories
from sketchpair.categories import (
    ClassMapper,
    UnknownCategoryError,
    Vocabulary,
    load_category_names,
    load_coco_category_map,
    load_coco_class_names,
)
from sketchpair.names import load_names


def test_protocol_subsets_partition_the_categories():
    sizes = [len(load_category_names(subset)) for subset in ("categories", "known", "unknown", "trainable")]
    assert sizes == [345, 128, 128, 217]
    assert set(load_category_names("known")) <= set(load_category_names("trainable"))


@pytest.mark.parametrize("label", ["hot dog", "Hot_Dog", "hot-dog", "HOTDOG"])
def test_vocabulary_ignores_case_and_separators(label):
    assert Vocabulary(["cat", "hot dog"]).get(label) == "hot dog"


def test_label_map_takes_precedence_over_spelling():
    label_mapper = create_label_mapper({"Fox": "DOG", "cat": "lion"})
    expected = {"fox": "dog", "Cat": "lion", "Fish": "fish"}
    assert label_mapper.resolve_labels(dict.fromkeys(expected, "labels.csv")) == expected


def test_label_map_target_must_be_a_category():
    with pytest.raises(UnknownCategoryError, match=r"label_map.*'wolf'"):
        create_label_mapper({"fox": "wolf"})


def test_suggestions_are_by_spelling_for_a_typo_and_otherwise_by_meaning():
    vocabulary = Vocabulary(["giraffe", "dog", "cat", "cup", "car"], lambda labels: dict.fromkeys(labels, ("dog",)))
    with pytest.raises(UnknownCategoryError, match=r"line 1.*'girafe'.*giraffe.*line 2.*'wolf'\W+\w+: dog\.$"):
        vocabulary.resolve_labels({"girafe": "line 1", "wolf": "line 2"})


@pytest.mark.parametrize(
    ("label", "expected"), [("beech (tree)", "beech"), ("bat_(animal)", "bat"), ("(fox)", "(fox)")]
)
def test_remark_is_not_part_of_the_name(label, expected):
    assert categories.get_object_name(label, None) == expected


@pytest.mark.parametrize(
    ("class_name", "expected"),
    [
        ("aeroplane", ("airplane",)),
        ("tvmonitor", ("television", "computer")),
        ("pottedplant", ("house plant",)),
        ("Dogs", ("dog",)),
        ("buses", ("bus",)),
        ("Pedestrian", ("person",)),
        ("car", ("car",)),
        ("kite", ("bird",)),
        ("mouse", ()),
        ("tie", ()),
    ],
)
def test_class_name_maps_to_candidate_categories(class_name, expected):
    class_mapper = ClassMapper(create_label_mapper({"kite": "bird"}), load_coco_class_names(), True)
    assert class_mapper.get_candidate_categories(class_name) == expected


def test_coco_classes_match_their_listed_categories():
    class_mapper = ClassMapper(create_label_mapper(), load_coco_class_names(), True)
    for class_name, expected in load_coco_category_map().items():
        assert set(class_mapper.get_matching_categories(class_name)) == set(expected)


def test_mouse_is_the_animal_in_a_dataset_without_keyboards():
    assert ClassMapper(create_label_mapper(), ["cat", "mouse"], True).get_candidate_categories("mouse") == ("mouse",)


@pytest.mark.parametrize(
    ("filename", "name_prompts"),
    [
        ("siglip-phrases.npz", {prompt for name in load_names() for prompt in name.prompts}),
        ("owl-phrases.npz", {name.prompts[0] for name in load_names() if not name.is_place}),
    ],
    ids=["siglip", "owl"],
)
def test_builtin_prompts_are_the_keys_of_the_shipped_embeddings(filename, name_prompts):
    with np.load(resources.files("sketchpair") / "data/recognition" / filename) as embeddings:
        assert categories.get_builtin_prompts() | name_prompts == set(embeddings["phrases"])


def test_custom_category_gets_a_prompt_with_an_article():
    assert categories.get_prompts("ice_axe") == ["an ice axe"]
    assert categories.get_prompts("bat", uses_quickdraw_semantics=False) == ["a bat"] != categories.get_prompts("bat")


def test_distractor_prompts_follow_the_given_ones_and_repeat_none():
    entries = categories.add_distractor_prompts({"dog": ["a fox"]})
    assert entries[0] == ("dog", "a fox")
    assert ("", "a fox") not in entries
    assert ("", "a goat") in entries
