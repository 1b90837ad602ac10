"""A run's pairs as training data: each object with its human, fitted and traced sketches."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputWarning, RunMismatchError, UnreadableImageError, format_truncated_list
from ..images.near_duplicates import DESCRIPTOR_SIZE
from ..io.storage import PathLike, hash_to_fraction
from ..retrieval.items import IndexItem, warn_skipped_photos
from ..runs.duplicate_groups import compute_descriptors, group_near_duplicates
from ..runs.quality import describe_low_quality, meets_min_quality, resolve_min_quality
from ..runs.run import Run
from ..runs.schema import SCHEMA, Row, table_to_rows
from ..runs.sketch_mix import resolve_mix
from ..sketches.sketch import Sketch, SketchSource
from ..sources.stated_splits import TRAIN_SPLIT
from .data import TrainingData
from .holdout import MIN_VALIDATION_SKETCHES, VALIDATION_FRACTION, select_validation_groups
from .query_bank import QueryBank, select_query_bank

MIN_PHOTO_COUNT = 3
MIN_VALIDATION_OBJECTS, MAX_VALIDATION_OBJECTS = 2, 300
_MAX_LISTED_PHOTOS = 20
# A null `confident` means that the pair was not judged, as in a run with `match="edges"`.
_IS_TRAINABLE = (pc.field("split") == TRAIN_SPLIT) & (pc.field("confident") | pc.field("confident").is_null())


class PairedSketch(NamedTuple):
    """A sketch of an object, and which of SKETCH_KINDS it is. A human sketch and its fitted form share an id."""

    kind: str
    sketch: Sketch


type SketchesByObject = dict[int, list[PairedSketch]]  # by index in `RunPairs.items`


@dataclass(frozen=True)
class RunPairs(TrainingData):
    """The sketches of a run, with their objects. A pair's index counts through `train` and then `validation`.

    Attributes:
        run: The run.
        items: The objects, whose photos can all be read.
        object_indices: int [pairs], each pair's index in `items`.
        kinds: str [pairs], each pair's kind of sketch.
        weights: float [len(train)], with a mean of 1. Each kind has its share of the mix, and within a kind all
            objects weigh the same.
        query_bank: From `select_query_bank`.
    """

    run: Run
    items: Sequence[IndexItem]
    object_indices: np.ndarray
    kinds: np.ndarray
    weights: np.ndarray
    query_bank: QueryBank

    @classmethod
    def from_run(
        cls,
        run: Run,
        mix: str,
        max_pair_count: int,
        min_quality: float | None = None,
        gallery_path: PathLike | None = None,
    ) -> RunPairs:
        """Load the train split's objects that are not unsure, and hold out a tenth of the photos for validation.

        Args:
            run: The run.
            mix: The weights of the kinds of sketch, as for `parse_mix`.
            max_pair_count: If the run has more rows, its photos are sampled to give about this many.
            min_quality: The threshold of `meets_min_quality`, or None for the default. A warning counts the pairs that
                it omits. It does not apply to traced sketches.
            gallery_path: As for `select_query_bank`.

        Raises:
            InvalidArgumentError: If `mix` is malformed, or `min_quality` is not in [0, 1].
            RunMismatchError: If too few photos are usable, or they are all near-duplicates of each other.
        """
        min_quality, weights_by_kind = resolve_min_quality(min_quality), resolve_mix(mix, run)
        row_count, low_quality_count = _count_rows(run, min_quality)
        omission = describe_low_quality(f"{low_quality_count:,} pairs", min_quality)
        sketches_by_item, human_sketches = {}, []
        for item, sketches in _sample_objects(run, max_pair_count / max(row_count, 1), min_quality):
            human_sketches += [sketch for kind, sketch in sketches if kind == "human"]
            if mixed_sketches := [pair for pair in sketches if pair.kind in weights_by_kind]:
                sketches_by_item[item.key] = item, mixed_sketches
        items = [item for item, _ in sketches_by_item.values()]
        photo_count = len({item.photo.name for item in items})
        if photo_count < MIN_PHOTO_COUNT or not human_sketches:
            raise RunMismatchError(
                f"Training needs {MIN_PHOTO_COUNT} photos with confident pairs in the train split, but {run.folder} "
                f"gives {photo_count if human_sketches else 0}.{f' {omission}' if low_quality_count else ''}"
            )
        if low_quality_count:
            warnings.warn(omission, InputWarning, stacklevel=2)

        training_items, validation_items = _split_objects(_drop_changed_photos(items))
        items = training_items + validation_items
        sketches_by_object = [(index, sketches_by_item[item.key][1]) for index, item in enumerate(items)]
        training, validation = _separate_sketches(
            dict(sketches_by_object[: len(training_items)]), dict(sketches_by_object[len(training_items) :])
        )
        training_pairs, validation_pairs = (
            [(index, *pair) for index, sketches in part.items() for pair in sketches] for part in (training, validation)
        )
        object_indices, kinds, _ = map(list, zip(*training_pairs, *validation_pairs))
        return cls(
            train=[sketch for *_, sketch in training_pairs],
            # Without categories there is no kNN score. Photos may share a sketch, so it would mostly find copies.
            validation=[replace(sketch, category=None) for *_, sketch in validation_pairs],
            run=run,
            items=items,
            object_indices=np.array(object_indices),
            kinds=np.array(kinds),
            weights=_compute_weights([(index, kind) for index, kind, _ in training_pairs], weights_by_kind),
            query_bank=select_query_bank(run, human_sketches, len(items), gallery_path),
        )


def _read_trainable_tables(run: Run, columns: Sequence[str]) -> Iterator[pa.Table]:
    """Yield `columns` and the review's flags of each shard's trainable objects, with their rejected sketches."""
    for _, table in run.read_flagged_tables(list(dict.fromkeys([*columns, "split", "confident"]))):
        yield table.filter(_IS_TRAINABLE & ~pc.field("object_rejected"))


def _list_flags(table: pa.Table) -> list[dict[str, Any]]:
    return table.select(["quality", "approved", "rejected"]).to_pylist()


def _count_rows(run: Run, min_quality: float) -> tuple[int, int]:
    """Return the number of the trainable objects' rows, and the number that only `min_quality` omits."""
    row_count = low_quality_count = 0
    for table in _read_trainable_tables(run, ["quality"]):
        row_count += len(table)
        low_quality_count += sum(
            not (row["rejected"] or meets_min_quality(row, min_quality)) for row in _list_flags(table)
        )
    return row_count, low_quality_count


def _sample_objects(
    run: Run, sampled_fraction: float, min_quality: float
) -> Iterator[tuple[IndexItem, list[PairedSketch]]]:
    """Yield each trainable object of a sample of the photos, with its sketches of every kind."""
    for table in _read_trainable_tables(run, SCHEMA.names):
        is_sampled = [
            hash_to_fraction(digest.encode()) < sampled_fraction for digest in table["photo_sha256"].to_pylist()
        ]
        table = table.filter(pa.array(is_sampled, pa.bool_()))
        is_usable = [not flags["rejected"] and meets_min_quality(flags, min_quality) for flags in _list_flags(table)]
        flagged_rows = zip(table_to_rows(table.select(SCHEMA.names)), is_usable)
        for _, group in groupby(flagged_rows, lambda entry: (entry[0].photo, entry[0].object)):
            entries = list(group)
            first_row = entries[0][0]
            item = IndexItem.from_row(run, first_row)
            sketches = [pair for row, _ in filter(itemgetter(1), entries) for pair in _list_human_sketches(row)]
            if first_row.traced_strokes is not None:
                sketches.append(_create_paired_sketch("traced", first_row.traced_strokes, first_row, item.key))
            yield item, sketches


def _list_human_sketches(row: Row) -> list[PairedSketch]:
    forms = {"human": row.oriented_sketch, "fitted": row.placed_strokes}
    return [_create_paired_sketch(kind, sketch, row, row.sketch_id) for kind, sketch in forms.items()]


def _create_paired_sketch(kind: str, sketch: Sketch, row: Row, sketch_id: str) -> PairedSketch:
    source = cast(SketchSource, row.source)
    return PairedSketch(kind, replace(sketch, id=sketch_id, category=row.category, source=source))


def _compute_weights(pairs: Sequence[tuple[int, str]], weights_by_kind: Mapping[str, float]) -> np.ndarray:
    """Return `RunPairs.weights` for the object index and the kind of each pair."""
    pair_counts = Counter(pairs)
    object_counts = Counter(kind for _, kind in pair_counts)
    weights = np.array(
        [weights_by_kind[kind] / object_counts[kind] / pair_counts[index, kind] for index, kind in pairs]
    )
    return weights / weights.mean()


def _drop_changed_photos(items: Sequence[IndexItem]) -> list[IndexItem]:
    """Return the items whose photos are still those that were paired, and warn of the others."""
    skip_reasons = {}
    for name, item in {item.photo.name: item for item in items}.items():
        try:
            item.check_unchanged()
        except UnreadableImageError as error:
            skip_reasons[name] = str(error)
    warn_skipped_photos(skip_reasons)
    return [item for item in items if item.photo.name not in skip_reasons]


def _split_objects(items: Sequence[IndexItem]) -> tuple[list[IndexItem], list[IndexItem]]:
    """Return the objects for training and for validation. A photo's objects stay with those of its near-duplicates."""
    photo_names, group_labels = _group_photos(items)
    if len(photo_names) < MIN_PHOTO_COUNT:
        raise RunMismatchError(
            f"Training needs {MIN_PHOTO_COUNT} photos, but only {len(photo_names)} of the run's can be read. "
            "Run `sketchpair pair` again."
        )
    groups: dict[int, list[int]] = defaultdict(list)
    for photo_index, label in enumerate(group_labels.tolist()):
        groups[label].append(photo_index)
    validation_fraction = min(VALIDATION_FRACTION, MAX_VALIDATION_OBJECTS / len(items))
    min_group_count = MIN_VALIDATION_OBJECTS if len(groups) > MIN_PHOTO_COUNT else 1
    group_count = max(round(validation_fraction * len(groups)), min_group_count)
    validation_groups = select_validation_groups(groups.values(), group_count, len(photo_names))
    if not validation_groups:
        raise RunMismatchError(
            f"The {len(photo_names)} training photos are all near-duplicates of each other, so none can be held out "
            "for validation. Add different photos to the run."
        )
    validation_names = {photo_names[index] for group in validation_groups for index in group}
    training_names = set(photo_names) - validation_names
    return (
        [item for item in items if item.photo.name in training_names],
        [item for item in items if item.photo.name in validation_names],
    )


def _group_photos(items: Sequence[IndexItem]) -> tuple[list[str], np.ndarray]:
    """Return the names of the readable photos, in the order of their hashes, and their near-duplicate group labels."""
    photos_by_name = {item.photo.name: item.photo for item in items}
    photos = sorted(photos_by_name.values(), key=lambda photo: hash_to_fraction(photo.name.encode()))
    descriptors = np.empty((len(photos), DESCRIPTOR_SIZE), np.uint8)
    names: list[str] = []
    failures = []
    for photo, result in zip(photos, compute_descriptors(photos), strict=True):
        if isinstance(result, UnreadableImageError):
            failures.append(f"{photo.name} ({result})")
        else:
            descriptors[len(names)] = result
            names.append(photo.name)
    if failures:
        failure_list = format_truncated_list(sorted(failures), _MAX_LISTED_PHOTOS)
        message = f"Photos not used, since they cannot be checked for near-duplicates: {failure_list}."
        warnings.warn(message, InputWarning, stacklevel=2)
    return names, group_near_duplicates(descriptors[: len(names)], names)


def _separate_sketches(
    training: SketchesByObject, validation: SketchesByObject
) -> tuple[SketchesByObject, SketchesByObject]:
    """Drop pairs so that no sketch is in both `training` and `validation`, since objects may share a sketch.

    If that would leave too little to validate with, nothing is dropped.
    """
    training_ids = _select_training_sketch_ids(training, validation)
    new_training = _filter_sketches(training, lambda pair: pair.sketch.id in training_ids)
    new_validation = _filter_sketches(validation, lambda pair: pair.sketch.id not in training_ids)
    validation_ids = {sketch.id for pairs in new_validation.values() for _, sketch in pairs}
    has_too_few_objects = len(new_validation) < min(MIN_VALIDATION_OBJECTS, len(validation))
    if has_too_few_objects or len(validation_ids) < MIN_VALIDATION_SKETCHES:
        message = "The run has too few distinct sketches to keep validation's apart, so its score is optimistic."
        warnings.warn(message, InputWarning, stacklevel=2)
        return training, validation
    pair_count = _count_pairs(training) + _count_pairs(validation)
    if dropped_count := pair_count - _count_pairs(new_training) - _count_pairs(new_validation):
        message = f"Pairs not used, so that no sketch both trains and validates: {dropped_count:,} of {pair_count:,}."
        warnings.warn(message, InputWarning, stacklevel=2)
    return new_training, new_validation


def _select_training_sketch_ids(training: SketchesByObject, validation: SketchesByObject) -> set[str]:
    """Return the ids of the training sketches, except those that are reserved for validation.

    Each validation object reserves MIN_VALIDATION_SKETCHES of its sketches, those that the fewest training objects
    use, but never the last sketch of a training object.
    """
    training_ids, validation_ids = (
        {index: list(dict.fromkeys(sketch.id for _, sketch in pairs)) for index, pairs in part.items()}
        for part in (training, validation)
    )
    objects_by_sketch: dict[str, set[int]] = defaultdict(set)  # of training
    for object_index, sketch_ids in training_ids.items():
        for sketch_id in sketch_ids:
            objects_by_sketch[sketch_id].add(object_index)
    sketch_counts = {index: len(sketch_ids) for index, sketch_ids in training_ids.items()}
    for sketch_ids in validation_ids.values():
        reserved_count = 0
        for sketch_id in sorted(sketch_ids, key=lambda sketch_id: len(objects_by_sketch[sketch_id])):
            is_dispensable = all(sketch_counts[index] > 1 for index in objects_by_sketch[sketch_id])
            if is_dispensable and reserved_count < MIN_VALIDATION_SKETCHES:
                reserved_count += 1
                for object_index in objects_by_sketch.pop(sketch_id):
                    sketch_counts[object_index] -= 1
    return {sketch_id for sketch_id, object_indices in objects_by_sketch.items() if object_indices}


def _filter_sketches(
    sketches_by_object: SketchesByObject, predicate: Callable[[PairedSketch], bool]
) -> SketchesByObject:
    """Keep the sketches that satisfy `predicate`, and the objects that still have one."""
    filtered = {index: list(filter(predicate, sketches)) for index, sketches in sketches_by_object.items()}
    return {index: sketches for index, sketches in filtered.items() if sketches}


def _count_pairs(sketches_by_object: SketchesByObject) -> int:
    return sum(len(sketches) for sketches in sketches_by_object.values())
