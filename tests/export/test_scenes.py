"""Which rows a scene draws, and its quality."""

import json

import pytest
from support.judged_run import HIGH, rewrite_rows
from support.review import post_decision

from sketchpair import export_run, to_dataset
from sketchpair.export.scenes import TRACED_QUALITY
from sketchpair.export.selection import PairSelection

pytestmark = pytest.mark.filterwarnings("ignore::sketchpair.errors.InputWarning")  # of the omitted pairs

HOUSE_AREA, CAT_AREA, FOX_AREA = 0.5, 90 * 90 / 120_000, 200 * 200 / 120_000  # as fractions of the photo


def select_scenes(run, **filters):
    photos = PairSelection(run, scenes=True, **filters).iterate_photos_with_scenes()
    return {objects[0].photo: scenes for objects, scenes in photos}


def test_a_scene_that_lacks_its_dominant_object_is_omitted_and_counted(judged_run, tmp_path):
    summary = export_run(judged_run, tmp_path / "out", scenes=True, size=32)
    assert (summary.pairs, summary.photos, summary.low_quality_scenes) == ({"train": 2}, 1, 3)


def test_a_scene_draws_only_the_rows_that_pass(judged_run):
    assert [scene.rows[0]["rank"] for scene in select_scenes(judged_run)["fox.png"]] == [2, 3]


def test_fill_traces_an_object_in_and_quality_is_weighted_by_area(judged_run):
    dataset = to_dataset(judged_run, scenes=True, traced="fill", min_quality=min(HIGH, TRACED_QUALITY), size=32)
    scenes = [row for row in dataset if row["photo"] == "street.png"]
    assert [[record["human"] for record in scene["objects"]] for scene in scenes] == [[False, True]] * 3
    assert scenes[0]["human"] is False
    expected = (HOUSE_AREA * TRACED_QUALITY + CAT_AREA * HIGH) / (HOUSE_AREA + CAT_AREA)
    assert scenes[0]["quality"] == pytest.approx(expected)


@pytest.mark.parametrize(("area_ratio", "expected"), [(2, 1), (3, 0.5)])
def test_undetected_area_lowers_the_quality_once_it_dominates(judged_run, copy_run, area_ratio, expected):
    run = rewrite_rows(copy_run(judged_run), lambda row: {"undetected_area": area_ratio * FOX_AREA})
    assert select_scenes(run, min_quality=0)["fox.png"][-1].quality == pytest.approx(expected)


def test_add_appends_one_scene_of_traces_alone(judged_run):
    scenes = select_scenes(judged_run, traced="add")
    assert [scene.rank for scene in scenes["street.png"]] == [1, 2, 3, 4]
    assert [row["source"] for row in scenes["street.png"][-1].rows] == ["traced", "traced"]
    assert [scene.rank for scene in scenes["poor.png"]] == [4]


def test_scenes_of_a_run_without_qualities_have_none(judged_run, copy_run):
    run = rewrite_rows(copy_run(judged_run), lambda row: {"quality": None})
    assert {scene.quality for scenes in select_scenes(run, min_quality=1).values() for scene in scenes} == {None}


def test_a_scene_of_accepted_objects_is_kept(judged_run, copy_run):
    run = rewrite_rows(copy_run(judged_run), lambda row: {"undetected_area": 1.0})
    post_decision(run, "poor.png", objects={0: {"accepted": True}})
    assert list(select_scenes(run, min_quality=1)) == ["poor.png"]


def test_coco_lists_for_each_object_only_the_scenes_that_draw_it(judged_run, tmp_path):
    (tmp_path / "exclude.csv").write_text("photo,object,rank\nstreet.png,1,4")
    export_run(
        judged_run, tmp_path / "out", "coco", scenes=True, traced="add", min_quality=0, exclude=tmp_path / "exclude.csv"
    )
    coco = json.loads((tmp_path / "out/annotations/train.json").read_text())
    (image,) = (image for image in coco["images"] if image["photo"] == "street.png")
    assert [scene["human"] for scene in image["scenes"]] == [True, True, True, False]
    annotations = [annotation for annotation in coco["annotations"] if annotation["image_id"] == image["id"]]
    assert [(len(annotation["sketches"]), len(annotation["pairs"])) for annotation in annotations] == [(4, 4), (3, 3)]


def test_resplitting_ignores_photos_that_have_no_scene(judged_run, copy_run, tmp_path):
    run = rewrite_rows(copy_run(judged_run), lambda row: {"quality": HIGH} if row.photo == "poor.png" else {})
    summary = export_run(run, tmp_path / "out", scenes=True, splits="train=0.5,test=0.5", size=32)
    assert (sorted(summary.pairs.values()), summary.photos) == ([2, 3], 2)
