from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image
from support.fake_gallery import (
    DOT,
    LINE,
    MALLET,
    PHOTO_SIZE,
    SQUARE,
    TRIANGLE,
    FakeScorer,
    PixelEncoder,
    SketchSpec,
    create_box_mask,
    create_descriptor,
    create_mask_query,
    create_query,
    create_rectangle,
    get_match_ids,
    is_inside_box,
    match_query,
)
from support.synthetic import COLORS, SKETCHES, compute_chamfer_distance, save_image, write_ndjson

import sketchpair
from sketchpair import Encoder, Sketch
from sketchpair.detection.objects import PhotoObject
from sketchpair.errors import InvalidArgumentError
from sketchpair.gallery.gallery import open_gallery
from sketchpair.gallery.index import VectorIndex
from sketchpair.images.region import Region
from sketchpair.matching import matcher as matcher_module
from sketchpair.matching.config import RankingConfig, TracingConfig
from sketchpair.matching.matcher import EdgeMapMatcher, RerankingMatcher
from sketchpair.matching.pool import PoolSettings, SketchPoolCache
from sketchpair.matching.records import Orientation

MATCHER_CLASSES = [RerankingMatcher, EdgeMapMatcher]
TRAPEZOID = [(15, 0), (85, 0), (100, 100), (0, 100)]


def create_frame_query(polygon):
    """Return a query whose object is the whole photo, as `match="edges"` makes."""
    frame = PhotoObject((0, 0, PHOTO_SIZE, PHOTO_SIZE), Region.from_size(PHOTO_SIZE, PHOTO_SIZE), "frame")
    return replace(create_query(polygon), photo_object=frame)


def create_descending_specs(count):
    return [SketchSpec(str(index), 0.8 - 0.02 * index) for index in range(count)]


def get_orientation(matcher, query):
    return match_query(matcher, query).matches[0].placement.orientation


def record_batch_sizes(monkeypatch, owner, name, argument_index=0):
    """Wrap the callable `owner.name`, and return a list that receives the length of one argument of each call."""
    batch_sizes, function = [], getattr(owner, name)

    def record_call(*arguments):
        batch_sizes.append(len(arguments[argument_index]))
        return function(*arguments)

    monkeypatch.setattr(owner, name, record_call)
    return batch_sizes


@pytest.mark.parametrize("matcher_class", MATCHER_CLASSES)
def test_objects_of_a_photo_share_no_sketch(create_matcher, matcher_class):
    matcher = create_matcher(create_descending_specs(5), k=2, matcher_class=matcher_class)
    [(first, second, third), (other_photo,)] = matcher.match_photos([[create_query()] * 3, [create_query()]])
    assert (get_match_ids(first), get_match_ids(second), third) == (["0", "1"], ["2", "3"], None)
    assert get_match_ids(other_photo) == ["0", "1"]


def test_exclusion_applies_to_every_object_of_the_photo(create_matcher):
    queries = [create_query(), create_query(excluded_ids=["0"])]
    [rankings] = create_matcher(create_descending_specs(5)).match_photos([queries])
    assert list(map(get_match_ids, rankings)) == [["1"], ["2"]]


@pytest.mark.parametrize("queries_by_photo", [[], [[], []]])
def test_photos_without_objects_get_no_rankings(create_matcher, queries_by_photo):
    assert create_matcher(create_descending_specs(1)).match_photos(queries_by_photo) == queries_by_photo


@pytest.mark.parametrize("matcher_class", MATCHER_CLASSES)
def test_result_of_a_photo_does_not_depend_on_its_batch(create_matcher, matcher_class):
    def summarize_rankings(rankings):
        return [
            (match.sketch.id, match.score, match.quality, match.placement.sketch.as_lists())
            for ranking in rankings
            for match in ranking.matches
        ]

    rng = np.random.default_rng(0)
    specs = [SketchSpec(str(index), polyline=rng.integers(100, size=(6, 2))) for index in range(40)]
    options = {"edge_encoder": PixelEncoder(), "warps": True, "candidate_count": 4, "fitted_count": 3}
    matcher = create_matcher(specs, category="hammer", k=2, matcher_class=matcher_class, **options)
    queries = [
        create_query(
            rng.integers(120, size=(5, 2)), category="hammer", descriptor=create_descriptor({(6, 6, index): 1})
        )
        for index in range(6)
    ]
    queries_by_photo = [queries[:3], [], queries[3:4], queries[4:]]
    expected = [summarize_rankings(matcher.match_photos([photo_queries])[0]) for photo_queries in queries_by_photo]
    assert list(map(summarize_rankings, matcher.match_photos(queries_by_photo))) == expected


def test_edges_embeddings_and_index_queries_run_in_joined_batches(create_matcher, monkeypatch):
    matcher = create_matcher(create_descending_specs(20), candidate_count=2)
    edge_batch_sizes = record_batch_sizes(monkeypatch, matcher, "_edge_detector")
    embedding_batch_sizes = record_batch_sizes(monkeypatch, matcher.pools.edge_encoder, "embed_images")
    search_batch_sizes = record_batch_sizes(monkeypatch, VectorIndex, "search_batch", argument_index=1)
    query = create_query(descriptor=create_descriptor({(0, 0, 0): 1}))
    matcher.match_photos([[query, query], [query], [query, query]])
    assert edge_batch_sizes == embedding_batch_sizes == [5]
    assert search_batch_sizes == [3, 3, 2, 2]  # by edges and by parts, for the first objects and then the second


@pytest.mark.parametrize(("polygon", "expected_id"), [(SQUARE, "square"), (TRIANGLE, "triangle")])
def test_edge_map_matcher_ranks_by_the_edges_of_the_whole_photo(rank_ids, polygon, expected_id):
    specs = [SketchSpec("square", margin=-9), SketchSpec("triangle", polyline=TRIANGLE, margin=-9)]
    query = create_frame_query(np.multiply(polygon, 1.5) - 15)
    assert rank_ids(specs, query, matcher_class=EdgeMapMatcher, edge_encoder=PixelEncoder()) == [expected_id]


@pytest.mark.parametrize("warps", [False, True])
@pytest.mark.parametrize(
    ("matcher_class", "category", "expected"),
    [(RerankingMatcher, "cat", True), (RerankingMatcher, "clock", False), (EdgeMapMatcher, "cat", False)],
)
def test_only_the_reranking_matcher_mirrors_and_never_a_dial(create_matcher, matcher_class, category, warps, expected):
    specs = [SketchSpec("triangle", polyline=TRIANGLE)]
    matcher = create_matcher(specs, category=category, matcher_class=matcher_class, warps=warps)
    assert get_orientation(matcher, create_query(TRIANGLE, category=category, degrees=180)).is_mirrored is expected


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("term", ["edges", "silhouette"])
def test_sketch_of_an_elongated_object_is_rotated_like_it(create_matcher, degrees, term):
    # Either term suffices alone. The default fake encoder gives every rotation the same edge embedding.
    options = {"edge_encoder": PixelEncoder(), "silhouette_weight": 0} if term == "edges" else {}
    specs = [SketchSpec("mallet", polyline=MALLET)]
    matcher = create_matcher(specs, min_rotated_elongation=1.2, rotation_penalty=0.05, **options)
    [match], mallet = match_query(matcher, create_query(MALLET, degrees=degrees)).matches, Sketch.from_strokes([MALLET])
    assert match.placement.orientation == Orientation(degrees)
    assert compute_chamfer_distance(match.placement.sketch, mallet.turned(degrees)) < 2


@pytest.mark.parametrize("degrees", [35, 140])
def test_sketch_is_laid_along_a_diagonal_object(create_matcher, degrees):
    bar = Sketch.from_strokes([create_rectangle(120, 20)])
    polygon = bar.turned(degrees).points
    matcher = create_matcher([SketchSpec("bar", polyline=bar.points)], category="clock", warps=True)
    [match] = match_query(matcher, create_query(polygon - polygon.min(0), category="clock")).matches
    assert match.placement.orientation.degrees % 180 == pytest.approx(degrees, abs=3)
    assert match.placement.alignment.mask_iou > 0.7


@pytest.mark.parametrize(
    ("gallery_category", "category", "source"), [("yoga", "person", "quickdraw"), ("hammer", "hammer", "custom")]
)
def test_people_and_custom_sketches_are_not_rotated(create_matcher, gallery_category, category, source):
    specs = [SketchSpec("mallet", polyline=MALLET)]
    options = {"min_rotated_elongation": 1.2, "rotation_penalty": 0}
    matcher = create_matcher(specs, category=gallery_category, source=source, **options)
    assert get_orientation(matcher, create_query(MALLET, category=category, degrees=180)).degrees == 0


@pytest.mark.parametrize("warps", [False, True])
def test_only_the_placed_sketch_is_warped_and_only_on_request(create_matcher, warps):
    matcher = create_matcher([SketchSpec("square")], warps=warps)
    [match] = match_query(matcher, create_query(TRAPEZOID)).matches
    assert np.array_equal(match.sketch.points, SQUARE)
    assert (match.placement.warp > 0) is warps
    assert (compute_chamfer_distance(match.placement.sketch, match.sketch) > 2) == warps


@pytest.mark.parametrize(("warps", "expected_id"), [(False, "triangle"), (True, "square")])
def test_sketches_are_ranked_again_by_their_fitted_alignment(rank_ids, warps, expected_id):
    specs = [SketchSpec("triangle", 0.51, TRIANGLE), SketchSpec("square", 0.5)]
    assert rank_ids(specs, warps=warps, silhouette_weight=0) == [expected_id]


def test_sketches_are_ranked_again_by_their_fitted_legibility(rank_ids):
    specs = [SketchSpec("illegible", 0.51), SketchSpec("legible", 0.5)]
    scorer = FakeScorer(lambda sketch: 2.0 if sketch.id == "legible" else -2.0)
    assert rank_ids(specs, warps=True, scorer=scorer) == ["legible"]


@pytest.mark.parametrize(("k", "expected_count"), [(5, 5), (6, None)])
def test_k_may_exceed_the_number_of_fitted_candidates(create_matcher, k, expected_count):
    matcher = create_matcher(create_descending_specs(6), k=k, warps=True, fitted_count=2)
    ranking = match_query(matcher, create_query(excluded_ids=["0"]))
    assert (ranking and len(set(get_match_ids(ranking)))) == expected_count


@pytest.mark.parametrize(
    ("excluded_ids", "expected_ids"), [((), ["dog", "cat"]), (["dog", "other dog"], ["cat", "other cat"])]
)
def test_borrowing_object_gets_the_best_sketches_of_its_similar_categories(rank_ids, excluded_ids, expected_ids):
    specs = [
        SketchSpec("fish", 0.9, category="fish"),
        SketchSpec("dog", 0.7, category="dog"),
        SketchSpec("cat", 0.6, category="cat"),
        SketchSpec("other dog", 0.2, category="dog"),
        SketchSpec("other cat", 0.1, category="cat"),
    ]
    query = create_query(category=None, similar_categories=("cat", "dog"), excluded_ids=excluded_ids)
    assert rank_ids(specs, query, k=2, warps=True) == expected_ids


def test_legibility_as_its_own_category_does_not_favor_a_borrowed_sketch(rank_ids):
    specs = [SketchSpec("legible", 0.5, margin=2), SketchSpec("similar", 0.55, margin=-2)]
    scorer = FakeScorer(lambda sketch: 2.0 if sketch.id == "legible" else -2.0)
    query = create_query(category=None, similar_categories=("cat",))
    assert rank_ids(specs, query, warps=True, scorer=scorer) == ["similar"]


@st.composite
def generate_masks(draw):
    """Generate a filled box in a small photo. Its sides are often 1 pixel long, or on the frame."""
    height, width = draw(st.sampled_from([(60, 80), (1, 40), (40, 2)]))
    spans = []
    for size in (width, height):
        start = draw(st.sampled_from([0, size // 3, size - 1]))
        spans.append((start, draw(st.sampled_from([start + 1, (start + size + 1) // 2, size]))))
    (x0, x1), (y0, y1) = spans
    return create_box_mask((x0, y0, x1, y1), (height, width))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("gallery_category", "category"), [("cat", "cat"), ("yoga", "person")])
def test_degenerate_objects_and_sketches_give_finite_matches_inside_the_photo(
    create_matcher, gallery_category, category
):
    specs = [SketchSpec(str(index), polyline=polyline) for index, polyline in enumerate([DOT, LINE, TRIANGLE])]
    tracing = TracingConfig(canvas_size=48)  # for speed
    matcher = create_matcher(specs, category=gallery_category, k=3, warps=True, tracing=tracing)

    @settings(max_examples=15)
    @given(generate_masks())
    @example(create_box_mask((30, 30, 31, 31), (60, 80)))
    @example(create_box_mask((0, 59, 80, 60), (60, 80)))
    @example(np.ones((60, 80), bool))
    def check_matches(mask):
        descriptor = create_descriptor({(0, 0, 0): 1})
        ranking = match_query(matcher, create_mask_query(mask, category=category, descriptor=descriptor))
        frame = (0, 0, *mask.shape[::-1])
        assert is_inside_box(ranking.features.traced_sketch, frame)
        assert ranking.features.region.polygons
        for match in ranking.matches:
            assert is_inside_box(match.placement.sketch, frame)
            assert np.isfinite([match.score, match.quality, match.placement.warp]).all()

    check_matches()


def test_edge_map_matcher_neither_traces_nor_warps_nor_judges(create_matcher):
    matcher = create_matcher([SketchSpec("square")], matcher_class=EdgeMapMatcher, warps=True)
    ranking = match_query(matcher, create_frame_query(TRIANGLE))
    assert (ranking.features.traced_sketch, ranking.matches[0].placement.warp, ranking.matches[0].quality) == (
        None,
        0,
        None,
    )


@pytest.mark.slow
@pytest.mark.parametrize("candidate_count", [1000, 2])
def test_shipped_encoders_match_a_sketch_by_its_descriptor(gallery_path, monkeypatch, candidate_count):
    edge_encoder, part_encoder = Encoder.load("pose", "cpu"), Encoder.load("distil", "cpu")
    pool_settings, config = PoolSettings(1, {"train": 1.0}, 0.4), RankingConfig(candidate_count=candidate_count)
    pools = SketchPoolCache(open_gallery(gallery_path), (), pool_settings, config, edge_encoder, part_encoder)
    monkeypatch.setattr(matcher_module, "extract_box_descriptor", lambda photo_object: photo_object.features)
    matcher, cats = RerankingMatcher(pools, "canny"), SKETCHES[:4]
    descriptors = next(part_encoder.iter_descriptors(cats))
    for index, cat in enumerate(cats):
        ranking = match_query(matcher, create_query(TRIANGLE, descriptor=descriptors[index]))
        assert np.allclose(ranking.matches[0].sketch.points, cat.points, atol=0.1)


@pytest.mark.slow
def test_custom_photo_model_matches_by_edges(pair, image_directory, tmp_path):
    assert pair(image_directory, out=tmp_path / "run").manifest.encoder_name == "pose"


def test_custom_photo_model_cannot_be_combined_with_a_part_encoder(pair, image_directory, tmp_path):
    with pytest.raises(InvalidArgumentError, match="distil"):
        pair(image_directory, out=tmp_path / "run", encoder="distil")


@pytest.mark.slow
def test_rotation_reaches_the_run_and_a_centered_export(pair, tmp_path):
    mallet = np.multiply(MALLET, (0.5, 1))  # narrow enough to count as elongated
    mask = create_query(mallet, degrees=180).photo_object.region.mask
    pixels = np.where(mask[..., None], COLORS["cat"], 255).astype(np.uint8)
    save_image(Image.fromarray(pixels), tmp_path / "images" / "hammer" / "0.png")
    mallets = [
        Sketch.from_strokes([[(x, head_height if y == 30 else y) for x, y in mallet]], category="hammer")
        for head_height in (26, 30, 34)
    ]
    gallery_path = write_ndjson(mallets, tmp_path / "mallets.ndjson", with_keys=True)
    run = pair(tmp_path / "images", out=tmp_path / "run", sketches=gallery_path, labels="folders", fit="box")
    rows = run.table().to_pylist()
    assert len({row["sketch_id"] for row in rows}) == 3
    for row in rows:
        assert (row["turned"], row["mirrored"]) == (180, False)
        assert compute_chamfer_distance(Sketch.from_row(row), mallets[1]) < 4
        assert compute_chamfer_distance(Sketch.from_row(row, placed=True), mallets[1].turned(180)) < 6

    sketchpair.export_run(run, tmp_path / "export", "sbir", include_unsure=True)
    images = [np.array(Image.open(path).convert("L")) for path in tmp_path.glob("export/sketch/*/*")]
    mean_ink_rows = [np.nonzero(image < 128)[0].mean() for image in images]
    assert len(mean_ink_rows) == 3 and min(mean_ink_rows) > 134  # the head is at the bottom
