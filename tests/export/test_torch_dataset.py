import re
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from support.judged_run import UNIT_SQUARE, rewrite_rows
from support.synthetic import draw_textured_photo, save_image
from torch.utils.data import DataLoader

from sketchpair import PairDataset, Run, to_dataset
from sketchpair.errors import InputWarning, InvalidArgumentError, RunMismatchError
from sketchpair.geometry import compute_mask_box
from sketchpair.runs.sketch_mix import DEFAULT_MIX, parse_mix
from sketchpair.sketches.transforms import SketchTransforms

pytestmark = pytest.mark.filterwarnings("ignore::sketchpair.errors.InputWarning")  # of the omitted pairs

EPOCH_COUNT = 8


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def split_run(pair, tmp_path_factory):
    """Three test photos and six training photos."""
    root = tmp_path_factory.mktemp("splits")
    for seed in range(9):
        split = "test" if seed < 3 else "train"
        save_image(draw_textured_photo(seed, ["cat", "fish"][seed % 2]), root / "in" / split / f"{seed}.png")
    return pair(root / "in", out=root / "run")


@pytest.fixture(scope="module")
def proportioned_run(judged_run, tmp_path_factory):
    """`judged_run` with drawings of 2:1, and fitted sketches of 1:2. The first object's trace is a square."""
    run = Run.open(
        shutil.copytree(judged_run.folder, tmp_path_factory.mktemp("proportions") / "run"), judged_run.images
    )
    drawing, fitted_sketch = UNIT_SQUARE.stretch_to_box([0, 0, 20, 10]), UNIT_SQUARE.stretch_to_box([20, 20, 120, 220])
    return rewrite_rows(run, lambda row: {"strokes": drawing, "placed_strokes": fitted_sketch, "turned": 0})


@pytest.mark.parametrize("worker_count", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_training_items_are_resampled_every_epoch_and_test_items_are_constant(split_run, worker_count):
    dataset = PairDataset(split_run, "all", size=32)
    # One worker start costs seconds, so the worker persists, and its generator continues between epochs.
    loader = DataLoader(dataset, batch_size=9, num_workers=worker_count, persistent_workers=worker_count > 0)
    batches = [batch for _ in range(EPOCH_COUNT) for batch in loader]
    assert (batches[0]["photo"].shape, batches[0]["sketch"].shape) == ((9, 3, 32, 32), (9, 1, 32, 32))
    rows = split_run.table().sort_by("rank").to_pylist()
    assert {row["split"] for row in rows} == {"train", "test"}
    for index, name in enumerate(batches[0]["name"]):
        photo_rows = [row for row in rows if row["photo"] == name]
        sampled_ids = {batch["sketch_id"][index] for batch in batches}
        distinct_images = {batch["sketch"][index].numpy().tobytes() for batch in batches}
        if photo_rows[0]["split"] == "train":
            assert sampled_ids <= {row["sketch_id"] for row in photo_rows}
            assert len(sampled_ids) > 1
            assert len(distinct_images) == EPOCH_COUNT
        else:
            assert sampled_ids == {photo_rows[0]["sketch_id"]}
            assert len(distinct_images) == 1


def test_items_follow_the_torch_seed(split_run):
    """A DataLoader gives each of its workers a new torch seed in every epoch."""
    dataset = PairDataset(split_run, "train", size=32)

    def sample_sketch(seed):
        torch.manual_seed(seed)
        return dataset[0]["sketch"]

    assert torch.equal(sample_sketch(1), sample_sketch(1))
    assert not torch.equal(sample_sketch(1), sample_sketch(2))


def test_there_is_one_item_per_object(annotated_run):
    categories = [item["category"] for item in PairDataset(annotated_run, size=32)]
    assert categories == ["cat", "house", "cat", "cat", "fish"]


@pytest.mark.parametrize("placed", [False, True])
def test_the_photo_is_flipped_with_its_sketch(pair, image_directory, tmp_path, placed):
    run = pair(image_directory, k=1, out=tmp_path / "run")
    original = PairDataset(run, size=32, placed=placed, transforms=False)[0]
    dataset = PairDataset(run, size=32, placed=placed, transforms=SketchTransforms(["flip"]))
    flip_combinations = set()
    for _ in range(12):
        item = dataset[0]
        is_flipped = [torch.allclose(item[key], original[key].flip(2), atol=1e-4) for key in ("photo", "sketch")]
        flip_combinations.add(tuple(is_flipped))
    assert flip_combinations == {(False, False), (True, True)}


@pytest.mark.slow
def test_no_crop_leaves_a_blank_sketch(split_run):
    dataset = PairDataset(split_run, "train", size=32, caption="")
    assert min(item["sketch"].sum() for _ in range(40) for item in dataset) > 15


def test_kinds_are_sampled_by_weight(judged_run):
    dataset = PairDataset(judged_run, size=16, transforms=False, mix="human=3,traced=1", caption="")
    kind_counts = Counter(dataset[0]["kind"] for _ in range(60))
    assert kind_counts.keys() == {"human", "traced"}
    assert 0.6 < kind_counts["human"] / 60 < 0.9


def test_a_traced_weight_includes_the_objects_with_no_other_pair(judged_run):
    items = list(PairDataset(judged_run, size=16, mix={"fitted": 1, "traced": 1e-9}))
    assert [item["kind"] for item in items] == ["fitted", "traced", "traced", "fitted", "traced"]
    assert [item["human"] for item in items] == [True, False, False, True, False]
    assert len(PairDataset(judged_run, mix="human,fitted")) == 2


def test_mix_true_is_the_default_mix(judged_run):
    assert PairDataset(judged_run, mix=True).mix == parse_mix(DEFAULT_MIX)


@pytest.mark.parametrize(("placed", "expected"), [(False, "human"), (True, "fitted")])
def test_without_a_mix_the_kind_follows_placed(judged_run, placed, expected):
    assert {item["kind"] for item in PairDataset(judged_run, size=16, placed=placed)} == {expected}


def test_other_splits_give_the_first_kind_of_the_mix(split_run):
    assert {item["kind"] for item in PairDataset(split_run, "test", size=16, mix="traced=99,fitted=1")} == {"fitted"}


@pytest.mark.parametrize(
    ("kind", "placed", "expected_box"),
    [
        ("human", False, [6, 28, 94, 72]),
        ("fitted", False, [28, 6, 72, 94]),
        ("traced", False, [6, 6, 94, 94]),
        # The photo is 400 x 300, and the object's box is (20, 20, 220, 220).
        ("human", True, [5, 23, 55, 57]),
        ("fitted", True, [5, 7, 30, 73]),
        ("traced", True, [5, 7, 55, 73]),
    ],
)
def test_only_a_placed_sketch_is_stretched_with_the_photo(proportioned_run, kind, placed, expected_box):
    item = PairDataset(proportioned_run, size=100, placed=placed, transforms=False, line_width=1, mix=kind)[0]
    assert np.allclose(compute_mask_box(item["sketch"][0].numpy() > 0.3), expected_box, atol=1.5)


def test_a_mix_uses_the_other_kinds_of_a_run_without_traces(judged_run, copy_run):
    run = rewrite_rows(copy_run(judged_run), lambda row: {"traced_strokes": None, "quality": 1.0, "confident": True})
    with pytest.warns(InputWarning, match="`mix`"):
        assert PairDataset(run, mix="human,traced").mix == {"human": 1}
    with pytest.raises(RunMismatchError):
        PairDataset(run, mix="traced")


def test_mix_and_traced_are_exclusive(judged_run):
    with pytest.raises(InvalidArgumentError):
        PairDataset(judged_run, mix=True, traced="fill")


def test_text_is_the_caption_of_an_export(judged_run, tmp_path):
    (tmp_path / "captions.csv").write_text("photo,caption\nfox.png,a fox {asleep}")
    for options in ({}, {"caption": "{a} {category}", "captions": tmp_path / "captions.csv"}):
        expected = set(to_dataset(judged_run, traced="fill", **options)["text"])
        dataset = PairDataset(judged_run, transforms=False, traced="fill", **options)
        assert {item["text"] for item in dataset} == expected


def test_the_text_and_the_mask_follow_a_flip(judged_run):
    dataset = PairDataset(judged_run, size=32, transforms=SketchTransforms(["flip"]), with_masks=True)
    items = [dataset[1] for _ in range(8)]  # a cat at the bottom right
    sides = {(bool(item["mask"][..., :16].any()), re.search("left|right", item["text"])[0]) for item in items}
    assert sides == {(True, "left"), (False, "right")}


def test_the_text_of_a_cropped_photo_has_no_position(judged_run):
    item = PairDataset(judged_run, size=32, placed=True, transforms=SketchTransforms(["crop"]))[1]
    assert item["text"].endswith("cat")


def test_a_range_of_line_widths_is_sampled_at_each_access(judged_run):
    dataset = PairDataset(judged_run, size=128, transforms=False, line_width=(1, 5), mix="traced")
    ink_sums = [dataset[0]["sketch"].sum() for _ in range(8)]
    assert max(ink_sums) > 1.5 * min(ink_sums)
