"""Splitting a paired run by photo, with each group of near-duplicates in one split."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from operator import itemgetter
from typing import Any, Self, override

import numpy as np
import pyarrow as pa

from ..errors import InvalidInputError, RunMismatchError, UnreadableImageError
from ..runs.duplicate_groups import compute_descriptors, group_near_duplicates
from ..runs.run import Run
from ..runs.schema import FINGERPRINT_COLUMNS
from ..runs.splits import parse_splits
from ..sources.source import FileFingerprint
from .scenes import RowValues, Scene
from .selection import PairSelection
from .traced_rows import is_traced

PHOTO_COLUMNS = ["photo", *FINGERPRINT_COLUMNS]
MAX_DROPPED_FRACTION = 0.1  # of the pairs, to keep every sketch in one split


class PhotoGroups:
    """Some photos of a run, and their near-duplicate groups, which are computed on first use.

    Args:
        run: The run that the photos are read from.
        tables: The photos' rows, with PHOTO_COLUMNS.

    Attributes:
        photo_indices: Each photo's index, by name.
    """

    def __init__(self, run: Run, tables: Iterable[pa.Table]) -> None:
        fingerprints = {}
        for table in tables:
            for name, *fingerprint_fields in zip(*table.select(PHOTO_COLUMNS).to_pydict().values()):
                fingerprints[name] = FileFingerprint(*fingerprint_fields)
        # Sorted by content, so that neither the photos' names nor the order of shards affects a seeded split.
        names = sorted(fingerprints, key=lambda name: (fingerprints[name].sha256, name))
        self.photo_indices = {name: index for index, name in enumerate(names)}
        self._photos = [run.source.get_photo(name) for name in names]
        self._fingerprints = [fingerprints[name] for name in names]

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # `datasets` deep-copies a dataset in many methods, and the copies should share `group_labels`.
        return self

    @cached_property
    def group_labels(self) -> np.ndarray:
        """For each photo, the index of the first photo of its group, as int64 [photos].

        Raises:
            InvalidInputError: If a photo is unreadable or has changed since it was paired.
        """
        descriptors = []
        with closing(compute_descriptors(self._photos, self._fingerprints)) as results:
            for photo, result in zip(self._photos, results, strict=True):
                if isinstance(result, UnreadableImageError):
                    raise InvalidInputError(
                        f"Cannot find near-duplicates: {photo.name} {result}. Pair the photos again."
                    ) from result
                descriptors.append(result)
        return group_near_duplicates(np.stack(descriptors), list(self.photo_indices))


class ResplitSelection(PairSelection):
    """A selection from a run with one split, whose `split` column is reassigned by near-duplicate group.

    A sketch that photos of several splits use stays in the smallest of those splits, and its other pairs are dropped.
    None are dropped if that would cost an object all of its pairs, a photo all of its scenes, or more than
    MAX_DROPPED_FRACTION of all pairs. Traced pairs share no sketch, and are not counted.

    Args:
        run: As for `PairSelection`.
        splits: Such as "train=0.9,test=0.1", or the same as a mapping.
        **filters: The other arguments of `PairSelection`, except `split`.

    Raises:
        InvalidArgumentError: If `splits` is malformed.
        RunMismatchError: If the run already has several splits, or has fewer groups than `splits` has names.
    """

    def __init__(self, run: Run, splits: str | Mapping[str, float], **filters: Any) -> None:
        fractions = parse_splits(splits)
        self._splits_by_photo: dict[str, str] = {}
        self._splits_by_shared_sketch: dict[str, str] = {}
        self._dropped_pair_count = 0
        super().__init__(run, **filters)
        if len(self.splits) > 1:
            raise RunMismatchError(
                f"{run.folder} already has the splits {', '.join(self.splits)}, which `splits` would mix. "
                "Export it without `splits`."
            )
        rows = pa.concat_tables(self.iterate_tables(["photo", "object", "sketch_id", "source"])).to_pylist()
        photo_groups = PhotoGroups(run, self.iterate_tables(PHOTO_COLUMNS))
        self._splits_by_photo = _assign_photo_splits(photo_groups, [row["photo"] for row in rows], fractions)
        self._drop_shared_sketches([row for row in rows if not is_traced(row)], fractions)

    @override
    def describe_omissions(self) -> list[str]:
        messages = super().describe_omissions()
        if self._dropped_pair_count:
            messages.append(f"Left out {self._dropped_pair_count:,} pairs whose sketch is also in another split.")
        if self.shared_sketch_count:
            messages.append(describe_shared_sketches(self.shared_sketch_count))
        return messages

    def _drop_shared_sketches(self, rows: Sequence[RowValues], fractions: Mapping[str, float]) -> None:
        """Assign each sketch of the selected `rows` to one split, unless that costs too much."""
        row_splits = [self._splits_by_photo[row["photo"]] for row in rows]
        sketch_ids = [row["sketch_id"] for row in rows]
        self._splits_by_shared_sketch = _assign_shared_sketch_splits(sketch_ids, row_splits, fractions)
        kept_rows = [row for row in rows if not self._is_dropped(row)]
        dropped_count, get_object_key = len(rows) - len(kept_rows), itemgetter("photo", "object")
        if not dropped_count:
            return
        keeps_objects = set(map(get_object_key, kept_rows)) == set(map(get_object_key, rows))
        if keeps_objects and dropped_count <= MAX_DROPPED_FRACTION * len(rows):
            (counts,) = self._count_rows().values()
            if counts.photo_count == self.counts.photo_count:  # other sketches can put every scene under `min_quality`
                self.counts, self._dropped_pair_count = counts, dropped_count
                return
        self.shared_sketch_count = len(self._splits_by_shared_sketch)
        self._splits_by_shared_sketch = {}

    @override
    def _select_shards(self, columns: Sequence[str]) -> Iterator[tuple[pa.Table, dict[str, list[Scene]]]]:
        for table, scenes_by_photo in super()._select_shards(columns):
            if self._splits_by_photo:
                splits = pa.array([self._splits_by_photo[name] for name in table["photo"].to_pylist()], pa.string())
                table = table.set_column(table.column_names.index("split"), "split", splits)
            yield table, scenes_by_photo

    @override
    def _is_dropped(self, row: RowValues) -> bool:
        """Return whether the sketch of `row` is assigned to a split other than its photo's."""
        if row["photo"] not in self._splits_by_photo:  # splits are not yet assigned, or the photo is omitted
            return False
        return self._splits_by_shared_sketch.get(row["sketch_id"]) not in (None, self._splits_by_photo[row["photo"]])


def assign_group_splits(
    group_sizes: np.ndarray, weights: Sequence[float], strata: np.ndarray | None = None
) -> np.ndarray:
    """Assign groups to splits so that the splits' row counts are close to the ratio of `weights`.

    The smaller splits fill first, from the first groups, and the largest split takes the rest. No split with a positive
    weight is empty unless there are too few groups.

    Args:
        group_sizes: int [groups], the row count of each group.
        weights: The relative size of each split.
        strata: [groups], labels that each split should hold in equal proportions.

    Returns:
        int64 [groups]: each group's index in `weights`.
    """
    fractions = np.divide(weights, sum(weights))
    *smaller_splits, largest_split = np.argsort(fractions, kind="stable").tolist()
    strata = np.zeros(len(group_sizes)) if strata is None else strata
    assignment = np.full(len(group_sizes), largest_split)
    row_deficits = np.zeros(len(weights))
    for stratum in np.unique(strata):
        groups = np.flatnonzero(strata == stratum)
        row_deficits += fractions * group_sizes[groups].sum()
        for group in groups:
            # A split takes a group if that brings it closer to its target size.
            unfilled_splits = (split for split in smaller_splits if row_deficits[split] > group_sizes[group] / 2)
            assignment[group] = next(unfilled_splits, largest_split)
            row_deficits[assignment[group]] -= group_sizes[group]
    # An empty split takes the smallest group that is not alone in its split.
    for split in np.flatnonzero(fractions):
        movable_groups = np.flatnonzero(np.bincount(assignment)[assignment] > 1)
        if split not in assignment and len(movable_groups):
            assignment[movable_groups[group_sizes[movable_groups].argmin()]] = split
    return assignment


def describe_shared_sketches(sketch_count: int) -> str:
    """Return the message for a split by photo that leaves `sketch_count` sketches in several splits."""
    return (
        f"No photo is in two splits, but {sketch_count:,} sketches are. "
        "`sketchpair pair --splits` gives each split its own sketches."
    )


def _assign_photo_splits(
    photo_groups: PhotoGroups, row_photo_names: Sequence[str], fractions: Mapping[str, float]
) -> dict[str, str]:
    """Return each photo's split. Groups are in order of their SHA-256, which serves as a fixed shuffle."""
    photo_indices = photo_groups.photo_indices
    _, group_indices = np.unique(photo_groups.group_labels, return_inverse=True)
    group_sizes = np.bincount(group_indices[[photo_indices[name] for name in row_photo_names]])
    if len(group_sizes) < len(fractions):
        raise RunMismatchError(
            f"`splits` names {len(fractions)} splits, but the photos form only {len(group_sizes)} groups of "
            "near-duplicates."
        )
    split_names, assignment = list(fractions), assign_group_splits(group_sizes, list(fractions.values()))
    return {name: split_names[assignment[group_indices[index]]] for name, index in photo_indices.items()}


def _assign_shared_sketch_splits(
    row_sketch_ids: Sequence[str], row_splits: Sequence[str], fractions: Mapping[str, float]
) -> dict[str, str]:
    """Return, for each sketch whose rows are in several splits, the smallest of those splits."""
    splits_by_sketch: dict[str, set[str]] = defaultdict(set)
    for sketch_id, split in zip(row_sketch_ids, row_splits):
        splits_by_sketch[sketch_id].add(split)
    return {
        sketch_id: min(splits, key=lambda split: (fractions[split], split))
        for sketch_id, splits in splits_by_sketch.items()
        if len(splits) > 1
    }
