"""The train and test splits that an input states: in directory names, in filenames or in a column."""

import re
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from ..errors import InputWarning, format_truncated_list
from ..io.directory_layout import SPLIT_WORD_PATTERN, parse_split_name

TRAIN_SPLIT = "train"
# `parse_split_name` accepts only a whole name. This finds its words, and some weaker ones, anywhere in a name.
_SPLIT_WORD = re.compile(
    rf"(?<![a-z])(?:(train) ?val|{SPLIT_WORD_PATTERN}|(eval)(?:uation)?|(dev|holdout))"
    r"(?:set|data|dataset|images?|imgs?)?(?![a-z])"
)
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
_NO_LETTERS = re.compile(r"[^a-z]*")  # what remains of `test1` or `01_train` without the split word
_AMBIGUOUS_SPLITS = ("eval", "dev", "holdout")  # ordinary directory names too, so they need a sibling split


def find_split_in_name(name: str) -> str | None:
    """Return the split that is a word of `name`, as `test` is of `cars_test`. None if there is none, or several."""
    splits = {next(filter(None, match.groups())) for match in _SPLIT_WORD.finditer(_separate_words(name))}
    return splits.pop() if len(splits) == 1 else None


def find_path_splits(paths: Mapping[str, str], root: Path | None = None) -> dict[str, str]:
    """Find the splits that the photos' directories state.

    Args:
        paths: The POSIX path of each photo, by name.
        root: The directory that `paths` are relative to. It states a split if it, or its parent, is named after one
            and has a sibling that is named after another, as `data/test` has `data/train`.

    Returns:
        The split of each photo that has one, by name.
    """
    directory_splits = _find_split_directories(paths.values())
    has_held_out_directory = any(split != TRAIN_SPLIT for split in directory_splits.values())
    root_split = _find_root_split(root) if root and not has_held_out_directory else None
    splits = {}
    for name, path in paths.items():
        parents = (path[: match.start()] for match in re.finditer("/", path))
        if split := _prefer_held_out([root_split, *map(directory_splits.get, parents)]):
            splits[name] = split
    return splits


def normalize_split_directories(paths: Mapping[str, str]) -> dict[str, str]:
    """Return `paths`, which are POSIX paths by name, with each split's directory renamed to `train` or `test`."""
    directory_splits = _find_split_directories(paths.values())
    normalized_paths = {}
    for name, path in paths.items():
        parts = path.split("/")
        normalized_parts = parts.copy()
        for index in range(len(parts)):
            if split := directory_splits.get("/".join(parts[: index + 1])):
                normalized_parts[index] = TRAIN_SPLIT if split == TRAIN_SPLIT else "test"
        normalized_paths[name] = "/".join(normalized_parts)
    return normalized_paths


def normalize_split_name(name: str) -> str:
    """Return a name that `parse_splits` accepts. `Training` gives `train`, and `test-hard` gives `test_hard`."""
    normalized_name = parse_split_name(name) or re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")
    return "other" if normalized_name in ("", "all") else normalized_name


def normalize_split_column(values: Mapping[str, str], location: str) -> dict[str, str]:
    """Normalize a column named `split`, or ignore it with a warning if no value is a conventional split name.

    Args:
        values: The column's cells, by photo name.
        location: The file or dataset, for the warning.

    Returns:
        The split of each photo, by name.
    """
    distinct_values = sorted(set(values.values()))
    if distinct_values and not any(map(find_split_in_name, distinct_values)):
        examples = format_truncated_list(distinct_values)
        message = f"{location}: ignored the column 'split', which has no split name such as train or test: {examples}."
        warnings.warn(message, InputWarning, stacklevel=2)
        return {}
    return {name: normalize_split_name(value) for name, value in values.items()}


def merge_splits(split_maps: Collection[Mapping[str, str]]) -> dict[str, str]:
    """Merge several mappings from photo name to split. Where they conflict, the first held-out split wins."""
    merged: dict[str, str] = {}
    for splits in split_maps:
        merged |= {name: _prefer_held_out([merged.get(name), split]) or split for name, split in splits.items()}
    return merged


def _prefer_held_out(splits: Iterable[str | None]) -> str | None:
    """Return the first of `splits` that is held out, or else `train`: a validation set is often inside `train/`."""
    return min(filter(None, splits), key=lambda split: split == TRAIN_SPLIT, default=None)


def _separate_words(name: str) -> str:
    return _CAMEL_CASE_BOUNDARY.sub(" ", name).lower()


def _find_split_directories(paths: Iterable[str]) -> dict[str, str]:
    """Map each directory of the POSIX file `paths` that stands for a split to that split."""
    children: dict[str, set[str]] = defaultdict(set)
    for directory in {path.rpartition("/")[0] for path in paths}:
        while directory:
            directory, _, name = directory.rpartition("/")
            children[directory].add(name)
    return {
        f"{parent}/{name}".removeprefix("/"): split
        for parent, names in children.items()
        for name, split in _find_splits_among_siblings(names).items()
    }


def _find_splits_among_siblings(names: Collection[str]) -> dict[str, str]:
    """Map the directory `names` of one parent that stand for a split to that split.

    `test` and `test1` always do. `cars_test` does beside `cars_train`, or if most of its siblings are splits too.
    Among categories, `test_tube` does not.
    """
    candidates = {name: split for name in names if (split := find_split_in_name(name))}
    remainders = {name: _SPLIT_WORD.sub("", _separate_words(name)).strip() for name in candidates}
    splits_by_remainder: dict[str, set[str]] = defaultdict(set)
    for name, split in candidates.items():
        splits_by_remainder[remainders[name]].add(split)
    are_mostly_splits = 2 * len(candidates) > len(names) and len(set(candidates.values())) > 1
    splits = {}
    for name, split in candidates.items():
        is_numbered_split = _NO_LETTERS.fullmatch(remainders[name]) and split not in _AMBIGUOUS_SPLITS
        has_sibling_split = len(splits_by_remainder[remainders[name]]) > 1
        if parse_split_name(name) or is_numbered_split or are_mostly_splits or has_sibling_split:
            splits[name] = split
    return splits


def _find_root_split(root: Path) -> str | None:
    for directory in (root, root.parent):
        if split := parse_split_name(directory.name):
            try:
                sibling_splits = {parse_split_name(path.name) for path in directory.parent.iterdir() if path.is_dir()}
            except OSError:
                return None
            return split if sibling_splits - {split, None} else None
    return None
