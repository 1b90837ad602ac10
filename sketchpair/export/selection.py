"""Selecting the pairs of a run to export, and counting those that are omitted."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from itertools import groupby
from operator import attrgetter, itemgetter

import pyarrow as pa

from ..errors import InputWarning, InvalidArgumentError, RunMismatchError
from ..io.storage import Paths, to_path_list
from ..runs.quality import DEFAULT_MIN_QUALITY, describe_low_quality, meets_min_quality, resolve_min_quality
from ..runs.review import FLAG_COLUMNS
from ..runs.run import Run
from ..runs.schema import SCHEMA, ObjectRows, group_rows_by_object
from ..runs.sketch_mix import has_traces
from ..sources.photo_names import PhotoNameIndex
from ..sources.stated_splits import TRAIN_SPLIT
from . import TRACED_MODES
from .exclusions import ExclusionFilter
from .scenes import SCENE_INPUT_COLUMNS, RowValues, Scene, compose_scenes
from .traced_rows import TRACING_COLUMNS, insert_traced_rows, is_traced

ALL_SPLITS = "all"
_FILTER_COLUMNS = ["photo", "object", "rank", "sketch_id", "confident", "quality", "split", "source"]
_SPLIT_ADVICE = f"Pass a split's name as `split`, or `split={ALL_SPLITS!r}` for all of them."


@dataclass
class SelectionCounts:
    """What a selection holds and omits. An omitted pair is counted under the first reason that applies.

    Attributes:
        pair_count: The number of selected pairs, or of scenes.
        photo_count: The number of photos that they show.
        excluded_pair_count: The number of pairs that the review rejects or `exclude` lists.
        unsure_object_count: The number of objects whose sketches from the gallery are omitted as unsure.
        low_quality_pair_count: The number of pairs under `min_quality`.
        low_quality_scene_count: The number of scenes under `min_quality`.
        untraced_object_count: The number of objects whose trace is requested, but which have none.
        judged_pair_count: The number of pairs, selected or not, that have a `quality`.
        sources: The `source` values of the selected pairs.
    """

    pair_count: int = 0
    photo_count: int = 0
    excluded_pair_count: int = 0
    unsure_object_count: int = 0
    low_quality_pair_count: int = 0
    low_quality_scene_count: int = 0
    untraced_object_count: int = 0
    judged_pair_count: int = 0
    sources: set[str] = field(default_factory=set)

    def __add__(self, other: SelectionCounts) -> SelectionCounts:
        names = [count_field.name for count_field in fields(self) if count_field.name != "sources"]
        sums = {name: getattr(self, name) + getattr(other, name) for name in names}
        return SelectionCounts(**sums, sources=self.sources | other.sources)


class PairSelection:
    """The rows of a run that pass its review and the export's filters. Iterating yields each object's rows.

    Args:
        run: A complete run.
        include_unsure: Whether to keep rows whose `confident` is False. Rows where it is None are always kept.
        exclude: One exclusion file or several: CSVs of `photo` and `sketch_id`, as the report saves them.
        split: A split's name, "all", or None for the run's only split and otherwise "train".
        min_quality: The threshold of `meets_min_quality`. None is DEFAULT_MIN_QUALITY or, with `include_unsure`, 0,
            since the default would omit nearly every unsure object again.
        traced: Which objects get a traced row: "none", "fill" for those with no other selected row, or "add" for all.
        scenes: Whether to compose scenes, and to omit the photos that have none of `min_quality`.

    Attributes:
        run: The run, with its review as it was when the selection was made.
        min_quality: The resolved threshold.
        traced: The argument.
        splits: The names of the selected splits.
        counts: Those of the selected splits.
        shared_sketch_count: The number of sketches in several splits, which only re-splitting produces.

    Raises:
        InvalidArgumentError: If `min_quality` or `traced` is invalid, or the run has no such split.
        InvalidInputError: If an exclusion file is malformed or does not match the run.
        RunMismatchError: If the run is incomplete, `traced` requests traces and it has none, or no row is selected.
    """

    def __init__(
        self,
        run: Run,
        include_unsure: bool = False,
        exclude: Paths = None,
        split: str | None = ALL_SPLITS,
        *,
        min_quality: float | None = None,
        traced: str = "none",
        scenes: bool = False,
    ) -> None:
        if traced not in TRACED_MODES:
            raise InvalidArgumentError(f"`traced` must be one of {', '.join(TRACED_MODES)}, got {traced!r}.")
        self.min_quality = resolve_min_quality(min_quality, 0.0 if include_unsure else DEFAULT_MIN_QUALITY)
        self.traced = traced
        run.check_complete()
        self.run = run.snapshot_reviews()
        if traced != "none" and not self._has_traces:
            raise RunMismatchError(self._describe_missing_traces())
        self._include_unsure = include_unsure
        self._composes_scenes = scenes
        self._exclusions = ExclusionFilter(to_path_list(exclude), self.name_index if exclude else PhotoNameIndex([]))
        # An exclusion file may name a traced pair that this export does not request, and that is not an error.
        self._reads_traces = traced != "none" or bool(exclude)
        counts_by_split = self._count_rows()
        self._exclusions.check_unmatched_lines(run.skipped)
        self.splits = _resolve_splits(split, sorted(counts_by_split))
        self.counts = sum((counts_by_split[name] for name in self.splits), SelectionCounts())
        self.shared_sketch_count = 0
        other_splits = {name: counts for name, counts in sorted(counts_by_split.items()) if name not in self.splits}
        self._implicitly_omitted_splits = other_splits if split is None else {}
        if not self.counts.photo_count:
            scope = f" in split {self.splits[0]!r}" if other_splits else ""
            message = f"{run.folder} has no {'scenes' if scenes else 'pairs'} to export{scope}."
            raise RunMismatchError(" ".join([message, *self._describe_filtered_rows()]))

    def __iter__(self) -> Iterator[ObjectRows]:
        for table in self.iterate_tables():
            yield from group_rows_by_object(table)

    @property
    def object_noun(self) -> str:
        """What messages call the paired objects: "photos", unless a photo may have several."""
        return "objects" if self.run.manifest.settings.objects == "all" else "photos"

    @cached_property
    def name_index(self) -> PhotoNameIndex:
        """The names of all the run's photos, including skipped ones."""
        return PhotoNameIndex([*self.run.photo_names, *self.run.skipped])

    def iterate_photos(self) -> Iterator[list[ObjectRows]]:
        """Yield the selected objects of each photo."""
        for objects, _ in self.iterate_photos_with_scenes():
            yield objects

    def iterate_photos_with_scenes(self) -> Iterator[tuple[list[ObjectRows], list[Scene]]]:
        """Yield the selected objects of each photo with its scenes, of which there are none without `scenes`."""
        for table, scenes_by_photo in self._select_shards(SCHEMA.names):
            for photo, objects in groupby(group_rows_by_object(table.select(SCHEMA.names)), attrgetter("photo")):
                yield list(objects), scenes_by_photo[photo]

    def iterate_tables(self, columns: Sequence[str] = SCHEMA.names) -> Iterator[pa.Table]:
        """Yield these `columns` of each shard's selected rows."""
        for table, _ in self._select_shards(columns):
            yield table.select(columns)

    def describe_omissions(self) -> list[str]:
        """Return a message for each kind of input that the selection lacks, with its count."""
        messages = []
        if self._implicitly_omitted_splits:
            noun = "scenes" if self._composes_scenes else "pairs"
            split_list = ", ".join(
                f"{name} ({counts.pair_count:,} {noun} of {counts.photo_count:,} photos)"
                for name, counts in self._implicitly_omitted_splits.items()
            )
            messages.append(f"Using the {TRAIN_SPLIT} split only, without {split_list}. {_SPLIT_ADVICE}")
        messages += self._describe_filtered_rows()
        if undrawn_count := sum(self.run.manifest.undrawn_counts.values()):
            messages.append(
                f"The run has no pairs for {undrawn_count:,} annotated objects of classes with no sketches."
            )
        if skipped_count := len(self.run.skipped):
            messages.append(f"The run could not pair {skipped_count:,} files: see its skipped.csv.")
        return messages

    def warn_omissions(self) -> None:
        """Issue the messages of `describe_omissions`, if any, as one warning at the public function's caller."""
        if messages := self.describe_omissions():
            warnings.warn(" ".join(messages), InputWarning, stacklevel=3)

    def _describe_filtered_rows(self) -> list[str]:
        """Return the count of what each filter omits, with the argument that keeps it."""
        counts, messages = self.counts, []
        if counts.unsure_object_count:
            subject = "" if self.traced == "none" else "the gallery's sketches of "
            messages.append(
                f"Left out {subject}{counts.unsure_object_count:,} unsure {self.object_noun}. "
                "`include_unsure=True` keeps them."
            )
        low_quality_counts = {"pairs": counts.low_quality_pair_count, "scenes": counts.low_quality_scene_count}
        if count_list := " and ".join(f"{count:,} {noun}" for noun, count in low_quality_counts.items() if count):
            messages.append(describe_low_quality(count_list, self.min_quality))
        if messages and self.traced == "none" and self._has_traces:
            messages.append("`traced='fill'` gives each object that has no pair left a traced sketch.")
        if counts.excluded_pair_count:
            messages.append(f"Left out {counts.excluded_pair_count:,} rejected or excluded pairs.")
        if counts.untraced_object_count:
            messages.append(f"The run has no traced sketch for {counts.untraced_object_count:,} objects.")
        return messages

    def _describe_missing_traces(self) -> str:
        if self.run.manifest.settings.match == "edges":
            advice = "`match='edges'` finds no objects to trace. Pair the photos into a new run without it"
        else:
            advice = "Earlier releases stored none. Pair the photos again with `upgrade=True`"
        return f"{self.run.folder} has no traced sketches. {advice}, or omit `traced={self.traced!r}`."

    @cached_property
    def _has_traces(self) -> bool:
        return has_traces(self.run)

    def _read_shards(self, columns: Sequence[str]) -> Iterator[tuple[pa.Table, list[list[RowValues]]]]:
        """Yield each shard with at least `columns`, and each photo's rows. A row has its `index` in the shard."""
        filter_columns = [*_FILTER_COLUMNS, *(SCENE_INPUT_COLUMNS if self._composes_scenes else ())]
        required_columns = [*columns, *filter_columns, *(TRACING_COLUMNS if self._reads_traces else ())]
        for _, table in self.run.read_flagged_tables(list(dict.fromkeys(required_columns))):
            if self._reads_traces:
                table = insert_traced_rows(table, self.run.manifest.settings.k + 1)
            filter_table = table.select([*filter_columns, *FLAG_COLUMNS])
            rows = filter_table.append_column("index", pa.array(range(len(table)), pa.int64())).to_pylist()
            yield table, [list(photo_rows) for _, photo_rows in groupby(rows, itemgetter("photo"))]

    def _count_rows(self) -> dict[str, SelectionCounts]:
        counts_by_split: dict[str, SelectionCounts] = defaultdict(SelectionCounts)
        for _, rows_by_photo in self._read_shards([]):
            for photo_rows in rows_by_photo:
                self._select_photo_rows(photo_rows, counts_by_split[photo_rows[0]["split"]])
        return counts_by_split

    def _select_shards(self, columns: Sequence[str]) -> Iterator[tuple[pa.Table, dict[str, list[Scene]]]]:
        """Yield each shard's selected rows, with `columns` and _FILTER_COLUMNS, and its scenes by photo name."""
        for table, rows_by_photo in self._read_shards(columns):
            indices, scenes_by_photo = [], {}
            for photo_rows in rows_by_photo:
                if photo_rows[0]["split"] in self.splits:
                    rows, scenes = self._select_photo_rows(photo_rows, SelectionCounts())
                    indices += [row["index"] for row in rows]
                    scenes_by_photo[photo_rows[0]["photo"]] = scenes
            yield table.take(pa.array(indices, pa.int64())), scenes_by_photo

    def _select_photo_rows(
        self, photo_rows: Sequence[RowValues], counts: SelectionCounts
    ) -> tuple[list[RowValues], list[Scene]]:
        """Return one photo's selected rows and scenes, and add them and the omissions to `counts`."""
        rows_by_object = [
            selected_rows
            for _, object_rows in groupby(photo_rows, itemgetter("object"))
            if (selected_rows := self._select_object_rows(list(object_rows), counts))
        ]
        rows = drawn_rows = [row for object_rows in rows_by_object for row in object_rows]
        scenes = []
        if self._composes_scenes:
            for scene in compose_scenes(photo_rows, rows_by_object, self.traced == "add"):
                if meets_min_quality({"quality": scene.quality, "approved": scene.is_approved}, self.min_quality):
                    scenes.append(scene)
                else:
                    counts.low_quality_scene_count += 1
            drawn_rows = [row for scene in scenes for row in scene.rows]
        if not drawn_rows:
            return [], []
        counts.pair_count += len(scenes or rows)
        counts.photo_count += 1
        counts.sources.update(row["source"] for row in drawn_rows)
        return rows, scenes

    def _select_object_rows(self, object_rows: Sequence[RowValues], counts: SelectionCounts) -> list[RowValues]:
        """Return one object's selected rows, and add the omissions to `counts`."""
        # The filter comes first, because it records which of its lines match, also on rejected rows.
        remaining_rows = [row for row in object_rows if not (self._exclusions.match_row(row) or row["rejected"])]
        traced_rows = [row for row in remaining_rows if is_traced(row)]
        gallery_rows = [row for row in remaining_rows if not is_traced(row)]
        counts.judged_pair_count += sum(row["quality"] is not None for row in object_rows)
        counts.excluded_pair_count += sum(not is_traced(row) for row in object_rows) - len(gallery_rows)
        if gallery_rows and gallery_rows[0]["confident"] is False and not self._include_unsure:
            counts.unsure_object_count += 1
            gallery_rows = []
        passing_rows = [row for row in gallery_rows if meets_min_quality(row, self.min_quality)]
        counts.low_quality_pair_count += len(gallery_rows) - len(passing_rows)
        selected_rows = [row for row in passing_rows if not self._is_dropped(row)]
        if self.traced == "none" or (self.traced == "fill" and passing_rows):
            return selected_rows
        if is_traced(object_rows[-1]):
            counts.excluded_pair_count += not traced_rows
        else:
            counts.untraced_object_count += not object_rows[0]["object_rejected"]
        return selected_rows + traced_rows

    def _is_dropped(self, row: RowValues) -> bool:
        """Return whether a subclass omits `row`, which has passed every filter and is not traced."""
        return False


def _resolve_splits(split: str | None, available_splits: list[str]) -> list[str]:
    if split == ALL_SPLITS or (split is None and len(available_splits) <= 1):
        return available_splits
    name = TRAIN_SPLIT if split is None else split
    if name not in available_splits:
        raise InvalidArgumentError(
            f"The run has no split {name!r}: it has {', '.join(available_splits) or 'no pairs'}. {_SPLIT_ADVICE}"
        )
    return [name]
