import numpy as np
import pytest
from support.scripted_scenes import ScriptedPhotoModel, create_embedding, create_soft_mask

from sketchpair.categories import get_prompts
from sketchpair.detection.classifiers import (
    BackgroundClassifier,
    HeadClassifier,
    SingleSubjectClassifier,
    ViewClassifier,
    ZeroShotClassifier,
)
from sketchpair.detection.config import DetectionConfig
from sketchpair.detection.objects import MIN_CONFIDENCE
from sketchpair.images.region import Region

CONFIG = DetectionConfig()
MODEL = ScriptedPhotoModel()
SHARP_MASK = create_soft_mask((40, 40, 160, 160))


def classify(similarities, allowed_categories=()):
    categories = ("cat", "dog", "sailboat", "canoe", "hand", "widget")
    classifier = ZeroShotClassifier(MODEL, {category: get_prompts(category) for category in categories}, CONFIG)
    return classifier.classify(create_embedding(similarities), allowed_categories)


def predict_single_subject(soft_mask, **similarities):
    return SingleSubjectClassifier(MODEL, CONFIG).predict_probability(create_embedding(similarities), soft_mask)


def test_confidence_rises_with_similarity_and_with_margin():
    baseline = classify({"cat": 0.08, "dog": 0.07})
    assert (baseline.category, baseline.margin) == ("cat", pytest.approx(0.01))
    assert baseline.confidence < MIN_CONFIDENCE
    assert classify({"cat": 0.12, "dog": 0.11}).confidence > MIN_CONFIDENCE
    assert classify({"cat": 0.08, "dog": 0.05}).confidence > MIN_CONFIDENCE


def test_a_near_synonym_is_not_a_competitor():
    assert classify({"sailboat": 0.1, "canoe": 0.099}).margin == CONFIG.max_margin


def test_a_distractor_competes_with_a_built_in_category_but_not_with_a_custom_one():
    cat, widget = (classify({category: 0.1, "fox": 0.12}) for category in ("cat", "widget"))
    assert (cat.category, cat.top_category, cat.margin) == ("cat", "", pytest.approx(-0.02))
    assert (widget.category, widget.margin) == ("widget", CONFIG.max_margin)


def test_a_low_priority_category_loses_only_a_near_tie():
    assert classify({"cat": 0.1, "hand": 0.11}).category == "cat"
    assert classify({"cat": 0.1, "hand": 0.12}).category == "hand"


def test_allowed_categories_limit_the_choice_and_do_not_compete():
    classification = classify({"cat": 0.1, "dog": 0.095, "canoe": 0.08}, ["dog", "canoe"])
    assert (classification.category, classification.top_category) == ("dog", "cat")
    assert classify({"cat": 0.1, "dog": 0.095}, ["cat", "dog"]).margin == CONFIG.max_margin


@pytest.mark.parametrize(("group", "below", "above"), [("surfaces", 0.07, 0.08), ("writing", 0.004, 0.006)])
def test_a_background_caps_the_confidence(group, below, above):
    classifier = BackgroundClassifier(MODEL, CONFIG)
    uncapped, capped, clear = (
        classifier.cap_confidence(create_embedding({group: similarity}), "cat", 0.9)
        for similarity in (below, above, 2 * above)
    )
    assert uncapped == 0.9
    assert clear < capped < MIN_CONFIDENCE


def test_a_sharp_mask_of_one_thing_is_a_single_subject():
    assert predict_single_subject(SHARP_MASK) > CONFIG.shortcut_probability


def test_a_faint_mask_is_not_a_single_subject():
    assert predict_single_subject(0.5 * SHARP_MASK) < CONFIG.subject_box_probability


def test_company_lowers_the_single_subject_probability():
    assert predict_single_subject(SHARP_MASK, company=0.05) < predict_single_subject(SHARP_MASK)


def test_several_things_are_never_a_single_subject():
    assert predict_single_subject(SHARP_MASK, several=0.004) > CONFIG.shortcut_probability
    assert predict_single_subject(SHARP_MASK, several=0.006) == 0


def test_a_mask_with_no_background_has_a_probability():
    assert 0 < predict_single_subject(np.ones_like(SHARP_MASK)) < 1


@pytest.mark.parametrize(
    ("similarity", "size", "expected"), [(0.004, 96, True), (0.002, 96, False), (0.004, 95, False)]
)
def test_a_head_close_up_needs_the_similarity_and_the_size(similarity, size, expected):
    embedding = create_embedding({"heads": 0.1 + similarity, "bodies": 0.1})
    assert HeadClassifier(MODEL, CONFIG).is_head_only(embedding, Region.from_size(size, 50)) is expected


def test_a_view_is_scored_by_its_own_phrases():
    scores = ViewClassifier(MODEL).score_view(create_embedding({"heads": 0.1, "bodies": 0.04, "company": 0.02}))
    assert {name: score for name, score in scores.items() if score} == pytest.approx(
        {"head_view": 0.06, "company_view": 0.02}
    )
