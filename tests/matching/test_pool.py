import math

import numpy as np
import pytest
from support.fake_gallery import SQUARE, SketchSpec, create_query, get_match_ids, match_query

from sketchpair.errors import InvalidArgumentError
from sketchpair.matching import pool

SPLITS = {"train": 0.5, "test": 0.5}
# Both have a head and span the same box, and neither encloses anything else above the waist.
STICK_FIGURE = [(40, 0), (60, 0), (60, 20), (40, 20), (40, 0), (50, 20), (50, 50), (0, 100), (50, 50), (100, 100)]
FIGURE_ON_MAT = [*STICK_FIGURE, (0, 100)]


def create_specs(count):
    """Return sketches whose legibility falls slightly, and whose edge similarity rises, with their index."""
    return [
        SketchSpec(str(index), 0.01 * index, margin=-0.001 * index, person=5 - 0.001 * index) for index in range(count)
    ]


def create_scribble_specs(count):
    polylines = np.random.default_rng(0).integers(256, size=(count, 6, 2))
    return [SketchSpec(str(index), polyline=polyline) for index, polyline in enumerate(polylines)]


def test_splits_share_no_sketch(create_matcher):
    matcher = create_matcher(create_scribble_specs(12), k=6, splits=SPLITS)
    train_ids, test_ids = (get_match_ids(match_query(matcher, create_query(split=split))) for split in SPLITS)
    assert sorted(map(int, train_ids + test_ids)) == list(range(12))


def test_identical_sketches_count_once(create_matcher):
    # The fake gallery translates each sketch by its index, which the second polyline cancels.
    specs = [SketchSpec("first"), SketchSpec("copy", 0.9, np.subtract(SQUARE, 1)), SketchSpec("other", 0.1)]
    ranking = match_query(create_matcher(specs, k=2))
    assert (get_match_ids(ranking), ranking.pool_size) == (["first", "other"], 2)


@pytest.mark.parametrize("max_open_pools", [0, 128], ids=["counted", "built"])
def test_prepare_rejects_a_category_with_too_few_sketches(create_matcher, monkeypatch, max_open_pools):
    matcher = create_matcher(create_scribble_specs(5), k=3, splits=SPLITS)
    monkeypatch.setattr(pool, "MAX_OPEN_POOLS", max_open_pools)
    with pytest.raises(InvalidArgumentError, match="k=3"):
        matcher.prepare(["cat"])


def test_prepare_rejects_a_split_that_near_duplicates_leave_empty(create_matcher):
    matcher = create_matcher([SketchSpec(str(index)) for index in range(6)], splits=SPLITS)
    with pytest.raises(InvalidArgumentError, match="k=1"):
        matcher.prepare(["cat"])


def test_only_the_most_legible_fraction_can_be_matched(rank_ids):
    assert rank_ids(create_specs(40), keep_fraction=0.5) == ["19"]


@pytest.mark.parametrize(("k", "expected_id"), [(1, "9"), (15, "14")])
def test_at_least_ten_and_at_least_k_sketches_are_kept(rank_ids, k, expected_id):
    assert rank_ids(create_specs(40), k=k, keep_fraction=1e-6)[0] == expected_id


def test_sketch_that_cannot_be_scored_is_kept(rank_ids):
    specs = [*create_specs(40), SketchSpec("custom", 0.9, margin=math.nan)]
    assert rank_ids(specs, k=2, keep_fraction=0.5) == ["custom", "19"]


@pytest.mark.parametrize(("is_head_only", "rare_score", "common_score"), [(True, 2.0, 0.0), (False, 0.0, 2.0)])
def test_rarer_framing_is_kept_at_the_same_fraction(rank_ids, is_head_only, rare_score, common_score):
    specs = create_specs(40)
    for index, spec in enumerate(specs):
        spec.head = rare_score if index >= 36 else common_score
    assert rank_ids(specs, create_query(is_head_only=is_head_only), k=2, keep_fraction=0.5) == ["37", "36"]


def test_person_gets_yoga_sketches_with_the_category_person(create_matcher):
    ranking = match_query(create_matcher(create_specs(3), category="yoga"), create_query(category="person"))
    assert ranking.matches[0].sketch.category == ranking.matches[0].placement.sketch.category == "person"


@pytest.mark.parametrize(("category", "expected_id"), [("person", "person"), ("yoga", "yoga")])
def test_yoga_sketches_are_scored_as_people_only_for_a_person(rank_ids, category, expected_id):
    specs = [SketchSpec("yoga", margin=2, person=4), SketchSpec("person", margin=0, person=6)]
    assert rank_ids(specs, create_query(category=category), category="yoga") == [expected_id]


def test_stick_figure_wins_over_a_figure_on_a_mat(rank_ids):
    specs = [SketchSpec("mat", 0.6, FIGURE_ON_MAT), SketchSpec("stick figure", 0.5, STICK_FIGURE)]
    assert rank_ids(specs, create_query(category="person"), category="yoga") == ["stick figure"]


def test_person_sketch_with_no_score_ranks_as_the_median(rank_ids):
    person_scores = {"strong": 7, "unscored": math.nan, "weak": 6}
    specs = [SketchSpec(name, polyline=STICK_FIGURE, person=score) for name, score in person_scores.items()]
    assert rank_ids(specs, create_query(category="person"), category="yoga", k=3) == list(person_scores)


def test_smaller_fraction_of_sketches_is_kept_for_people(rank_ids):
    assert rank_ids(create_specs(40), create_query(category="person"), category="yoga", keep_fraction=1) == ["15"]
