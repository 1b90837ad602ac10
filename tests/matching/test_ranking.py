"""Retrieval, scoring, reranking and selection, observed through the ranking.

In most tests of scoring the expected winner has the lower edge similarity, so it wins only through the term under test.
"""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.fake_gallery import (
    TRIANGLE,
    SketchSpec,
    create_descriptor,
    create_query,
    create_rectangle,
    match_query,
)

from sketchpair.gallery.features import compute_gram_matrix
from sketchpair.matching import matcher as matcher_module
from sketchpair.matching.config import RankingConfig
from sketchpair.matching.ranking import compute_aspect_ratio_penalty, keep_best_views, solve_ridge_weights
from sketchpair.matching.records import Candidates
from sketchpair.metrics import l2_normalize
from sketchpair.models.descriptors import GLOBAL_DIM, GRID_DIM, GridDescriptor, project_phrase_embedding

HEAD_SCORE, AMBIGUOUS_HEAD_SCORE, BODY_SCORE = 2.0, 1.2, 0.4
# The coarse vector covers only a grid's first channels, so only the regression sees a detail in the last one.
COARSE_DETAIL = create_descriptor({(0, 0, 0): 1})
FINE_DETAIL = create_descriptor({(0, 0, 255): 1})
FAR_BY_EDGES = 0.1
# The embeddings of "best" and "near-duplicate" have a cosine similarity of 0.99.
NEAR_DUPLICATE_SPECS = [
    SketchSpec("best", 0.7, cluster="a"),
    SketchSpec("near-duplicate", 0.6, cluster="a"),
    SketchSpec("other", 0.1),
]


def create_specs(last_spec, other_count=30):
    """Return sketches in descending order of edge similarity, followed by `last_spec`."""
    return [*(SketchSpec(f"other-{index}", 0.3 - 0.005 * index) for index in range(other_count)), last_spec]


def test_every_sketch_of_a_small_pool_is_a_candidate(rank_ids):
    assert rank_ids(create_specs(SketchSpec("legible", FAR_BY_EDGES, margin=2))) == ["legible"]


def test_only_the_nearest_sketches_of_a_large_pool_are_candidates(rank_ids):
    assert rank_ids(create_specs(SketchSpec("legible", FAR_BY_EDGES, margin=2)), candidate_count=2) == ["other-0"]


def test_candidate_count_grows_with_k(rank_ids):
    specs = create_specs(SketchSpec("legible", FAR_BY_EDGES, margin=2), other_count=10)
    assert rank_ids(specs, k=3, candidate_count=2)[0] == "legible"


def test_sketch_that_is_near_only_by_parts_is_a_candidate(rank_ids):
    specs = create_specs(SketchSpec("parts", FAR_BY_EDGES, descriptor=COARSE_DETAIL))
    specs[0].margin = -9  # it is filtered out, so that rows differ from indices into the feature store
    assert rank_ids(specs, create_query(descriptor=COARSE_DETAIL), candidate_count=2, keep_fraction=0.95) == ["parts"]


@pytest.mark.parametrize("candidate_count", [2, 1000])
def test_excluded_sketches_are_replaced_by_the_next_nearest(rank_ids, candidate_count):
    specs = create_specs(SketchSpec("parts", FAR_BY_EDGES, descriptor=COARSE_DETAIL))
    excluded_ids = {"parts", *(f"other-{index}" for index in range(12))}
    query = create_query(descriptor=COARSE_DETAIL, excluded_ids=excluded_ids)
    assert rank_ids(specs, query, candidate_count=candidate_count) == ["other-12"]


def test_sketches_are_ranked_by_edge_similarity(rank_ids):
    specs = [SketchSpec("second", 0.5), SketchSpec("third", 0.3), SketchSpec("first", 0.7)]
    assert rank_ids(specs, k=3) == ["first", "second", "third"]


def test_sketch_near_the_centroid_is_penalized(rank_ids):
    hubs = [SketchSpec(f"hub-{index}", 0.52, cluster="hub") for index in range(5)]
    assert rank_ids([*hubs, SketchSpec("outlier", 0.5)]) == ["outlier"]


@pytest.mark.parametrize("size", [(200, 100), (100, 200)], ids=["wide", "tall"])
def test_sketch_with_the_aspect_ratio_of_the_box_wins(rank_ids, size):
    assert rank_ids([SketchSpec("oblong", 0.6, create_rectangle(*size)), SketchSpec("square", 0.5)]) == ["square"]


@pytest.mark.parametrize(("edge_similarity", "expected_id"), [(0.52, "square"), (0.58, "stretched")])
def test_stretching_has_a_cost_below_that_of_empty_space(rank_ids, edge_similarity, expected_id):
    specs = [SketchSpec("stretched", edge_similarity, create_rectangle(125, 100)), SketchSpec("square", 0.5)]
    assert rank_ids(specs) == [expected_id]


@given(st.floats(0.05, 20), st.floats(1.01, 3))
def test_aspect_ratio_penalty_is_zero_for_the_box_and_grows_symmetrically(aspect_ratio, factor):
    aspect_ratios = aspect_ratio * np.array([1, factor, 1 / factor, factor**2])
    equal, wider, taller, widest = compute_aspect_ratio_penalty(aspect_ratios, aspect_ratio, RankingConfig())
    assert equal == pytest.approx(0, abs=1e-9)
    assert 0 < wider == pytest.approx(taller)
    assert wider < widest


def test_sketch_with_the_silhouette_of_the_object_wins(rank_ids):
    specs = [SketchSpec("square", 0.6), SketchSpec("triangle", 0.5, TRIANGLE)]
    assert rank_ids(specs, create_query(TRIANGLE)) == ["triangle"]


def test_sketch_with_a_higher_legibility_margin_wins(rank_ids):
    assert rank_ids([SketchSpec("illegible", 0.6, margin=0), SketchSpec("legible", 0.5, margin=1)]) == ["legible"]


@pytest.mark.parametrize("low_probability", [0.2, 0])
def test_sketch_with_a_higher_category_probability_wins(rank_ids, low_probability):
    specs = [SketchSpec("illegible", 0.6, probability=low_probability), SketchSpec("legible", 0.5, probability=0.9)]
    assert rank_ids(specs) == ["legible"]


def test_legibility_margin_saturates(rank_ids):
    assert rank_ids([SketchSpec("typical", 0.5, margin=9), SketchSpec("similar", 0.6, margin=3)]) == ["similar"]


def test_penalty_for_a_low_probability_saturates(rank_ids):
    specs = [SketchSpec("less unlikely", 0.5, probability=1e-5), SketchSpec("similar", 0.6, probability=1e-9)]
    assert rank_ids(specs) == ["similar"]


def test_sketch_with_no_legibility_score_ranks_as_the_median(rank_ids):
    specs = [
        SketchSpec("illegible", margin=-3),
        SketchSpec("unscored", margin=math.nan),
        SketchSpec("legible", margin=-1),
    ]
    assert rank_ids(specs, k=3) == ["legible", "unscored", "illegible"]


def test_legibility_and_framing_are_ignored_if_every_sketch_is_kept(rank_ids):
    specs = [SketchSpec("similar", 0.6, margin=-5, head=BODY_SCORE), SketchSpec("legible", margin=2, head=HEAD_SCORE)]
    assert rank_ids(specs, create_query(is_head_only=True), keep_fraction=1) == ["similar"]


@pytest.mark.parametrize("other_score", [BODY_SCORE, AMBIGUOUS_HEAD_SCORE])
def test_close_up_gets_a_head(rank_ids, other_score):
    specs = [SketchSpec("other", 0.9, head=other_score), SketchSpec("head", 0.1, head=HEAD_SCORE)]
    assert rank_ids(specs, create_query(is_head_only=True)) == ["head"]


@pytest.mark.parametrize("other_score", [HEAD_SCORE, AMBIGUOUS_HEAD_SCORE])
def test_whole_animal_gets_a_body(rank_ids, other_score):
    specs = [SketchSpec("other", 0.9, head=other_score), SketchSpec("body", 0.1, head=BODY_SCORE)]
    assert rank_ids(specs, create_query(is_head_only=False)) == ["body"]


def test_object_with_no_framing_gets_heads_and_bodies(rank_ids):
    head_scores = {"body": BODY_SCORE, "head": HEAD_SCORE, "other body": BODY_SCORE}
    specs = [SketchSpec(name, 0.6 - 0.1 * index, head=head) for index, (name, head) in enumerate(head_scores.items())]
    assert rank_ids(specs, create_query(is_head_only=None), k=3) == list(head_scores)


@pytest.mark.parametrize(
    ("is_head_only", "k", "expected"), [(True, 1, True), (True, 2, False), (False, 2, True), (None, 2, True)]
)
def test_framing_mismatches_only_for_a_close_up_with_too_few_heads(create_matcher, is_head_only, k, expected):
    matcher = create_matcher([SketchSpec("head", head=HEAD_SCORE), SketchSpec("body", head=BODY_SCORE)], k=k)
    assert match_query(matcher, create_query(is_head_only=is_head_only)).framing_matches is expected


@pytest.mark.parametrize(("sketch_size", "expected_angle"), [((104, 100), 0), ((100, 30), 90)])
def test_sketch_is_rotated_only_for_a_clear_gain(create_matcher, sketch_size, expected_angle):
    matcher = create_matcher([SketchSpec("wide", polyline=create_rectangle(*sketch_size))], silhouette_weight=0)
    [match] = match_query(matcher, create_query(create_rectangle(30, 100))).matches
    assert match.placement.orientation.angle == expected_angle


@pytest.mark.parametrize(("is_borrowing", "expected_id"), [(True, "named"), (False, "other")])
def test_borrowed_sketch_that_reads_as_the_name_wins(rank_ids, is_borrowing, expected_id):
    name_embedding = np.random.default_rng(0).normal(size=768).astype(np.float32)
    descriptor = GridDescriptor(FINE_DETAIL.grid, project_phrase_embedding(name_embedding))
    specs = [SketchSpec("other", 0.6), SketchSpec("named", 0.5, descriptor=descriptor)]
    fields = {"category": None, "similar_categories": ("cat",)} if is_borrowing else {}
    assert rank_ids(specs, create_query(name_embedding=name_embedding, **fields)) == [expected_id]


def test_sketch_with_the_parts_of_the_object_wins(rank_ids):
    """It is last of 20 before reranking, so the shortlist must be much longer than k."""
    specs = [
        *(SketchSpec(f"other-{index}", 0.9) for index in range(19)),
        SketchSpec("parts", 0.1, descriptor=FINE_DETAIL),
    ]
    assert rank_ids(specs, create_query(descriptor=FINE_DETAIL)) == ["parts"]


def test_part_counts_only_in_the_same_cell(rank_ids):
    specs = [
        SketchSpec("other cell", 0.6, descriptor=create_descriptor({(4, 4, 255): 1})),
        SketchSpec("same cell", 0.5, descriptor=FINE_DETAIL),
    ]
    assert rank_ids(specs, create_query(descriptor=FINE_DETAIL)) == ["same cell"]


def test_sketch_with_the_global_embedding_of_the_object_wins(rank_ids):
    specs = [
        SketchSpec("other", 0.6, descriptor=create_descriptor({(1, 1, 255): 1}, global_axis=1)),
        SketchSpec("same", 0.5, descriptor=create_descriptor({(2, 2, 255): 1}, global_axis=0)),
    ]
    assert rank_ids(specs, create_query(descriptor=create_descriptor({(0, 0, 255): 1}, global_axis=0))) == ["same"]


def test_part_that_many_sketches_share_counts_less_than_a_rare_one(rank_ids):
    common_part, rare_part = (0, 0, 255), (1, 1, 255)
    specs = [SketchSpec(f"common-{index}", descriptor=create_descriptor({common_part: 1})) for index in range(12)]
    specs.append(SketchSpec("rare", descriptor=create_descriptor({rare_part: 1})))
    assert rank_ids(specs, create_query(descriptor=create_descriptor({common_part: 1, rare_part: 0.7}))) == ["rare"]


def test_ridge_weights_prefer_a_matching_detail_to_the_most_typical_sketch():
    def to_descriptor(grids):
        return GridDescriptor.from_flat(np.concatenate([grids, np.zeros((*grids.shape[:-1], GLOBAL_DIM))], -1))

    common, *details = l2_normalize(np.random.default_rng(0).normal(size=(41, GRID_DIM)))
    sketches = to_descriptor(np.stack([common, *(common + 0.7 * detail for detail in details)]))
    query = to_descriptor(common + 0.25 * details[4])
    grids = sketches.quantized_grid
    weights, _ = solve_ridge_weights(
        [query], grids, sketches.global_embedding, compute_gram_matrix(grids), RankingConfig()
    )
    assert (sketches.flat_vector @ query.flat_vector).argmax() == 0
    assert weights.argmax() == 5


def test_coarse_similarity_gets_a_sketch_onto_the_shortlist(rank_ids):
    specs = [SketchSpec(f"other-{index}", 0.6) for index in range(8)]
    specs.append(SketchSpec("parts", 0.3, descriptor=COARSE_DETAIL))
    assert rank_ids(specs, create_query(descriptor=COARSE_DETAIL), shortlist_size=4) == ["parts"]


def test_sketch_outside_the_shortlist_is_not_reranked(rank_ids):
    specs = [SketchSpec(f"other-{index}", 0.6) for index in range(8)]
    specs.append(SketchSpec("parts", 0.3, descriptor=FINE_DETAIL))
    assert rank_ids(specs, create_query(descriptor=FINE_DETAIL), shortlist_size=4) != ["parts"]


def test_shortlist_grows_with_k(rank_ids):
    specs = [SketchSpec(f"other-{index}", 0.6) for index in range(5)]
    specs.append(SketchSpec("parts", 0.3, descriptor=FINE_DETAIL))
    assert rank_ids(specs, create_query(descriptor=FINE_DETAIL), k=3, shortlist_size=1)[0] == "parts"


@pytest.mark.parametrize(("cell", "expected_degrees"), [((1, 1), 0), ((1, 5), 90), ((5, 5), 180), ((5, 1), 270)])
def test_parts_rotate_with_the_sketch(create_matcher, monkeypatch, cell, expected_degrees):
    """The sketch's part is at the top left. The shortlist is too short for every sketch."""
    monkeypatch.setattr(matcher_module, "list_rotations", lambda *_, **__: [0, 90, 180, 270])
    specs = [SketchSpec(f"other-{index}", 0.6) for index in range(1, 9)]
    specs.insert(0, SketchSpec("parts", 0.5, descriptor=create_descriptor({(1, 1, 0): 1})))
    matcher = create_matcher(specs, shortlist_size=1, rotation_penalty=0.1)
    [match] = match_query(matcher, create_query(descriptor=create_descriptor({(*cell, 0): 1}))).matches
    assert (match.sketch.id, match.placement.orientation.degrees) == ("parts", expected_degrees)


def test_near_duplicate_is_passed_over_while_there_are_others(rank_ids):
    assert rank_ids(NEAR_DUPLICATE_SPECS, k=2) == ["best", "other"]


def test_near_duplicate_that_is_needed_keeps_its_rank(rank_ids):
    assert rank_ids(NEAR_DUPLICATE_SPECS, k=3) == ["best", "near-duplicate", "other"]


def test_similar_sketch_below_the_threshold_is_not_passed_over(rank_ids):
    specs = [SketchSpec("best", 0.95), SketchSpec("similar", 0.9), SketchSpec("other", -0.2)]
    assert rank_ids(specs, k=2) == ["best", "similar"]


def test_sketch_is_kept_only_in_its_best_view():
    rows, view_indices, scores = np.array([7, 7, 8]), np.array([0, 1, 0]), np.array([0.8, 0.9, 0.1])
    kept = keep_best_views(Candidates(rows, view_indices, scores, np.ones(3, bool), scores, scores))
    assert (kept.rows.tolist(), kept.view_indices.tolist()) == ([7, 8], [1, 0])
