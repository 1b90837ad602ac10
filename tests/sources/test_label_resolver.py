import pytest
from support.annotation_files import create_label_mapper

from sketchpair.categories import PERSON, LabelMapper, UnknownCategoryError, Vocabulary, load_category_names
from sketchpair.sources.annotation import Annotation
from sketchpair.sources.label_resolver import LabelResolver

LABEL_MAPPER = create_label_mapper({"wolf": "dog", "hawk": "owl", "7": "cat"})
RESOLVER = LabelResolver(LABEL_MAPPER, can_borrow=True)
STRICT_RESOLVER = LabelResolver(LABEL_MAPPER, can_borrow=False)
BOX = (1, 2, 30, 40)


@pytest.mark.parametrize(
    ("label", "expected_category"),
    [
        ("fox", None),
        ("quokka plush", None),  # in no vocabulary
        ("moose", None),  # spelled like `mouse`, and in the open vocabulary
        ("boat", None),  # spelled like `bat`, and a class with several categories
        ("elephnat (toy)", None),
        ("Eagles", "bird"),
        ("elephants", "elephant"),
        ("puppies", "dog"),
        ("knives", "knife"),
        ("mice", "mouse"),
        ("butterflies", "butterfly"),
        ("aeroplane", "airplane"),
        ("wolf", "dog"),
        ("hawk", "owl"),  # `label_map` takes precedence over the open vocabulary's `bird`
        ("7", "cat"),
    ],
)
def test_label_is_kept_with_its_category_or_with_none(label, expected_category):
    expected = Annotation(expected_category, label=label)
    assert RESOLVER.resolve_labels({label: "line 1"}) == {label: expected}
    assert RESOLVER.resolve_label(label) == expected


@pytest.mark.parametrize(
    ("label", "expected_category"),
    [
        ("tv", "television"),
        ("ship", "cruise ship"),
        ("bear (animal)", "bear"),
        ("car (sedan)", "car"),
        ("mouse (animal)", "mouse"),
        ("person walking", "person"),
        ("rollerblades", "rollerskates"),
        ("ice cream cone", "ice cream"),
    ],
)
def test_synonym_gets_its_category_only_with_quickdraw_semantics(label, expected_category):
    label_mapper = LabelMapper(Vocabulary([*load_category_names(), PERSON]), {})
    resolver = LabelResolver(label_mapper, can_borrow=True, uses_quickdraw_semantics=True)
    assert resolver.resolve_label(label) == Annotation(expected_category, label=label)
    assert LabelResolver(label_mapper, can_borrow=True).find_category(label) is None


def test_spelling_of_a_category_is_not_kept():
    assert RESOLVER.resolve_label("Hot_Dog") == Annotation("hot dog")


@pytest.mark.parametrize(("categories", "expected"), [(["cat"], None), (["bird", "seagull"], "seagull")])
def test_kind_gets_the_narrowest_category_that_the_gallery_has(categories, expected):
    resolver = LabelResolver(LabelMapper(Vocabulary(categories), {}), can_borrow=True)
    assert resolver.resolve_label("seagulls").category == expected


@pytest.mark.parametrize("label", ["0", "n02119789", "?", "", "a fox is asleep on the roof of a shed"])
def test_label_that_is_not_a_name_is_rejected(label):
    with pytest.raises(UnknownCategoryError, match=r"line 2.*`label_map`"):
        RESOLVER.resolve_labels({"fox": "line 1", label: "line 2"})


def test_probable_typo_is_rejected_with_a_suggestion_and_an_override():
    with pytest.raises(UnknownCategoryError, match=r"^line 2.*'elephnat'.*elephant.*parentheses"):
        RESOLVER.resolve_labels({"fox": "line 1", "elephnat": "line 2"})


@pytest.mark.parametrize("label", ["fox", "eagle"])
def test_label_must_be_a_category_where_nothing_can_borrow(label):
    with pytest.raises(UnknownCategoryError, match="`label_map`"):
        STRICT_RESOLVER.resolve_labels({label: "line 1"})


def test_resolving_one_label_suggests_mapped_labels_without_a_model():
    label_mapper = LabelMapper(Vocabulary(["cat"], lambda _: pytest.fail("a model was queried")), {"lynx": "cat"})
    with pytest.raises(UnknownCategoryError, match=r"'linx'.*lynx"):
        LabelResolver(label_mapper, can_borrow=False).resolve_label("linx")


@pytest.mark.parametrize(
    ("class_name", "expected"),
    [
        ("kite", Annotation(None, BOX, label="kite")),
        ("mouse", Annotation(None, BOX, label="computer mouse")),
        ("falcon", Annotation("bird", BOX, label="falcon")),
        ("16", None),
    ],
)
def test_class_without_a_category_is_paired_only_where_it_can_borrow(class_name, expected):
    annotation = Annotation(box=BOX, label=class_name)
    assert RESOLVER.resolve_class(annotation) == expected
    assert STRICT_RESOLVER.resolve_class(annotation) is None
