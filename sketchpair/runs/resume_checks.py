"""Checking that a call may resume a run that has pairs. The checks write nothing, so a refusal changes nothing."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import InvalidInputError, RunMismatchError, UnreadableImageError, format_truncated_list
from ..gallery.gallery import QUICKDRAW_NAME, GalleryPaths, includes_quickdraw
from ..images.decode import MIN_SIZE
from ..io.storage import to_path_list
from ..models.encoders.encoder import SHIPPED_ENCODERS, find_encoder
from ..sources.annotation import Annotation, compute_annotations_digest, project_annotations
from ..sources.indexed import COPIES_DIRECTORY
from ..sources.source import Source
from .diff import RunDiff
from .manifest import ALGORITHM_VERSION
from .run import Run
from .settings import ResolvedSettings


def check_same_photos(run: Run, diff: RunDiff, images: Path, drop_missing: bool) -> None:
    """Refuse a source that appears to be another collection than the run's.

    Args:
        run: The run to resume.
        diff: Its comparison with the source.
        images: The source's resolved location.
        drop_missing: Whether the user has agreed to delete the pairs of absent photos.

    Raises:
        RunMismatchError: The source is elsewhere and is not the moved collection, or it lacks too many photos.
    """
    paired_count = len(diff.paired)
    absent_ids = diff.deleted_ids | (diff.inaccessible.keys() & diff.paired.keys())
    source_name = str(images)
    if not run.has_images_location(images):
        unchanged_count = len(diff.paired.keys() - absent_ids - diff.modified_ids)
        has_moved = not run.images.exists() and 2 * unchanged_count > paired_count
        if not has_moved:
            raise RunMismatchError(f"{run.folder} is a run of {run.images}, not of {images}. Choose another `out`.")
        lacks_too_many = bool(absent_ids)
    elif images == (run.folder / COPIES_DIRECTORY).resolve():
        # Every dataset and list has this location, so only the overlap tells two of them apart.
        lacks_too_many = bool(absent_ids) and 2 * len(absent_ids) >= paired_count
        source_name = "The dataset"
    else:
        lacks_too_many = paired_count > 1 and len(diff.deleted_ids) == paired_count
    if lacks_too_many and not drop_missing:
        names = sorted(diff.paired[photo_id].name for photo_id in absent_ids)
        raise RunMismatchError(
            f"{source_name} lacks {len(absent_ids):,} of the {paired_count:,} photos of {run.folder}: "
            f"{format_truncated_list(names)}. Choose another `out`, or pass `drop_missing=True` to delete their pairs."
        )


def check_same_settings(run: Run, settings: ResolvedSettings, sketches: GalleryPaths, encoder: str | None) -> None:
    """Refuse settings that differ from the run's.

    Another algorithm version has other models and reads galleries differently, so their digests are not compared.
    Nor is `fit`, since an upgrade places sketches again. A gallery or an encoder of the user's must still be passed.

    Args:
        run: The run to resume.
        settings: The settings of this call.
        sketches: The `sketches` argument of this call.
        encoder: The `encoder` argument of this call.

    Raises:
        RunMismatchError: A setting differs.
    """
    manifest = run.manifest
    ignored_names = {"fit"} if manifest.settings.match == "edges" else set()  # there, `fit` has no effect
    if manifest.algorithm_version != ALGORITHM_VERSION:
        ignored_names |= {"photo_model", "fit"}
        if encoder or manifest.encoder_name in SHIPPED_ENCODERS:
            ignored_names.add("encoder")
        if _count_galleries(sketches) == _count_galleries(manifest.sketches_path):
            ignored_names |= {"sketches"} if includes_quickdraw(sketches) else {"sketches", "per_category", "keep"}
    names = [name for name in ResolvedSettings.__struct_fields__ if name not in ignored_names]
    if changes := describe_changed_settings(manifest.settings, settings, names):
        raise RunMismatchError(
            f"{run.folder} was made with other settings ({'; '.join(changes)}). Choose another `out`."
        )


def describe_changed_settings(stored: ResolvedSettings, current: ResolvedSettings, names: Collection[str]) -> list[str]:
    """Return a phrase for each of the fields `names` that differs. It describes what the run was made with."""
    return [
        _describe_change(name, getattr(stored, name), getattr(current, name))
        for name in names
        if getattr(stored, name) != getattr(current, name)
    ]


def check_boxes(diff: RunDiff, source: Source, annotations: Mapping[str, Sequence[Annotation]]) -> None:
    """Refuse a new box that would delete a photo's pairs and could not give it new ones.

    Args:
        diff: The comparison of the run with `source`.
        source: Where the photos are read.
        annotations: By photo id.

    Raises:
        InvalidInputError: A new box does not fit a paired photo whose content is unchanged.
    """
    unchanged_ids = diff.paired.keys() - diff.modified_ids - diff.deleted_ids - diff.inaccessible.keys()
    for photo_id in sorted(annotations.keys() & unchanged_ids, key=lambda photo_id: diff.records[photo_id].name):
        photo_annotations, name = annotations[photo_id], diff.records[photo_id].name
        is_new = compute_annotations_digest(photo_annotations) != diff.paired[photo_id].annotations_digest
        if is_new and any(annotation.box for annotation in photo_annotations):
            try:
                project_annotations(photo_annotations, source.get_photo(name).decode(MIN_SIZE))
            except UnreadableImageError as error:
                raise InvalidInputError(f"{name}: {error}. Give boxes in pixels of the upright photo.") from error


def _count_galleries(paths: GalleryPaths) -> tuple[bool, int]:
    """Return whether `paths` includes Quick, Draw!, and the number of other galleries."""
    return includes_quickdraw(paths), sum(path != QUICKDRAW_NAME for path in to_path_list(paths))


def _describe_change(name: str, stored_value: Any, current_value: Any) -> str:
    match name:
        case "encoder":
            shipped_encoder = find_encoder(stored_value)
            return f"another encoder (`encoder={shipped_encoder.name!r}`)" if shipped_encoder else "another encoder"
        case "photo_model":
            return "another photo model"
        case "sketches":
            return "other sketches"
        case "annotated":
            return "objects from `annotations`" if stored_value else "objects not from `annotations`"
        case "uses_stated_splits":
            return "splits that the input stated" if stored_value else "splits that the input did not state"
        case _:
            return f"`{name}` {_format_value(stored_value)}, not {_format_value(current_value)}"


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        value = tuple(f"{key}={item}" for key, item in value.items())
    if isinstance(value, tuple):
        return ",".join(value) or "none"
    return str(value)
