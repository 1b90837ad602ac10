"""Grouping near-duplicate photos, and keeping each group in one split."""

import math
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from streamable import stream

from .. import progress
from ..errors import UnreadableImageError
from ..images.near_duplicates import (
    DECODE_SIZE,
    MIN_SIMILARITY,
    are_near_duplicates,
    compute_descriptor,
    get_query_signatures,
    get_signatures,
)
from ..metrics import get_top_k_indices
from ..runtime.cpu import get_cpu_count
from ..sources.source import FileFingerprint, SourcePhoto
from ..sources.stated_splits import TRAIN_SPLIT
from .schema import check_photo_unchanged

MAX_MISMATCHES = 10  # consecutive candidates that fail verification before a search ends
# A row is not indexed if this many indexed signatures of its set are this similar, and it duplicates the nearest.
MIN_REDUNDANT_COUNT = 64
MIN_REDUNDANT_SIMILARITY = 0.99
_CANDIDATE_BATCH_SIZE = 4 * MAX_MISMATCHES  # candidates sorted at a time, among which a row may be repeated
_EXCLUDED = -1  # the label of a row that is not accepted, or not yet

# The index of candidates.
MAX_EXHAUSTIVE_SIGNATURES = 16_384
MAX_EXHAUSTIVE_QUERIES = 256  # partitioning costs about as much as this many exhaustive searches
PROBE_COUNT = 8  # partitions searched for each query signature
MAX_CENTROID_SIMILARITY = 0.9
_SIGNATURE_BATCH_SIZE = 8192
_NUMBER_WIDTH = 20  # digits to which numbers in names are padded for sorting


@dataclass(frozen=True)
class SplitResolution:
    """The result of `resolve_splits`, keyed by row.

    Attributes:
        splits: For each accepted new row, its required split, else that of the photos it duplicates, else None.
        groups: For each accepted new row, a label that its near-duplicates share. Rows whose split is None need one
            split for each label. All the rows of a known split have one label.
        conflicts: For each excluded row, an accepted row of another split that it duplicates.
    """

    splits: dict[int, str | None]
    groups: dict[int, int]
    conflicts: dict[int, int]


def compute_descriptors(
    photos: Sequence[SourcePhoto], fingerprints: Sequence[FileFingerprint] | None = None
) -> Generator[np.ndarray | UnreadableImageError]:
    """Decode photos on threads and compute their near-duplicate descriptors.

    Exhaust or close the generator, since it holds a progress bar.

    Args:
        photos: The photos to read.
        fingerprints: The fingerprint that each photo must still have, or None to accept any content.

    Yields:
        For each photo in order, uint8 [DESCRIPTOR_SIZE], or the error if it is unreadable or has changed.
    """

    def read_descriptor(index: int) -> np.ndarray | UnreadableImageError:
        try:
            if fingerprints:
                check_photo_unchanged(photos[index], fingerprints[index])
            return compute_descriptor(photos[index].decode(DECODE_SIZE).pixels)
        except UnreadableImageError as error:
            return error

    with progress.track_progress("Finding near-duplicates", len(photos)) as advance:
        for result in stream(range(len(photos))).map(read_descriptor, concurrency=get_cpu_count()):
            advance(1)
            yield result


def group_near_duplicates(descriptors: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Label the connected components of the near-duplicate relation.

    Args:
        descriptors: uint8 [N, DESCRIPTOR_SIZE], from `compute_descriptor`.
        names: The photos' names, whose natural order is the order of video frames.

    Returns:
        int64 [N]: for each row, the index of the first row of its group.
    """
    groups = resolve_splits(descriptors, names, [None] * len(names), 0, evict_training=False).groups
    first_rows: dict[int, int] = {}
    return np.array([first_rows.setdefault(groups[row], row) for row in range(len(names))], np.int64)


def resolve_splits(
    descriptors: np.ndarray,
    names: Sequence[str],
    splits: Sequence[str | None],
    first_new_index: int,
    evict_training: bool,
) -> SplitResolution:
    """Accept or exclude each new row, so that no new row has a near-duplicate in another split.

    Of two conflicting new rows, one with no required split is excluded first, then one in `train`, then the later.

    Args:
        descriptors: uint8 [N, DESCRIPTOR_SIZE], from `compute_descriptor`. It may be a read-only memory map.
        names: The photos' names, whose natural order is the order of video frames.
        splits: For an old row, its split. For a new row, its required split, or None if any will do.
        first_new_index: Rows before this were resolved earlier, and are not compared with each other.
        evict_training: Whether to exclude the old `train` rows that duplicate a new row of another required split.
            Otherwise that new row is excluded.

    Returns:
        The splits and groups of the accepted new rows, and the conflict of each excluded row.
    """
    new_rows = range(first_new_index, len(names))
    if not new_rows:
        return SplitResolution({}, {}, {})
    resolver = _SplitResolver(descriptors, names, splits, first_new_index)
    required_rows = sorted((row for row in new_rows if splits[row]), key=lambda row: splits[row] == TRAIN_SPLIT)
    free_rows = [row for row in new_rows if not splits[row]]
    with progress.track_progress("Comparing near-duplicates", len(new_rows)) as advance:
        for row in required_rows:
            resolver.add_required_row(row, evict_training)
            advance(1)
        for index in _argsort_naturally([names[row] for row in free_rows]):
            resolver.add_free_row(free_rows[index])
            advance(1)
    groups = {row: resolver.get_label(row) for row in new_rows if row not in resolver.conflicts}
    return SplitResolution({row: resolver.get_split(row) for row in groups}, groups, resolver.conflicts)


class _SplitResolver:
    """A disjoint-set forest over the accepted rows, in which each split is one set.

    Set `row` starts with that row alone, and set `len(names) + i` is split i. A row is never compared with a set
    that it has joined, so each frame of a burst costs a constant number of comparisons.
    """

    def __init__(
        self, descriptors: np.ndarray, names: Sequence[str], splits: Sequence[str | None], first_new_index: int
    ) -> None:
        self._descriptors, self._splits = descriptors, splits
        self._index = _CandidateIndex(descriptors, names, first_new_index)
        split_names = dict.fromkeys([TRAIN_SPLIT, *filter(None, splits)])
        self._split_labels = {split: label for label, split in enumerate(split_names, len(names))}
        self._label_splits = {label: split for split, label in self._split_labels.items()}
        # Labels are stored flat, so that a search filters its candidates with one array lookup.
        self._labels = np.full(len(names), _EXCLUDED)
        old_splits = splits[:first_new_index]
        self._labels[:first_new_index] = [self._split_labels.get(split or "", _EXCLUDED) for split in old_splits]
        self._free_members: dict[int, list[int]] = {}  # by label: the new rows that had no required split
        self.conflicts: dict[int, int] = {}

    def get_label(self, row: int) -> int:
        return int(self._labels[row])

    def get_split(self, row: int) -> str | None:
        return self._label_splits.get(self.get_label(row))

    def add_required_row(self, row: int, evict_training: bool) -> None:
        """Accept `row` into its split, unless it duplicates a row of another that cannot be evicted."""
        label, train_label = self._split_labels[self._splits[row] or ""], self._split_labels[TRAIN_SPLIT]
        may_evict = evict_training and label != train_label
        ignored_labels = [label, train_label] if may_evict else [label]
        candidates = self._index.search(row)
        duplicate = next(self._find_duplicates(row, candidates, lambda labels: ~np.isin(labels, ignored_labels)), None)
        if duplicate is not None:
            self.conflicts[row] = duplicate
            return
        self._labels[row] = label
        self._index_row(row, candidates)
        if may_evict:
            for duplicate in self._find_duplicates(row, candidates, lambda labels: labels == train_label):
                self.conflicts[duplicate] = row
                self._labels[duplicate] = _EXCLUDED

    def add_free_row(self, row: int) -> None:
        """Merge `row` with every set that it duplicates, unless two of those are splits."""
        matched_labels: list[int] = []
        split_label = None
        candidates = self._index.search(row)
        for duplicate in self._find_duplicates(row, candidates, lambda labels: ~np.isin(labels, matched_labels)):
            label = self.get_label(duplicate)
            matched_labels.append(label)
            if label in self._label_splits:
                if split_label is not None:
                    self.conflicts[row] = duplicate
                    return
                split_label = label
        self._free_members[row] = [row]
        self._labels[row] = row
        free_labels = [label for label in (*matched_labels, row) if label != split_label]
        target_label = split_label or max(free_labels, key=lambda label: len(self._free_members[label]))
        for label in free_labels:
            if label != target_label:
                members = self._free_members.pop(label)
                self._labels[members] = target_label
                self._free_members.setdefault(target_label, []).extend(members)
        self._index_row(row, candidates)

    def _index_row(self, row: int, candidates: tuple[np.ndarray, np.ndarray]) -> None:
        """Add accepted `row` to the index unless it is redundant, so that a burst does not slow the search."""
        rows, scores = candidates
        mask = (self._labels[rows] == self._labels[row]) & (scores > MIN_REDUNDANT_SIMILARITY) & np.isfinite(scores)
        if mask.sum() >= MIN_REDUNDANT_COUNT:
            nearest_row = rows[mask][scores[mask].argmax()]
            if are_near_duplicates(self._descriptors[row], self._descriptors[nearest_row]):
                return
        self._index.add_row(row)

    def _find_duplicates(
        self, row: int, candidates: tuple[np.ndarray, np.ndarray], is_eligible: Callable[[np.ndarray], np.ndarray]
    ) -> Iterator[int]:
        """Yield the accepted candidates that duplicate `row`, best first.

        `is_eligible` maps labels to a mask. It is applied again after each result, so the caller can narrow the search.
        """
        rows, scores = candidates
        mismatch_count = 0
        while True:
            labels = self._labels[rows]
            mask = (labels != _EXCLUDED) & is_eligible(labels)
            rows, scores = rows[mask], scores[mask]
            if not len(rows):
                return
            compared_rows = []
            for other_row in dict.fromkeys(rows[get_top_k_indices(scores, _CANDIDATE_BATCH_SIZE)].tolist()):
                compared_rows.append(other_row)
                if are_near_duplicates(self._descriptors[row], self._descriptors[other_row]):
                    mismatch_count = 0
                    yield other_row
                    break
                mismatch_count += 1
                if mismatch_count == MAX_MISMATCHES:
                    return
            mask = ~np.isin(rows, compared_rows)
            rows, scores = rows[mask], scores[mask]


class _CandidateIndex:
    """An in-memory inverted-file index that shortlists possible near-duplicates, by signature and by frame order.

    Unlike a top-k index, it returns every similar row, so a long burst cannot displace another group's rows.

    Args:
        descriptors: uint8 [N, DESCRIPTOR_SIZE], from `compute_descriptor`.
        names: The photos' names, whose natural order is the order of video frames.
        first_new_index: The rows before this are searchable from the start, and the others after `add_row`.
    """

    def __init__(self, descriptors: np.ndarray, names: Sequence[str], first_new_index: int) -> None:
        self._descriptors = descriptors
        signatures, rows = get_signatures(descriptors)  # a row may have several signatures
        self._signatures, self._rows = signatures, rows
        query_count = len(descriptors) - first_new_index
        is_exhaustive = len(signatures) <= MAX_EXHAUSTIVE_SIGNATURES or query_count <= MAX_EXHAUSTIVE_QUERIES
        self._centroids = signatures[:1] if is_exhaustive else _select_centroids(signatures)
        batches = np.split(signatures, range(_SIGNATURE_BATCH_SIZE, len(signatures), _SIGNATURE_BATCH_SIZE))
        self._partitions = np.concatenate([(batch @ self._centroids.T).argmax(1) for batch in batches])
        # A partition has room for all of its signatures. Those from its start to its end are searched.
        order = np.argsort(self._partitions, kind="stable")
        self._stored_signatures, self._stored_rows = signatures[order], rows[order]
        self._starts = np.searchsorted(self._partitions[order], np.arange(len(self._centroids)))
        self._ends = self._starts + np.bincount(self._partitions[rows < first_new_index], minlength=len(self._starts))
        # Consecutive frames may be in one directory, or divided between the directories of two splits.
        filenames = [name.rpartition("/")[2] for name in names]
        self._adjacent_rows = np.hstack([_find_adjacent_rows(names), _find_adjacent_rows(filenames)])

    def add_row(self, row: int) -> None:
        """Let later searches find new row `row`."""
        start, stop = np.searchsorted(self._rows, [row, row + 1])
        for index in range(start, stop):
            partition = self._partitions[index]
            slot = self._ends[partition]
            self._stored_signatures[slot], self._stored_rows[slot] = self._signatures[index], row
            self._ends[partition] += 1

    def search(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the candidate rows for `row` and their scores, unsorted and possibly repeated.

        Rows that are adjacent by name score infinity, even if they were not added, since motion changes the signature.
        """
        queries = get_query_signatures(self._descriptors[row])
        adjacent_rows = self._adjacent_rows[row]
        rows, scores = [adjacent_rows], [np.full(len(adjacent_rows), np.inf, np.float32)]
        probes = get_top_k_indices(queries @ self._centroids.T, PROBE_COUNT)
        for partition in np.unique(probes):
            slots = slice(self._starts[partition], self._ends[partition])
            similarities = (queries[(probes == partition).any(1)] @ self._stored_signatures[slots].T).max(0)
            is_similar = similarities > MIN_SIMILARITY
            rows.append(self._stored_rows[slots][is_similar])
            scores.append(similarities[is_similar])
        return np.concatenate(rows), np.concatenate(scores)


def _select_centroids(signatures: np.ndarray) -> np.ndarray:
    """Sample mutually dissimilar signatures. k-means would cut a burst into more partitions than a search probes."""
    sample = signatures[np.random.default_rng(0).choice(len(signatures), math.isqrt(len(signatures)), replace=False)]
    return sample[np.tril(sample @ sample.T, -1).max(1) < MAX_CENTROID_SIMILARITY]


def _argsort_naturally(names: Sequence[str]) -> list[int]:
    """Return the indices of `names` in sorted order, comparing runs of digits as numbers."""
    keys = [re.sub(r"\d+", lambda digits: digits[0].zfill(_NUMBER_WIDTH), name) for name in names]
    return sorted(range(len(names)), key=keys.__getitem__)


def _find_adjacent_rows(names: Sequence[str]) -> np.ndarray:
    """Return [N, 2]: each row's predecessor and successor in natural order, or the row itself at either end."""
    order = np.array(_argsort_naturally(names))
    padded = np.pad(order, 1, "edge")
    return np.column_stack([padded[:-2], padded[2:]])[np.argsort(order)]
