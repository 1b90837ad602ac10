"""Splitting by photo, with `export_run(splits=...)` and with the `train_test_split` of `to_dataset`."""

import pickle
from collections import defaultdict
from pathlib import Path

import datasets
import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.commands import run_cli
from support.synthetic import draw_textured_photo, save_image

from sketchpair import export_run, to_dataset
from sketchpair.errors import InputWarning, InvalidInputError, RunMismatchError
from sketchpair.export.photo_splits import assign_group_splits

pytestmark = pytest.mark.filterwarnings("ignore::sketchpair.errors.InputWarning")  # of the shared sketches


@pytest.fixture(scope="module")
def duplicated_run(pair, tmp_path_factory):
    """One split of eight photos, each with a re-encoded copy of the same stem."""
    root = tmp_path_factory.mktemp("duplicated")
    for seed in range(8):
        for name in (f"originals/{seed}.png", f"copies/{seed}.jpg"):
            save_image(draw_textured_photo(seed, ["cat", "fish"][seed % 2]), root / "in" / name, quality=95)
    return pair(root / "in", out=root / "run")


@pytest.fixture(scope="module")
def dataset(duplicated_run):
    return to_dataset(duplicated_run, size=32, caption="{stem}")


def read_rows(directory):
    return pq.read_table(directory / "data", columns=["photo", "split", "sketch_id", "rank"]).to_pylist()


def count_shared_keys(rows, get_key):
    """Return how many values of `get_key(row)` occur in more than one split."""
    splits_by_key = defaultdict(set)
    for row in rows:
        splits_by_key[get_key(row)].add(row["split"])
    return sum(len(splits) > 1 for splits in splits_by_key.values())


TRANSFORMS = {
    "none": lambda dataset: dataset,
    "filter": lambda dataset: dataset.shuffle(0).filter(lambda rank: rank < 3, input_columns="rank"),
    "select": lambda dataset: dataset.select(range(2, 40)).select(index for index in range(30)).sort("rank"),
    "map": lambda dataset: dataset.shuffle(0).map(lambda row: {"photo": 0}, remove_columns=["image"]).take(40),
    "columns": lambda dataset: dataset.select_columns("text").add_column("zero", [0] * 48).shuffle(0).with_format("np"),
    "cast": lambda dataset: dataset.class_encode_column("category").rename_column("photo", "file").flatten().skip(6),
    "repeat": lambda dataset: dataset.repeat(2).flatten_indices(),
    "pickle": lambda dataset: pickle.loads(pickle.dumps(dataset)),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_train_test_split_keeps_near_duplicates_together(dataset, transform):
    TRANSFORMS[transform](dataset)  # `datasets` builds a result differently once it is cached
    transformed = TRANSFORMS[transform](dataset)
    train, test = transformed.train_test_split(test_size=0.25, seed=0).values()
    assert not set(train["text"]) & set(test["text"])
    assert len(train) + len(test) == len(transformed)
    assert len(test) / len(transformed) == pytest.approx(0.25, abs=0.11)


def test_train_test_split_follows_its_arguments(dataset):
    def get_test_stems(**options):
        return set(dataset.train_test_split(**options)["test"]["text"])

    assert get_test_stems(seed=1) == get_test_stems(seed=1) != get_test_stems(seed=2)
    assert dataset.train_test_split(6, 12).num_rows == {"train": 12, "test": 6}
    assert dataset.train_test_split(0.01).num_rows == {"train": 42, "test": 6}
    assert dataset[-1]["text"] in get_test_stems(shuffle=False)
    for seed in range(4):
        assert {int(stem) % 2 for stem in get_test_stems(seed=seed, stratify_by_column="category")} == {0, 1}
    with pytest.raises(ValueError, match="test_size"):
        dataset.train_test_split(1.5)


def test_train_test_split_rejects_rows_that_it_cannot_split_by_photo(dataset):
    one_group = dataset.filter(lambda text: text == "0", input_columns="text")
    unknown_photos = dataset.select_columns("rank").filter(lambda row: row["rank"] == 1)
    for rows in (one_group, unknown_photos):
        with pytest.raises(InvalidInputError):
            rows.train_test_split()


def test_the_splits_save_and_load(dataset, tmp_path):
    dataset.train_test_split(seed=0).save_to_disk(tmp_path / "saved")
    assert datasets.load_from_disk(tmp_path / "saved").num_rows == {"train": 36, "test": 12}


@given(st.lists(st.integers(1, 500), min_size=3, max_size=40), st.lists(st.integers(1, 99), min_size=2, max_size=3))
def test_no_split_is_empty_or_far_from_its_fraction(group_sizes, weights):
    row_counts = np.bincount(assign_group_splits(np.array(group_sizes), weights), group_sizes, len(weights))
    expected_counts = np.divide(weights, sum(weights)) * sum(group_sizes)
    assert row_counts.all()
    assert np.abs(row_counts - expected_counts).max() <= 2 * max(group_sizes)


@pytest.mark.slow
def test_export_divides_a_run_by_group_and_reproducibly(duplicated_run, tmp_path):
    splits = "train=0.9,val=0.05,test=0.05"
    with pytest.warns(InputWarning, match="sketch") as records:
        summary = export_run(duplicated_run, tmp_path / "a", splits=splits, size=32)
    rows = read_rows(tmp_path / "a")
    assert summary.pairs.keys() == {"train", "val", "test"}
    assert datasets.load_dataset(str(tmp_path / "a"), cache_dir=tmp_path / "cache").num_rows == summary.pairs
    assert count_shared_keys(rows, lambda row: Path(row["photo"]).stem) == 0
    shared_count = count_shared_keys(rows, lambda row: row["sketch_id"])
    assert f"{shared_count} sketches" in str(records.pop(InputWarning).message)
    assert f"{shared_count} sketches" in (tmp_path / "a/README.md").read_text()
    run_cli("export", duplicated_run.folder, "--out", tmp_path / "b", "--splits", splits, "--size", 32)
    assert read_rows(tmp_path / "b") == rows


@pytest.mark.slow
def test_shared_sketches_are_dropped_and_counted_if_they_are_few(pair, tmp_path):
    for seed in range(8):
        save_image(draw_textured_photo(seed), tmp_path / f"in/{seed}.png")
    run = pair(tmp_path / "in", out=tmp_path / "run")
    for shard_path in run.shards:  # only photos 0 and 7 share a sketch, their best
        table = pq.read_table(shard_path)
        ids = [f"{int(row['photo'][0]) % (7 if row['rank'] == 1 else 8)}-{row['rank']}" for row in table.to_pylist()]
        pq.write_table(table.set_column(table.column_names.index("sketch_id"), "sketch_id", [ids]), shard_path)
    splits = {f"fold{index}": 1 / 8 for index in range(8)}
    summary = export_run(run, tmp_path / "out", splits=splits, size=32, warn=False)
    rows = read_rows(tmp_path / "out")
    assert (len(rows), count_shared_keys(rows, lambda row: row["sketch_id"])) == (23, 0)
    assert "Left out 1 pairs" in summary.omissions[0]


def test_export_does_not_mix_existing_splits(pair, tmp_path):
    for seed, split in enumerate(["train", "test"]):
        save_image(draw_textured_photo(seed), tmp_path / f"in/{split}/{seed}.png")
    run = pair(tmp_path / "in", out=tmp_path / "run")
    with pytest.raises(RunMismatchError, match="test, train"):
        export_run(run, tmp_path / "out", splits="train=0.9,test=0.1")


def test_export_rejects_more_splits_than_groups(annotated_run, tmp_path):
    with pytest.raises(RunMismatchError, match="2 groups"):
        export_run(annotated_run, tmp_path / "out", splits="train=0.8,val=0.1,test=0.1")


def test_the_summary_and_the_card_explain_how_to_split(duplicated_run, tmp_path):
    output = run_cli("export", duplicated_run.folder, "--out", tmp_path / "out", "--size", 32).stdout
    for text in (output, (tmp_path / "out/README.md").read_text()):
        assert "up to 3 rows" in text
        assert "--splits train=0.9,test=0.1" in text
