from dataclasses import replace

import numpy as np
import pytest
from support.synthetic import SKETCHES

from sketchpair import Encoder
from sketchpair.gallery.legibility import LEGIBILITY_ENCODER
from sketchpair.matching.config import RankingConfig
from sketchpair.matching.legibility import LegibilityScorer

HOUSE = replace(next(sketch for sketch in SKETCHES if sketch.category == "house"), source="quickdraw")


@pytest.fixture(scope="module")
def scorer():
    return LegibilityScorer(Encoder.load(LEGIBILITY_ENCODER, "cpu"), RankingConfig())


def test_sketch_is_scored_as_its_own_category(scorer):
    house, *others = scorer.score_sketches(
        [replace(HOUSE, category=name) for name in ("house", "fish", "person")]
    ).legibilities
    assert house > max(others)
    assert np.isfinite(others).all()


def test_custom_sketch_has_an_embedding_and_no_legibility(scorer):
    result = scorer.score_sketches([HOUSE, replace(HOUSE, source="custom")])
    assert np.isnan(result.legibilities).tolist() == [False, True]
    assert result.embeddings[0] @ result.embeddings[1] == pytest.approx(1, abs=1e-3)
