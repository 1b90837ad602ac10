from dataclasses import replace

import numpy as np
import pytest
from support.fake_gallery import PixelEncoder
from support.synthetic import SKETCHES, write_ndjson

from sketchpair import Encoder
from sketchpair.gallery.gallery import open_gallery
from sketchpair.gallery.legibility import LEGIBILITY_ENCODER, load_legibility_scores
from sketchpair.matching.config import RankingConfig
from sketchpair.matching.pool import compute_legibility, filter_legible_rows


@pytest.mark.slow
def test_shipped_weights_drop_scribbles_and_unfinished_sketches(tmp_path):
    rng = np.random.default_rng(0)
    scribbles = [SKETCHES[0].with_strokes([rng.uniform(0, 255, (25, 2))]) for _ in range(3)]
    unfinished = [sketch.with_strokes(sketch.strokes[:1]) for sketch in SKETCHES[:3]]
    path = write_ndjson([*scribbles, *unfinished, *SKETCHES[:12]], tmp_path / "cat.ndjson", with_keys=True)
    scores = load_legibility_scores(open_gallery(path).load_category("cat"), Encoder.load(LEGIBILITY_ENCODER))
    # No sketch has a head score, so that only legibility decides.
    legibility = compute_legibility(replace(scores, head=np.full(18, np.nan)), RankingConfig())
    assert filter_legible_rows(np.arange(18), legibility, 0.5, 1).min() >= 6


def test_custom_sketches_are_not_scored(tmp_path):
    sketches = open_gallery(write_ndjson(SKETCHES[:3], tmp_path / "cat.ndjson")).load_category("cat")
    scores = load_legibility_scores(sketches, PixelEncoder())
    assert np.isnan([scores.margin, scores.probability, scores.head, scores.person]).all()
