"""Reads the `labels` or `annotations` of one `pair` call into the run's label store."""

import logging
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from ..categories import get_object_name
from ..errors import CorruptDataError, InputWarning, InvalidArgumentError, SketchpairError, format_truncated_list
from ..io.storage import PathLike
from ..runs.diff import RunDiff
from ..runs.directory import LABELS_FILENAME
from ..runs.labels import COLUMN_ORIGIN, DIRECTORY_ORIGIN, LabelEntry, LabelOrigin, LabelStore
from ..sources.annotation import Annotation, compute_annotations_digest
from ..sources.annotation_files import read_annotations
from ..sources.label_resolver import LabelResolver
from ..sources.labels import (
    DIRECTORY_LABELS,
    DIRECTORY_LABELS_LOCATION,
    read_directory_labels,
    read_labels,
    read_split_column,
)
from ..sources.stated_splits import find_split_in_name, merge_splits
from .components import PipelineComponents
from .inputs import PhotoInput

logger = logging.getLogger(__name__)

RESET_LABELS = "none"  # in place of a path, it discards every earlier label or annotation
_MAX_LOGGED_LABELS = 30


@dataclass(frozen=True)
class ResolvedLabels:
    """The result of `resolve_labels`.

    Attributes:
        store: The run's labels, updated but not yet saved.
        annotations: The labels or annotations to pair, by photo id.
        splits: The splits that the files state, by photo name.
        stored_annotations: An annotated run's objects as `store` has them, by photo id.
        undrawn_classes: The class of each of those that is left out, because it has no category and cannot borrow
            sketches, by photo id.
    """

    store: LabelStore
    annotations: Mapping[str, tuple[Annotation, ...]]
    splits: Mapping[str, str]
    stored_annotations: Mapping[str, tuple[Annotation, ...]] = field(default_factory=dict)
    undrawn_classes: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def matches_digest(self, photo_id: str, digest: str | None) -> bool:
        """Return whether rows with the `annotations_digest` `digest` were made from the photo's current labels.

        Rows of an algorithm version that did not borrow sketches have the digest of the stored annotations.
        """
        if digest == compute_annotations_digest(self.annotations.get(photo_id, ())):
            return True
        stored_annotations = self.stored_annotations.get(photo_id)
        return stored_annotations is not None and digest == compute_annotations_digest(stored_annotations)

    def get_skip_reason(self, photo_id: str) -> str | None:
        """Return the reason to skip a photo of an annotated run if it has no object to pair, and otherwise None."""
        if self.annotations.get(photo_id):
            return None
        classes = format_truncated_list(sorted(set(self.undrawn_classes.get(photo_id, ()))))
        return f"the gallery has no drawings of {classes}" if classes else "it has no annotated object"


def resolve_labels(
    photos: PhotoInput, diff: RunDiff, components: PipelineComponents, paths: Sequence[PathLike], is_new_run: bool
) -> ResolvedLabels:
    """Apply one call's labels to those that the run has stored. Nothing is written.

    Args:
        photos: The call's photos, with their label column if they have one.
        diff: Gives each photo's id.
        components: Gives the gallery's categories, and whether the run is annotated.
        paths: The values of `annotations` for an annotated run, and otherwise those of `labels`.
        is_new_run: Whether to ignore any labels in the run's directory.

    Returns:
        The merged labels.

    Raises:
        InvalidInputError: A file cannot be used.
        InvalidArgumentError: A label is invalid, or an annotated run would have no annotations.
        CorruptDataError: The stored labels are lost, and `paths` is empty.
    """
    is_annotated = components.settings.annotated
    if is_new_run or RESET_LABELS in paths:
        store = LabelStore()
    else:
        store = _load_store(photos.run_directory, diff, paths, is_annotated)
    reader = _LabelReader(photos, diff, components, store)
    if photos.labels is not None and RESET_LABELS not in paths:
        reader.add_column_labels(photos.labels)
    if DIRECTORY_LABELS not in paths and store.get_entries(DIRECTORY_ORIGIN):
        reader.extend_directory_labels()
    last_reset_index = max((index for index, path in enumerate(paths) if path == RESET_LABELS), default=-1)
    for path in paths[last_reset_index + 1 :]:
        if path == DIRECTORY_LABELS and not is_annotated:
            reader.add_directory_labels()
        else:
            reader.add_file(Path(path).expanduser())
    if is_annotated:
        labels = _resolve_classes(store, components.label_resolver, reader.get_splits())
        if not labels.annotations:
            raise InvalidArgumentError(f"{photos.run_directory} would have no annotations. Pass `annotations` again.")
        reader.warn_retained_annotations()
    else:
        labels = ResolvedLabels(store, store.merge_labels(), reader.get_splits())
    if borrowing_labels := _find_borrowing_labels(labels, diff.photo_ids.values()):
        if not components.label_resolver.can_borrow:  # a run with no pairs keeps its labels under other settings
            raise components.label_mapper.create_unknown_labels_error(
                dict.fromkeys(borrowing_labels, "The run's labels")
            )
        names = sorted({str(get_object_name(label, None)) for label in borrowing_labels})
        logger.info(
            "These labels have no category, so they borrow sketches from others: "
            f"{format_truncated_list(names, _MAX_LOGGED_LABELS)}."
        )
    return labels


def _resolve_classes(store: LabelStore, resolver: LabelResolver, splits: Mapping[str, str]) -> ResolvedLabels:
    """Return the objects of an annotated run. Resolving after the store gives an upgrade this release's vocabulary."""
    stored_annotations = store.merge_annotations()
    annotations, undrawn_classes = {}, {}
    for photo_id, stored_objects in stored_annotations.items():
        objects = [resolver.resolve_class(annotation) for annotation in stored_objects]
        annotations[photo_id] = tuple(filter(None, objects))
        if classes := [str(stored.label) for stored, resolved in zip(stored_objects, objects) if resolved is None]:
            undrawn_classes[photo_id] = classes
    return ResolvedLabels(store, annotations, splits, stored_annotations, undrawn_classes)


def _find_borrowing_labels(labels: ResolvedLabels, photo_ids: Iterable[str]) -> set[str]:
    annotations = (annotation for photo_id in photo_ids for annotation in labels.annotations.get(photo_id, ()))
    return {annotation.label for annotation in annotations if annotation.label and not annotation.category}


def _load_store(run_directory: Path, diff: RunDiff, paths: Sequence[PathLike], is_annotated: bool) -> LabelStore:
    if (run_directory / LABELS_FILENAME).exists():
        return LabelStore.load(run_directory)
    if not paths and any(photo.annotations_digest for photo in diff.paired.values()):
        advice = "`annotations` again" if is_annotated else f"`labels` again, or `labels={RESET_LABELS!r}`"
        raise CorruptDataError(f"{run_directory / LABELS_FILENAME} is missing. Pass {advice}.")
    return LabelStore()


class _LabelReader:
    """Adds the labels of each origin (a column, the directories or a file) to `store`, by photo id."""

    def __init__(self, photos: PhotoInput, diff: RunDiff, components: PipelineComponents, store: LabelStore) -> None:
        self._photos = photos
        self._diff = diff
        self._components = components
        self._store = store
        self._present_ids = set(diff.photo_ids.values())
        self._added_files: list[LabelOrigin] = []
        self._column_splits: list[Mapping[str, str]] = []
        self._filename_splits: list[Mapping[str, str]] = []

    def add_column_labels(self, labels: Mapping[str, str]) -> None:
        self._store.replace_entries(COLUMN_ORIGIN, self._create_entries(labels, "`label_column`"), self._present_ids)

    def add_directory_labels(self) -> None:
        entries = self._create_entries(read_directory_labels(self._photos.paths), DIRECTORY_LABELS_LOCATION)
        self._store.replace_entries(DIRECTORY_ORIGIN, entries, self._present_ids)

    def extend_directory_labels(self) -> None:
        """In a run that is labeled by directory, label each new or moved photo whose directory is a known label.

        A directory such as `unsorted` does not become a label unless the call asks for directory labels again.
        """
        entries = self._store.get_entries(DIRECTORY_ORIGIN).values()
        stored_labels = {annotation.label for entry in entries for annotation in entry.annotations}
        is_known = cache(self._components.label_resolver.is_known)
        labels = {}
        for name, label in read_directory_labels(self._photos.paths, allow_empty=True).items():
            paired_photo = self._diff.paired.get(self._diff.photo_ids[name])
            is_new_or_moved = paired_photo is None or paired_photo.name != name
            if is_new_or_moved and (label in stored_labels or is_known(label)):
                labels[name] = label
        self._store.replace_entries(DIRECTORY_ORIGIN, self._create_entries(labels, DIRECTORY_LABELS_LOCATION), ())

    def add_file(self, path: Path) -> None:
        origin = LabelOrigin.from_path(path.resolve(), self._photos.source.location.resolve())
        ids_by_name = self._get_ids_by_name(origin, path)
        annotations_by_name = self._read_file(path, ids_by_name)
        entries = {ids_by_name[name]: LabelEntry(name, values) for name, values in annotations_by_name.items()}
        if self._components.settings.annotated:  # an overridden file must not apply again later
            self._store.remove_photos(entries)
        self._store.replace_entries(origin, entries, self._present_ids)
        self._added_files.append(origin)

        current_names = {name: self._diff.records[photo_id].name for name, photo_id in ids_by_name.items()}
        column_splits = read_split_column(path, ids_by_name)
        self._column_splits.append({current_names[name]: split for name, split in column_splits.items()})
        if filename_split := find_split_in_name(path.stem) or find_split_in_name(path.parent.name):
            self._filename_splits.append({current_names[name]: filename_split for name in annotations_by_name})

    def get_splits(self) -> dict[str, str]:
        """Return the files' splits by photo name.

        A filename states a split only beside a file of another split, since tools name any lone export "train".
        """
        has_several_splits = len({split for splits in self._filename_splits for split in splits.values()}) > 1
        return merge_splits([*self._column_splits, *(self._filename_splits if has_several_splits else ())])

    def warn_retained_annotations(self) -> None:
        """Warn if earlier files still annotate photos that this call's files omit.

        A new version of a table cannot list a photo whose only row was deleted, so its old boxes would silently stay.
        """
        if not self._added_files:
            return
        photo_counts = Counter[str]()
        for origin in set(self._store.list_files()) - set(self._added_files):
            entries = self._store.get_entries(origin)
            photo_count = sum(bool(entries[photo_id].annotations) for photo_id in self._present_ids & entries.keys())
            if photo_count:
                photo_counts[origin.name] = photo_count
        if photo_counts:
            warnings.warn(
                f"{photo_counts.total():,} photos keep the annotations of {format_truncated_list(sorted(photo_counts))}"
                f", since the files passed now do not list them. To discard those, pass `annotations={RESET_LABELS!r}` "
                "before the files.",
                InputWarning,
                stacklevel=2,
            )

    def _get_ids_by_name(self, origin: LabelOrigin, path: Path) -> dict[str, str]:
        """Return photo ids by the names that the file is expected to use.

        A photo that was renamed since `origin` labeled it goes by its former name, unless the file has the new one.
        """
        photo_ids = self._diff.photo_ids
        former_names = {
            photo_id: entry.photo
            for photo_id, entry in self._store.get_entries(origin).items()
            if photo_id in self._present_ids and entry.photo not in photo_ids
        }
        listed_names: Collection[str] = ()
        if former_names:
            with suppress(SketchpairError):  # the file is read again, and reports its problems then
                listed_names = self._read_file(path, photo_ids, warn=False)
        return {
            name if name in listed_names else former_names.get(photo_id, name): photo_id
            for name, photo_id in photo_ids.items()
        }

    def _read_file(self, path: Path, names: Collection[str], warn: bool = True) -> Mapping[str, tuple[Annotation, ...]]:
        components = self._components
        if components.settings.annotated:
            return read_annotations(
                path,
                self._photos.source.location,
                names,
                components.label_mapper,
                components.gallery.uses_quickdraw_semantics,
                warn=warn,
            ).annotations_by_photo
        labels = read_labels(path, names, components.label_resolver.resolve_labels, warn=warn)
        return {name: (label,) for name, label in labels.items()}

    def _create_entries(self, labels: Mapping[str, str], location: str) -> dict[str, LabelEntry]:
        """Convert labels by photo name to entries by photo id. An error names `location` as their origin."""
        annotations = self._components.label_resolver.resolve_labels(dict.fromkeys(labels.values(), location))
        return {self._diff.photo_ids[name]: LabelEntry(name, (annotations[label],)) for name, label in labels.items()}
