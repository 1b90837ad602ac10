"""Assigning sketches to splits by a hash of their points, so that a sketch keeps its split when the gallery grows."""

from collections.abc import Mapping

import numpy as np

from ..io.directory_layout import find_common_splits, find_split_in_path
from .near_duplicates import AMBIGUOUS_ROW, load_original_rows
from .sketch_set import SketchSet

NO_SPLIT = -1
# An append-only set assigns its first sketches round-robin, this many to each split, so that no split is empty.
ROUND_ROBIN_SKETCHES_PER_SPLIT = 10


def get_split_indices(fractions: np.ndarray | float, splits: Mapping[str, float]) -> np.ndarray:
    """Map hashes to splits.

    Args:
        fractions: One or more hashes in [0, 1).
        splits: The relative size of each split. The splits divide [0, 1) into consecutive intervals.

    Returns:
        For each hash, the index in `splits` of the interval that contains it.
    """
    boundaries = np.cumsum(list(splits.values()))
    return np.searchsorted(boundaries / boundaries[-1], fractions, side="right")


def assign_sketch_splits(
    sketches: SketchSet, rows: np.ndarray, splits: Mapping[str, float], min_count: int
) -> dict[str, np.ndarray]:
    """Divide sketches among splits, keeping near-duplicates together.

    If every sketch from one gallery is in a directory that is named after one of `splits`, those directories decide for
    that gallery. A sketch that has near-duplicates in two splits is left out.

    Args:
        sketches: The set.
        rows: The rows to assign.
        splits: The relative size of each split.
        min_count: The number of rows that each split should get. See `rebalance_splits`.

    Returns:
        The subset of `rows` in each split.
    """
    split_names = list(splits)
    if len(split_names) == 1:
        return {split_names[0]: rows}
    original_rows, group_splits = _assign_by_content(sketches, splits)
    has_original = original_rows != AMBIGUOUS_ROW
    directory_splits = _assign_by_directory(sketches, split_names)
    has_directory_split = directory_splits != NO_SPLIT

    # A group takes the directory split of its first member. The order is reversed because the last assignment wins.
    pinned_rows = np.flatnonzero(has_directory_split & has_original)[::-1]
    group_splits[original_rows[pinned_rows]] = directory_splits[pinned_rows]
    inherited_splits = group_splits[original_rows]
    is_consistent = ~has_directory_split | (directory_splits == inherited_splits)
    split_indices = np.where(has_original & is_consistent, inherited_splits, NO_SPLIT)

    group_sizes = np.bincount(original_rows[rows][has_original[rows]], minlength=len(sketches))
    is_movable = (group_sizes == 1) & ~has_directory_split
    row_splits = rebalance_splits(split_indices[rows], is_movable[rows], len(split_names), min_count)
    return {name: rows[row_splits == index] for index, name in enumerate(split_names)}


def rebalance_splits(split_indices: np.ndarray, is_movable: np.ndarray, split_count: int, min_count: int) -> np.ndarray:
    """Move as few sketches as possible into the splits that hashing left too small, as it can in a tiny gallery.

    Args:
        split_indices: [N], each sketch's split or `NO_SPLIT`.
        is_movable: bool [N], which sketches may change split.
        split_count: The number of splits.
        min_count: The size to raise each split to, without taking another below it.

    Returns:
        The new `split_indices`. A split remains too small if there are not enough movable sketches.
    """
    split_indices = split_indices.copy()
    has_split = split_indices != NO_SPLIT
    sizes = np.bincount(split_indices[has_split], minlength=split_count)
    for row in np.flatnonzero(is_movable & has_split):
        source_split, smallest_split = split_indices[row], sizes.argmin()
        if sizes[smallest_split] >= min_count:
            break
        if sizes[source_split] > min_count:
            sizes[source_split] -= 1
            sizes[smallest_split] += 1
            split_indices[row] = smallest_split
    return split_indices


def _assign_by_content(sketches: SketchSet, splits: Mapping[str, float]) -> tuple[np.ndarray, np.ndarray]:
    """Return two [N] arrays: the row of each sketch's original, and the split that a sketch has if it is one."""
    split_indices = get_split_indices(sketches.content_hashes, splits)
    original_rows_by_subset = []
    subset_start = 0
    for subset in sketches.subsets or [sketches]:
        original_rows = load_original_rows(subset)
        first_part = subset.list_leaf_sets()[0]
        if first_part.is_append_only:  # its first sketches stay first, so round-robin is as stable as a hash
            is_original = original_rows[: len(first_part)] == np.arange(len(first_part))
            first_rows = np.flatnonzero(is_original)[: ROUND_ROBIN_SKETCHES_PER_SPLIT * len(splits)]
            split_indices[subset_start + first_rows] = np.arange(len(first_rows)) % len(splits)
        is_ambiguous = original_rows == AMBIGUOUS_ROW
        original_rows_by_subset.append(np.where(is_ambiguous, AMBIGUOUS_ROW, original_rows + subset_start))
        subset_start += len(subset)
    return np.concatenate(original_rows_by_subset), split_indices


def _assign_by_directory(sketches: SketchSet, split_names: list[str]) -> np.ndarray:
    """Return [N]: `_get_directory_splits` of each combined gallery's sketches."""
    leaf_sets = sketches.list_leaf_sets()
    gallery_indices = np.repeat([leaf.gallery_index for leaf in leaf_sets], [len(leaf) for leaf in leaf_sets])
    split_indices = np.full(len(sketches), NO_SPLIT)
    for gallery_index in np.unique(gallery_indices):
        rows = np.flatnonzero(gallery_indices == gallery_index)
        split_indices[rows] = _get_directory_splits(sketches.id_column.take(rows).to_pylist(), split_names)
    return split_indices


def _get_directory_splits(sketch_ids: list[str], split_names: list[str]) -> np.ndarray:
    """Return the index of the split in each id's path, or all `NO_SPLIT` unless the paths have exactly these splits."""
    if find_common_splits(sketch_ids) != set(split_names):
        return np.full(len(sketch_ids), NO_SPLIT)
    return np.array([split_names.index(str(find_split_in_path(sketch_id))) for sketch_id in sketch_ids])
