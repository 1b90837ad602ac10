"""Caption templates, and the caption files that override them."""

from types import SimpleNamespace

import pytest
from support.commands import run_cli, run_python

from sketchpair.categories import load_category_names
from sketchpair.errors import InvalidArgumentError
from sketchpair.export.captions import format_caption, format_noun_list, format_noun_phrase, validate_template

PAIR_NOUNS = {
    *("binoculars", "eyeglasses", "flip flops", "headphones", "pants"),
    *("pliers", "rollerskates", "scissors", "shorts"),
}
PLURAL_NOUNS = {"drums", "grapes", "matches", "peas", "stairs", "stitches"}
MASS_NOUNS = {
    *("asparagus", "bread", "broccoli", "camouflage", "grass"),
    *("lightning", "rain", "toothpaste", "underwear", "yoga"),
}


def make_rows(noun):
    return [SimpleNamespace(category=noun, name=noun, photo="a/old.jpg")]


@pytest.mark.slow  # imports inflect
def test_every_quickdraw_category_gets_its_article():
    for name in load_category_names("categories"):
        if name in PLURAL_NOUNS | MASS_NOUNS or name.startswith("The "):
            expected = name
        elif name in PAIR_NOUNS:
            expected = f"a pair of {name}"
        else:
            expected = f"{'an' if name[0] in 'aeiou' or name == 'hourglass' else 'a'} {name}"
        assert format_caption("{a} {category}", make_rows(name)) == expected
        assert format_caption("{a} {category}", make_rows(name), is_scene=True) == expected


@pytest.mark.slow  # imports inflect
@pytest.mark.parametrize(
    "phrase",
    [
        *("a unicorn", "a ewe", "an heir", "an SUV", "a UFO", "an MRI scanner", "an x-ray", "an 8 ball"),
        *("a one-way sign", "an Owl", "a lens", "an iris", "a walrus", "a dress", "a 猫", "a {thing}"),
        *("a bottle of water", "a box of matches"),
        *("a pair of sunglasses", "a pair of skis", "a pair of handcuffs", "a pair of reading_glasses"),
    ],
)
def test_custom_labels_get_their_articles(phrase):
    noun = phrase.removeprefix("a pair of ").removeprefix("an ").removeprefix("a ")
    assert format_noun_phrase(noun) == phrase


@pytest.mark.parametrize(
    "noun",
    ["cats", "People", "wine glasses", "peanut butter", "the moon", "a dog", "Furniture", "ivy", "dice", "nail polish"],
)
def test_plurals_mass_nouns_and_determiners_get_no_article(noun):
    assert format_caption("a photo of {a} {category}", make_rows(noun)) == f"a photo of {noun}"


def test_the_article_agrees_with_the_following_word():
    assert format_caption("{a} red {category}", make_rows("apple")) == "a red apple"
    assert format_caption("{a} {stem} {category}", make_rows("car")) == "an old car"
    assert format_caption("{a} red {category}", make_rows("scissors")) == "a pair of red scissors"
    assert format_caption("{a} red {category}", make_rows("drums")) == "red drums"


@pytest.mark.slow  # imports inflect
@pytest.mark.parametrize(
    ("nouns", "expected"),
    [
        (
            ["scissors", "Butterfly", "hourglass", "drums", "tooth"] * 2,
            "two pairs of scissors, two Butterflies, two hourglasses, drums and two teeth",
        ),
        (
            ["person", "sheep", "person", "sheep", "scissors", "umbrella", "knife", "knife", "broccoli"],
            "two people, two sheep, a pair of scissors, an umbrella, two knives and broccoli",
        ),
        (["gecko", "thermos", "bison"] * 2, "two geckos, two thermoses and two bison"),
    ],
)
def test_repeated_nouns_are_counted_and_pluralized(nouns, expected):
    assert format_noun_list(nouns) == expected


@pytest.mark.slow
def test_common_nouns_do_not_import_inflect():
    script = """
import sys
from sketchpair.export.captions import format_noun_list
format_noun_list(["cat", "owl", "horse", "umbrella"])
print("inflect" in sys.modules)
"""
    assert run_python("-c", script).strip() == "False"


@pytest.mark.parametrize("template", ["{name}", "{}", "{category", "{category.upper}", "{a:d}"])
def test_a_template_with_other_braces_is_rejected(template):
    with pytest.raises(InvalidArgumentError, match="`caption`"):
        validate_template(template)


def test_empty_and_unmatched_caption_rows_are_reported_and_the_others_apply(shared_run, tmp_path):
    path = tmp_path / "captions.csv"
    path.write_text("photo,caption\nturned.jpg,a cat\nturned.jpg,\nmissing.jpg,a ghost")
    result = run_cli("export", shared_run.folder, "--out", tmp_path / "out", "--captions", path, "--format", "sbir")
    assert "line 3 (turned.jpg)" in result.output
    assert "1 ('missing.jpg')" in result.output
    assert '"text":"a cat"' in (tmp_path / "out/pairs.jsonl").read_text()
