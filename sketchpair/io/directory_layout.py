"""Reading splits and categories from directory names, as in `train/cat/1.jpg`.

Paths are relative to the input directory, and have forward slashes.
"""

import re
from collections.abc import Collection, Iterable

SPLIT_WORD_PATTERN = r"(train|test)(?:ing)?|(val|valid|validation)"  # either group is the split's name
_SPLIT_DIRECTORY_PATTERN = re.compile(rf"(?:{SPLIT_WORD_PATTERN})(?:[-_ ]?(?:\d{{4}}|set|data|images))?")


def parse_split_name(directory_name: str) -> str | None:
    """Return the split that a directory is named after, or None. `Training` and `train2017` both give `train`."""
    match = _SPLIT_DIRECTORY_PATTERN.fullmatch(directory_name.lower())
    return (match[1] or match[2]) if match else None


def find_split_in_path(path: str) -> str | None:
    """Return the split of the outermost directory in a file's `path` that is named after one, or None."""
    for directory_name in path.split("/")[:-1]:
        if split := parse_split_name(directory_name):
            return split
    return None


def find_common_splits(paths: Iterable[str]) -> set[str]:
    """Return the splits in `paths` if every file is under a split's directory, and otherwise an empty set."""
    splits = {find_split_in_path(path) for path in paths}
    return set() if None in splits else {split for split in splits if split}


def find_category_directories(paths: Collection[str]) -> dict[str, str]:
    """Find each file's category: the outermost directory that is not named after a split.

    `train` is also a category. It is read as one if the path has no other candidate, and either it is not the
    top-level directory or no file is in another split's directory.

    Args:
        paths: All files of the input.

    Returns:
        The directory's name, for each path that has one.
    """
    has_other_splits = any(find_split_in_path(path) not in ("train", None) for path in paths)
    categories = {}
    for path in paths:
        directory_names = path.split("/")[:-1]
        candidates = [name for name in directory_names if not parse_split_name(name)]
        if not candidates:
            below_split = directory_names[1:] if has_other_splits else directory_names
            candidates = [name for name in below_split if name.lower() == "train"]
        if candidates and candidates[0]:
            categories[path] = candidates[0]
    return categories
