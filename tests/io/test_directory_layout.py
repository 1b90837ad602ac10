import pytest

from sketchpair.io.directory_layout import find_category_directories, find_common_splits


@pytest.mark.parametrize(
    ("paths", "expected_categories", "expected_splits"),
    [
        (["train/cat/1", "Test/dog/1", "val2017/train/1"], ["cat", "dog", "train"], {"train", "test", "val"}),
        (["cat/train/1", "cat/testing/1"], ["cat", "cat"], {"train", "test"}),
        (["train/1", "test/1"], [None, None], {"train", "test"}),
        (["train/1", "cat/1"], ["train", "cat"], set()),
        (["train/1", "test/1", "loose"], [None, None, None], set()),
    ],
)
def test_a_directory_names_a_split_or_a_category_and_never_both(paths, expected_categories, expected_splits):
    assert [find_category_directories(paths).get(path) for path in paths] == expected_categories
    assert find_common_splits(paths) == expected_splits
