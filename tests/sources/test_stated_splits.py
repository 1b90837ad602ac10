"""The splits that an input states become the run's."""

import json

import datasets
import pytest
from support.runs import get_sorted_rows
from support.synthetic import draw_textured_photo, save_image

from sketchpair.errors import InputWarning, InvalidArgumentError
from sketchpair.sources.stated_splits import find_path_splits

FLAT_SPLITS = {"a.png": "train", "b.png": "test"}
GROUPING_OPTIONS = {"k": 1, "splits": "train=0.5,test=0.5", "group_by": "folder"}


def get_splits(run):
    return {row["photo"]: row["split"] for row in get_sorted_rows(run)}


def save_photos(directory, names):
    return [save_image(draw_textured_photo(seed), directory / name) for seed, name in enumerate(names)]


def create_dataset(photo_paths, **options):
    columns = {"image": [{"bytes": path.read_bytes(), "path": None} for path in photo_paths]}
    return datasets.Dataset.from_dict(columns, datasets.Features({"image": datasets.Image()}), **options)


@pytest.fixture
def photo_paths(tmp_path):
    return save_photos(tmp_path / "in", ["train/a.png", "train/b.png", "test/c.png"])


@pytest.fixture
def flat_directory(tmp_path):
    save_photos(tmp_path / "in", FLAT_SPLITS)
    return tmp_path / "in"


@pytest.mark.parametrize(
    "expected",
    [
        {"train": "train", "test1": "test", "unlabeled": None},
        {"cars_train": "train", "cars_test": "test", "devkit": None, "other": None},
        {"seg_train/seg_train/sea": "train", "seg_test/seg_test/sea": "test", "seg_pred": None},
        {"trainA": "train", "testA": "test", "trainB": "train", "testB": "test"},
        {"train": "train", "public_test": "test", "sample": None},
        {"TrainVal": "train", "Test Set": "test"},
        {"train": "train", "eval": "eval"},
        {"train/train": "train", "train/val": "val", "test/train": "test"},
        {"bullet_train": None, "test_tube": None, "cat": None, "contest": None, "valley": None},
        {"train_test_split/cat": None, "dev/cat": None, "photos": None},
    ],
)
def test_directory_names_state_splits(expected):
    splits = find_path_splits({directory: f"{directory}/1.jpg" for directory in expected})
    assert {directory: splits.get(directory) for directory in expected} == expected


def test_photo_outside_the_split_directories_is_skipped(pair, photo_paths, tmp_path):
    save_image(draw_textured_photo(9), tmp_path / "in/chart.png")
    run = pair(tmp_path / "in", out=tmp_path / "run")
    assert run.summary.photos_by_split == {"test": 1, "train": 2}
    assert "Photos by split: test 1, train 2." in run.summary.lines()
    assert list(run.skipped) == ["chart.png"]


def test_other_photos_are_for_training_if_no_directory_is(pair, photo_paths, tmp_path):
    (tmp_path / "in/train").rename(tmp_path / "in/cats")
    assert pair(tmp_path / "in", out=tmp_path / "run").summary.photos_by_split == {"test": 1, "train": 2}


def test_input_directory_beside_another_split_states_its_own(pair, photo_paths, tmp_path):
    assert get_splits(pair(tmp_path / "in/test", out=tmp_path / "a")) == {"c.png": "test"}
    assert get_splits(pair(photo_paths[2:], out=tmp_path / "b")) == {"c.png": "test"}


def test_input_directory_without_a_sibling_split_states_none(pair, tmp_path):
    save_photos(tmp_path / "scratch/test", ["a.png"])
    assert get_splits(pair(tmp_path / "scratch/test", out=tmp_path / "run")) == {"a.png": "train"}


def test_list_of_paths_has_the_splits_of_its_directories(pair, photo_paths, tmp_path):
    photo_paths.append(save_image(draw_textured_photo(5), tmp_path / "in/test/a.png"))
    expected = {"train/a.png": "train", "b.png": "train", "c.png": "test", "test/a.png": "test"}
    assert get_splits(pair(photo_paths, out=tmp_path / "run")) == expected


def test_dataset_has_the_split_that_it_was_loaded_from(pair, photo_paths, tmp_path):
    dataset = create_dataset(photo_paths, split=datasets.Split.TEST)
    assert pair(dataset, out=tmp_path / "run").summary.photos_by_split == {"test": 3}


def test_dataset_column_states_splits(pair, photo_paths, tmp_path):
    dataset = create_dataset(photo_paths).add_column("split", ["Training", "val", "restval"])
    assert list(get_splits(pair(dataset, out=tmp_path / "run")).values()) == ["train", "val", "restval"]


def test_dataset_dict_may_have_any_split_names(pair, photo_paths, tmp_path):
    dataset = create_dataset(photo_paths, split=datasets.Split.TEST)
    dataset_dict = datasets.DatasetDict(train=dataset.select([0]), test_hard=dataset.select([1]))
    assert pair(dataset_dict, out=tmp_path / "run").summary.photos_by_split == {"test_hard": 1, "train": 1}


def test_label_file_states_splits_that_the_run_remembers(pair, flat_directory, tmp_path):
    (tmp_path / "labels.csv").write_text("photo,category,split\na.png,cat,train\nb.png,cat,test")
    for labels in (tmp_path / "labels.csv", None):
        assert get_splits(pair(flat_directory, out=tmp_path / "run", labels=labels)) == FLAT_SPLITS


def test_annotation_filenames_state_splits(pair, flat_directory, tmp_path):
    for name, split in FLAT_SPLITS.items():
        (tmp_path / f"boxes_{split}.csv").write_text(f"photo,class,x0,y0,x1,y1\n{name},cat,9,9,99,99")
    run = pair(flat_directory, out=tmp_path / "run", annotations=list(tmp_path.glob("boxes_*")))
    assert get_splits(run) == FLAT_SPLITS


def test_metadata_file_states_splits(pair, flat_directory, tmp_path):
    lines = (json.dumps({"file_name": name, "split": split}) for name, split in FLAT_SPLITS.items())
    (flat_directory / "metadata.jsonl").write_text("\n".join(lines))
    assert get_splits(pair(flat_directory, out=tmp_path / "run")) == FLAT_SPLITS


def test_overriding_stated_splits_warns(pair, photo_paths, tmp_path):
    with pytest.warns(InputWarning, match="test 1"):
        pair(tmp_path / "in", out=tmp_path / "run", splits="train=1")


def test_group_by_uses_the_directories_of_a_datasets_files(pair, tmp_path):
    paths = save_photos(tmp_path / "in", [f"{index % 4}/{index % 4}-{index}.png" for index in range(12)])
    dataset = datasets.Dataset.from_dict({"image": list(map(str, paths))}).cast_column("image", datasets.Image())
    splits = get_splits(pair(dataset, out=tmp_path / "run", **GROUPING_OPTIONS))
    assert len({(name[0], split) for name, split in splits.items()}) == 4


def test_group_by_is_rejected_for_photos_without_paths(pair, tmp_path):
    with pytest.raises(InvalidArgumentError, match="group_by"):
        pair([draw_textured_photo(0), draw_textured_photo(1)], out=tmp_path / "run", **GROUPING_OPTIONS)
