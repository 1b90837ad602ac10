"""The entry points: `export_run` writes a run's pairs as files, and `to_dataset` loads them as a dataset."""

import shutil
import tempfile
import weakref
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..errors import InvalidArgumentError
from ..geometry import get_center_square
from ..io.cache import get_cache_directory
from ..io.outputs import check_inputs_outside, replace_directory_atomically
from ..io.storage import PathLike, Paths, to_path_list
from ..runs.run import Run
from ..runs.schema import Row
from ..sketches.provenance import Attribution
from ..sources.captions import read_captions
from ..sources.stated_splits import TRAIN_SPLIT
from .card import get_pair_kind, write_card
from .formats import get_writer_class
from .formats.parquet import build_pair_table
from .manifest import ExportManifest, ManifestQuality, ManifestSettings, ManifestStyle, write_manifest
from .model_terms import ModelUsage
from .photo_splits import PHOTO_COLUMNS, PhotoGroups, ResplitSelection
from .rendering import ExportStyle
from .samples import render_samples
from .selection import PairSelection


@dataclass(frozen=True)
class ExportSummary:
    """What `export_run` wrote and omitted.

    Attributes:
        folder: The export's directory.
        pairs: The number of pairs, or of scenes, in each split.
        photos: The number of photos in all splits.
        unsure: The number of objects omitted as unsure.
        low_quality: The number of pairs omitted for their quality.
        low_quality_scenes: The number of scenes omitted for theirs.
        traced: The number of `pairs` that are traced or, of scenes, that have a traced object.
        excluded: The number of pairs omitted because the review rejects them or `exclude` lists them.
        skipped: The number of files that the run could not pair.
        noun: What to call the unsure objects: "photos", or "objects" if a photo may have several.
        max_rows_per_photo: The largest number of rows that share a photo.
        off_center: The number of `pairs` whose placed sketch a crop to the photo's central square would cut.
        omissions: A message for each kind of input that the export lacks.
    """

    folder: Path
    pairs: dict[str, int]
    photos: int
    unsure: int
    low_quality: int
    low_quality_scenes: int
    traced: int
    excluded: int
    skipped: int
    noun: str
    max_rows_per_photo: int
    off_center: int
    omissions: tuple[str, ...]


def export_run(
    run: Run | PathLike,
    out: PathLike,
    format: str = "parquet",
    *,
    splits: str | Mapping[str, float] | None = None,
    include_unsure: bool = False,
    min_quality: float | None = None,
    traced: str = "none",
    exclude: Paths = None,
    images: PathLike | None = None,
    captions: Paths = None,
    with_edges: bool = False,
    with_masks: bool = False,
    credit: str | None = None,
    licence: str | None = None,
    device: str = "auto",
    warn: bool = True,
    **style: Any,
) -> ExportSummary:
    """Write a run's pairs as a dataset, with a dataset card.

    Args:
        run: A complete run, or its directory.
        out: The output directory, which appears only once it is complete. It may hold an unedited earlier export.
        format: "parquet", "imagefolder", "webdataset", "pix2pix", "img2img-turbo", "sbir" or "coco".
        splits: Such as "train=0.9,test=0.1", or the same as a mapping. Divides a run that has one split by photo,
            with near-duplicates together. "img2img-turbo" divides a run that has only a train split by default.
        include_unsure: Whether to keep the objects whose `confident` is False.
        min_quality: Pairs whose `quality` is lower are omitted, unless the review accepted or corrected their object.
            From 0 to 1. The default is DEFAULT_MIN_QUALITY or, with `include_unsure`, 0.
        traced: Which objects also get their traced sketch, which is not human: "none", "fill" for those that have no
            other pair left, or "add" for all.
        exclude: One CSV or several, of `photo` and `sketch_id`, with pairs to omit. An empty id omits the photo.
        images: The directory of the photos, if they have moved without the run.
        captions: One CSV or several, of photo and caption. These override `caption` and the run's captions.
        with_edges: Whether to add each photo's edge map.
        with_masks: Whether to add each object's mask, as an image with the size of the photo.
        credit: Who drew the sketches of a custom gallery. It overrides the run's.
        licence: The license of those sketches. It overrides the run's.
        device: Where edge maps are computed: "auto", "cpu" or "cuda".
        warn: Whether to issue a warning with the counts of what is omitted. The result has them either way.
        **style: Any of the following. One that is absent or None has the format's default.

            - `size`: The maximum of the photo's longer side in pixels, from 16 to 16384, or 0 for its native size.
            - `line_width`: In pixels, above 0 and at most 200. A range, (2, 8) or "2-8", gives each pair a width
              from it, which is the same in every export.
            - `ink`: "white" on black, or "black" on white.
            - `placed`: True puts each sketch on its object, and False centers it.
            - `square`: Crops the photo and the sketch to a square of `size` that holds the object and its ink: "photo"
              for the largest, and "subject" for a tight one. "none" does not crop.
            - `scenes`: True draws all objects of a photo together. `min_quality` applies to these images too.
            - `caption`: A template with the fields `{a}`, `{category}` and `{stem}`. The default is the photo's stored
              caption, or else a description of it.

    Returns:
        The counts of what was written and what was omitted.

    Raises:
        InvalidArgumentError: If an argument, or a combination of them, is invalid.
        InvalidInputError: If a photo is missing or has changed, or a CSV is malformed or does not match the run.
        RunMismatchError: If the run is incomplete, has no pair to export, lacks the traces that `traced` requests, or
            cannot be divided into `splits`.
        OutputExistsError: If `out` holds anything but an unedited export.
    """
    writer_class, output_directory = get_writer_class(format), Path(out)
    if (with_edges or with_masks) and not writer_class.supports_extra_images:
        parameter = "with_edges" if with_edges else "with_masks"
        raise InvalidArgumentError(f"`format={format!r}` cannot store edge maps or masks. Omit `{parameter}=True`.")
    run = Run.open(run, images)
    if splits is None and list(run.manifest.settings.splits) == [TRAIN_SPLIT]:
        splits = writer_class.default_splits
    filters: dict[str, Any] = {
        "include_unsure": include_unsure,
        "exclude": exclude,
        "min_quality": min_quality,
        "traced": traced,
        "scenes": bool(style.get("scenes")),
    }
    selection = PairSelection(run, **filters) if splits is None else ResplitSelection(run, splits, **filters)
    counts = selection.counts
    export_style = resolve_style(writer_class.default_style, style, captions, selection)
    attribution = Attribution(credit, licence)
    attribution.validate_sources(counts.sources)
    attribution = attribution.with_defaults(run.manifest.attribution)
    model_usage, settings = ModelUsage.from_run(run), run.manifest.settings

    pair_counts_by_split: Counter[str] = Counter()
    pair_counts_by_photo: Counter[str] = Counter()
    pair_counts_by_kind: Counter[str] = Counter()
    off_center_count = 0
    with replace_directory_atomically(output_directory, "export") as staging:
        check_inputs_outside(output_directory, "out", [run.folder, run.images])
        with ExitStack() as exit_stack:
            writer = writer_class(staging.path, exit_stack)
            for sample in render_samples(
                selection, export_style, with_edges, with_masks, device, writer_class.image_encoding
            ):
                writer.add_sample(sample)
                pair_counts_by_split[sample.split] += len(sample.sketch_pngs)
                pair_counts_by_photo[sample.first_row.photo] += len(sample.sketch_pngs)
                pair_counts_by_kind.update(map(get_pair_kind, sample.rows_by_pair))
                if export_style.placed and not export_style.square:
                    off_center_count += sum(map(_exceeds_center_square, sample.rows_by_pair))
            writer.finish(
                [*attribution.format_statements(counts.sources), *model_usage.format_statements(counts.sources)]
            )
        quality = ManifestQuality(selection.min_quality, counts.low_quality_pair_count, counts.low_quality_scene_count)
        manifest = ExportManifest(
            format=format,
            pair_counts=dict(sorted(pair_counts_by_split.items())),
            photo_count=counts.photo_count,
            sources=sorted(counts.sources),
            kind_counts=dict(pair_counts_by_kind),
            traced=traced,
            quality=quality if counts.judged_pair_count else None,
            settings=ManifestSettings(settings.k, settings.match, settings.edges),
            encoder_name=run.manifest.encoder_name,
            style=ManifestStyle(
                export_style.size, export_style.placed, export_style.ink, export_style.square, export_style.scenes
            ),
            data_files={split: writer_class.get_data_files_pattern(split) for split in sorted(pair_counts_by_split)},
            features=writer.features,
            attribution=attribution,
            model_usage=model_usage,
            shared_sketch_count=selection.shared_sketch_count,
            usage_example=writer_class.usage_example,
            content_digest=staging.compute_digest(),
        )
        first_object = next(iter(selection))
        write_card(staging.path, manifest, first_object.sketches)
        write_manifest(staging.path, manifest)
    if warn:
        selection.warn_omissions()
    return ExportSummary(
        folder=output_directory,
        pairs=manifest.pair_counts,
        photos=counts.photo_count,
        unsure=counts.unsure_object_count,
        low_quality=counts.low_quality_pair_count,
        low_quality_scenes=counts.low_quality_scene_count,
        traced=pair_counts_by_kind["traced"] + pair_counts_by_kind["partly_traced"],
        excluded=counts.excluded_pair_count,
        skipped=len(selection.run.skipped),
        noun=selection.object_noun,
        max_rows_per_photo=max(pair_counts_by_photo.values()),
        off_center=off_center_count,
        omissions=tuple(selection.describe_omissions()),
    )


def to_dataset(
    run: Run | PathLike,
    *,
    split: str | None = None,
    include_unsure: bool = False,
    min_quality: float | None = None,
    traced: str = "none",
    exclude: Paths = None,
    images: PathLike | None = None,
    captions: Paths = None,
    with_edges: bool = False,
    with_masks: bool = False,
    device: str = "auto",
    **style: Any,
) -> Any:
    """Return a run's pairs as a `datasets.Dataset`, and warn of what is omitted.

    Args:
        run: A complete run, or its directory.
        split: A split's name, or "all". By default the run's only split or, if it has several, "train".
        include_unsure: Whether to keep the objects whose `confident` is False.
        min_quality: Pairs whose `quality` is lower are omitted, unless the review accepted or corrected their object.
            From 0 to 1. The default is DEFAULT_MIN_QUALITY or, with `include_unsure`, 0.
        traced: Which objects also get their traced sketch, which is not human: "none", "fill" for those that have no
            other pair left, or "add" for all.
        exclude: One CSV or several, of `photo` and `sketch_id`, with pairs to omit. An empty id omits the photo.
        images: The directory of the photos, if they have moved without the run.
        captions: One CSV or several, of photo and caption. These override `caption` and the run's captions.
        with_edges: Whether to add each photo's edge map, as `edge_image`.
        with_masks: Whether to add each object's mask, as `mask_image`.
        device: Where edge maps are computed: "auto", "cpu" or "cuda".
        **style: `size`, `line_width`, `ink`, `placed`, `square`, `scenes` and `caption`, as for `export_run`. By
            default photos are at most 512 px, and sketches are placed, white on black.

    Returns:
        The rows of the Parquet export: `image`, `conditioning_image`, `text` and the run's columns. They are
        memory-mapped from a temporary file that is deleted when the program ends. The dataset's `train_test_split`
        keeps the rows of a photo and of its near-duplicates in one split.

    Raises:
        InvalidArgumentError: If an argument is invalid, or the run has no such split.
        InvalidInputError: If a photo is missing or has changed, or a CSV is malformed or does not match the run.
        RunMismatchError: If the run is incomplete, has no pair to export, or lacks the traces that `traced` requests.
    """
    import datasets

    from .grouped_dataset import GroupedDataset

    selection = PairSelection(
        Run.open(run, images),
        include_unsure,
        exclude,
        split,
        min_quality=min_quality,
        traced=traced,
        scenes=bool(style.get("scenes")),
    )
    selection.warn_omissions()
    export_style = resolve_style(ExportStyle(), style, captions, selection)
    get_cache_directory().mkdir(parents=True, exist_ok=True)
    path = Path(tempfile.mkdtemp(prefix="dataset-", dir=get_cache_directory())) / "pairs.arrow"
    # Derived datasets keep using the directory, so it lives as long as the `datasets` module: until exit.
    weakref.finalize(datasets, shutil.rmtree, path.parent, ignore_errors=True)
    tables = map(build_pair_table, render_samples(selection, export_style, with_edges, with_masks, device))
    first_table = next(tables)
    with pa.ipc.new_stream(str(path), first_table.schema) as stream_writer:
        for table in chain([first_table], tables):
            stream_writer.write_table(table)
    photo_groups = PhotoGroups(selection.run, selection.iterate_tables(PHOTO_COLUMNS))
    return GroupedDataset.from_dataset(datasets.Dataset.from_file(str(path)), photo_groups)


def resolve_style(
    default_style: ExportStyle, options: Mapping[str, Any], caption_paths: Paths, selection: PairSelection
) -> ExportStyle:
    """Return `default_style` with the `options` that are not None, and with the captions from `caption_paths`."""
    captions: dict[str, str] = {}
    for path in to_path_list(caption_paths):
        captions |= read_captions(path, selection.name_index)
    overrides = {name: value for name, value in options.items() if value is not None}
    if overrides.get("scenes"):
        overrides.setdefault("placed", True)
    if overrides.get("square") == "none":
        overrides["square"] = None
    return replace(default_style, captions=captions, **overrides)


def _exceeds_center_square(rows: Sequence[Row]) -> bool:
    """Return whether any placed sketch of `rows`, which share a photo, leaves the largest square at its center."""
    square = get_center_square(np.array([0, 0, rows[0].width, rows[0].height]))
    boxes = np.array([row.placed_strokes.box for row in rows])
    return bool((boxes[:, :2] < square[:2]).any() or (boxes[:, 2:] > square[2:]).any())
