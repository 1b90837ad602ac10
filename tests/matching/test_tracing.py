from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.canvases import CANVAS_SIZE, compute_radii, create_canvas, draw_disk

from sketchpair.matching.config import TracingConfig
from sketchpair.matching.outline import extract_outlines
from sketchpair.matching.tracing import trace_strokes

CONFIG = TracingConfig()
DISK = draw_disk(85)


def trace_canvas(canvas, has_face=False, detail=1.0, config=CONFIG):
    outlines = extract_outlines(canvas, config, snap=True)
    return trace_strokes(canvas, outlines, config, has_face=has_face, detail=detail)


def test_outline_is_one_closed_stroke():
    [stroke] = trace_canvas(create_canvas(DISK))
    assert np.array_equal(stroke[0], stroke[-1])
    assert compute_radii(stroke) == pytest.approx(85, abs=2)


@pytest.mark.parametrize(
    "lines",
    [[((45, 100), (155, 100)), ((100, 45), (100, 155))], [((50, 70), (150, 130)), ((70, 150), (130, 50))]],
    ids=["upright", "diagonal"],
)
def test_lines_cross_a_junction_in_one_stroke_each(lines):
    _, *strokes = trace_canvas(create_canvas(DISK, lines=lines))
    assert len(strokes) == 2
    for line in lines:
        errors = [np.abs(stroke[ends] - line).max() for stroke in strokes for ends in ([0, -1], [-1, 0])]
        assert min(errors) < 8


def test_nothing_is_drawn_along_the_frame():
    """The edge map has a line where the frame cuts the object, as a detector's does."""
    [stroke] = trace_canvas(create_canvas(draw_disk(80, (100, 170))))
    assert stroke[:, 1].max() < CANVAS_SIZE - 2
    assert abs(stroke[0, 0] - stroke[-1, 0]) > 120


def test_long_stretch_of_outline_with_no_edge_is_not_drawn():
    canvas = create_canvas(DISK)
    canvas.edges[100:] = 0
    assert np.concatenate(trace_canvas(canvas))[:, 1].max() < 110


def test_object_with_no_edges_gets_its_outline():
    [stroke] = trace_canvas(create_canvas(DISK, np.zeros_like(DISK)))
    assert compute_radii(stroke) == pytest.approx(85, abs=2)


@pytest.mark.parametrize("is_plain", [True, False])
def test_edges_outside_the_mask_are_traced_only_on_a_plain_background(is_plain):
    canvas = create_canvas(draw_disk(40), lines=[((100, 140), (100, 190))])
    if not is_plain:
        canvas.brightness[:40] = 0
    assert (compute_radii(np.concatenate(trace_canvas(canvas))).max() > 80) == is_plain


@pytest.mark.parametrize(("edge_strength", "expected_count"), [(0.1, 1), (0.0, 0)])
def test_gradient_is_traced_only_where_the_detector_responds_faintly(edge_strength, expected_count):
    canvas = create_canvas(DISK)
    canvas.brightness[100:] /= 3
    np.maximum(canvas.edges, edge_strength, out=canvas.edges)
    _, *lines = trace_canvas(canvas)
    assert [float(np.median(line[:, 1])) for line in lines] == [pytest.approx(100, abs=2)] * expected_count


@pytest.mark.parametrize(("detail", "expected_count"), [(1.0, 3), (0.1, 1)])
def test_detail_limits_the_length_of_the_inner_lines(detail, expected_count):
    canvas = create_canvas(DISK, lines=[((55, y), (145, y)) for y in (70, 100, 130)])
    assert len(trace_canvas(canvas, detail=detail, config=replace(CONFIG, max_inner_length=600))) == 1 + expected_count


@pytest.mark.parametrize(("has_face", "spot_count", "expected_count"), [(True, 2, 2), (False, 2, 0), (True, 9, 0)])
def test_dark_spots_are_drawn_on_a_face_unless_they_form_a_pattern(has_face, spot_count, expected_count):
    spots = [(x, y) for y in (60, 100, 140) for x in (60, 100, 140)][:spot_count]
    _, *circles = trace_canvas(create_canvas(DISK, spots=spots), has_face, config=replace(CONFIG, gradient_gain=0))
    centers = sorted(circle[:-1].mean(0).round().tolist() for circle in circles)
    assert centers == [pytest.approx(spot, abs=2) for spot in spots[:expected_count]]


def test_dark_spot_is_drawn_only_once():
    assert len(trace_canvas(create_canvas(DISK, spots=[(60, 60), (100, 60)]), has_face=True)) == 3  # and the outline


@settings(max_examples=10)
@given(st.integers(0, 999))
def test_strokes_of_any_edge_map_are_finite_and_few(seed):
    rng = np.random.default_rng(seed)
    mask = draw_disk(int(rng.integers(1, 150)), rng.integers(CANVAS_SIZE, size=2).tolist())
    strokes = trace_canvas(create_canvas(mask, lines=rng.integers(-20, CANVAS_SIZE + 20, (30, 2, 2)).tolist()))
    assert np.isfinite(np.concatenate(strokes)).all()
    assert 0 < len(strokes) <= CONFIG.max_inner_stroke_count + 10
