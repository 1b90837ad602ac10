"""Annotation files: every object of a photo, with its class and its box or mask.

`read_annotations` detects the format, matches its entries to photos and maps its classes to categories.

coco, yolo, voc, csv_table: One reader for each format.
label_studio: Corrections for Label Studio's COCO export.
parsing: The records that readers return, and the parsers that they share.
photo_matching: Which photo an entry belongs to.
"""

import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from pathlib import Path

from ...categories import ClassMapper, LabelMapper
from ...errors import InputWarning, InvalidInputError, format_truncated_list
from ...io.storage import PathLike
from ...io.walking import walk_files
from ..annotation import Annotation
from . import coco, csv_table, label_studio, voc, yolo
from .parsing import ExcludedAnnotation, ParsedAnnotations
from .photo_matching import match_entries_to_photos

MIN_SCORE = 0.5  # of a detection that is kept
# The formats in which one file annotates many photos, by suffix.
_FILE_READERS: dict[str, Callable[[Path, Collection[str]], ParsedAnnotations]] = {
    ".json": coco.read_coco,
    ".csv": csv_table.read_csv,
    ".tsv": csv_table.read_csv,
}
_LABEL_STUDIO_NOTES_FILENAME = "notes.json"  # part of its YOLO export


@dataclass(frozen=True)
class AnnotationSet:
    """The result of `read_annotations`.

    Attributes:
        annotations_by_photo: The objects of each photo that the files list: an empty tuple if it has none. An object
            whose class matches no category has a label and no category.
        class_names: Every class that the files declare or use.
        class_mapper: Maps those classes to the gallery's categories.
    """

    annotations_by_photo: dict[str, tuple[Annotation, ...]]
    class_names: set[str]
    class_mapper: ClassMapper


def read_annotations(
    path: PathLike,
    images: Path,
    photo_names: Collection[str],
    label_mapper: LabelMapper,
    uses_quickdraw_semantics: bool = True,
    *,
    warn: bool = True,
) -> AnnotationSet:
    """Read the annotated objects of some photos.

    Args:
        path: A COCO JSON file, a CSV file, or a directory of YOLO or Pascal VOC files.
        images: The directory that `photo_names` are relative to, or a single photo.
        photo_names: The photos' POSIX paths.
        label_mapper: The gallery's categories and the user's label map.
        uses_quickdraw_semantics: Whether the gallery's categories mean what Quick, Draw!'s players drew.
        warn: Whether to warn of the files and entries that are not used.

    Raises:
        InvalidInputError: If `path` is malformed, is ambiguous, matches no photo or does not fit in memory.
    """
    path = Path(path).expanduser()

    def report_unused(message: str) -> None:
        if warn:
            warnings.warn(message, InputWarning, stacklevel=2)

    with suppress(MemoryError):  # leaving this block frees what was read, so that the error can be built
        return _read_annotation_set(path, images, photo_names, label_mapper, uses_quickdraw_semantics, report_unused)
    raise InvalidInputError(f"{path} is too large for the available memory. Split it, and pair each part's photos.")


def _read_annotation_set(
    path: Path,
    images: Path,
    photo_names: Collection[str],
    label_mapper: LabelMapper,
    uses_quickdraw_semantics: bool,
    report_unused: Callable[[str], None],
) -> AnnotationSet:
    parsed = _parse_path(path, photo_names, report_unused)
    raw_annotations = {}
    for name, entry in match_entries_to_photos(parsed.entries, images, photo_names, path, report_unused).items():
        raw_annotations[name] = entry.load()
        if entry.has_pre_rotation_size:
            photo_path = images if images.is_file() else images / name
            raw_annotations[name] = label_studio.convert_to_upright(raw_annotations[name], photo_path)

    used_classes = {item.label for item in chain.from_iterable(raw_annotations.values()) if item.label}
    class_names = {*parsed.class_names, *used_classes}
    class_mapper = ClassMapper(label_mapper, class_names, uses_quickdraw_semantics)
    get_candidates = cache(class_mapper.get_candidate_categories)
    if used_classes and all(name.isdecimal() and not get_candidates(name) for name in used_classes):
        raise InvalidInputError(
            f"{path} has its classes as numbers ({format_truncated_list(sorted(used_classes, key=int))}), not names. "
            "Name them with `label_map='0=person,16=dog'` or, for YOLO, add their data.yaml or classes.txt."
            f"{parsed.numbering_hint}"
        )

    def assign_category(annotation: Annotation) -> Annotation:
        candidates = get_candidates(annotation.label) if annotation.label else ()
        choices = candidates if len(candidates) > 1 else None
        return replace(annotation, category=next(iter(candidates), None), choices=choices)

    if counts := _count_exclusions(chain.from_iterable(raw_annotations.values())):
        report_unused(f"{path}: left out {'; '.join(f'{reason}: {count:,}' for reason, count in counts.items())}.")
    annotations_by_photo = {}
    for name in list(raw_annotations):  # popping keeps only one copy of the annotations in memory
        included = (annotation for annotation in raw_annotations.pop(name) if not _get_exclusion_reason(annotation))
        annotations_by_photo[name] = tuple(map(assign_category, included))
    return AnnotationSet(annotations_by_photo, class_names, class_mapper)


def _count_exclusions(annotations: Iterable[Annotation]) -> Counter[str]:
    return Counter(reason for annotation in annotations if (reason := _get_exclusion_reason(annotation)))


def _get_exclusion_reason(annotation: Annotation) -> str | None:
    if isinstance(annotation, ExcludedAnnotation):
        return annotation.reason
    if annotation.confidence is not None and annotation.confidence < MIN_SCORE:
        return f"detections that score under {MIN_SCORE}"
    box = annotation.box
    return None if box and box[2] > box[0] and box[3] > box[1] else "boxes with no positive width or height"


def _parse_path(path: Path, photo_names: Collection[str], report_unused: Callable[[str], None]) -> ParsedAnnotations:
    """Parse a file, or one format of a directory: Pascal VOC before YOLO, and either before a JSON or CSV file."""

    def report_other_formats(format_name: str, other_files: Collection[Path]) -> None:
        if other_files:
            report_unused(
                f"{path} is read as {format_name}. Ignored files of other formats: {len(other_files):,} "
                f"({format_truncated_list(file.name for file in other_files)})."
            )

    if path.is_file() and path.suffix.lower() in _FILE_READERS:
        return _FILE_READERS[path.suffix.lower()](path, photo_names)
    root = path.parent if path.is_file() and path.suffix.lower() in yolo.YAML_SUFFIXES else path
    files = list(walk_files(root))
    voc_files = [(name, file) for name, file in files if file.suffix.lower() == ".xml"]
    yolo_files = [(name, file) for name, file in files if yolo.is_label_file(file)]
    dataset_files = [
        file for _, file in files if file.suffix.lower() in _FILE_READERS and file.name != _LABEL_STUDIO_NOTES_FILENAME
    ]
    if voc_files:
        report_other_formats("Pascal VOC", dataset_files + [file for _, file in yolo_files if yolo.has_labels(file)])
        return voc.read_voc(voc_files)
    if yolo_files and (not dataset_files or any(yolo.has_labels(file) for _, file in yolo_files)):
        report_other_formats("YOLO", dataset_files)
        return yolo.read_yolo(root, yolo_files)
    if len(dataset_files) == 1:
        return _parse_path(dataset_files[0], photo_names, report_unused)
    message = f"{path} must be a COCO JSON file, a directory of YOLO or Pascal VOC files, or a CSV with box columns."
    if dataset_files:
        message += f" It contains {format_truncated_list(file.name for file in dataset_files)}: pass each separately."
    raise InvalidInputError(message)
