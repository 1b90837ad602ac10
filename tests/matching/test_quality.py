import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.fake_gallery import TRIANGLE, SketchSpec, create_descriptor, create_query, match_query
from support.scripted_scenes import ScriptedPhotoModel, create_embedding

from sketchpair.detection.classifiers import ViewClassifier
from sketchpair.matching import quality
from sketchpair.matching.quality import QUALITY_WEIGHTS_PATH, predict_quality

SHIPPED_FEATURES = json.loads(QUALITY_WEIGHTS_PATH.read_text())["features"]


@pytest.fixture
def small_model(monkeypatch):
    model = {"bias": 0.5, "features": {"mask_iou": [0.6, 0.1, 1.0], "warp": [0.0, 0.5, -2.0]}}
    monkeypatch.setattr(quality, "_load_model", lambda: model)


@pytest.mark.parametrize(
    ("features", "expected_log_odds"),
    [
        pytest.param({"mask_iou": 0.8, "warp": 0.25}, 1.5, id="complete"),
        pytest.param({"mask_iou": 0.8}, 2.5, id="missing"),
        pytest.param({"mask_iou": 0.8, "warp": math.nan}, 2.5, id="NaN"),
        pytest.param({"unused": 9}, 0.5, id="all missing"),
    ],
)
def test_quality_is_logistic_in_standard_scores_and_a_missing_feature_is_average(
    small_model, features, expected_log_odds
):
    assert predict_quality(features) == pytest.approx(1 / (1 + math.exp(-expected_log_odds)))


def test_an_outlier_is_clipped(small_model):
    assert predict_quality({"mask_iou": math.inf}) == predict_quality({"mask_iou": 9}) < 0.999


@given(st.dictionaries(st.sampled_from(list(SHIPPED_FEATURES)), st.floats(-1e9, 1e9) | st.just(math.nan)))
def test_shipped_model_returns_a_probability_for_any_features(features):
    assert 0 <= predict_quality(features) <= 1


def test_every_feature_of_the_shipped_model_is_computed(create_matcher):
    view_scores = ViewClassifier(ScriptedPhotoModel()).score_view(create_embedding({}))
    [match] = match_query(create_matcher([SketchSpec("square")]), create_query(view_scores=view_scores)).matches
    assert SHIPPED_FEATURES.keys() <= match.quality_features.keys()
    assert all(deviation > 0 for _, deviation, _ in SHIPPED_FEATURES.values())


def test_features_describe_their_own_sketch(create_matcher):
    descriptor = create_descriptor({(0, 0, 255): 1})
    specs = [SketchSpec("triangle", 0.7, TRIANGLE), SketchSpec("square", 0.3, descriptor=descriptor)]
    matches = match_query(create_matcher(specs, k=2), create_query(descriptor=descriptor)).matches
    names = ("edge_similarity", "part_similarity", "mask_iou")
    assert {match.sketch.id: [match.quality_features[name] for name in names] for match in matches} == {
        "square": pytest.approx([0.3, 1, 1], abs=0.1),
        "triangle": pytest.approx([0.7, 0, 0.5], abs=0.1),
    }
