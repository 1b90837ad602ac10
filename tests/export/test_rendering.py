"""Scenes and square crops."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.judged_run import UNIT_SQUARE, rewrite_rows

from sketchpair import Sketch, export_run, to_dataset
from sketchpair.export.rendering import ExportStyle, PhotoView, draw_scene
from sketchpair.geometry import compute_iou, compute_mask_box
from sketchpair.matching.config import FittingConfig
from sketchpair.runs.schema import table_to_rows

pytestmark = pytest.mark.filterwarnings("ignore::sketchpair.errors.InputWarning")  # of the omitted pairs

UPPER_BOX, LOWER_BOX = [50, 50, 200, 200], [120, 120, 300, 280]
# As y, x: a point on the edge of each box that is inside the other box.
UPPER_EDGE_POINT, LOWER_EDGE_POINT = (160, 200), (160, 120)


@pytest.fixture
def draw_rectangles(annotated_run):
    """A function that draws a scene of (box, mask polygons) objects, and checks that their order does not matter."""
    row = table_to_rows(annotated_run.table())[0]
    view = PhotoView(np.zeros((300, 400, 3), np.uint8), scale=np.ones(2), offset=np.zeros(2))

    def draw(*objects):
        rows = [
            replace(row, box=box, placed_strokes=UNIT_SQUARE.stretch_to_box(box), outline=polygons)
            for box, polygons in objects
        ]
        image = draw_scene(rows, view, ExportStyle())
        assert np.array_equal(image, draw_scene(rows[::-1], view, ExportStyle()))
        return image

    return draw


def test_without_masks_the_lower_object_hides_the_upper(draw_rectangles):
    image = draw_rectangles((UPPER_BOX, None), (LOWER_BOX, None))
    assert image[LOWER_EDGE_POINT]
    assert not image[UPPER_EDGE_POINT]


def test_the_object_whose_mask_covers_the_overlap_hides_the_other(draw_rectangles):
    full_polygon = [50, 50, 200, 50, 200, 200, 50, 200]
    occluded_polygon = [200, 120, 300, 120, 300, 280, 120, 280, 120, 200, 200, 200]
    image = draw_rectangles((UPPER_BOX, [full_polygon]), (LOWER_BOX, [occluded_polygon]))
    assert image[UPPER_EDGE_POINT]
    assert not image[LOWER_EDGE_POINT]


def test_an_object_inside_another_is_visible(draw_rectangles):
    assert draw_rectangles((UPPER_BOX, None), ([80, 80, 120, 120], None))[100, 80]


@pytest.mark.slow  # imports inflect
def test_a_scene_draws_and_captions_every_object(annotated_run):
    dataset = to_dataset(annotated_run, scenes=True, size=200, caption="a photo of {a} {category}")
    assert len(dataset) == 6
    scenes = [row for row in dataset if row["photo"] == "street.png"]
    assert [scene["rank"] for scene in scenes] == [1, 2, 3]
    assert scenes[0]["text"] == "a photo of a house, two cats and a fish"
    assert len({record["sketch_id"] for scene in scenes for record in scene["objects"]}) == 12
    assert scenes[0]["objects"][0]["image_box"] == [10, 10, 130, 120]
    image = np.asarray(scenes[0]["conditioning_image"])
    for record in scenes[0]["objects"]:
        x0, y0, x1, y1 = map(int, record["image_box"])
        assert image[y0:y1, x0:x1].max() > 128
    assert not image[60:70, 168:].any()


@pytest.mark.slow  # imports inflect
def test_an_object_with_an_excluded_sketch_reuses_its_others_in_scenes(annotated_run, tmp_path):
    (tmp_path / "exclude.csv").write_text("photo,object,rank\nstreet.png,1,1\nstreet.png,3,")
    export_run(annotated_run, tmp_path / "out", "pix2pix", scenes=True, exclude=tmp_path / "exclude.csv")
    records = map(json.loads, (tmp_path / "out/pairs.jsonl").read_text().splitlines())
    scenes = [record for record in records if record["photo"] == "street.png"]
    assert [[record["rank"] for record in scene["objects"]] for scene in scenes] == [[1, 2, 1], [2, 3, 2], [3, 2, 3]]
    assert "house and two cats" in scenes[0]["text"]


def test_a_square_crop_applies_to_both_photo_and_sketch(annotated_run):
    for row in to_dataset(annotated_run, square="subject", size=128):
        assert row["image"].size == row["conditioning_image"].size == (128, 128)
        ink_box, object_box = compute_mask_box(np.asarray(row["conditioning_image"]) > 128), np.array(row["image_box"])
        margin = FittingConfig().max_overshoot * (object_box[2:] - object_box[:2]) + 3
        assert (ink_box[:2] >= object_box[:2] - margin).all()
        assert (ink_box[2:] <= object_box[2:] + margin).all()
        assert ink_box[2] - ink_box[0] > 50
        if row["category"] == "fish":
            assert compute_iou(compute_mask_box(np.asarray(row["image"])[..., 0] < 128), object_box) > 0.93


@given(
    xs=st.tuples(st.integers(0, 59), st.integers(0, 59)),
    ys=st.tuples(st.integers(0, 39), st.integers(0, 39)),
    size=st.sampled_from([0, 64]),
)
def test_a_square_crop_contains_the_whole_object(xs, ys, size):
    box = x0, y0, x1, y1 = min(xs), min(ys), max(xs) + 1, max(ys) + 1
    pixels = np.full((40, 60, 3), 200, np.uint8)
    pixels[y0:y1, x0:x1] = 0
    view = PhotoView(pixels, scale=np.ones(2), offset=np.zeros(2)).crop_square(box, size)
    (width, height), cropped_box = view.size, view.transform_box(box)
    assert width == height
    assert 0 <= min(cropped_box) <= max(cropped_box) <= width
    assert np.allclose(compute_mask_box(view.pixels[..., 0] < 100), cropped_box, atol=1 + view.scale[0] / 4)


def test_a_traced_object_hides_what_is_behind_its_mask(annotated_run):
    row = table_to_rows(annotated_run.table())[0]
    view = PhotoView(np.zeros((300, 400, 3), np.uint8), scale=np.ones(2), offset=np.zeros(2))
    far = replace(row, box=UPPER_BOX, placed_strokes=UNIT_SQUARE.stretch_to_box(UPPER_BOX), outline=None)
    open_stroke = Sketch.from_strokes([[(120, 280), (300, 280)]])
    outline = [UNIT_SQUARE.stretch_to_box(LOWER_BOX).points.ravel().tolist()]
    near = replace(row, box=LOWER_BOX, placed_strokes=open_stroke, outline=outline)
    assert draw_scene([far, near], view, ExportStyle())[UPPER_EDGE_POINT]
    assert not draw_scene([far, replace(near, source="traced")], view, ExportStyle())[UPPER_EDGE_POINT]


def test_a_scene_keeps_ink_outside_the_box(annotated_run):
    view = PhotoView(np.zeros((300, 400, 3), np.uint8), scale=np.ones(2), offset=np.zeros(2))
    sketch = UNIT_SQUARE.stretch_to_box([50, 50, 300, 250])
    row = replace(table_to_rows(annotated_run.table())[0], box=[150, 100, 200, 150], placed_strokes=sketch)
    assert np.array_equal(draw_scene([row], view, ExportStyle()), ExportStyle().draw_sketch(sketch, view))


def test_a_square_crop_keeps_ink_outside_the_box(judged_run, copy_run):
    sketch = UNIT_SQUARE.stretch_to_box([100, 50, 300, 250])
    run = rewrite_rows(copy_run(judged_run), lambda row: {"box": [120, 70, 280, 230], "placed_strokes": sketch})
    ink = np.asarray(to_dataset(run, square="subject", size=64)[0]["conditioning_image"]) > 128
    assert np.allclose(compute_mask_box(ink), [4, 4, 60, 60], atol=2)


@given(
    xs=st.tuples(st.floats(0, 60), st.floats(0, 60)),
    ys=st.tuples(st.floats(0, 40), st.floats(0, 40)),
    is_portrait=st.booleans(),
)
def test_the_largest_square_holds_the_box_and_is_padded_only_if_it_must_be(xs, ys, is_portrait):
    corners, pixels = np.column_stack([sorted(xs), sorted(ys)]), np.zeros((40, 60, 3), np.uint8)
    if is_portrait:
        corners, pixels = corners[:, ::-1], pixels.swapaxes(0, 1)
    view = PhotoView(pixels, scale=np.ones(2), offset=np.zeros(2)).crop_square(corners.ravel(), 0, keeps_context=True)
    width, height = view.size
    assert width == height
    assert -0.5 <= view.transform_points(corners).min() <= view.transform_points(corners).max() <= width + 0.5
    if max(xs) - min(xs) <= 40:
        assert (width, view.pixels.max()) == (40, 0)


def test_the_largest_square_is_central_if_the_box_allows():
    view = PhotoView(np.zeros((40, 60, 3), np.uint8), scale=np.ones(2), offset=np.zeros(2))
    assert view.crop_square([15, 5, 20, 10], 0, keeps_context=True).offset.tolist() == [-10, 0]


@pytest.mark.parametrize("scenes", [False, True])
def test_square_photo_keeps_the_ink_that_a_center_crop_would_cut(judged_run, scenes):
    dataset = to_dataset(judged_run, square="photo", size=60, scenes=scenes, traced="fill")
    for row in dataset:
        assert row["image"].size == row["conditioning_image"].size == (60, 60)
        for record in row["objects"] if scenes else [row]:
            scale = (record["image_box"][2] - record["image_box"][0]) / (record["box"][2] - record["box"][0])
            points = (Sketch.from_row(record, placed=True).points - record["box"][:2]) * scale + record["image_box"][:2]
            assert -0.5 <= points.min() <= points.max() <= 60.5
            assert scale < 0.201  # at most that of the whole height


@pytest.mark.parametrize("scenes", [False, True])
def test_a_range_of_line_widths_varies_by_pair_and_is_reproducible(judged_run, copy_run, scenes):
    sketch = UNIT_SQUARE.stretch_to_box([100, 50, 300, 250])
    run = rewrite_rows(copy_run(judged_run), lambda row: {"placed_strokes": sketch, "quality": 1.0})

    def measure_widths(line_width):
        dataset = to_dataset(run, line_width=line_width, scenes=scenes, caption="")
        return [np.asarray(image)[150, :200].sum() / 255 for image in dataset["conditioning_image"]]

    widths = measure_widths((2, 8))
    assert widths == measure_widths("2-8")
    assert 1 <= min(widths) < max(widths) - 2 < 8  # the rasterizer rounds widths


def test_a_small_sketch_gets_the_lower_part_of_a_range_of_line_widths():
    sketch = UNIT_SQUARE.stretch_to_box([0, 0, 60, 60])
    assert ExportStyle(line_width=(2, 8)).get_line_width(sketch, 512, width_quantile=1) == 3
    assert ExportStyle(line_width=8).get_line_width(sketch, 512, width_quantile=0) == 8
