"""Brings a run up to date with its photos. Every check that can fail comes before the first write."""

import copy
import shutil
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain

from .. import __version__, progress
from ..errors import RunLockedError, RunMismatchError, UnreadableImageError, format_truncated_list
from ..images.decode import MIN_SIZE
from ..io.locks import lock_directory
from ..io.outputs import prepare_output_directory
from ..runs.diff import PairedPhoto, RunDiff, load_objects
from ..runs.directory import SPLITS_DIRECTORY, has_manifest
from ..runs.jobs import PairingJob, PhotoResult, ResultBatch
from ..runs.manifest import ALGORITHM_VERSION, RunManifest
from ..runs.object_identity import merge_objects
from ..runs.registry import PhotoRecord, save_registry
from ..runs.report.page import write_report
from ..runs.resume_checks import check_boxes
from ..runs.run import Run
from ..runs.settings import PairingSettings
from ..runs.split_store import SplitStore
from ..runs.summary import MAX_LISTED_UNDRAWN_CLASSES
from ..runs.writer import RunWriter
from ..runtime.cpu import limit_blas_threads
from ..sketches.provenance import Attribution
from ..sources.indexed import COPIES_DIRECTORY, INDEX_FILENAME, CopyStore, IndexedSource
from ..sources.source import decode_non_blank
from ..sources.stated_splits import TRAIN_SPLIT
from .components import PipelineComponents
from .corrections import upgrade_corrections
from .executors import ExecutorConfig
from .inputs import PhotoInput
from .labels import ResolvedLabels
from .splits import assign_splits


@dataclass(frozen=True)
class UpdateRequest:
    """The inputs of one `pair` call.

    Attributes:
        previous_run: The run to continue, or None to start a new one.
        photos: The photos, and the run's directory.
        diff: How `photos` differ from those of `previous_run`.
        labels: The labels or annotations that apply.
        stated_splits: The splits that the input states, by photo name.
        attribution: The `credit` and `licence` options.
        executor_config: Where to run the jobs.
        drop_missing: Whether to delete the rows of inaccessible photos, and unused copies.
        upgrade: Whether a run of another algorithm version may be paired again.
    """

    previous_run: Run | None
    photos: PhotoInput
    diff: RunDiff
    labels: ResolvedLabels
    stated_splits: Mapping[str, str]
    attribution: Attribution
    executor_config: ExecutorConfig
    drop_missing: bool
    upgrade: bool

    @property
    def has_other_algorithm_version(self) -> bool:
        """Whether another version of the algorithm paired `previous_run`."""
        return self.previous_run is not None and self.previous_run.manifest.algorithm_version != ALGORITHM_VERSION


@dataclass(frozen=True)
class _UpdatePlan:
    """The changes to a run. Mappings are by photo id.

    Attributes:
        dropped_photos: Photos whose rows are deleted. Those that are also pending get new rows.
        updated_photos: Photos that keep their rows, with their new name and caption.
        pending_ids: Photos to pair.
        skip_reasons: Photos to skip.
    """

    dropped_photos: dict[str, PairedPhoto]
    updated_photos: dict[str, PairedPhoto]
    pending_ids: list[str]
    skip_reasons: dict[str, str]


def update_run(components: PipelineComponents, request: UpdateRequest) -> Run:
    """Pair the photos that are new or have changed, and drop those that are gone.

    Args:
        components: The pipeline and its settings.
        request: The inputs. If their run exists, the caller holds its lock.

    Returns:
        The finished run.

    Raises:
        InvalidArgumentError: An option that the run stores has the wrong type.
        InvalidInputError: A new box does not fit a photo that has pairs.
        RunMismatchError: The run has another algorithm version, and cannot be upgraded as requested.
        RunLockedError: Another process created the run first.
        OutputExistsError: The run's directory holds something else.
    """
    previous_run, photos = request.previous_run, request.photos
    check_boxes(request.diff, photos.source, request.labels.annotations)
    if previous_run and request.diff.paired and request.has_other_algorithm_version:
        if not request.upgrade:
            _check_unchanged(previous_run, _plan_update(components.settings, request), request)
            return Run.open(previous_run, photos.source.location)
        _check_all_accessible(previous_run, request)
    if has_manifest(photos.run_directory):
        return _apply_update(components, request)
    prepare_output_directory(photos.run_directory, "run")
    with lock_directory(photos.run_directory):
        if has_manifest(photos.run_directory):
            raise RunLockedError(f"Another process has just created {photos.run_directory}. Pair again to resume it.")
        return _apply_update(components, request)


def _apply_update(components: PipelineComponents, request: UpdateRequest) -> Run:
    settings, photos, diff = components.settings, request.photos, request.diff
    split_store = _open_split_store(settings, request)
    plan = _plan_update(settings, request, set(diff.paired) if request.has_other_algorithm_version else ())
    manifest = _create_manifest(components, request)
    manifest.check_types()
    if plan.pending_ids and not request.executor_config.ray_address:
        components.load_models(_create_jobs(request, plan.pending_ids, diff.records, {}))

    # Assigning splits can move or exclude a photo, so the plan is made again after it.
    eligible_ids = [
        photo_id
        for photo_id in diff.photo_ids.values()
        if photo_id not in plan.skip_reasons and photo_id not in diff.inaccessible
    ]
    assignment = assign_splits(split_store, settings, photos, request.stated_splits, diff, eligible_ids)
    moved_ids = {
        photo_id
        for photo_id in eligible_ids
        if photo_id in diff.paired and assignment.splits.get(photo_id) != diff.paired[photo_id].split
    }
    plan = _plan_update(settings, request, moved_ids | plan.dropped_photos.keys(), assignment.skip_reasons)
    records = _collect_records(request, plan)
    jobs = _create_jobs(request, plan.pending_ids, records, assignment.splits)
    skipped_results = [
        PhotoResult(records[photo_id].name, skip_reason=reason) for photo_id, reason in plan.skip_reasons.items()
    ]

    # The registry is saved first, since the labels, the splits and the rows all refer to its ids.
    save_registry(photos.run_directory, records.values())
    request.labels.store.save(photos.run_directory)
    if len(settings.splits) > 1:
        split_store.save()
    else:
        shutil.rmtree(photos.run_directory / SPLITS_DIRECTORY, ignore_errors=True)
    writer = _start_writing(request, plan, manifest)
    _run_jobs(writer, components, request.executor_config, jobs, skipped_results)
    if request.previous_run:
        upgrade_corrections(writer.run, components)
    return _finish_run(writer, components, request, plan)


def _open_split_store(settings: PairingSettings, request: UpdateRequest) -> SplitStore:
    """Return the run's stored splits, or an empty store if the run is new or its split options have changed."""
    directory = request.photos.run_directory / SPLITS_DIRECTORY
    if request.previous_run:
        stored_settings = request.previous_run.manifest.settings
        if stored_settings.splits == settings.splits and stored_settings.group_by == settings.group_by:
            return SplitStore.load(directory)
    return SplitStore(directory)


def _plan_update(
    settings: PairingSettings,
    request: UpdateRequest,
    extra_stale_ids: Collection[str] = (),
    extra_skip_reasons: Mapping[str, str] | None = None,
) -> _UpdatePlan:
    """Plan the changes that the diff and the labels require, and those of the `extra_` arguments.

    An inaccessible photo keeps its rows unless `drop_missing` is set, since they could not be made again.
    """
    diff = request.diff
    stale_ids = {*extra_stale_ids, *diff.deleted_ids, *diff.modified_ids}
    if request.drop_missing:
        stale_ids.update(diff.inaccessible)
    updated_photos, pending_ids, skip_reasons = {}, [], dict(extra_skip_reasons or {})
    for name, photo_id in diff.photo_ids.items():
        paired_photo = diff.paired.get(photo_id)
        if photo_id not in stale_ids:
            if photo_id in diff.inaccessible:
                continue
            if paired_photo and request.labels.matches_digest(photo_id, paired_photo.annotations_digest):
                current_photo = replace(paired_photo, name=name, caption=request.photos.source.get_photo(name).caption)
                if current_photo != paired_photo:
                    updated_photos[photo_id] = current_photo
                continue
        stale_ids.add(photo_id)
        if settings.annotated and (reason := request.labels.get_skip_reason(photo_id)):
            skip_reasons[photo_id] = reason
        if photo_id not in skip_reasons:
            pending_ids.append(photo_id)
    dropped_photos = {photo_id: photo for photo_id, photo in diff.paired.items() if photo_id in stale_ids}
    return _UpdatePlan(dropped_photos, updated_photos, pending_ids, skip_reasons)


def _create_manifest(components: PipelineComponents, request: UpdateRequest) -> RunManifest:
    previous_manifest = request.previous_run.manifest if request.previous_run else None
    undrawn_counts = Counter(
        class_name
        for photo_id in request.diff.photo_ids.values()
        for class_name in request.labels.undrawn_classes.get(photo_id, ())
    )
    similar_categories = components.find_similar_categories(
        [label for label, _ in undrawn_counts.most_common(MAX_LISTED_UNDRAWN_CLASSES)]
    )
    attribution = request.attribution
    if previous_manifest:
        attribution = attribution.with_defaults(previous_manifest.attribution)
    return RunManifest(
        settings=components.resolved_settings,
        package_version=__version__,
        encoder_name=components.encoder.name,
        encoder_path=components.settings.encoder,
        sketches_path=components.settings.sketches,
        attribution=attribution.with_defaults(components.gallery.attribution),
        columns=request.photos.columns,
        next_shard_index=previous_manifest.next_shard_index if previous_manifest else 0,
        undrawn_counts=dict(undrawn_counts),
        nearest_categories={label: categories[0] for label, categories in similar_categories.items()},
    )


def _collect_records(request: UpdateRequest, plan: _UpdatePlan) -> dict[str, PhotoRecord]:
    """Return the registry's records by photo id. They retain dropped rows' objects, so new rows inherit the ids."""
    records = dict(request.diff.records)
    if request.previous_run:
        for photo_id, objects in load_objects(request.previous_run, plan.dropped_photos).items():
            records[photo_id] = replace(records[photo_id], objects=merge_objects(records[photo_id].objects, objects))
    return records


def _create_jobs(
    request: UpdateRequest, photo_ids: Sequence[str], records: Mapping[str, PhotoRecord], splits: Mapping[str, str]
) -> list[PairingJob]:
    """Create a job for each of `photo_ids`. With empty `splits`, the jobs serve only to load models."""
    reviews = request.previous_run.read_reviews() if request.previous_run and splits else {}
    rejected_object_ids = {
        photo_id: tuple(object_id for object_id, object_review in review.objects.items() if object_review.is_rejected)
        for photo_id, review in reviews.items()
    }
    return [
        PairingJob(
            request.photos.source.get_photo(records[photo_id].name),
            request.labels.annotations.get(photo_id, ()),
            splits.get(photo_id, TRAIN_SPLIT),
            photo_id=photo_id,
            known_objects=records[photo_id].objects,
            rejected_object_ids=rejected_object_ids.get(photo_id, ()),
            fingerprint=request.diff.new_fingerprints.get(photo_id),
        )
        for photo_id in photo_ids
    ]


def _start_writing(request: UpdateRequest, plan: _UpdatePlan, manifest: RunManifest) -> RunWriter:
    """Mark the run as unfinished, and drop or update its existing rows."""
    source, run_directory = request.photos.source, request.photos.run_directory
    # Until the old rows are gone the run keeps its old version, so that an interrupted upgrade cannot mix two.
    interim_manifest = manifest
    if request.previous_run:
        previous_manifest = request.previous_run.manifest
        interim_manifest = copy.replace(
            manifest, algorithm_version=previous_manifest.algorithm_version, settings=previous_manifest.settings
        )
    writer = RunWriter(run_directory, source.location, interim_manifest, request.diff.obsolete_shards)
    if isinstance(source, IndexedSource):
        source.save(run_directory)
    else:
        (run_directory / INDEX_FILENAME).unlink(missing_ok=True)
    writer.drop_photos(plan.dropped_photos)
    writer.update_photos(plan.updated_photos)
    writer.update_manifest(algorithm_version=manifest.algorithm_version, settings=manifest.settings)
    return writer


def _run_jobs(
    writer: RunWriter,
    components: PipelineComponents,
    executor_config: ExecutorConfig,
    jobs: Sequence[PairingJob],
    skipped_results: Sequence[PhotoResult],
) -> None:
    """Write each batch of results as it arrives. Finished batches are committed even after an error or Ctrl-C."""
    executor = executor_config.create_executor(components, len(jobs))
    try:
        with (
            progress.track_progress("Pairing", len(jobs) + len(skipped_results)) as advance,
            limit_blas_threads(),
            closing(executor.run_jobs(components, jobs)) as batches,
        ):
            for batch in chain([ResultBatch.from_results(skipped_results)], batches):
                writer.add_batch(batch)
                advance(len(batch.names))
    finally:
        writer.commit()


def _finish_run(writer: RunWriter, components: PipelineComponents, request: UpdateRequest, plan: _UpdatePlan) -> Run:
    photos, diff = request.photos, request.diff
    if photos.source.location == photos.run_directory / COPIES_DIRECTORY:
        copy_store = CopyStore(photos.run_directory)
        if request.drop_missing:
            copy_store.delete_unused()
        writer.update_manifest(retained_copy_count=len(copy_store.list_unused()))
    missing_paths = [
        path
        for photo_id, path in diff.inaccessible.items()
        if photo_id in diff.paired and photo_id not in plan.dropped_photos
    ]
    run = writer.finish(missing_paths, components.gallery.skipped)
    write_report(run)
    return run


def _check_unchanged(run: Run, plan: _UpdatePlan, request: UpdateRequest) -> None:
    """Refuse to change a run of another algorithm version. A skipped file that is still unusable is no change."""
    skip_reasons = run.skipped

    def is_pairable(photo_id: str) -> bool:
        name = request.diff.records[photo_id].name
        if name in skip_reasons:
            try:
                decode_non_blank(request.photos.source.get_photo(name), MIN_SIZE)
            except UnreadableImageError:
                return False
        return True

    changes_rows = plan.dropped_photos or plan.updated_photos or not run.manifest.is_complete
    if changes_rows or any(map(is_pairable, plan.pending_ids)):
        raise RunMismatchError(
            f"{run.folder} was paired by algorithm version {run.manifest.algorithm_version}, and this release has "
            f"version {ALGORITHM_VERSION}. Pass `upgrade=True` to pair all its photos again, which keeps their splits, "
            "labels and review decisions, or choose another `out`."
        )


def _check_all_accessible(run: Run, request: UpdateRequest) -> None:
    diff = request.diff
    paths = sorted({path for photo_id, path in diff.inaccessible.items() if photo_id in diff.paired})
    if paths and not request.drop_missing:
        raise RunMismatchError(
            f"`upgrade=True` pairs every photo of {run.folder} again, but {format_truncated_list(paths)} cannot be "
            "read. Restore those, or pass `drop_missing=True` to delete their pairs."
        )
