"""`min_quality`, and the class of a borrowed object."""

import json
import math

import pytest
from support.commands import run_cli
from support.judged_run import HIGH, LOW, rewrite_rows
from support.review import ReviewClient, post_decision

from sketchpair import PairDataset, export_run, to_dataset
from sketchpair.errors import InputWarning, InvalidArgumentError, RunMismatchError
from sketchpair.export.manifest import ManifestQuality, read_manifest
from sketchpair.export.selection import PairSelection
from sketchpair.runs.quality import DEFAULT_MIN_QUALITY

pytestmark = pytest.mark.filterwarnings("ignore::sketchpair.errors.InputWarning")  # of the omitted pairs


def select_ranks(run, **filters):
    return {
        (rows.photo, rows.rows[0].object): [row.rank for row in rows.rows] for rows in PairSelection(run, **filters)
    }


def test_each_pair_is_filtered_by_its_own_quality(judged_run):
    assert select_ranks(judged_run) == {("fox.png", 0): [2, 3], ("street.png", 1): [1, 2, 3]}


def test_every_entry_point_applies_min_quality_and_warns_with_the_count(judged_run):
    with pytest.warns(InputWarning, match=r" 3 pairs.*`min_quality`"):
        assert len(to_dataset(judged_run, min_quality=LOW, size=32)) == 9
    with pytest.warns(InputWarning, match=r" 3 pairs.*`min_quality`"):
        assert len(PairDataset(judged_run, min_quality=LOW)) == 3


def test_the_command_the_card_and_the_manifest_count_the_omitted_pairs(judged_run, tmp_path):
    output = run_cli("export", judged_run.folder, "--out", tmp_path / "out", "--min-quality", LOW).output
    assert all(text in output for text in (" 3 pairs with", "--min-quality", "--traced fill"))
    assert read_manifest(tmp_path / "out").quality == ManifestQuality(LOW, 3, 0)
    assert f"{LOW:g}: 3 pairs" in (tmp_path / "out/README.md").read_text()


def test_a_quality_equal_to_the_threshold_passes_despite_float32(judged_run, copy_run):
    run = rewrite_rows(copy_run(judged_run), lambda row: {"quality": 0.7})
    assert PairSelection(run, min_quality=0.7).counts.low_quality_pair_count == 0


def test_null_quality_passes_and_the_card_claims_no_filter(judged_run, copy_run, tmp_path):
    run = rewrite_rows(copy_run(judged_run), lambda row: {"quality": None})
    assert export_run(run, tmp_path / "out", min_quality=1).pairs == {"train": 12}
    assert read_manifest(tmp_path / "out").quality is None


def test_include_unsure_keeps_every_pair_unless_min_quality_is_given(judged_run):
    assert PairSelection(judged_run, include_unsure=True).counts.pair_count == 15
    assert select_ranks(judged_run, include_unsure=True, min_quality=DEFAULT_MIN_QUALITY) == select_ranks(judged_run)


def test_an_accepted_object_keeps_the_pairs_that_are_not_rejected(judged_run, copy_run):
    run = copy_run(judged_run)
    sketch_id = next(row["sketch_id"] for row in run.table().to_pylist() if row["photo"] == "unsure.png")
    post_decision(run, "unsure.png", objects={0: {"accepted": True}}, sketches=[sketch_id])
    assert select_ranks(run)["unsure.png", 0] == [2, 3]


def test_a_corrected_object_is_approved(judged_run, copy_run):
    run = copy_run(judged_run)
    assert ReviewClient(run).post_correction("poor.png", "cat").status_code == 200
    rows = [row for _, table in run.read_flagged_tables(["photo"]) for row in table.to_pylist()]
    assert {row["photo"] for row in rows if row["approved"]} == {"poor.png"}
    assert select_ranks(run, min_quality=1)["poor.png", 0] == [1, 2, 3]


@pytest.mark.parametrize("min_quality", [-0.1, 50, math.nan, "high", True])
def test_min_quality_must_be_a_probability(judged_run, tmp_path, min_quality):
    with pytest.raises(InvalidArgumentError, match="`min_quality`"):
        export_run(judged_run, tmp_path / "out", min_quality=min_quality)


def test_an_empty_selection_says_how_to_get_pairs(judged_run, copy_run):
    run = rewrite_rows(copy_run(judged_run), lambda row: {"quality": LOW})
    with pytest.raises(RunMismatchError, match=r"`min_quality`.*`traced='fill'`"):
        PairSelection(run, min_quality=HIGH)


@pytest.mark.parametrize("traced", ["none", "add"])
def test_the_class_of_a_borrowed_object_is_its_name(judged_run, tmp_path, traced):
    export_run(judged_run, tmp_path / "sbir", "sbir", traced=traced)
    assert [path.parent.name for path in tmp_path.glob("sbir/photo/*/fox.jpg")] == ["fox"]
    export_run(judged_run, tmp_path / "coco", "coco", traced=traced, caption="a photo of {a} {category}")
    coco = json.loads((tmp_path / "coco/annotations/train.json").read_text())
    assert coco["categories"][0]["name"] == "fox"
    assert {pair["text"] for pair in coco["annotations"][0]["pairs"]} == {"a photo of a fox"}
    dataset = PairDataset(judged_run, size=32, traced=traced)
    assert dataset[0]["category"] == "fox"
    assert "fox" in dataset.categories
