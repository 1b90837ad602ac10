"""Choosing validation data that has no copy in the training data."""

import warnings
from collections.abc import Iterable, Sequence

import numpy as np

from ..errors import InputWarning, InvalidInputError
from ..gallery.near_duplicates import SketchDuplicateIndex
from ..io.directory_layout import find_common_splits, find_split_in_path
from ..sketches.sketch import Sketch

VALIDATION_FRACTION = 0.1
MIN_VALIDATION_SKETCHES, MAX_VALIDATION_SKETCHES = 2, 12_800
MAX_GROUP_FRACTION = 0.25  # a larger group of copies stays in training, which would otherwise lose too much


def select_validation_groups(groups: Iterable[list[int]], group_count: int, item_count: int) -> list[list[int]]:
    """Return the first `group_count` of `groups` that are small enough to hold out, or as many as there are.

    Args:
        groups: Disjoint lists of indices, in order of preference. They are consumed lazily.
        group_count: How many groups to select.
        item_count: The number of indices in all groups. At least half of them are left for training.

    Returns:
        The selected groups. If every group exceeds MAX_GROUP_FRACTION, the smallest that leaves that half, if any.
    """
    selected_groups: list[list[int]] = []
    capacity, max_group_size = item_count // 2, MAX_GROUP_FRACTION * item_count
    smallest_group = None
    for group in groups:
        if len(group) <= min(capacity, max_group_size):
            selected_groups.append(group)
            capacity -= len(group)
            if len(selected_groups) == group_count:
                break
        elif len(group) <= capacity:
            smallest_group = min(smallest_group or group, group, key=len)
    return selected_groups or ([smallest_group] if smallest_group else [])


def split_sketches(sketches: Sequence[Sketch]) -> tuple[list[Sketch], list[Sketch]]:
    """Return the training and the validation sketches. No training sketch is a copy of a validation or test sketch.

    If the sketches' ids lie under the directories of several splits, those splits hold. Without a validation
    directory, a tenth is held out.

    Raises:
        InvalidInputError: If too few of the sketches are distinct.
    """
    duplicate_index = SketchDuplicateIndex(sketches)
    shuffled_rows = np.random.default_rng(0).permutation(len(sketches)).tolist()
    splits = find_common_splits(sketch.id for sketch in sketches)
    training_rows, validation_rows, test_rows = shuffled_rows, [], []
    if "train" in splits and len(splits) > 1:
        test_rows = [row for row in shuffled_rows if find_split_in_path(sketches[row].id) == "test"]
        validation_rows = [
            row for row in shuffled_rows if find_split_in_path(sketches[row].id) not in ("train", "test")
        ]
        held_out_rows = {row for group in duplicate_index.iterate_groups(test_rows + validation_rows) for row in group}
        training_rows = [row for row in shuffled_rows if row not in held_out_rows]
    if not validation_rows:
        target_count = VALIDATION_FRACTION * len(training_rows)
        group_count = int(np.clip(target_count, MIN_VALIDATION_SKETCHES, MAX_VALIDATION_SKETCHES))
        groups = select_validation_groups(
            duplicate_index.iterate_groups(training_rows), group_count, len(training_rows)
        )
        # One sketch of each group validates, since kNN would otherwise score a sketch by its own copies.
        validation_rows = [group[0] for group in groups]
        held_out_rows = {row for group in groups for row in group}
        training_rows = [row for row in training_rows if row not in held_out_rows]
    if len(validation_rows) < MIN_VALIDATION_SKETCHES or not training_rows:
        raise InvalidInputError(
            f"Once copies are grouped, the {len(sketches)} sketches leave {len(training_rows)} for training and "
            f"{len(validation_rows)} for validation, which needs {MIN_VALIDATION_SKETCHES}. Add distinct sketches."
        )
    copy_count = len(sketches) - len(training_rows) - len(validation_rows) - len(test_rows)
    if test_rows:
        message = f"Sketches not used because they are in the test split: {len(test_rows):,}."
        warnings.warn(message, InputWarning, stacklevel=2)
    if copy_count:
        message = f"Sketches not used because they are copies of validation or test sketches: {copy_count:,}."
        warnings.warn(message, InputWarning, stacklevel=2)
    return [sketches[row] for row in training_rows], [sketches[row] for row in validation_rows]
