"""The public entry points: `pair` for a run, `pair_image` for one photo, and `fetch` for offline use."""

import os
import threading
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import cachetools
from streamable import stream

from .. import progress
from ..categories import Vocabulary
from ..errors import InvalidArgumentError, RunSummaryWarning, UnreadableImageError
from ..gallery.gallery import open_gallery
from ..geometry import Box
from ..io.storage import PathLike, Paths, compute_digest, to_path_list
from ..models.edges import download_pidinet_checkpoint
from ..models.encoders.encoder import find_encoder
from ..models.photo_model import PhotoModel
from ..models.pretrained import PRETRAINED_MODELS
from ..runs.diff import compute_diff
from ..runs.directory import has_manifest
from ..runs.jobs import PairingJob
from ..runs.manifest import ALGORITHM_VERSION
from ..runs.resume_checks import check_same_photos, check_same_settings
from ..runs.run import Run
from ..runs.schema import Row
from ..runtime.backend import Backend
from ..runtime.cpu import limit_blas_threads
from ..sketches import DEFAULT_PER_CATEGORY
from ..sketches.provenance import Attribution
from ..sources.annotation import Annotation, check_pixel_box
from ..sources.datasets import read_image_bytes
from ..sources.indexed import BlobPhoto
from ..sources.records import ColumnNames
from .components import PipelineComponents, create_settings
from .executors import ExecutorConfig
from .inputs import PhotoInput, open_input
from .labels import RESET_LABELS, resolve_labels
from .splits import apply_stated_splits, check_split_options, collect_stated_splits
from .update import UpdateRequest, update_run

MAX_CACHED_COMPONENTS = 2  # sets of options whose models `pair_image` keeps loaded
DOWNLOAD_THREAD_COUNT = 8


def pair(
    images: Any,
    k: int = 5,
    out: PathLike | None = None,
    *,
    sketches: Paths = None,
    encoder: PathLike | None = None,
    match: str = "category",
    fit: str = "shape",
    objects: str | None = None,
    annotations: Paths = None,
    labels: Paths = None,
    label_map: PathLike | Mapping[str, str] | None = None,
    image_column: str | None = None,
    label_column: str | None = None,
    caption_column: str | None = None,
    categories: str | Sequence[str] = (),
    edges: str = "pidinet",
    per_category: int = DEFAULT_PER_CATEGORY,
    keep: float | None = None,
    splits: str | Mapping[str, float] | None = None,
    group_by: str | None = None,
    credit: str | None = None,
    licence: str | None = None,
    drop_missing: bool = False,
    upgrade: bool = False,
    device: str = "auto",
    precision: str = "fast",
    workers: int | None = None,
    ray: str | None = None,
    photo_model: PhotoModel | None = None,
) -> Run:
    """Find `k` human sketches for the main object, or for every object, of each photo.

    Calling it again with the same `out` resumes the run, and pairs only the photos that are new or have changed.

    Args:
        images: A directory, WebDataset shards, a Hub dataset's id, a `datasets` dataset or dictionary of them, or an
            iterable of PIL images, uint8 arrays, paths or files' bytes.
        k: The number of sketches for each object.
        out: The run's directory. By default it is under `runs/`, and named after `images`.
        sketches: One gallery or several to combine: each a file, a directory, a Hub id or "quickdraw", the default.
        encoder: A built-in encoder's name, a directory or a Hub id. The default is the run's, or else "distil", "byol"
            with `match="edges"`, or "pose" with a `photo_model`.
        match: "category" detects objects and searches their categories. "edges" compares the whole photo's edge map
            with the whole gallery.
        fit: "shape" rotates and deforms each sketch to its object. "box" only scales it to the object's box, mirrors
            it and makes quarter turns, and is refused with `match="edges"`.
        objects: "main" or "all". The default is "main", or "all" with `annotations`.
        annotations: One or more sources of boxes and masks that replace detection: COCO or Label Studio JSON, a
            directory of YOLO or VOC files, or a CSV. The run keeps them until "none" is passed.
        labels: One or more sources of categories: "folders" for the directory names, or a CSV of photo, category and
            box. The run keeps them until "none" is passed.
        label_map: Custom labels and their gallery categories: a mapping, "fox=dog,..." or a two-column CSV.
        image_column: A dataset's column of photos. The default is its only column of images.
        label_column: A dataset's column of categories.
        caption_column: A dataset's column of captions. The default is "caption", "text", "txt" or "prompt".
        categories: The only categories to choose from, as a sequence or separated by commas.
        edges: The edge detector: "pidinet", "pidinet-small", "pidinet-tiny" or "canny".
        per_category: The number of Quick, Draw! sketches to take from each category.
        keep: The fraction of Quick, Draw! sketches to use, most legible first. The default is 0.4, or 1 with
            `match="edges"`.
        splits: Each split's fraction, as a mapping or as "train=0.9,test=0.1". The default is the splits that the
            input states, or else "train" alone.
        group_by: "folder" keeps each directory's photos in one split.
        credit: Who drew the custom sketches, for the dataset card.
        licence: Their license, for the dataset card.
        drop_missing: Whether to delete what the run stores of missing, unreadable or removed photos.
        upgrade: Whether to pair a run of another algorithm version again. It keeps its splits, labels and reviews.
        device: "auto", "cpu" or "cuda".
        precision: "fast" is ONNX Runtime on a CPU and half precision on CUDA. "fp32" is plain PyTorch.
        workers: The number of worker processes. By default it follows from the cores, memory and number of photos.
        ray: A Ray cluster to run on: its address, "auto" or "local".
        photo_model: A model to use in place of SigLIP and the detectors.

    Returns:
        The finished run.

    Warns:
        InputWarning: For each part of the input that was ignored.
        RunSummaryWarning: Once, with the counts of what was skipped or is unsure.

    Raises:
        InvalidArgumentError: An option is invalid, or could have no effect.
        InvalidInputError: `images`, the gallery or a label file cannot be used.
        RunMismatchError: The run in `out` has other photos, other settings or another algorithm version.
        RunLockedError: Another process is updating the run.
        DownloadError: A model or a Quick, Draw! category could not be downloaded.
        WorkerError: Workers crashed too often. The run can be resumed.
    """
    executor_config = ExecutorConfig(device, ray, workers)
    with open_input(images, out, ColumnNames(image_column, label_column, caption_column)) as photos:
        previous_run = _open_previous_run(photos, bool(annotations), bool(labels))
        # A run with no results keeps its photo ids and labels, but does not constrain this call's settings.
        resumed_run = previous_run if previous_run and _has_results(previous_run) else None
        stored_settings = resumed_run.manifest.settings if resumed_run else None

        is_annotated = bool(annotations or (previous_run and previous_run.manifest.settings.annotated))
        settings = create_settings(
            k=k,
            sketches=sketches,
            encoder=encoder or _get_stored_encoder(resumed_run, match),
            match=match,
            fit=fit,
            objects=objects or _get_default_objects(resumed_run, is_annotated),
            annotated=is_annotated,
            edges=edges,
            categories=categories,
            label_map=label_map,
            per_category=per_category,
            keep=keep,
            splits="train=1" if splits is None else splits,
            group_by=group_by,
            photo_model=photo_model,
        )
        components = PipelineComponents(settings, executor_config.create_backend(precision), photo_model)
        components.check_options(has_labels=bool(labels or label_column))
        attribution = Attribution(credit, licence)
        attribution.validate_sources(components.gallery.sources)

        diff = compute_diff(previous_run, photos.source, photos.names, photos.positional_names)
        if resumed_run:
            check_same_photos(resumed_run, diff, photos.source.location.resolve(), drop_missing)

        label_paths = to_path_list(annotations if is_annotated else labels)
        resolved_labels = resolve_labels(photos, diff, components, label_paths, is_new_run=not previous_run)
        if RESET_LABELS in label_paths:
            photos = replace(photos, columns=replace(photos.columns, label=None))

        stated_splits = collect_stated_splits(photos, resolved_labels.splits, stored_settings)
        if splits is not None:
            check_split_options(settings, photos, resolved_labels.splits)
        else:
            settings = apply_stated_splits(settings, photos, stated_splits, stored_settings)
            if settings != components.settings:
                components = replace(components, settings=settings)
        if resumed_run:
            check_same_settings(resumed_run, components.resolved_settings, settings.sketches, settings.encoder)

        request = UpdateRequest(
            previous_run=previous_run,
            photos=photos,
            diff=diff,
            labels=resolved_labels,
            stated_splits=stated_splits,
            attribution=attribution,
            executor_config=executor_config,
            drop_missing=drop_missing,
            upgrade=upgrade,
        )
        run = update_run(components, request)
    if omissions := run.summary.list_omissions():
        warnings.warn(f"{run.folder}: {' '.join(omissions)}", RunSummaryWarning, stacklevel=2)
    return run


def _open_previous_run(photos: PhotoInput, has_annotations: bool, has_labels: bool) -> Run | None:
    """Return the run to continue. One with no results is replaced if it had other photos or another kind of label."""
    if not has_manifest(photos.run_directory):
        return None
    run = Run.open(photos.run_directory, for_writing=True)
    run.check_writable()
    has_other_label_kind = has_labels if run.manifest.settings.annotated else has_annotations
    if _has_results(run) or (run.has_images_location(photos.source.location) and not has_other_label_kind):
        return run
    return None


def _has_results(run: Run) -> bool:
    """Return whether `run` has pairs or reviews to protect. A failed first attempt has none, so it may be changed."""
    has_pairs = any(run.manifest.shard_row_counts.values()) if run.manifest.is_complete else bool(run.shards)
    return has_pairs or bool(run.read_reviews())


def _get_stored_encoder(run: Run | None, match: str) -> str | None:
    """Return the name of the shipped encoder that made `run`. An upgrade takes the current default instead."""
    if not run or run.manifest.algorithm_version != ALGORITHM_VERSION or run.manifest.settings.match != match:
        return None
    encoder = find_encoder(run.manifest.settings.encoder)
    return encoder.name if encoder else None


def _get_default_objects(run: Run | None, is_annotated: bool) -> str:
    if run and run.manifest.settings.annotated:
        return run.manifest.settings.objects
    return "all" if is_annotated else "main"


def pair_image(
    image: Any,
    k: int = 5,
    *,
    label: str | None = None,
    box: Sequence[float] | None = None,
    split: str = "train",
    sketches: Paths = None,
    encoder: PathLike | None = None,
    match: str = "category",
    fit: str = "shape",
    objects: str = "main",
    label_map: PathLike | Mapping[str, str] | None = None,
    categories: str | Sequence[str] = (),
    edges: str = "pidinet",
    per_category: int = DEFAULT_PER_CATEGORY,
    keep: float | None = None,
    splits: str | Mapping[str, float] = "train=1",
    device: str = "auto",
    precision: str = "fast",
    photo_model: PhotoModel | None = None,
) -> list[Row]:
    """Return the rows that `pair` would give one photo, without writing a run.

    The models of the last `MAX_CACHED_COMPONENTS` sets of options stay loaded between calls.

    Args:
        image: A PIL image, a uint8 array, a path or a file's bytes.
        k: The number of sketches for each object.
        label: The main object's category or name, or a key of `label_map`. By default it is predicted.
        box: The main object's x0, y0, x1, y1, in pixels of the upright photo. By default it is detected.
        split: The one of `splits` to take sketches from.
        sketches: One gallery or several to combine: each a file, a directory, a Hub id or "quickdraw", the default.
        encoder: A built-in encoder's name, a directory or a Hub id. The default is as for `pair`.
        match: "category" or "edges", as for `pair`.
        fit: "shape" or "box", as for `pair`.
        objects: "main" or "all".
        label_map: Custom labels and their gallery categories: a mapping, "fox=dog,..." or a two-column CSV.
        categories: The only categories to choose from, as a sequence or separated by commas.
        edges: The edge detector: "pidinet", "pidinet-small", "pidinet-tiny" or "canny".
        per_category: The number of Quick, Draw! sketches to take from each category.
        keep: The fraction of Quick, Draw! sketches to use, most legible first. The default is as for `pair`.
        splits: Each split's fraction of the sketches, as a mapping or as "train=0.9,test=0.1".
        device: "auto", "cpu" or "cuda".
        precision: "fast" or "fp32", as for `pair`.
        photo_model: A model to use in place of SigLIP and the detectors.

    Returns:
        `k` rows for each object, best first. An unsure photo gets rows too, so check `confident`.

    Raises:
        InvalidArgumentError: `box`, `split` or another option is invalid, or could have no effect.
        UnreadableImageError: `pair` would skip the photo.
        DownloadError: A model or a Quick, Draw! category could not be downloaded.
    """
    annotation = Annotation(box=None if box is None else _parse_box(box))
    settings = create_settings(
        k=k,
        sketches=sketches,
        encoder=encoder,
        match=match,
        fit=fit,
        objects=objects,
        edges=edges,
        categories=categories,
        label_map=label_map,
        per_category=per_category,
        keep=keep,
        splits=splits,
        photo_model=photo_model,
    )
    components = _load_components(PipelineComponents(settings, Backend(device, precision), photo_model))
    has_labels = label is not None or box is not None
    components.check_options(has_labels)
    if split not in settings.splits:
        raise InvalidArgumentError(f"`split` must be one of `splits` ({', '.join(settings.splits)}), got {split!r}")
    if label is not None:
        label = str(label)
        annotation = replace(components.label_resolver.resolve_labels({label: "`label`"})[label], box=annotation.box)

    photo = BlobPhoto("photo", read_image_bytes(image, compression=0))
    job = PairingJob(photo, (annotation,) if has_labels else (), split)
    with limit_blas_threads():
        (result,) = components.pipeline.pair_batch([job], with_previews=False)
    if result.skip_reason:
        raise UnreadableImageError(f"The photo cannot be paired: {result.skip_reason}.")
    return result.rows


def _parse_box(box: Sequence[float]) -> Box:
    advice = "Pass four numbers x0, y0, x1, y1, in pixels of the upright photo."
    values = () if isinstance(box, str | bytes) else box  # "1299" would unpack into four numbers
    try:
        x0, y0, x1, y1 = map(float, values)
    except (TypeError, ValueError, OverflowError) as error:
        single_line_repr = " ".join(repr(box).split())
        raise InvalidArgumentError(f"`box`: got {single_line_repr:.80}. {advice}") from error
    check_pixel_box((x0, y0, x1, y1), "`box`", advice, InvalidArgumentError)
    return x0, y0, x1, y1


def _get_cache_key(components: PipelineComponents) -> Hashable:
    """The key has the process id because a runtime's threads do not survive a fork: a child must load again."""
    settings_digest = compute_digest(components.settings.to_json())
    return os.getpid(), settings_digest, components.backend, id(components.photo_model)


@cachetools.cached(cachetools.LRUCache(MAX_CACHED_COMPONENTS), _get_cache_key, condition=threading.Condition())
def _load_components(components: PipelineComponents) -> PipelineComponents:
    """Return `components` with their models loaded, or equivalent ones from an earlier call."""
    components.check_options(has_labels=False)
    components.load_models()
    return components


def fetch(
    categories: Sequence[str] = (),
    per_category: int = DEFAULT_PER_CATEGORY,
    edges: str = "pidinet",
    photo_model: bool = True,
    *,
    sketches: Paths = None,
) -> None:
    """Download everything that `pair` needs into the caches, for a machine that will be offline.

    Args:
        categories: The categories to download. The default is all of them.
        per_category: The number of sketches to download from each category.
        edges: The edge detector whose weights to download. "canny" has none.
        photo_model: Whether to download SigLIP and the two detectors.
        sketches: The galleries, as for `pair`. Quick, Draw! is downloaded only if it is among them.

    Raises:
        InvalidArgumentError: A category or `edges` is unknown.
        InvalidInputError: A custom gallery cannot be used.
        DownloadError: A download failed.
    """
    gallery = open_gallery(sketches, per_category)
    resolved_names = Vocabulary(gallery.object_categories).resolve_labels(dict.fromkeys(categories, "`categories`"))
    names = list(resolved_names.values()) or gallery.categories
    downloads = stream(names).map(gallery.download_category, concurrency=DOWNLOAD_THREAD_COUNT)
    with progress.track_progress("Fetching sketches", len(names)) as advance:
        for _ in downloads:
            advance(1)
    if edges != "canny":
        download_pidinet_checkpoint(edges)
    if photo_model:
        for model in PRETRAINED_MODELS:
            model.download()
