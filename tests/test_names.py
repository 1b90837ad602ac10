from collections import Counter

import pytest

from sketchpair.categories import PERSON, get_quickdraw_vocabulary, load_category_names
from sketchpair.names import find_name, load_names


def test_vocabulary_has_over_a_thousand_distinct_names_that_are_not_categories():
    counts = Counter(entry.name for entry in load_names())
    assert [name for name, count in counts.items() if count > 1] == []
    assert len(counts.keys() - set(load_category_names())) > 1000


def test_every_entry_has_a_category_or_similar_ones():
    for entry in load_names():
        categories = {entry.category} if entry.category else set(entry.similar_categories)
        assert categories and categories <= {*load_category_names(), PERSON}, entry


def test_entry_that_spells_a_category_is_that_category():
    for entry in load_names():
        assert get_quickdraw_vocabulary().get(entry.name) in (None, entry.category), entry


@pytest.mark.parametrize(
    ("label", "name", "category"),
    [
        ("Foxes", "fox", None),
        ("wolves", "wolf", None),
        ("cherries", "cherry", None),
        ("computer_mouse", "computer mouse", None),
        ("seal", "seal", None),
        ("eagle", "eagle", "bird"),
        ("golden-retriever", "dog", "dog"),
    ],
)
def test_find_name_accepts_any_spelling_or_plural(label, name, category):
    entry = find_name(label)
    assert (entry.name, entry.category) == (name, category)


def test_find_name_returns_none_for_an_unknown_word():
    assert find_name("quokka") is None
