"""Lower bounds on the quality of real pairs, on the categories that nothing was fitted to.

Each test needs its own benchmark set, and takes all its metrics from one small run.
"""

import shutil

import pytest
from support.runs import get_sorted_rows

import sketchpair
from sketchpair.errors import InputWarning


def copy_held_out_categories(source_directory, target_directory, max_file_count=None, category_step=2):
    """Copy every `category_step`-th category. An even step gives only odd indices, which are the held-out ones."""
    for category_directory in sorted(source_directory.iterdir())[1::category_step]:
        copy_files(sorted(category_directory.iterdir())[:max_file_count], target_directory / category_directory.name)
    return target_directory


def copy_files(paths, target_directory):
    target_directory.mkdir(parents=True)
    for path in paths:
        shutil.copy(path, target_directory)
    return target_directory


def test_category_precision_and_confidence(data_directory, tmp_path):
    copy_held_out_categories(data_directory / "photos/cluttered", tmp_path / "in", 3, category_step=8)
    copy_held_out_categories(data_directory / "photos/outside", tmp_path / "in", 4)
    run = sketchpair.pair(tmp_path / "in", 2, tmp_path / "run", per_category=40)
    metrics = sketchpair.evaluate_run(run, "folders")
    assert metrics["category_precision"] >= 0.8  # a person who holds the labeled thing counts as wrong
    assert metrics["confident_share"] >= 0.8
    assert metrics["outside_flagged"] >= 0.8


def test_box_and_placement_iou(data_directory, tmp_path):
    photos = copy_held_out_categories(data_directory / "subjects/photos", tmp_path / "in", 2, category_step=4)
    run = sketchpair.pair(photos, 2, tmp_path / "run", labels="folders", per_category=200)
    metrics = sketchpair.evaluate_run(run, masks=data_directory / "subjects/masks")
    assert metrics["box_iou"] >= 0.78
    assert metrics["placed_box_iou"] >= 0.73


def test_fitting_by_shape_covers_the_true_masks_better_than_the_box(data_directory, tmp_path):
    photos = copy_held_out_categories(data_directory / "subjects/photos", tmp_path / "in", 1, category_step=4)
    ious = {}
    for fit in ("shape", "box"):
        run = sketchpair.pair(photos, 2, tmp_path / fit, labels="folders", per_category=200, fit=fit)
        ious[fit] = sketchpair.evaluate_run(run, masks=data_directory / "subjects/masks")["silhouette_iou"]
    assert ious["shape"] >= ious["box"] + 0.02


def test_a_wolf_is_named_and_borrows_sketches_and_a_zebra_does_not(data_directory, tmp_path):
    filenames = ["n02114712_red_wolf.jpg", "n02391049_zebra.jpg"]
    photos = copy_files([data_directory / "photos/ordinary/train" / name for name in filenames], tmp_path / "in")
    wolf, zebra = get_sorted_rows(sketchpair.pair(photos, 1, tmp_path / "run", per_category=40))
    assert wolf["borrowed"]
    assert wolf["name"] in {"wolf", "coyote", "fox", "jackal", "dingo"}
    assert (zebra["name"], zebra["category"], zebra["borrowed"]) == ("zebra", "zebra", False)
    assert wolf["traced_strokes"] and 0 < wolf["quality"] < 1


def test_object_precision_and_recall_in_scenes(data_directory, tmp_path):
    photos = copy_files(sorted((data_directory / "scenes/val").iterdir())[::3][:12], tmp_path / "in")
    run = sketchpair.pair(photos, 1, tmp_path / "run", objects="all", per_category=60)
    with pytest.warns(InputWarning):  # the file also annotates the photos that were left out
        metrics = sketchpair.evaluate_run(run, annotations=data_directory / "scenes/val.json")
    assert metrics["object_precision"] >= 0.75
    assert metrics["objects_found"] >= 0.5


def test_the_best_sketch_was_drawn_from_the_photo(data_directory, tmp_path):
    photos = copy_held_out_categories(data_directory / "pose/photos", tmp_path / "photos", category_step=8)
    sketches = copy_held_out_categories(data_directory / "pose/sketches", tmp_path / "sketches", category_step=8)
    run = sketchpair.pair(photos, 1, tmp_path / "run", sketches=sketches, labels="folders")
    metrics = sketchpair.evaluate_run(run, human_pairs=True)
    assert metrics["pose_top1"] >= 0.65 > 2 * metrics["pose_chance"]


def test_parts_distinguish_products_better_than_edges_and_a_run_keeps_its_encoder(data_directory, tmp_path):
    photos = copy_files(sorted((data_directory / "shoes/test/photos").iterdir())[::4], tmp_path / "in")
    sketches = data_directory / "shoes/test/sketches"
    parts_run = sketchpair.pair(photos, 1, tmp_path / "parts", sketches=sketches)
    edges_run = sketchpair.pair(photos, 1, tmp_path / "edges", sketches=sketches, encoder="pose")
    parts_top1 = sketchpair.evaluate_run(parts_run, human_pairs=True)["pose_top1"]
    edges_top1 = sketchpair.evaluate_run(edges_run, human_pairs=True)["pose_top1"]
    assert parts_top1 >= edges_top1 + 0.08
    assert sketchpair.pair(photos, 1, edges_run.folder, sketches=sketches).manifest.encoder_name == "pose"
