"""The `datasets.Dataset` that `to_dataset` returns, whose `train_test_split` divides photos and not rows."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any, override

import datasets
import numpy as np
import pyarrow as pa

from ..errors import InputWarning, InvalidInputError
from .photo_splits import PhotoGroups, assign_group_splits, describe_shared_sketches


class GroupedDataset(datasets.Dataset):
    """A dataset that tracks each row's photo through transforms, even after the `photo` column is removed.

    `datasets` builds some results as plain datasets, so the methods that do are overridden. The others either copy the
    dataset with its attributes or call these.
    """

    _photo_groups: PhotoGroups
    _photo_indices: np.ndarray | None  # each row's index in `_photo_groups`, or None if a transform has lost it

    @classmethod
    def from_dataset(
        cls, dataset: datasets.Dataset, photo_groups: PhotoGroups, photo_indices: np.ndarray | None = None
    ) -> GroupedDataset:
        """Convert `dataset` to this class in place, and return it.

        Args:
            dataset: Rows of pairs.
            photo_groups: The photos of those rows.
            photo_indices: int64 [rows], indices in `photo_groups`. By default they come from the `photo` column.
        """
        dataset.__class__ = cls
        dataset._photo_groups = photo_groups
        dataset._photo_indices = _read_photo_indices(dataset, photo_groups) if photo_indices is None else photo_indices
        return dataset

    @override
    def select(self, indices: Iterable[int], *args: Any, **kwargs: Any) -> GroupedDataset:
        indices = list(indices) if isinstance(indices, Iterator) else indices
        selected = super().select(indices, *args, **kwargs)
        if self._photo_indices is None or not len(self):
            return self.from_dataset(selected, self._photo_groups)
        return self.from_dataset(selected, self._photo_groups, self._photo_indices[np.asarray(indices, np.int64)])

    @override
    def shuffle(self, *args: Any, **kwargs: Any) -> GroupedDataset:
        # A result that is loaded from the cache would bypass `select`, here and in `sort`.
        return super().shuffle(*args, **kwargs | {"load_from_cache_file": False})

    @override
    def sort(self, *args: Any, **kwargs: Any) -> GroupedDataset:
        return super().sort(*args, **kwargs | {"load_from_cache_file": False})

    @override
    def map(self, *args: Any, **kwargs: Any) -> GroupedDataset:
        return self._convert_result(super().map(*args, **kwargs))

    @override
    def filter(self, *args: Any, **kwargs: Any) -> GroupedDataset:
        return self._convert_result(super().filter(*args, **kwargs))

    @override
    def add_column(self, *args: Any, **kwargs: Any) -> GroupedDataset:
        return self._convert_result(super().add_column(*args, **kwargs))

    @override
    def add_item(self, *args: Any, **kwargs: Any) -> GroupedDataset:
        return self._convert_result(super().add_item(*args, **kwargs))

    @override
    def repeat(self, *args: Any, **kwargs: Any) -> GroupedDataset:
        return self._convert_result(super().repeat(*args, **kwargs))

    @override
    def train_test_split(
        self,
        test_size: float | None = None,
        train_size: float | None = None,
        shuffle: bool = True,
        stratify_by_column: str | None = None,
        seed: int | None = None,
        generator: np.random.Generator | None = None,
        keep_in_memory: bool = False,
        **cache_options: Any,
    ) -> datasets.DatasetDict:
        """Split as `datasets` does, but keep the rows of a photo and of its near-duplicates in one split.

        Args:
            test_size: A fraction or a count of rows, which is met as closely as whole groups of photos allow.
            train_size: A fraction or a count of rows. By default, those that `test_size` leaves.
            shuffle: Whether to shuffle the groups and the rows. Otherwise `test` takes the last rows.
            stratify_by_column: Any column of labels, such as `category`. A group has the label of its first row.
            seed: Seeds the shuffle, unless there is a `generator`.
            generator: The source of randomness.
            keep_in_memory: As for `select`.
            **cache_options: Accepted for compatibility with `datasets`, and ignored.

        Returns:
            A `DatasetDict` of `train` and `test`.

        Raises:
            ValueError: If a size is out of range.
            InvalidInputError: If there are too few groups, a photo has changed, or the rows' photos are unknown.
        """
        if self._photo_indices is None:
            raise InvalidInputError(
                "Cannot split by photo: the rows were changed without their `photo` column. "
                "Keep that column, or call train_test_split first."
            )
        train_count, test_count = _resolve_split_sizes(len(self), test_size, train_size)
        row_labels = self._photo_groups.group_labels[self._photo_indices]
        _, first_rows, row_groups, group_sizes = np.unique(
            row_labels, return_index=True, return_inverse=True, return_counts=True
        )
        # As in `datasets`, NumPy's global state is the default source of randomness.
        generator = generator or np.random.default_rng(np.random.randint(2**31) if seed is None else seed)
        if shuffle:
            group_order = generator.permutation(len(group_sizes))
        else:  # the smaller split fills first, and `test` takes the last rows
            group_order = np.argsort(first_rows if train_count < test_count else -first_rows)
        strata = None
        if stratify_by_column is not None:
            strata = np.array(_read_column(self, stratify_by_column).to_pylist(), str)[first_rows[group_order]]
        weights = [train_count, test_count, len(self) - train_count - test_count]  # the third split is discarded
        group_splits = np.empty(len(group_sizes), np.int64)
        group_splits[group_order] = assign_group_splits(group_sizes[group_order], weights, strata)

        rows = generator.permutation(len(self)) if shuffle else np.arange(len(self))
        row_splits = group_splits[row_groups[rows]]
        train_rows, test_rows = rows[row_splits == 0], rows[row_splits == 1]
        if not (len(train_rows) and len(test_rows)):
            raise InvalidInputError(
                f"Cannot split by photo: the rows form only {len(group_sizes)} groups of near-duplicates."
            )
        train = self.select(train_rows, keep_in_memory=keep_in_memory)
        test = self.select(test_rows, keep_in_memory=keep_in_memory)
        if "sketch_id" in self.column_names:
            train_ids, test_ids = (set(_read_column(split, "sketch_id").to_pylist()) for split in (train, test))
            if shared_ids := train_ids & test_ids:
                warnings.warn(describe_shared_sketches(len(shared_ids)), InputWarning, stacklevel=2)
        return datasets.DatasetDict({"train": train, "test": test})

    def _convert_result(self, result: datasets.Dataset) -> GroupedDataset:
        """Convert the result of a transform. If it has no `photo` column but as many rows, they keep their photos."""
        converted = self.from_dataset(result, self._photo_groups) if result is not self else self
        if converted._photo_indices is None and len(converted) == len(self):
            converted._photo_indices = self._photo_indices
        return converted


def _resolve_split_sizes(row_count: int, test_size: float | None, train_size: float | None) -> tuple[int, int]:
    """Return the train and test row counts, with the defaults and the validation of `datasets`."""
    placeholder = datasets.Dataset.from_dict({"index": np.arange(row_count)})
    splits = placeholder.train_test_split(test_size, train_size, shuffle=False)
    return len(splits["train"]), len(splits["test"])


def _read_photo_indices(dataset: datasets.Dataset, photo_groups: PhotoGroups) -> np.ndarray | None:
    if dataset.features.get("photo") != datasets.Value("string"):
        return None
    indices = [photo_groups.photo_indices.get(name) for name in _read_column(dataset, "photo").to_pylist()]
    return None if None in indices else np.array(indices, np.int64)


def _read_column(dataset: datasets.Dataset, name: str) -> pa.ChunkedArray:
    return dataset.select_columns([name]).with_format("arrow")[:][name]
