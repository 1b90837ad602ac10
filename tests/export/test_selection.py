import warnings
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.commands import run_cli
from support.synthetic import draw_photo, draw_textured_photo, save_image

from sketchpair import PairDataset, evaluate_run, export_run, to_dataset
from sketchpair.errors import InputWarning, InvalidArgumentError, RunMismatchError


@pytest.fixture
def pair_splits(pair, tmp_path):
    """A function that pairs one photo for each of its arguments, in the split of that name."""

    def pair_directories(*splits):
        for seed, split in enumerate(splits):
            save_image(draw_textured_photo(seed), tmp_path / f"in/{split}/{seed}.png")
        return pair(tmp_path / "in", out=tmp_path / "run")

    return pair_directories


def test_the_default_split_is_train_with_a_warning(pair_splits):
    run = pair_splits("train", "train", "test")
    with pytest.warns(InputWarning, match=r"test \(3 pairs of 1 photos\)"):
        assert Counter(to_dataset(run)["split"]) == {"train": 6}
    with pytest.warns(InputWarning, match="test"):
        assert len(PairDataset(run)) == 2


def test_an_explicit_split_is_selected_without_a_warning(pair_splits):
    run = pair_splits("train", "train", "test")
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert Counter(to_dataset(run, split="all")["split"]) == {"train": 6, "test": 3}
        assert [len(PairDataset(run, split)) for split in ("all", "train", "test")] == [3, 2, 1]


def test_several_splits_without_train_need_a_valid_name(pair_splits):
    run = pair_splits("val", "test")
    for split in (None, "tset"):
        with pytest.raises(InvalidArgumentError, match=split or "train"):
            to_dataset(run, split=split)


def test_a_single_split_is_the_default_whatever_its_name(pair, image_directory, tmp_path):
    run = pair(image_directory, out=tmp_path / "run", splits="holdout=1")
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert Counter(to_dataset(run)["split"]) == {"holdout": 12}


def test_omissions_are_reported_once(pair, tmp_path):
    save_image(draw_photo("cat"), tmp_path / "in/cat.png")
    save_image(draw_photo("nothing"), tmp_path / "in/unsure.png")
    (tmp_path / "in/broken.jpg").write_text("<html>")
    run = pair(tmp_path / "in", out=tmp_path / "run")
    for load_run in (to_dataset, PairDataset, lambda run: export_run(run, tmp_path / "out")):
        with pytest.warns(InputWarning, match="1 unsure photos.* 1 files") as records:
            load_run(run)
        assert [record.filename for record in records if record.category is InputWarning] == [__file__]
    output = run_cli("export", run.folder, "--out", tmp_path / "out").output
    assert (output.count("1 unsure photos"), output.count("1 files")) == (1, 1)
    assert "--include-unsure" in output


def test_a_run_with_only_unsure_photos_cannot_be_exported(pair, tmp_path):
    save_image(draw_photo("nothing"), tmp_path / "in/unsure.png")
    with pytest.raises(RunMismatchError, match="`include_unsure=True`"):
        export_run(pair(tmp_path / "in", out=tmp_path / "run"), tmp_path / "out")


def test_rows_with_null_confidence_are_exported_and_count_as_neither_confident_nor_unsure(
    pair, image_directory, tmp_path
):
    run = pair(image_directory, out=tmp_path / "run")
    for shard_path in run.shards:
        table = pq.read_table(shard_path)
        nulls = pa.nulls(len(table), pa.bool_())
        pq.write_table(table.set_column(table.column_names.index("confident"), "confident", nulls), shard_path)
    summary = export_run(run, tmp_path / "out")
    assert (summary.pairs, summary.unsure) == ({"train": 12}, 0)
    metrics = evaluate_run(run, "folders")
    assert metrics.keys() == {"category_precision", "usable_share", "mean_quality"}
    assert metrics["category_precision"] == metrics["usable_share"] == 1
